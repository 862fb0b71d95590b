package box

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"devbox/internal/devfile"
	"devbox/internal/registry"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// LockFileName is the lock file's name in a project's folder.
const LockFileName = "Devfile.lock.hcl"

const (
	lockFormat = 1
	lockHeader = "# Written by devbox. Commit this file; `devbox box update` changes it.\n\n"
	lockHint   = "restore " + LockFileName + " from version control, or delete it to pin the boxes afresh."
)

// LockFile is a project's pins. It keeps nothing in memory, so goroutines and
// processes can share it. A nil LockFile has no pins and takes none.
type LockFile struct {
	path  string
	guard state.Lock
}

// pin is the exact download that a box's name stands for.
type pin struct {
	Name      string    `hcl:"name,label"`
	Arch      string    `hcl:"arch,label"`
	URL       string    `hcl:"url"`
	Digest    digest    `hcl:"digest"`
	Checksums string    `hcl:"checksums,optional"` // the checksum file that vouched for Digest
	Range     hcl.Range `hcl:",def_range"`
}

func (p pin) compare(q pin) int {
	return cmp.Or(cmp.Compare(Public(p.Name), Public(q.Name)), cmp.Compare(p.Arch, q.Arch))
}

// OpenLockFile checks the project's lock file, if there is one. It creates nothing.
func OpenLockFile(home state.Home, projectDir string) (*LockFile, error) {
	dir, err := filepath.Abs(projectDir)
	if err != nil {
		return nil, err
	}
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	lock := &LockFile{path: filepath.Join(dir, LockFileName), guard: home.Lock("pins-" + fileKey(dir))}
	if _, _, err := lock.read(); err != nil {
		return nil, err
	}
	return lock, nil
}

func (l *LockFile) read() (pins []pin, text []byte, err error) {
	text, err = devfile.ReadFile(l.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	pins, err = parsePins(text)
	return pins, text, err
}

// find returns the box's pin, or nil.
func (l *LockFile) find(name, arch string) (*pin, error) {
	if l == nil {
		return nil, nil
	}
	pins, _, err := l.read()
	if i := slices.IndexFunc(pins, func(p pin) bool { return Public(p.Name) == name && p.Arch == arch }); i >= 0 {
		return &pins[i], nil
	}
	return nil, err
}

// set adds or moves a pin. The file keeps its line endings.
func (l *LockFile) set(ctx context.Context, task *ui.Task, p pin) error {
	if l == nil {
		return nil
	}
	release, err := l.guard.Acquire(ctx, task)
	if err != nil {
		return err
	}
	defer release()
	pins, old, err := l.read()
	if err != nil {
		return err
	}
	text := formatPins(append(slices.DeleteFunc(pins, func(q pin) bool { return p.compare(q) == 0 }), p))
	if bytes.Contains(old, []byte("\r\n")) {
		text = bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))
	}
	if err := state.WriteFile(l.path, text, 0o644); err != nil {
		return ui.Errorf("%s cannot be written: %w", LockFileName, err).WithHint("make the project's folder writable.")
	}
	return nil
}

func parsePins(data []byte) ([]pin, error) {
	var doc struct {
		Format int   `hcl:"format,optional"`
		Pins   []pin `hcl:"box,block"`
	}
	text, err := decodeHCL(LockFileName, data, lockFormat, &doc, lockHint)
	if err != nil {
		return nil, err
	}
	for i, p := range doc.Pins {
		var fault string
		var ok bool
		switch doc.Pins[i].Digest, ok = parseDigest(string(p.Digest)); {
		case doc.Format < 1:
			fault = "the file has no format version"
		case !ok:
			fault = "digest must be sha256:HEX or sha512:HEX"
		case !isURL(p.URL) && !registry.IsAddress(p.URL):
			fault = "url must start with https://, http:// or oci://"
		case slices.ContainsFunc(doc.Pins[:i], func(q pin) bool { return p.compare(q) == 0 }):
			fault = fmt.Sprintf("box %q is pinned twice for %s", p.Name, p.Arch)
		default:
			continue
		}
		return nil, faultAt(p.Range, text, fault, lockHint)
	}
	return doc.Pins, nil
}

func formatPins(pins []pin) []byte {
	file := hclwrite.NewEmptyFile()
	file.Body().SetAttributeValue("format", cty.NumberIntVal(lockFormat))
	for _, p := range slices.SortedFunc(slices.Values(pins), pin.compare) {
		file.Body().AppendNewline()
		body := file.Body().AppendNewBlock("box", []string{Public(p.Name), p.Arch}).Body()
		body.SetAttributeValue("url", cty.StringVal(Public(p.URL)))
		body.SetAttributeValue("digest", cty.StringVal(string(p.Digest)))
		if p.Checksums != "" {
			body.SetAttributeValue("checksums", cty.StringVal(Public(p.Checksums)))
		}
	}
	return append([]byte(lockHeader), file.Bytes()...)
}
