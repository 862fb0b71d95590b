package machine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Running is a machine that runs, and whose record says how to reach it. It logs in when first it needs to.
type Running struct {
	*Machine
	conn guest.Conn
	// packageJobsPaused means that the guest's own package updates cannot race a provisioner.
	packageJobsPaused bool
	// endingBoot is the id of a boot that is known to be shutting down.
	endingBoot string
	// rebootOwed means that a step has spoken of a reboot, which has not come yet.
	rebootOwed bool
	Seen       Seen
}

// Close ends this command's own login. The machine can still be used.
func (r *Running) Close() {
	if r.conn != nil {
		r.conn.Close()
		r.conn = nil
	}
}

// Announce prints the machine's last line.
func (r *Running) Announce() {
	next := "devbox ssh " + r.slot.Name
	if r.record.Login.Disabled || r.slot.Project.Run != nil {
		next = ""
	}
	if r.changed {
		r.task.Finish("ready", next)
	} else {
		r.task.Finish("already running", next)
	}
}

// Reach returns the machine if it runs and has a login, for a command that holds no lock and must not wait for one.
// Moved is called if the way to it has changed.
func (s Slot) Reach(ctx context.Context, moved func()) (*Running, error) {
	m, err := s.Peek(ctx)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(m.RequireRunning(), requireLogin(m.record)); err != nil {
		return nil, err
	}
	warn(s.Task, unfinishedRestore(m.record))
	before := *m.record
	if err := m.findAccess(ctx); errors.Is(err, provider.ErrPort) {
		s.Task.Warnf("%v", err)
	} else if err != nil {
		return nil, err
	}
	now := m.record
	if now.Login.Host != before.Login.Host || now.Login.Port != before.Login.Port || !maps.Equal(now.HostPorts, before.HostPorts) {
		if err := s.noteMove(ctx, now, moved); err != nil {
			return nil, err
		}
	}
	return &Running{Machine: m}, nil
}

// tryLock takes the machine's lock if it is free. If it is not, release is nil.
func (s Slot) tryLock(ctx context.Context) (release func(), err error) {
	leave, err := s.Project.Lock().Share(ctx, s.Task)
	if err != nil {
		return nil, err
	}
	unlock, err := s.Project.MachineLock(s.Name).Try()
	if unlock == nil {
		leave()
		return nil, err
	}
	return func() {
		unlock()
		leave()
	}, nil
}

// noteMove saves where the machine is now reached, unless another command holds it and will do so itself.
func (s Slot) noteMove(ctx context.Context, reached *state.Machine, moved func()) error {
	release, err := s.tryLock(ctx)
	if release == nil {
		return err
	}
	defer release()
	current, _ := s.Record()
	if current == nil || current.Stamp != reached.Stamp {
		return nil
	}
	current.Login, current.HostPorts, current.Leased = reached.Login, reached.HostPorts, reached.Leased
	if err := current.Save(); err != nil {
		return err
	}
	moved()
	return nil
}

func requireLogin(r *state.Machine) error {
	switch {
	case r.Login.Disabled:
		return ui.Errorf("SSH is disabled for it")
	case !r.Login.Secured:
		return neverReady(r.Name)
	}
	return nil
}

// loginLimit bounds a login to a guest that ought to be up already.
const loginLimit = 90 * time.Second

// login returns this command's own connection.
func (r *Running) login(ctx context.Context) (guest.Conn, error) {
	if r.conn != nil {
		return r.conn, nil
	}
	if err := requireLogin(r.record); err != nil {
		return nil, err
	}
	limit := min(loginLimit, cmp.Or(r.slot.Settings.BootTimeout, loginLimit))
	var err error
	boot := guest.Boot{Transport: r.slot.Guests, Target: guest.TargetOf(r.record), Task: r.task, Timeout: limit, Booted: true}
	r.conn, err = boot.Await(ctx)
	return r.conn, err
}

// InGuest does work over this command's own connection, and says what it is doing if that takes a while.
func (r *Running) InGuest(ctx context.Context, what string, work func(context.Context, guest.Runner) error) error {
	conn, err := r.login(ctx)
	if err != nil {
		return err
	}
	defer r.task.Wait(what).End()
	return work(ctx, conn)
}

// overShared is InGuest for work that can be repeated. It saves a login by using the shared one.
func (r *Running) overShared(ctx context.Context, what string, work func(context.Context, guest.Runner) error) error {
	if r.conn != nil || requireLogin(r.record) != nil {
		return r.InGuest(ctx, what, work)
	}
	if shared, err := r.openShared(ctx); err == nil {
		wait := r.task.Wait(what)
		err = work(ctx, shared)
		wait.End()
		if !errors.Is(err, guest.ErrLost) {
			return err
		}
	}
	return r.InGuest(ctx, what, work)
}

// openShared makes one attempt at the login that stays open between commands.
func (r *Running) openShared(ctx context.Context) (guest.Shared, error) {
	shared, err := r.slot.Guests.Shared(r.record)
	if err != nil {
		return nil, err
	}
	defer r.task.Wait("waiting for SSH").End()
	return shared, shared.Open(ctx)
}

// closeShared ends the logins that outlast a command, before the guest forgets them.
func (m *Machine) closeShared(ctx context.Context) {
	stopCompanion(ctx, m)
	if shared, err := m.slot.Guests.Shared(m.record); err == nil {
		shared.Close(ctx)
	}
}

// retireShared makes later commands log in anew, and lets those that are running finish.
func retireShared(ctx context.Context, m *Machine) {
	if shared, err := m.slot.Guests.Shared(m.record); err == nil {
		shared.Retire(ctx)
	}
}
