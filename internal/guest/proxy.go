package guest

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// proxyPatience is added to a wait for the time that a proxy needs to log in.
const proxyPatience = 5 * time.Second

// CommandConn is a connection through a command's input and output, like OpenSSH's ProxyCommand.
type CommandConn struct {
	net.Conn
	command *exec.Cmd
	stderr  tail
	end     sync.Once
}

// DialCommand starts the command.
func DialCommand(argv []string) (*CommandConn, error) {
	// A socket pair, unlike pipes, gives deadlines and a Close that interrupts a read.
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "proxy"), os.NewFile(uintptr(fds[1]), "proxy")
	defer func() { _ = errors.Join(ours.Close(), theirs.Close()) }()
	c := &CommandConn{command: exec.Command(argv[0], argv[1:]...)}
	if c.Conn, err = net.FileConn(ours); err != nil {
		return nil, err
	}
	c.command.Stdin, c.command.Stdout, c.command.Stderr = theirs, theirs, &c.stderr
	c.command.WaitDelay = 100 * time.Millisecond // a ControlPersist master keeps stderr open
	if err := c.command.Start(); err != nil {
		_ = c.Conn.Close()
		return nil, err
	}
	return c, nil
}

// Close ends the command.
func (c *CommandConn) Close() error {
	err := c.Conn.Close()
	c.end.Do(func() {
		_ = c.command.Process.Kill()
		_ = c.command.Wait()
	})
	return err
}

// Stderr returns the command's last complaints.
func (c *CommandConn) Stderr() string { return c.stderr.String() }
