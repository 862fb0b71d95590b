package folder

import (
	"iter"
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

	pairing *pairing
	// unscanned holds the dirty names that were taken for files, so that nothing below them was listed.
	unscanned []string
	suspects  map[string]bool // the names that may have changed on the host
	inspected time.Time       // when the guest's entries were read
	// yields holds the names where the guest's own version gives way to the host's even without Force.
	yields map[string]bool
	// refusals holds why the host did not take a name from the guest. Those are not reported as conflicts too.
	refusals map[string]string
}

// hostWins reports whether the guest's own work under a name is overwritten.
func (p *plan) hostWins(name string) bool { return p.Force || p.yields[name] }

// suspect reports whether a name needs a look in the guest, judging by the host and the record.
func (p *plan) suspect(name string) bool {
	want, had := p.tree.entries[name], p.record.entries[name]
	doubted := len(p.record.doubts[name]) > 0
	switch {
	case want.kind == absent:
		return (had.kind != absent || doubted) && !p.tree.filter.excludes(name)
	case p.Force && !p.TwoWay || doubted || !want.looksLike(had):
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

// findSuspects checks the changed names on the host, or all names.
func (p *plan) findSuspects(changed []string, all bool) {
	p.suspects = map[string]bool{}
	check := func(name string) {
		if p.suspect(name) {
			p.suspects[name] = true
		}
	}
	if !all {
		for _, name := range changed {
			check(name)
		}
		return
	}
	for name := range p.tree.entries {
		check(name)
	}
	for _, names := range []iter.Seq[string]{maps.Keys(p.record.entries), maps.Keys(p.record.doubts)} {
		for name := range names {
			if p.tree.entries[name].kind == absent {
				check(name)
			}
		}
	}
}

// missingInGuest returns the names that are unchanged on the host, and were deleted in the guest.
func (p *plan) missingInGuest(sh *shell) ([]string, error) {
	dirs := map[string]bool{}
	for name := range p.tree.entries {
		if !p.suspects[name] {
			dirs[path.Dir(name)] = true
		}
	}
	present, err := sh.list(slices.Sorted(maps.Keys(dirs)))
	var missing []string
	for name := range p.tree.entries {
		if !present[name] && !p.suspects[name] {
			missing = append(missing, name)
		}
	}
	return missing, err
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
	p.inspected = time.Now()
	if p.guest, err = sh.survey(names); err != nil {
		return err
	}
	var files, links []string
	for _, name := range names {
		have, had := p.guest[name], p.record.entries[name]
		sameSize := func(e entry) bool { return e.kind == have.kind && e.size == have.size }
		switch {
		case have.kind == symlink:
			links = append(links, name)
		case have.kind != regular:
		case have.seen != 0 && have.seen == had.seen && (p.TwoWay || !p.Force):
			p.setSum(name, had.sum)
		case have.size > fileLimit && have.size != had.size && have.size != p.tree.entries[name].size:
		case p.record.held[name].sum != "", sameSize(p.tree.entries[name]),
			slices.ContainsFunc(p.record.versions(name), sameSize), len(p.record.doubts[name]) > 0:
			files = append(files, name)
		}
	}
	targets, err := sh.linkTargets(links)
	if err != nil {
		return err
	}
	for name, target := range targets {
		have := p.guest[name]
		have.target, have.sum = target, sumOf(target)
		p.guest[name] = have
	}
	return p.readSums(sh, files)
}

// readSums learns the sums of those guest files that have none yet.
func (p *plan) readSums(sh *shell, names []string) error {
	known := func(name string) bool { return p.guest[name].kind != regular || p.guest[name].sum != "" }
	sums, err := sh.fileSums(slices.DeleteFunc(slices.Clone(names), known))
	for name, sum := range sums {
		p.setSum(name, sum)
	}
	return err
}

func (p *plan) setSum(name, sum string) {
	have := p.guest[name]
	have.sum = sum
	p.guest[name] = have
}

// decide sorts the inspected names into the plan's lists.
func (p *plan) decide(names []string) {
	blocked := map[string]bool{} // the guest has something of its own where the host has a folder
	for _, name := range names {
		want, have := p.tree.entries[name], p.guest[name]
		if have.kind == directory && have.mode&0o200 == 0 && have.ours {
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
	case p.hostWins(name) || p.untouched(name, have):
		p.remove = append(p.remove, name)
		p.result.Deleted++
		p.drop(name)
	default:
		p.skip(name)
	}
}

func (p *plan) decideOverFolder(name string, want entry, have guestEntry) {
	switch {
	case want.kind == directory && !have.ours:
		p.notes = append(p.notes, change{name, want}) // Only its owner can set its mode and time.
	case want.kind == directory:
		p.write(name, want)
	case p.hostWins(name):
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
	sameTime := have.kind == symlink || have.sameSecond(want)
	switch {
	case fromHost && !cut && have.samePermissions(want) && sameTime:
		want.sum, want.seen = have.sum, have.seen
		p.notes = append(p.notes, change{name, want})
	case p.hostWins(name), p.untouched(name, have),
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

func (p *plan) skip(name string) {
	if p.refusals[name] == "" {
		p.result.Skipped = append(p.result.Skipped, name)
	}
}

// clear does the plan's removals. Only then is it known which folders held nothing of the guest's.
func (p *plan) clear(sh *shell) error {
	if err := p.doubtRemovals(sh); err != nil {
		return err
	}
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

// doubtRemovals keeps the removals of a pass that is then killed from being taken for the guest's own.
func (p *plan) doubtRemovals(sh *shell) error {
	if !p.TwoWay || len(p.remove) == 0 {
		return nil
	}
	var batch []change
	for _, name := range p.remove {
		batch = append(batch, change{name, p.record.entries[name]})
	}
	p.record.doubt(batch)
	return (&transfer{plan: p, sh: sh}).begin(batch)
}
