package project

import (
	"cmp"
	"context"
	"slices"
	"time"

	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// created returns the records of the machines that exist, in the project's order.
func (p *Project) created() (records []*state.Machine) {
	for _, name := range p.Names() {
		if r := p.existing[name]; r.Exists() {
			records = append(records, r)
		}
	}
	return records
}

// SaveSnapshot saves the machines as they are. With replace it takes the place of one of that name.
func (p *Project) SaveSnapshot(ctx context.Context, name string, selectors []string, replace bool) error {
	if !devfile.ValidName(name) {
		return UsageError{ui.Errorf("%q is not a valid snapshot name", name).WithHint(devfile.NameRule)}
	}
	if len(selectors) == 0 {
		for _, r := range p.created() {
			selectors = append(selectors, r.Name)
		}
	}
	if len(selectors) == 0 {
		return cmp.Or(p.Faults, errNoMachine)
	}
	return p.changeEach(ctx, selectors, opened(func(ctx context.Context, m *machine.Machine) error { return m.SaveSnapshot(ctx, name, replace) }))
}

// RestoreSnapshot takes the machines back to a snapshot, and leaves them ready.
func (p *Project) RestoreSnapshot(ctx context.Context, name string, selectors []string, discard bool) error {
	return p.withSnapshot(ctx, name, selectors, func(ctx context.Context, m *machine.Machine) error {
		return m.RestoreSnapshot(ctx, name, discard)
	})
}

// DeleteSnapshot removes a snapshot, and leaves the machines as they are.
func (p *Project) DeleteSnapshot(ctx context.Context, name string, selectors []string) error {
	return p.withSnapshot(ctx, name, selectors, func(ctx context.Context, m *machine.Machine) error { return m.DeleteSnapshot(ctx, name) })
}

// withSnapshot takes, if there is no selector, the machines that have the snapshot. It names those that it leaves out.
func (p *Project) withSnapshot(ctx context.Context, name string, selectors []string, do func(context.Context, *machine.Machine) error) error {
	if len(selectors) > 0 {
		return p.changeEach(ctx, selectors, opened(do))
	}
	// A deletion that was cut short still has room to free.
	hasTrace := func(r *state.Machine) bool {
		return slices.ContainsFunc(r.Snapshots, func(s state.Snapshot) bool { return s.Name == name })
	}
	var lacking []string
	for _, machineName := range p.recorded(p.Names()) {
		if r := p.existing[machineName]; r == nil || hasTrace(r) {
			selectors = append(selectors, machineName)
		} else if r.Exists() {
			lacking = append(lacking, machineName)
		}
	}
	if len(selectors) == 0 {
		return cmp.Or(p.Faults, machine.NoSnapshot(name, p.created()...))
	}
	p.UI.Align(slices.Concat(selectors, lacking)...)
	for _, machineName := range lacking {
		p.UI.Task(machineName).Warnf("it has no snapshot %q, so it stays as it is", name)
	}
	return p.changeEach(ctx, selectors, opened(do))
}

// Snapshot is a line of `snapshot list`.
type Snapshot struct {
	Machine string    `json:"machine"`
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	Memory  bool      `json:"memory"`
}

// Snapshots lists those of the named machines, oldest first.
func (p *Project) Snapshots(names []string) []Snapshot {
	all := []Snapshot{}
	for _, name := range names {
		if r := p.existing[name]; r != nil {
			for _, s := range r.Snapshots {
				if s.Complete {
					all = append(all, Snapshot{name, s.Name, s.Created, s.Running})
				}
			}
		}
	}
	return all
}
