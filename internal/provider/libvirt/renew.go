package libvirt

import (
	"context"

	lv "github.com/digitalocean/go-libvirt"

	"devbox/internal/provider"
)

// RenewEmulator implements provider.Renewer.
//
// QEMU translates a library's code anew for each address that a process has it at, and keeps all of that through a
// reset. A boot loader then copies its files over those pages byte by byte, and for each byte QEMU searches a list of
// many thousands of translations. A new process has none.
func (p *Provider) RenewEmulator(ctx context.Context, m provider.Machine) error {
	if m.DomainType != qemu || len(m.Spec.Mounts) > 0 { // a mount keeps the memory from being saved
		return nil
	}
	return p.onDefined(ctx, m, func(j *job, dom lv.Domain) error {
		if err := j.openPools(); err != nil {
			return err
		}
		before, err := j.forwarder(dom)
		if err != nil {
			return err
		}
		j.task.Debugf("moving the guest to a new QEMU, in which its boot loader is not slow")
		if err := j.lv.DomainManagedSave(dom, uint32(lv.DomainSaveRunning)); err != nil {
			return err
		}
		if err := j.boot(dom); err != nil {
			return err
		}
		for _, forward := range before.unclaimed {
			if _, err := before.add(forward, forward.Host); err != nil {
				return err
			}
		}
		return nil
	})
}
