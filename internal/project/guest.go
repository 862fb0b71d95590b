package project

import (
	"context"
	"slices"

	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/machine"
	"devbox/internal/ui"
)

// The commands here work inside a guest. They take no lock, so they never wait for another command.

// withOne runs a command on the one machine that the selector means.
func (p *Project) withOne(selector string, command func(machine.Slot) error) error {
	name, err := p.one(selector)
	if err != nil {
		return err
	}
	err = command(p.slot(name))
	if _, bare := err.(*guest.ExitError); bare { //nolint:errorlint // The status of the user's own command stays bare.
		return err
	}
	return withMachineName(name, err)
}

// inRunning runs a command on a machine that runs already.
func (p *Project) inRunning(ctx context.Context, s machine.Slot, command func(*machine.Running) error) error {
	r, err := s.Reach(ctx, func() { p.generateOrWarn(ctx) })
	if err != nil {
		return err
	}
	defer r.Close()
	s.StartCompanion(ctx)
	return command(r)
}

// Console attaches the user's terminal to the serial port.
func (p *Project) Console(ctx context.Context, selector string) error {
	return p.withOne(selector, func(s machine.Slot) error {
		m, err := s.Peek(ctx)
		if err != nil {
			return err
		}
		if err := m.RequireRunning(); err != nil {
			return err
		}
		if !p.UI.Interactive() {
			return UsageError{ui.Errorf("the console needs a terminal").WithHint("`devbox logs %s` prints its output.", s.Name)}
		}
		return m.AttachConsole(ctx, p.UI)
	})
}

// Logs prints the console's output since the machine last started. With follow it goes on until the machine stops.
func (p *Project) Logs(ctx context.Context, selector string, follow bool) error {
	return p.withOne(selector, func(s machine.Slot) error { return s.Logs(ctx, p.UI.Out, follow) })
}

// Sync copies the selected machines' folders.
func (p *Project) Sync(ctx context.Context, selectors []string, force bool) error {
	names, err := p.selectWithCopies(selectors)
	if err != nil {
		return err
	}
	if err := p.createFolders(names); err != nil {
		return err
	}
	return p.batch(names).each(ctx, func(ctx context.Context, m *member) error {
		return p.inRunning(ctx, m.Slot, func(r *machine.Running) error {
			if err := r.Sync(ctx, force); err != nil {
				return err
			}
			m.Task.Finish("in sync", "")
			return nil
		})
	}).result(ctx)
}

// selectWithCopies is selectCreated for machines that have a folder to copy.
func (p *Project) selectWithCopies(selectors []string) ([]string, error) {
	copies := func(m *devfile.Machine) bool { return len(m.Folders) > len(m.Mounts()) }
	if p.Faults == nil && !slices.ContainsFunc(p.File.Machines, copies) {
		return nil, ui.Errorf("the Devfile has no folder of type sync or two-way").
			WithHint(`add one to a machine: folder "/project" { host = "." }.`)
	}
	return p.selectCreated(selectors, func(m *devfile.Machine) bool { return p.exists(m) && copies(m) })
}
