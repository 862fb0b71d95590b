package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"devbox/internal/state"
	"devbox/internal/ui"
)

// Shared is the connection that OpenSSH keeps open between commands for one machine.
type Shared struct{ socket, lock string }

// sharedIdle is how long an unused shared connection stays open.
const sharedIdle = "10m"

// SharedOf names the machine's shared connection. A rebuilt machine has a new stamp, and so never meets the old one.
func SharedOf(m *state.Machine) (Shared, error) {
	dir, err := state.SocketDir()
	return Shared{filepath.Join(dir, m.Stamp.Project+"-"+m.Stamp.Machine), m.Path("ssh.lock")}, err
}

// AnsiblePath is the ControlPath for Ansible's own connections, which Close ends too.
func (s Shared) AnsiblePath() string { return s.socket + "-%r" }

// Alive reports whether the connection is open.
func (s Shared) Alive() bool {
	conn, err := net.DialTimeout("unix", s.socket, time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// Open logs in and leaves the connection open in the background.
func (s Shared) Open(ctx context.Context, t Target) error {
	ssh, err := FindOpenSSH()
	if err != nil {
		return err
	}
	// Of two that raced, the loser would linger as a connection that nobody can use or close.
	lock := flock.New(s.lock)
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err == nil {
		defer func() { _ = lock.Unlock() }()
	}
	if s.Alive() {
		return nil
	}
	// The master outlives this process, so it must hold none of its pipes.
	log, err := os.CreateTemp(filepath.Dir(s.socket), "log")
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	_ = os.Remove(log.Name())
	command := exec.CommandContext(ctx, ssh, t.arguments([]Option{
		{"ControlMaster", "auto"}, {"ControlPath", s.socket}, {"ControlPersist", sharedIdle},
		{"ConnectTimeout", "10"}, {"BatchMode", "yes"},
	}, "-N", "-f")...)
	command.Stderr, command.Dir = log, "/"
	if err := command.Run(); err != nil {
		said, _ := io.ReadAll(io.NewSectionReader(log, 0, tailSize))
		return fmt.Errorf("ssh: %s (%w)", ui.LastLines(string(said), 1), err)
	}
	return nil
}

// Close ends the machine's shared connections, and the commands on them. Do it
// whenever the guest is about to forget them, or its answer to a login changes.
func (s Shared) Close(ctx context.Context) { s.control(ctx, "exit") }

// Retire lets the commands on the shared connections finish, and makes later ones log in anew.
func (s Shared) Retire(ctx context.Context) { s.control(ctx, "stop") }

func (s Shared) control(ctx context.Context, verb string) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	sockets, _ := filepath.Glob(s.socket + "*")
	for _, socket := range sockets {
		_ = exec.CommandContext(ctx, "ssh", "-F", "/dev/null", "-S", socket, "-O", verb, "guest").Run()
		_ = os.Remove(socket)
	}
}

// sshFailed is the status with which OpenSSH reports a fault of its own.
const sshFailed = 255

// Run implements Runner over the open connection.
func (s Shared) Run(ctx context.Context, c Command) error {
	var stderr tail
	// With no connection to share, the proxy fails, and ssh with it.
	command := exec.CommandContext(ctx, "ssh", "-F", "/dev/null", "-S", s.socket, "-o", "ProxyCommand=false", "-T", "guest", c.Line())
	command.Stdout, command.Stderr, command.WaitDelay = c.Stdout, cmp.Or[io.Writer](c.Stderr, &stderr), time.Second
	if c.Stdin != nil {
		// Given to exec as it is, an input that stays open would keep Run from returning.
		input, err := command.StdinPipe()
		if err != nil {
			return err
		}
		go func() {
			_, _ = io.Copy(input, c.Stdin)
			_ = input.Close()
		}()
	}
	err := command.Run()
	switch exit, exited := errors.AsType[*exec.ExitError](err); {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case exited && exit.ExitCode() == sshFailed:
		return ErrLost
	case exited:
		return &ExitError{Status: exit.ExitCode(), Stderr: stderr.String()}
	}
	return err
}
