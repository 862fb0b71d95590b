package machine

import (
	"cmp"
	"context"
	"errors"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Start boots or resumes the machine if need be, and returns when it is ready. Every step can be repeated.
func (m *Machine) Start(ctx context.Context) (*Running, error) {
	if m.isWarmingUp() {
		return nil, neverReady(m.slot.Name)
	}
	if err := powerOn(ctx, m); err != nil {
		return nil, err
	}
	return makeReady(ctx, m, awaitGuest)
}

// StartAsDeclared is Start for a machine that the user is going to work with.
func (m *Machine) StartAsDeclared(ctx context.Context) (*Running, error) {
	if err := m.slot.RequireFence(m.record.Spec); err != nil {
		return nil, err
	}
	return m.Start(ctx)
}

func powerOn(ctx context.Context, m *Machine) error {
	if m.now == provider.Running {
		return nil
	}
	m.changed = true
	m.closeShared(ctx)
	resumes := m.State() == provider.Suspended
	if resumes {
		m.task.Sayf("resuming")
	} else {
		m.task.Sayf("starting")
	}
	m.record.Todo.SetClock = resumes
	if err := cmp.Or(pairingsOf(m.record).Wake(), m.record.Save()); err != nil {
		return err
	}
	if err := m.hv.Start(ctx, m.value()); err != nil {
		return err
	}
	m.now = provider.Running
	return nil
}

// makeReady takes a running machine to where the user can work in it. Await returns when its login works.
func makeReady(ctx context.Context, m *Machine, await func(context.Context, *Running) error) (*Running, error) {
	record := m.record
	if !record.WasReady || record.Todo != (state.Todo{}) {
		m.changed = true // it finishes what an earlier command began
	}
	record.Login.ForwardAgent = m.slot.Settings.ForwardAgent
	// A busy port is reported last, so that it does not keep the user out of the machine.
	forwarding := m.dial(ctx)
	if forwarding != nil && !errors.Is(forwarding, provider.ErrPort) {
		return nil, forwarding
	}
	r := &Running{Machine: m}
	if !record.Login.Disabled {
		wasSecured := record.Login.Secured
		steps := []func(context.Context, *Running) error{
			await, setClock, EndCheckpoints, endEarlierStep,
			growRoot, applySetup, learnAddresses,
		}
		for _, step := range steps {
			if err := step(ctx, r); err != nil {
				r.Close()
				return nil, err
			}
		}
		if !wasSecured {
			forwarding = m.dial(ctx) // the ports open only now
		}
	}
	record.WasReady = true
	if err := ui.Join(record.Save(), forwarding); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// findAccess asks the hypervisor for the way to the guest, and notes it in the record.
func (m *Machine) findAccess(ctx context.Context) error {
	if err := gatewayStarter(m)(ctx); err != nil {
		return err
	}
	r, value := m.record, m.value()
	if len(r.Spec.Ports) > 0 {
		release, err := r.PortsLock().TryShare()
		if release == nil {
			return err // a companion has borrowed them, so the way is open
		}
		defer release()
	}
	if !r.Login.Secured && !r.Login.Disabled {
		value.Spec.Ports = nil // they stay shut until the guest's keys and passwords are its own
	}
	access, err := dialPorts(ctx, m, value)
	if err != nil && !errors.Is(err, provider.ErrPort) {
		return err
	}
	r.Login.Host, r.Login.Port, r.Login.Proxy = access.Host, access.Port, access.Proxy
	r.HostPorts = access.HostPorts
	if !m.hv.Can.ReachWithoutNICs {
		r.Leased = access.Leased
	}
	return err
}

// dial is findAccess for a command that holds the lock.
func (m *Machine) dial(ctx context.Context) error {
	if takeAllowList(m); m.record.Spec.Fenced { // a new gateway reads it at once
		if err := m.record.Save(); err != nil {
			return err
		}
	}
	if len(m.record.HostPorts) < len(m.record.Spec.Ports) && m.record.PortsLock().Holder() != 0 {
		stopCompanion(ctx, m) // so that a port which was busy is tried again
	}
	err := m.findAccess(ctx)
	if err != nil && !errors.Is(err, provider.ErrPort) {
		return err
	}
	return ui.Join(m.record.Save(), err)
}

// awaitBoot is how every boot is waited for. It fills in what follows from the machine, and logs in.
func awaitBoot(ctx context.Context, m *Machine, boot guest.Boot) (guest.Conn, error) {
	boot.Transport, boot.Observer = m.slot.Guests, observerOf(m)
	boot.Task, boot.Timeout = m.task, m.slot.Settings.BootTimeout
	boot.First = !m.record.Login.Secured && !m.record.Login.Own
	return boot.Await(ctx)
}

// awaitGuest returns when the login works and cloud-init has finished.
func awaitGuest(ctx context.Context, r *Running) error {
	// A guest that comes from saved memory has booted already. Its one login stays open for the user's next command.
	if r.record.WasReady && r.record.Todo.SetClock {
		if _, err := r.openShared(ctx); err == nil {
			return nil
		}
	}
	return logInAfterBoot(ctx, r, guest.Boot{Ready: func(ctx context.Context, conn guest.Runner) error { return finishBoot(ctx, r, conn) }})
}

func logInAfterBoot(ctx context.Context, r *Running, boot guest.Boot) (err error) {
	if boot.Target, err = firstTarget(r.Machine); err != nil {
		return err
	}
	r.Close()
	r.conn, err = awaitBoot(ctx, r.Machine, boot)
	if err == nil && r.endingBoot != "" { // cloud-init reboots the guest
		return logInAgain(ctx, r)
	}
	return err
}

// finishBoot makes first contact if that is still to do, and waits for cloud-init.
func finishBoot(ctx context.Context, r *Running, conn guest.Runner) error {
	if err := requireNewBoot(ctx, r, conn); err != nil {
		return err
	}
	// The keys come first, so that the user can log in and look if cloud-init fails.
	if err := secure(ctx, r.Machine, conn); err != nil {
		return err
	}
	result, err := guest.AwaitCloudInit(ctx, conn)
	switch name := r.slot.Name; {
	case err != nil && !result.Ran:
		return err
	case r.record.WasReady: // so this is the guest's own business
		warn(r.task, err)
		return nil
	case err != nil:
		return ui.Errorf("%w", err).
			WithHint("fix cloud_init and run `devbox rebuild %s`. `devbox ssh %[1]s` works meanwhile; see /var/log/cloud-init-output.log.", name)
	case !result.Ran && r.record.Spec.CloudInit != "":
		return ui.Errorf("cloud_init is set, but cloud-init does not run in this box").
			WithHint("use a shell provisioner instead, and run `devbox rebuild %s`.", name)
	}
	if r.record.Spec.CloudInit != "" {
		health, err := guest.AwaitCloudInitExit(ctx, conn)
		if err != nil {
			return err
		}
		if err := followReboot(ctx, r, conn, health); err != nil || r.endingBoot != "" {
			return err
		}
		result.AddLoggedWarnings(ctx, conn)
	}
	for _, warning := range result.Warnings {
		r.task.Warnf("cloud-init: %s", ui.LastLines(warning, 2))
	}
	if result.Ran {
		return guest.Flush(ctx, conn) // cloud-init does its work only once
	}
	return nil
}
