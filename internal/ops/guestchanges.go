package ops

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"devbox/internal/machine"
	"devbox/internal/ui"
)

// AcceptFlag lets steps run what a guest has written, with no question.
const AcceptFlag = "accept-guest-changes"

// checkGuestChanges asks before a step runs, on this computer, a script or playbook that a guest has written.
func (q sequence) checkGuestChanges(ctx context.Context, s step) error {
	origins := machine.Origins(q.p.Home)
	written, err := origins.FromGuest(s.watcher.Programs(q.p.File.FilesRead()))
	if len(written) == 0 || err != nil {
		return err
	}
	var names []string
	for _, path := range written {
		if way, inside := below(q.p.File.Dir, path); inside {
			path = way
		}
		names = append(names, filepath.Clean(path))
	}
	files := ui.Printable(ui.List(names))
	if !q.options.Accept {
		question := fmt.Sprintf("A guest has changed %s, which step %q runs on this computer. Run it?", files, s.title)
		yes, err := q.task.Confirm(ctx, question)
		if err != nil && !errors.Is(err, ui.ErrNoTerminal) {
			return err
		}
		if !yes {
			return ui.Errorf("step %q is not run on this computer, since a guest has changed %s", s.title, files).
				WithHint("read the change, then accept it: run the command again in a terminal, or with --%s.", AcceptFlag)
		}
	}
	return origins.Accept(written)
}
