package folder

import (
	"maps"
	"slices"

	"devbox/internal/tree"
)

// State is all that Reconcile looks at. An entry needs its sum wherever that could show it to be like another.
type State struct {
	Base        tree.Index[Record]
	Host, Guest tree.Index[tree.Entry]
}

// Policy is how a sync decides.
type Policy struct {
	TwoWay bool
	// Force lets the host's version win where the guest has its own.
	Force bool
	// Deletions says what becomes of the guest's.
	Deletions Deletions
	// Excludes is true of a folder that is only there for an exception inside it.
	Excludes func(name string) bool
	// Objection returns why the host does not take what the guest has under a name, or "".
	Objection func(name string) string
}

// Deletions is a part of a Policy.
type Deletions uint8

// What can become of a deletion.
const (
	CarryDeletions Deletions = iota
	UndoDeletions
	HoldDeletions
)

// Direction is the side that a change is made on.
type Direction uint8

// The directions.
const (
	ToGuest Direction = iota + 1
	ToHost
)

func (d Direction) reverse() Direction { return ToGuest + ToHost - d }

// Plan is what a sync is to do. A change's New is the other side's entry, but for its mode.
type Plan struct {
	// Rescue holds the guest's work that ToGuest or a Move would destroy.
	Rescue          []string
	ToHost, ToGuest []tree.Change
	// Moves come last.
	Moves []Move
	// Agreed names are recorded as they are.
	Agreed []string
	Left   []Problem
}

// Problem is a change that was left on one side.
type Problem struct {
	Name string `json:"name"`
	Why  string `json:"why"`
	// Said means that the user has been told.
	Said bool `json:"said,omitempty"`
}

// Why a change is left, beside the guard's reasons and a tree's faults.
const (
	WhyConflict   = "changed on both sides"
	WhyOwnGit     = "git's settings and unfinished commands stay in the guest"
	whyGitLock    = "git holds a lock in this repository; if no git is running, remove its .lock file"
	whyDeleted    = "too much was deleted at once"
	whySpecial    = "one side has a socket, pipe or device there"
	whyUnreadable = "it cannot be read; chmod or exclude it"
)

// IsNote is true of what is meant to differ, and so does not count as left behind.
func (p Problem) IsNote() bool { return p.Why == WhyOwnGit }

// planner holds a plan in the making.
type planner struct {
	State
	Policy
	plan Plan
	// wants holds the side on which each name is to become what it is on the other.
	wants map[string]Direction
	// keepCommits holds the repositories in which the guest's refs give way to the host's.
	keepCommits map[string]bool
}

// Reconcile decides what becomes of the names that may differ. It does no I/O.
func Reconcile(s State, names []string, policy Policy) Plan {
	p := &planner{State: s, Policy: policy, wants: map[string]Direction{}, keepCommits: map[string]bool{}}
	repositories := map[string]bool{}
	for _, name := range names {
		if git := gitNameOf(name, s.Host); git.dir != "" && p.TwoWay {
			repositories[git.dir] = true
		} else if p.isOpen(name) {
			p.decide(name)
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(repositories)) {
		p.decideRepository(dir)
	}
	for _, name := range slices.Sorted(maps.Keys(p.wants)) {
		p.prepareParent(name)
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(p.wants))) {
		p.clearFolder(name)
	}
	p.listChanges()
	return p.plan
}

func (s State) side(d Direction) tree.Index[tree.Entry] {
	if d == ToHost {
		return s.Host
	}
	return s.Guest
}

// changed reports for each side whether its content differs from its record.
func (s State) changed(name string) (host, guest bool) {
	r := s.Base.Get(name)
	return !s.Host.Get(name).SameContent(r.Host), !s.Guest.Get(name).SameContent(r.Guest)
}

// isSettled reports whether neither side has touched a name since it was recorded.
func (s State) isSettled(name string) bool {
	untouched := func(now, then tree.Entry) bool {
		return now.Kind == then.Kind && now.Mode == then.Mode && now.Stamp == then.Stamp && (now.Stamp != 0 || !now.HasContent())
	}
	r := s.Base.Get(name)
	return untouched(s.Host.Get(name), r.Host) && untouched(s.Guest.Get(name), r.Guest)
}

// isHidden is true of a name at or below a mount point or a folder that cannot be read. What cannot be seen was not deleted.
func isHidden(index tree.Index[tree.Entry], name string) bool {
	for ; name != "."; name = tree.Parent(name) {
		if kind := index.Get(name).Kind; kind != tree.Absent {
			return kind == tree.Mounted || kind == tree.Unreadable
		}
	}
	return false
}

// isOpen reports whether a name can be decided, and notes why not if the user should know.
func (p *planner) isOpen(name string) bool {
	host, guest := p.Host.Get(name), p.Guest.Get(name)
	switch {
	case host.Kind == tree.Unreadable, guest.Kind == tree.Unreadable && (p.TwoWay || host.Kind != tree.Absent):
		p.leave(name, whyUnreadable)
	case isHidden(p.Host, name), isHidden(p.Guest, name):
	case host.Kind == tree.Special || guest.Kind == tree.Special:
		if host.HasContent() || host.Kind == tree.Dir || p.TwoWay && guest.HasContent() {
			p.leave(name, whySpecial)
		}
	default:
		return host.Kind != tree.Dir && guest.Kind != tree.Dir || !p.Excludes(name)
	}
	return false
}

func (p *planner) leave(name, why string) {
	delete(p.wants, name)
	p.plan.Left = append(p.plan.Left, Problem{Name: name, Why: why})
}

func (p *planner) decide(name string) {
	switch {
	case p.Host.Get(name).SameContent(p.Guest.Get(name)):
		p.agree(name, p.TwoWay)
	case p.TwoWay:
		p.decideTwoWay(name)
	default:
		p.decideOneWay(name, WhyConflict)
	}
}

func (p *planner) decideTwoWay(name string) {
	guest := p.Guest.Get(name)
	switch hostChanged, guestChanged := p.changed(name); {
	case !hostChanged && !guestChanged:
	case hostChanged && (!guestChanged || guest.Kind == tree.Absent):
		p.wants[name] = ToGuest
	case !hostChanged, guest.Kind == tree.Dir && p.Host.Get(name).Kind == tree.Absent:
		p.fetch(name)
	default:
		p.conflict(name, WhyConflict)
	}
}

func (p *planner) decideOneWay(name, why string) {
	switch hostChanged, guestChanged := p.changed(name); {
	case p.Guest.Get(name).Kind == tree.Absent, hostChanged && !guestChanged:
		p.wants[name] = ToGuest
	case hostChanged, p.Force && p.Host.Get(name).Kind != tree.Absent:
		p.conflict(name, why)
	}
}

func (p *planner) conflict(name, why string) {
	if p.Force {
		p.wants[name] = ToGuest
	} else {
		p.leave(name, why)
	}
}

// fetch is for a change that only the guest has made.
func (p *planner) fetch(name string) {
	deleted := p.Guest.Get(name).Kind == tree.Absent
	switch why := p.Objection(name); {
	case deleted && (why != "" || p.Deletions == UndoDeletions):
		p.wants[name] = ToGuest
	case why != "" && p.Host.Get(name).Kind != tree.Absent:
		p.conflict(name, why)
	case why != "":
		p.leave(name, why)
	case deleted && p.Deletions == HoldDeletions:
		p.leave(name, whyDeleted)
	default:
		p.wants[name] = ToHost
	}
}

// agree is for a name with the same content on both sides. It passes a change of mode or time on.
func (p *planner) agree(name string, mayFetch bool) {
	const permissions = 0o777
	host, guest, r := p.Host.Get(name), p.Guest.Get(name), p.Base.Get(name)
	adjusted := func(to, from, then tree.Entry) (tree.Change, bool) {
		c := tree.Change{Op: tree.Adjust, Name: name, Old: to, New: tree.Entry{Kind: to.Kind, Mode: to.Mode}}
		if (from.Kind != then.Kind || (from.Mode^then.Mode)&permissions != 0) && (from.Mode^to.Mode)&permissions != 0 {
			c.New.Mode = from.Mode
		}
		if from.SameContent(then) && then.Time != 0 && from.Time != then.Time && from.Time != to.Time {
			c.New.Time = from.Time
		}
		return c, c.New.Mode != to.Mode || c.New.Time != 0
	}
	if host.Kind != tree.File && host.Kind != tree.Dir {
		p.plan.Agreed = append(p.plan.Agreed, name)
	} else if c, due := adjusted(guest, host, r.Host); due {
		p.plan.ToGuest = append(p.plan.ToGuest, c)
	} else if c, due := adjusted(host, guest, r.Guest); due && mayFetch && host.Kind == tree.File && p.Objection(name) == "" {
		p.plan.ToHost = append(p.plan.ToHost, c)
	} else {
		p.plan.Agreed = append(p.plan.Agreed, name)
	}
}

// prepareParent sees to it that a name which is to be created has a folder, or else gives the name up.
func (p *planner) prepareParent(name string) bool {
	to, parent := p.wants[name], tree.Parent(name)
	if parent == "." || p.side(to.reverse()).Get(name).Kind == tree.Absent {
		return true
	}
	there := p.side(to).Get(parent).Kind
	switch {
	case there == tree.Dir:
		return true
	case p.wants[parent] == to, there == tree.Absent && (to == ToGuest || p.Objection(parent) == ""), p.Force && to == ToGuest:
		p.wants[parent] = to
		if p.prepareParent(parent) {
			return true
		}
	}
	p.leave(name, WhyConflict)
	return false
}

// clearFolder gives up the removal of a folder that holds something which stays. With Force, the host's file takes its place.
func (p *planner) clearFolder(name string) {
	to, wanted := p.wants[name]
	successor := p.side(to.reverse()).Get(name).Kind
	if !wanted || p.side(to).Get(name).Kind != tree.Dir || successor == tree.Dir {
		return
	}
	for child := range p.side(to)[name] {
		if p.wants[tree.Join(name, child)] == to {
			continue
		}
		switch {
		case successor == tree.Absent:
			delete(p.wants, name)
			p.plan.Agreed = append(p.plan.Agreed, name)
		case p.Force && to == ToGuest:
			p.plan.Left = slices.DeleteFunc(p.plan.Left, func(left Problem) bool { return tree.Within(left.Name, name) })
			for below := range p.Guest.Below(name) {
				p.wants[below] = ToGuest
			}
		default:
			p.leave(name, WhyConflict)
		}
		return
	}
}

// listChanges puts removals first, from the inside out, and then all else from the outside in.
func (p *planner) listChanges() {
	names := slices.Sorted(maps.Keys(p.wants))
	isRemoval := func(name string) bool { return p.side(p.wants[name].reverse()).Get(name).Kind == tree.Absent }
	for _, name := range slices.Backward(names) {
		if isRemoval(name) {
			p.addChange(name)
		}
	}
	for _, name := range names {
		if !isRemoval(name) {
			p.addChange(name)
		}
	}
}

func (p *planner) addChange(name string) {
	to, r := p.wants[name], p.Base.Get(name)
	c := tree.Change{Name: name, Old: p.side(to).Get(name), New: p.side(to.reverse()).Get(name)}
	recorded := r.Host
	if to == ToHost {
		recorded = r.Guest
	}
	if c.Old.Kind == c.New.Kind && c.New.Kind == recorded.Kind && c.New.Mode == recorded.Mode && !p.Force {
		c.New.Mode = c.Old.Mode // an edit leaves the other side's mode alone
	}
	if to == ToGuest && c.Old.HasContent() && !r.isSynced(c.Old) {
		p.plan.Rescue = append(p.plan.Rescue, name)
	}
	switch git := gitNameOf(name, p.Host); {
	case p.TwoWay && git.movesWithRefs(c) && p.side(to.reverse()).Get(git.dir).Kind == tree.Dir:
		p.addToMove(git.dir, to, c)
	case to == ToHost:
		p.plan.ToHost = append(p.plan.ToHost, c)
	default:
		p.plan.ToGuest = append(p.plan.ToGuest, c)
	}
}
