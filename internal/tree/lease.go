package tree

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// The kernel grants a read lease only on a file that nobody has open for writing, and a write lease only on one that
// nobody else has open at all. While it is held, whoever opens the file against it waits.

const openFile = unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC

func setLease(fd, kind int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, kind)
	return err
}

// closeLeased gives the lease up first, since a child that is just being started shares the open file.
func closeLeased(fd int) {
	_ = setLease(fd, unix.F_UNLCK)
	_ = unix.Close(fd)
}

// shutOutWriters gives Busy if the file is open for writing. Where there are no leases, it can only look.
func (t *Tree) shutOutWriters(fd int) (leased bool, err error) {
	err = setLease(fd, unix.F_RDLCK)
	if err == nil {
		return true, nil
	}
	if errors.Is(err, unix.EAGAIN) && !isRemote(fd) {
		return false, Busy
	}
	var st unix.Stat_t
	if unix.Fstat(fd, &st) == nil && t.openForWriting()[fileID{st.Dev, st.Ino}] {
		return false, Busy
	}
	return false, nil
}

// hasWaitingWriter reports whether a program has tried to open the file for writing since it was leased.
func hasWaitingWriter(fd int) bool {
	lease, err := unix.FcntlInt(uintptr(fd), unix.F_GETLEASE, 0)
	return err == nil && lease != unix.F_RDLCK
}

func (t *Tree) isBeingWritten(dir int, base string) bool {
	fd, err := unix.Openat(dir, base, unix.O_RDONLY|openFile, 0)
	if err != nil {
		return false
	}
	defer closeLeased(fd)
	_, err = t.shutOutWriters(fd)
	return err != nil
}

// belongsToOpenDatabase is true of a journal whose SQLite database is open. The database would take it for its own.
func (t *Tree) belongsToOpenDatabase(dir int, base string) bool {
	for _, ending := range []string{"-journal", "-wal", "-shm"} {
		if database, ok := strings.CutSuffix(base, ending); ok {
			e, _ := statAt(dir, database)
			return e.Kind == File && t.isBeingWritten(dir, database)
		}
	}
	return false
}

type fileID struct{ device, inode uint64 }

// openForWriting returns the folder's files that programs have open for writing, as far as /proc shows them.
func (t *Tree) openForWriting() map[fileID]bool {
	if t.writers != nil {
		return t.writers
	}
	t.writers = map[fileID]bool{}
	links, _ := filepath.Glob("/proc/[0-9]*/fd/*") // the pattern is valid
	for _, link := range links {
		var access, file unix.Stat_t
		if unix.Lstat(link, &access) != nil || access.Mode&unix.S_IWUSR == 0 {
			continue
		}
		target, _ := os.Readlink(link)
		name, inside := strings.CutPrefix(target, t.path+"/")
		if inside && !t.Filter.Excludes(name) && unix.Stat(link, &file) == nil {
			t.writers[fileID{file.Dev, file.Ino}] = true
		}
	}
	return t.writers
}

// HasWriters reports whether a program has any file of the folder open for writing.
func (t *Tree) HasWriters() bool {
	defer func() { t.writers = nil }()
	return len(t.openForWriting()) > 0
}
