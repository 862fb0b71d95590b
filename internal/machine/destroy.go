package machine

import (
	"context"
	"errors"
	"slices"

	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Confirm asks whether to go on with something that loses data, and returns an error if not.
type Confirm func(question string) error

func (p *Project) confirmLoss(names []string, confirm Confirm) error {
	doomed := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, exists := p.existing[name]
		return !exists
	})
	switch len(doomed) {
	case 0:
		return nil
	case 1:
		return confirm("Destroy " + doomed[0] + ", with its disks and snapshots?")
	}
	return confirm("Destroy " + list(doomed) + ", with their disks and snapshots?")
}

// Destroy removes machines and all that belongs to them.
func (p *Project) Destroy(ctx context.Context, selectors []string, confirm Confirm) error {
	names, err := p.Select(selectors)
	if err != nil {
		return err
	}
	if err := p.confirmLoss(names, confirm); err != nil {
		return err
	}
	if p.record == nil {
		return p.batch(names).destroy(ctx)
	}
	return p.change(ctx, names, func(b *batch) error {
		err := b.destroy(ctx)
		if p.Faults == nil {
			p.tellNeighbours(ctx, b, false)
		}
		return err
	})
}

func (b *batch) destroy(ctx context.Context) error {
	return b.each(ctx, func(v *vm, ctx context.Context) error {
		var err error
		switch {
		case errors.Is(v.unreadable, state.ErrDamaged):
			err = v.removeUnrecorded(ctx)
		case v.unreadable != nil:
			err = v.unreadable
		case v.record == nil:
			v.task.Sayf("not created")
			return nil
		default:
			err = v.remove(ctx)
		}
		if err == nil {
			v.task.Finish("destroyed", "")
		}
		return err
	})
}

// remove destroys the machine, then a network that it was the last on, and its record last of all.
func (v *vm) remove(ctx context.Context) error {
	if err := v.connect(ctx); err != nil {
		return ui.Errorf("%w", err).WithDetail("If that hypervisor is gone for good, forget the machine by deleting\n" + v.record.Path(""))
	}
	if err := v.removeScratch(ctx); err != nil {
		return err
	}
	v.hangUp(ctx)
	v.record.Phase = state.Destroying
	if err := v.record.Save(); err != nil {
		return err
	}
	if err := v.hv.Destroy(ctx, v.machine()); err != nil {
		return err
	}
	if err := v.releaseNetworks(ctx); err != nil {
		return err
	}
	if err := v.record.Remove(); err != nil {
		return err
	}
	v.record = nil
	return nil
}

func (v *vm) releaseNetworks(ctx context.Context) error {
	if networker, ok := v.hv.(provider.Networker); ok {
		return networker.ReleaseNetworks(ctx, v.record.Stamp.Project)
	}
	return nil
}

// removeUnrecorded destroys a machine whose record is past reading, by finding its stamp on the hypervisor.
func (v *vm) removeUnrecorded(ctx context.Context) error {
	kind := v.p.kinds[0].Name
	if c, declared := v.p.choices[v.name]; declared {
		kind = c.kind.Name
	}
	at, err := v.p.newPlace(kind)
	if err != nil {
		return err
	}
	hv, err := v.p.connect(ctx, at)
	if err != nil {
		return err
	}
	owned, err := hv.List(ctx)
	if err != nil {
		return err
	}
	v.record, v.unreadable = v.p.record.NewMachine(v.name), nil
	v.record.Provider, v.record.Endpoint = at.provider, at.endpoint
	if found := slices.IndexFunc(owned, func(o provider.Owned) bool { return o.Stamp.Project == v.p.record.ID && o.Name == v.name }); found >= 0 {
		v.record.Stamp = owned[found].Stamp
	} else {
		v.task.Warnf("%s has no such machine; `devbox prune` finds disks that have no record", at.endpoint)
	}
	return v.remove(ctx)
}
