package folder

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"devbox/internal/guest"
	"devbox/internal/tree"
	"devbox/internal/ui"
)

// Collection is a file or folder of a guest that is brought into a project's folder. Unlike a Download, it lands among
// files that the user will run or publish. So it follows no symlink on the host, and makes no link that leads out of it.
type Collection struct {
	Guest string // absolute
	Root  string // a folder of the host
	Name  string // its clean path under Root
	// Since is when the guest got its copy of the host's files. One that has changed on the host since then stays.
	Since time.Time
}

// CheckCollectable refuses a name that no guest may write to.
func CheckCollectable(name string) error {
	if IsProtected(name) {
		return notCollectable(name, whyProtected)
	}
	return nil
}

func notCollectable(name, why string) error {
	return ui.Errorf("%s cannot be brought back: %s", name, why).WithHint("have the command copy it to another name.")
}

// Collect replaces files of the same name, and deletes none.
func (h Host) Collect(ctx context.Context, r guest.Runner, c Collection) (copied Copied, err error) {
	u, err := h.unpacker(c.Root, c.Name, &copied)
	if err != nil {
		return copied, err
	}
	defer u.close()
	g := newGuard(u.into.Path(), u.into.Path(), h.Private)
	g.protectPrograms(ctx, g.root)
	if why := g.whyProtected(c.Name); why != "" {
		return copied, notCollectable(c.Name, why)
	}
	u.admit = func(name string, member *tar.Header) bool {
		member.Mode = member.Mode&0o755 | 0o400
		allowed := mayCollect(g, u, name, member)
		if !allowed && !g.protects(tree.Parent(name)) { // a folder is named once
			copied.LeftOut = append(copied.LeftOut, name)
		}
		return allowed
	}
	rescued := h.Trash.rescueBin()
	u.spare = func(name string, _ tree.Entry, member *tar.Header, content io.Reader) (bool, error) {
		var st unix.Stat_t
		if err := unix.Lstat(u.pathOf(name), &st); err != nil || time.Unix(st.Ctim.Unix()).Before(c.Since) {
			return false, err
		}
		if member.ModTime.Before(c.Since.Truncate(time.Second)) { // the command has not touched it
			return true, nil
		}
		_, err := rescued.add(name, tree.Entry{Kind: tree.File, Size: member.Size}, content)
		copied.RescuedTo = rescued.dir
		return true, err
	}
	err = receive(ctx, r, c.Guest, func(archive *tar.Reader) error {
		first, err := archive.Next()
		if err != nil {
			return fmt.Errorf("the guest sent no archive: %w", err)
		}
		return u.unpack(archive, first)
	})
	return copied, err
}

func mayCollect(g guard, u *unpacker, name string, h *tar.Header) bool {
	if g.protects(name) || path.Base(name) == "HEAD" { // with that, git would take its folder for a repository
		return false
	}
	switch h.Typeflag {
	case tar.TypeDir, tar.TypeReg, tar.TypeGNUSparse:
		return true
	case tar.TypeLink:
		return u.files[path.Join(u.top, h.Linkname)]
	case tar.TypeSymlink:
		return g.linkAboveProgram(name, tree.Entry{Kind: tree.Link}) == "" && g.staysInside(name, h.Linkname) &&
			filepath.IsLocal(path.Join(path.Dir(h.Name), h.Linkname))
	}
	return false
}
