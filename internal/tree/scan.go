package tree

import (
	"errors"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// Changes returns what differs from when it was last looked at. A tree that is watched reads only what events have
// named, unless it is told to be thorough.
func (t *Tree) Changes(thorough bool) ([]Item, error) {
	names := t.watcher.take()
	if thorough {
		names["."] = true
	}
	maps.Copy(names, t.suspects)
	maps.Copy(names, t.writing)
	clear(t.suspects)
	var outermost []string
	for name := range names {
		if name == "." || !Covers(names, Parent(name)) {
			outermost = append(outermost, name)
		}
	}
	slices.Sort(outermost)
	return t.Look(outermost, true)
}

// Look is Changes for some names, and if it is deep for all below them. A folder must be named before what it holds.
func (t *Tree) Look(names []string, deep bool) (found []Item, err error) {
	if err := t.enter(); err != nil {
		return nil, err
	}
	defer t.leave()
	report := func(item Item) { found = append(found, item) }
	// A mount that comes during the scan must not pass for deletions either.
	for first := true; ; first = false {
		moved, err := t.mounts.changes()
		if err != nil {
			return nil, err
		}
		if first {
			moved = append(moved, names...)
		}
		if len(moved) == 0 {
			return found, nil
		}
		t.forgetDir()
		if !first && t.isExchanged() {
			return nil, Exchanged
		}
		for _, name := range moved {
			t.scan(name, deep, report)
		}
	}
}

func (t *Tree) isExchanged() bool {
	var st unix.Stat_t
	return unix.Stat(t.path, &st) != nil || st.Ino != t.inode
}

func (t *Tree) scan(name string, deep bool, report func(Item)) {
	if name == "." {
		_ = t.scanFolder(t.root, ".", ".", report) // it is open, and what cannot be listed stays as it was
		return
	}
	if parent := Parent(name); parent != "." && t.index.Get(parent).Kind != Dir {
		return
	}
	dir, base, err := t.holder(name)
	switch {
	case err == nil:
		t.scanName(dir, base, name, deep, report)
	case isGone(err):
		t.scan(Parent(name), deep, report)
	default:
		t.note(Parent(name), Entry{Kind: Unreadable}, report)
	}
}

func (t *Tree) scanName(dir int, base, name string, deep bool, report func(Item)) {
	var e Entry
	var err error
	if t.mounts.has(name) {
		e.Kind = Mounted
	} else if e, err = statAt(dir, base); err != nil {
		e.Kind = Unreadable
	}
	if e.Kind != Absent && t.Filter.Hides(name, e.Kind) {
		if base == t.draftName() && t.draft == nil {
			_ = unix.Unlinkat(dir, base, 0) // a killed command has left it
		}
		e = Entry{}
	}
	if t.writing[name] && e.Kind == File && t.isBeingWritten(dir, base) {
		e.Stamp |= writingBit
	}
	if e.Kind == Dir && deep {
		e = t.descend(dir, base, name, e, report)
	}
	t.note(name, e, report)
}

// descend reports a folder before what it holds, and returns what it has turned out to be.
func (t *Tree) descend(dir int, base, name string, e Entry, report func(Item)) Entry {
	if t.index.Get(name).Kind != Unreadable || unix.Faccessat(dir, base, unix.R_OK, 0) == nil {
		t.note(name, e, report)
	}
	switch err := t.scanFolder(dir, base, name, report); {
	case isGone(err):
		t.suspects[name] = true
		return Entry{}
	case err != nil:
		return Entry{Kind: Unreadable}
	}
	return e
}

func (t *Tree) scanFolder(above int, base, name string, report func(Item)) error {
	dir, err := unix.Openat(above, base, openDir, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(dir) }()
	t.watcher.add(dir, name) // before the listing, so that nothing falls between the two
	children, err := list(dir)
	if err != nil {
		return err
	}
	slices.Sort(children)
	// A listing may miss a name that is being renamed, so one that is not in it is looked for too.
	listed := len(children)
	for known := range t.index[name] {
		if _, found := slices.BinarySearch(children[:listed], known); !found {
			children = append(children, known)
		}
	}
	for _, child := range children {
		t.scanName(dir, child, Join(name, child), true, report)
	}
	return nil
}

func list(dir int) (names []string, err error) {
	buffer := make([]byte, 16<<10)
	for {
		size, err := unix.Getdents(dir, buffer)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil || size == 0 {
			return names, err
		}
		_, _, names = unix.ParseDirent(buffer[:size], -1, names)
	}
}

// note puts an entry in the index, and reports it if it is news.
func (t *Tree) note(name string, e Entry, report func(Item)) {
	known := t.index.Get(name)
	if e.Kind == known.Kind && e.Stamp == known.Stamp && e.Mode == known.Mode {
		return
	}
	if e.Kind != Dir && known.Kind == Dir {
		for below := range t.index.Below(name) {
			t.set(below, Entry{})
			report(Item{Name: below})
		}
	}
	t.set(name, e)
	report(Item{name, e})
}

func (t *Tree) set(name string, e Entry) {
	t.index.Set(name, e)
	if e.Writing() {
		t.writing[name] = true
	} else {
		delete(t.writing, name)
	}
}
