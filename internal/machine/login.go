package machine

import (
	"context"
	"errors"
	"time"

	"devbox/internal/guest"
	"devbox/internal/ui"
)

// loginLimit bounds a login to a guest that ought to be up already.
const loginLimit = 90 * time.Second

// login returns this command's connection to a guest that is ready.
func (v *vm) login(ctx context.Context) (conn *guest.Conn, err error) {
	if err := v.requireLogin(); err != nil {
		return nil, err
	}
	if v.conn == nil {
		v.conn, err = guest.Boot{Target: guest.TargetOf(v.record), Task: v.task, Timeout: min(loginLimit, v.bootTimeout())}.Await(ctx)
	}
	return v.conn, err
}

func (v *vm) requireLogin() error {
	switch {
	case v.record.Login.Disabled:
		return ui.Errorf("SSH is disabled for it")
	case !v.record.Login.Secured:
		return ui.Errorf("it has never been ready, so it has no login yet").WithHint("`devbox up %s` goes on waiting, and `devbox logs %[1]s` shows its console.", v.name)
	}
	return nil
}

// inGuest runs a step over this command's connection, and says so if it takes a while.
func (v *vm) inGuest(ctx context.Context, what string, step func(context.Context, guest.Runner) error) error {
	conn, err := v.login(ctx)
	if err != nil {
		return err
	}
	wait := v.task.Wait(what)
	defer wait.End()
	return step(ctx, conn)
}

// overShared is inGuest for a step that can be repeated. It uses the connection that
// stays open between commands, since a login takes longer than such a step often does.
func (v *vm) overShared(ctx context.Context, what string, step func(context.Context, guest.Runner) error) error {
	if v.conn != nil || v.requireLogin() != nil {
		return v.inGuest(ctx, what, step)
	}
	if shared, err := v.openShared(ctx); err == nil {
		wait := v.task.Wait(what)
		err = step(ctx, shared)
		if wait.End(); !errors.Is(err, guest.ErrLost) {
			return err
		}
	}
	return v.inGuest(ctx, what, step)
}

// openShared makes one attempt at the connection that stays open between commands.
func (v *vm) openShared(ctx context.Context) (guest.Shared, error) {
	shared, err := guest.SharedOf(v.record)
	if err != nil {
		return shared, err
	}
	wait := v.task.Wait("waiting for SSH")
	defer wait.End()
	return shared, shared.Open(ctx, guest.TargetOf(v.record))
}

// logOut closes this command's own login.
func (v *vm) logOut() {
	v.conn.Close()
	v.conn = nil
}

// hangUp closes every connection, before the guest forgets them.
func (v *vm) hangUp(ctx context.Context) {
	v.logOut()
	if shared, err := guest.SharedOf(v.record); err == nil {
		shared.Close(ctx)
	}
}
