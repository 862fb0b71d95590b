package machine

import (
	"context"
	"errors"
	"time"

	"devbox/internal/guest"
	"devbox/internal/provider"
)

const (
	// haltLimit outlasts the 90 seconds that systemd gives a service to stop.
	haltLimit = 2 * time.Minute
	// askInsideAfter is when a guest is taken to have no one listening for the power button.
	askInsideAfter = 15 * time.Second
)

// Halt shuts machines down. With force it pulls the plug.
func (p *Project) Halt(ctx context.Context, selectors []string, force bool) error {
	return p.changeEach(ctx, selectors, func(v *vm, ctx context.Context) error { return v.halt(ctx, force) })
}

func (v *vm) halt(ctx context.Context, force bool) error {
	now, err := v.recover(ctx)
	if err != nil || v.idle(now, provider.Stopped) {
		return err
	}
	v.changed = true
	v.hangUp(ctx)
	if !force {
		// A suspended guest's memory holds writes that its disk has not seen.
		if err := v.start(ctx, now); err != nil {
			return err
		}
		if err = v.shutDown(ctx); errors.Is(err, errIgnored) {
			v.task.Warnf("the guest did not shut down within %s, so the plug is pulled", haltLimit)
			force = true
		}
	}
	if force {
		err = v.hv.Stop(ctx, v.machine(), true)
	}
	if err != nil {
		return err
	}
	v.task.Finish("stopped", "")
	v.record.Unfinished.Clock, v.record.Unfinished.Restart = false, false
	return v.record.Save()
}

// idle says so, and returns true, if the machine is not created or already in one of these states.
func (v *vm) idle(now provider.State, done ...provider.State) bool {
	if now == provider.NotCreated {
		v.task.Sayf("not created")
		return true
	}
	for _, state := range done {
		if now == state {
			v.task.Sayf("already %s", now)
			return true
		}
	}
	return false
}

var errIgnored = errors.New("the guest did not shut down")

func (v *vm) shutDown(ctx context.Context) error {
	wait := v.task.Wait("waiting for the guest to shut down")
	defer wait.End()
	ctx, cancel := context.WithTimeoutCause(ctx, haltLimit, errIgnored)
	defer cancel()
	if target := guest.TargetOf(v.record); v.record.Login.Secured {
		go func() {
			if guest.Sleep(ctx, askInsideAfter) != nil {
				return
			}
			if conn, err := guest.Dial(ctx, target, askInsideAfter); err == nil {
				defer conn.Close()
				_ = guest.PowerOff(ctx, conn) // a second try, beside the one that counts
			}
		}()
	}
	err := v.hv.Stop(ctx, v.machine(), false)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// Suspend saves machines' memory and stops them.
func (p *Project) Suspend(ctx context.Context, selectors []string) error {
	return p.changeEach(ctx, selectors, func(v *vm, ctx context.Context) error {
		now, err := v.recover(ctx)
		if err != nil || v.idle(now, provider.Stopped) {
			return err
		}
		// Also when it is suspended already: it may be only paused, or still being saved.
		if err := v.suspend(ctx); err != nil {
			return err
		}
		v.task.Finish("suspended", "devbox resume "+v.name)
		return nil
	})
}

func (v *vm) suspend(ctx context.Context) error {
	suspender, err := capability[provider.Suspender](v, "suspend a machine")
	if err != nil {
		return err
	}
	v.hangUp(ctx)
	v.record.Unfinished.Clock = true
	if err := v.record.Save(); err != nil {
		return err
	}
	return suspender.Suspend(ctx, v.machine())
}

// Resume wakes suspended machines, and boots stopped ones that are named. It runs no provisioner.
func (p *Project) Resume(ctx context.Context, selectors []string) error {
	return p.changeEach(ctx, selectors, func(v *vm, ctx context.Context) error {
		now, err := v.recover(ctx)
		if err != nil || v.idle(now) {
			return err
		}
		if now == provider.Stopped && len(selectors) == 0 {
			v.task.Sayf("stopped, not suspended; `devbox up %s` starts it", v.name)
			return nil
		}
		return v.wake(ctx, now)
	})
}

// wake makes an existing machine ready, and says so.
func (v *vm) wake(ctx context.Context, now provider.State) error {
	if err := v.start(ctx, now); err != nil {
		return err
	}
	if err := v.becomeReady(ctx); err != nil {
		return err
	}
	v.finish()
	return nil
}
