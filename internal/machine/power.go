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

// Halt shuts the machine down. With force it pulls the plug.
func Halt(ctx context.Context, m *Machine, force bool) error {
	if m.State() == provider.Stopped {
		m.task.Sayf("already stopped")
		return nil
	}
	m.changed = true
	if err := forgetRest(m); err != nil {
		return err
	}
	if !force {
		if err := syncBeforeStop(ctx, m); err != nil {
			return err
		}
	}
	m.closeShared(ctx)
	var err error
	if force || m.isWarmingUp() {
		err = m.hv.Stop(ctx, m.value(), true)
	} else {
		err = shutDownOrForce(ctx, m)
	}
	if err != nil {
		return err
	}
	m.now = provider.Stopped
	m.task.Finish("stopped", "")
	m.record.Todo.SetClock, m.record.Todo.EndStep = false, false
	return m.record.Save()
}

func shutDownOrForce(ctx context.Context, m *Machine) error {
	// A suspended guest's memory holds writes that its disk has not seen.
	if err := powerOn(ctx, m); err != nil {
		return err
	}
	err := shutDown(ctx, m)
	if !errors.Is(err, errIgnored) {
		return err
	}
	// A guest that has been paused again did not ignore anything, and its writes are still in its memory.
	if err := m.inspect(ctx); err != nil {
		return err
	}
	if m.now == provider.OutOfSpace {
		return m.outOfSpace()
	}
	m.task.Warnf("the guest did not shut down within %s, so it is powered off", haltLimit)
	return m.hv.Stop(ctx, m.value(), true)
}

var errIgnored = errors.New("the guest did not shut down")

func shutDown(ctx context.Context, m *Machine) error {
	defer m.task.Wait("waiting for the guest to shut down").End()
	ctx, cancel := context.WithTimeoutCause(ctx, haltLimit, errIgnored)
	defer cancel()
	if m.record.Login.Secured {
		go powerOffInside(ctx, m.slot.Guests, guest.TargetOf(m.record))
	}
	err := m.hv.Stop(ctx, m.value(), false)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// powerOffInside is a second try, beside the power button.
func powerOffInside(ctx context.Context, guests guest.Transport, target guest.Target) {
	if guest.Sleep(ctx, askInsideAfter) != nil {
		return
	}
	if conn, err := guests.Dial(ctx, target, askInsideAfter); err == nil {
		defer conn.Close()
		_ = guest.PowerOff(ctx, conn)
	}
}

// Suspend saves the machine's memory and stops it. One that counts as suspended may be only paused, so it is saved too.
func Suspend(ctx context.Context, m *Machine) error {
	if m.State() == provider.Stopped {
		m.task.Sayf("already stopped")
		return nil
	}
	if m.isWarmingUp() {
		return neverReady(m.slot.Name)
	}
	if err := forgetRest(m); err != nil {
		return err
	}
	if err := syncBeforeStop(ctx, m); err != nil {
		return err
	}
	if err := saveMemory(ctx, m); err != nil {
		return err
	}
	m.task.Finish("suspended", "devbox resume "+m.slot.Name)
	return nil
}

func saveMemory(ctx context.Context, m *Machine) error {
	suspender, err := ability[provider.Suspender](m, "suspend a machine")
	if err != nil {
		return err
	}
	m.closeShared(ctx)
	m.record.Todo.SetClock = true
	if err := m.record.Save(); err != nil {
		return err
	}
	if err := suspender.Suspend(ctx, m.value()); err != nil {
		return err
	}
	m.now = provider.Suspended
	return nil
}

// Resume makes the machine ready, and says so.
func Resume(ctx context.Context, m *Machine) error {
	r, err := m.StartAsDeclared(ctx)
	if err != nil {
		return err
	}
	_, err = r.SyncFolders(ctx, false)
	warn(r.task, err) // the machine does run
	r.Close()
	r.Announce()
	return nil
}
