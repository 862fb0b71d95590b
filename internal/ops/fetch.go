package ops

import (
	"context"
	"slices"

	"devbox/internal/checkpoint"
	"devbox/internal/workspace"
)

// This file is how new machines use a shared cache.

// findLonger returns what the shared cache has beyond the longest match on this computer, or nil.
func findLonger(ctx context.Context, p *workspace.Project, chains []*chain, ofLab bool) *checkpoint.Offer {
	if !p.Shared.IsUsable() {
		return nil
	}
	var wanted []checkpoint.Wanted
	for _, c := range chains {
		w := c.Wanted
		if w.Chain, w.Now, w.Users = c.links, c.now, []checkpoint.User{c.user}; !ofLab {
			w.Chain = c.links[:c.own]
		}
		wanted = append(wanted, w)
	}
	have := 0
	if sets := matches(chains, ofLab); len(sets) > 0 {
		have = len(sets[0][0].Chain)
	} else if ofLab {
		have = chains[0].own
	} else if chains[0].Warm != nil { // its first boot is the warm image's
		have = 1
	}
	return p.Shared.Find(ctx, wanted, len(wanted[0].Chain)-have)
}

// fetchLonger is matches, after fetching what findLonger finds.
func (b *batch) fetchLonger(ctx context.Context, ofLab bool) [][]*checkpoint.Checkpoint {
	chains := b.chains()
	if offer := findLonger(ctx, b.p, chains, ofLab); offer != nil {
		fetched := b.p.Shared.Fetch(ctx, offer, func(c *checkpoint.Checkpoint) { c.Subnets, c.Layout = b.p.Record.Subnets, layoutOf(b.p.File) })
		for i, c := range fetched {
			chains[i].saved = slices.Insert(chains[i].saved, 0, c)
			warn(b.members[i].Task, chains[i].Store.Trim(ctx))
		}
	}
	return matches(chains, ofLab)
}

// saveOwnMemory spares the next restore a boot, where a shared checkpoint's memory did not fit this computer.
// It comes before any sync, so that the guests are as those disks and a boot have left them.
func (b *batch) saveOwnMemory(ctx context.Context) {
	hasFailed := func(m *member) bool { return m.failure != nil }
	if !slices.ContainsFunc(b.members, func(m *member) bool { return m.restored.LacksMemory() }) {
		return
	}
	b.each(ctx, func(ctx context.Context, m *member) error { return m.readyRestored(ctx) })
	if ctx.Err() != nil || slices.ContainsFunc(b.members, hasFailed) {
		return
	}
	err := b.saveCheckpoint(ctx, b.members[0].Task)
	for _, m := range b.members {
		m.failure = err
	}
}
