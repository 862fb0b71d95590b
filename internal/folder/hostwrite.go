package folder

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// This file has every write of a two-way sync to the host folder. None follows a symlink,
// and none replaces or removes anything but the version that its caller expects.

// draftPrefix starts the name of a file that is still being written.
const draftPrefix = ".devbox-draft-"

func isDraft(name string) bool { return strings.Contains("/"+name, "/"+draftPrefix) }

// errHostChanged means that the host holds something else than was expected.
var errHostChanged = errors.New("it has changed on the host")

// inFolder opens the folder that holds a name, one real folder at a time.
func (t *tree) inFolder(name string, do func(dir int, base string) error) error {
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	parts := strings.Split(name, "/")
	dir, err := unix.Open(t.root, flags, 0)
	for _, part := range parts[:len(parts)-1] {
		if err == nil {
			parent := dir
			dir, err = unix.Openat(parent, part, flags, 0)
			_ = unix.Close(parent)
		}
	}
	if gone(err) {
		return errHostChanged
	} else if err != nil {
		return err
	}
	defer func() { _ = unix.Close(dir) }()
	return do(dir, parts[len(parts)-1])
}

// expect checks by content what a name holds, and keeps other machines' syncs out of its folder until that is closed.
func (t *tree) expect(dir int, name string, old entry) error {
	// A file system without locks does without. A holder that never lets go is not a sync.
	for range 500 {
		if !errors.Is(unix.Flock(dir, unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
			break
		}
		time.Sleep(lockPoll)
	}
	before, err := lstat(t.path(name))
	if err != nil || before.kind == absent && old.kind == absent {
		return err
	}
	if before.kind != old.kind || before.size != old.size || !hasSum(t.path(name), old) {
		return errHostChanged
	}
	if after, _ := lstat(t.path(name)); !after.looksLike(before) {
		return errHostChanged
	}
	return nil
}

// replace makes a draft, and renames it over the old version. It returns the new one, without its sum.
func (t *tree) replace(name string, old entry, makeDraft func(dir int) error) (written entry, err error) {
	err = t.inFolder(name, func(dir int, base string) error {
		_ = unix.Unlinkat(dir, t.draft, 0)
		defer func() { _ = unix.Unlinkat(dir, t.draft, 0) }()
		if err := makeDraft(dir); err != nil {
			return err
		}
		// The draft is what is described, since the file may be edited as soon as it has its name.
		var st unix.Stat_t
		if err := unix.Fstatat(dir, t.draft, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return err
		}
		written = hostEntry(&st)
		written.stamp = 0
		if err := t.expect(dir, name, old); err != nil {
			return err
		}
		return unix.Renameat(dir, t.draft, dir, base)
	})
	if err == nil {
		t.entries[name] = written
	}
	return written, err
}

// writeFile gives the file no setuid or setgid bit, and no time in the future.
func (t *tree) writeFile(name string, old, like entry, content io.Reader) (entry, error) {
	hash := sha256.New()
	written, err := t.replace(name, old, func(dir int) error {
		fd, err := unix.Openat(dir, t.draft, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(fd), t.path(name))
		_, err = io.Copy(io.MultiWriter(file, hash), content)
		if err := errors.Join(err, file.Chmod(fs.FileMode(like.mode&0o777|0o400)), file.Close()); err != nil {
			return err
		}
		mtime := unix.NsecToTimespec(max(0, min(like.mtime, time.Now().UnixNano())))
		return unix.UtimesNanoAt(dir, t.draft, []unix.Timespec{mtime, mtime}, unix.AT_SYMLINK_NOFOLLOW)
	})
	written.sum = hex.EncodeToString(hash.Sum(nil))
	return written, err
}

func (t *tree) writeLink(name string, old entry, target string) (entry, error) {
	written, err := t.replace(name, old, func(dir int) error { return unix.Symlinkat(target, dir, t.draft) })
	written.sum = sumOf(target)
	return written, err
}

// makeDir accepts a folder that is there, unless the host's file system only takes another spelling for it.
func (t *tree) makeDir(name string, mode int64) (entry, error) {
	err := t.inFolder(name, func(dir int, base string) error { return unix.Mkdirat(dir, base, uint32(mode&0o777|0o700)) })
	if errors.Is(err, unix.EEXIST) {
		if names, _ := readNames(t.path(path.Dir(name))); !slices.Contains(names, path.Base(name)) {
			return entry{}, errHostChanged
		}
	} else if err != nil {
		return entry{}, err
	}
	made, err := lstat(t.path(name))
	if err != nil || made.kind != directory {
		return entry{}, errHostChanged
	}
	t.entries[name] = made
	return made, nil
}

// remove takes away a file or symlink, or a folder that is empty.
func (t *tree) remove(name string, old entry) error {
	err := t.inFolder(name, func(dir int, base string) error {
		if old.kind == directory {
			return unix.Unlinkat(dir, base, unix.AT_REMOVEDIR)
		}
		if err := t.expect(dir, name, old); err != nil {
			return err
		}
		return unix.Unlinkat(dir, base, 0)
	})
	if err == nil {
		delete(t.entries, name)
	}
	return err
}

// flush puts written files on the disk, with the folders above them. One that
// a power cut emptied after it was recorded would read as an edit on the host.
func flush(root string, names []string) error {
	if len(names) == 0 {
		return nil
	}
	var all errgroup.Group
	all.SetLimit(32) // File systems commit those that wait together.
	for _, name := range append(withParents(names), ".") {
		all.Go(func() error {
			file, err := openFile(root + "/" + name)
			if err != nil {
				return unlessGone(err)
			}
			defer func() { _ = file.Close() }()
			if err := file.Sync(); !errors.Is(err, errors.ErrUnsupported) {
				return unlessGone(err)
			}
			return nil
		})
	}
	return all.Wait()
}

// room is how many bytes a guest may still write to a host's disk.
type room int64

const (
	// roomReserve stays free, or a twentieth of a small disk.
	roomReserve = 1 << 30
	blockSize   = 4 << 10
)

func roomAt(dir string) (room, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(dir, &st); err != nil || st.Blocks == 0 {
		return fileLimit, err // Some file systems do not say.
	}
	size := int64(st.Bsize) //nolint:unconvert // It is narrower on some systems.
	return room(int64(st.Bavail)*size - min(roomReserve, int64(st.Blocks)*size/20)), nil
}

// take reports whether there is room for a file.
func (r *room) take(size int64) bool {
	if room(size+blockSize) > *r {
		return false
	}
	*r -= room(size + blockSize)
	return true
}
