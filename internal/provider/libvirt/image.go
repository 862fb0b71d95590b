package libvirt

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"devbox/internal/provider"
	"devbox/internal/state"
)

// An image is volumes: the copies of a machine's disks, and libvirt's save file of its memory.
const (
	imageKind    = "warm-"
	memorySuffix = ".memory"
)

// Storage implements provider.ImageSaver.
func (p *Provider) Storage() string { return p.pool }

// Fingerprint implements provider.ImageSaver.
func (p *Provider) Fingerprint(ctx context.Context, m provider.Machine) (fingerprint string, err error) {
	err = p.workInPools(ctx, m, func(j *job) error {
		if j.m.DomainType == "" {
			if j.m.DomainType, _, err = j.chooseType(m.Spec); err != nil {
				return err
			}
		}
		daemon, err := j.lv.ConnectGetLibVersion()
		if err != nil {
			return err
		}
		h, err := j.describeHost()
		if err != nil {
			return err
		}
		anonymous := layout{spec: m.Spec, firmware: m.Firmware, domainType: j.m.DomainType, notes: notes{Seed: true}, session: j.uri.session}
		anonymous.spec.Fenced = false // a fence only adds a device
		anonymous.fitTo(h)
		anonymous.emulator = "" // it only launches the same QEMU
		def, cpu := anonymous.domain(), ""
		if def.Type == kvm || def.CPU.Mode != "custom" {
			cpu = h.cpu
		}
		hardware, err := def.Marshal()
		fingerprint = fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%q %d %d %q", hardware, h.qemuVersion, daemon, cpu)))
		return err
	})
	return fingerprint, err
}

// saveMemory writes the same file as a save does, but leaves the domain as it is. It notes all that a restore needs.
func (j *job) saveMemory(dom lv.Domain, disks []libvirtxml.DomainDisk, image *provider.Image, name string) (err error) {
	image.Memory = name + memorySuffix
	// Made first, so that libvirt knows it as a volume.
	if err := j.disks.putBytes(image.Memory, nil); err != nil {
		return err
	}
	if err := j.showing("saving the memory", func() error { return j.copyMemory(dom, disks, j.disks.path(image.Memory)) }); err != nil {
		return err
	}
	if image.Header, err = j.readHeader(image.Memory); err != nil {
		return err
	}
	if image.Console, err = j.readLog(j.volumeName(logVolume)); err != nil {
		return err
	}
	_, image.MemoryBytes, err = j.disks.size(image.Memory)
	return err
}

func (j *job) readHeader(memory string) (json.RawMessage, error) {
	var start bytes.Buffer
	if err := j.disks.read(memory, &start, 0, saveHeaderSize+maxSaveData); err != nil {
		return nil, err
	}
	header, err := parseSaveHeader(start.Bytes())
	if err != nil {
		return nil, err
	}
	return json.Marshal(header)
}

// HasImage implements provider.ImageSaver.
func (p *Provider) HasImage(ctx context.Context, image provider.Image) (whole bool, err error) {
	err = p.with(ctx, p.env.Task, func(s *session) error {
		pool, err := s.findPool(image.Pool)
		if pool == nil {
			return err
		}
		for volume, want := range image.Volumes() {
			if _, size, err := pool.size(volume); err != nil || size != want {
				return err
			}
		}
		whole = true
		return nil
	})
	return whole, err
}

// RestoreImage implements provider.ImageSaver.
func (p *Provider) RestoreImage(ctx context.Context, m provider.Machine, bp provider.Blueprint, image provider.Image) (state.Placement, error) {
	return p.makeMachine(ctx, m, bp, func(j *job) error {
		if j.m.DomainType == "" {
			domainType, why, err := j.chooseType(m.Spec)
			if err != nil {
				return err
			}
			j.useType(domainType, why)
		}
		savedSize, _, err := j.disks.size(image.Disk)
		if err != nil {
			return err
		}
		if err := j.buildOn(image, savedSize, bp); err != nil {
			return err
		}
		// Defined first, or the restored domain would be transient.
		dom, err := j.define(j.m.Spec)
		if err != nil {
			return err
		}
		if image.Memory == "" {
			return j.boot(dom)
		}
		err = j.restoreMemory(dom, image, bp.Paused)
		if err != nil || m.Spec.DiskSize <= savedSize {
			return err
		}
		// A restored guest learns of a larger disk only from a resize while it runs.
		return j.lv.DomainBlockResize(dom, "vda", uint64(m.Spec.DiskSize), lv.DomainBlockResizeBytes)
	})
}

// buildOn makes the machine's volumes, over those of the image.
func (j *job) buildOn(image provider.Image, rootSize int64, bp provider.Blueprint) error {
	release, err := j.basesLock().Share(j.ctx, j.task)
	if err != nil {
		return err
	}
	defer release()
	for _, disk := range image.OtherDisks {
		size, _, err := j.disks.size(disk.Volume)
		if err == nil {
			err = j.disks.create(j.volumeName(disk.Part), "qcow2", size, &backing{j.disks.path(disk.Volume), "qcow2"})
		}
		if err != nil {
			return err
		}
	}
	return j.makeVolumes(&backing{j.disks.path(image.Disk), "qcow2"}, rootSize, bp)
}

func (j *job) restoreMemory(dom lv.Domain, image provider.Image, paused bool) error {
	// The template's boot is this guest's boot too.
	if err := j.logs.putBytes(j.volumeName(logVolume), []byte(image.Console)); err != nil {
		return err
	}
	if err := j.prepareStart(); err != nil {
		return err
	}
	header, err := j.ownHeader(dom, image)
	if err != nil {
		return err
	}
	if err := j.disks.write(image.Memory, bytes.NewReader(header), int64(len(header))); err != nil {
		return err
	}
	flags := lv.DomainSaveRunning
	if paused {
		flags = lv.DomainSavePaused
	}
	return j.showing("restoring the memory", func() error { return j.lv.DomainRestoreFlags(j.disks.path(image.Memory), nil, uint32(flags)) })
}

// ownHeader rewrites the saved domain as this machine. QEMU accepts devices that the saved guest did not have.
func (j *job) ownHeader(dom lv.Domain, image provider.Image) (_ []byte, err error) {
	var header saveHeader
	if json.Unmarshal(image.Header, &header) != nil {
		return nil, errSaveImage
	}
	if header.XML == "" { // imported memory brings none, and fits the machine's own
		if header.XML, err = j.lv.DomainGetXMLDesc(dom, lv.DomainXMLInactive|lv.DomainXMLMigratable); err != nil {
			return nil, err
		}
	}
	var saved libvirtxml.Domain
	if saved.Unmarshal(header.XML) != nil || saved.OS == nil || saved.Devices == nil {
		return nil, errSaveImage
	}
	own, err := j.layout(j.m.Spec)
	if err != nil {
		return nil, err
	}
	own.personalize(&saved)
	saved.SecLabel = nil
	saved.Devices.Serials[0].Log.Append = "on"
	text, err := saved.Marshal()
	if err != nil {
		return nil, err
	}
	return header.with(text)
}

// SweepImages implements provider.ImageSaver. It also removes bases whose upload was cut short.
func (p *Provider) SweepImages(ctx context.Context, keep []provider.Image) error {
	wanted := map[string]int64{}
	for _, image := range keep {
		maps.Copy(wanted, image.Volumes())
	}
	return p.with(ctx, p.env.Task, func(s *session) error {
		release, err := s.basesLock().Try()
		if release == nil {
			return err
		}
		defer release()
		return s.eachPool(func(pool *pool) error {
			names, err := pool.list(s.ownPrefix())
			if err != nil {
				return err
			}
			images := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
				_, stays := wanted[name]
				return stays || !strings.HasPrefix(name, s.ownPrefix()+imageKind)
			})
			return pool.removeUnused(append(images, s.unwantedBases(names, func(string) bool { return true })...))
		})
	})
}
