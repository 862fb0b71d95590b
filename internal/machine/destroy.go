package machine

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Destroy removes the machine and all that belongs to it, or gives ErrNotCreated. It settles nothing first.
// If the record is past reading, the machine is looked for by its name at the fallback.
func (s Slot) Destroy(ctx context.Context, fallback func() (Place, error)) error {
	record, err := s.Record()
	if errors.Is(err, state.ErrDamaged) {
		record, err = s.guessRecord(ctx, fallback)
	}
	if err != nil {
		return err
	}
	m, err := s.connect(ctx, record)
	if err != nil {
		return ui.Errorf("%w", err).WithDetail("If that hypervisor is gone for good, forget the machine by deleting\n" + record.Path(""))
	}
	return m.remove(ctx)
}

func (s Slot) guessRecord(ctx context.Context, place func() (Place, error)) (*state.Machine, error) {
	at, err := place()
	if err != nil {
		return nil, err
	}
	hv, err := s.Connect(ctx, at)
	if err != nil {
		return nil, err
	}
	owned, err := hv.List(ctx)
	if err != nil {
		return nil, err
	}
	record := s.Project.NewMachine(s.Name)
	record.Provider, record.Endpoint, record.Operation.Name = at.Provider, at.Endpoint, state.Destroy
	found := slices.IndexFunc(owned, func(o provider.Owned) bool { return o.Stamp.Project == s.Project.ID && o.Name == s.Name })
	if found >= 0 {
		record.Stamp = owned[found].Stamp
	} else {
		s.Task.Warnf("%s has no such machine; `devbox prune` finds disks that have no record", at.Endpoint)
	}
	return record, nil
}

// remove destroys the machine, then what only it needed, and its record last of all.
func (m *Machine) remove(ctx context.Context) error {
	if err := removeScratch(ctx, m); err != nil {
		return err
	}
	m.closeShared(ctx)
	operation := state.Destroy
	if !m.record.Exists() || m.isWarmingUp() {
		operation = state.Create // it holds nothing, so it is litter however little is removed
	}
	// On a full disk it goes ahead unrecorded, since that is how a user frees the space.
	if err := m.begin(operation, ""); err != nil && !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
		return err
	}
	if err := destroyAll(ctx, m); err != nil {
		return err
	}
	return m.record.Remove()
}

// destroyAll is the hypervisor's part of remove.
func destroyAll(ctx context.Context, m *Machine) error {
	if err := m.hv.Destroy(ctx, m.value()); err != nil {
		return err
	}
	if m.CanBeSaved() {
		warn(m.task, m.store().Sweep(ctx))
	}
	return releaseNetworks(ctx, m)
}

func releaseNetworks(ctx context.Context, m *Machine) error {
	if networker, ok := m.hv.Provider.(provider.Networker); ok {
		return networker.ReleaseNetworks(ctx, m.record.Stamp.Project)
	}
	return nil
}

// Stray is a machine that bears this installation's stamp, but has no record.
type Stray struct {
	Name    string // "" if only its disks are left
	Stamp   state.Stamp
	machine *Machine
}

// FindStrays looks at one hypervisor.
func (e Env) FindStrays(ctx context.Context, at Place, u *ui.UI) ([]Stray, error) {
	hv, err := e.Connect(ctx, at)
	if err != nil {
		return nil, err
	}
	// Listed before the records are read: a record is saved before its machine is made.
	owned, err := hv.List(ctx)
	var strays []Stray
	for _, o := range owned {
		if !e.Home.MayRecord(o.Stamp) {
			record := &state.Machine{Name: o.Name, Stamp: o.Stamp, Provider: at.Provider, Endpoint: at.Endpoint}
			strays = append(strays, Stray{o.Name, o.Stamp, &Machine{slot: Slot{Env: e}, task: u.Task(o.Name), record: record, hv: hv}})
		}
	}
	return strays, err
}

// State asks the hypervisor.
func (s Stray) State(ctx context.Context) provider.State {
	if s.machine.inspect(ctx) != nil {
		return provider.Unknown
	}
	return s.machine.State()
}

// Destroy removes it from the hypervisor.
func (s Stray) Destroy(ctx context.Context) error { return destroyAll(ctx, s.machine) }
