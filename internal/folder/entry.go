package folder

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"devbox/internal/ui"
)

type kind string

const (
	absent    kind = ""
	regular   kind = "file"
	directory kind = "dir"
	symlink   kind = "link"
	special   kind = "special" // a socket, pipe or device; never copied

	// These two occur only in the record.
	held      kind = "held" // what a new or restored guest had and the host did not; it stays in the guest
	restamped kind = "seen" // a change to nothing but an entry's seen
)

// clockTick is longer than the step of the clock that the kernel stamps files with.
const clockTick = 20 * time.Millisecond

// entry is one version of a file, folder or symlink. The zero entry is absent.
type entry struct {
	kind  kind
	mode  int64
	size  int64
	mtime int64 // in nanoseconds
	// stamp is the host's ctime, which shows edits that keep size and mtime.
	// It is 0 if it was so fresh that another edit could have got the same.
	stamp int64
	sum   string // SHA-256 of the content or the link's target, where known
	// seen is the guest's stamp at a moment when the guest held this version, or 0.
	seen uint64
}

// newEntry takes the mode as stat(2) gives it.
func newEntry(mode uint32, size, mtime int64) entry {
	e := entry{kind: special, mode: int64(mode & 0o7777), size: size, mtime: mtime}
	switch mode & unix.S_IFMT {
	case unix.S_IFREG:
		e.kind = regular
	case unix.S_IFDIR:
		e.kind, e.size = directory, 0
	case unix.S_IFLNK:
		e.kind, e.mode = symlink, 0o777
	}
	return e
}

func hostEntry(st *unix.Stat_t) entry {
	e := newEntry(uint32(st.Mode), st.Size, st.Mtim.Nano()) //nolint:unconvert // Mode is narrower on macOS.
	if time.Since(time.Unix(st.Ctim.Unix())).Abs() > clockTick {
		e.stamp = st.Ctim.Nano()
	}
	return e
}

// lstat describes a host path, which may be absent.
func lstat(path string) (entry, error) {
	var st unix.Stat_t
	switch err := unix.Lstat(path, &st); {
	case err == nil:
		return hostEntry(&st), nil
	case gone(err):
		return entry{}, nil
	default:
		return entry{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
}

// gone reports whether an error means that a path was removed or changed type since it was seen.
func gone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EINVAL)
}

func unreadable(err error) error {
	return ui.Errorf("%w", err).WithHint("make it readable, or add it to the folder's exclude list.")
}

// looksLike compares all but the content. A folder's time is no reason to sync.
func (e entry) looksLike(o entry) bool {
	return e.kind == o.kind && e.mode == o.mode && (e.kind == directory || e.size == o.size && e.mtime == o.mtime)
}

// unchanged reports whether two looks at a host path are sure to have seen the same thing.
func (e entry) unchanged(o entry) bool {
	return e.looksLike(o) && (e.kind == directory || e.stamp != 0 && e.stamp == o.stamp)
}

// samePermissions leaves out setuid and setgid, which a guest may clear or pass down by itself.
func (e entry) samePermissions(o entry) bool { return e.mode&0o777 == o.mode&0o777 }

// sameSecond compares mtimes as exactly as every guest keeps them.
func (e entry) sameSecond(o entry) bool {
	return e.mtime/int64(time.Second) == o.mtime/int64(time.Second)
}

func sumOf(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// openFile opens a host file without following a link or waiting on a pipe that took its place.
func openFile(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
}

// hasSum reports whether a host link's target, or the first e.size bytes of a host file, have e's sum.
func hasSum(path string, e entry) bool {
	if e.kind == symlink {
		target, err := os.Readlink(path)
		return err == nil && sumOf(target) == e.sum
	}
	if e.sum == "" {
		return false
	}
	file, err := openFile(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	_, err = io.CopyN(hash, file, e.size)
	return err == nil && hex.EncodeToString(hash.Sum(nil)) == e.sum
}
