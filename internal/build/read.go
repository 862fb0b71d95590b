package build

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/state"
	"devbox/internal/trace"
)

// Source is where a step has read something.
type Source string

// The sources.
const (
	// InFolder is a name in a shared folder, as the guest has used it.
	InFolder Source = "folder"
	// OnHost is a path of this computer, from the Devfile's folder unless it is absolute or starts with "~/".
	OnHost Source = "host"
	// WithAnsible is a name in the search path of Ansible's Python, wherever the Ansible in PATH is installed.
	WithAnsible Source = "ansible"
	// InEnvironment is a variable of the environment that Ansible starts in.
	InEnvironment Source = "env"
	// FromMachine is another machine, with which the guest has exchanged packets.
	FromMachine Source = "machine"
)

// Subject is what a Read is of.
type Subject struct {
	Source Source
	// Folder is its path in the guest.
	Folder string
	Name   string
}

// Read is something that a step has used, with the digest of what it found. That is empty if it found nothing.
type Read struct {
	Subject
	Use    trace.Use
	Digest string
}

// MarshalText keeps names that are not UTF-8, which JSON would not.
func (r Read) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%s %d %+q %+q %q", r.Source, r.Use, r.Folder, r.Name, r.Digest), nil
}

// UnmarshalText is the reverse.
func (r *Read) UnmarshalText(text []byte) error {
	_, err := fmt.Sscanf(string(text), "%s %d %q %q %q", &r.Source, &r.Use, &r.Folder, &r.Name, &r.Digest)
	return err
}

// HostPath is where the name of a read OnHost leads on this computer.
func HostPath(dir, name string) string {
	if rest, inHome := strings.CutPrefix(name, "~/"); inHome {
		return filepath.Join(os.Getenv("HOME"), rest)
	}
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}

// HostDigest says what a use of a path of this computer finds, through any symlink.
func HostDigest(dir, name string, use trace.Use) string {
	name = HostPath(dir, name)
	target, _ := os.Readlink(name)
	info, err := os.Stat(name)
	if err != nil && target == "" {
		return ""
	}
	sum := sha256.New()
	_, _ = io.WriteString(sum, strconv.Quote(target))
	switch {
	case err != nil:
	case info.Mode().IsRegular():
		_, _ = fmt.Fprint(sum, info.Mode()&0o100, addFile(sum, name) == nil)
	case info.IsDir() && use >= trace.Opened:
		_, _ = fmt.Fprintf(sum, "%q", listing(name))
	}
	return fmt.Sprintf("%.12x", sum.Sum(nil))
}

func listing(dir string) (names []string) {
	entries, _ := os.ReadDir(dir) // one that cannot be listed is empty to the step too
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return withoutLitter(names)
}

// withoutLitter leaves out what running a playbook leaves behind.
func withoutLitter(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return name == "" || name == "__pycache__" || name == state.LocalDir })
}

// Lists reports whether a folder of this computer has these names, as far as HostDigest looks.
func Lists(dir string, names []string) bool {
	return slices.Equal(listing(dir), withoutLitter(slices.Sorted(slices.Values(names))))
}

func addFile(w io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	_, err = io.Copy(w, file)
	return err
}
