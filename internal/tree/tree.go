package tree

import (
	"io/fs"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Owner is a user and a group, by their ids.
type Owner struct {
	User  int `json:"user"`
	Group int `json:"group"`
}

// Options say how a Tree behaves.
type Options struct {
	// Filter is nil if nothing is left out.
	Filter *Filter
	// Writer tells this tree's drafts from those of another that writes to the same folder.
	Writer string
	// Owner gets what is created. What is replaced keeps its own.
	Owner *Owner
	// HideMounts makes a mount point Mounted, and does not look below it.
	HideMounts bool
	// InPlace keeps a replaced file's inode where no program can see it half written, so that a bind mount of it follows.
	InPlace bool
	// Witness, if set, is told of changes before they are made.
	Witness Witness
}

// Witness can stop a change, by returning an error.
type Witness interface {
	// Leaving is given a file or symlink that is about to be replaced or removed. Undo is called if it stays after all.
	Leaving(name string, dir int, old Entry) (undo func(), err error)
	// Arriving is given a file or symlink that is about to get its name.
	Arriving(name string, inode uint64, sum string) error
}

// Tree is an open folder, and what it held when it was last looked at. Only one goroutine may use it at a time.
type Tree struct {
	Options
	path  string
	root  int
	inode uint64
	index Index[Entry]

	watcher *watcher // nil unless it is watched
	mounts  *mountTable
	// suspects are names that may have changed with no event.
	suspects map[string]bool
	// writing holds the files whose entries are Writing.
	writing map[string]bool
	// writers is filled at most once for each call.
	writers map[fileID]bool

	// lastDir is the folder that was last opened for a name, since the next name is mostly in the same.
	lastDir struct {
		name string
		fd   int
	}
	draft *draft
}

const openDir = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC

// Open follows the symlinks of the folder's own path. The tree is empty until it is looked at.
func Open(path string, options Options) (*Tree, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return nil, err
	}
	t := &Tree{
		Options: options, path: path, root: -1, index: Index[Entry]{},
		suspects: map[string]bool{".": true}, writing: map[string]bool{},
	}
	if err := t.enter(); err != nil {
		return nil, err
	}
	t.leave()
	if t.HideMounts {
		t.mounts, err = openMountTable(path)
	}
	return t, err
}

// Exchanged is the error of a tree whose path leads to another folder than at first.
const Exchanged Fault = "another folder has taken its place"

// enter opens the folder for one call. Between calls it is free to be unmounted.
func (t *Tree) enter() error {
	root, err := unix.Open(t.path, openDir, 0)
	if err != nil && t.inode != 0 && isGone(err) {
		return Exchanged
	}
	if err != nil {
		return &fs.PathError{Op: "open", Path: t.path, Err: err}
	}
	var st unix.Stat_t
	if err = unix.Fstat(root, &st); err == nil && t.inode != 0 && st.Ino != t.inode {
		err = Exchanged
	}
	if err != nil {
		_ = unix.Close(root)
		return err
	}
	t.root, t.inode = root, st.Ino
	return nil
}

func (t *Tree) leave() {
	t.forgetDir()
	_ = unix.Close(t.root)
	t.root, t.writers = -1, nil
}

// Close ends the watch, and removes a draft.
func (t *Tree) Close() {
	t.dropDraft()
	t.watcher.close()
	t.mounts.close()
}

// Path is the folder's, with no symlink in it.
func (t *Tree) Path() string { return t.path }

// Inode tells this folder from another at the same path.
func (t *Tree) Inode() uint64 { return t.inode }

// Index is the tree's own. A caller may only fill in sums.
func (t *Tree) Index() Index[Entry] { return t.index }

// holder opens the folder that holds a name, one real folder at a time. It stays open until the next call.
func (t *Tree) holder(name string) (dir int, base string, err error) {
	parent, base := Split(name)
	switch {
	case !ValidName(name):
		return -1, "", unix.EINVAL
	case parent == ".":
		return t.root, base, nil
	case parent == t.lastDir.name:
		return t.lastDir.fd, base, nil
	}
	t.forgetDir()
	dir = t.root
	for part := range strings.SplitSeq(parent, "/") {
		above := dir
		dir, err = unix.Openat(above, part, openDir, 0)
		if above != t.root {
			_ = unix.Close(above)
		}
		if err != nil {
			return -1, "", err
		}
	}
	t.lastDir.name, t.lastDir.fd = parent, dir
	return dir, base, nil
}

func (t *Tree) forgetDir() {
	if t.lastDir.name != "" {
		_ = unix.Close(t.lastDir.fd)
		t.lastDir.name = ""
	}
}

// Skip leaves out more names from now on, and forgets them.
func (t *Tree) Skip(names []string) error {
	t.Filter.Skip(names)
	Forget(t.index, names)
	return nil
}

// Forget removes names from an index, with all below them.
func Forget(index Index[Entry], names []string) {
	for _, name := range names {
		for below := range index.Below(name) {
			index.Set(below, Entry{})
		}
		index.Set(name, Entry{})
	}
}

// Reown gives to the tree's Owner whatever belongs to its former one.
func (t *Tree) Reown(former Owner) error {
	if err := t.enter(); err != nil {
		return err
	}
	defer t.leave()
	reown := func(dir int, base string) error {
		var st unix.Stat_t
		if err := unix.Fstatat(dir, base, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil || int(st.Uid) != former.User {
			return err
		}
		return unix.Fchownat(dir, base, t.Owner.User, t.Owner.Group, unix.AT_SYMLINK_NOFOLLOW)
	}
	t.scan(".", true, func(Item) {})
	for name, e := range t.index.All() {
		dir, base, err := t.holder(name)
		if err == nil && e.Kind != Mounted {
			err = reown(dir, base)
		}
		if err != nil && !isGone(err) {
			return &fs.PathError{Op: "chown", Path: name, Err: err}
		}
	}
	clear(t.index)
	return reown(t.root, ".")
}
