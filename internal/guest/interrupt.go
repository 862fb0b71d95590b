package guest

import (
	"context"
	"errors"
	"time"
)

// Without a terminal, sshd leaves a command running when its client goes. So a command that may take long bears a
// mark, in its command line or its environment, by which it can be found and ended.

// endPatience fits in the time that devbox has left after a signal. A request that has arrived is carried out regardless.
const endPatience = 1200 * time.Millisecond

// EndMarked ends the commands that bear the mark, with all that they started, and waits until they are gone.
func EndMarked(ctx context.Context, r Runner, mark string) error {
	const what = "ending an interrupted command"
	s := newScript("interrupt").call("end_marked", mark).notOnWindows()
	err := s.run(ctx, r, true, what)
	if _, refused := errors.AsType[*ExitError](err); refused { // a user with no way to root started nothing as root
		return s.run(ctx, r, false, what)
	}
	return err
}

// endInterrupted is EndMarked for a context that has ended.
func endInterrupted(ctx context.Context, r Runner, mark string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endPatience)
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
