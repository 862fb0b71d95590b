package machine

import (
	"context"
	"errors"
	"time"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// UnreachableError is a failure of `ssh` to connect, as opposed to a failure of the command.
type UnreachableError struct{ Err error }

func (e UnreachableError) Error() string { return e.Err.Error() }
func (e UnreachableError) Unwrap() error { return e.Err }

// SSH runs a session on the user's streams. A status other than zero gives a *guest.ExitError. Moved is as for Reach.
func SSH(ctx context.Context, s Slot, session guest.Session, u *ui.UI, moved func()) error {
	shared, err := sharedLogin(ctx, s, moved)
	if err == nil {
		err = session.SendEnvironment(ctx, shared)
	}
	if err != nil {
		return UnreachableError{err}
	}
	record, err := s.Record()
	if err != nil {
		return UnreachableError{err}
	}
	session.ForwardAgent = s.Settings.ForwardAgent
	attached, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go watchForPause(attached, s, shared, giveUp)
	err = withFolders(attached, s, record, shared, func() error { return shared.Attach(attached, session, u) })
	if paused, ok := errors.AsType[UnreachableError](context.Cause(attached)); ok {
		return paused
	}
	return err
}

// sharedLogin returns the login open, also to a guest that is still starting.
func sharedLogin(ctx context.Context, s Slot, moved func()) (guest.Shared, error) {
	record, err := s.Record()
	if err != nil {
		return nil, err
	}
	shared, err := s.Guests.Shared(record)
	if err != nil {
		return nil, err
	}
	if err := s.RequireFence(record.Spec); err != nil {
		return nil, err
	}
	// An open login shows that the guest is there, so the hypervisor is not asked.
	if record.Exists() && shared.Alive() && !lacksGateway(record) {
		warn(s.Task, unfinishedRestore(record))
		return shared, nil
	}
	r, err := s.Reach(ctx, moved)
	if err != nil {
		return nil, err
	}
	if shared, err := r.openShared(ctx); err == nil {
		return shared, nil
	}
	// devbox's own client waits out a reboot, and can tell what is wrong.
	defer r.Close()
	if err := outwaitBoot(ctx, r); err != nil {
		return nil, err
	}
	return r.openShared(ctx)
}

// outwaitBoot takes the machine's lock if that is free, to help the guest along.
func outwaitBoot(ctx context.Context, r *Running) error {
	if release, _ := r.slot.Project.MachineLock(r.slot.Name).Try(); release != nil {
		defer release()
		defer WatchReboots(ctx, r)()
	}
	_, err := r.login(ctx)
	return err
}

const (
	pauseCheckAfter = 5 * time.Second
	pauseCheckLimit = 10 * time.Second
)

// watchForPause ends a session that would hang: a login stays open when its guest is paused behind devbox's back.
func watchForPause(ctx context.Context, s Slot, shared guest.Shared, giveUp context.CancelCauseFunc) {
	if guest.Sleep(ctx, pauseCheckAfter) != nil {
		return
	}
	brief, cancel := context.WithTimeout(ctx, pauseCheckLimit)
	defer cancel()
	if err := shared.Run(brief, guest.Command{Script: ":"}); !errors.Is(err, context.DeadlineExceeded) {
		return
	}
	if m, err := s.Peek(ctx); err == nil && m.State() == provider.Suspended && m.record.Operation.Name != state.Pause {
		giveUp(UnreachableError{m.RequireRunning()})
	}
}
