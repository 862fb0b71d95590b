package guest

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"devbox/templates"
)

// Job is a user's script. It gets what a login gets, and is over when it exits, whatever it leaves running.
// All of it travels on standard input, out of every process list.
type Job struct {
	Text string
	// Interpreter is shell text for the command that runs it.
	Interpreter string
	Args        []string
	Env         map[string]string
	Root, Agent bool
	// MayReboot also waits for a reboot that the script has put off with sleep.
	MayReboot bool
	// Output takes both streams.
	Output io.Writer
	// Windows is the script's form for a Windows guest.
	Windows *PowerShell
}

// start is the text that runs once the profile has, so that Env wins. It lies beside the script.
func (j Job) start() string {
	var b strings.Builder
	fmt.Fprintf(&b, "exec >&8 2>&8 8>&-\nunset DEVBOX_START\nset -- %s \"${0%%.start}\" %s\n", j.Interpreter, Words(j.Args...))
	for _, name := range slices.Sorted(maps.Keys(j.Env)) {
		fmt.Fprintf(&b, "export %s=%s\n", name, Quote(j.Env[name]))
	}
	return b.String() + "exec \"$@\"\n"
}

// Run gives an *ExitError for a status other than zero.
func (j Job) Run(ctx context.Context, r Runner) error {
	output := &jobOutput{to: j.Output, mark: []byte("\x1e" + rand.Text()), ended: make(chan struct{})}
	s := new(script).line(templates.Guest("environment")+templates.Guest("profile")+templates.Guest("job")).
		call("prepare_job", j.Text, j.start()).call("run_job")
	if j.MayReboot {
		s.call("await_sleepers")
	}
	s.call("end_job", string(output.mark))
	err := r.Run(ctx, Command{
		Root: j.Root, Agent: j.Agent, Stdin: strings.NewReader(s.whole()), Stdout: output, Done: output.ended, Windows: j.Windows,
	})
	switch status, ended := output.finish(); {
	case !ended:
		return err
	case status != 0:
		return &ExitError{Status: status}
	}
	return nil
}

// statusDigits follow the mark.
const statusDigits = 3

// jobOutput passes output on until the mark that ends it.
type jobOutput struct {
	to    io.Writer
	mark  []byte
	ended chan struct{}

	mu     sync.Mutex
	held   []byte // it may be the start of the mark
	status int
	over   bool
}

func (o *jobOutput) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.over {
		return len(p), nil
	}
	o.held = append(o.held, p...)
	at := bytes.Index(o.held, o.mark)
	if at < 0 {
		at = bytes.LastIndexByte(o.held, o.mark[0])
	}
	if at < 0 || !bytes.HasPrefix(o.held[at:], o.mark) && !bytes.HasPrefix(o.mark, o.held[at:]) {
		at = len(o.held)
	}
	_, err := o.to.Write(o.held[:at])
	o.held = o.held[at:]
	if end := len(o.mark) + statusDigits; len(o.held) >= end {
		o.status, _ = strconv.Atoi(string(o.held[len(o.mark):end]))
		o.over = true
		close(o.ended)
	}
	return len(p), err
}

// finish stops the output, and returns the script's status if that has arrived.
func (o *jobOutput) finish() (status int, ended bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	ended, o.over = o.over, true
	return o.status, ended
}
