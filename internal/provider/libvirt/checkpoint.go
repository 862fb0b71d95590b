package libvirt

import (
	"context"
	"errors"
	"path"
	"strings"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// A machine that lives on is copied into an image, because libvirt cannot rename a volume. Only what the machine has
// written is copied, and the copy is built on the same base. So the machine never depends on an image made of it.

// Pause implements provider.ImageSaver.
func (p *Provider) Pause(ctx context.Context, m provider.Machine) error {
	return p.onDomain(ctx, m, func(j *job, dom lv.Domain) error { return j.lv.DomainSuspend(dom) })
}

// CopyImage implements provider.ImageSaver.
func (p *Provider) CopyImage(ctx context.Context, m provider.Machine, memory bool) (image provider.Image, err error) {
	err = p.onDomain(ctx, m, func(j *job, dom lv.Domain) error {
		if err := j.openPools(); err != nil {
			return err
		}
		name := j.ownPrefix() + imageKind + state.NewID()
		image, err = j.copyImage(dom, name, memory)
		if err != nil { // at once, since the machine may need the room to go on
			_ = j.endCopies(dom)
			_ = j.disks.removeAll(name)
		}
		return err
	})
	return image, err
}

func (j *job) copyImage(dom lv.Domain, name string, memory bool) (image provider.Image, err error) {
	disks, err := j.liveDisks(dom)
	if err != nil {
		return image, err
	}
	if err := j.requireRoom(dom, disks, memory); err != nil {
		return image, err
	}
	image.Pool = j.notes.Pool
	for _, disk := range disks {
		if disk.ReadOnly != nil {
			continue
		}
		part, ours := strings.CutPrefix(path.Base(fileOf(disk.Source)), machinePrefix(j.m.Stamp))
		if !ours {
			return image, ui.Errorf("its disk %s is not one of devbox's", disk.Target.Dev)
		}
		copied := provider.ImageDisk{Part: part, Volume: name + "-" + part}
		if copied.Bytes, err = j.copyDisk(dom, disk, copied.Volume); err != nil {
			return image, err
		}
		if part == rootVolume {
			image.Disk, image.DiskBytes = copied.Volume, copied.Bytes
		} else {
			image.OtherDisks = append(image.OtherDisks, copied)
		}
	}
	if !memory {
		return image, nil
	}
	// The memory comes last: QEMU lets go of the disks once it has saved it.
	err = j.saveMemory(&image, name, func(file string) error { return j.copyMemory(dom, disks, file) })
	return image, err
}

func (j *job) liveDisks(dom lv.Domain) ([]libvirtxml.DomainDisk, error) {
	text, err := j.lv.DomainGetXMLDesc(dom, 0)
	if err != nil {
		return nil, err
	}
	var def libvirtxml.Domain
	if err := def.Unmarshal(text); err != nil {
		return nil, err
	}
	return def.Devices.Disks, nil
}

func fileOf(source *libvirtxml.DomainDiskSource) string {
	if source == nil || source.File == nil {
		return ""
	}
	return source.File.File
}

// spareRoom is left free in the pool. Every machine in a pool that fills up is paused.
const spareRoom = 1 << 30

func (j *job) requireRoom(dom lv.Domain, disks []libvirtxml.DomainDisk, memory bool) error {
	var needed int64
	if memory {
		needed = j.m.Spec.Memory
	}
	for _, disk := range disks {
		_, _, file, err := j.lv.DomainGetBlockInfo(dom, disk.Target.Dev, 0)
		if err != nil {
			return err
		}
		needed += int64(file)
	}
	if free := j.disks.freeSpace(); free < needed+spareRoom {
		return ui.Errorf("%w: it may need %s, and pool %s has %s free", provider.ErrNoSpace, ui.Bytes(needed), j.notes.Pool, ui.Bytes(free)).
			WithHint(freeSpaceHint)
	}
	return nil
}

// copyDisk returns the size of the copy's file.
func (j *job) copyDisk(dom lv.Domain, disk libvirtxml.DomainDisk, volume string) (int64, error) {
	device := disk.Target.Dev
	_, capacity, _, err := j.lv.DomainGetBlockInfo(dom, device, 0)
	if err != nil {
		return 0, err
	}
	flags := lv.DomainBlockCopyReuseExt | lv.DomainBlockCopyTransientJob
	var under *backing
	if store := disk.BackingStore; store != nil && store.Format != nil {
		under = &backing{fileOf(store.Source), store.Format.Type}
		flags |= lv.DomainBlockCopyShallow
	}
	if err := j.disks.create(volume, "qcow2", int64(capacity), under); err != nil {
		return 0, err
	}
	target, err := (&libvirtxml.DomainDisk{
		Driver: &libvirtxml.DomainDiskDriver{Type: "qcow2"},
		Source: &libvirtxml.DomainDiskSource{File: &libvirtxml.DomainDiskSourceFile{File: j.disks.path(volume)}},
	}).Marshal()
	if err != nil {
		return 0, err
	}
	err = j.showing("copying the disk", func() error {
		if err := j.lv.DomainBlockCopy(dom, device, target, nil, flags); err != nil {
			return err
		}
		if err := j.awaitCopy(dom, device); err != nil {
			return err
		}
		// To end a copy that has caught up leaves it whole, and the machine on its own disk.
		return j.lv.DomainBlockJobAbort(dom, device, 0)
	})
	if err != nil {
		return 0, err
	}
	_, file, err := j.disks.size(volume)
	return file, err
}

func (j *job) awaitCopy(dom lv.Domain, device string) error {
	for {
		switch found, _, _, done, total, err := j.lv.DomainGetBlockJobInfo(dom, device, 0); {
		case err != nil:
			return err
		case found == 0:
			return errors.New("QEMU gave up copying the disk; the pool may be full")
		case total > 0 && done == total: // libvirt says so only once the copy has caught up
			return nil
		}
		if err := guest.Sleep(j.ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}

// copyMemory writes the same file as a save does, but leaves the domain as it is.
func (j *job) copyMemory(dom lv.Domain, disks []libvirtxml.DomainDisk, file string) error {
	def := libvirtxml.DomainSnapshot{
		Memory: &libvirtxml.DomainSnapshotMemory{Snapshot: "external", File: file}, Disks: &libvirtxml.DomainSnapshotDisks{},
	}
	for _, disk := range disks {
		def.Disks.Disks = append(def.Disks.Disks, libvirtxml.DomainSnapshotDisk{Name: disk.Target.Dev, Snapshot: "no"})
	}
	text, err := def.Marshal()
	if err == nil {
		_, err = j.lv.DomainSnapshotCreateXML(dom, text, uint32(lv.DomainSnapshotCreateNoMetadata))
	}
	return err
}

// endCopies ends those that a failed or killed command has left. They would follow every write, and block snapshots.
func (j *job) endCopies(dom lv.Domain) error {
	disks, err := j.liveDisks(dom)
	for _, disk := range disks {
		if disk.Mirror == nil || !strings.HasPrefix(path.Base(fileOf(disk.Mirror.Source)), j.ownPrefix()+imageKind) {
			continue
		}
		if err := j.lv.DomainBlockJobAbort(dom, disk.Target.Dev, 0); err != nil && !refused(err) { // it may just have ended
			return err
		}
	}
	return err
}
