package ops

import (
	"context"
	"slices"

	"devbox/internal/machine"
	"devbox/internal/workspace"
)

// tellNeighbours brings /etc/hosts up to date in the batch's ready machines, and in the running ones outside it.
// One that is stopped or busy learns at its next start, so a failure is only noted.
func tellNeighbours(ctx context.Context, p *workspace.Project, b *batch) {
	if len(p.File.Networks) == 0 {
		return
	}
	all := b.where(func(m *member) bool { return m.ready != nil })
	for _, name := range recorded(p, p.Names()) {
		if slices.ContainsFunc(b.members, func(m *member) bool { return m.Name == name }) {
			continue
		}
		if release, _ := p.Record.MachineLock(name).Try(); release != nil {
			defer release()
			all.members = append(all.members, &member{Slot: p.Slot(name), p: p})
		}
	}
	all.each(ctx, func(ctx context.Context, m *member) error {
		var err error
		if m.ready != nil {
			err = machine.RefreshNames(ctx, m.ready)
		} else {
			err = machine.RefreshNamesIfRunning(ctx, m.Slot)
		}
		if err != nil && ctx.Err() == nil {
			m.Task.Warnf("it does not know the other machines' names yet: %v", err)
		}
		return nil
	})
}
