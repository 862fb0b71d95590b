package libvirt

import (
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// A machine is copied into an image, because libvirt cannot rename a volume. So it never depends on an image made of it.
// Its first image holds what it has written, on its own base. Each later one is a layer on the one before.

// Pause implements provider.ImageSaver.
func (p *Provider) Pause(ctx context.Context, m provider.Machine) error {
	return p.onDomain(ctx, m, func(j *job, dom lv.Domain) error { return j.lv.DomainSuspend(dom) })
}

// SaveImage implements provider.ImageSaver.
func (p *Provider) SaveImage(ctx context.Context, m provider.Machine, how provider.Saving) (image provider.Image, err error) {
	err = p.onDomain(ctx, m, func(j *job, dom lv.Domain) error {
		if err := j.openPools(); err != nil {
			return err
		}
		name := j.ownPrefix() + imageKind + state.NewID()
		image, err = j.saveImage(dom, name, how)
		if err != nil { // at once, since the machine may need the room to go on
			_ = j.endCopies(dom)
			_ = j.disks.removeAll(name)
		}
		return err
	})
	return image, err
}

func (j *job) saveImage(dom lv.Domain, name string, how provider.Saving) (image provider.Image, err error) {
	disks, err := j.liveDisks(dom)
	if err != nil {
		return image, err
	}
	if err := j.requireRoom(dom, disks, how.Memory); err != nil {
		return image, err
	}
	writable := slices.DeleteFunc(slices.Clone(disks), func(disk libvirtxml.DomainDisk) bool { return disk.ReadOnly != nil })
	image.Pool = j.notes.Pool
	var copies []provider.ImageDisk
	for _, disk := range writable {
		part, ours := strings.CutPrefix(path.Base(fileOf(disk.Source)), machinePrefix(j.m.Stamp))
		if !ours {
			return image, ui.Errorf("its disk %s is not one of devbox's", disk.Target.Dev)
		}
		copies = append(copies, provider.ImageDisk{Part: part, Volume: name + "-" + part})
	}
	if err := j.showing("copying the disk", func() error { return j.copyDisks(dom, writable, copies, &image, how.Since) }); err != nil {
		return image, err
	}
	for _, copied := range copies {
		if _, copied.Bytes, err = j.disks.size(copied.Volume); err != nil {
			return image, err
		}
		if copied.Part == rootVolume {
			image.Disk, image.DiskBytes = copied.Volume, copied.Bytes
		} else {
			image.OtherDisks = append(image.OtherDisks, copied)
		}
	}
	if err := j.endTracking(dom); err != nil {
		return image, err
	}
	if how.Track {
		j.track(dom, disks, image.Disk)
	}
	if !how.Memory {
		return image, nil
	}
	// The memory comes last: QEMU lets go of the disks once it has saved it.
	err = j.saveMemory(dom, disks, &image, name)
	return image, err
}

// copyDisks makes the smallest copies that it can, and notes what they are built on.
func (j *job) copyDisks(dom lv.Domain, disks []libvirtxml.DomainDisk, copies []provider.ImageDisk, image, since *provider.Image) error {
	if since != nil && since.Depth < provider.MostDepth {
		err := j.copyChanges(dom, disks, copies, *since)
		if err == nil || j.ctx.Err() != nil {
			image.Depth, image.Layers = since.Depth+1, since.WithoutMemory().Volumes()
			maps.Copy(image.Layers, since.Layers)
			return err
		}
		j.task.Debugf("libvirt: no layer can be made, so all that the machine has written is copied: %v", err)
	}
	image.Layers = map[string]int64{}
	for i, disk := range disks {
		var under []string
		for store := disk.BackingStore; store != nil && store.Format != nil; store = store.BackingStore {
			under = append(under, path.Base(fileOf(store.Source)))
		}
		if len(under) > provider.MostDepth {
			under, disk.BackingStore = nil, nil
		}
		image.Depth = max(image.Depth, len(under))
		if err := j.copyDisk(dom, disk, copies[i].Volume); err != nil {
			return err
		}
		for _, volume := range under {
			if _, size, _ := j.disks.size(volume); size > 0 && strings.HasPrefix(volume, j.ownPrefix()+imageKind) {
				image.Layers[volume] = size
			}
		}
	}
	return nil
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
	return j.requireSpace(needed)
}

func (j *job) requireSpace(needed int64) error {
	if free := j.disks.freeSpace(); free < needed+spareRoom {
		return ui.Errorf("%w: it may need %s, and pool %s has %s free", provider.ErrNoSpace, ui.Bytes(needed), j.notes.Pool, ui.Bytes(free)).
			WithHint(freeSpaceHint)
	}
	return nil
}

// makeCopy makes an empty volume of a disk's size, and returns it as a source.
func (j *job) makeCopy(dom lv.Domain, disk libvirtxml.DomainDisk, volume string, under *backing) (*libvirtxml.DomainDiskSource, error) {
	_, capacity, _, err := j.lv.DomainGetBlockInfo(dom, disk.Target.Dev, 0)
	if err == nil {
		err = j.disks.remove(volume)
	}
	if err == nil {
		err = j.disks.create(volume, "qcow2", int64(capacity), under)
	}
	return &libvirtxml.DomainDiskSource{File: &libvirtxml.DomainDiskSourceFile{File: j.disks.path(volume)}}, err
}

// copyDisk copies what a disk has beyond its backing store.
func (j *job) copyDisk(dom lv.Domain, disk libvirtxml.DomainDisk, volume string) error {
	device, flags := disk.Target.Dev, lv.DomainBlockCopyReuseExt|lv.DomainBlockCopyTransientJob
	var under *backing
	if store := disk.BackingStore; store != nil && store.Format != nil {
		under = &backing{fileOf(store.Source), store.Format.Type}
		flags |= lv.DomainBlockCopyShallow
	}
	source, err := j.makeCopy(dom, disk, volume, under)
	if err != nil {
		return err
	}
	target, err := (&libvirtxml.DomainDisk{Driver: &libvirtxml.DomainDiskDriver{Type: "qcow2"}, Source: source}).Marshal()
	if err != nil {
		return err
	}
	if err := j.lv.DomainBlockCopy(dom, device, target, nil, flags); err != nil {
		return err
	}
	if err := j.awaitCopy(dom, device); err != nil {
		return err
	}
	// To end a copy that has caught up leaves it whole, and the machine on its own disk.
	return j.lv.DomainBlockJobAbort(dom, device, 0)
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
	if _, err := j.lv.DomainBackupGetXMLDesc(dom, 0); err == nil {
		_ = j.lv.DomainAbortJob(dom) // it may just have ended
	}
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
