package folder

import (
	"maps"
	"slices"
	"strings"

	"devbox/internal/tree"
)

// Move is changes to one repository's refs, index and logs, which are made together or not at all.
type Move struct {
	Dir     string
	To      Direction
	Changes []tree.Change
	// KeepCommits means that the guest has refs of its own, which the host keeps before they are replaced.
	KeepCommits bool
}

func (p *planner) addToMove(dir string, to Direction, c tree.Change) {
	at := slices.IndexFunc(p.plan.Moves, func(m Move) bool { return m.Dir == dir && m.To == to })
	if at < 0 {
		at = len(p.plan.Moves)
		p.plan.Moves = append(p.plan.Moves, Move{Dir: dir, To: to, KeepCommits: to == ToGuest && p.keepCommits[dir]})
	}
	p.plan.Moves[at].Changes = append(p.plan.Moves[at].Changes, c)
}

// repository is the names of one that differ between the sides, by their role.
type repository struct {
	dir    string
	names  map[gitRole][]string
	locked bool
}

// decideRepository looks at a whole repository, since it moves as one.
func (p *planner) decideRepository(dir string) {
	if !p.isOpen(dir) {
		return
	}
	if p.Host.Get(dir).HasContent() || p.Guest.Get(dir).HasContent() { // it names a repository elsewhere
		p.decideSetting(dir)
		return
	}
	repo := p.surveyRepository(dir)
	head := dir + "/HEAD"
	onHost, inGuest := p.Host.Get(head).Kind != tree.Absent, p.Guest.Get(head).Kind != tree.Absent
	hostMoved, guestMoved := p.moved(repo.names[gitCheckout])
	worktree := tree.Parent(dir)
	switch {
	case !inGuest && !hostMoved && worktree != "." && p.Guest.Get(worktree).Kind == tree.Absent && p.Base.Get(head).Guest.HasContent():
		p.forEachName(repo, p.decideTwoWay) // the guest has deleted a whole clone
		return
	case !onHost && p.Base.Get(head).Host.Kind == tree.File && guestMoved && inGuest:
		p.forEachName(repo, func(name string) { p.conflict(name, WhyConflict) })
		return
	case !onHost && inGuest && p.Objection(head) != "":
		p.leave(dir, p.Objection(head))
		return
	}
	for _, name := range repo.names[gitObject] {
		p.decideObject(name, guestMoved && inGuest, repo.locked)
	}
	for _, name := range repo.names[gitOperation] {
		if hostChanged, _ := p.changed(name); p.Guest.Get(name).Kind == tree.Absent && !hostChanged && inGuest {
			p.wants[name] = ToHost // the guest has finished it
		} else {
			p.decideSetting(name)
		}
	}
	for _, name := range repo.names[gitSetting] {
		p.decideSetting(name)
	}
	for _, role := range []gitRole{gitCheckout, gitTracking} {
		p.decideRefs(repo, role, inGuest)
	}
}

func (p *planner) surveyRepository(dir string) repository {
	all := map[string]bool{dir: true}
	for name := range p.Base.Below(dir) {
		all[name] = true
	}
	for _, index := range []tree.Index[tree.Entry]{p.Host, p.Guest} {
		for name := range index.Below(dir) {
			all[name] = true
		}
	}
	maps.DeleteFunc(all, func(name string, _ bool) bool {
		r := p.Base.Get(name)
		return p.isSettled(name) && r.Host.Kind == r.Guest.Kind && r.Host.Kind != tree.Absent && r.Host.Sum == r.Guest.Sum
	})
	repo := repository{dir: dir, names: map[gitRole][]string{}}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		git, host, guest := gitNameOf(name, p.Host), p.Host.Get(name), p.Guest.Get(name)
		switch {
		case git.dir != dir, git.role == gitScratch, !p.isOpen(name):
		case git.role == gitLock:
			repo.locked = repo.locked || host.Kind != tree.Absent || guest.Kind != tree.Absent
		case host.SameContent(guest), git.role == gitObject && host.Kind == guest.Kind:
			p.plan.Agreed = append(p.plan.Agreed, name)
		default:
			repo.names[git.role] = append(repo.names[git.role], name)
		}
	}
	return repo
}

func (p *planner) forEachName(repo repository, decide func(name string)) {
	for _, role := range slices.Sorted(maps.Keys(repo.names)) {
		for _, name := range repo.names[role] {
			decide(name)
		}
	}
}

// moved reports which sides have changed any of these files.
func (p *planner) moved(names []string) (host, guest bool) {
	for _, name := range names {
		if p.Host.Get(name).HasContent() || p.Guest.Get(name).HasContent() {
			hostChanged, guestChanged := p.changed(name)
			host, guest = host || hostChanged, guest || guestChanged || p.Base.Get(name).Host == unknown
		}
	}
	return host, guest
}

// decideObject never lets a guest remove or replace one. It takes along all that the guest's new commits may need.
func (p *planner) decideObject(name string, guestMoved, locked bool) {
	hostChanged, guestChanged := p.changed(name)
	switch {
	case p.Host.Get(name).Kind != tree.Absent:
		p.wants[name] = ToGuest
	case guestChanged || guestMoved:
		p.fetch(name)
	case hostChanged && !locked:
		p.wants[name] = ToGuest
	}
}

// decideSetting is one-way. A hook that stays behind is a problem, but the guest may well have settings of its own.
func (p *planner) decideSetting(name string) {
	git, guest := gitNameOf(name, p.Host), p.Guest.Get(name)
	hostChanged, guestChanged := p.changed(name)
	switch {
	case hostChanged || guest.Kind == tree.Absent || p.Force && p.Host.Get(name).Kind != tree.Absent:
		p.wants[name] = ToGuest
	case !guestChanged || !guest.HasContent() || !git.isWork():
	case strings.HasPrefix(git.rest, "hooks/"):
		p.leave(name, whyGitRuns)
	default:
		p.leave(name, WhyOwnGit)
	}
}

// decideRefs moves all names of a role in one direction. If both sides have moved, the host wins.
func (p *planner) decideRefs(repo repository, role gitRole, inGuest bool) {
	names := repo.names[role]
	hostMoved, guestMoved := p.moved(names)
	to := ToGuest
	switch {
	case len(names) == 0:
		return
	case repo.locked:
		p.leave(repo.dir, whyGitLock)
		return
	case !inGuest:
	case !hostMoved && !guestMoved:
		// What differs is empty folders, which git makes and removes as it goes, or is meant to stay.
		for _, name := range names {
			if hostChanged, guestChanged := p.changed(name); hostChanged {
				p.wants[name] = ToGuest
			} else if guestChanged && p.Guest.Get(name).Kind == tree.Dir {
				p.fetch(name)
			}
		}
		return
	case !hostMoved:
		to = ToHost
		if at := slices.IndexFunc(names, func(name string) bool { return p.Objection(name) != "" }); at >= 0 && !p.Force {
			p.leave(names[at], p.Objection(names[at]))
			return
		} else if at >= 0 {
			to = ToGuest
		}
	}
	p.keepCommits[repo.dir] = p.keepCommits[repo.dir] || to == ToGuest && guestMoved && inGuest && role == gitCheckout
	for _, name := range names {
		p.wants[name] = to
	}
}
