package project

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"devbox/internal/checkpoint"
	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/ui"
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
	isNew bool
	// chain is nil unless this command creates the machine, and may still save checkpoints of it.
	chain *chain
	// reasons says why no checkpoint stands in for a step.
	reasons  map[*devfile.Provisioner]string
	restored *machine.Restoring
	// suspects are checkpoints that failed. They were at fault if the machine then starts without them.
	suspects []*checkpoint.Checkpoint
	// uncached is the time spent in steps that the cache could have spared, had it been asked for.
	uncached time.Duration
}

// startCached restores a whole lab at once, if it has a checkpoint after a top-level step.
func (p *Project) startCached(ctx context.Context, b *batch, options UpOptions) *cachedStart {
	s := &cachedStart{batch: b, options: options}
	if !slices.ContainsFunc(b.members, s.isCached) {
		return s
	}
	b.each(ctx, func(ctx context.Context, m *member) (err error) {
		m.isNew, err = m.IsNew(ctx)
		return err
	})
	s.coming = b.where(func(m *member) bool { return m.isNew }).names()
	lab := b.where(func(m *member) bool { return p.declared(m.Name).SSH.Enabled })
	if len(p.File.Provisioners) == 0 || !slices.ContainsFunc(lab.members, func(m *member) bool { return m.isNew && s.isCached(m) }) {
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
	var chains []*chain
	for _, m := range lab.members {
		if m.chain == nil {
			return s
		}
		if !m.chain.complete {
			lab.explainUncached("a step of " + m.Name + " before it is not")
			return s
		}
		chains = append(chains, m.chain)
	}
	if slices.ContainsFunc(b.members, func(m *member) bool { return m.failure != nil }) {
		return s
	}
	f.addShared(chains)
	lab.restoreFirst(ctx, s.usable(matches(chains, true)))
	return s
}

// explainUncached gives the reason why the top-level steps get no checkpoint to the first that could have had one.
func (b *batch) explainUncached(why string) {
	steps := b.p.File.Provisioners
	first := slices.IndexFunc(steps, func(p *devfile.Provisioner) bool { return p.Run != devfile.Manual })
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
	config := s.p.declared(m.Name)
	return config.Cache && config.SSH.Enabled
}

func (s *cachedStart) forecast() (forecast, error) {
	records, err := readRecords(s.p.record)
	return s.p.forecast(records, s.coming, true), err
}

// readChain keeps a chain that was read before, if the machine's own part of it is still the same.
func (s *cachedStart) readChain(ctx context.Context, m *member) error {
	f, err := s.forecast()
	if err != nil {
		return err
	}
	c, err := f.ownChain(ctx, m.Slot)
	if errors.Is(err, machine.ErrNoCheckpoints) {
		s.unable.Do(func() { m.Task.Warnf("%v, so every step runs", err) })
		return nil
	}
	if err != nil || m.chain != nil && m.chain.links[:m.chain.own].Digest() == c.links.Digest() {
		return err
	}
	for _, shared := range s.p.File.Provisioners {
		c.reasons[shared] = m.reasons[shared]
	}
	m.chain, m.reasons = c, c.reasons
	if !s.options.NoCache {
		return nil
	}
	// Not only those that are saved anew: a later command must not go back to any that the user has doubted.
	c.saved = nil
	_, err = checkpoint.Forget(s.p.Home, func(old *checkpoint.Checkpoint) bool {
		return old.Owner == c.owner && len(old.Chain) > 0 && old.Chain[:1].Digest() == c.links[:1].Digest()
	})
	return err
}

// usable leaves out the checkpoints with steps in them, if the command is to run all steps or none.
func (s *cachedStart) usable(sets [][]*checkpoint.Checkpoint) [][]*checkpoint.Checkpoint {
	return slices.DeleteFunc(sets, func(set []*checkpoint.Checkpoint) bool {
		return s.options.Provision.Mode != Pending && len(set[0].Chain) > 1
	})
}

// up takes a machine from any state to ready.
func (s *cachedStart) up(ctx context.Context, m *member) (err error) {
	if m.isNew && s.isCached(m) && m.restored == nil {
		if err := s.restoreAlone(ctx, m); err != nil {
			return err
		}
	}
	if m.restored != nil {
		m.ready, err = m.restored.MakeReady(ctx)
	} else {
		m.ready, err = m.Up(ctx, s.p.declaration(m.Name))
	}
	if err != nil || m.chain == nil {
		return err
	}
	for _, c := range m.suspects {
		if err := m.chain.Store.Discard(ctx, c, ""); err != nil {
			m.Task.Warnf("%v", err)
		}
	}
	if m.restored != nil {
		m.chain.explain()
		return nil
	}
	if m.chain.done = 1; m.ready.Record().BoxDigest != m.chain.Record.BoxDigest {
		m.chain = nil
	} else if m.ready.HadFirstBoot() {
		return s.alone(m).saveCheckpoint(ctx, m.Task)
	}
	return nil
}

func (b *batch) alone(m *member) *batch {
	return b.where(func(other *member) bool { return other == m })
}

func (s *cachedStart) restoreAlone(ctx context.Context, m *member) error {
	// The steps of the machines that it has waited for may have written what its own read.
	if m.chain == nil || len(m.dependsOn) > 0 {
		if err := s.readChain(ctx, m); err != nil || m.chain == nil {
			return err
		}
	}
	s.alone(m).restoreFirst(ctx, s.usable(matches([]*chain{m.chain}, false)))
	if m.restored == nil {
		if reason := m.chain.explain(); reason != "" {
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
				m.Task.Warnf("checkpoint %s cannot be restored: %s", titleOf(from(m).Chain), ui.LastLines(err.Error(), 1))
				m.suspects = append(m.suspects, from(m))
				failed.Store(true)
			}
			return nil
		})
		return !failed.Load() && ctx.Err() == nil && !slices.ContainsFunc(b.members, func(m *member) bool { return m.failure != nil })
	}
	load := func(ctx context.Context, m *member) (err error) {
		if m.restored, err = m.Restore(ctx, b.p.declaration(m.Name), from(m)); err != nil {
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
		m.failure = m.keepRestored(from(m), start)
	}
	return true
}

func (m *member) keepRestored(from *checkpoint.Checkpoint, start time.Time) error {
	c := m.chain
	c.done = len(from.Chain)
	var steps []machine.Step
	for _, s := range c.steps[1:c.done] {
		steps = append(steps, s.Step)
	}
	if err := m.restored.Keep(steps); err != nil {
		return err
	}
	// The earlier ones are what the next edit goes back to.
	matching := c.links.Matching(c.saved)
	for length := 1; length <= c.done; length++ {
		matching[length].Touch()
	}
	how := ""
	if why := m.restored.WhyBooted; why != "" {
		how = "; disk alone, since " + why
	}
	m.Task.Took(fmt.Sprintf("restored checkpoint: %s (made %s%s)", titleOf(c.links[:c.done]), ui.Ago(from.Made), how), start)
	return nil
}

func titleOf(links checkpoint.Chain) string {
	return cmp.Or(strings.Join(links.Steps(), ", "), links[0].Title)
}
