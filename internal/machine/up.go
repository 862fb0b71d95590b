package machine

import (
	"cmp"
	"context"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// UpOptions are the flags of up, reload and rebuild.
type UpOptions struct {
	Provision Provisioning
	Parallel  int
}

// Up creates, starts or resumes machines, then runs their pending provisioners.
func (p *Project) Up(ctx context.Context, selectors []string, options UpOptions) error {
	names, err := p.selectDeclared(selectors, func(m *devfile.Machine) bool { return m.Autostart })
	if err != nil {
		return err
	}
	if len(names) == 0 {
		p.UI.Sayf("No machine is selected. `devbox status` lists them.")
		return nil
	}
	return p.launch(ctx, p.withDependencies(names), options, func(*batch) error { return nil })
}

// launch is the frame of up, reload and rebuild. Prepare runs when all checks have passed, before any machine is started.
func (p *Project) launch(ctx context.Context, names []string, options UpOptions, prepare func(*batch) error) error {
	if err := p.checkProvisioners(names, options.Provision); err != nil {
		return err
	}
	return p.change(ctx, names, func(b *batch) error {
		b.parallel = cmp.Or(options.Parallel, b.parallel)
		if err := p.assignAddresses(ctx, b); err != nil {
			return err
		}
		if err := b.each(ctx, (*vm).preflight); err != nil {
			return err
		}
		if err := prepare(b); err != nil {
			return err
		}
		p.tellNeighbours(ctx, b, false)
		b.ordered = true
		if err := b.each(ctx, func(v *vm, ctx context.Context) error { return v.up(ctx, options.Provision) }); err != nil {
			return err
		}
		p.tellNeighbours(ctx, b, true)
		return b.provisionTogether(ctx, options.Provision)
	})
}

// up brings one machine from any state to ready and provisioned.
func (v *vm) up(ctx context.Context, provisioning Provisioning) error {
	if err := v.run(ctx); err != nil {
		return err
	}
	if err := v.becomeReady(ctx); err != nil {
		return err
	}
	v.reportDifferences()
	if err := v.syncFolders(ctx, false); err != nil {
		return err
	}
	if err := v.provision(ctx, provisioning); err != nil {
		return err
	}
	v.finish()
	return nil
}

// run creates, starts or resumes the machine, as its state calls for.
func (v *vm) run(ctx context.Context) error {
	switch now, err := v.recover(ctx); {
	case err != nil:
		return err
	case now == provider.NotCreated:
		return v.create(ctx)
	default:
		return v.start(ctx, now)
	}
}

// start has the hypervisor run an existing machine.
func (v *vm) start(ctx context.Context, now provider.State) error {
	if now == provider.Running {
		return nil
	}
	v.changed = true
	v.hangUp(ctx)
	if v.record.Unfinished.Clock = now == provider.Suspended; v.record.Unfinished.Clock {
		v.task.Sayf("resuming")
	} else {
		v.task.Sayf("starting")
	}
	if err := v.record.Save(); err != nil {
		return err
	}
	return v.hv.Start(ctx, v.machine())
}

func (v *vm) finish() {
	next := "devbox ssh " + v.name
	if v.record.Login.Disabled {
		next = ""
	}
	if v.changed {
		v.task.Finish("ready", next)
	} else {
		v.task.Finish("already running", next)
	}
}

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

func (p *Project) requireCreated(names []string) error {
	if len(names) == 0 {
		return ui.Errorf("no machine is created").WithHint("run `devbox up`.")
	}
	var missing []error
	for _, name := range names {
		if v := p.vm(name); !v.record.Exists() {
			missing = append(missing, v.blame(cmp.Or(v.unreadable, v.notCreated())))
		}
	}
	return ui.Join(missing...)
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
