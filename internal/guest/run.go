// Package guest does things in a guest over SSH: log in, wait for a boot, run
// scripts, and set up OpenSSH to do the same. Its scripts need only POSIX sh,
// tar, and sudo or doas.
package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"devbox/internal/ui"
)

// Command is a shell script to run in a guest.
type Command struct {
	// Script is POSIX sh text, under 64 KiB. It shows in the guest's process
	// list, as Args do. If it is empty, the shell reads its script from Stdin.
	Script         string
	Args           []string // $1 and on, word for word
	Root           bool     // through sudo or doas
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Agent forwards the user's SSH agent, to root too.
	Agent bool
	// Done, once closed, makes Run hang up and succeed. What the command has started runs on.
	Done <-chan struct{}
	// Windows takes the place of Script, Args, Root and Stdin in a Windows guest. Without it the command fails there.
	Windows *PowerShell

	// line, if set, is the whole command line, for a shell that is not POSIX.
	line string
	// marked is set by Marked. A signal would end only the process that bears the mark, and leave its children unmarked.
	marked bool
}

// ExitError is a command's failure.
type ExitError struct {
	Status int
	Stderr string // its last lines, if the command had no Stderr
}

func (e *ExitError) Error() string {
	if e.Stderr == "" {
		return fmt.Sprintf("exit status %d", e.Status)
	}
	return fmt.Sprintf("%s (exit status %d)", e.Stderr, e.Status)
}

// ErrLost means that the connection ended before the command did.
var ErrLost = errors.New("the SSH connection was lost")

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_@+:,./-]+$`)

// Quote makes one shell word of any text. Backslashes stand outside the
// quotes, so that a login shell of fish reads the same word as sh.
func Quote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + quoter.Replace(word) + "'"
}

var quoter = strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`)

// Words quotes each word, and joins them into a command line.
func Words(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = Quote(word)
	}
	return strings.Join(quoted, " ")
}

// asRoot runs its arguments as root.
const asRoot = `command -v sudo >/dev/null && exec sudo -n "$@"; command -v doas >/dev/null && exec doas -n "$@"; ` +
	`[ "$(id -u)" = 0 ] && exec "$@"; echo "the guest has neither sudo nor doas" >&2; exit 126`

const keepAgent = `set -- env "SSH_AUTH_SOCK=$SSH_AUTH_SOCK" "$@"; `

// Line is the command line that the guest's login shell is given.
func (c Command) Line() string {
	words := []string{"sh", "-c", c.Script, "sh"}
	if c.Script == "" {
		words = []string{"sh", "-s", "--"}
	}
	switch {
	case c.Root && c.Agent:
		words = append([]string{"sh", "-c", keepAgent + asRoot, "sh"}, words...)
	case c.Root:
		words = append([]string{"sh", "-c", asRoot, "sh"}, words...)
	}
	return "exec " + Words(append(words, c.Args...)...)
}

// prepare returns what to send to the guest, and where its output goes.
func (c Command) prepare() (line string, stdout *output) {
	stdout = newOutput(c.Stdout)
	if c.line != "" {
		stdout.started = true
		return c.line, stdout
	}
	return printStart + c.Line(), stdout
}

// Run implements Runner.
func (c *client) Run(ctx context.Context, command Command) error {
	var stderr tail
	line, stdout := command.prepare()
	done := make(chan error, 1)
	started := make(chan *ssh.Session, 1)
	go func() {
		session, err := c.ssh.NewSession()
		if err != nil {
			done <- err
			return
		}
		defer func() { _ = session.Close() }()
		session.Stdin, session.Stdout, session.Stderr = command.Stdin, stdout, command.Stderr
		if command.Stderr == nil {
			session.Stderr = &stderr
		}
		if command.Agent {
			c.forwardAgent(session)
		}
		started <- session
		done <- session.Run(line)
	}()
	select {
	case <-command.Done:
		_ = (<-started).Close()
		return nil
	case <-ctx.Done():
		select {
		case session := <-started:
			if !command.marked {
				_ = session.Signal(ssh.SIGTERM)
			}
			_ = session.Close()
		default:
		}
		return context.Cause(ctx)
	case err := <-done:
		if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
			return stdout.failure(exit.ExitStatus(), stderr.all())
		}
		if _, missing := errors.AsType[*ssh.ExitMissingError](err); missing || errors.Is(err, io.EOF) {
			return ErrLost
		}
		if err != nil && len(started) == 0 {
			return fmt.Errorf("%w: %w", ErrLost, err)
		}
		if err == nil {
			return stdout.failure(0, stderr.all())
		}
		return err
	}
}

// forwardAgent may be refused, as by OpenSSH. A command that needs the agent then says so itself.
func (c *client) forwardAgent(session *ssh.Session) {
	if socket := os.Getenv("SSH_AUTH_SOCK"); socket != "" {
		_ = agent.ForwardToRemote(c.ssh, socket) // it fails from the second time on
		_ = agent.RequestAgentForwarding(session)
	}
}

// tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
}

const tailSize = 64 << 10

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-tailSize):]
	return len(p), nil
}

func (t *tail) all() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.text)
}

func (t *tail) String() string { return ui.LastLines(t.all(), 5) }
