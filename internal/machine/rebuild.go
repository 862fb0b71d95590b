package machine

import (
	"context"

	"devbox/internal/devfile"
	"devbox/internal/state"
)

// Rebuild destroys machines and creates them anew. Confirm gets the names of those that exist, if any do.
func (p *Project) Rebuild(ctx context.Context, selectors []string, options UpOptions, confirm Confirm) error {
	names, err := p.selectDeclared(selectors, func(m *devfile.Machine) bool { return m.Autostart || p.exists(m) })
	if err != nil {
		return err
	}
	if err := p.confirmLoss(names, confirm); err != nil {
		return err
	}
	return p.launch(ctx, p.withDependencies(names), options, func(b *batch) error {
		doomed := b.only(names)
		// Whatever can be known to stop the new machines must show while the old ones still exist.
		err := doomed.each(ctx, func(v *vm, ctx context.Context) error {
			if err := v.checkNew(ctx); err != nil {
				return err
			}
			_, err := v.fetchBox(ctx, &state.Spec{DiskSize: v.config.DiskSize})
			return err
		})
		if err != nil {
			return err
		}
		return doomed.destroy(ctx)
	})
}
