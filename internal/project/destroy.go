package project

import (
	"context"
	"slices"
	"sync"

	"devbox/internal/machine"
	"devbox/internal/ui"
)

// Confirm asks whether to go on with something that loses data, and returns an error if not.
type Confirm func(question string) error

func (p *Project) confirmLoss(names []string, confirm Confirm) error {
	var asking sync.Mutex
	p.confirm = func(question string) error {
		asking.Lock()
		defer asking.Unlock()
		return confirm(question)
	}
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
func (p *Project) Destroy(ctx context.Context, selectors []string, confirm Confirm) error {
	names, err := p.Select(selectors)
	if err != nil {
		return err
	}
	if err := p.confirmLoss(names, confirm); err != nil {
		return err
	}
	if p.record == nil {
		return p.batch(names).each(ctx, p.destroy).result(ctx)
	}
	return p.change(ctx, names, func(b *batch) error {
		b.each(ctx, p.destroy)
		if p.Faults == nil {
			p.tellNeighbours(ctx, b)
		}
		return b.result(ctx)
	})
}

func (p *Project) destroy(ctx context.Context, m *member) error {
	return ifCreated(func(ctx context.Context, m *member) error {
		kind := p.kinds[0]
		if c, declared := p.choices[m.Name]; declared {
			kind = c.kind
		}
		if err := p.rescueFolders(ctx, m); err != nil {
			return err
		}
		if err := m.Destroy(ctx, func() (machine.Place, error) { return p.newPlace(kind.Name) }); err != nil {
			return err
		}
		m.Task.Finish("destroyed", "")
		return nil
	})(ctx, m)
}

// rescueFolders asks again if the guest's changes cannot be had. With -f a broken guest can still be destroyed.
func (p *Project) rescueFolders(ctx context.Context, m *member) error {
	err := m.SyncBeforeDestroy(ctx)
	if err == nil || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	m.Task.Warnf("changes in its two-way folders may not have reached the host: %s", ui.Printable(err.Error()))
	if p.confirm == nil {
		return nil
	}
	return p.confirm("Destroy " + m.Name + " all the same?")
}
