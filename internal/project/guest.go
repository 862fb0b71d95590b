package project

import (
	"context"
	"errors"
	"slices"
	"time"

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

// Sync copies the selected machines' folders. With watch it goes on until ctx ends.
func (p *Project) Sync(ctx context.Context, selectors []string, force, watch bool) error {
	copies := func(m *devfile.Machine) bool { return len(m.Folders) > len(m.Mounts()) }
	if p.Faults == nil && !slices.ContainsFunc(p.File.Machines, copies) {
		return ui.Errorf("the Devfile has no folder of type sync").
			WithHint(`add one to a machine: folder "/project" { host = "." }.`)
	}
	names, err := p.selectCreated(selectors, func(m *devfile.Machine) bool { return p.exists(m) && copies(m) })
	if err != nil {
		return err
	}
	b := p.batch(names)
	if watch {
		b.parallel = len(names)
		return b.each(ctx, func(ctx context.Context, m *member) error { return p.watchFolders(ctx, m.Slot, force) }).result(ctx)
	}
	return b.each(ctx, func(ctx context.Context, m *member) error {
		err := p.inRunning(ctx, m.Slot, func(r *machine.Running) error { return r.SyncFolders(ctx, p.declared(m.Name).Folders, force) })
		if err == nil {
			m.Task.Finish("in sync", "")
		}
		return err
	}).result(ctx)
}

// watchFolders outlasts a reboot of the guest.
func (p *Project) watchFolders(ctx context.Context, s machine.Slot, force bool) error {
	for {
		err := p.inRunning(ctx, s, func(r *machine.Running) error { return r.WatchFolders(ctx, p.declared(s.Name).Folders, force) })
		if !errors.Is(err, guest.ErrLost) {
			return err
		}
		s.Task.Warnf("the connection was lost; connecting again")
		if err := guest.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
}
