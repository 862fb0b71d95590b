// Package ops is what commands do, as functions over a workspace: which machines are selected, in what order they
// start, and which steps run or are restored. Each machine's own life is in package machine.
package ops

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/state"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// UpOptions are the flags of up, reload and rebuild.
type UpOptions struct {
	Provision Provisioning
	Parallel  int
	// NoCache makes new machines from no checkpoint. They save fresh ones.
	NoCache bool
}

// Up creates, starts or resumes machines, then runs their pending provisioners.
func Up(ctx context.Context, p *workspace.Project, selectors []string, options UpOptions) error {
	names, err := p.SelectDeclared(selectors, func(m *devfile.Machine) bool { return m.Autostart })
	if err != nil {
		return err
	}
	if len(names) == 0 {
		p.UI.Sayf("No machine is selected. `devbox status` lists them.")
		return nil
	}
	return launch(ctx, p, p.WithDependencies(names), options, func(b *batch) {
		b.each(ctx, addressChecker(nil)).each(ctx, takePorts).each(ctx, checkNew)
	})
}

// Reload restarts machines with what the Devfile now says, as far as that keeps their disks.
func Reload(ctx context.Context, p *workspace.Project, selectors []string, options UpOptions) error {
	names, err := p.SelectCreated(selectors, p.Exists)
	if err != nil {
		return err
	}
	return launch(ctx, p, names, options, func(b *batch) {
		b.each(ctx, addressChecker(names)).each(ctx, opened(func(ctx context.Context, m *machine.Machine) error {
			return machine.CheckReload(ctx, m, withoutOwnPorts(b.p, m.Record().Name))
		}))
		// All stop before any starts, so that they can swap ports and addresses, or move to a new network together.
		b.failDependents(ctx).each(ctx, opened(func(ctx context.Context, m *machine.Machine) error {
			return machine.StopAndUpdate(ctx, m, b.p.Declaration(m.Record().Name))
		}))
	})
}

// Rebuild destroys machines and creates them anew. It asks first if any of them exists.
func Rebuild(ctx context.Context, p *workspace.Project, selectors []string, options UpOptions, loss Loss) error {
	names, err := p.SelectDeclared(selectors, func(m *devfile.Machine) bool { return m.Autostart || p.Exists(m) })
	if err != nil {
		return err
	}
	if err := confirmLoss(p, names, loss.Confirm); err != nil {
		return err
	}
	selected := func(m *member) bool { return slices.Contains(names, m.Name) }
	return launch(ctx, p, p.WithDependencies(names), options, func(b *batch) {
		b.each(ctx, addressChecker(names)).each(ctx, func(ctx context.Context, m *member) error {
			if selected(m) {
				return m.CheckReplacement(ctx, withoutOwnPorts(b.p, m.Name))
			}
			if _, err := m.Peek(ctx); err != nil && !errors.Is(err, machine.ErrNotCreated) {
				return err
			}
			return checkNew(ctx, m)
		})
		destroyAll(ctx, b.failDependents(ctx).where(selected), loss)
	})
}

// launch is the frame of up, reload and rebuild. Prepare runs before any machine is started.
func launch(ctx context.Context, p *workspace.Project, names []string, options UpOptions, prepare func(*batch)) error {
	if err := cmp.Or(checkOverride(p, names), checkProvisioners(p, names, options.Provision)); err != nil {
		return err
	}
	if err := createFolders(p, names); err != nil {
		return err
	}
	return change(ctx, p, names, func(b *batch) error {
		p := b.p
		stopOutdatedCompanions(ctx, p)
		b.parallel = cmp.Or(options.Parallel, b.parallel)
		if err := assignAddresses(ctx, p, b); err != nil {
			return err
		}
		prepare(b)
		tellNeighbours(ctx, p, b)
		start := startCached(ctx, p, b, options)
		defer b.endChains(ctx)
		b.inOrder(ctx, func(ctx context.Context, m *member) (err error) {
			defer func() {
				if err != nil || m.progress != nil && !m.progress.links.IsOfLab() {
					m.endChain(ctx)
				}
			}()
			began := time.Now()
			if err := start.up(ctx, m); err != nil {
				m.TellRefusals(ctx, began)
				return err
			}
			machine.ReportDifferences(m.ready.Machine, p.Declaration(m.Name))
			if err := provisionOwn(ctx, p, m, options.Provision); err != nil {
				return err
			}
			// The machine runs, but the reload that it was told to need would be refused.
			if err := machine.CheckMounts(ctx, m.Slot, p.Declaration(m.Name), true); err != nil {
				return err
			}
			m.ready.Announce()
			return nil
		})
		tellNeighbours(ctx, p, b)
		if err := provisionTogether(ctx, p, b, options.Provision); err != nil {
			return err
		}
		b.suggestCache()
		return nil
	})
}

// checkOverride refuses --provider for a machine that exists on another.
func checkOverride(p *workspace.Project, names []string) error {
	for _, name := range names {
		if r := p.Existing[name]; r.Exists() && p.Override != "" && p.Override != r.Provider {
			return workspace.UsageError{Err: ui.Errorf("%s: it already exists on %s", name, r.Provider).
				WithHint("destroy it first, or leave --provider out.")}
		}
	}
	return nil
}

// addressChecker takes the names of the machines that get the Devfile's addresses although they exist.
func addressChecker(renewed []string) work {
	return func(ctx context.Context, m *member) error {
		return checkDeclaredAddresses(ctx, m.p, m.Name, slices.Contains(renewed, m.Name))
	}
}

// checkNew checks a machine that is about to be created, so that an error shows before any download or boot.
func checkNew(ctx context.Context, m *member) error {
	record, err := m.Record()
	if record.Exists() || err != nil && !errors.Is(err, machine.ErrNotCreated) {
		return err
	}
	// What an interrupted creation left may hold a port.
	if _, err := m.Open(ctx); !errors.Is(err, machine.ErrNotCreated) {
		return err
	}
	return m.CheckNew(ctx, m.p.Declaration(m.Name))
}

// withoutOwnPorts is a declaration for a check. The ports that the project's machines hold now are theirs to give up.
func withoutOwnPorts(p *workspace.Project, name string) machine.Declared {
	d := p.Declaration(name)
	config := *d.Config
	config.Ports = slices.DeleteFunc(slices.Clone(config.Ports), func(port devfile.Port) bool { return holdsPort(p, port.Host) })
	d.Config = &config
	return d
}

func holdsPort(p *workspace.Project, host int) bool {
	for _, r := range p.Existing {
		if r != nil && slices.ContainsFunc(r.Spec.Ports, func(port state.Port) bool { return r.HostPorts[port.Name] == host }) {
			return true
		}
	}
	return false
}
