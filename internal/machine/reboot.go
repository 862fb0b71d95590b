package machine

import (
	"context"
	"errors"
	"slices"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/provision"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// This file keeps devbox in touch with a guest whose steps reboot it or change its login.

// reboot restarts the guest from inside, and returns when it is ready again.
func reboot(ctx context.Context, r *Running) error {
	conn, err := r.login(ctx)
	if err != nil {
		return err
	}
	r.task.Sayf("rebooting")
	before, err := guest.BootID(ctx, conn)
	if err != nil {
		return err
	}
	if err := guest.Reboot(ctx, conn); err != nil {
		return err
	}
	r.endingBoot = before
	return logInAgain(ctx, r)
}

// logInAgain outwaits any shutdown, and returns when the guest is ready.
func logInAgain(ctx context.Context, r *Running) error {
	r.closeShared(ctx)
	r.packageJobsPaused, r.rebootOwed = false, false
	r.Seen.Reboots++
	return logInAfterBoot(ctx, r, guest.Boot{Again: true, Ready: func(ctx context.Context, conn guest.Runner) error {
		health, err := guest.BootHealth(ctx, conn)
		if err != nil {
			return err
		}
		if health.Shutdown != guest.NoShutdown {
			return guest.ErrLost
		}
		return finishBoot(ctx, r, conn)
	}})
}

// requireNewBoot gives guest.ErrLost while the guest is still on its way down.
func requireNewBoot(ctx context.Context, r *Running, conn guest.Runner) error {
	if r.endingBoot == "" {
		return nil
	}
	if now, err := guest.BootID(ctx, conn); err != nil || now == r.endingBoot {
		return guest.ErrLost
	}
	r.endingBoot = ""
	return nil
}

// followReboot waits until a reboot that is on its way has begun, and then sets endingBoot.
func followReboot(ctx context.Context, r *Running, conn guest.Runner, health guest.Health) error {
	if health.Shutdown == guest.NoShutdown {
		return nil
	}
	r.task.Sayf("the guest is rebooting")
	if health.Shutdown == guest.ShutdownDue {
		if begun, err := guest.AwaitShutdown(ctx, conn); err != nil || !begun {
			return err
		}
	}
	r.endingBoot = health.BootID
	return nil
}

// runThroughReboot runs a step. One that its own reboot cuts off has succeeded only if it had nothing left to do.
func runThroughReboot(ctx context.Context, r *Running, work provision.GuestStep) error {
	conn, err := r.login(ctx)
	if err != nil {
		return err
	}
	before, err := guest.BootID(ctx, conn)
	if err != nil {
		return err
	}
	owed, asked := r.rebootOwed, provision.MayReboot(work)
	r.rebootOwed = owed || asked
	outcome := work.RunIn(ctx, provision.Guest{
		Runner: guest.Marked{Runner: conn, Mark: stepMark(r)}, User: r.record.Login.User, Task: r.task,
		Agent: r.record.Login.ForwardAgent, Reboot: func(ctx context.Context) error { return reboot(ctx, r) },
	})
	if !guest.WasCutOff(outcome) || ctx.Err() != nil {
		return outcome
	}
	switch rebooted, err := hasRebooted(ctx, r, before); {
	case err != nil:
		return err
	case !rebooted:
		return outcome
	}
	inOrder, finished := guest.HowItEnded(ctx, r.conn, before)
	switch {
	case !asked && owed:
		r.task.Warnf("an earlier step's reboot interrupted this one, so it runs again")
		return runThroughReboot(ctx, r, work)
	case !asked && !inOrder:
		return ui.Errorf("the guest crashed or was reset while it ran")
	case !finished && !provision.EndsInReboot(work):
		return ui.Errorf("it rebooted the guest before it had finished").
			WithHint("end it with the reboot, or set reboot = true instead, and put what follows in a step of its own.")
	}
	r.task.Sayf("the step rebooted the guest")
	return nil
}

// hasRebooted finds out why a command was cut off. If by a reboot, it returns once the guest is ready again.
func hasRebooted(ctx context.Context, r *Running, before string) (bool, error) {
	if r.inspect(ctx) == nil && r.now != provider.Running {
		return false, nil
	}
	if r.conn != nil {
		health, err := guest.BootHealth(ctx, r.conn)
		if err == nil && health.Shutdown == guest.NoShutdown {
			return false, nil
		}
		r.endingBoot = health.BootID
	}
	if err := logInAgain(ctx, r); err != nil {
		return false, err
	}
	now, err := guest.BootID(ctx, r.conn)
	return now != before, err
}

// checkLogin follows a step, over a connection from before it. It sees to it that the next login works.
func checkLogin(ctx context.Context, r *Running) error {
	key, err := guest.ReadKey(r.record.KeyPath())
	if err != nil {
		return err
	}
	public := state.PublicText(key.PublicKey())
	err = r.overShared(ctx, "checking the login", func(ctx context.Context, conn guest.Runner) error {
		health, err := guest.Checkup(ctx, conn, public)
		if err != nil {
			return err
		}
		r.Seen.Neighbours = append(r.Seen.Neighbours, health.Neighbours...)
		private := slices.DeleteFunc(health.HostKeys, func(key string) bool { return slices.Contains(r.record.Login.PublishedKeys, key) })
		if err := guest.PinMore(r.record.KnownHostsPath(), private...); err != nil {
			return err
		}
		if health.KeyUnlisted && isRefused(ctx, r) {
			r.task.Warnf("the step took devbox's key out of ~/.ssh/authorized_keys, so it is put back")
			if err := guest.SwapKey(ctx, conn, public, nil); err != nil {
				return err
			}
		}
		return followReboot(ctx, r, conn, health)
	})
	if errors.Is(err, guest.ErrLost) || r.endingBoot != "" {
		return logInAgain(ctx, r)
	}
	return err
}

func isRefused(ctx context.Context, r *Running) bool {
	conn, err := r.slot.Guests.Dial(ctx, guest.TargetOf(r.record), loginLimit)
	if err == nil {
		conn.Close()
	}
	return errors.Is(err, guest.ErrRefused)
}
