package ops

import (
	"context"
	"slices"

	"devbox/internal/devfile"
	"devbox/internal/generate"
	"devbox/internal/guest"
	"devbox/internal/machine"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// The commands here work inside a guest. They take no lock, so they never wait for another command.

// withOne runs a command on the one machine that the selector means.
func withOne(p *workspace.Project, selector string, command func(machine.Slot) error) error {
	name, err := p.SelectOne(selector)
	if err != nil {
		return err
	}
	err = command(p.Slot(name))
	if _, bare := err.(*guest.ExitError); bare { //nolint:errorlint // The status of the user's own command stays bare.
		return err
	}
	return workspace.WithMachineName(name, err)
}

// inRunning runs a command on a machine that runs already.
func inRunning(ctx context.Context, p *workspace.Project, s machine.Slot, command func(*machine.Running) error) error {
	r, err := s.Reach(ctx, func() { generate.WriteOrWarn(ctx, p) })
	if err != nil {
		return err
	}
	defer r.Close()
	machine.CheckClock(ctx, r)
	machine.StartCompanion(ctx, s)
	return command(r)
}

// Console attaches the user's terminal to the serial port.
func Console(ctx context.Context, p *workspace.Project, selector string) error {
	return withOne(p, selector, func(s machine.Slot) error {
		m, err := s.Peek(ctx)
		if err != nil {
			return err
		}
		if err := m.RequireRunning(); err != nil {
			return err
		}
		if !p.UI.Interactive() {
			return workspace.UsageError{Err: ui.Errorf("the console needs a terminal").WithHint("`devbox logs %s` prints its output.", s.Name)}
		}
		return machine.AttachConsole(ctx, m, p.UI)
	})
}

// Logs prints the console's output since the machine last started. With follow it goes on until the machine stops.
func Logs(ctx context.Context, p *workspace.Project, selector string, follow bool) error {
	return withOne(p, selector, func(s machine.Slot) error { return machine.Logs(ctx, s, p.UI.Out, follow) })
}

// Sync copies the selected machines' folders.
func Sync(ctx context.Context, p *workspace.Project, selectors []string, force bool) error {
	names, err := selectWithCopies(p, selectors)
	if err != nil {
		return err
	}
	if err := createFolders(p, names); err != nil {
		return err
	}
	return newBatch(p, names).each(ctx, func(ctx context.Context, m *member) error {
		return inRunning(ctx, p, m.Slot, func(r *machine.Running) error {
			if err := r.Sync(ctx, force); err != nil {
				return err
			}
			m.Task.Finish("in sync", "")
			return nil
		})
	}).result(ctx)
}

// selectWithCopies is selectCreated for machines that have a folder to copy.
func selectWithCopies(p *workspace.Project, selectors []string) ([]string, error) {
	copies := func(m *devfile.Machine) bool { return len(m.Folders) > len(m.Mounts()) }
	if p.Faults == nil && !slices.ContainsFunc(p.File.Machines, copies) {
		return nil, ui.Errorf("the Devfile has no folder of type sync or two-way").
			WithHint(`add one to a machine: folder "/project" { host = "." }.`)
	}
	return p.SelectCreated(selectors, func(m *devfile.Machine) bool { return p.Exists(m) && copies(m) })
}
