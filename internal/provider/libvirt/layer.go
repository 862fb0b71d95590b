package libvirt

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"devbox/internal/guest"
	"devbox/internal/provider"
)

// A layer is an incremental backup. What libvirt calls a checkpoint is a bitmap of the clusters written since an
// image, and is named after that image's root disk.

// track does nothing on a libvirt that cannot, where the next image is then a larger one.
func (j *job) track(dom lv.Domain, disks []libvirtxml.DomainDisk, name string) {
	def := libvirtxml.DomainCheckpoint{Name: name, Disks: &libvirtxml.DomainCheckpointDisks{}}
	for _, disk := range disks {
		if disk.ReadOnly == nil {
			def.Disks.Disks = append(def.Disks.Disks, libvirtxml.DomainCheckpointDisk{Name: disk.Target.Dev, Checkpoint: "bitmap"})
		}
	}
	text, err := def.Marshal()
	if err == nil {
		_, err = j.lv.DomainCheckpointCreateXML(dom, text, 0)
	}
	if err != nil {
		j.task.Debugf("libvirt: writes cannot be tracked: %v", err)
	}
}

// EndTracking implements provider.ImageSaver.
func (p *Provider) EndTracking(ctx context.Context, m provider.Machine) error {
	return p.onDomain(ctx, m, (*job).endTracking)
}

func (j *job) endTracking(dom lv.Domain) error {
	all, _, _ := j.lv.DomainListAllCheckpoints(dom, 1, 0) // a libvirt that cannot list them has none
	for _, bitmap := range all {
		if !strings.HasPrefix(bitmap.Name, j.ownPrefix()+imageKind) {
			continue
		}
		if err := j.lv.DomainCheckpointDelete(bitmap, 0); err != nil {
			return err
		}
	}
	return nil
}

// copyChanges makes each copy a layer on its disk of an earlier image.
func (j *job) copyChanges(dom lv.Domain, disks []libvirtxml.DomainDisk, copies []provider.ImageDisk, since provider.Image) error {
	earlier := append([]provider.ImageDisk{{Part: rootVolume, Volume: since.Disk, Bytes: since.DiskBytes}}, since.OtherDisks...)
	push := &libvirtxml.DomainBackupPush{Disks: &libvirtxml.DomainBackupPushDisks{}}
	for i, disk := range disks {
		at := slices.IndexFunc(earlier, func(d provider.ImageDisk) bool { return d.Part == copies[i].Part })
		if at < 0 {
			return errors.New("the machine has a new disk")
		}
		if _, size, err := j.disks.size(earlier[at].Volume); size != earlier[at].Bytes {
			return errors.Join(errors.New("the earlier image is gone"), err)
		}
		target, err := j.makeCopy(dom, disk, copies[i].Volume, &backing{j.disks.path(earlier[at].Volume), "qcow2"})
		if err != nil {
			return err
		}
		push.Disks.Disks = append(push.Disks.Disks, libvirtxml.DomainBackupPushDisk{
			Name: disk.Target.Dev, Backup: "yes", Driver: &libvirtxml.DomainBackupDiskDriver{Type: "qcow2"}, Target: target,
		})
	}
	text, err := (&libvirtxml.DomainBackup{Incremental: since.Disk, Push: push}).Marshal()
	if err != nil {
		return err
	}
	if err := j.lv.DomainBackupBegin(dom, text, nil, lv.DomainBackupBeginReuseExternal); err != nil {
		return err
	}
	for {
		if running, _, err := j.lv.DomainGetJobStats(dom, 0); err != nil {
			return err
		} else if lv.DomainJobType(running) == lv.DomainJobNone {
			break
		}
		if err := guest.Sleep(j.ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
	outcome, _, err := j.lv.DomainGetJobStats(dom, lv.DomainJobStatsCompleted)
	if err == nil && lv.DomainJobType(outcome) != lv.DomainJobCompleted {
		err = errors.New("QEMU gave the backup up")
	}
	return err
}
