package libvirt

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"path"
	"strings"
	"sync/atomic"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"devbox/internal/guest"
	"devbox/internal/ui"
)

func (p *pool) path(volume string) string { return path.Join(p.dir, volume) }

// size returns a volume's virtual size and that of its file. Both are -1 if it is gone.
func (p *pool) size(name string) (virtual, file int64, err error) {
	vol, err := p.lv.StorageVolLookupByName(p.handle, name)
	if err == nil {
		// This looks at the file itself, which may have been removed behind libvirt's back.
		var capacity, physical uint64
		if _, capacity, physical, err = p.lv.StorageVolGetInfoFlags(vol, uint32(lv.StorageVolGetPhysical)); err == nil {
			return int64(capacity), int64(physical), nil
		}
	}
	if hasCode(err, lv.ErrNoStorageVol) {
		err = nil
	}
	return -1, -1, err
}

func (p *pool) has(name string) (bool, error) {
	_, file, err := p.size(name)
	return file >= 0, err
}

// backing is the image under an overlay.
type backing struct{ path, format string }

func volumeDef(name, format string, size int64, under *backing) *libvirtxml.StorageVolume {
	def := &libvirtxml.StorageVolume{
		Name:       name,
		Capacity:   &libvirtxml.StorageVolumeSize{Value: uint64(size)},
		Allocation: &libvirtxml.StorageVolumeSize{},
		Target: &libvirtxml.StorageVolumeTarget{
			Format:      &libvirtxml.StorageVolumeTargetFormat{Type: format},
			Permissions: &libvirtxml.StorageVolumeTargetPermissions{Mode: "0600"},
		},
	}
	if format == "qcow2" {
		def.Target.Compat = "1.1" // libvirt's default, 0.10, can neither discard nor grow under a snapshot
	}
	if under != nil {
		def.BackingStore = &libvirtxml.StorageVolumeBackingStore{Path: under.path, Format: &libvirtxml.StorageVolumeTargetFormat{Type: under.format}}
	}
	return def
}

// create makes a new volume, and fails if there is one of that name.
func (p *pool) create(name, format string, size int64, under *backing) error {
	return p.createFrom(volumeDef(name, format, size, under))
}

func (p *pool) createFrom(def *libvirtxml.StorageVolume) error {
	text, err := def.Marshal()
	if err != nil {
		return err
	}
	if _, err := p.lv.StorageVolCreateXML(p.handle, text, 0); err != nil {
		return ui.Errorf("a volume cannot be made in %s: %w", p.dir, err).WithHint(doctorHint)
	}
	return nil
}

// put replaces a volume with what r holds.
func (p *pool) put(name string, r io.Reader, size int64) error {
	if err := p.remove(name); err != nil {
		return err
	}
	if err := p.create(name, "raw", 0, nil); err != nil || size == 0 {
		return err
	}
	return p.write(name, r, size)
}

func (p *pool) putBytes(name string, data []byte) error {
	return p.put(name, bytes.NewReader(data), int64(len(data)))
}

const (
	uploadStall = 2 * time.Minute
	uploadChunk = 256 << 10
)

// write overwrites the start of a volume.
func (p *pool) write(name string, r io.Reader, size int64) error {
	vol, err := p.lv.StorageVolLookupByName(p.handle, name)
	if err != nil {
		return err
	}
	p.lv.streams.RLock()
	defer p.lv.streams.RUnlock()
	// A failed upload can hang for ever inside go-libvirt, so it runs where it can be abandoned.
	source, done := &countingReader{ctx: p.ctx, r: r}, make(chan error, 1)
	go func() { done <- p.lv.StorageVolUpload(vol, source, 0, uint64(size), 0) }()
	for before := int64(-1); before != source.count.Load(); {
		before = source.count.Load()
		select {
		case err := <-done:
			if err != nil {
				return ui.Errorf("writing to %s: %w", p.dir, err).WithHint(doctorHint)
			}
			return nil
		case <-p.lv.Disconnected():
			return lv.ErrInterrupted
		case <-time.After(uploadStall):
		}
	}
	return ui.Errorf("writing to %s has stalled for %s; its disk may be full", p.dir, uploadStall).WithHint(doctorHint)
}

type countingReader struct {
	ctx   context.Context
	r     io.Reader
	count atomic.Int64
}

// Read is short, because each becomes one packet, which the daemon holds whole.
func (c *countingReader) Read(p []byte) (int, error) {
	if c.ctx.Err() != nil {
		return 0, context.Cause(c.ctx)
	}
	n, err := c.r.Read(p[:min(len(p), uploadChunk)])
	c.count.Add(int64(n))
	return n, err
}

// read copies a part of a volume to w. A length of zero is all the rest.
func (p *pool) read(name string, w io.Writer, offset, length int) error {
	vol, err := p.lv.StorageVolLookupByName(p.handle, name)
	if err != nil {
		return err
	}
	p.lv.streams.RLock()
	defer p.lv.streams.RUnlock()
	sink := &patientWriter{w: w}
	err = p.lv.StorageVolDownload(vol, sink, uint64(offset), uint64(length), 0)
	// A download that was cut short ends like a whole one.
	return cmp.Or(context.Cause(p.ctx), err, sink.err)
}

const busyLimit = 10 * time.Minute

// remove deletes a volume if it exists. One that libvirt is still building, for a killed command, is waited for.
func (p *pool) remove(name string) error {
	ctx, cancel := context.WithTimeout(p.ctx, busyLimit)
	defer cancel()
	wait := p.task.Wait("removing " + name)
	defer wait.End()
	for {
		vol, err := p.lv.StorageVolLookupByName(p.handle, name)
		if err == nil {
			err = p.lv.StorageVolDelete(vol, 0)
		}
		if hasCode(err, lv.ErrNoStorageVol) {
			return nil
		}
		if !hasCode(err, lv.ErrOperationInvalid) || guest.Sleep(ctx, 100*time.Millisecond) != nil {
			return err
		}
		if err := p.startPool(p.handle); err != nil { // one that has stopped gives the same code
			return err
		}
	}
}

// list returns the names of the volumes that start with prefix.
func (p *pool) list(prefix string) ([]string, error) {
	volumes, _, err := p.lv.StoragePoolListAllVolumes(p.handle, 1, 0)
	var names []string
	for _, vol := range volumes {
		if strings.HasPrefix(vol.Name, prefix) {
			names = append(names, vol.Name)
		}
	}
	return names, err
}

// removeAll deletes the volumes that start with prefix, also those that libvirt has not noticed yet.
func (p *pool) removeAll(prefix string) error {
	_ = p.refresh() // those that it knows can go regardless
	names, err := p.list(prefix)
	for _, name := range names {
		if err := p.remove(name); err != nil {
			return err
		}
	}
	return err
}

// grow enlarges an unused qcow2 volume, and makes it if it is missing.
func (p *pool) grow(name string, size int64) error {
	virtual, _, err := p.size(name)
	switch {
	case err != nil || virtual >= size:
		return err
	case virtual < 0:
		if err = p.remove(name); err == nil {
			err = p.create(name, "qcow2", size, nil)
		}
		return err
	}
	vol, err := p.lv.StorageVolLookupByName(p.handle, name)
	if err != nil {
		return err
	}
	return p.lv.StorageVolResize(vol, uint64(size), 0)
}
