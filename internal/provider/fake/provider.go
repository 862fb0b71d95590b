package fake

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/state"
)

// Kind is the world's entry in a table of providers.
func (w *World) Kind() provider.Kind {
	return provider.Kind{
		Name: "fake", Configure: func(b *devfile.Block) provider.Config { return config{w, b.String("token", "")} },
		Can: provider.Abilities{
			ForwardPorts: true, MountFolders: true, Fence: true, ShareImages: true,
			ReachWithoutNICs: true, KeepSeedPrivate: true, LockBoxLogins: true,
		},
	}
}

type config struct {
	world *World
	token string
}

func (config) Machine(m *devfile.Machine) provider.Options {
	m.CPUs, m.Memory = cmp.Or(m.CPUs, 1), cmp.Or(m.Memory, devfile.GiB)
	return options{}
}

func (config) Endpoint() (string, error) { return "fake:///", nil }

func (c config) Connect(ctx context.Context, env provider.Env, _ string) (provider.Provider, error) {
	var hv provider.Provider = hypervisor{c.world, env.Installation, c.token}
	if c.world.Plain {
		hv = struct{ provider.Provider }{hv}
	}
	return hv, c.world.call(ctx, Point{Call: "Connect"})
}

type options struct{}

func (options) NeedsBox() bool            { return true }
func (options) Settings() []state.Setting { return nil }

// hypervisor implements provider.Provider, and every optional interface that is about one machine.
type hypervisor struct {
	world        *World
	installation string
	// token is a credential. Inspect answers only to the one that a machine was made with.
	token string
}

// vmStep is a step on a machine that the hypervisor has.
type vmStep func(*VM) error

var (
	errNoVM       = errors.New("there is no such machine")
	errNotRunning = errors.New("the machine does not run")
)

func (h hypervisor) onVM(ctx context.Context, call string, m provider.Machine, vmSteps ...vmStep) error {
	var steps []step
	for _, s := range vmSteps {
		steps = append(steps, func() error {
			if vm := h.world.VMs[m.Stamp]; vm != nil && vm.HasDisk {
				return s(vm)
			}
			return errNoVM
		})
	}
	return h.world.call(ctx, Point{Call: call, Machine: m.Name}, steps...)
}

func (h hypervisor) needRoom() error {
	if h.world.Full {
		return provider.ErrNoSpace
	}
	return nil
}

func fitsHost(memory int64) error {
	if memory > HostMemory {
		return errors.New("the host lacks the memory")
	}
	return nil
}

func placementOf(m provider.Machine) state.Placement {
	return state.Placement{HypervisorID: m.Stamp.Machine}
}

// Check finds too much memory only when it is thorough, as a real hypervisor does.
func (h hypervisor) Check(ctx context.Context, m provider.Machine, bp provider.Blueprint) error {
	return h.world.call(ctx, Point{Call: "Check", Machine: m.Name}, func() error {
		if bp.Thorough {
			return fitsHost(m.Spec.Memory)
		}
		return nil
	})
}

func (h hypervisor) Create(ctx context.Context, m provider.Machine, bp provider.Blueprint) (state.Placement, error) {
	return placementOf(m), h.world.call(ctx, Point{Call: "Create", Machine: m.Name}, func() error {
		if h.world.VMs[m.Stamp] != nil {
			h.world.Wrongs = append(h.world.Wrongs, m.Name+" was created twice")
		}
		return h.makeDisk(m, Guest{HostKey: bp.Seed.HostKey.Public, LoginKey: bp.Seed.AuthorizedKey})
	}, func() error {
		h.world.FirstBoots++
		return h.start(h.world.VMs[m.Stamp])
	})
}

func (h hypervisor) makeDisk(m provider.Machine, contents Guest) error {
	if err := h.needRoom(); err != nil {
		return err
	}
	h.world.lastPort++
	contents.files = h.world.copyFiles("")
	h.world.VMs[m.Stamp] = &VM{
		Name: m.Name, token: h.token, Port: h.world.lastPort, Memory: m.Spec.Memory, HasDisk: true, Power: provider.Stopped,
		Guest: contents, Snapshots: map[string]Guest{},
	}
	return nil
}

func (h hypervisor) Inspect(ctx context.Context, m provider.Machine) (provider.State, error) {
	var now provider.State
	err := h.world.call(ctx, Point{Call: "Inspect", Machine: m.Name}, func() error {
		switch vm := h.world.VMs[m.Stamp]; {
		case vm == nil:
			now = provider.NotCreated
		case vm.token != h.token:
			return errors.New("the token is refused")
		case !vm.HasDisk:
			now = provider.Remnant
		case vm.Paused && h.world.Full:
			now = provider.OutOfSpace
		default:
			now = vm.Power
		}
		return nil
	})
	if err != nil {
		return provider.Unknown, err
	}
	return now, nil
}

func (h hypervisor) List(ctx context.Context) (owned []provider.Owned, err error) {
	err = h.world.call(ctx, Point{Call: "List"}, func() error {
		for stamp, vm := range h.world.VMs {
			if stamp.Installation == h.installation {
				owned = append(owned, provider.Owned{Stamp: stamp, Name: vm.Name})
			}
		}
		return nil
	})
	return owned, err
}

func (h hypervisor) Start(ctx context.Context, m provider.Machine) error {
	return h.onVM(ctx, "Start", m, h.start)
}

func (h hypervisor) start(vm *VM) error {
	vm.Defined = true
	if err := fitsHost(vm.Memory); err != nil {
		return err
	}
	if !vm.Running {
		h.world.boot(vm)
	}
	vm.Power, vm.Paused = provider.Running, false
	return nil
}

func (h hypervisor) Stop(ctx context.Context, m provider.Machine, force bool) error {
	return h.onVM(ctx, "Stop", m, func(vm *VM) error {
		switch {
		case force:
			vm.PullPlug()
		case vm.Power == provider.Suspended:
			return errNotRunning
		default:
			vm.shutDown()
		}
		return nil
	})
}

func (h hypervisor) Destroy(ctx context.Context, m provider.Machine) error {
	ifThere := func(change func(*VM)) step {
		return func() error {
			if vm := h.world.VMs[m.Stamp]; vm != nil {
				change(vm)
			}
			return nil
		}
	}
	return h.world.call(ctx, Point{Call: "Destroy", Machine: m.Name},
		ifThere(func(vm *VM) { vm.PullPlug(); vm.Defined = false }),
		ifThere(func(vm *VM) { vm.HasDisk = false }),
		ifThere(func(*VM) { delete(h.world.VMs, m.Stamp) }))
}

func (h hypervisor) Dial(ctx context.Context, m provider.Machine) (access provider.Access, err error) {
	err = h.onVM(ctx, "Dial", m, func(vm *VM) error {
		if !vm.Running {
			return errNotRunning
		}
		access = provider.Access{Host: "guest.test", Port: vm.Port, HostPorts: map[string]int{}}
		for _, port := range m.Spec.Ports {
			access.HostPorts[port.Name] = cmp.Or(port.Host, port.Guest)
		}
		return nil
	})
	return access, err
}

func (hypervisor) Close() error { return nil }

func (h hypervisor) Suspend(ctx context.Context, m provider.Machine) error {
	return h.onVM(ctx, "Suspend", m, func(vm *VM) error {
		if err := h.needRoom(); err != nil || !vm.Running {
			return err
		}
		vm.Power, vm.Paused, vm.SharedLogin = provider.Suspended, false, false
		return nil
	})
}

func (h hypervisor) Update(ctx context.Context, m provider.Machine, want state.Spec, _ provider.Options) (state.Placement, error) {
	return placementOf(m), h.onVM(ctx, "Update", m, func(vm *VM) error {
		if vm.Running {
			return fmt.Errorf("%s is not stopped", m.Name)
		}
		vm.Memory, vm.Defined = want.Memory, true
		return nil
	})
}
