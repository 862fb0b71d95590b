package project

import (
	"context"
	"slices"

	"devbox/internal/machine"
	"devbox/internal/ui"
)

// Confirm asks whether to go on with something that loses data, and returns an error if not.
type Confirm func(question string) error

// Loss is how a command that destroys machines deals with what is in them.
type Loss struct {
	Confirm Confirm
	// Discard goes on although a guest's unsynced files cannot be saved.
	Discard bool
}

func (p *Project) confirmLoss(names []string, confirm Confirm) error {
	doomed := p.recorded(names)
	switch len(doomed) {
	case 0:
		return nil
	case 1:
		return confirm("Destroy " + doomed[0] + ", with its disks and snapshots?")
	}
	return confirm("Destroy " + ui.List(doomed) + ", with their disks and snapshots?")
}

// recorded returns the names that have a record, even one that cannot be read.
func (p *Project) recorded(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := p.existing[name]
		return !found
	})
}

// Destroy removes machines and all that belongs to them.
func (p *Project) Destroy(ctx context.Context, selectors []string, loss Loss) error {
	names, err := p.Select(selectors)
	if err != nil {
		return err
	}
	if err := p.confirmLoss(names, loss.Confirm); err != nil {
		return err
	}
	if p.record == nil {
		return p.batch(names).each(ctx, p.destroyer(loss.Discard)).result(ctx)
	}
	return p.change(ctx, names, func(b *batch) error {
		b.each(ctx, p.destroyer(loss.Discard))
		if p.Faults == nil {
			p.tellNeighbours(ctx, b)
		}
		return b.result(ctx)
	})
}

func (p *Project) destroyer(discard bool) work {
	return ifCreated(func(ctx context.Context, m *member) error {
		kind := p.kinds[0]
		if c, declared := p.choices[m.Name]; declared {
			kind = c.kind
		}
		if err := m.SaveWork(ctx, discard); err != nil {
			return err
		}
		if err := m.Destroy(ctx, func() (machine.Place, error) { return p.newPlace(kind.Name) }); err != nil {
			return err
		}
		m.Task.Finish("destroyed", "")
		return nil
	})
}
