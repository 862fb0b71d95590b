package fake

import (
	"context"
	"errors"
	"io"
	"regexp"

	"devbox/internal/provider"
	"devbox/internal/state"
)

// An exported layer is only a name, under which the world keeps that guest.

// handover finds the old and new login keys in a seed, and the host key.
var handover = regexp.MustCompile(`(?ms)^hand_over '?([\w+/=]+)'? '?([\w+/=]+)'? .*?'(ecdsa-\S+ [\w+/=]+)'`)

func (h hypervisor) Stacks(ctx context.Context, image provider.Image) ([]provider.Stack, error) {
	stack := provider.Stack{Part: "root", Volumes: []provider.Volume{{Name: image.Disk, Bytes: image.DiskBytes}}}
	return []provider.Stack{stack}, h.world.call(ctx, Point{Call: "Stacks"})
}

func (h hypervisor) ExportLayer(ctx context.Context, volume provider.Volume, w io.Writer) error {
	err := h.world.call(ctx, Point{Call: "ExportLayer"}, func() error {
		h.world.Exported[volume.Name] = h.world.Images[volume.Name]
		return nil
	})
	if err == nil {
		_, err = io.WriteString(w, volume.Name)
	}
	return err
}

// ImportLayer leaves half an image if it is cut short.
func (h hypervisor) ImportLayer(ctx context.Context, m provider.Machine, _ provider.Layer, r io.Reader) (provider.Volume, error) {
	volume := provider.Volume{Name: state.NewID(), Bytes: 1}
	name, err := io.ReadAll(r)
	if err != nil {
		return volume, err
	}
	return volume, h.world.call(ctx, Point{Call: "ImportLayer", Machine: m.Name}, func() error {
		h.world.Images[volume.Name] = Guest{half: true}
		return h.needRoom()
	}, func() error {
		saved, found := h.world.Exported[string(name)]
		if !found {
			return errors.New("it is no layer")
		}
		h.world.Images[volume.Name], h.world.Exported[volume.Name] = saved, saved
		return nil
	})
}

func (h hypervisor) ExportMemory(_ context.Context, image provider.Image, w io.Writer) error {
	_, err := io.WriteString(w, image.Memory)
	return err
}

func (h hypervisor) ImportMemory(ctx context.Context, m provider.Machine, image provider.Image, _ io.Reader, size int64) (provider.Image, error) {
	image.Memory, image.MemoryBytes = state.NewID()+".memory", size
	return image, h.world.call(ctx, Point{Call: "ImportMemory", Machine: m.Name})
}
