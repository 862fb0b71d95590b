package project

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// UpOptions are the flags of up, reload and rebuild.
type UpOptions struct {
	Provision Provisioning
	Parallel  int
	// NoCache makes new machines from no checkpoint. They save fresh ones.
	NoCache bool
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
	return p.launch(ctx, p.withDependencies(names), options, func(b *batch) { b.each(ctx, p.takePorts).each(ctx, p.checkNew) })
}

// Reload restarts machines with what the Devfile now says, as far as that keeps their disks.
func (p *Project) Reload(ctx context.Context, selectors []string, options UpOptions) error {
	names, err := p.selectCreated(selectors, p.exists)
	if err != nil {
		return err
	}
	return p.launch(ctx, names, options, func(b *batch) {
		b.each(ctx, opened(func(ctx context.Context, m *machine.Machine) error {
			return m.CheckReload(ctx, p.withoutOwnPorts(m.Record().Name))
		}))
		// All stop before any starts, so that they can swap ports and addresses, or move to a new network together.
		b.failDependents(ctx).each(ctx, opened(func(ctx context.Context, m *machine.Machine) error {
			return m.StopAndUpdate(ctx, p.declaration(m.Record().Name))
		}))
	})
}

// Rebuild destroys machines and creates them anew. It asks first if any of them exists.
func (p *Project) Rebuild(ctx context.Context, selectors []string, options UpOptions, loss Loss) error {
	names, err := p.selectDeclared(selectors, func(m *devfile.Machine) bool { return m.Autostart || p.exists(m) })
	if err != nil {
		return err
	}
	if err := p.confirmLoss(names, loss.Confirm); err != nil {
		return err
	}
	selected := func(m *member) bool { return slices.Contains(names, m.Name) }
	return p.launch(ctx, p.withDependencies(names), options, func(b *batch) {
		b.each(ctx, func(ctx context.Context, m *member) error {
			if selected(m) {
				return m.CheckReplacement(ctx, p.withoutOwnPorts(m.Name))
			}
			if _, err := m.Peek(ctx); err != nil && !errors.Is(err, machine.ErrNotCreated) {
				return err
			}
			return p.checkNew(ctx, m)
		})
		b.failDependents(ctx).where(selected).each(ctx, p.destroyer(loss.Discard))
	})
}

// launch is the frame of up, reload and rebuild. Prepare runs before any machine is started.
func (p *Project) launch(ctx context.Context, names []string, options UpOptions, prepare func(*batch)) error {
	if err := cmp.Or(p.checkOverride(names), p.checkProvisioners(names, options.Provision)); err != nil {
		return err
	}
	if err := p.createFolders(names); err != nil {
		return err
	}
	return p.change(ctx, names, func(b *batch) error {
		p.stopOutdatedCompanions(ctx)
		b.parallel = cmp.Or(options.Parallel, b.parallel)
		p.followMove()
		if err := p.assignAddresses(ctx, b); err != nil {
			return err
		}
		prepare(b)
		p.tellNeighbours(ctx, b)
		start := p.startCached(ctx, b, options)
		b.inOrder(ctx, func(ctx context.Context, m *member) error {
			if err := start.up(ctx, m); err != nil {
				return err
			}
			m.ready.ReportDifferences(p.declaration(m.Name))
			if err := p.provisionOwn(ctx, m, options.Provision); err != nil {
				return err
			}
			// The machine runs, but the reload that it was told to need would be refused.
			if err := m.CheckMounts(ctx, p.declaration(m.Name), true); err != nil {
				return err
			}
			m.ready.ExplainPorts(ctx)
			m.ready.Announce()
			return nil
		})
		p.tellNeighbours(ctx, b)
		if err := p.provisionTogether(ctx, b, options.Provision); err != nil {
			return err
		}
		b.suggestCache()
		return nil
	})
}

// checkOverride refuses --provider for a machine that exists on another.
func (p *Project) checkOverride(names []string) error {
	for _, name := range names {
		if r := p.existing[name]; r.Exists() && p.override != "" && p.override != r.Provider {
			return UsageError{ui.Errorf("%s: it already exists on %s", name, r.Provider).
				WithHint("destroy it first, or leave --provider out.")}
		}
	}
	return nil
}

// checkNew checks a machine that is about to be created, so that an error shows before any download or boot.
func (p *Project) checkNew(ctx context.Context, m *member) error {
	record, err := m.Record()
	if record.Exists() || err != nil && !errors.Is(err, machine.ErrNotCreated) {
		return err
	}
	// What an interrupted creation left may hold a port.
	if _, err := m.Open(ctx); !errors.Is(err, machine.ErrNotCreated) {
		return err
	}
	return m.CheckNew(ctx, p.declaration(m.Name))
}

// withoutOwnPorts is a declaration for a check. The ports that the project's machines hold now are theirs to give up.
func (p *Project) withoutOwnPorts(name string) machine.Declared {
	d := p.declaration(name)
	config := *d.Config
	config.Ports = slices.DeleteFunc(slices.Clone(config.Ports), func(port devfile.Port) bool { return p.holdsPort(port.Host) })
	d.Config = &config
	return d
}

func (p *Project) holdsPort(host int) bool {
	for _, r := range p.existing {
		if r != nil && slices.ContainsFunc(r.Spec.Ports, func(port state.Port) bool { return r.HostPorts[port.Name] == host }) {
			return true
		}
	}
	return false
}
