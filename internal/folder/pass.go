package folder

import (
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"devbox/internal/agent"
	"devbox/internal/tree"
)

// pass brings one folder in step once.
type pass struct {
	*pair
	Request
	ctx    context.Context
	result *Result
	// background means that no command waits for it.
	background bool
	// isFirst means that the folder has never been synced.
	isFirst bool
	// left is what this round could not carry, and again that another round may do better.
	left  map[string]string
	again bool
	guard *guard
	// rescued is where the guest's work goes.
	rescued *bin
}

const (
	// rounds is how often a command's pass tries while files change under it.
	rounds = 4
	// deletionPause is how long a live folder waits to see whether a deletion is the start of a larger one.
	deletionPause, longestDeletion = 300 * time.Millisecond, 20 * time.Second
	lockPause                      = 500 * time.Millisecond
)

func (p *pass) run() error {
	p.rescued = p.set.Host.Trash.rescueBin()
	defer func() {
		if dir := p.host.endPass(); dir != "" {
			p.result.ReplacedIn = dir
		}
	}()
	for round := 1; ; round++ {
		p.left, p.again, p.guard, p.result.Mass = map[string]string{}, false, nil, nil
		if err := errors.Join(p.round(p.Thorough && round == 1), p.store()); err != nil {
			return err
		}
		locked := slices.Contains(slices.Collect(maps.Values(p.left)), whyGitLock) && p.Thorough
		if p.background || round == rounds || !p.again && !locked {
			break
		}
		if locked {
			if err := sleep(p.ctx, lockPause); err != nil {
				return err
			}
		}
	}
	if p.Save {
		return p.rescueTheRest()
	}
	p.UndoDeletions, p.HeldDeletions = false, p.result.Mass != nil
	return p.checkRest()
}

// store commits the base. A full disk in the guest does not keep its work from being saved.
func (p *pass) store() error {
	err := p.commit()
	if _, inGuest := errors.AsType[agent.GuestError](err); inGuest && p.Save {
		return nil
	}
	return err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

func (p *pass) round(thorough bool) error {
	if err := p.look(thorough); err != nil {
		return err
	}
	if !p.scanned {
		if err := p.fitBase(); err != nil {
			return err
		}
	}
	names, err := p.takeUnsettled()
	if err != nil || p.hostIsMissing {
		return err
	}
	plan := p.plan(names)
	for _, name := range plan.Agreed {
		r := p.base.records.Get(name)
		p.record(name, p.host.Index().Get(name), p.guest.Index().Get(name), r.FromGuest && r.isSynced(p.guest.Index().Get(name)))
	}
	for _, problem := range plan.Left {
		p.leave(problem.Name, problem.Why)
	}
	return p.carryOut(plan)
}

// sameObject stands for the sum of a git object. Its name says what it holds, however it is compressed.
const sameObject = "object"

// record keeps the sums that are known.
func (p *pass) record(name string, host, guest tree.Entry, fromGuest bool) {
	was := p.base.records.Get(name)
	if host.Sum == "" && host.SameContent(was.Host) {
		host.Sum = was.Host.Sum
	}
	if guest.Sum == "" && guest.SameContent(was.Guest) {
		guest.Sum = was.Guest.Sum
	}
	if p.TwoWay && host.Kind == tree.File && guest.Kind == tree.File && gitNameOf(name, nil).role == gitObject {
		host.Sum, guest.Sum = sameObject, sameObject
	}
	if host.Sum == guest.Sum {
		guest.Sum = host.Sum // one string for both
	}
	p.base.set(name, Record{host, guest, fromGuest})
}

// leave keeps a name for the next pass.
func (p *pass) leave(name, why string) {
	p.left[name], p.pending[name] = why, true
	p.again = p.again || why == string(tree.Changed)
}

// look brings both indexes up to date, and makes what has changed pending.
func (p *pass) look(thorough bool) error {
	var onHost, inGuest []tree.Item
	var both errgroup.Group
	both.Go(func() (err error) {
		onHost, err = p.host.Changes(thorough)
		return err
	})
	both.Go(func() (err error) {
		if p.TwoWay {
			inGuest, err = p.guest.Changes(thorough)
		}
		return err
	})
	err := both.Wait()
	p.notice(onHost)
	p.notice(inGuest)
	for start := time.Now(); err == nil && p.background && p.hasDeletion(inGuest) && time.Since(start) < longestDeletion; p.notice(inGuest) {
		if err = sleep(p.ctx, deletionPause); err == nil {
			inGuest, err = p.guest.Changes(false)
		}
	}
	if !p.scanned || thorough {
		p.pendAll(p.base.records)
	}
	if err == nil && p.GitIgnore {
		err = p.skipIgnored()
	}
	if err == nil && !p.TwoWay {
		err = p.lookAtPending()
	}
	return err
}

func (p *pass) notice(items []tree.Item) {
	s := p.state()
	for _, item := range items {
		if !p.scanned && s.isSettled(item.Name) && p.TwoWay {
			continue
		}
		p.pending[item.Name] = true
		if item.Kind == tree.Dir && p.scanned { // it may have been hidden
			for name := range s.Host.Below(item.Name) {
				p.pending[name] = true
			}
			for name := range s.Base.Below(item.Name) {
				p.pending[name] = true
			}
		}
	}
}

// pendAll adds the records that either side may differ from.
func (p *pass) pendAll(records tree.Index[Record]) {
	s := p.state()
	for name := range records.All() {
		if !p.TwoWay || !s.isSettled(name) {
			p.pending[name] = true
		}
	}
}

func (p *pass) hasDeletion(items []tree.Item) bool {
	return slices.ContainsFunc(items, func(item tree.Item) bool {
		return item.Kind == tree.Absent && p.base.records.Get(item.Name).Host.HasContent()
	})
}

// lookAtPending is a one-way folder's look at the guest, whose own files are of no interest.
func (p *pass) lookAtPending() error {
	for name := range p.pending {
		for name = tree.Parent(name); name != "." && !p.pending[name]; name = tree.Parent(name) {
			p.pending[name] = true
		}
	}
	names := slices.Sorted(maps.Keys(p.pending))
	if _, err := p.guest.Look(names, false); err != nil {
		return err
	}
	inTheWay := slices.DeleteFunc(names, func(name string) bool {
		return p.guest.Index().Get(name).Kind != tree.Dir || !p.host.Index().Get(name).HasContent()
	})
	_, err := p.guest.Look(inTheWay, true)
	return err
}

// skipIgnored takes what git ignores out of both sides.
func (p *pass) skipIgnored() error {
	var names []string
	s := p.state()
	for name := range p.pending {
		if s.Base.Get(name) == (Record{}) {
			names = append(names, name)
		}
	}
	if !p.scanned {
		for name := range s.Base.All() {
			names = append(names, name)
		}
	}
	ignored, err := ignoredByGit(p.ctx, p.host.Path(), s, names)
	if err != nil || len(ignored) == 0 {
		return err
	}
	for _, name := range ignored {
		if s.Host.Get(name).Kind != tree.Absent || s.Guest.Get(name).Kind == tree.Dir {
			p.Ignored = append(p.Ignored, name)
		}
	}
	if err := errors.Join(p.host.Skip(ignored), p.guest.Skip(ignored)); err != nil {
		return err
	}
	maps.DeleteFunc(p.pending, func(name string, _ bool) bool { return p.host.Filter.Hides(name, tree.Dir) })
	return p.set.Store.save(p.Pairing)
}

// fitBase follows the first look. It makes the base one that this guest and this filter can be compared with.
func (p *pass) fitBase() error {
	then, hasSay, err := p.recallPast()
	if err != nil {
		return err
	}
	if hasSay != nil {
		if err := p.rebaseAll(then, hasSay); err != nil {
			return err
		}
	}
	// A name that is excluded now is forgotten, so that it is not taken for deleted when it comes back.
	s := p.state()
	for name := range p.pending {
		if r := s.Base.Get(name); s.Host.Get(name).Kind == tree.Absent && p.host.Filter.Hides(name, max(r.Host.Kind, r.Guest.Kind)) {
			p.base.set(name, Record{})
			delete(p.pending, name)
		}
	}
	if p.hostIsMissing {
		return nil
	}
	// The flag that makes the next sync careful is stored before the base that needs it.
	if err := p.set.Store.save(p.Pairing); err != nil {
		return err
	}
	if err := p.store(); err != nil {
		return err
	}
	p.scanned, p.Restored, p.OldIDs = true, false, nil
	return errors.Join(p.set.Store.save(p.Pairing), p.set.Store.removeOld(p.Guest), removeFile(p.set.Store.usesPath(p.Guest)))
}

// rebaseAll replaces the base, for a guest that is not as the last sync left it.
func (p *pass) rebaseAll(then past, hasSay func(name string) bool) error {
	uses, err := p.set.Store.readUses(p.Guest)
	if err != nil {
		return err
	}
	ours := p.base.records
	for name := range then.records.All() {
		p.pending[name] = true
	}
	if !p.TwoWay {
		if err := p.lookAtPending(); err != nil {
			return err
		}
	}
	for _, index := range []tree.Index[tree.Entry]{p.host.Index(), p.guest.Index()} {
		for name := range index.All() {
			p.pending[name] = true
		}
	}
	// The host's base knows the host's stamps, and the guest's the guest's.
	p.base = newBase()
	for name := range p.pending {
		r := then.records.Get(name)
		if known := ours.Get(name).Host; known.Kind != tree.Absent {
			r.Host = known
		}
		p.base.records.Set(name, r)
	}
	if _, err := p.identify(slices.Collect(maps.Keys(p.pending))); err != nil {
		return err
	}
	s, policy := p.state(), Policy{TwoWay: p.TwoWay}
	for name := range p.pending {
		r := then.records.Get(name)
		if !hasSay(name) && !p.hostIsMissing {
			var stands bool
			if r, stands = uses.rebase(name, r, s, policy); stands && !p.TwoWay {
				delete(p.pending, name)
			}
		}
		if r.Host.Kind == tree.Absent && r.Guest.HasContent() && !hasSay(name) && !then.held[name] && gitNameOf(name, nil).dir == "" {
			p.result.Held = append(p.result.Held, name)
		}
		p.base.records.Set(name, r)
	}
	p.newID()
	return nil
}

// takeUnsettled empties pending, and returns the names among them that need a decision now.
func (p *pass) takeUnsettled() ([]string, error) {
	s, now := p.state(), time.Now()
	var names []string
	maps.DeleteFunc(p.restUntil, func(_ string, until time.Time) bool { return !p.background || now.After(until) })
	for name := range p.pending {
		_, rests := p.restUntil[name]
		if rests && (s.Host.Get(name).Writing() || s.Guest.Get(name).Writing()) {
			p.result.Postponed = true
			continue
		}
		if delete(p.pending, name); !s.isSettled(name) || gitNameOf(name, nil).dir != "" {
			names = append(names, name)
		}
	}
	if len(p.pending) == 0 {
		p.pending = map[string]bool{} // an emptied map keeps its size
	}
	slices.Sort(names)
	return p.identify(names)
}

// identify fills in the sums that could show two versions of a name to be the same, and returns the names that it could read.
func (p *pass) identify(names []string) ([]string, error) {
	s := p.state()
	mayEqual := func(name string, e, other tree.Entry) bool {
		return e.Kind == other.Kind && (e.Size == other.Size || tree.IsGitIndex(name))
	}
	wanted := map[Direction][]string{}
	for _, name := range names {
		r, role := s.Base.Get(name), gitNameOf(name, nil).role
		for d, recorded := range map[Direction]tree.Entry{ToHost: r.Host, ToGuest: r.Guest} {
			e := s.side(d).Get(name)
			untouched := e.SameContent(recorded)
			switch {
			case !e.HasContent() || e.Sum != "" || p.TwoWay && (role == gitObject || role == gitScratch):
			case untouched && len(recorded.Sum) == sha256.Size:
				e.Sum = recorded.Sum
				s.side(d).Set(name, e)
			case role == gitLock && e.Size == int64(len(tree.LockText)),
				!untouched && mayEqual(name, e, recorded), mayEqual(name, e, s.side(d.reverse()).Get(name)):
				wanted[d] = append(wanted[d], name)
			}
		}
	}
	for d, unknown := range wanted {
		outcomes, err := p.side(d).Sums(unknown)
		if err != nil {
			return nil, err
		}
		for i, outcome := range outcomes {
			if outcome.Fault != "" {
				p.leave(unknown[i], string(outcome.Fault))
			} else if err := p.breakOwnLock(d, unknown[i], outcome.Entry); err != nil {
				return nil, err
			}
		}
	}
	// A repository is decided as a whole, so it waits for each of its files.
	waiting := map[string]bool{}
	for name := range p.left {
		if dir := gitNameOf(name, s.Host).dir; dir != "" && p.TwoWay {
			name = dir
		}
		waiting[name] = true
	}
	return slices.DeleteFunc(names, func(name string) bool {
		waits := tree.Covers(waiting, name)
		if waits {
			p.pending[name] = true
		}
		return waits
	}), nil
}

func (p *pass) plan(names []string) Plan {
	s := p.state()
	policy := Policy{TwoWay: p.TwoWay, Force: p.Force, Excludes: p.host.Filter.Excludes, Objection: p.objection(names)}
	if p.UndoDeletions {
		policy.Deletions = UndoDeletions
	}
	plan := Reconcile(s, names, policy)
	lost, mass := measureDeletion(s, plan, p.deletions.recent(), p.HeldDeletions)
	switch {
	case mass == nil:
		p.deletions.add(lost)
		return plan
	case lost <= p.MayDelete[p.Guest]:
		p.deletions, p.HeldDeletions = nil, false
		return plan
	case p.Force:
		policy.Deletions = UndoDeletions
	default:
		policy.Deletions, p.result.Mass, p.HeldDeletions = HoldDeletions, mass, true
	}
	return Reconcile(s, names, policy)
}

// objection asks the host's git for its settings only if the guest has a change to offer.
func (p *pass) objection(names []string) func(name string) string {
	s := p.state()
	if p.TwoWay {
		g := newGuard(p.host.Path(), p.set.Host.Project, p.set.Host.Private)
		p.guard = &g
	}
	asked := map[string]bool{}
	for _, name := range names {
		if !p.TwoWay || s.Guest.Get(name) == s.Base.Get(name).Guest {
			continue
		}
		for dir := name; dir != "." && !asked[tree.Parent(dir)]; {
			dir = tree.Parent(dir)
			if asked[dir] = true; dir == "." || s.Host.Get(dir+"/.git").Kind != tree.Absent {
				p.guard.protectPrograms(p.ctx, absolute(p.host.Path(), dir))
			}
		}
	}
	return func(name string) string {
		if refused, ok := p.refused[name]; ok && refused.stamp == s.Guest.Get(name).Stamp {
			return refused.why
		}
		return p.guard.objection(name, s)
	}
}
