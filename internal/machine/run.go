package machine

import (
	"context"

	"devbox/internal/folder"
	"devbox/internal/guest"
	"devbox/internal/ui"
)

// Collect brings a file or folder back from the guest, and says what it has left out.
func Collect(ctx context.Context, r *Running, c folder.Collection) error {
	return r.overShared(ctx, "bringing back "+c.Name, func(ctx context.Context, conn guest.Runner) error {
		copied, err := r.slot.HostSide().Collect(ctx, conn, c)
		if err == nil {
			r.task.Sayf("brought back %s", ui.Printable(c.Name))
		}
		if len(copied.Replaced) > 0 {
			r.task.Sayf("the files that it has replaced are in %s", copied.ReplacedIn)
		}
		if len(copied.Kept) > 0 {
			r.task.Warnf("changed on this computer during the run, so left alone: %s", ui.Printable(ui.List(copied.Kept)))
		}
		if copied.RescuedTo != "" {
			r.task.Warnf("what the command wrote to those files is in %s", copied.RescuedTo)
		}
		if len(copied.LeftOut) > 0 {
			r.task.Warnf("left out, since no guest may write such a file or link: %s", ui.Printable(ui.List(copied.LeftOut)))
		}
		return err
	})
}
