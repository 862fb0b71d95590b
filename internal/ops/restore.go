package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"devbox/internal/checkpoint"
	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// cachedStart brings the machines of one command up, those that are new from their checkpoints.
type cachedStart struct {
	*batch
	options UpOptions
	// coming are the machines that the command creates. It is known only if one of the batch has cache = true.
	coming []string
	// unable says once that a provider keeps no checkpoints.
	unable sync.Once
}

// memberCache is a member's part of a cachedStart.
type memberCache struct {
	// isTold means that the user knows why it has no chain.
	isNew, isTold bool
	// progress is nil unless this command creates the machine, and may still save checkpoints of it.
	progress *progress
	// reasons says why no checkpoint stands in for a step.
	reasons  map[*devfile.Provisioner]string
	restored *machine.Restoring
	from     *checkpoint.Checkpoint
	// suspects are checkpoints that failed. They were at fault if the machine then starts without them.
	suspects []*checkpoint.Checkpoint
	// used has the checkpoints that the machine has been saved as or restored from, with those before them.
	used []checkpoint.Saved
	// uncached is the time spent in steps that the cache could have spared, had it been asked for.
	uncached time.Duration
}

// startCached restores a whole lab at once, if its machines have checkpoints of one moment.
func startCached(ctx context.Context, p *workspace.Project, b *batch, options UpOptions) *cachedStart {
	s := &cachedStart{batch: b, options: options}
	if !slices.ContainsFunc(b.members, s.isCached) {
		return s
	}
	b.each(ctx, func(ctx context.Context, m *member) (err error) {
		m.isNew, err = m.IsNew(ctx)
		return err
	})
	s.coming = b.where(func(m *member) bool { return m.isNew }).names()
	lab := b.where(func(m *member) bool { return p.Declared(m.Name).SSH.Enabled })
	if len(p.File.Provisioners)+len(p.File.Networks) == 0 || !slices.ContainsFunc(lab.members, func(m *member) bool { return m.isNew && s.isCached(m) }) {
		return s
	}
	f, err := s.forecast()
	if err != nil {
		return s // each machine reports it
	}
	if why := f.whyNotTogether(lab.names()); why != "" {
		lab.explainUncached(why)
		return s
	}
	lab.each(ctx, s.readChain)
	for _, m := range lab.members {
		if m.progress == nil {
			return s
		}
		if !m.progress.complete {
			lab.explainUncached("a step of " + m.Name + " before it is not")
			return s
		}
	}
	chains := lab.chains()
	if slices.ContainsFunc(b.members, func(m *member) bool { return m.failure != nil }) || !f.needsLab(chains) {
		return s
	}
	f.addShared(chains)
	sets, release := s.awaitMatches(ctx, lab, true)
	for _, m := range lab.members {
		m.progress.releaseLab = release
	}
	lab.restoreFirst(ctx, sets)
	return s
}

// awaitMatches returns the checkpoints that can be used. If steps remain to be run, it first waits for any other
// command that is running the same, and keeps the next one waiting until release.
func (s *cachedStart) awaitMatches(ctx context.Context, b *batch, ofLab bool) (sets [][]*checkpoint.Checkpoint, release func()) {
	chains := b.chains()
	first, goal := b.members[0], chains[0].links
	if !ofLab {
		goal = goal[:chains[0].own]
	}
	sets = matches(chains, ofLab)
	if s.options.Provision.Mode != Pending { // it is to run all steps or none
		return slices.DeleteFunc(sets, func(set []*checkpoint.Checkpoint) bool { return len(set[0].Chain) > 1 }), func() {}
	}
	if s.options.NoCache || len(sets) > 0 && len(sets[0][0].Chain) == len(goal) {
		return sets, func() {}
	}
	if len(goal) == 1 {
		return b.fetchLonger(ctx, ofLab), func() {}
	}
	release, err := chains[0].Store.BuildLock(goal).Acquire(ctx, first.Task)
	if err != nil {
		return sets, func() {}
	}
	for _, m := range b.members {
		m.progress.listSaved(m.Slot)
	}
	return b.fetchLonger(ctx, ofLab), release
}

// explainUncached gives the reason why the top-level steps get no checkpoint to the first that could have had one.
func (b *batch) explainUncached(why string) {
	steps := b.p.File.Provisioners
	first := slices.IndexFunc(steps, func(p *devfile.Provisioner) bool { return p.Run.AtUp() })
	if first < 0 || steps[first].Run == devfile.Always || !steps[first].Cache {
		return
	}
	for _, m := range b.members {
		if m.reasons == nil {
			m.reasons = map[*devfile.Provisioner]string{}
		}
		m.reasons[steps[first]] = "not cached: " + why
	}
}

func (b *batch) names() (names []string) {
	for _, m := range b.members {
		names = append(names, m.Name)
	}
	return names
}

func (s *cachedStart) isCached(m *member) bool {
	config := s.p.Declared(m.Name)
	return config.Cache && config.SSH.Enabled
}

func (s *cachedStart) forecast() (forecast, error) {
	records, err := workspace.ReadRecords(s.p.Record)
	return newForecast(s.p, records, s.coming, true), err
}

// readChain keeps a chain that was read before, if the machine's own part of it is still the same.
func (s *cachedStart) readChain(ctx context.Context, m *member) error {
	f, err := s.forecast()
	if err != nil {
		return err
	}
	c, err := f.ownChain(ctx, m.Slot)
	switch {
	case errors.Is(err, machine.ErrNoCheckpoints):
		s.unable.Do(func() { m.Task.Warnf("%v, so every step runs", err) })
		return nil
	case errors.Is(err, errSensitiveBoot):
		if !m.isTold {
			m.Task.Warnf("%v, so every step runs", err)
		}
		m.isTold = true
		return nil
	case err != nil:
		return err
	}
	if g := m.progress; g != nil && g.links[:g.own].Key() == c.links.Key() {
		g.now.Views = c.now.Views
		g.now.Forget()
		return nil
	}
	for _, shared := range s.p.File.Provisioners {
		c.reasons[shared] = m.reasons[shared]
	}
	m.endChain(ctx)
	m.progress, m.reasons = &progress{chain: c, p: s.p, task: m.Task, releaseOwn: func() {}, releaseLab: func() {}}, c.reasons
	if !s.options.NoCache {
		return nil
	}
	// Not only those that are saved anew: a later command must not go back to any that the user has doubted.
	for _, old := range c.saved {
		err = cmp.Or(err, c.Store.Doubt(ctx, old, c.user))
	}
	c.saved = nil
	return err
}

// up takes a machine from any state to ready.
func (s *cachedStart) up(ctx context.Context, m *member) (err error) {
	if m.isNew && s.isCached(m) && m.restored == nil {
		if err := s.restoreAlone(ctx, m); err != nil {
			return err
		}
	}
	if m.restored != nil {
		err = m.readyRestored(ctx)
	} else {
		m.ready, err = m.Up(ctx, s.p.Declaration(m.Name))
	}
	g := m.progress
	if err != nil || g == nil {
		return err
	}
	for _, c := range m.suspects {
		warn(m.Task, g.Store.Discard(c, ""))
	}
	if m.restored != nil {
		m.explain()
	} else if g.begin(m.ready, g.links[:1]); m.ready.Record().BoxDigest != g.Record.BoxDigest {
		m.endChain(ctx)
	} else if machine.HadFirstBoot(m.ready.Machine) {
		err = s.alone(m).saveCheckpoint(ctx, m.Task)
	}
	if s.options.Provision.Mode == None {
		m.endChain(ctx)
	}
	return err
}

// readyRestored may be called more than once.
func (m *member) readyRestored(ctx context.Context) (err error) {
	if m.ready != nil {
		return nil
	}
	if m.ready, err = m.restored.MakeReady(ctx); err == nil {
		m.progress.begin(m.ready, m.from.Chain)
	}
	return err
}

// explain notes which step rules out the checkpoint that comes nearest. It returns the reason if the first boot does.
func (m *member) explain() string {
	g := m.progress
	at, reason := g.departure(m.Home)
	if at == 0 || reason == "" {
		return reason
	}
	g.reasons[g.steps[at].source] = reason
	return ""
}

func (b *batch) alone(m *member) *batch {
	return b.where(func(other *member) bool { return other == m })
}

func (s *cachedStart) restoreAlone(ctx context.Context, m *member) error {
	// The steps of the machines that it has waited for may have written what its own read.
	if m.progress == nil || len(m.dependsOn) > 0 {
		if err := s.readChain(ctx, m); err != nil || m.progress == nil {
			return err
		}
	}
	var sets [][]*checkpoint.Checkpoint
	sets, m.progress.releaseOwn = s.awaitMatches(ctx, s.alone(m), false)
	if s.alone(m).restoreFirst(ctx, sets); m.restored == nil {
		if reason := m.explain(); reason != "" {
			m.Task.Sayf("no checkpoint matches (%s)", reason)
		}
	}
	return cmp.Or(m.failure, ctx.Err())
}

// restoreFirst makes the machines from the first set of checkpoints that works. If none does, they do not exist.
func (b *batch) restoreFirst(ctx context.Context, sets [][]*checkpoint.Checkpoint) {
	for _, set := range sets {
		if ctx.Err() != nil || b.restore(ctx, set) {
			return
		}
	}
}

// restore makes all the machines from their checkpoints, or none.
func (b *batch) restore(ctx context.Context, set []*checkpoint.Checkpoint) bool {
	start := time.Now()
	from := func(m *member) *checkpoint.Checkpoint { return set[slices.Index(b.members, m)] }
	var failed atomic.Bool
	attempt := func(do work) bool {
		b.each(ctx, func(ctx context.Context, m *member) error {
			if err := do(ctx, m); err != nil && ctx.Err() == nil {
				m.Task.Warnf("checkpoint %s cannot be restored: %s", from(m).Chain.Title(), ui.LastLines(err.Error(), 1))
				m.suspects = append(m.suspects, from(m))
				failed.Store(true)
			}
			return nil
		})
		return !failed.Load() && ctx.Err() == nil && !slices.ContainsFunc(b.members, func(m *member) bool { return m.failure != nil })
	}
	load := func(ctx context.Context, m *member) (err error) {
		if m.restored, err = m.Restore(ctx, b.p.Declaration(m.Name), from(m)); err != nil {
			return err
		}
		return m.restored.Load(ctx)
	}
	// None runs before all are loaded, so that they find each other as they were.
	if !attempt(load) || !attempt(func(ctx context.Context, m *member) error { return m.restored.Wake(ctx) }) {
		b.each(ctx, func(ctx context.Context, m *member) error {
			if m.restored == nil {
				return nil
			}
			defer func() { m.restored = nil }()
			return m.restored.Abandon(ctx)
		})
		return false
	}
	for _, m := range b.members {
		m.failure = m.keepRestored(ctx, from(m), start)
	}
	b.saveOwnMemory(ctx)
	return true
}

func (m *member) keepRestored(ctx context.Context, from *checkpoint.Checkpoint, start time.Time) error {
	g, done := m.progress, len(from.Chain)
	var steps []machine.Step
	for i, s := range g.steps[:done] {
		if s.source != nil {
			s.notes.Reads = from.Chain[i].Reads
			steps = append(steps, s.asRun())
		}
	}
	if err := m.restored.Keep(steps); err != nil {
		return err
	}
	if m.from = from; done >= g.own {
		g.releaseOwn()
	}
	// The earlier ones are what the next edit goes back to.
	used := map[int]bool{}
	for _, c := range slices.Concat([]*checkpoint.Checkpoint{from}, g.matching()) {
		if length := len(c.Chain); length <= done && !used[length] {
			used[length] = true
			warn(m.Task, g.Store.Use(ctx, c, g.user))
			m.used = append(m.used, checkpoint.Saved{Checkpoint: c, Store: g.Store})
		}
	}
	how := ""
	if why := m.restored.WhyBooted; why != "" {
		how = "; disk alone, since " + why
	}
	m.Task.Took(fmt.Sprintf("restored checkpoint: %s (made %s%s)", g.links[:done].Title(), ui.Ago(from.Made), how), start)
	return nil
}
