package guest

import (
	"context"
	"strings"
	"time"

	"devbox/internal/ui"
	"devbox/templates"
)

// scriptLimit bounds each of devbox's own scripts, on the slowest guest.
const scriptLimit = 10 * time.Minute

// script is calls to the shell functions in templates/guest.
type script struct {
	text    strings.Builder
	windows *PowerShell
}

func newScript(libraries ...string) *script {
	s := &script{}
	for _, name := range append([]string{"base"}, libraries...) {
		s.text.WriteString(templates.Guest(name))
	}
	return s
}

// call adds a command whose arguments are all plain text.
func (s *script) call(words ...string) *script { return s.line(Words(words...)) }

// line adds shell text.
func (s *script) line(text string) *script {
	s.text.WriteString(text + "\n")
	return s
}

func (s *script) String() string { return s.text.String() }

// whole is the script for a shell's standard input: none of it runs until all has arrived, and no command reads the rest.
func (s *script) whole() string { return "{\n" + s.String() + "} </dev/null\n" }

// output runs the script until ctx ends. It travels on standard input, so the keys in it reach no process list.
func (s *script) output(ctx context.Context, r Runner, root bool) (string, error) {
	var out tail
	err := r.Run(ctx, Command{Root: root, Stdin: strings.NewReader(s.whole()), Stdout: &out, Windows: s.windows})
	return out.all(), err
}

// run runs the script under scriptLimit. What names it in an error.
func (s *script) run(ctx context.Context, r Runner, root bool, what string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, scriptLimit, ui.Errorf("the guest did not finish within %s", scriptLimit))
	defer cancel()
	if _, err := s.output(ctx, r, root); err != nil {
		return ui.Errorf("%s: %w", what, err)
	}
	return nil
}

// home is shell text for a user's home folder. User names are checked to be plain words.
func home(user string) string { return "~" + user }
