package machine

import (
	"context"
	"sync"
	"time"

	"devbox/internal/guest"
	"devbox/internal/provider"
)

// stallLimit is how long a rebooted guest's boot loader may be silent before its emulator is renewed.
const stallLimit = 4 * time.Second

// loaderWatch helps an emulated guest through its boot loader after a reboot. The caller holds the machine's lock.
type loaderWatch struct {
	renewer provider.Renewer // nil if the hypervisor needs none
	machine provider.Machine
	// startGateway follows, since the old one ends with its emulator.
	startGateway func(context.Context) error

	console string
	since   time.Time
	renewed bool
}

// see takes each reading of the console.
func (w *loaderWatch) see(ctx context.Context, console string) {
	if console != w.console {
		w.console, w.since, w.renewed = console, time.Now(), false
	}
	if w.renewer != nil && !w.renewed && time.Since(w.since) >= stallLimit && guest.IsBackInLoader(console) {
		w.renewed = true
		warn(w.machine.Task, w.renewer.RenewEmulator(context.WithoutCancel(ctx), w.machine))
		warn(w.machine.Task, w.startGateway(context.WithoutCancel(ctx)))
	}
}

// WatchReboots does that for guests that reboot while devbox waits for something else, until stop is called.
func WatchReboots(ctx context.Context, machines ...*Running) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var all sync.WaitGroup
	for _, r := range machines {
		if _, needed := r.hv.Provider.(provider.Renewer); needed {
			o := observerOf(r.Machine)
			all.Go(func() {
				for guest.Sleep(ctx, stallLimit) == nil {
					_, _ = o.Console(ctx) // whoever waits for the guest meets any failure
				}
			})
		}
	}
	return func() {
		cancel()
		all.Wait()
	}
}
