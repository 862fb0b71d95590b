package tree

import (
	"crypto/rand"
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// draft is a file that is being written beside its place, so that it can take that in one step.
type draft struct {
	name    string
	dir, fd int
	size    int64
	// staged means that it outlasts one call, and so has a descriptor of its own for the folder.
	staged bool
	// placed means that the draft's name is free again.
	placed bool
}

func (t *Tree) draftName() string { return draftPrefix + t.Writer }

func (t *Tree) dropDraft() {
	d := t.draft
	if d == nil {
		return
	}
	t.draft = nil
	if d.fd >= 0 {
		_ = unix.Close(d.fd)
	}
	if !d.placed {
		_ = unix.Unlinkat(d.dir, t.draftName(), 0)
	}
	if d.staged {
		_ = unix.Close(d.dir)
	}
}

// stage adds a change's data to the draft, which it begins at offset zero.
func (t *Tree) stage(dir int, c Change) (d *draft, err error) {
	if c.Offset == 0 {
		if err := t.beginDraft(dir, c); err != nil {
			return nil, err
		}
	}
	d = t.draft
	if d == nil || d.name != c.Name || d.size != c.Offset {
		return nil, Changed
	}
	d.size += int64(len(c.Data))
	if d.fd >= 0 {
		_, err = descriptor(d.fd).WriteAt(c.Data, c.Offset)
	}
	return d, err
}

func (t *Tree) beginDraft(dir int, c Change) (err error) {
	t.dropDraft()
	d := &draft{name: c.Name, dir: dir, fd: -1, staged: c.Op == Stage}
	create := func() (err error) {
		if c.New.Kind == Link {
			return unix.Symlinkat(string(c.Data), dir, t.draftName())
		}
		d.fd, err = unix.Openat(dir, t.draftName(), unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		return err
	}
	if d.staged {
		if d.dir, err = unix.FcntlInt(uintptr(dir), unix.F_DUPFD_CLOEXEC, 0); err != nil {
			return err
		}
	}
	t.draft = d
	if err = create(); errors.Is(err, unix.EEXIST) {
		_ = unix.Unlinkat(dir, t.draftName(), 0)
		err = create()
	}
	return err
}

// put writes a file or symlink.
func (t *Tree) put(dir int, base string, c Change) (Entry, error) {
	defer t.dropDraft()
	d, err := t.stage(dir, c)
	if err != nil {
		return Entry{}, err
	}
	c.New.Size = d.size
	if t.InPlace && c.Old.Kind == File && c.New.Kind == File {
		if made, done, err := overwrite(dir, base, c, d); done || err != nil {
			return made, err
		}
	}
	if err := t.finishDraft(dir, base, c); err != nil {
		return Entry{}, err
	}
	if c.Old.HasContent() {
		err = t.displace(dir, base, c, true)
	} else if err = t.remove(dir, base, c); err == nil {
		err = renameUnlessTaken(dir, t.draftName(), base)
		d.placed = err == nil
	}
	if err != nil {
		return Entry{}, err
	}
	return written(dir, base, c.New), nil
}

// finishDraft gives the draft its owner, mode and time, and closes it.
func (t *Tree) finishDraft(dir int, base string, c Change) error {
	d, owner := t.draft, t.Owner
	var st unix.Stat_t
	if c.Old.HasContent() && unix.Fstatat(dir, base, &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
		owner = &Owner{int(st.Uid), int(st.Gid)}
	}
	// Only root can give a file away, and some file systems keep no owners or modes.
	if owner != nil {
		_ = unix.Fchownat(dir, t.draftName(), owner.User, owner.Group, unix.AT_SYMLINK_NOFOLLOW)
	}
	if fd := d.fd; fd >= 0 {
		_ = unix.Fchmod(fd, uint32(c.New.Mode))
		d.fd = -1
		if err := unix.Close(fd); err != nil {
			return err
		}
	}
	if err := setTime(dir, t.draftName(), c.New.Time); err != nil || t.Witness == nil {
		return err
	}
	if err := unix.Fstatat(dir, t.draftName(), &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	return t.Witness.Arriving(c.Name, st.Ino, c.New.Sum)
}

// overwrite copies a draft into the file that is there, if nobody else has that open. Whoever opens it meanwhile waits.
func overwrite(dir int, base string, c Change, d *draft) (made Entry, done bool, err error) {
	fd, err := unix.Openat(dir, base, unix.O_WRONLY|openFile, 0)
	if err != nil {
		return made, false, nil //nolint:nilerr // It may be read-only or running. A rename still works.
	}
	defer closeLeased(fd)
	var st unix.Stat_t
	if setLease(fd, unix.F_WRLCK) != nil || unix.Fstat(fd, &st) != nil || st.Nlink > 1 {
		return made, false, nil //nolint:nilerr // As above.
	}
	if !entryOf(&st).IsVersion(c.Old) {
		return made, false, Changed
	}
	// The room is taken first, so that a full disk leaves the old content whole.
	if d.size > st.Size && unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, 0, d.size) != nil {
		return made, false, nil //nolint:nilerr // As above.
	}
	_, err = io.Copy(io.NewOffsetWriter(descriptor(fd), 0), io.NewSectionReader(descriptor(d.fd), 0, d.size))
	if err == nil {
		err = unix.Ftruncate(fd, d.size)
	}
	if err != nil {
		return made, false, err
	}
	_ = unix.Fchmod(fd, uint32(c.New.Mode))
	_ = setTime(dir, base, c.New.Time)
	return written(dir, base, c.New), true, nil
}

// remove takes away what a change expects, which must be an empty folder if it is one.
func (t *Tree) remove(dir int, base string, c Change) error {
	switch c.Old.Kind {
	case Absent:
		return nil
	case Dir:
		return unix.Unlinkat(dir, base, unix.AT_REMOVEDIR)
	}
	t.dropDraft()
	t.draft = &draft{dir: dir, fd: -1}
	defer t.dropDraft()
	return t.displace(dir, base, c, false)
}

// displace moves the old version to the draft's name, in exchange for the draft if there is one. It checks what it
// has moved once nobody can open that any more, and puts it back if a save has come between.
func (t *Tree) displace(dir int, base string, c Change, exchange bool) error {
	fd, leased := -1, false
	if c.Old.Kind == File {
		var err error
		if fd, err = unix.Openat(dir, base, unix.O_RDONLY|openFile, 0); err != nil {
			return err
		}
		defer closeLeased(fd)
		if leased, err = t.shutOutWriters(fd); err != nil {
			return err
		}
	}
	var before, after unix.Stat_t
	if err := unix.Fstatat(dir, base, &before, unix.AT_SYMLINK_NOFOLLOW); err != nil || !entryOf(&before).IsVersion(c.Old) {
		return Changed
	}
	undo := func() {}
	if t.Witness != nil {
		var err error
		if undo, err = t.Witness.Leaving(c.Name, dir, c.Old); err != nil {
			return err
		}
	}
	aside := t.draftName()
	isUntouched := func(name string) bool {
		return unix.Fstatat(dir, name, &after, unix.AT_SYMLINK_NOFOLLOW) == nil && (!leased || !hasWaitingWriter(fd)) &&
			after.Ino == before.Ino && after.Size == before.Size && after.Mtim == before.Mtim
	}
	var err error
	switch {
	case !isUntouched(base):
		err = Changed
	case exchange:
		err = unix.Renameat2(dir, aside, dir, base, unix.RENAME_EXCHANGE)
		if errors.Is(err, unix.EINVAL) { // the file system cannot exchange
			if err = unix.Renameat(dir, aside, dir, base); err == nil {
				return nil
			}
		}
	default:
		err = unix.Renameat(dir, base, dir, aside)
	}
	if err == nil && !isUntouched(aside) {
		err = Changed
		t.putBack(dir, base, c.New, exchange)
	}
	if err != nil {
		undo()
	}
	return err
}

// putBack undoes displace. If the name has been saved to once more, both versions stay, one under a longer name.
func (t *Tree) putBack(dir int, base string, placed Entry, exchanged bool) {
	aside := t.draftName()
	if exchanged && written(dir, base, placed).Stamp != 0 && unix.Renameat(dir, aside, dir, base) == nil {
		return
	}
	if renameUnlessTaken(dir, aside, base) != nil {
		_ = unix.Renameat(dir, aside, dir, base[:min(len(base), 200)]+".saved-"+rand.Text()[:6])
	}
	t.draft.placed = true
}

func renameUnlessTaken(dir int, from, to string) error {
	err := unix.Renameat2(dir, from, dir, to, unix.RENAME_NOREPLACE)
	if !errors.Is(err, unix.EINVAL) {
		return err
	}
	if there, err := statAt(dir, to); err != nil || there.Kind != Absent { // the file system cannot check it
		return Changed
	}
	return unix.Renameat(dir, from, dir, to)
}
