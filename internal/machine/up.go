package machine

import (
	"cmp"
	"context"

	"devbox/internal/devfile"
	"devbox/internal/provider"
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
