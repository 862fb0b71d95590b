package guest

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strings"
	"sync"

	"devbox/internal/ui"
)

// A guest's shell runs its start-up files before any command, and they may print. So a command first prints a mark.
const (
	startMark = "\x1edevbox\x1e"
	// printStart means the same in sh and in fish.
	printStart = `printf '\036devbox\036'; `
)

// output passes on what follows startMark.
type output struct {
	to io.Writer

	mu      sync.Mutex
	started bool
	before  []byte
}

func newOutput(to io.Writer) *output { return &output{to: cmp.Or(to, io.Discard)} }

func (o *output) Write(p []byte) (int, error) {
	if own := o.own(p); len(own) > 0 {
		if _, err := o.to.Write(own); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// own returns the part of p that is the command's.
func (o *output) own(p []byte) (own []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.started {
		return p
	}
	o.before, own, o.started = bytes.Cut(append(o.before, p...), []byte(startMark))
	o.before = o.before[max(0, len(o.before)-tailSize):]
	return own
}

func (o *output) hasStarted() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.started
}

// instead returns what the guest printed in place of starting the command.
func (o *output) instead() string {
	if o.hasStarted() {
		return ""
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.before)
}

// failure judges how a command ended. One that never started has failed, whatever its status.
func (o *output) failure(status int, stderr string) error {
	said := ui.LastLines(o.instead()+"\n"+stderr, 5)
	switch {
	case o.hasStarted() && status == 0:
		return nil
	case o.hasStarted():
		return &ExitError{Status: status, Stderr: said}
	case strings.Contains(said, "password has expired"):
		return fmt.Errorf("%w: its password has expired", ErrRefused)
	case status == 0:
		return ui.Errorf("the user's shell ends without running commands").WithDetail(said).
			WithHint("look for exit or exec in its start-up files, such as ~/.bashrc, and for ForceCommand in sshd's settings.")
	}
	return &ExitError{Status: status, Stderr: said}
}
