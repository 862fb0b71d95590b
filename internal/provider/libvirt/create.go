package libvirt

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"devbox/internal/box"
	"devbox/internal/cloudinit"
	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Check implements provider.Provider.
func (p *Provider) Check(ctx context.Context, m *provider.Machine, bp *provider.Blueprint) error {
	if !p.uri.remote() { // a remote host's ports show only when QEMU binds them
		var faults []error
		for _, port := range bp.Config.Ports {
			faults = append(faults, checkPortFree(port))
		}
		if err := ui.Join(faults...); err != nil {
			return err
		}
	}
	return p.work(ctx, m, func(j *job) error {
		if p.awaitsLogin {
			j.task.Warnf("%s; until then new machines go to the session daemon, and they stay there", loginAgain)
		}
		if _, err := j.findPool(j.notes.Pool); err != nil {
			return err
		}
		_, _, err := j.chooseType(m.Spec)
		return err
	})
}

func checkPortFree(port devfile.Port) error {
	if port.Host == 0 {
		return nil
	}
	address := netip.AddrPortFrom(port.Bind, uint16(port.Host))
	var socket interface{ Close() error }
	var err error
	if port.Protocol == "udp" {
		socket, err = net.ListenUDP("udp4", net.UDPAddrFromAddrPort(address))
	} else {
		socket, err = net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(address))
	}
	switch {
	case err == nil:
		return socket.Close()
	case errors.Is(err, syscall.EADDRINUSE):
		return port.Block.Faultf("host", "host port %s is in use", address).WithHint("stop what uses it, choose another, or leave host out to get a free one.")
	case errors.Is(err, syscall.EACCES):
		return port.Block.Faultf("host", "only root may listen on port %d", port.Host).WithHint("choose a host port from 1024 up.")
	}
	return port.Block.Faultf("bind", "this computer has no address %s", port.Bind)
}

// Create implements provider.Provider.
func (p *Provider) Create(ctx context.Context, m *provider.Machine, bp *provider.Blueprint) error {
	if bp.Image.Format == box.OVA {
		return bp.Config.Block.Faultf("box", "the box is an OVA, and libvirt needs a qcow2 or raw image")
	}
	if len(bp.Image.Extra)+len(m.Spec.Disks) > maxDisks {
		return bp.Config.Block.Faultf("box", "with the box's own, the machine has more than %d extra disks", maxDisks)
	}
	return p.work(ctx, m, func(j *job) error {
		j.notes.Seed, j.notes.BoxDisks = bp.Seed.User != "" || !bp.Seed.Extra.Empty(), len(bp.Image.Extra)
		j.notes.FixedCPU = true
		s, err := j.site()
		if err != nil {
			return err
		}
		// Only now, so that a pool that cannot be used does not stand in Destroy's way.
		if err := state.SavePrivate(m.Machine, j.notes); err != nil {
			return err
		}
		release, err := s.basesLock().Share(ctx, s.task)
		if err != nil {
			return err
		}
		defer release()
		base, err := s.disks.ensureBase(bp.Image.Disk)
		if err != nil {
			return err
		}
		bp.Seed.NICs = []cloudinit.NIC{{MAC: firstMAC}}
		return s.withWorkingType(func(prove proof) error { return s.createFastest(bp, base, prove) })
	})
}

func (s *site) createCold(bp *provider.Blueprint, base *backing, prove proof) error {
	for i, disk := range bp.Image.Extra {
		under, err := s.disks.ensureBase(disk)
		if err == nil {
			err = s.disks.create(s.volumeName(boxDiskVolume(i)), "qcow2", disk.VirtualSize, under)
		}
		if err != nil {
			return err
		}
	}
	if err := s.makeVolumes(base, s.m.Spec.DiskSize, bp.Seed, nil); err != nil {
		return err
	}
	dom, err := s.define(s.m.Spec)
	if err != nil {
		return err
	}
	if err := s.boot(dom); err != nil {
		return err
	}
	if err := s.reach(dom); err != nil {
		return err
	}
	return prove(dom, s.volumeName(logVolume), guest.TargetOf(s.m.Machine))
}

// makeVolumes makes the machine's root overlay, its extra disks and its seed, which starts with message.
func (s *site) makeVolumes(under *backing, size int64, seed cloudinit.Seed, message []byte) error {
	return s.showing("making the disks", func() error {
		if err := s.disks.create(s.volumeName(rootVolume), "qcow2", size, under); err != nil {
			return err
		}
		if err := s.growDisks(s.m.Spec); err != nil || !s.notes.Seed {
			return err
		}
		iso, err := seed.ISO()
		if err != nil {
			return err
		}
		// The record keeps a copy: a guest that boots without its seed becomes a new instance, or none.
		if err := state.WriteFile(s.m.Path(seedVolume), iso, 0o600); err != nil {
			return err
		}
		copy(iso, message)
		return s.disks.putBytes(s.volumeName(seedVolume), iso)
	})
}

func (s *site) growDisks(spec state.Spec) error {
	for _, d := range spec.Disks {
		if err := s.disks.grow(s.volumeName(diskVolume(d)), d.Size); err != nil {
			return err
		}
	}
	return nil
}

// Update implements provider.Updater.
func (p *Provider) Update(ctx context.Context, m *provider.Machine, want state.Spec, _ provider.Options) error {
	return p.work(ctx, m, func(j *job) error {
		s, err := j.site()
		if err != nil {
			return err
		}
		if err := s.requireDisk(rootVolume); err != nil {
			return err
		}
		if err := s.disks.grow(s.volumeName(rootVolume), want.DiskSize); err != nil {
			return err
		}
		if err := s.growDisks(want); err != nil {
			return err
		}
		// The type stays unless the Devfile names another, or KVM has gone.
		domainType, why, err := s.chooseType(want)
		if err != nil {
			return err
		}
		if domainType != m.DomainType && (domainType == qemu || want.Setting(settingDomainType) == kvm) {
			m.DomainType = domainType
			s.task.Sayf("domain type %s (%s)", domainType, why)
		}
		_, err = s.define(want)
		return err
	})
}
