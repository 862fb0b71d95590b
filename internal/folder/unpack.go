package folder

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"devbox/internal/state"
	"devbox/internal/tree"
	"devbox/internal/ui"
)

// Copied is what a copy from a guest did with the files that were in its way. The paths are the host's.
type Copied struct {
	// Replaced had other content, which is now in ReplacedIn.
	Replaced   []string
	ReplacedIn string
	// Kept stay as they were. RescuedTo, if set, has the guest's versions.
	Kept      []string
	RescuedTo string
	// LeftOut is what no guest may write.
	LeftOut []string
}

// unpacker writes what packScript has sent. The archive has no say in where the copy goes.
type unpacker struct {
	into *hostFolder
	// top is the copy's name in that folder.
	top    string
	room   room
	copied *Copied
	// admit, if set, can leave a member out or change its mode. With it, folders that exist keep their mode and time.
	admit func(name string, h *tar.Header) bool
	// spare reports whether the host's file stays. It may read the guest's content.
	spare func(name string, old tree.Entry, h *tar.Header, content io.Reader) (bool, error)
	// files holds those that this archive has written, which a hard link may name.
	files map[string]bool
}

func (h Host) unpacker(dir, top string, copied *Copied) (*unpacker, error) {
	into, err := h.open(dir, state.NewID(), nil)
	if err != nil {
		return nil, err
	}
	free, err := roomAt(dir)
	return &unpacker{into: into, top: top, room: free, copied: copied, files: map[string]bool{}}, err
}

func (u *unpacker) close() {
	u.into.Close()
	if dir := u.into.endPass(); dir != "" && u.copied.ReplacedIn == "" {
		u.copied.ReplacedIn = dir
	} else if dir != "" {
		u.copied.ReplacedIn = filepath.Dir(dir)
	}
}

// unpack goes on from the first member, which is the file itself or the folder.
func (u *unpacker) unpack(archive *tar.Reader, first *tar.Header) error {
	switch first.Typeflag {
	case tar.TypeReg:
		return u.member(u.top, first, archive)
	case tar.TypeDir:
	default:
		return errors.New("the guest sent neither a file nor a folder")
	}
	if err := u.enter(u.top); err != nil {
		return err
	}
	folders := []*tar.Header{{Name: u.top, Mode: first.Mode, ModTime: first.ModTime}}
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return u.finishFolders(folders)
		}
		if err != nil {
			return fmt.Errorf("the guest's archive is damaged: %w", err)
		}
		if h.Name = path.Clean(h.Name); !tree.ValidName(h.Name) {
			return fmt.Errorf("the guest sent %q, which is not inside the copy", h.Name)
		}
		name := tree.Join(u.top, h.Name)
		if err := u.member(name, h, archive); err != nil {
			return err
		}
		if h.Typeflag == tar.TypeDir {
			folders = append(folders, &tar.Header{Name: name, Mode: h.Mode, ModTime: h.ModTime})
		}
	}
}

func (u *unpacker) member(name string, h *tar.Header, content io.Reader) error {
	if u.admit != nil && !u.admit(name, h) {
		return nil
	}
	like := tree.Entry{Kind: tree.File, Mode: uint16(h.Mode & 0o777), Size: h.Size, Time: h.ModTime.UnixNano()}
	switch h.Typeflag {
	case tar.TypeDir:
		return u.enter(name)
	case tar.TypeSymlink:
		like.Kind, like.Size, content = tree.Link, int64(len(h.Linkname)), strings.NewReader(h.Linkname)
	case tar.TypeLink:
		other := path.Join(u.top, h.Linkname)
		if !u.files[other] {
			return fmt.Errorf("the guest sent a hard link to %q, which is not inside the copy", h.Linkname)
		}
		like.Size, content = u.into.Index().Get(other).Size, contentOf(u.into, other)
	case tar.TypeReg, tar.TypeGNUSparse:
	default:
		return nil
	}
	// A sparse file can claim any size, at no cost to the guest.
	if !u.room.take(like.Size) {
		return ui.Errorf("%s cannot be copied: %s", u.pathOf(name), whyNoRoom).WithHint("free some space, or copy less.")
	}
	if err := u.enter(tree.Parent(name)); err != nil {
		return err
	}
	u.files[name] = like.Kind == tree.File
	return u.write(name, like, h, content)
}

func (u *unpacker) pathOf(name string) string { return filepath.Join(u.into.Path(), name) }

func (u *unpacker) look(name string) (tree.Entry, error) {
	_, err := u.into.Look([]string{name}, false)
	return u.into.Index().Get(name), err
}

func (u *unpacker) apply(c tree.Change) error {
	outcomes, err := u.into.Tree.Apply(tree.Batch{Changes: []tree.Change{c}})
	if err == nil && outcomes[0].Fault != "" {
		return ui.Errorf("%s stays as it is: %w", u.pathOf(c.Name), outcomes[0].Fault)
	}
	return err
}

// enter makes sure that a name, and each above it, is a real folder that can be written to.
func (u *unpacker) enter(dir string) error {
	if dir == "." || u.into.Index().Get(dir).Kind == tree.Dir {
		return nil
	}
	if err := u.enter(tree.Parent(dir)); err != nil {
		return err
	}
	switch old, err := u.look(dir); {
	case err != nil:
		return err
	case old.Kind == tree.Absent:
		return u.apply(tree.Change{Name: dir, New: tree.Entry{Kind: tree.Dir, Mode: 0o755}})
	case old.Kind != tree.Dir:
		return ui.Errorf("%s is a file or a symlink, where the guest has a folder", u.pathOf(dir)).
			WithHint("remove it, or copy to another place.")
	case old.Mode&0o700 != 0o700 && u.admit == nil:
		return u.apply(tree.Change{Op: tree.Adjust, Name: dir, Old: old, New: tree.Entry{Kind: tree.Dir, Mode: old.Mode | 0o700}})
	}
	return nil
}

func (u *unpacker) finishFolders(folders []*tar.Header) error {
	for _, h := range slices.Backward(folders) {
		if h.Name == "." || u.admit != nil {
			continue
		}
		like := tree.Entry{Kind: tree.Dir, Mode: uint16(h.Mode & 0o777), Time: h.ModTime.UnixNano()}
		if err := u.apply(tree.Change{Op: tree.Adjust, Name: h.Name, Old: u.into.Index().Get(h.Name), New: like}); err != nil {
			return err
		}
	}
	return nil
}

func (u *unpacker) write(name string, like tree.Entry, h *tar.Header, content io.Reader) error {
	old, err := u.look(name)
	if err != nil {
		return err
	}
	if old.Kind == tree.File {
		if spared, err := u.spare(name, old, h, content); spared || err != nil {
			u.copied.Kept = append(u.copied.Kept, u.pathOf(name))
			return err
		}
	}
	sum := tree.NewSummer(name)
	c := tree.Change{Op: tree.Stage, Name: name, Old: old, New: like}
	for buffer := make([]byte, min(like.Size, tree.PartSize)); ; c.Offset += tree.PartSize {
		c.Data = buffer[:partSize(c)]
		if _, err := io.ReadFull(io.TeeReader(content, sum), c.Data); err != nil {
			return fmt.Errorf("%s: %w", u.pathOf(name), err)
		}
		if c.Offset+tree.PartSize >= like.Size {
			break
		}
		if err := u.apply(c); err != nil {
			return err
		}
	}
	c.Op, c.New.Sum = tree.Put, sum.Sum()
	if old.Kind == like.Kind && old.Size == like.Size {
		if outcomes, err := u.into.Sums([]string{name}); err == nil && outcomes[0].Sum == c.New.Sum && old.Kind == tree.File {
			return u.apply(tree.Change{Op: tree.Adjust, Name: name, Old: old, New: like})
		} else if err == nil && outcomes[0].Sum == c.New.Sum {
			return nil
		}
	}
	if err := u.apply(c); err != nil {
		return err
	}
	if old.HasContent() {
		u.copied.Replaced = append(u.copied.Replaced, u.pathOf(name))
	}
	return nil
}
