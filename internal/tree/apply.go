package tree

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// Op is what a Change does.
type Op uint8

// The operations.
const (
	Put    Op = iota // makes the name stand for New, which may be absent
	Stage            // takes a part of a file. Its last part comes with Put
	Adjust           // gives the name New's mode and time, in place
	Check            // changes nothing
)

// Change is made only if the name still stands for Old.
type Change struct {
	Op       Op
	Name     string
	Old, New Entry
	// Data is a symlink's target, or a file's content from Offset on.
	Data   []byte
	Offset int64
}

// Batch is changes, to be made in their order.
type Batch struct {
	Changes []Change
	// Lock, if set, names a lock file of git's that is held meanwhile. Then no change is made unless all can be.
	Lock string
}

// Apply returns an outcome for each change.
func (t *Tree) Apply(batch Batch) ([]Outcome, error) {
	if err := t.enter(); err != nil {
		return nil, err
	}
	defer t.leave()
	defer t.shutOutOtherSyncs()()
	moved, err := t.mounts.changes()
	if err != nil {
		return nil, err
	}
	for _, name := range moved {
		t.suspects[name] = true
	}
	var refusal error
	if batch.Lock != "" {
		var unlock func()
		if unlock, refusal = t.lock(batch.Lock); refusal == nil {
			defer unlock()
			refusal = t.checkAll(batch.Changes)
		}
	}
	outcomes := make([]Outcome, len(batch.Changes))
	var groups []newFiles
	for i, c := range batch.Changes {
		dir, err := -1, refusal
		if err == nil && c.Op != Check {
			dir, err = t.placeFor(c)
		}
		switch {
		case err != nil:
		case t.isNewFile(c) && batch.Lock == "":
			groups, err = postpone(groups, dir, c.Name, i)
		default:
			outcomes[i].Entry, err = t.apply(dir, c)
			if err == nil && c.Op != Stage {
				t.set(c.Name, outcomes[i].Entry) // what follows may go into it
			}
		}
		if err != nil {
			t.dropDraft()
			outcomes[i] = Outcome{Fault: faultOf(err)}
		}
	}
	t.createAll(groups, batch.Changes, outcomes)
	for i, c := range batch.Changes {
		if outcomes[i].Fault != "" {
			t.suspects[c.Name] = true
		} else if t.isNewFile(c) {
			t.set(c.Name, outcomes[i].Entry)
		}
	}
	return outcomes, nil
}

// shutOutOtherSyncs makes machines that share a folder take turns. A holder that never lets go is not a sync.
func (t *Tree) shutOutOtherSyncs() (unlock func()) {
	pause := unix.NsecToTimespec(int64(5 * time.Millisecond))
	for range 400 {
		if !errors.Is(unix.Flock(t.root, unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
			break
		}
		_ = unix.Nanosleep(&pause, nil)
	}
	return func() { _ = unix.Flock(t.root, unix.LOCK_UN) }
}

// LockText is all that a Batch's lock file holds. It tells one that a killed command has left from git's own.
const LockText = "devbox is syncing this repository\n"

func (t *Tree) lock(name string) (unlock func(), err error) {
	dir, base, err := t.holder(name)
	if err != nil {
		return nil, err
	}
	d, err := t.stage(dir, Change{Name: name, New: Entry{Kind: File}, Data: []byte(LockText)})
	if err == nil {
		err = unix.Fchmod(d.fd, 0o644)
	}
	if err == nil {
		err = renameUnlessTaken(dir, t.draftName(), base)
	}
	t.dropDraft()
	return func() {
		if dir, base, err := t.holder(name); err == nil {
			_ = unix.Unlinkat(dir, base, 0)
		}
	}, err
}

func (t *Tree) checkAll(changes []Change) error {
	var size int64
	for _, c := range changes {
		size += int64(len(c.Data))
		var now Entry
		dir, base, err := t.holder(c.Name)
		if err == nil {
			now, err = statAt(dir, base)
		}
		if err != nil && !isGone(err) {
			return err
		}
		if !now.IsVersion(c.Old) {
			t.suspects[c.Name] = true
			return Changed
		}
	}
	var st unix.Statfs_t
	if unix.Fstatfs(t.root, &st) == nil && st.Blocks > 0 && int64(st.Bavail)*st.Bsize < size+PartSize {
		return unix.ENOSPC
	}
	return nil
}

// placeFor opens the folder in which a change may be made.
func (t *Tree) placeFor(c Change) (dir int, err error) {
	if parent := Parent(c.Name); parent != "." && t.index.Get(parent).Kind != Dir || t.mounts.covers(c.Name) {
		return -1, Changed
	}
	dir, base, err := t.holder(c.Name)
	if err == nil && c.Op == Put && t.belongsToOpenDatabase(dir, base) {
		return -1, Busy
	}
	return dir, err
}

func (t *Tree) apply(dir int, c Change) (Entry, error) {
	_, base := Split(c.Name)
	switch {
	case c.Op == Check:
		return t.index.Get(c.Name), nil
	case c.Op == Stage:
		_, err := t.stage(dir, c)
		return Entry{}, err
	case c.Op == Adjust:
		t.dropDraft()
		return adjust(dir, base, c)
	case c.New.HasContent():
		return t.put(dir, base, c)
	}
	if err := t.remove(dir, base, c); err != nil || c.New.Kind == Absent {
		return Entry{}, err
	}
	return t.makeDir(dir, base, c.New)
}

func (t *Tree) makeDir(dir int, base string, like Entry) (Entry, error) {
	if err := unix.Mkdirat(dir, base, 0o700); err != nil {
		return Entry{}, err
	}
	fd, err := unix.Openat(dir, base, openDir, 0)
	if err != nil {
		return Entry{}, err
	}
	defer func() { _ = unix.Close(fd) }()
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return Entry{}, err
	}
	mode := uint32(like.Mode) | st.Mode&unix.S_ISGID
	if unix.Geteuid() != 0 {
		mode |= 0o700 // or it could not be filled
	}
	// Some file systems keep no owners or modes.
	if t.Owner != nil {
		_ = unix.Fchown(fd, t.Owner.User, t.Owner.Group)
	}
	_ = unix.Fchmod(fd, mode)
	err = unix.Fstat(fd, &st)
	return entryOf(&st), err
}

// adjust leaves alone a time that is zero.
func adjust(dir int, base string, c Change) (Entry, error) {
	fd, err := unix.Openat(dir, base, unix.O_RDONLY|openFile, 0)
	if err != nil {
		return Entry{}, err
	}
	defer closeLeased(fd)
	// A write between the check and the new time would go unnoticed.
	if c.Old.Kind == File && errors.Is(setLease(fd, unix.F_RDLCK), unix.EAGAIN) && !isRemote(fd) {
		c.New.Time = 0
	}
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil || !entryOf(&st).IsVersion(c.Old) {
		return Entry{}, Changed
	}
	if c.New.Mode != c.Old.Mode {
		err = unix.Fchmod(fd, uint32(c.New.Mode))
	}
	if err == nil && c.New.Time != 0 {
		err = setTime(dir, base, c.New.Time)
	}
	if err != nil {
		return Entry{}, err
	}
	c.New.Kind, c.New.Size, c.New.Sum = c.Old.Kind, c.Old.Size, c.Old.Sum
	if c.New.Time == 0 {
		c.New.Time = c.Old.Time
	}
	return written(dir, base, c.New), nil
}

func setTime(dir int, base string, nanoseconds int64) error {
	at := unix.NsecToTimespec(nanoseconds)
	return unix.UtimesNanoAt(dir, base, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
}

// written describes what has just been put under a name. If that has been edited already, it has no stamp.
func written(dir int, base string, want Entry) Entry {
	now, _ := statAt(dir, base)
	return asWritten(now, want)
}

func asWritten(now, want Entry) Entry {
	if now.Kind == Dir && want.Kind == Dir {
		return now
	}
	// A file system may round the time down to a whole or an even second, or to a tenth of a microsecond.
	lost := want.Time - now.Time
	rounded := lost >= 0 && (lost < 100 || now.Time%int64(10*time.Millisecond) == 0 && lost < int64(2*time.Second))
	if now.Kind != want.Kind || now.Size != want.Size || !rounded {
		want.Stamp = 0
		return want
	}
	now.Sum = want.Sum
	return now
}
