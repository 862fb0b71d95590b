package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"devbox/internal/devfile"
	"devbox/internal/generate"
	"devbox/internal/guest"
	"devbox/internal/machine"
	"devbox/internal/provision"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// Execution is the command line of exec.
type Execution struct {
	Argv []string
	// Dir is where the program runs, and Vars holds each --var as NAME=VALUE.
	Dir  string
	Vars []string
}

// ProjectVariable leads a stand-in to its project, from whatever folder it is called in.
const ProjectVariable = "DEVBOX_EXEC_PROJECT"

// Exec runs a program on this computer so that Ansible and OpenSSH in it reach the machines.
// A status other than zero gives a *guest.ExitError.
func Exec(ctx context.Context, p *workspace.Project, e Execution) error {
	if p.Faults != nil {
		return p.Faults
	}
	// Not in /tmp, from which some computers run nothing.
	parent := filepath.Join(p.Home.Data, "exec")
	// An outer exec's stand-ins would lead back here.
	path := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return filepath.Dir(dir) == parent })
	if err := cmp.Or(os.Setenv("PATH", strings.Join(path, ":")), os.MkdirAll(parent, 0o700)); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(parent, "")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	machines, err := generate.AnsibleMachines(p, p.Existing)
	if err != nil {
		return err
	}
	byHand := provision.ByHand{Machines: machines, Dir: e.Dir, Scratch: scratch, Task: p.UI.Task(p.File.Project)}
	program, arguments, env := e.Argv[0], e.Argv[1:], os.Environ()
	switch name := filepath.Base(program); {
	case slices.Contains(provision.AnsiblePrograms, name):
		arguments, env, err = byHand.Ansible(ctx, arguments)
	case name == "ssh":
		if arguments, err = byHand.SSH(ctx, arguments); err != nil {
			err = machine.UnreachableError{Err: err}
		}
	case name == "scp" || name == "sftp": // they do not look for ssh on PATH
		arguments = append([]string{"-S", filepath.Join(scratch, "ssh")}, arguments...)
	}
	if err != nil {
		return err
	}
	if err := writeStandIns(scratch, p.Program); err != nil {
		return err
	}
	command := exec.Command(program, arguments...)
	command.Dir, command.Stdin, command.Stdout, command.Stderr = e.Dir, p.UI.In, p.UI.Out, p.UI.Err
	command.Env = slices.Concat(env, []string{"PWD=" + e.Dir, "PATH=" + scratch + ":" + os.Getenv("PATH"), ProjectVariable + "=" + p.File.Dir})
	for _, pair := range e.Vars {
		command.Env = append(command.Env, devfile.VariablePrefix+pair)
	}
	return runInForeground(command)
}

// standIn is a script in the place of a program, which calls that through devbox exec.
// devbox's own calls of ssh, and Ansible's for a machine, name the real host and need no help.
const standIn = `#!/bin/sh
case " $* " in *" -F /dev/null "*HostName=*) exec %[2]s "$@" ;; esac
exec %[1]s exec -- %[2]s "$@"
`

func writeStandIns(dir, devbox string) error {
	for _, program := range append([]string{"ssh", "scp", "sftp"}, provision.AnsiblePrograms...) {
		path, err := exec.LookPath(program)
		if err != nil {
			continue
		}
		script := fmt.Sprintf(standIn, guest.Quote(devbox), guest.Quote(path))
		if err := os.WriteFile(filepath.Join(dir, program), []byte(script), 0o700); err != nil {
			return err
		}
	}
	return nil
}

// runInForeground leaves it to the program what Ctrl-C means, as a shell does, and passes other signals on.
func runInForeground(command *exec.Cmd) error {
	signals := make(chan os.Signal, 1)
	signal.Reset(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(signals)
	if err := command.Start(); err != nil {
		return ui.Errorf("%s cannot be run: %w", command.Args[0], errors.Unwrap(err)).
			WithHint("exec runs a program of this computer; `devbox ssh -- PROGRAM` runs one in a guest.")
	}
	ended := make(chan error)
	go func() { ended <- command.Wait() }()
	for {
		select {
		case received := <-signals:
			if received != syscall.SIGINT || !ui.HasTerminal() { // a terminal has told the program too
				_ = command.Process.Signal(received)
			}
		case err := <-ended:
			return exitOf(err)
		}
	}
}

func exitOf(err error) error {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return err
	}
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return &guest.ExitError{Status: 128 + int(status.Signal())}
	}
	return &guest.ExitError{Status: exit.ExitCode()}
}
