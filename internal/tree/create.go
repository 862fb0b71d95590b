package tree

import (
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A first sync is nearly all small files that replace nothing, and its time is the guest kernel's. So these are
// written under their own names, with a lease in place of a draft, and several folders at once.

// newFiles is the changes of one batch that go into one folder, by their place in the batch.
type newFiles struct {
	parent string
	dir    int
	places []int
}

func (t *Tree) isNewFile(c Change) bool {
	return t.InPlace && c.Op == Put && c.Offset == 0 && c.Old.Kind == Absent && c.New.Kind == File
}

// postpone adds a change to the last group, or to a new one.
func postpone(groups []newFiles, dir int, name string, place int) ([]newFiles, error) {
	if last := len(groups) - 1; last >= 0 && groups[last].parent == Parent(name) {
		groups[last].places = append(groups[last].places, place)
		return groups, nil
	}
	own, err := unix.FcntlInt(uintptr(dir), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return groups, err
	}
	return append(groups, newFiles{Parent(name), own, []int{place}}), nil
}

func (t *Tree) createAll(groups []newFiles, changes []Change, outcomes []Outcome) {
	queue := make(chan newFiles, len(groups))
	for _, group := range groups {
		queue <- group
	}
	close(queue)
	var workers sync.WaitGroup
	for range min(len(groups), runtime.NumCPU()) {
		workers.Go(func() {
			for group := range queue {
				for _, at := range group.places {
					made, err := t.create(group.dir, changes[at])
					outcomes[at] = Outcome{Entry: made, Fault: faultOf(err)}
				}
				_ = unix.Close(group.dir)
			}
		})
	}
	workers.Wait()
}

func (t *Tree) create(dir int, c Change) (Entry, error) {
	const usualUmask = 0o022
	_, base := Split(c.Name)
	// If another program gets in before the lease, appending keeps what it has written.
	fd, err := unix.Openat(dir, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_APPEND|unix.O_CLOEXEC, uint32(c.New.Mode&0o777))
	if err != nil {
		return Entry{}, err
	}
	defer func() { _ = unix.Close(fd) }()
	_ = setLease(fd, unix.F_WRLCK)
	if _, err := descriptor(fd).WriteAt(c.Data, 0); err != nil {
		_ = unix.Unlinkat(dir, base, 0)
		return Entry{}, err
	}
	// Only root can give a file away, and some file systems keep no owners or modes.
	if t.Owner != nil {
		_ = unix.Fchown(fd, t.Owner.User, t.Owner.Group)
	}
	if c.New.Mode&^(0o777&^usualUmask) != 0 {
		_ = unix.Fchmod(fd, uint32(c.New.Mode))
	}
	at := unix.NsecToTimespec(c.New.Time)
	_, _, _ = unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(&[2]unix.Timespec{at, at})), 0, 0, 0)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return Entry{}, err
	}
	c.New.Size = int64(len(c.Data))
	return asWritten(entryOf(&st), c.New), nil
}
