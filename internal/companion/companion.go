// Package companion starts, reaches and stops the process that keeps a running machine's folders live and forwards its
// ports. That is devbox itself: in the background, or as `devbox watch`. No file's safety depends on it.
package companion

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"devbox/internal/guest"
	"devbox/internal/state"
)

// Command is the hidden command that runs one. Its arguments are the project's id and the machine's name.
const Command = "companion"

// Place is where one machine's companion is found.
type Place struct {
	// Dir holds its socket and its log.
	Dir string
	// Alive is held by the process for as long as it runs.
	Alive state.Lock
	// Folders is held by whoever has the machine's folders open. A companion listens only while it does.
	Folders state.Lock
}

// Settings are what a companion is started with. The folders are not among them: it finds those stored.
type Settings struct {
	// Ports forwards what the guest listens on, but never from a Reserved port of this computer.
	Ports    bool
	Reserved []int
}

// Equal reports whether a companion with these settings does what one with the others would.
func (s Settings) Equal(other Settings) bool {
	return s.Ports == other.Ports && (!s.Ports || slices.Equal(s.Reserved, other.Reserved))
}

const (
	logName = "companion.log"
	poll    = 5 * time.Millisecond
	// startLimit is how long a command waits for a new companion, and stopLimit for one to end before it kills it.
	startLimit, stopLimit = 3 * time.Second, 3 * time.Second
)

// Log is the path of what a companion in the background has to say.
func (p Place) Log() string { return p.Dir + "/" + logName }

// Start runs a program as the companion, unless there is one. It returns once that listens, or should have.
func (p Place) Start(ctx context.Context, program, project, machine string, settings Settings) error {
	if p.Alive.Holder() != 0 {
		return nil
	}
	arguments := []string{Command, project, machine}
	if settings.Ports {
		arguments = append(arguments, "--ports")
		for _, port := range settings.Reserved {
			arguments = append(arguments, "--reserved", strconv.Itoa(port))
		}
	}
	command, err := StartDetached(program, arguments, p.Log())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	go func() {
		_ = command.Wait() // its log has the reason
		cancel()
	}()
	for guest.Sleep(ctx, poll) == nil {
		if conn, err := p.dial(); err == nil {
			return conn.Close()
		}
	}
	return nil
}

// StartDetached starts a process that outlives this one, and holds no terminal or pipe of it. It gets the files from number 3 on.
func StartDetached(program string, arguments []string, logPath string, files ...*os.File) (*exec.Cmd, error) {
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	keepFilesToSelf()
	command := exec.Command(program, arguments...)
	command.Stdout, command.Stderr, command.ExtraFiles, command.SysProcAttr = log, log, files, &syscall.SysProcAttr{Setsid: true}
	return command, command.Start()
}

// keepFilesToSelf passes on nothing that this process has inherited. A caller may wait for the end of such a pipe.
func keepFilesToSelf() {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
}

// Stop ends a companion in the background. A watch only lets go of the guest, until the machine's lock is free.
func (p Place) Stop(ctx context.Context) {
	pid := p.Alive.Holder()
	if pid <= 0 || pid == os.Getpid() {
		return
	}
	// The id may be one of another container.
	line, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline")
	if words := strings.Split(string(line), "\x00"); len(words) < 2 || words[1] != Command {
		brief, cancel := context.WithTimeout(ctx, stopLimit)
		defer cancel()
		_, _ = p.ask(brief, question{Verb: letGo}) // one that does not listen has let go
		return
	}
	_ = syscall.Kill(pid, syscall.SIGTERM)
	for start := time.Now(); p.Alive.Holder() == pid && guest.Sleep(ctx, poll) == nil; {
		if time.Since(start) > stopLimit {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		if time.Since(start) > 2*stopLimit {
			return
		}
	}
}
