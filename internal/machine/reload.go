package machine

import (
	"context"
	"slices"

	"devbox/internal/provider"
)

// reloadableSpec returns the hardware that reload would leave, and how it differs from today's.
func reloadableSpec(m *Machine, d Declared) (provider.Machine, []Difference) {
	next := m.value()
	var differences []Difference
	next.Spec, differences = Compare(d, m.record)
	return next, slices.DeleteFunc(differences, func(d Difference) bool { return d.Command == Rebuild })
}

// CheckReload finds all that could keep the machine from starting again, before it is stopped.
func CheckReload(ctx context.Context, m *Machine, d Declared) error {
	next, differences := reloadableSpec(m, d)
	if _, err := ability[provider.Updater](m, "change a machine"); err != nil && len(differences) > 0 {
		return err
	}
	if d.Kind.Name != m.record.Provider {
		return nil
	}
	if err := CheckMounts(ctx, m.slot, d, true); err != nil {
		return err
	}
	return m.hv.Check(ctx, next, provider.Blueprint{Config: d.Config, Options: d.Options, Thorough: len(differences) > 0})
}

// StopAndUpdate halts the machine, and gives it what the Devfile now says, as far as that keeps its disks.
func StopAndUpdate(ctx context.Context, m *Machine, d Declared) error {
	if err := Halt(ctx, m, false); err != nil {
		return err
	}
	updater, updates := m.hv.Provider.(provider.Updater)
	if !updates || d.Kind.Name != m.record.Provider || m.isWarmingUp() {
		return nil
	}
	next, differences := reloadableSpec(m, d)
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
	return releaseNetworks(ctx, m)
}

// ReportDifferences is all that `up` does about changed hardware.
func ReportDifferences(m *Machine, d Declared) {
	_, differences := Compare(d, m.record)
	for _, difference := range differences {
		m.task.Warnf("%s; `devbox %s %s` applies it", difference, difference.Command, m.slot.Name)
	}
}
