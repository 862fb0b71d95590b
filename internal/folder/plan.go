package folder

import (
	"maps"
	"path"
	"slices"
	"time"
)

// plan is what one pass does to the guest. Its lists have folders before what they hold.
type plan struct {
	*syncer
	guest map[string]guestEntry

	unlock  []string // read-only folders, made writable meanwhile
	remove  []string // files and symlinks
	prune   []string // folders to remove if that leaves them empty
	destroy []string // folders that Force removes whole, as a file takes their place
	send    []string // files and symlinks
	dirs    []change // folders to make, or to give their mode and time
	notes   []change // changes to the record alone
	result  Result
}

// suspect reports whether a name needs a look in the guest, judging by the host and the record.
func (p *plan) suspect(name string) bool {
	want, had := p.tree.entries[name], p.record.entries[name]
	doubted := len(p.record.doubts[name]) > 0
	switch {
	case want.kind == absent:
		return (had.kind != absent || doubted) && !p.tree.filter.excludes(name)
	case p.Force || doubted || !want.looksLike(had):
		return true
	case want.unchanged(had):
		return false
	case !hasSum(p.tree.path(name), had):
		return true
	}
	if want.stamp != had.stamp {
		had.stamp = want.stamp
		p.notes = append(p.notes, change{name, had})
	}
	return false
}

// allSuspects checks every name, and adds those deleted in the guest.
func (p *plan) allSuspects(sh *shell) ([]string, error) {
	var suspects []string
	settled := make([]string, 0, len(p.tree.entries))
	for name := range p.tree.entries {
		if p.suspect(name) {
			suspects = append(suspects, name)
		} else {
			settled = append(settled, name)
		}
	}
	for _, names := range [][]string{slices.Collect(maps.Keys(p.record.entries)), slices.Collect(maps.Keys(p.record.doubts))} {
		for _, name := range names {
			if p.tree.entries[name].kind == absent && p.suspect(name) {
				suspects = append(suspects, name)
			}
		}
	}
	dirs := map[string]bool{}
	for _, name := range settled {
		dirs[path.Dir(name)] = true
	}
	present, err := sh.list(slices.Sorted(maps.Keys(dirs)))
	for _, name := range settled {
		if !present[name] {
			suspects = append(suspects, name)
		}
	}
	return suspects, err
}

// withParents returns the names and the folders above them, sorted.
func withParents(names []string) []string {
	all := make(map[string]bool, len(names))
	for _, name := range names {
		for ; name != "." && !all[name]; name = path.Dir(name) {
			all[name] = true
		}
	}
	return slices.Sorted(maps.Keys(all))
}

// inspect learns what the names hold in the guest. Content is read only where the size leaves the question open.
func (p *plan) inspect(sh *shell, names []string) (err error) {
	if p.guest, err = sh.survey(names); err != nil {
		return err
	}
	var files, links []string
	for _, name := range names {
		have := p.guest[name]
		sameSize := func(e entry) bool { return e.kind == have.kind && e.size == have.size }
		switch {
		case have.kind == symlink:
			links = append(links, name)
		case have.kind != regular:
		case sameSize(p.tree.entries[name]), slices.ContainsFunc(p.record.versions(name), sameSize), len(p.record.doubts[name]) > 0:
			files = append(files, name)
		}
	}
	sums, err := sh.fileSums(files)
	if err != nil {
		return err
	}
	targets, err := sh.linkSums(links)
	maps.Copy(sums, targets)
	for name, sum := range sums {
		have := p.guest[name]
		have.sum = sum
		p.guest[name] = have
	}
	return err
}

// decide sorts the inspected names into the plan's lists.
func (p *plan) decide(names []string) {
	blocked := map[string]bool{} // the guest has something of its own where the host has a folder
	for _, name := range names {
		want, have := p.tree.entries[name], p.guest[name]
		if have.kind == directory && have.mode&0o200 == 0 && have.owner == p.user {
			p.unlock = append(p.unlock, name)
		}
		switch {
		case want.kind == absent:
			p.decideDeleted(name, have.entry)
		case blocked[path.Dir(name)]:
			blocked[name] = true
		case have.kind == absent:
			p.write(name, want)
		case have.kind == directory:
			p.decideOverFolder(name, want, have)
		default:
			blocked[name] = !p.decideOverFile(name, want, have.entry)
		}
	}
}

func (p *plan) decideDeleted(name string, have entry) {
	switch {
	case len(p.record.versions(name)) == 0:
	case have.kind == absent:
		p.drop(name)
	case !p.copiedAs(name, have.kind):
		p.skip(name)
		p.drop(name)
	case have.kind == directory:
		p.prune = append(p.prune, name)
	case p.Force || p.untouched(name, have):
		p.remove = append(p.remove, name)
		p.result.Deleted++
		p.drop(name)
	default:
		p.skip(name)
	}
}

func (p *plan) decideOverFolder(name string, want entry, have guestEntry) {
	switch {
	case want.kind == directory && have.owner != p.user:
		p.notes = append(p.notes, change{name, want}) // Only its owner can set its mode and time.
	case want.kind == directory:
		p.write(name, want)
	case p.Force:
		p.destroy = append(p.destroy, name)
		p.write(name, want)
	case p.copiedAs(name, directory):
		p.prune = append(p.prune, name)
	default:
		p.skip(name)
	}
}

// decideOverFile reports whether the host's version gets its place.
func (p *plan) decideOverFile(name string, want, have entry) bool {
	// A transfer that broke off in the guest leaves the start of the host's file.
	cut := have.size < want.size && len(p.record.doubts[name]) > 0
	fromHost := have.kind == want.kind && (have.size == want.size || cut) && hasSum(p.tree.path(name), have)
	sameTime := have.kind == symlink || have.mtime/int64(time.Second) == want.mtime/int64(time.Second)
	switch {
	case fromHost && !cut && have.samePermissions(want) && sameTime:
		want.sum = have.sum
		p.notes = append(p.notes, change{name, want})
	case p.Force, p.untouched(name, have),
		fromHost && (have.samePermissions(want) || p.record.entries[name].kind == absent || len(p.record.doubts[name]) > 0):
		if have.kind != want.kind {
			p.remove = append(p.remove, name)
		}
		p.write(name, want)
	default:
		p.skip(name)
		return false
	}
	return true
}

// untouched reports whether a guest's file or symlink is as sync left it.
func (p *plan) untouched(name string, have entry) bool {
	return have.sum != "" && slices.ContainsFunc(p.record.versions(name), func(e entry) bool {
		return e.kind == have.kind && e.sum == have.sum && e.samePermissions(have)
	})
}

func (p *plan) copiedAs(name string, k kind) bool {
	return slices.ContainsFunc(p.record.versions(name), func(e entry) bool { return e.kind == k })
}

func (p *plan) write(name string, want entry) {
	if want.kind == directory {
		p.dirs = append(p.dirs, change{name, want})
	} else {
		p.send = append(p.send, name)
	}
}

func (p *plan) drop(name string) { p.notes = append(p.notes, change{name: name}) }
func (p *plan) skip(name string) { p.result.Skipped = append(p.result.Skipped, name) }

// clear does the plan's removals. Only then is it known which folders held nothing of the guest's.
func (p *plan) clear(sh *shell) error {
	slices.Reverse(p.prune)
	if _, err := sh.each(`chmod u+w "$@"`, p.unlock); err != nil {
		return err
	}
	if _, err := sh.each(`rm -f "$@"`, p.remove); err != nil {
		return err
	}
	if _, err := sh.try(`rmdir "$@"`, p.prune); err != nil {
		return err
	}
	if _, err := sh.each(`rm -rf "$@"`, p.destroy); err != nil || len(p.prune) == 0 {
		return err
	}
	left, err := sh.stat(p.prune)
	if err != nil {
		return err
	}
	for _, name := range p.prune {
		wanted := p.tree.entries[name].kind != absent
		switch removed := left[name].kind == absent; {
		case removed && wanted:
			p.send = append(p.send, name)
		case removed:
			p.drop(name)
		case wanted:
			p.skip(name)
		}
	}
	return nil
}
