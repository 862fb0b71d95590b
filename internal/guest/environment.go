package guest

import (
	"context"
	"strings"

	"devbox/internal/state"
)

// SendEnvironment makes the session start with its Env. That travels in a file, since it may be secret and a command
// line is public. The session removes the file first of all.
func (s *Session) SendEnvironment(ctx context.Context, r Runner) error {
	if len(s.Env) == 0 {
		return nil
	}
	file := `"$HOME/.devbox-environment-` + state.NewID() + `"` // for sh and for fish
	text := "rm -f " + file + "\nexport " + Words(s.Env...) + "\n"
	if err := r.Run(ctx, Command{Script: "umask 077; exec cat >" + file, Stdin: strings.NewReader(text)}); err != nil {
		return err
	}
	if s.Command == "" {
		s.Command = `exec "$SHELL" -l`
	}
	s.Command = ". " + file + " || exit 255; " + s.Command
	return nil
}
