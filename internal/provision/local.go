package provision

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"devbox/internal/devfile"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// local is a shell script that runs on this computer.
type local struct{ script *shell }

func decodeLocal(b *devfile.Block) Step {
	if b.Has("privileged") {
		b.Faultf("privileged", "a local step runs as you, so it takes no privileged").WithHint("remove it, and call sudo where the script needs root.")
	}
	if b.Has("reboot") {
		b.Faultf("reboot", "a local step runs on your computer, so it takes no reboot").WithHint("to reboot a guest, use a shell step.")
	}
	script, _ := decodeShell(b).(*shell)
	return &local{script: script}
}

func (l *local) content(w io.Writer) error { return l.script.content(w) }

func (*local) Check() error { return nil }

func (l *local) Run(ctx context.Context, run Run) error {
	private, err := state.SocketDir()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(private, "local-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	// A script runs from its own file, so that it can find its neighbours, unless its line ends had to be changed.
	path := l.script.path
	if saved, err := os.ReadFile(path); err != nil || string(saved) != l.script.Text {
		path = filepath.Join(dir, "script")
		if err := os.WriteFile(path, []byte(l.script.Text), 0o600); err != nil {
			return err
		}
	}
	arguments := append([]string{"-c", "exec " + l.script.interpreter() + ` "$@"`, "sh", path}, l.script.Args...)
	command := exec.CommandContext(ctx, "/bin/sh", arguments...)
	command.Dir = run.Dir
	command.Env = command.Environ()
	for _, name := range slices.Sorted(maps.Keys(l.script.Env)) {
		command.Env = append(command.Env, name+"="+l.script.Env[name])
	}
	endWithChildren(command)
	output := run.Task.Output()
	defer func() { _ = output.Close() }()
	return runThroughFile(command, filepath.Join(dir, "output"), output)
}

// endWithChildren has a cancelled command take its children along. At a terminal, Ctrl-C does that, and the command
// must stay in the foreground so that sudo or ssh can ask for a password.
func endWithChildren(command *exec.Cmd) {
	command.WaitDelay = time.Second
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM} // if devbox is killed, the script goes no further
	if ui.HasTerminal() {
		command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
		return
	}
	command.SysProcAttr.Setpgid = true
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGTERM) }
}

// runThroughFile shows a command's output as it comes. A server that the command leaves behind would hold a pipe
// open, and die of it later; a file it can write to for as long as it lives.
func runThroughFile(command *exec.Cmd, path string, output io.Writer) error {
	written, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = written.Close() }()
	read, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = read.Close() }()
	show := func() error {
		info, err := read.Stat()
		if err != nil {
			return err
		}
		shown, _ := read.Seek(0, io.SeekCurrent)
		_, err = io.Copy(output, io.LimitReader(read, info.Size()-shown))
		return err
	}

	command.Stdout, command.Stderr = written, written
	if err := command.Start(); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- command.Wait() }()
	for tick := time.Tick(50 * time.Millisecond); ; {
		select {
		case err := <-done:
			return errors.Join(err, show())
		case <-tick:
			_ = show() // a failure shows again at the end
		}
	}
}
