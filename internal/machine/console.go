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

func consoleOf(m *Machine) (provider.Console, error) {
	return ability[provider.Console](m, "show a console's log; use the cluster's own web interface")
}

// AttachConsole joins the user's terminal to the serial port.
func AttachConsole(ctx context.Context, m *Machine, u *ui.UI) error {
	terminal, err := ability[provider.Terminal](m, "attach a console; use the cluster's own web interface")
	if err != nil {
		return err
	}
	return terminal.AttachConsole(ctx, m.value(), u)
}

const followEvery = 500 * time.Millisecond

// Logs prints the console's output since the machine last started. With follow it goes on until the machine stops.
func Logs(ctx context.Context, s Slot, w io.Writer, follow bool) error {
	m, err := s.load(ctx)
	if err != nil {
		return err
	}
	// Unlike Peek, this accepts a machine that is still being created.
	if err := m.inspect(ctx); err != nil {
		return err
	}
	if m.isGone() {
		return s.notCreated()
	}
	console, err := consoleOf(m)
	if err != nil {
		return err
	}
	for shown := ""; ; {
		text, err := console.ConsoleLog(ctx, m.value())
		stopped := errors.Is(err, provider.ErrNotRunning)
		if err != nil && !stopped {
			return err
		}
		// If it no longer starts with what was shown, the log has begun anew.
		if _, err := io.WriteString(w, ui.Printable(strings.TrimPrefix(text, shown))); err != nil || !follow || stopped {
			return err
		}
		shown = text
		if err := guest.Sleep(ctx, followEvery); err != nil {
			return err
		}
	}
}

// observerOf returns nil if the hypervisor shows no console. It works on a copy, since the record changes during a boot.
func observerOf(m *Machine) guest.Observer {
	console, err := consoleOf(m)
	if err != nil {
		return nil
	}
	record := *m.record
	copied := Machine{slot: m.slot, task: m.task, record: &record}
	renewer, _ := console.(provider.Renewer)
	return observer{console, copied.value(), &loaderWatch{renewer: renewer, machine: copied.value(), startGateway: gatewayStarter(m)}}
}

// consoleText is empty if the hypervisor shows no console.
func consoleText(ctx context.Context, m *Machine) (string, error) {
	if o := observerOf(m); o != nil {
		return o.Console(ctx)
	}
	return "", nil
}

type observer struct {
	console provider.Console
	machine provider.Machine
	loader  *loaderWatch
}

func (o observer) Console(ctx context.Context) (string, error) {
	text, err := o.console.ConsoleLog(ctx, o.machine)
	if err == nil {
		o.loader.see(ctx, text)
	}
	return text, err
}

func (o observer) Traffic(ctx context.Context) (guest.Traffic, error) {
	return o.console.Traffic(ctx, o.machine)
}
