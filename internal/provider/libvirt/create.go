package libvirt

import (
	"context"
	"path/filepath"

	lv "github.com/digitalocean/go-libvirt"

	"devbox/internal/cloudinit"
	"devbox/internal/provider"
	"devbox/internal/state"
)

// Create implements provider.Provider.
func (p *Provider) Create(ctx context.Context, m provider.Machine, bp provider.Blueprint) (state.Placement, error) {
	return p.makeMachine(ctx, m, bp, func(j *job) error {
		release, err := j.basesLock().Share(ctx, j.task)
		if err != nil {
			return err
		}
		defer release()
		base, err := j.disks.ensureBase(bp.Image.Disk)
		if err != nil {
			return err
		}
		return j.startAsWorkingType(func() (lv.Domain, error) { return j.startNew(bp, base) })
	})
}

// makeMachine is the frame of Create and RestoreImage.
func (p *Provider) makeMachine(ctx context.Context, m provider.Machine, bp provider.Blueprint, start func(*job) error) (placement state.Placement, err error) {
	if err := checkImage(m, bp); err != nil {
		return placement, err
	}
	err = p.workInPools(ctx, m, func(j *job) error {
		j.notes = notes{Pool: j.notes.Pool, Seed: bp.Seed.User != "" || !bp.Seed.Extra.Empty(), BoxDisks: len(bp.Image.Extra), FixedCPU: true}
		// Only now that the pools are open, so that one that cannot be used does not stand in Destroy's way.
		if err := provider.SaveNotes(m, j.notes); err != nil {
			return err
		}
		err := start(j)
		placement = j.m.Placement
		return err
	})
	return placement, err
}

func (j *job) startNew(bp provider.Blueprint, base *backing) (dom lv.Domain, err error) {
	for i, disk := range bp.Image.Extra {
		under, err := j.disks.ensureBase(disk)
		if err != nil {
			return dom, err
		}
		if err := j.disks.create(j.volumeName(boxDiskVolume(i)), "qcow2", disk.VirtualSize, under); err != nil {
			return dom, err
		}
	}
	if err := j.makeVolumes(base, j.m.Spec.DiskSize, bp); err != nil {
		return dom, err
	}
	if dom, err = j.define(j.m.Spec); err != nil {
		return dom, err
	}
	return dom, j.boot(dom)
}

// seedCopy is kept on this computer: a guest that boots without its seed becomes a new instance, or none.
func seedCopy(m provider.Machine) string { return filepath.Join(m.Dir, seedVolume) }

// makeVolumes makes the machine's root overlay, its extra disks and its seed.
func (j *job) makeVolumes(under *backing, size int64, bp provider.Blueprint) error {
	return j.showing("making the disks", func() error {
		if err := j.disks.create(j.volumeName(rootVolume), "qcow2", size, under); err != nil {
			return err
		}
		if err := j.growDisks(j.m.Spec); err != nil || !j.notes.Seed {
			return err
		}
		bp.Seed.NICs = []cloudinit.NIC{{MAC: firstMAC}}
		iso, err := bp.Seed.ISO()
		if err != nil {
			return err
		}
		if err := state.WriteFile(seedCopy(j.m), iso, 0o600); err != nil {
			return err
		}
		copy(iso, bp.Identity)
		return j.disks.putBytes(j.volumeName(seedVolume), iso)
	})
}

func (j *job) growDisks(spec state.Spec) error {
	for _, d := range spec.Disks {
		if err := j.disks.grow(j.volumeName(diskVolume(d)), d.Size); err != nil {
			return err
		}
	}
	return nil
}

// Update implements provider.Updater.
func (p *Provider) Update(ctx context.Context, m provider.Machine, want state.Spec, _ provider.Options) (placement state.Placement, err error) {
	err = p.workInPools(ctx, m, func(j *job) error {
		if err := j.requireDisk(rootVolume); err != nil {
			return err
		}
		if err := j.disks.grow(j.volumeName(rootVolume), want.DiskSize); err != nil {
			return err
		}
		if err := j.growDisks(want); err != nil {
			return err
		}
		domainType, why, err := j.typeFor(want)
		if err != nil {
			return err
		}
		if domainType != m.DomainType {
			j.useType(domainType, why)
		}
		_, err = j.define(want)
		placement = j.m.Placement
		return err
	})
	return placement, err
}
