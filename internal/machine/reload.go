package machine

import (
	"context"
	"slices"

	"devbox/internal/provider"
)

// reloadable returns the hardware that reload would leave, and how it differs from today's.
func (m *Machine) reloadable(d Declared) (provider.Machine, []Difference) {
	next := m.value()
	var differences []Difference
	next.Spec, differences = Compare(d, m.record)
	return next, slices.DeleteFunc(differences, func(d Difference) bool { return d.Command == Rebuild })
}

// CheckReload finds all that could keep the machine from starting again, before it is stopped.
func (m *Machine) CheckReload(ctx context.Context, d Declared) error {
	next, differences := m.reloadable(d)
	if _, err := ability[provider.Updater](m, "change a machine"); err != nil && len(differences) > 0 {
		return err
	}
	if d.Kind.Name != m.record.Provider {
		return nil
	}
	if err := m.slot.CheckMounts(ctx, d, true); err != nil {
		return err
	}
	return m.hv.Check(ctx, next, provider.Blueprint{Config: d.Config, Options: d.Options, Thorough: len(differences) > 0})
}

// StopAndUpdate halts the machine, and gives it what the Devfile now says, as far as that keeps its disks.
func (m *Machine) StopAndUpdate(ctx context.Context, d Declared) error {
	if err := m.Halt(ctx, false); err != nil {
		return err
	}
	updater, updates := m.hv.Provider.(provider.Updater)
	if !updates || d.Kind.Name != m.record.Provider || m.isWarmingUp() {
		return nil
	}
	next, differences := m.reloadable(d)
	for _, difference := range differences {
		m.task.Sayf("%s", difference)
	}
	// With nothing to change it still runs, to repair a definition that was edited or left half updated.
	placement, err := updater.Update(ctx, m.value(), next.Spec, d.Options)
	if err != nil {
		return err
	}
	r := m.record
	if next.Spec.DiskSize > r.Spec.DiskSize && r.Login.Own { // otherwise cloud-init grows it at every boot
		r.Todo.GrowRoot = true
	}
	r.Spec, r.Placement = next.Spec, placement
	if err := r.Save(); err != nil {
		return err
	}
	return m.releaseNetworks(ctx)
}

// ReportDifferences is all that `up` does about changed hardware.
func (m *Machine) ReportDifferences(d Declared) {
	_, differences := Compare(d, m.record)
	for _, difference := range differences {
		m.task.Warnf("%s; `devbox %s %s` applies it", difference, difference.Command, m.slot.Name)
	}
}
