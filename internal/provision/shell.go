package provision

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/lazy"
)

type shell struct {
	Text       string
	Inline     bool
	Args       []string
	Env        map[string]string
	Privileged bool
	Reboot     bool

	path string // of the script, if it is a file
}

var envName = lazy.Regexp(`^[A-Za-z_][A-Za-z0-9_]*$`)

const programHint = "to run a compiled program, copy it with a file provisioner and call it inline."

func decodeShell(b *devfile.Block) Step {
	s := &shell{
		Text: devfile.UnixText(b.Lines("inline")), Inline: b.Has("inline"),
		Args: b.Strings("args"), Env: b.StringMap("env"),
		Privileged: b.Bool("privileged", true), Reboot: b.Bool("reboot", false),
	}
	if strings.ContainsRune(s.Text, 0) {
		b.Faultf("inline", "inline is not text").WithHint(programHint)
	}
	if path := b.File("script"); path != "" {
		s.path = path
		data, err := os.ReadFile(path)
		if err != nil {
			b.Faultf("script", "script: %v", err)
		} else if s.Text, err = devfile.PlainText(data); err != nil {
			b.Faultf("script", "script: %v", err).WithHint(programHint)
		}
	}
	if !s.Reboot || s.Inline || b.Has("script") { // a step may do nothing but reboot
		oneOf(b, "inline", "script")
	}
	for name := range s.Env {
		if !envName().MatchString(name) {
			b.Faultf("env", "%q is not a valid name for an environment variable", name)
		}
	}
	return s
}

func (s *shell) content(w io.Writer) error { return json.NewEncoder(w).Encode(s) }

// interpreter is shell text for the command that runs the script. It is named,
// not left to the kernel, so that the script also runs where /tmp is noexec.
func (s *shell) interpreter() string {
	if first, _, _ := strings.Cut(s.Text, "\n"); strings.HasPrefix(first, "#!") {
		program, argument, _ := strings.Cut(strings.TrimSpace(first[2:]), " ")
		if argument = strings.TrimSpace(argument); argument != "" {
			return guest.Words(program, argument)
		}
		return guest.Quote(program)
	}
	command := `"$(command -v bash || echo sh)"`
	if s.Inline {
		command += " -e"
	}
	return command
}

func (s *shell) RunIn(ctx context.Context, g Guest) error {
	if g.Agent && os.Getenv("SSH_AUTH_SOCK") == "" {
		g.Task.Warnf("forward_agent is set, but this computer has no SSH agent: SSH_AUTH_SOCK is empty")
	}
	output := g.Task.Output()
	err := guest.Job{
		Text: s.Text, Interpreter: s.interpreter(), Args: s.Args, Env: s.Env,
		Root: s.Privileged, Agent: g.Agent, MayReboot: MayReboot(s), Output: output, Windows: s.onWindows(),
	}.Run(ctx, g)
	_ = output.Close()
	if err == nil && s.Reboot {
		return g.Reboot(ctx)
	}
	return err
}
