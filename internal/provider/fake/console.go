package fake

import (
	"context"
	"time"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/ui"
)

// Banner is all that a guest prints on its console.
const Banner = "Linux version 6.1 (fake)\n"

func (h hypervisor) ConsoleLog(ctx context.Context, m provider.Machine) (string, error) {
	return Banner, h.onVM(ctx, "ConsoleLog", m, func(vm *VM) error {
		if !vm.Running {
			return provider.ErrNotRunning
		}
		return nil
	})
}

func (h hypervisor) AttachConsole(ctx context.Context, m provider.Machine, _ *ui.UI) error {
	return h.onVM(ctx, "AttachConsole", m)
}

// Traffic is a megabyte for each second.
func (h hypervisor) Traffic(ctx context.Context, m provider.Machine) (traffic guest.Traffic, err error) {
	err = h.onVM(ctx, "Traffic", m, func(*VM) error {
		if !h.world.Stalled {
			traffic.Read = time.Now().Unix() << 20
		}
		return nil
	})
	return traffic, err
}
