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
	"slices"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"devbox/internal/state"
)

// master is a connection that OpenSSH keeps open in the background. It implements Shared.
type master struct {
	target       Target
	socket, lock string
}

const (
	// masterIdle is how long an unused master stays open.
	masterIdle = "10m"
	// seatsPerMaster is half of the ten sessions that sshd allows a connection, since each may need a second to end it.
	seatsPerMaster = 5
	// sshFailed is the status with which OpenSSH reports a failure of its own.
	sshFailed = 255
)

// socketOf follows the stamp, so a rebuilt machine never meets the old one's connection.
func socketOf(m *state.Machine) (string, error) {
	dir, err := state.SocketDir()
	return filepath.Join(dir, m.Stamp.Project+"-"+m.Stamp.Machine), err
}

// ansibleSockets is a pattern for what AnsibleControlPath adds to the Shared login's socket.
const ansibleSockets = "-*"

// AnsibleControlPath is the ControlPath for Ansible's own connections, which end with the machine's Shared login.
func AnsibleControlPath(m *state.Machine) (string, error) {
	socket, err := socketOf(m)
	return socket + "-%r", err
}

// Shared implements Transport.
func (SSH) Shared(m *state.Machine) (Shared, error) {
	socket, err := socketOf(m)
	shared := master{TargetOf(m), socket, m.Path("ssh.lock")}
	if m.Login.WindowsShell != "" {
		return windowsMaster{shared}, err
	}
	return shared, err
}

func (m master) Alive() bool {
	conn, err := net.DialTimeout("unix", m.socket, time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func (m master) Open(ctx context.Context) error { return m.open(ctx) }

func (m master) open(ctx context.Context, more ...Option) error {
	if _, err := FindOpenSSH(); err != nil || m.Alive() {
		return err
	}
	// Of two that raced, the loser would linger as a connection that nobody can use or close.
	// And sshd drops some of many logins at once.
	lock := flock.New(m.lock)
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err == nil {
		defer func() { _ = lock.Unlock() }()
	}
	if m.Alive() {
		return nil
	}
	return m.start(ctx, more...)
}

// start leaves the master running, or returns OpenSSH's reason.
func (m master) start(ctx context.Context, more ...Option) error {
	// The master outlives this process, so it must hold none of its pipes.
	log, err := os.CreateTemp(filepath.Dir(m.socket), "log")
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	_ = os.Remove(log.Name())
	options := []Option{{"ControlMaster", "auto"}, {"ControlPath", m.socket}, {"ControlPersist", masterIdle}}
	command := exec.CommandContext(ctx, "ssh", m.target.arguments(slices.Concat(more, options, unattended), "-N", "-f")...)
	command.Stderr, command.Dir = log, "/"
	if err := command.Run(); err != nil {
		said, _ := io.ReadAll(io.NewSectionReader(log, 0, tailSize))
		return fmt.Errorf("ssh: %s", cmp.Or(reasonIn(string(said)), err.Error()))
	}
	return nil
}

// takeSeat returns a master that has room for one more session: this one, or else a further one.
// A seat is a lock on one byte of a file, so it is freed however its holder ends.
func (m master) takeSeat(ctx context.Context) (seated master, leave func()) {
	file, err := os.OpenFile(m.lock, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return m, func() {}
	}
	seat := unix.Flock_t{Type: unix.F_WRLCK, Len: 1}
	for errors.Is(unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &seat), unix.EAGAIN) {
		seat.Start++
	}
	if number := seat.Start / seatsPerMaster; number > 0 {
		m.socket += fmt.Sprint(".", number)
		// A guest with so many sessions is there, but busy. The session says so if there is no way in.
		_ = m.open(ctx, Option{"ConnectTimeout", "120"})
	}
	return m, func() { _ = file.Close() }
}

func (m master) Close(ctx context.Context) { m.control(ctx, "exit", "", ".*", ansibleSockets) }

func (m master) Retire(ctx context.Context) {
	m.control(ctx, "stop", "", ".*")
	if ctx.Err() == nil { // after an interruption EndAnsible needs them
		m.control(ctx, "stop", ansibleSockets)
	}
}

// control removes the sockets whose names end in one of the patterns, and gives their masters a last order.
func (m master) control(ctx context.Context, verb string, endings ...string) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var sockets []string
	for _, ending := range endings {
		found, _ := filepath.Glob(m.socket + ending)
		sockets = append(sockets, found...)
	}
	for _, socket := range sockets {
		_ = exec.CommandContext(ctx, "ssh", "-F", "/dev/null", "-S", socket, "-O", verb, "guest").Run()
		_ = os.Remove(socket)
	}
}

func (m master) Run(ctx context.Context, c Command) error {
	m, leave := m.takeSeat(ctx)
	defer leave()
	return seat{m.socket}.Run(ctx, c)
}

// seat is a Runner for the holder of a seat.
type seat struct{ socket string }

func (s seat) Run(ctx context.Context, c Command) error {
	var stderr tail
	line, stdout := c.prepare()
	// With no connection to share, the proxy fails, and ssh with it.
	arguments := []string{"-F", "/dev/null", "-S", s.socket, "-o", "ProxyCommand=false", "-T"}
	if c.Agent {
		arguments = append(arguments, "-A")
	}
	running, hangUp := context.WithCancel(ctx)
	defer hangUp()
	go func() {
		select {
		case <-c.Done:
			hangUp()
		case <-running.Done():
		}
	}()
	command := exec.CommandContext(running, "ssh", append(arguments, "guest", line)...)
	command.Stdout, command.Stderr, command.WaitDelay = stdout, cmp.Or[io.Writer](c.Stderr, &stderr), time.Second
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
	case running.Err() != nil:
		return nil
	case exited && exit.ExitCode() == sshFailed:
		return ErrLost
	case exited:
		return stdout.failure(exit.ExitCode(), stderr.all())
	case err == nil:
		return stdout.failure(0, stderr.all())
	}
	return err
}
