package fake

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"devbox/internal/provider"
	"devbox/internal/state"
)

// SaveSnapshot leaves the machine paused if it is cut short, as a hypervisor that dies does.
func (h hypervisor) SaveSnapshot(ctx context.Context, m provider.Machine, s state.Snapshot) error {
	return h.onVM(ctx, "SaveSnapshot", m, func(vm *VM) error {
		if _, taken := vm.Snapshots[s.ID]; taken {
			h.world.Wrongs = append(h.world.Wrongs, "the snapshot ID "+s.ID+" was used twice")
		}
		if vm.Running {
			vm.Power, vm.Paused = provider.Suspended, true
		}
		return nil
	}, func(vm *VM) error {
		if vm.Running {
			vm.Power, vm.Paused = provider.Running, false
		}
		if err := h.needRoom(); err != nil {
			return err
		}
		vm.Snapshots[s.ID] = h.world.copyOf(vm.Guest)
		return nil
	})
}

func (h hypervisor) RestoreSnapshot(ctx context.Context, m provider.Machine, s state.Snapshot) error {
	return h.onVM(ctx, "RestoreSnapshot", m, func(vm *VM) error {
		if _, found := vm.Snapshots[s.ID]; !found {
			return fmt.Errorf("%w: there is no such snapshot", provider.ErrUntouched)
		}
		if vm.Power == provider.Suspended {
			vm.PullPlug()
		}
		return nil
	}, func(vm *VM) error {
		vm.PullPlug()
		vm.Guest, vm.Defined, vm.Memory = h.world.copyOf(vm.Snapshots[s.ID]), true, s.Contents.Spec.Memory
		if vm.Running {
			vm.Power = provider.Running
		}
		return nil
	})
}

func (h hypervisor) DeleteSnapshot(ctx context.Context, m provider.Machine, s state.Snapshot) error {
	return h.onVM(ctx, "DeleteSnapshot", m, func(vm *VM) error {
		delete(vm.Snapshots, s.ID)
		return nil
	})
}

func (hypervisor) Storage() string { return "" }

func (h hypervisor) Fingerprint(ctx context.Context, m provider.Machine) (string, error) {
	return "fake" + h.world.Version, h.world.call(ctx, Point{Call: "Fingerprint", Machine: m.Name})
}

func newImage(m provider.Machine, memory bool) provider.Image {
	name := state.NewID()
	if !memory {
		return provider.Image{Disk: name, DiskBytes: m.Spec.Memory}
	}
	return provider.Image{Disk: name, DiskBytes: 1, Memory: name + ".memory", MemoryBytes: m.Spec.Memory - 1}
}

func (h hypervisor) Pause(ctx context.Context, m provider.Machine) error {
	return h.onVM(ctx, "Pause", m, func(vm *VM) error {
		if !vm.Running {
			return errNotRunning
		}
		vm.Power, vm.Paused = provider.Suspended, true
		return nil
	})
}

func (h hypervisor) EndTracking(ctx context.Context, m provider.Machine) error {
	return h.onVM(ctx, "EndTracking", m, func(vm *VM) error {
		vm.Tracked = false
		return nil
	})
}

// SaveImage leaves half an image if it is cut short.
func (h hypervisor) SaveImage(ctx context.Context, m provider.Machine, how provider.Saving) (provider.Image, error) {
	image := newImage(m, how.Memory)
	return image, h.onVM(ctx, "SaveImage", m, func(vm *VM) error {
		if !vm.Paused {
			h.world.Wrongs = append(h.world.Wrongs, m.Name+" was copied while it ran")
		}
		if err := h.needRoom(); err != nil {
			return err
		}
		h.world.Images[image.Disk] = Guest{half: true}
		return nil
	}, func(vm *VM) error {
		if _, found := h.world.Images[image.Disk]; !found {
			h.world.Wrongs = append(h.world.Wrongs, "an image was swept away while it was being saved")
		}
		saved := h.world.copyOf(vm.Guest)
		saved.Running, vm.Tracked = how.Memory, how.Track
		h.world.Images[image.Disk] = saved
		return nil
	})
}

func (h hypervisor) HasImage(ctx context.Context, image provider.Image) (found bool, err error) {
	err = h.world.call(ctx, Point{Call: "HasImage"}, func() error {
		saved, exists := h.world.Images[image.Disk]
		found = exists && (saved.Running || image.Memory == "")
		return nil
	})
	return found, err
}

func (h hypervisor) RestoreImage(ctx context.Context, m provider.Machine, bp provider.Blueprint, image provider.Image) (state.Placement, error) {
	return placementOf(m), h.world.call(ctx, Point{Call: "RestoreImage", Machine: m.Name}, func() error {
		return h.makeDisk(m, Guest{HostKey: bp.Seed.HostKey.Public, LoginKey: bp.Seed.AuthorizedKey})
	}, func() error {
		saved, found := h.world.Images[image.Disk]
		if !found {
			return errors.New("the image is gone")
		}
		if saved.half {
			h.world.Wrongs = append(h.world.Wrongs, m.Name+" was restored from half an image")
		}
		vm := h.world.VMs[m.Stamp]
		keys := handover.FindStringSubmatch(bp.Seed.BootScript)
		isWarm := bp.Identity != nil && keys == nil
		if !isWarm {
			vm.HostKey, vm.LoginKey, vm.LentKey = saved.HostKey, saved.LoginKey, saved.LentKey
		}
		if keys != nil {
			vm.LoginKey, vm.HostKey = strings.Replace(vm.LoginKey, keys[1], keys[2], 1), keys[3]
		}
		vm.Disk, vm.files = saved.Disk, h.world.copyFiles(saved.files)
		if image.Memory == "" {
			return h.start(vm)
		}
		vm.Cache, vm.Running, vm.unwoken = saved.Cache, true, !isWarm
		if err := h.start(vm); err != nil || !bp.Paused {
			return err
		}
		vm.Power, vm.Paused = provider.Suspended, true
		return nil
	})
}

func (h hypervisor) SweepImages(ctx context.Context, keep []provider.Image) error {
	return h.world.call(ctx, Point{Call: "SweepImages"}, func() error {
		maps.DeleteFunc(h.world.Images, func(name string, _ Guest) bool {
			return !slices.ContainsFunc(keep, func(image provider.Image) bool { return image.Disk == name })
		})
		return nil
	})
}

func (h hypervisor) Copy(ctx context.Context, m, scratch provider.Machine) error {
	return h.onVM(ctx, "Copy", m, func(vm *VM) error {
		if vm.Power == provider.Running {
			h.world.Wrongs = append(h.world.Wrongs, "the disk of "+m.Name+" was copied while it ran")
		}
		return h.makeDisk(scratch, Guest{Disk: vm.Disk, HostKey: vm.HostKey, LoginKey: vm.LoginKey})
	})
}

func (h hypervisor) Export(ctx context.Context, scratch provider.Machine, w io.Writer) error {
	return h.onVM(ctx, "Export", scratch, func(*VM) error {
		_, err := w.Write(Box())
		return err
	})
}

// Box is a small raw disk image with nothing but a boot signature.
func Box() []byte {
	disk := make([]byte, 4096)
	copy(disk[510:], "\x55\xaa")
	return disk
}
