package ops

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"devbox/internal/build"
	"devbox/internal/checkpoint"
	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/ui"
)

// endChain lets the machine go on with no further checkpoint.
func (m *member) endChain(ctx context.Context) {
	if m.progress != nil {
		m.progress.end(ctx)
		m.progress = nil
	}
}

func (b *batch) endChains(ctx context.Context) {
	for _, m := range b.members {
		m.endChain(ctx)
	}
}

func (b *batch) chains() (chains []*chain) {
	for _, m := range b.members {
		chains = append(chains, m.progress.chain)
	}
	return chains
}

func warnUnsaved(ctx context.Context, task *ui.Task, from build.Link, cause error) {
	if ctx.Err() == nil {
		task.Warnf("no checkpoint is saved from %s on: %v", from.Title, cause)
	}
}

// sync brings the folders in step, and keeps the chain up to date with that.
func (m *member) sync(ctx context.Context, oneWay bool) error {
	synced, err := m.ready.SyncFolders(ctx, oneWay)
	if g := m.progress; err == nil && g != nil {
		if err := g.afterSync(ctx, synced); err != nil {
			warnUnsaved(ctx, m.Task, g.links[g.done], err)
			m.endChain(ctx)
		}
	}
	return err
}

// beforeStep ends the chains, unless the step is the next link of each.
func (q sequence) beforeStep(ctx context.Context, s step) {
	if slices.ContainsFunc(q.members, func(m *member) bool { return !m.progress.isNext(s) }) {
		q.endChains(ctx)
	}
}

// afterStep moves the machines along their chains, and saves a checkpoint where one is worth its time.
func (q sequence) afterStep(ctx context.Context, s step, took time.Duration) error {
	due := false
	for _, m := range q.members {
		if s.source.Run == devfile.Once && s.source.Cache && s.whyNotCached(q.self) == "" && s.notes.Unknown == nil {
			m.uncached += took
		}
		g := m.progress
		if g == nil {
			continue
		}
		if err := g.finishStep(ctx, s); err != nil {
			warnUnsaved(ctx, q.task, g.links[g.done], err)
			q.endChains(ctx)
			due = false
		} else if g.advance(took) {
			due = true
		}
	}
	if !due {
		return nil
	}
	return q.saveCheckpoint(ctx, q.task)
}

// joinLab takes machines whose own steps are done past the lab's link. If they have talked to each other, none of
// their own checkpoints fits a new other one, so they are saved together.
func (b *batch) joinLab(ctx context.Context, task *ui.Task) error {
	if slices.ContainsFunc(b.members, func(m *member) bool { return m.progress == nil || !m.progress.links.IsOfLab() }) {
		b.endChains(ctx)
		return nil
	}
	talked := false
	for _, m := range b.members {
		g := m.progress
		if g.done != g.own {
			return nil
		}
		if err := g.collect(ctx, &g.links[g.done]); err != nil {
			warnUnsaved(ctx, m.Task, g.links[g.done], err)
			b.endChains(ctx)
			return nil
		}
		g.done++
		talked = talked || slices.ContainsFunc(g.links.Reads(), func(r build.Read) bool { return r.Source == build.FromMachine })
	}
	if !talked || len(b.members) == 1 {
		return nil
	}
	return b.saveCheckpoint(ctx, task)
}

// saveCheckpoint saves the machines together, as far as they have come. If it cannot, they go on without.
func (b *batch) saveCheckpoint(ctx context.Context, task *ui.Task) error {
	start := time.Now()
	var machines []*machine.Saving
	for _, m := range b.members {
		g := m.progress
		saved := &checkpoint.Checkpoint{Users: []checkpoint.User{g.user}, Subnets: b.p.Record.Subnets, Layout: layoutOf(b.p.File)}
		machines = append(machines, &machine.Saving{Running: m.ready, Checkpoint: saved, Since: g.last, More: g.done < len(g.links)})
	}
	err := machine.SaveCheckpoints(ctx, machines, func() (err error) {
		for i, m := range b.members {
			err = cmp.Or(err, m.progress.seal(ctx))
			machines[i].Checkpoint.Chain = slices.Clone(m.progress.links[:m.progress.done])
		}
		return err
	})
	if errors.Is(err, machine.ErrNotSaved) {
		b.endChains(ctx)
		task.Warnf("%s", strings.TrimSuffix(err.Error()+"; "+ui.HintOf(err), "; "))
		return nil
	}
	if err != nil {
		return err
	}
	links := machines[0].Checkpoint.Chain
	for _, replaced := range matches(b.chains(), links.IsOfLab()) {
		for i, old := range replaced {
			if g := b.members[i].progress; len(replaced[0].Chain) == len(links) {
				warn(g.task, g.Store.Doubt(ctx, old, g.user))
			}
		}
	}
	for i, m := range b.members {
		g, saved := m.progress, machines[i].Checkpoint
		g.saved, g.last, g.unsaved = slices.Insert(g.saved, 0, saved), saved, 0
		m.used = append(m.used, checkpoint.Saved{Checkpoint: saved, Store: g.Store})
		if g.done >= g.own {
			g.releaseOwn()
		}
	}
	task.Took("checkpoint saved: "+links[len(links)-1].Title, start)
	return nil
}

func warn(task *ui.Task, err error) {
	if err != nil {
		task.Warnf("%v", err)
	}
}

// slowProvisioning is when the cache is worth a word.
const slowProvisioning = 30 * time.Second

// suggestCache speaks once, and not to a user who has decided.
func (b *batch) suggestCache() {
	for _, m := range b.members {
		if m.uncached > slowProvisioning && !b.p.Declared(m.Name).CacheSet && m.ready.CanBeSaved() {
			b.p.UI.Sayf("Provisioning took %s. With `cache = true` in the Devfile, a rebuild restores it in seconds.", m.uncached.Round(time.Second))
			return
		}
	}
}
