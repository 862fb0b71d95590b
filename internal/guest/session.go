package guest

import (
	"context"
	"errors"
	"os/exec"
	"syscall"
	"time"

	"devbox/internal/state"
	"devbox/internal/ui"
)

// signalLag is how much later than ssh this process may learn of a Ctrl-C that reached both.
const signalLag = 50 * time.Millisecond

// Attach returns an *ExitError with the command's status, or with 255 if ssh could not connect.
// A person's shell gets a login of its own, since that is when new groups take effect.
// So does a forwarded agent, which belongs to one login.
func (m master) Attach(ctx context.Context, s Session, u *ui.UI) error {
	ssh, err := FindOpenSSH()
	if err != nil {
		return err
	}
	m, leave := m.takeSeat(ctx)
	defer leave()
	options := []Option{{"ConnectTimeout", "30"}}
	if s.ForwardAgent {
		options = append(options, Option{"ForwardAgent", "yes"})
	} else if s.Command != "" || !s.Terminal {
		options = append(options, Option{"ControlPath", m.socket})
	}
	if s.Terminal {
		return Attach(exec.CommandContext(ctx, ssh, append(m.target.arguments(options, "-t"), s.onTerminal()...)...), u)
	}

	mark := "DEVBOX_COMMAND=" + state.NewID()
	arguments := m.target.arguments(options, "-T")
	if s.Command != "" {
		arguments = append(arguments, "export "+mark+"; "+s.Command)
	}
	err = Attach(exec.CommandContext(ctx, ssh, arguments...), u)
	if exit, ok := errors.AsType[*ExitError](err); ok && exit.Status == sshFailed {
		_ = Sleep(ctx, signalLag)
	}
	if err != nil && ctx.Err() != nil {
		endInterrupted(ctx, seat{m.socket}, mark)
	}
	return err
}

// onTerminal is the arguments for ssh. Ctrl-C goes to the guest there, and ssh reports any signal as its own failure.
// So an outer shell outlives the signal, and turns it into the usual status.
func (s Session) onTerminal() []string {
	if s.Command == "" {
		return nil
	}
	return []string{Command{Script: `trap : INT; "$SHELL" -c "$1"; exit`, Args: []string{s.Command}}.Line()}
}

// Attach runs a command, made with a context, on the user's streams. Its failure is an *ExitError.
func Attach(command *exec.Cmd, u *ui.UI) error {
	command.Stdin, command.Stdout, command.Stderr = u.In, u.Out, u.Err
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) } // so that it restores the terminal
	command.WaitDelay = time.Second
	err := command.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return &ExitError{Status: exit.ExitCode() & 0xff}
	}
	return err
}
