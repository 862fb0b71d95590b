package folder

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"devbox/internal/tree"
)

// Trash keeps, as plain files, what devbox would otherwise destroy. Below its Dir it has:
//
//	PROJECT/MACHINE/TIME/            what only a guest had. devbox never removes it
//	PROJECT/MACHINE/replaced/TIME/   the host's versions of what a guest has replaced or deleted
type Trash struct{ Dir, Project, Machine string }

const (
	replacedFolder = "replaced"
	timeLayout     = "2006-01-02-150405"
	// The host's versions go after ReplacedLifetime, and the oldest sooner if all together pass ReplacedLimit.
	// Those of the last hour stay in any case, so that no guest can push out what it has just replaced.
	ReplacedLifetime, ReplacedLimit = 14 * 24 * time.Hour, 5 << 30
	shortestLifetime                = time.Hour
)

// bin is one folder of the trash, which is made when it first gets a file.
type bin struct {
	parent, dir string
	room        room
}

func (t Trash) rescueBin() *bin { return &bin{parent: filepath.Join(t.Dir, t.Project, t.Machine)} }

func (t Trash) replacedBin() *bin {
	return &bin{parent: filepath.Join(t.Dir, t.Project, t.Machine, replacedFolder)}
}

// place returns a free path for a file.
func (b *bin) place(name string, kind tree.Kind) (path string, err error) {
	if b.dir == "" {
		if err := os.MkdirAll(b.parent, 0o700); err != nil {
			return "", err
		}
		if b.room, err = roomAt(b.parent); err != nil {
			return "", err
		}
		if b.dir, err = os.MkdirTemp(b.parent, time.Now().Format(timeLayout)+"-"); err != nil {
			return "", err
		}
	}
	path = filepath.Join(b.dir, harmlessName(name, kind))
	for {
		if _, err := os.Lstat(path); err != nil {
			return path, os.MkdirAll(filepath.Dir(path), 0o700)
		}
		path += "~"
	}
}

// harmlessName keeps git and devbox from acting on what is in the trash. A symlink becomes a file that holds its target.
func harmlessName(name string, kind tree.Kind) string {
	const longest = 240
	parts := strings.Split(name, "/")
	for i, part := range parts {
		if IsProtected(part) || part == "HEAD" {
			parts[i] = "guest-" + part[:min(len(part), longest)]
		}
	}
	if last := parts[len(parts)-1]; kind == tree.Link {
		parts[len(parts)-1] = last[:min(len(last), longest)] + ".symlink"
	}
	return path.Join(parts...)
}

// add returns once the copy is on the disk.
func (b *bin) add(name string, e tree.Entry, content io.Reader) (path string, err error) {
	if path, err = b.place(name, e.Kind); err != nil {
		return "", err
	}
	if !b.room.take(e.Size) {
		return "", tree.Fault(whyNoRoom)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return "", err
	}
	_, err = io.Copy(file, content)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		_ = os.Remove(path)
	}
	return path, err
}

// keep takes a file or symlink of the host. A hard link costs nothing, and also catches a write that comes too late.
func (b *bin) keep(name string, dir int, old tree.Entry) (path string, err error) {
	base := filepath.Base(name)
	if old.Kind == tree.Link {
		target := make([]byte, unix.PathMax)
		size, err := unix.Readlinkat(dir, base, target)
		if err != nil {
			return "", err
		}
		return b.add(name, old, strings.NewReader(string(target[:size])))
	}
	if path, err = b.place(name, old.Kind); err != nil {
		return "", err
	}
	var st unix.Stat_t
	if unix.Fstatat(dir, base, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && st.Nlink == 1 && unix.Linkat(dir, base, unix.AT_FDCWD, path, 0) == nil {
		return path, nil
	}
	fd, err := unix.Openat(dir, base, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	file := os.NewFile(uintptr(fd), name)
	defer func() { _ = file.Close() }()
	return b.add(name, old, file)
}

// Expire removes the host's versions that have had their time, of all projects.
func (t Trash) Expire() {
	const every = 10 * time.Minute
	stamp := filepath.Join(t.Dir, ".expired")
	if info, err := os.Stat(stamp); err == nil && time.Since(info.ModTime()).Abs() < every || os.WriteFile(stamp, nil, 0o600) != nil {
		return
	}
	bins, _ := fs.Glob(os.DirFS(t.Dir), "*/*/"+replacedFolder+"/*") // the pattern is valid
	slices.SortFunc(bins, func(a, b string) int { return strings.Compare(path.Base(b), path.Base(a)) })
	var total int64
	for _, name := range bins {
		base, dir := path.Base(name), filepath.Join(t.Dir, name)
		made, err := time.ParseInLocation(timeLayout, base[:min(len(base), len(timeLayout))], time.Local)
		if err != nil {
			continue // it is not devbox's
		}
		total += sizeOf(dir)
		if age := time.Since(made); age > ReplacedLifetime || age > shortestLifetime && total > ReplacedLimit {
			_ = os.RemoveAll(dir) // the next time tries again
		}
	}
}

func sizeOf(dir string) (size int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // What cannot be read counts as nothing.
		}
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
		return nil
	})
	return size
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
	if err := unix.Statfs(dir, &st); err != nil {
		return 0, fmt.Errorf("%s: %w", dir, err)
	}
	if st.Blocks == 0 { // some file systems do not say
		return fileLimit, nil
	}
	return room(int64(st.Bavail)*st.Bsize - min(roomReserve, int64(st.Blocks)*st.Bsize/20)), nil
}

// take reports whether there is room for a file.
func (r *room) take(size int64) bool {
	if size > int64(*r)-blockSize {
		return false
	}
	*r -= room(size + blockSize)
	return true
}
