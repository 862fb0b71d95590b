package guest

import (
	"context"
	"strings"
)

// environmentFile is shell text, for sh and for fish.
const environmentFile = `"$HOME/.devbox-environment"`

// SendEnvironment makes the session's command start with these variables, each written as NAME=VALUE.
// They travel in a file, since they may be secret and a command line is public.
func (s *Session) SendEnvironment(ctx context.Context, r Runner, variables []string) error {
	text := "export " + Words(variables...) + "\n"
	err := r.Run(ctx, Command{Script: "umask 077; exec cat >" + environmentFile, Stdin: strings.NewReader(text)})
	if err == nil {
		s.Command = ". " + environmentFile + " || exit 255; " + s.Command
	}
	return err
}
