package ops

import (
	"context"
	"errors"

	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/provider"
	"devbox/internal/workspace"
)

// opened is work that needs the machine to exist.
func opened(do func(context.Context, *machine.Machine) error) work {
	return func(ctx context.Context, m *member) error {
		existing, err := m.Open(ctx)
		if err != nil {
			return err
		}
		return do(ctx, existing)
	}
}

// ifCreated is work that has nothing to do for a machine that does not exist.
func ifCreated(do work) work {
	return func(ctx context.Context, m *member) error {
		err := do(ctx, m)
		if errors.Is(err, machine.ErrNotCreated) {
			m.Task.Sayf("not created")
			return nil
		}
		return err
	}
}

// Halt runs machines' before-halt steps, and shuts them down. With force it only pulls the plug.
// Accept is as in Provisioning.
func Halt(ctx context.Context, p *workspace.Project, selectors []string, force, accept bool) error {
	return changeSelected(ctx, p, selectors, func(b *batch) error {
		if !force {
			runStepsBefore(ctx, b, Provisioning{Before: devfile.BeforeHalt, Accept: accept})
		}
		halt := func(ctx context.Context, m *machine.Machine) error { return machine.Halt(ctx, m, force) }
		return b.each(ctx, ifCreated(opened(halt))).result(ctx)
	})
}

// Suspend saves machines' memory and stops them.
func Suspend(ctx context.Context, p *workspace.Project, selectors []string) error {
	return changeEach(ctx, p, selectors, ifCreated(opened(machine.Suspend)))
}

// Resume wakes suspended machines, and boots stopped ones that are named. It runs no provisioner.
func Resume(ctx context.Context, p *workspace.Project, selectors []string) error {
	return changeEach(ctx, p, selectors, ifCreated(opened(func(ctx context.Context, m *machine.Machine) error {
		if name := m.Record().Name; m.State() == provider.Stopped && len(selectors) == 0 {
			p.UI.Task(name).Sayf("stopped, not suspended; `devbox resume %s` starts it", name)
			return nil
		}
		if err := checkAddresses(ctx, p, m.Record()); err != nil {
			return err
		}
		return machine.Resume(ctx, m)
	})))
}
