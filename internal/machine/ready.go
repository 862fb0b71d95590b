package machine

import (
	"context"
	"errors"
	"net/netip"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// becomeReady takes a running machine to where the user can work in it. Every step can be repeated.
func (v *vm) becomeReady(ctx context.Context) error {
	if v.record.Phase != state.Ready || v.record.Unfinished != (state.Unfinished{}) {
		v.changed = true // it finishes what an earlier command began
	}
	if v.config != nil {
		v.record.Login.ForwardAgent = v.config.SSH.ForwardAgent
	}
	// A busy port is reported last, so that it does not keep the user out of the machine.
	forwarding := v.dial(ctx)
	if forwarding != nil && !errors.Is(forwarding, provider.ErrPort) {
		return forwarding
	}
	if !v.record.Login.Disabled {
		secured := v.record.Login.Secured
		for _, step := range []func(context.Context) error{v.awaitGuest, v.growRoot, v.applySetup, v.learnAddresses} {
			if err := step(ctx); err != nil {
				return err
			}
		}
		if !secured {
			forwarding = v.dial(ctx) // the ports open only now
		}
	}
	v.record.Phase, v.record.Unfinished.Restart = state.Ready, false
	return ui.Join(v.record.Save(), forwarding)
}

// dial finds the way to the guest's SSH, and saves it.
func (v *vm) dial(ctx context.Context) error {
	err := v.hv.Dial(ctx, v.machine())
	if err != nil && !errors.Is(err, provider.ErrPort) {
		return err
	}
	return ui.Join(v.record.Save(), err)
}

// awaitGuest returns when the login works, cloud-init has finished and the clock is right.
func (v *vm) awaitGuest(ctx context.Context) error {
	r := v.record
	// A guest that comes from saved memory has booted already. Its one login goes
	// through OpenSSH and stays open, so that the user's next command needs none.
	fromMemory := r.Unfinished.Clock && r.Phase == state.Ready || r.Login.Warm && r.Phase == state.Booting
	if !fromMemory || !v.wakeShared(ctx) {
		if err := v.awaitBoot(ctx, v.finishBoot); err != nil {
			return err
		}
	}
	if r.Unfinished.Clock {
		if err := v.inGuest(ctx, "setting the clock", guest.SetClock); err != nil {
			return err
		}
		r.Unfinished.Clock = false
	}
	return nil
}

// wakeShared reports whether it could open the shared connection, and set the clock over it if need be.
func (v *vm) wakeShared(ctx context.Context) bool {
	shared, err := v.openShared(ctx)
	if err == nil && v.record.Unfinished.Clock {
		wait := v.task.Wait("setting the clock")
		defer wait.End()
		err = guest.SetClock(ctx, shared)
		v.record.Unfinished.Clock = err != nil
	}
	return err == nil
}

// awaitBoot logs in to a guest that may still be starting, and runs ready within the boot's time-out.
func (v *vm) awaitBoot(ctx context.Context, ready func(context.Context, *guest.Conn) error) (err error) {
	v.logOut()
	boot := guest.Boot{Task: v.task, Timeout: v.bootTimeout(), Ready: ready, First: !v.record.Login.Secured && !v.record.Login.Own}
	if boot.Target, err = v.firstTarget(); err != nil {
		return err
	}
	if console, ok := v.hv.(provider.Console); ok {
		m := v.machine()
		m.Machine = new(*v.record) // the console is read while the record changes
		boot.Console = func(ctx context.Context) (string, error) { return console.ConsoleLog(ctx, m) }
	}
	v.conn, err = boot.Await(ctx)
	return err
}

// finishBoot makes first contact if that is still to do, and waits for cloud-init.
func (v *vm) finishBoot(ctx context.Context, conn *guest.Conn) error {
	// The keys come first, so that the user can log in and look if cloud-init fails.
	if err := v.secure(ctx, conn); err != nil {
		return err
	}
	result, err := guest.AwaitCloudInit(ctx, conn)
	if v.record.Phase == state.Ready {
		if result.Ran && err != nil { // it was ready before, so this is the guest's own business
			v.task.Warnf("%v", err)
			return nil
		}
		return err
	}
	for _, warning := range result.Warnings {
		if err == nil {
			v.task.Warnf("cloud-init: %s", ui.LastLines(warning, 2))
		}
	}
	if err == nil && !result.Ran && v.record.Spec.CloudInit != "" {
		return ui.Errorf("cloud_init is set, but cloud-init does not run in this box").WithHint("use a shell provisioner instead, and run `devbox rebuild`.")
	}
	return err
}

func (v *vm) growRoot(ctx context.Context) error {
	if !v.record.Unfinished.Grow {
		return nil
	}
	err := v.inGuest(ctx, "growing the root file system", guest.GrowRoot)
	if _, refused := errors.AsType[*guest.ExitError](err); refused {
		v.task.Warnf("the disk has the size asked for, but the rest is up to you: %v", err)
	} else if err != nil {
		return err
	}
	v.record.Unfinished.Grow = false
	return nil
}

// learnAddresses notes what DHCP gave the interfaces that devbox set up.
func (v *vm) learnAddresses(ctx context.Context) error {
	if v.onCluster() {
		return nil // the provider has
	}
	leased := map[string]netip.Addr{}
	for i, nic := range v.record.Spec.NICs {
		if nic.Address.IsValid() {
			continue
		}
		err := v.inGuest(ctx, "waiting for DHCP on "+nic.Network, func(ctx context.Context, r guest.Runner) (err error) {
			leased[nic.Network], err = guest.LeasedAddress(ctx, r, guest.InterfaceName(i))
			return err
		})
		if err != nil {
			return err
		}
	}
	v.record.Leased = leased
	return nil
}

func (v *vm) onCluster() bool {
	kind, _ := v.p.kind(v.record.Provider)
	return kind.Cluster
}

// reboot restarts the guest from inside, and returns when it is ready again.
func (v *vm) reboot(ctx context.Context) error {
	conn, err := v.login(ctx)
	if err != nil {
		return err
	}
	v.task.Sayf("rebooting")
	before, err := conn.Reboot(ctx)
	if v.hangUp(ctx); err != nil {
		return err
	}
	return v.awaitBoot(ctx, func(ctx context.Context, conn *guest.Conn) error {
		if now, err := conn.BootID(ctx); err != nil || now == before {
			return guest.ErrLost // it is still on its way down
		}
		return v.finishBoot(ctx, conn)
	})
}
