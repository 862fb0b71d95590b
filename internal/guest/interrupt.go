package guest

import (
	"context"
	"errors"
	"path/filepath"
	"time"
)

// Without a terminal, sshd leaves a command running when its client goes. So a command that may take long bears a
// mark, in its command line or its environment, by which it can be found and ended.

// endPatience fits in the time that devbox has left after a signal. A request that has arrived is carried out regardless.
const endPatience = 1200 * time.Millisecond

// EndMarked ends the commands that bear the mark, with all that they started, and waits until they are gone.
func EndMarked(ctx context.Context, r Runner, mark string) error {
	return end(ctx, r, "end_marked", mark)
}

// EndAnsible implements Shared. Ansible's commands can bear no mark, so they are known by their connection.
func (m master) EndAnsible(ctx context.Context) error {
	sockets, _ := filepath.Glob(m.socket + ansibleSockets)
	var errs []error
	for _, socket := range sockets {
		if err := end(ctx, seat{socket}, "end_siblings"); !errors.Is(err, ErrLost) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// EndAnsible has nothing to do, since Windows ends a command when its session ends.
func (windowsMaster) EndAnsible(context.Context) error { return nil }

// end makes a call to interrupt.sh.
func end(ctx context.Context, r Runner, call ...string) error {
	const what = "ending an interrupted command"
	s := newScript("interrupt").call(call...).notOnWindows()
	err := s.run(ctx, r, true, what)
	if _, refused := errors.AsType[*ExitError](err); refused { // a user with no way to root started nothing as root
		return s.run(ctx, r, false, what)
	}
	return err
}

// TimeToEnd follows a context that has ended, for as long as it may take to end its commands.
func TimeToEnd(ended context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ended), endPatience)
}

// endInterrupted is EndMarked for a context that has ended.
func endInterrupted(ctx context.Context, r Runner, mark string) {
	ctx, cancel := TimeToEnd(ctx)
	defer cancel()
	_ = EndMarked(ctx, r, mark)
}

// Marked is a Runner whose scripts on standard input bear a mark, and end in the guest when their context does.
type Marked struct {
	Runner Runner
	Mark   string
}

// Run implements Runner.
func (m Marked) Run(ctx context.Context, c Command) error {
	if c.Script != "" || len(c.Args) > 0 || ctx.Err() != nil {
		return m.Runner.Run(ctx, c)
	}
	c.Args, c.marked = []string{m.Mark}, true
	// The command stays connected while it is being ended, so that what it prints then is seen.
	running, hangUp := context.WithCancelCause(context.WithoutCancel(ctx))
	defer hangUp(nil)
	defer context.AfterFunc(ctx, func() {
		endInterrupted(ctx, m.Runner, m.Mark)
		hangUp(context.Cause(ctx))
	})()
	err := m.Runner.Run(running, c)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
