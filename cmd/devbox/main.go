// Devbox gives a developer real virtual machines from one file in their project.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"devbox/internal/cli"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/provider/libvirt"
	"devbox/internal/provider/proxmox"
	"devbox/internal/provider/vsphere"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// version is set by the Makefile.
var version = "dev"

// providers is the table of providers. The first is the default.
var providers = []provider.Kind{libvirt.Kind, proxmox.Kind, vsphere.Kind}

// grace is how long a command has to wind down after a signal. Every step can be cut short safely, so none needs longer.
const grace = 1500 * time.Millisecond

// sameSignal is how long a signal may take to arrive twice: timeout and sudo pass on one that has reached devbox too.
const sameSignal = 200 * time.Millisecond

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	done := make(chan int, 1)
	program := cli.Program{Version: version, FindHome: state.FindHome, Providers: providers, Guests: guest.SSH{}, UI: ui.New(os.Stdin, os.Stdout, os.Stderr)}
	program.Path, _ = os.Executable() // without it, only commands sync
	tidying := program.TimeToTidy(os.Args[1:])
	if tidying > 0 {
		// A reader that leaves early, such as head, would otherwise end the process at once.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	}
	go func() { done <- program.Run(ctx, os.Args[1:]) }()
	context.AfterFunc(ctx, func() {
		time.AfterFunc(sameSignal, stop) // a second signal ends the process at once
		time.Sleep(grace + tidying)
		done <- cli.ExitInterrupted
	})
	os.Exit(<-done)
}
