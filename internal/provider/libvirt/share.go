package libvirt

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"devbox/internal/box"
	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// A layer travels without the name of the file under it, and a memory without libvirt's header, which holds the domain's XML.
// The hypervisor that imports them writes its own.

// inStorage runs an operation on the pool where images are.
func (p *Provider) inStorage(ctx context.Context, operation func(*pool) error) error {
	return p.with(ctx, p.env.Task, func(s *session) error {
		disks, err := s.ensurePool(p.pool)
		if err != nil {
			return err
		}
		return operation(disks)
	})
}

func (p *pool) detachedHeader(volume string) (header []byte, under string, err error) {
	var head bytes.Buffer
	if err := p.read(volume, &head, 0, box.LayerHeaderSize); err != nil {
		return nil, "", err
	}
	return box.DetachLayer(head.Bytes())
}

// Stacks implements provider.ImageSharer.
func (p *Provider) Stacks(ctx context.Context, image provider.Image) (stacks []provider.Stack, err error) {
	err = p.inStorage(ctx, func(disks *pool) error {
		for _, top := range append([]provider.ImageDisk{{Part: rootVolume, Volume: image.Disk}}, image.OtherDisks...) {
			stack, err := disks.stackOf(top)
			if err != nil {
				return err
			}
			stacks = append(stacks, stack)
		}
		return nil
	})
	return stacks, err
}

func (p *pool) stackOf(top provider.ImageDisk) (provider.Stack, error) {
	stack, name := provider.Stack{Part: top.Part}, top.Volume
	for strings.HasPrefix(name, p.ownPrefix()+imageKind) && len(stack.Volumes) <= provider.MostDepth {
		_, size, err := p.size(name)
		if err != nil {
			return stack, err
		}
		stack.Volumes = slices.Insert(stack.Volumes, 0, provider.Volume{Name: name, Bytes: size})
		_, under, err := p.detachedHeader(name)
		if err != nil || under == "" {
			return stack, err
		}
		name = path.Base(under)
	}
	if stack.OnBox = strings.HasPrefix(name, p.ownPrefix()+"base-"); !stack.OnBox {
		return stack, ui.Errorf("its disk is built on %s, which is neither an image nor a box", name)
	}
	return stack, nil
}

// ExportLayer implements provider.ImageSharer.
func (p *Provider) ExportLayer(ctx context.Context, volume provider.Volume, w io.Writer) error {
	return p.inStorage(ctx, func(disks *pool) error {
		header, _, err := disks.detachedHeader(volume.Name)
		if err == nil {
			_, err = w.Write(header)
		}
		if err != nil {
			return err
		}
		return disks.read(volume.Name, w, len(header), 0)
	})
}

// ImportLayer implements provider.ImageSharer.
func (p *Provider) ImportLayer(ctx context.Context, m provider.Machine, layer provider.Layer, r io.Reader) (volume provider.Volume, err error) {
	head := make([]byte, box.LayerHeaderSize)
	if _, err := io.ReadFull(r, head); err != nil {
		return volume, ui.Errorf("a layer is too short for a qcow2 image: %w", err)
	}
	err = p.workInPools(ctx, m, func(j *job) error {
		release, err := j.basesLock().Share(ctx, j.task)
		if err != nil {
			return err
		}
		defer release()
		under, err := j.backingOf(layer)
		if err != nil {
			return err
		}
		var named box.Backing
		if under != nil {
			named = box.Backing{Path: under.path, Format: under.format}
		}
		header, virtualSize, err := box.AttachLayer(head, named)
		if err != nil {
			return err
		}
		if virtualSize > largestDisk(j.m.Spec, layer.Box) {
			return errStrangeDisk
		}
		if err := j.requireSpace(layer.Size); err != nil {
			return err
		}
		volume.Name = j.ownPrefix() + imageKind + state.NewID() + "-" + layer.Part
		// Made as what it will be, so that libvirt knows at once what it is built on.
		if err := j.disks.create(volume.Name, "qcow2", virtualSize, under); err != nil {
			return err
		}
		if err := j.disks.write(volume.Name, io.MultiReader(bytes.NewReader(header), r), layer.Size); err != nil {
			return err
		}
		_, volume.Bytes, err = j.disks.size(volume.Name)
		return err
	})
	return volume, err
}

var errStrangeDisk = errors.New("it has a disk that the machine does not")

// largestDisk allows for QEMU's rounding.
func largestDisk(spec state.Spec, image *box.Image) int64 {
	size := spec.DiskSize
	for _, disk := range spec.Disks {
		size = max(size, disk.Size)
	}
	for _, disk := range image.Extra {
		size = max(size, disk.VirtualSize)
	}
	return size + devfile.MiB
}

// backingOf is nil for a layer that stands alone. It refuses a Part that is none of the machine's, since that goes into a name.
func (j *job) backingOf(layer provider.Layer) (*backing, error) {
	boxDisks := map[string]box.Disk{rootVolume: layer.Box.Disk}
	for i, disk := range layer.Box.Extra {
		boxDisks[boxDiskVolume(i)] = disk
	}
	disk, ofBox := boxDisks[layer.Part]
	isDeclared := slices.ContainsFunc(j.m.Spec.Disks, func(d state.Disk) bool { return diskVolume(d) == layer.Part })
	switch {
	case !ofBox && (!isDeclared || layer.OnBox):
		return nil, errStrangeDisk
	case layer.Under != "":
		return &backing{j.disks.path(layer.Under), "qcow2"}, nil
	case layer.OnBox:
		return j.disks.ensureBase(disk)
	}
	return nil, nil
}

// ExportMemory implements provider.ImageSharer.
func (p *Provider) ExportMemory(ctx context.Context, image provider.Image, w io.Writer) error {
	var header saveHeader
	if json.Unmarshal(image.Header, &header) != nil || len(header.Fixed) != saveHeaderSize {
		return errSaveImage
	}
	if header.isCompressed() {
		return provider.ErrUnshareable
	}
	return p.inStorage(ctx, func(disks *pool) error { return disks.read(image.Memory, w, saveHeaderSize+header.room(), 0) })
}

// ImportMemory implements provider.ImageSharer.
func (p *Provider) ImportMemory(ctx context.Context, m provider.Machine, image provider.Image, r io.Reader, size int64) (provider.Image, error) {
	magic := make([]byte, len(streamMagic))
	if _, err := io.ReadFull(r, magic); err != nil || string(magic) != streamMagic {
		return image, ui.Errorf("its memory is not QEMU's alone, and may bring a domain's XML")
	}
	header := blankSaveHeader()
	start, err := header.with("")
	if err != nil {
		return image, err
	}
	image.Header, _ = json.Marshal(header) // plain values
	image.MemoryBytes = int64(len(start)) + size
	err = p.workInPools(ctx, m, func(j *job) error {
		if err := j.requireSpace(size); err != nil {
			return err
		}
		image.Memory = j.ownPrefix() + imageKind + state.NewID() + memorySuffix
		return j.disks.put(image.Memory, io.MultiReader(bytes.NewReader(append(start, magic...)), r), image.MemoryBytes)
	})
	return image, err
}
