package machine

import (
	"context"

	"devbox/internal/provider"
)

// Reload restarts machines with what the Devfile now says, as far as that keeps their disks.
func (p *Project) Reload(ctx context.Context, selectors []string, options UpOptions) error {
	names, err := p.selectDeclared(selectors, p.exists)
	if err != nil {
		return err
	}
	if err := p.requireCreated(names); err != nil {
		return err
	}
	return p.launch(ctx, names, options, func(b *batch) error {
		if err := b.each(ctx, (*vm).checkNew); err != nil {
			return err
		}
		// All stop before any starts, so that they can swap ports and addresses, or move to a new network together.
		return b.each(ctx, func(v *vm, ctx context.Context) error {
			if err := v.halt(ctx, false); err != nil {
				return err
			}
			if err := v.update(ctx); err != nil {
				return err
			}
			return v.releaseNetworks(ctx)
		})
	})
}

// update gives a stopped machine the hardware that reload can change.
func (v *vm) update(ctx context.Context) error {
	if v.record == nil {
		return v.notCreated()
	}
	want, differences := v.p.compare(v.config, v.record)
	applied := false
	for _, d := range differences {
		if d.Command == reload {
			applied = true
			v.task.Sayf("%s", d)
		}
	}
	// With nothing to change it still runs, to mend a definition that was edited or left half updated.
	updater, err := capability[provider.Updater](v, "change a machine")
	if err != nil || v.p.choices[v.name].kind.Name != v.record.Provider {
		if applied {
			return err
		}
		return nil
	}
	if err := updater.Update(ctx, v.machine(), want, v.p.choices[v.name].options); err != nil {
		return err
	}
	// cloud-init grows the root file system at every boot by itself.
	v.record.Unfinished.Grow = v.record.Unfinished.Grow || want.DiskSize > v.record.Spec.DiskSize && v.record.Login.Own
	v.record.Spec = want
	return v.record.Save()
}
