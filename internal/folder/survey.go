package folder

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// guestEntry is what a name holds in the guest now.
type guestEntry struct {
	entry
	owner string // a user id
}

// list returns the names directly inside some guest folders. It reads no
// file's inode, and so stays fast under emulation.
func (s *shell) list(dirs []string) (map[string]bool, error) {
	output, err := s.try(`find "$@" -mindepth 1 -maxdepth 1 -print0`, dirs)
	names := make(map[string]bool, bytes.Count(output, []byte{0}))
	for name := range strings.SplitSeq(string(output), "\x00") {
		names[strings.TrimPrefix(name, "./")] = true
	}
	return names, err
}

// stat describes those of the names that exist.
func (s *shell) stat(names []string) (map[string]guestEntry, error) {
	// A name may hold anything but two slashes in a row.
	output, err := s.try(`stat -c '%f %u %s %Y %n//' "$@"`, append([]string{"."}, names...))
	if err != nil {
		return nil, err
	}
	found := map[string]guestEntry{}
	for line := range strings.SplitSeq(string(output), "//\n") {
		f := strings.SplitN(line, " ", 5)
		if len(f) < 5 {
			continue
		}
		mode, modeErr := strconv.ParseUint(f[0], 16, 32)
		size, sizeErr := strconv.ParseInt(f[2], 10, 64)
		mtime, timeErr := strconv.ParseInt(f[3], 10, 64)
		if errors.Join(modeErr, sizeErr, timeErr) != nil {
			return nil, fmt.Errorf("the guest's stat printed %.80q", line)
		}
		found[strings.TrimPrefix(f[4], "./")] = guestEntry{newEntry(uint32(mode), size, mtime*int64(time.Second)), f[1]}
	}
	// Silence from a stat that does not know -c must not read as "nothing there to overwrite".
	if found["."].kind != directory {
		return nil, errors.New("the guest has no stat that takes -c, as those of coreutils and BusyBox do")
	}
	return found, nil
}

// survey is stat for sorted names whose folders are among them. Whatever is
// reached through a symlink counts as absent.
func (s *shell) survey(names []string) (map[string]guestEntry, error) {
	if _, few := inline(names); !few && len(names) > 100 {
		// On a first sync most folders are missing, which settles all that is in them.
		parents := map[string]bool{}
		for _, name := range names {
			parents[path.Dir(name)] = true
		}
		dirs, err := s.stat(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !parents[name] }))
		if err != nil {
			return nil, err
		}
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return dirs[path.Dir(name)].kind != directory })
	}
	found, err := s.stat(names)
	for _, name := range names {
		if found[path.Dir(name)].kind != directory {
			delete(found, name)
		}
	}
	return found, err
}

var unescapeName = strings.NewReplacer(`\\`, `\`, `\n`, "\n", `\r`, "\r")

// fileSums returns the sums of those guest files that can be read.
func (s *shell) fileSums(names []string) (map[string]string, error) {
	output, err := s.try(`sha256sum "$@"`, names)
	const sumLength = 64
	sums := map[string]string{}
	rest := string(output)
	for _, name := range names {
		// GNU escapes awkward names and flags the line with a backslash; BusyBox prints them as they are.
		line, escaped := strings.CutPrefix(rest, `\`)
		if len(line) < sumLength+2 {
			break
		}
		after, ok := strings.CutPrefix(line[sumLength+2:], dotted(name)+"\n")
		if escaped {
			var printed string
			printed, after, _ = strings.Cut(line[sumLength+2:], "\n")
			ok = unescapeName.Replace(printed) == dotted(name)
		}
		if ok {
			sums[name], rest = line[:sumLength], after
		}
	}
	return sums, err
}

// linkSums returns the sums of guest symlinks' targets. BusyBox's readlink
// takes one name at a time, so tar does the reading.
func (s *shell) linkSums(names []string) (map[string]string, error) {
	output, err := s.try(`tar -cf - "$@"`, names)
	sums := map[string]string{}
	// A long list comes back as several archives, with padding between them.
	for len(output) > 0 {
		rest := bytes.NewReader(output)
		for archive := tar.NewReader(rest); ; {
			header, err := archive.Next()
			if err != nil {
				break
			}
			if header.Typeflag == tar.TypeSymlink {
				sums[path.Clean(header.Name)] = sumOf(header.Linkname)
			}
		}
		output = bytes.TrimLeft(output[len(output)-rest.Len():], "\x00")
	}
	return sums, err
}
