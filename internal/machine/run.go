package machine

import (
	"context"

	"devbox/internal/devfile"
	"devbox/internal/folder"
	"devbox/internal/guest"
	"devbox/internal/ui"
)

// FillFolders is SyncFolders for a new machine that is never synced again, and never saved as a checkpoint.
func (r *Running) FillFolders(ctx context.Context, folders []devfile.Folder) error {
	for _, s := range r.slot.syncs(r.record, folders, false) {
		err := r.overShared(ctx, "copying "+s.Guest, func(ctx context.Context, conn guest.Runner) error {
			result, err := s.Fill(ctx, conn)
			r.synced.counts(r.slot, s, result)
			r.synced.warnings(r.slot, s, result)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// GiveEnvironment makes a session's command start with these variables, each written as NAME=VALUE.
func (r *Running) GiveEnvironment(ctx context.Context, session *guest.Session, variables []string) error {
	return r.overShared(ctx, "sending the variables", func(ctx context.Context, conn guest.Runner) error {
		return session.SendEnvironment(ctx, conn, variables)
	})
}

// Collect brings a file or folder back from the guest, and says what it has left out.
func (r *Running) Collect(ctx context.Context, c folder.Collection) error {
	home := r.slot.Home
	c.Private = []string{home.Data, home.Cache, home.Config}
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
