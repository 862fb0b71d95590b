package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// commandLimit ends a command that hangs. The slowest takes a few minutes.
const commandLimit = 15 * time.Minute

// tool is a program, and the folder that it runs in.
type tool struct {
	b            *bench
	program, dir string
	// env beats the usual variables.
	env []string
}

func (b *bench) tool(program string) tool { return tool{b: b, program: program, dir: b.dir} }

// project makes a new folder with one file in it, for program to run in.
func (b *bench) project(program, file, text string) (tool, error) {
	// Vagrant names its domains after the folder, so each has its own name.
	dir, err := os.MkdirTemp(b.dir, "p")
	if err != nil {
		return tool{}, err
	}
	return tool{b: b, program: program, dir: dir}, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o644)
}

func (b *bench) devboxHome() string { return filepath.Join(b.dir, "devbox") }

// process is a started command. It writes to files, since a shared SSH connection would hold pipes open.
type process struct {
	cmd            *exec.Cmd
	cancel         context.CancelFunc
	stdout, stderr string // paths
}

func (t tool) start(args ...string) (*process, error) {
	stderr, err := os.CreateTemp(t.b.dir, "stderr")
	if err != nil {
		return nil, err
	}
	defer stderr.Close()
	stdout, err := os.CreateTemp(t.b.dir, "stdout")
	if err != nil {
		return nil, err
	}
	defer stdout.Close()
	p := &process{stdout: stdout.Name(), stderr: stderr.Name()}
	var ctx context.Context
	ctx, p.cancel = context.WithTimeout(t.b.ctx, commandLimit)
	p.cmd = exec.CommandContext(ctx, t.program, args...)
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = t.dir, stdout, stderr
	p.cmd.Cancel, p.cmd.WaitDelay = func() error { return p.cmd.Process.Signal(os.Interrupt) }, 10*time.Second
	p.cmd.Env = append(t.environment(), t.env...)
	if err := p.cmd.Start(); err != nil {
		p.cancel()
		return nil, err
	}
	return p, nil
}

func contents(path string) string {
	data, _ := os.ReadFile(path) // no file, no output
	return string(data)
}

func (p *process) output() string { return contents(p.stdout) + contents(p.stderr) }

// blame adds the command and all that it has printed to err.
func (p *process) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w\n%s", strings.Join(p.cmd.Args, " "), err, p.output())
}

// stop interrupts a command that would run for ever.
func (p *process) stop() {
	p.cancel()
	_ = p.cmd.Wait()
}

// peakBytes is the most resident memory that an ended process had.
func (p *process) peakBytes() float64 {
	return float64(p.cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) * 1024
}

// finish runs a command to its end.
func (t tool) finish(args ...string) (*process, error) {
	p, err := t.start(args...)
	if err != nil {
		return nil, err
	}
	defer p.cancel()
	return p, p.blame(p.cmd.Wait())
}

func (t tool) run(args ...string) error {
	_, err := t.finish(args...)
	return err
}

// step is run, for later.
func (t tool) step(args ...string) func() error { return func() error { return t.run(args...) } }

func (t tool) stdout(args ...string) (string, error) {
	p, err := t.finish(args...)
	if err != nil {
		return "", err
	}
	return contents(p.stdout), nil
}

// inOrder joins steps into one, which ends at the first failure.
func inOrder(steps ...func() error) func() error {
	return func() error {
		for _, step := range steps {
			if err := step(); err != nil {
				return err
			}
		}
		return nil
	}
}

// retry repeats try until it succeeds or the limit has passed, and returns its last error.
func (b *bench) retry(limit, pause time.Duration, try func() error) error {
	deadline := time.Now().Add(limit)
	for {
		if err := try(); err == nil || time.Now().After(deadline) || b.ctx.Err() != nil {
			return err
		}
		time.Sleep(pause)
	}
}

func (t tool) environment() []string {
	return append(os.Environ(),
		"LIBVIRT_DEFAULT_URI=qemu:///system", "DEVBOX_HOME="+t.b.devboxHome(),
		"VAGRANT_HOME="+filepath.Join(t.b.dir, "vagrant"), "VAGRANT_CHECKPOINT_DISABLE=1", "VAGRANT_DEFAULT_PROVIDER=libvirt")
}
