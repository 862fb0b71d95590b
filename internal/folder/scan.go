package folder

import (
	"bytes"
	"path"
	"slices"
	"strconv"
	"strings"
)

// guestsOwn is what a two-way folder always leaves out.
var guestsOwn = []string{"lost+found", "**/.local/state/devbox"}

// eachListed calls visit for each line of a listing. A folder's stamp is 0. Excluded
// names may be among them, a name may come twice, and a hostile guest's may be anything.
func eachListed(listing []byte, visit func(name string, stamp uint64)) {
	for line := range strings.SplitSeq(string(listing), "//\n") {
		var f [4]string
		for i := range f {
			f[i], line, _ = strings.Cut(line, " ")
		}
		inode, _ := strconv.ParseUint(f[1], 10, 64) // A wrong stamp only leads to a closer look.
		size, _ := strconv.ParseInt(f[2], 10, 64)
		ctime, _ := parseTime(f[3])
		switch name, ok := strings.CutPrefix(line, "./"); {
		case !ok:
		case strings.HasPrefix(f[0], "d"):
			visit(name, 0)
		default:
			visit(name, guestStamp(inode, size, ctime))
		}
	}
}

// scannable returns names that fit in a command line, and have the given ones at or below them.
func scannable(names map[string]bool) []string {
	plain := map[string]bool{}
	for name := range names {
		for strings.ContainsFunc(name, unplain) {
			name = path.Dir(name)
		}
		plain[name] = true
	}
	starts := topmost(plain)
	if len(strings.Join(starts, " './'")) > inlineLimit {
		return []string{"."}
	}
	return starts
}

// changedInGuest returns the names at and below the dirty ones that the guest may hold otherwise than the record says.
func (p *plan) changedInGuest(sh *shell, dirty map[string]bool) (names []string, err error) {
	if len(dirty) == 0 {
		return nil, nil
	}
	// A few saved files are looked at directly, which saves the guest a process.
	isNoFile := func(name string) bool { return p.record.entries[name].kind != regular }
	if names = topmost(dirty); !slices.ContainsFunc(names, isNoFile) {
		p.unscanned = names
		return slices.Clone(names), nil
	}
	names = nil
	starts := scannable(dirty)
	scanned, dirs := setOf(starts), []string{"."}
	// What the guest keeps to itself matters again when it may be overwritten or destroyed.
	reviewHeld := p.Force || p.Last || p.pairing.isNew
	listing, err := p.listGuest(sh, starts)
	if err != nil {
		return nil, err
	}
	present := make(map[string]bool, bytes.Count(listing, []byte("//\n")))
	eachListed(listing, func(name string, stamp uint64) {
		had, known := p.record.entries[name]
		if !known && !validName(name) {
			return
		}
		present[name] = true
		if stamp == 0 && p.guestFolders != nil && (!p.tree.filter.excludes(name) || p.tree.filter.reaches(name)) {
			dirs = append(dirs, name)
		}
		kept, isHeld := p.record.held[name]
		switch {
		case known && (stamp == 0 && had.kind == directory || stamp != 0 && stamp == had.seen):
		case isHeld && !reviewHeld && stamp == kept.seen && (stamp != 0 || kept.sum == ""):
		case known && isGitIndex(name), p.tree.filter.excludes(name):
		default:
			names = append(names, name)
		}
	})
	if p.guestFolders != nil {
		p.guestFolders(dirs)
	}
	check := func(name string) {
		if !present[name] && within(scanned, name) && !p.tree.filter.excludes(name) {
			names = append(names, name)
		}
	}
	for _, recorded := range []map[string]entry{p.record.entries, p.record.held} {
		mayHoldMore := func(name string) bool {
			return name == "." || recorded[name].kind == directory || recorded[name].kind == held
		}
		if slices.ContainsFunc(starts, mayHoldMore) {
			for name := range recorded {
				check(name)
			}
			continue
		}
		for _, name := range starts {
			if recorded[name].kind != absent {
				check(name)
			}
		}
	}
	return names, nil
}
