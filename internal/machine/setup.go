package machine

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"os"
	"syscall"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/ui"
)

// This file has the steps that bring a guest in line with its record, once it can be logged in to.

// flushed makes work last even if the plug is pulled next, so that it can be recorded as done.
func flushed(work func(context.Context, guest.Runner) error) func(context.Context, guest.Runner) error {
	return func(ctx context.Context, r guest.Runner) error {
		if err := work(ctx, r); err != nil {
			return err
		}
		return guest.Flush(ctx, r)
	}
}

func growRoot(ctx context.Context, r *Running) error {
	if !r.record.Todo.GrowRoot {
		return nil
	}
	err := r.overShared(ctx, "growing the root file system", flushed(guest.GrowRoot))
	if _, refused := errors.AsType[*guest.ExitError](err); refused {
		r.task.Warnf("the disk was resized, but you must grow its partition and file system yourself: %v", err)
	} else if err != nil {
		return err
	}
	r.record.Todo.GrowRoot = false
	return nil
}

// setupOf is what the guest should know of its surroundings now.
func setupOf(m *Machine) (guest.Setup, error) {
	r := m.record
	hosts, err := m.slot.Hosts(r)
	s := guest.Setup{User: r.Login.User, Hosts: hosts, Fenced: r.Spec.Fenced}
	if m.hv.Can.ReachWithoutNICs {
		for _, nic := range r.Spec.NICs {
			s.NICs = append(s.NICs, guest.Interface{NIC: nic, MAC: cmp.Or(r.Ancestor, r.Stamp).MAC(nic)})
		}
	}
	for _, mount := range r.Spec.Mounts {
		s.Mounts = append(s.Mounts, guest.ShareOf(mount))
		if s.Owner == 0 {
			s.Owner = ownerOf(mount.Host)
		}
	}
	return s, err
}

func ownerOf(path string) int {
	if info, err := os.Stat(path); err == nil {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			return int(stat.Uid)
		}
	}
	return 0
}

// applySetup tells the guest, if anything has changed. With an invalid Devfile nothing is known to have.
func applySetup(ctx context.Context, r *Running) error {
	s, err := setupOf(r.Machine)
	if err != nil || s.Digest() == r.record.Setup || r.slot.BrokenDevfile && r.record.Setup != "" {
		return err
	}
	if err := sendSetup(ctx, r, s); err != nil {
		return err
	}
	r.changed = true
	explainMounts(r.Machine, s.Owner)
	return nil
}

func sendSetup(ctx context.Context, r *Running, s guest.Setup) error {
	err := r.InGuest(ctx, "setting up names, interfaces and mounts", flushed(s.Apply))
	if errors.Is(err, guest.ErrNoMountDriver) {
		learnDrivers(ctx, r.slot, r.conn, r.record)
		return ui.Errorf("%w", err).WithHint("%s, and run `devbox reload %s`.", useTwoWay, r.slot.Name)
	}
	if err != nil {
		return err
	}
	if s.Owner != 0 { // the user's number may have changed
		r.Close()
		retireShared(ctx, r.Machine)
	}
	r.record.Setup = s.Digest()
	return r.record.Save()
}

func explainMounts(m *Machine, owner int) {
	if len(m.record.Spec.Mounts) == 0 {
		return
	}
	m.task.Warnf("a mount rules out warm starts, suspend, and snapshots while the machine runs")
	for _, mount := range m.record.Spec.Mounts {
		if uid := ownerOf(mount.Host); uid == 0 || uid != owner {
			m.task.Warnf("%s belongs to user %d, so the guest needs sudo to write there; chown it, or use type = \"two-way\"", mount.Host, uid)
		}
	}
}

// learnAddresses notes what DHCP gave the interfaces that devbox set up.
func learnAddresses(ctx context.Context, r *Running) error {
	if !r.hv.Can.ReachWithoutNICs {
		return nil // the provider has
	}
	leased := map[string]netip.Addr{}
	for i, nic := range r.record.Spec.NICs {
		if nic.Address.IsValid() || nic.Unconfigured {
			continue
		}
		err := r.InGuest(ctx, "waiting for DHCP on "+nic.Network, func(ctx context.Context, conn guest.Runner) (err error) {
			leased[nic.Network], err = guest.LeasedAddress(ctx, conn, guest.InterfaceName(i, nic))
			return err
		})
		if err != nil {
			return err
		}
	}
	r.record.Leased = leased
	return nil
}

// RefreshNamesIfRunning tells a running guest of neighbours that have come or gone. The caller holds the machine's lock.
// Any other guest learns at its next start.
func RefreshNamesIfRunning(ctx context.Context, s Slot) error {
	record, _ := s.Record()
	if record == nil || !record.WasReady || !record.Login.Secured || len(record.Spec.NICs) == 0 || record.Operation.Name != "" {
		return nil
	}
	m, err := s.connect(ctx, record)
	if err != nil {
		return err
	}
	setup, err := setupOf(m)
	if err != nil || setup.Digest() == record.Setup {
		return err
	}
	if err := m.inspect(ctx); err != nil || m.now != provider.Running {
		return err
	}
	if err := m.dial(ctx); err != nil {
		return err
	}
	r := &Running{Machine: m}
	defer r.Close()
	return RefreshNames(ctx, r)
}

// RefreshNames tells the guest of neighbours that have come or gone since it became ready.
func RefreshNames(ctx context.Context, r *Running) error {
	setup, err := setupOf(r.Machine)
	if err != nil || setup.Digest() == r.record.Setup || len(r.record.Spec.NICs) == 0 || r.record.Login.Disabled {
		return err
	}
	return sendSetup(ctx, r, setup)
}
