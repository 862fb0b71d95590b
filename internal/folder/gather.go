package folder

import (
	"archive/tar"
	"errors"
	"io"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// gathering is the first half of a two-way pass, which carries the guest's changes to the host.
// What it leaves is the one-way plan's to send, or to skip as a conflict.
type gathering struct {
	*plan
	sh *shell

	changed    []string        // the names under which the guest has work of its own
	missing    map[string]bool // the recorded names that it lacks
	arrivals   []string        // to be written on the host
	departures []string        // to be removed there
	lostFiles  int             // the departures that are no renames
	// done holds the names that the plan need not look at.
	done    map[string]bool
	written []string
	room    room
}

// gather takes inspected names, and returns those that are left.
func (p *plan) gather(sh *shell, names []string, all bool) ([]string, error) {
	g := &gathering{plan: p, sh: sh, missing: map[string]bool{}, done: map[string]bool{}}
	p.yields, p.refusals = map[string]bool{}, map[string]string{}
	if err := g.classify(names); err != nil {
		return nil, err
	}
	if err := g.checkTrust(all); err != nil {
		return nil, err
	}
	if !p.pairing.isNew {
		if err := g.carry(); err != nil {
			return nil, err
		}
	}
	defer g.report()
	if err := g.dealWithTheRest(); err != nil || p.Last {
		return nil, err
	}
	left := slices.DeleteFunc(names, func(name string) bool {
		have := p.guest[name]
		onlyAParent := have.kind == directory && p.tree.entries[name].kind == directory && !p.suspects[name]
		return g.done[name] || onlyAParent
	})
	return g.gainAccess(withParents(left))
}

// guestChanged reports whether the guest holds something that no sync put there. A deletion is no such thing.
func (p *plan) guestChanged(name string) bool {
	switch have := p.guest[name]; have.kind {
	case absent:
		return false
	case directory:
		return !p.copiedAs(name, directory)
	default:
		return !p.untouched(name, have.entry)
	}
}

// hostUnchanged reports whether the host still holds what was last in step. A new mtime alone is no change.
func (p *plan) hostUnchanged(name string) bool {
	want, had := p.tree.entries[name], p.record.entries[name]
	switch {
	case want.kind != had.kind, len(p.record.doubts[name]) > 0:
		return false
	case want.kind == absent, want.kind == directory, !p.suspects[name]:
		return true
	}
	return want.samePermissions(had) && want.size == had.size && hasSum(p.tree.path(name), had)
}

// sameOnBothSides reports whether a guest's file or symlink has the host's content.
func (p *plan) sameOnBothSides(name string) bool {
	want, have := p.tree.entries[name], p.guest[name]
	return want.kind == have.kind && want.size == have.size && hasSum(p.tree.path(name), have.entry)
}

// classify sorts the names by what the guest has done to them.
func (g *gathering) classify(names []string) error {
	closed, err := g.closedFolders(names)
	if err != nil {
		return err
	}
	blocked := map[string]bool{} // nothing below these can be carried
	for _, name := range names {
		want, had, have := g.tree.entries[name], g.record.entries[name], g.guest[name]
		changed := g.guestChanged(name)
		if have.kind == absent && had.kind != absent {
			g.missing[name] = true
		}
		switch parent := path.Dir(name); {
		case closed[parent] || closed[name]:
			closed[name], g.done[name] = true, true
			if !closed[parent] {
				g.refuse(name, whyUnreadable)
			}
			continue
		case g.tree.filter.excludes(name):
			continue // It is here as the parent of an exception.
		case changed:
			g.changed = append(g.changed, name)
		}
		switch {
		case g.isStillHeld(name):
			g.done[name] = true
		case blocked[path.Dir(name)]:
			blocked[name] = true
		case have.kind == special && want.kind == absent:
			g.done[name] = had.kind == absent
		case have.kind == absent && had.kind == absent && g.record.held[name].kind == held && want.kind == absent:
			g.drop(name)
		case g.missing[name]:
			if g.hostUnchanged(name) && !g.guard.protects(name) {
				g.departures = append(g.departures, name)
			}
		case changed && have.kind == directory && want.kind == directory:
		case changed:
			blocked[name] = !g.admit(name)
		case have.kind == directory:
			blocked[name] = want.kind != directory && want.kind != absent
		case have.kind != absent && !g.suspects[name]:
			g.done[name] = true
			if have.seen != had.seen {
				g.notes = append(g.notes, change{name, entry{kind: restamped, seen: have.seen}})
			}
		}
	}
	return nil
}

// closedFolders finds the folders whose contents would be taken for deleted, or missed, because they cannot be read.
func (g *gathering) closedFolders(names []string) (map[string]bool, error) {
	dirs := map[string]bool{}
	for _, name := range names {
		have, parent := g.guest[name], path.Dir(name)
		if have.kind == absent && g.record.entries[name].kind != absent {
			name, have = parent, g.guest[parent]
		} else if !g.guestChanged(name) {
			continue
		}
		if have.kind == directory && name != "." && (!have.ours || have.mode&0o500 != 0o500) {
			dirs[name] = true
		}
	}
	return g.sh.lacking("-r", slices.Sorted(maps.Keys(dirs)))
}

// isStillHeld reports whether the guest has not touched something that it was found with, and that the host lacks.
func (g *gathering) isStillHeld(name string) bool {
	kept, have := g.record.held[name], g.guest[name]
	switch {
	case kept.kind != held, have.kind == absent, g.tree.entries[name].kind != absent:
		return false
	case have.kind == directory:
		return true
	case have.seen != 0 && have.seen == kept.seen:
		return true
	case have.sum == "" || have.sum != kept.sum:
		return false
	}
	if have.seen != 0 {
		g.hold(name)
	}
	return true
}

func (g *gathering) hold(name string) {
	have := g.guest[name]
	g.notes = append(g.notes, change{name, entry{kind: held, size: have.size, sum: have.sum, seen: have.seen}})
	g.done[name] = true
}

// admit reports whether the guest's own version of a name is to be written on the host.
func (g *gathering) admit(name string) bool {
	want, have := g.tree.entries[name], g.guest[name]
	// A one-way sync does not know whether a power cut has emptied a file.
	emptied := g.pairing.file.WasOneWay && have.kind == regular && have.size == 0 && want.size > 0
	if g.pairing.isNew || !g.hostUnchanged(name) || emptied || isGitIndex(name) {
		return false
	}
	if why := g.guard.objection(name, have); why != "" {
		g.refuse(name, why)
		return false
	}
	if want.kind != absent && (want.kind == directory || have.kind == directory) {
		g.departures = append(g.departures, name)
	}
	g.arrivals = append(g.arrivals, name)
	return true
}

func (g *gathering) refuse(name, why string) { g.refusals[name] = why }

// checkTrust stops at a mass deletion, and decides whether the guest's deletions are carried or undone.
func (g *gathering) checkTrust(all bool) error {
	exchanged := g.pairing.checkFolder(g.guest["."].inode)
	switch {
	case exchanged && !all, slices.ContainsFunc(g.unscanned, func(name string) bool { return g.guest[name].kind == directory }):
		return errPartial
	case g.pairing.isNew:
		return nil
	case g.pairing.file.WasOneWay:
		g.departures = nil
	case !g.deletions.settled(g.departures):
		return errDeleting
	}
	mass, err := g.measureDeletion()
	switch {
	case err != nil:
		return err
	case mass != nil && mass.Files <= g.MayDelete:
		return nil
	case mass != nil && !g.Force && !g.Last:
		return mass
	case exchanged:
		clear(g.refusals)
		return g.pairing.distrust()
	case mass != nil:
		g.departures, g.lostFiles = nil, 0
	}
	return nil
}

// carry makes the changes on the host. One that fails is reported, and the others go on.
func (g *gathering) carry() (err error) {
	if len(g.departures)+len(g.arrivals) == 0 {
		return nil
	}
	// A guest whose disk is full can record nothing, but can still be read.
	if !g.Last {
		if err := g.pairing.advance(g.sh); err != nil {
			return err
		}
	}
	if g.room, err = roomAt(g.tree.root); err != nil {
		return err
	}
	g.deletions.add(g.lostFiles)
	for _, name := range slices.Backward(g.departures) {
		g.depart(name)
	}
	var files []string
	for _, name := range g.arrivals {
		switch have := g.guest[name]; {
		case have.kind != directory && g.tree.entries[name].kind == directory: // It was not empty.
		case !g.room.take(have.size):
			g.refuse(name, whyNoRoom)
		case have.kind == directory:
			g.note(name, g.makeFolders(name))
		case have.kind == symlink:
			g.note(name, g.arrive(name, func(old entry) (entry, error) { return g.tree.writeLink(name, old, have.target) }))
		default:
			files = append(files, name)
		}
	}
	unread, err := g.fetchFiles(files, g.receive)
	for _, name := range unread {
		g.refuse(name, whyUnreadable)
	}
	return errors.Join(err, flush(g.tree.root, g.written))
}

func (g *gathering) depart(name string) {
	had := g.record.entries[name]
	err := g.tree.remove(name, had)
	if had.kind == directory && err != nil {
		return // It holds something that is new or excluded, so the guest gets it back.
	}
	if g.note(name, err); err != nil {
		return
	}
	g.drop(name)
	g.done[name] = g.guest[name].kind == absent
	if had.kind != directory {
		g.result.DeletedOnHost++
	}
}

// note reports a write to the host that failed.
func (g *gathering) note(name string, err error) {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		g.refuse(name, "the host says: "+errno.Error())
	} else if err != nil {
		g.skip(name)
	}
}

// makeFolders makes a guest's folder on the host, and those above it.
func (g *gathering) makeFolders(name string) error {
	if name == "." || g.tree.entries[name].kind == directory {
		return nil
	}
	if err := g.makeFolders(path.Dir(name)); err != nil {
		return err
	}
	made, err := g.tree.makeDir(name, g.guest[name].mode)
	if err == nil && !g.tree.filter.excludes(name) {
		g.notes, g.done[name] = append(g.notes, change{name, made}), true
	}
	g.written = append(g.written, name)
	return err
}

// arrive writes a file or symlink over the version that was last in step.
func (g *gathering) arrive(name string, write func(old entry) (entry, error)) error {
	if err := g.makeFolders(path.Dir(name)); err != nil {
		return err
	}
	old := g.record.entries[name]
	if old.kind == directory {
		old = entry{}
	}
	written, err := write(old)
	if err != nil {
		return err
	}
	written.seen = g.guest[name].seen
	g.notes, g.done[name] = append(g.notes, change{name, written}), true
	g.written = append(g.written, name)
	g.result.Fetched++
	return nil
}

func (g *gathering) receive(name string, content io.Reader) error {
	err := g.arrive(name, func(old entry) (entry, error) { return g.tree.writeFile(name, old, g.guest[name].entry, content) })
	if _, onHost := errors.AsType[unix.Errno](err); onHost || errors.Is(err, errHostChanged) {
		g.note(name, err)
		return nil
	}
	return err
}

// growthLimit is how much a file, such as a log, may grow between the look at it and its transfer.
const growthLimit = 1 << 20

// fetchFiles hands take the content of guest files, up to the size that they were seen with. It returns those that did not come.
func (g *gathering) fetchFiles(names []string, take func(name string, content io.Reader) error) ([]string, error) {
	// Of the names that one file has, an archive holds the content under the first only.
	for count := 0; count != len(names); {
		count = len(names)
		limit, came := int64(64*growthLimit), map[string]bool{}
		for _, name := range names {
			limit += g.guest[name].size + memberLimit
		}
		err := g.sh.fetch(names, limit, func(name string, h *tar.Header, content io.Reader) error {
			if h.Typeflag != tar.TypeReg {
				return nil
			}
			grown := h.Size - g.guest[name].size
			if grown > 0 && (h.Size > fileLimit || !g.room.take(grown)) {
				return errChanging
			}
			came[name] = true
			return take(name, content)
		})
		if err != nil {
			return nil, err
		}
		names = slices.DeleteFunc(names, func(name string) bool { return came[name] })
	}
	if len(names) == 0 {
		return nil, nil
	}
	// One that has gone meanwhile is a matter for the next pass.
	now, err := g.sh.stat(names)
	return slices.DeleteFunc(names, func(name string) bool {
		g.done[name] = !now[name].sameFile(g.guest[name])
		return g.done[name]
	}), err
}
