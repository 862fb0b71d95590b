package folder

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"

	"devbox/internal/guest"
	"devbox/internal/ui"
)

// Collection is a file or folder of a guest that is brought into a project's folder. Unlike a Download, it lands among
// files that the user will run or publish. So it follows no symlink on the host, and makes no link that leads out of it.
type Collection struct {
	Guest string // absolute
	Root  string // a folder of the host
	Name  string // its clean path under Root
	// Private lists folders of the host that stay as they are, even if they are under Root.
	Private []string
}

// CheckCollectable refuses a name that no guest may write to.
func CheckCollectable(name string) error {
	if IsProtected(name) {
		return notCollectable(name)
	}
	return nil
}

func notCollectable(name string) error {
	return ui.Errorf("%s cannot be brought back: %s", name, whyProtected).WithHint("have the command copy it to another name.")
}

// Run replaces files of the same name, and deletes none. It returns the names that it has refused.
func (c Collection) Run(ctx context.Context, r guest.Runner) (leftOut []string, err error) {
	guard := newGuard(c.Root, c.Root, c.Private)
	if guard.protects(c.Name) {
		return nil, notCollectable(c.Name)
	}
	root, err := os.OpenRoot(c.Root)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	into := &collector{root: root, guard: guard, top: c.Name, made: map[string]kind{".": directory}}
	if into.room, err = roomAt(c.Root); err != nil {
		return nil, err
	}
	err = receive(ctx, r, c.Guest, into.unpack)
	return into.leftOut, err
}

// collector writes one archive.
type collector struct {
	root  *os.Root
	guard guard
	room  room
	top   string
	// made holds the files that this archive has written, and the folders that are known to be no links.
	made    map[string]kind
	leftOut []string
}

func (c *collector) unpack(archive *tar.Reader) error {
	first, err := archive.Next()
	switch {
	case err != nil:
		return fmt.Errorf("the guest sent no archive: %w", err)
	case first.Typeflag == tar.TypeReg:
		return c.write(c.top, first, archive)
	case first.Typeflag != tar.TypeDir:
		return errors.New("the guest sent neither a file nor a folder")
	}
	if err := c.enter(c.top); err != nil {
		return err
	}
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("the guest's archive is damaged: %w", err)
		}
		if h.Name = path.Clean(h.Name); !filepath.IsLocal(h.Name) || h.Name == "." {
			return fmt.Errorf("the guest sent %q, which is not inside the copy", h.Name)
		}
		name := path.Join(c.top, h.Name)
		if !c.allows(name, h) {
			if !c.guard.protects(path.Dir(name)) { // a folder is named once
				c.leftOut = append(c.leftOut, name)
			}
		} else if err := c.write(name, h, archive); err != nil {
			return err
		}
	}
}

func (c *collector) allows(name string, h *tar.Header) bool {
	if c.guard.protects(name) {
		return false
	}
	switch h.Typeflag {
	case tar.TypeDir, tar.TypeReg, tar.TypeGNUSparse:
		return true
	case tar.TypeLink:
		return c.made[path.Join(c.top, h.Linkname)] == regular
	case tar.TypeSymlink:
		return c.guard.staysInside(name, h.Linkname) && filepath.IsLocal(path.Join(path.Dir(h.Name), h.Linkname))
	}
	return false
}

func (c *collector) write(name string, h *tar.Header, content io.Reader) error {
	// A sparse file can claim any size, at no cost to the guest.
	if !c.room.take(min(h.Size, math.MaxInt64/2)) {
		return ui.Errorf("%s cannot be brought back: %s", name, whyNoRoom).WithHint("free some space, or name less with --out.")
	}
	if h.Typeflag == tar.TypeDir {
		return c.enter(name)
	}
	if err := c.enter(path.Dir(name)); err != nil {
		return err
	}
	c.made[name] = regular
	switch h.Typeflag {
	case tar.TypeSymlink:
		c.made[name] = symlink
		return replace(c.root, name, func(draft string) error { return c.root.Symlink(h.Linkname, draft) })
	case tar.TypeLink:
		return replace(c.root, name, func(draft string) error { return c.root.Link(path.Join(c.top, h.Linkname), draft) })
	}
	h.Mode = h.Mode&0o755 | 0o400
	return unpackFile(c.root, name, h, content)
}

// enter makes sure that a name, and each above it, is a real folder. One that exists keeps its mode.
func (c *collector) enter(dir string) error {
	if c.made[dir] == directory {
		return nil
	}
	if err := c.enter(path.Dir(dir)); err != nil {
		return err
	}
	if err := c.root.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if info, err := c.root.Lstat(dir); err != nil || !info.IsDir() {
		return ui.Errorf("%s is a file or a symlink, where the guest has a folder", filepath.Join(c.root.Name(), dir)).
			WithHint("remove it, and run the command again.")
	}
	c.made[dir] = directory
	return nil
}
