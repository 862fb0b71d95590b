package ops

import (
	"context"
	"slices"

	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// Confirm asks whether to go on with something that loses data, and returns an error if not.
type Confirm func(question string) error

// Loss is how a command that destroys machines deals with what is in them.
type Loss struct {
	Confirm Confirm
	// Discard goes on although a guest's unsynced files cannot be saved, and runs no before-destroy step.
	Discard bool
	// Accept is as in Provisioning.
	Accept bool
}

// destroyAll runs the machines' before-destroy steps, and destroys those for which they have worked.
func destroyAll(ctx context.Context, b *batch, loss Loss) *batch {
	if !loss.Discard {
		runStepsBefore(ctx, b, Provisioning{Before: devfile.BeforeDestroy, Accept: loss.Accept})
	}
	return b.each(ctx, destroyer(b.p, loss.Discard))
}

func confirmLoss(p *workspace.Project, names []string, confirm Confirm) error {
	doomed := recorded(p, names)
	switch len(doomed) {
	case 0:
		return nil
	case 1:
		return confirm("Destroy " + doomed[0] + ", with its disks and snapshots?")
	}
	return confirm("Destroy " + ui.List(doomed) + ", with their disks and snapshots?")
}

// recorded returns the names that have a record, even one that cannot be read.
func recorded(p *workspace.Project, names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := p.Existing[name]
		return !found
	})
}

// Destroy removes machines and all that belongs to them.
func Destroy(ctx context.Context, p *workspace.Project, selectors []string, loss Loss) error {
	names, err := p.Select(selectors)
	if err != nil {
		return err
	}
	if err := confirmLoss(p, names, loss.Confirm); err != nil {
		return err
	}
	if p.Record == nil {
		return newBatch(p, names).each(ctx, destroyer(p, loss.Discard)).result(ctx)
	}
	return change(ctx, p, names, func(b *batch) error {
		for _, m := range destroyAll(ctx, b, loss).members {
			if m.failure == nil && ctx.Err() == nil {
				tellOfCheckpoints(p, m.Slot)
			}
		}
		if p.Faults == nil {
			tellNeighbours(ctx, p, b)
		}
		return b.result(ctx)
	})
}

func destroyer(p *workspace.Project, discard bool) work {
	return ifCreated(func(ctx context.Context, m *member) error {
		kind := p.Kinds[0]
		if c, declared := p.Choices[m.Name]; declared {
			kind = c.Kind
		}
		if err := m.SaveWork(ctx, discard); err != nil {
			return err
		}
		if err := m.Destroy(ctx, func() (machine.Place, error) { return p.NewPlace(kind.Name) }); err != nil {
			return err
		}
		m.Task.Finish("destroyed", "")
		return nil
	})
}
