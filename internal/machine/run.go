package machine

import (
	"context"

	"devbox/internal/folder"
	"devbox/internal/guest"
	"devbox/internal/ui"
)

// GiveEnvironment makes a session's command start with these variables, each written as NAME=VALUE.
func (r *Running) GiveEnvironment(ctx context.Context, session *guest.Session, variables []string) error {
	return r.overShared(ctx, "sending the variables", func(ctx context.Context, conn guest.Runner) error {
		return session.SendEnvironment(ctx, conn, variables)
	})
}

// Collect brings a file or folder back from the guest, and says what it has left out.
func (r *Running) Collect(ctx context.Context, c folder.Collection) error {
	return r.overShared(ctx, "bringing back "+c.Name, func(ctx context.Context, conn guest.Runner) error {
		leftOut, err := c.Run(ctx, conn)
		if err == nil {
			r.task.Sayf("brought back %s", ui.Printable(c.Name))
		}
		if len(leftOut) > 0 {
			r.task.Warnf("left out, since no guest may write such a file or link: %s", ui.Printable(ui.List(leftOut)))
		}
		return err
	})
}
