package provision

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/guest"
)

type shell struct {
	Text       string
	Inline     bool
	Args       []string
	Env        map[string]string
	Privileged bool
	Reboot     bool
}

var envName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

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
		if !envName.MatchString(name) {
			b.Faultf("env", "%q is not a valid name for an environment variable", name)
		}
	}
	return s
}

func (s *shell) content(w io.Writer) error {
	recorded := *s
	if !strings.Contains(s.Text, "\n") {
		recorded.Text = strings.ReplaceAll(s.Text, "\r", "\n") // as in the digests that machines already hold
	}
	return json.NewEncoder(w).Encode(recorded)
}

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

// wrapper carries the script, its arguments and its environment on standard input, out of every process list.
func (s *shell) wrapper() string {
	var b strings.Builder
	fmt.Fprintf(&b, "{\nset -e\nfile=$(mktemp)\ntrap 'rm -f \"$file\"' EXIT\nprintf %%s %s >\"$file\"\n", guest.Quote(s.Text))
	fmt.Fprintf(&b, "(\nset -- %s \"$file\" %s\n", s.interpreter(), guest.Words(s.Args...))
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		fmt.Fprintf(&b, "export %s=%s\n", name, guest.Quote(s.Env[name]))
	}
	b.WriteString("exec \"$@\"\n)\n} </dev/null 2>&1\n")
	return b.String()
}

func (s *shell) RunIn(ctx context.Context, g Guest) error {
	output := g.Task.Output()
	err := g.Run(ctx, guest.Command{Root: s.Privileged, Stdin: strings.NewReader(s.wrapper()), Stdout: output, Stderr: output})
	_ = output.Close()
	if err == nil && s.Reboot {
		return g.Reboot(ctx)
	}
	return err
}
