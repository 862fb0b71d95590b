package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"devbox/internal/lazy"
	"devbox/internal/state"
	"devbox/internal/ui"
	"devbox/templates"
)

// signalLag is how much later than ssh this process may learn of a Ctrl-C that reached both.
const signalLag = 50 * time.Millisecond

// Attach returns an *ExitError with the command's status, or with 255 if ssh could not connect.
// A person's shell gets a login of its own, since that is when new groups take effect.
// So do a forwarded agent and forwarded ports, which belong to one login.
func (m master) Attach(ctx context.Context, s Session, u *ui.UI) error {
	ssh, err := FindOpenSSH()
	if err != nil {
		return err
	}
	m, leave := m.takeSeat(ctx)
	defer leave()
	arguments := m.target.argumentsOver(m.socket, s.flags()...)
	if s.isPersonsShell() || s.ForwardAgent || len(s.Local)+len(s.Remote) > 0 {
		arguments = m.target.arguments(nil, s.flags()...)
	}
	if s.Command == "" {
		if s.Workdir != "" {
			arguments = append(arguments, s.shellInWorkdir())
		}
		return Attach(exec.CommandContext(ctx, ssh, arguments...), u)
	}

	s.Command = s.enterWorkdir() + s.Command
	mark := "devbox-command-" + state.NewID()
	err = attachCommand(ctx, exec.CommandContext(ctx, ssh, append(arguments, s.line(mark))...), u)
	if s.Terminal {
		return err // there sshd hangs up on the command
	}
	if exit, ok := errors.AsType[*ExitError](err); ok && exit.Status == sshFailed {
		_ = Sleep(ctx, signalLag)
	}
	if err != nil && ctx.Err() != nil {
		endInterrupted(ctx, seat{m.socket}, mark)
	}
	return err
}

func (s Session) isPersonsShell() bool { return s.Command == "" && s.Terminal }

// flags are the arguments of ssh that follow from the session.
func (s Session) flags() []string {
	flags := []string{"-o", "ConnectTimeout=30", "-o", "ExitOnForwardFailure=yes", "-T"}
	if s.Terminal {
		flags[len(flags)-1] = "-tt" // also when the input is no terminal
	}
	if s.ForwardAgent {
		flags = append(flags, "-A")
	}
	for _, forward := range s.Local {
		flags = append(flags, "-L", forward)
	}
	for _, forward := range s.Remote {
		flags = append(flags, "-R", forward)
	}
	return flags
}

// longCommand is the most text that a command line can hold three times, each of them escaped.
const longCommand = 8 << 10

// line runs the command as a login would. It means the same in sh and in fish.
func (s Session) line(mark string) string {
	// The outer shell bears the mark. It also outlives a Ctrl-C, and turns that into the usual status, since ssh would
	// report a signal as its own failure. The texts travel in the environment, where a `pkill -f` does not find them.
	text := printStart + s.Command
	anyShell := "exec " + Words("env", "DEVBOX_RUN="+templates.Guest("environment")+templates.Guest("profile")+"user_command",
		"DEVBOX_TEXT="+text, "DEVBOX_SHELL="+s.Shell, "sh", "-c", `eval "$DEVBOX_RUN"`, "sh", mark)
	if len(text) > longCommand {
		return anyShell
	}
	if s.Terminal || ownShell().MatchString(s.Command) || s.Shell != "" && s.Shell != "bash" {
		return s.lineForCsh(mark) + anyShell
	}
	// Each further shell would take an emulated guest as long as all the rest. So the bash that sshd starts does it all.
	// The command gets a subshell, so that bash is left to report a signal that ends it.
	return s.lineForCsh(mark) + "export DEVBOX_COMMAND=" + mark + `; test "$BASH" = /bin/bash -o "$BASH" = /usr/bin/bash || ` + anyShell + "; " +
		Words("eval", templates.Guest("environment")+templates.Guest("bash-profile")) + "; " +
		Words("set", "--", text) + "; " + Words("eval", `(eval "set --; $1"); exit`)
}

// ownShell finds a command that may signal its own shell: by its number, which in a subshell is the parent's, or by its text.
var ownShell = lazy.Regexp(`\$\{?\$|PPID|\b(?:pkill|pgrep|ps)\b`)

// lineForCsh comes first, since csh cannot read what follows. It runs the command there, with no profile.
// Only in csh does a backslash between double quotes stay as it is.
func (s Session) lineForCsh(mark string) string {
	var escaped strings.Builder
	for _, b := range []byte(s.Command) {
		if strings.IndexByte("\n!'\\", b) >= 0 {
			fmt.Fprintf(&escaped, `\0%03o`, b)
		} else {
			escaped.WriteByte(b)
		}
	}
	run := `printf "\036devbox\036"; ` + cmp.Or(s.Shell, `"$SHELL"`) + ` -c "$(printf %b "$1")"; exit`
	return `test "\\" = \\ || exec sh -c '` + run + `' ` + mark + ` '` + escaped.String() + "'\n"
}

// attachCommand is Attach for a command whose output follows that of the guest's start-up files.
func attachCommand(ctx context.Context, command *exec.Cmd, u *ui.UI) error {
	// A pipe of exec's own would be cut off soon after ssh ends, however slowly the user's side reads.
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	stdout, copied := newOutput(u.Out), make(chan error, 1)
	go func() {
		_, err := io.Copy(stdout, reader)
		_ = reader.Close()
		copied <- err
	}()
	command.Stdin, command.Stdout, command.Stderr = u.In, writer, u.Err
	err = runAttached(command)
	_ = writer.Close()
	select {
	case <-ctx.Done():
		return err
	case copyErr := <-copied:
		_, _ = io.WriteString(u.Err, stdout.instead())
		return cmp.Or(err, copyErr)
	}
}

// Attach runs a command, made with a context, on the user's streams. Its failure is an *ExitError.
func Attach(command *exec.Cmd, u *ui.UI) error {
	command.Stdin, command.Stdout, command.Stderr = u.In, u.Out, u.Err
	return runAttached(command)
}

func runAttached(command *exec.Cmd) error {
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) } // so that it restores the terminal
	command.WaitDelay = time.Second
	err := command.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return &ExitError{Status: exit.ExitCode() & 0xff}
	}
	return err
}
