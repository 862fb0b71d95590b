package machine

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/ui"
)

// console returns a machine's serial port.
func (p *Project) console(ctx context.Context, selector string) (*vm, provider.Console, provider.State, error) {
	name, err := p.one(selector)
	if err != nil {
		return nil, nil, provider.Unknown, err
	}
	v := p.vm(name)
	now, err := v.inspect(ctx)
	if err == nil && now == provider.NotCreated {
		err = v.notCreated()
	}
	var console provider.Console
	if err == nil {
		console, err = capability[provider.Console](v, "show a console; use the cluster's own web interface")
	}
	return v, console, now, v.blame(err)
}

// Console attaches the user's terminal to the serial port.
func (p *Project) Console(ctx context.Context, selector string) error {
	v, console, now, err := p.console(ctx, selector)
	if err != nil {
		return err
	}
	if err := v.requireRunning(now); err != nil {
		return v.blame(err)
	}
	if !p.UI.Interactive() {
		return UsageError{ui.Errorf("the console needs a terminal").WithHint("`devbox logs` prints its output.")}
	}
	return console.AttachConsole(ctx, v.machine(), p.UI)
}

const followEvery = 500 * time.Millisecond

// Logs prints the console's output since the machine last started. With follow it goes on until the machine stops.
func (p *Project) Logs(ctx context.Context, selector string, follow bool) error {
	v, console, _, err := p.console(ctx, selector)
	if err != nil {
		return err
	}
	for shown := ""; ; {
		raw, err := console.ConsoleLog(ctx, v.machine())
		stopped := errors.Is(err, provider.ErrNotRunning)
		if err != nil && !stopped {
			return v.blame(err)
		}
		// If it no longer starts with what was shown, the log has begun anew.
		if _, err := io.WriteString(p.UI.Out, ui.Printable(strings.TrimPrefix(raw, shown))); err != nil || !follow || stopped {
			return err
		}
		shown = raw
		if err := guest.Sleep(ctx, followEvery); err != nil {
			return err
		}
	}
}
