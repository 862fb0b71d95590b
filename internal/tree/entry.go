// Package tree scans, watches, reads and changes one folder. The same code runs on the host and, in the agent, in a
// guest. It follows no symlink, and replaces or removes only the version of a file that its caller has seen.
package tree

import (
	"errors"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"
)

// Kind is what a name stands for.
type Kind uint8

// The kinds. They are stored in folders' bases, so their numbers are fixed.
const (
	Absent Kind = iota
	File
	Dir
	Link
	Special    // a socket, pipe or device
	Mounted    // another file system hides what is there
	Unreadable // a folder that cannot be listed
)

// Entry is one version of a file, folder or symlink. The zero Entry is absent.
type Entry struct {
	Kind Kind
	Mode uint16
	Size int64
	Time int64 // of the last modification, in nanoseconds
	// Stamp differs after any change to a file or symlink. It is zero if it is not known.
	Stamp uint64
	// Sum is the raw SHA-256 of the content or the link's target. It is empty until that has been read.
	Sum string
}

// Item is a name, with slashes and relative to the folder, and what it stands for.
type Item struct {
	Name string
	Entry
}

// writingBit is set in the stamp of a file that was read while a program had it open for writing. Writes to mapped
// memory leave no other trace, so such a file counts as changed once it is closed.
const writingBit = 1

// Writing reports whether a program had the file open for writing when it was last read.
func (e Entry) Writing() bool { return e.Stamp&writingBit != 0 }

// HasContent is true of files and symlinks.
func (e Entry) HasContent() bool { return e.Kind == File || e.Kind == Link }

// SameContent is false if that is not known.
func (e Entry) SameContent(other Entry) bool {
	if e.Kind != other.Kind || !e.HasContent() {
		return e.Kind == other.Kind
	}
	return e.Stamp != 0 && e.Stamp == other.Stamp || e.Sum != "" && e.Sum == other.Sum
}

// IsVersion reports whether two looks at one name saw the same thing.
func (e Entry) IsVersion(other Entry) bool {
	return e.Kind == other.Kind && e.Stamp|writingBit == other.Stamp|writingBit
}

func entryOf(st *unix.Stat_t) Entry {
	e := Entry{Mode: uint16(st.Mode & 0o7777)}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		e.Kind = Dir
		return e
	case unix.S_IFREG:
		e.Kind = File
	case unix.S_IFLNK:
		e.Kind = Link
	default:
		return Entry{Kind: Special}
	}
	e.Size, e.Time = st.Size, st.Mtim.Nano()
	for _, field := range [...]uint64{st.Ino, uint64(st.Ctim.Nano()), uint64(e.Time), uint64(e.Size), uint64(e.Mode)} {
		e.Stamp = (e.Stamp ^ field) * 0x9e3779b97f4a7c15
		e.Stamp ^= e.Stamp >> 29
	}
	e.Stamp &^= writingBit
	return e
}

// statAt describes a name in an open folder, which may be absent.
func statAt(dir int, base string) (Entry, error) {
	var st unix.Stat_t
	err := unix.Fstatat(dir, base, &st, unix.AT_SYMLINK_NOFOLLOW)
	if err == nil {
		return entryOf(&st), nil
	}
	if isGone(err) {
		return Entry{}, nil
	}
	return Entry{}, err
}

// isGone reports whether an error means that a name was removed, or changed its kind, since it was seen.
func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// ValidName reports whether a name is that of something inside a folder, in its plainest form.
func ValidName(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part == "." || part == ".." {
			return false
		}
	}
	return len(name) < unix.PathMax && !strings.Contains(name, "\x00")
}

// Fault says why a name could not be read or changed. It is empty after a success.
type Fault string

// The faults that a caller can do something about. Any other is the system's own text.
const (
	Changed  Fault = "it keeps changing"
	Busy     Fault = "a program has it open for writing"
	NotEmpty Fault = "the folder is not empty"
)

func (f Fault) Error() string { return string(f) }

func faultOf(err error) Fault {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, unix.ENOTEMPTY):
		return NotEmpty
	case isGone(err), errors.Is(err, unix.EEXIST):
		return Changed
	case errors.Is(err, unix.EWOULDBLOCK):
		return Busy
	}
	return Fault(err.Error())
}
