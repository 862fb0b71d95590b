// Package fake is a hypervisor and its guests in memory, for testing workflows.
// Each call is a series of steps, and a test can make it fail, hang or die before or after any of them.
package fake

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/trace"
)

// World is one hypervisor. A test may read and change it while no command runs.
type World struct {
	VMs    map[state.Stamp]*VM
	Images map[string]Guest // by the name of their disk. One that is not Running has no memory
	// Exported has those that have left for a shared cache.
	Exported map[string]Guest

	// Dir is a folder for the guests' shared folders.
	Dir string
	// Away means that the hypervisor cannot be reached, and Full that its storage has no room.
	Away, Full bool
	// BootTime is how long a guest takes to answer. It makes progress meanwhile, unless it is Stalled.
	BootTime time.Duration
	Stalled  bool
	// Plain means that the hypervisor has none of the optional abilities.
	Plain bool
	// Blind means that the guests' kernels cannot say what is read.
	Blind bool
	// Version is the hypervisor's. Memory that another has saved cannot be restored.
	Version string
	// FirstBoots counts the guests that were started from a box.
	FirstBoots int
	// Wrongs lists what a workflow must never do, and did.
	Wrongs []string

	// Intercept, if set, is called at every point where a call can be cut short. Its error ends the call there.
	Intercept func(ctx context.Context, point Point) error

	mu                  sync.Mutex
	lastPort, lastFiles int
}

// Point is a moment in a call.
type Point struct {
	Call, Machine string
	// StepsDone is zero before the call has had any effect.
	StepsDone int
}

// HostMemory is the most that a machine can have.
const HostMemory = 64 * devfile.GiB

// VM is what the hypervisor has of a machine.
type VM struct {
	Name   string
	Port   int
	Memory int64
	// Defined is false if only disks are left, and HasDisk if not even the root disk is.
	Defined, HasDisk bool
	Power            provider.State
	// Paused means that it is Suspended, but its memory has not been saved.
	Paused bool
	Guest
	Snapshots map[string]Guest // by ID
	// SharedLogin is true while that is open.
	SharedLogin bool
	// Tracked means that its writes are noted for the next image.
	Tracked bool

	token string
	// unwoken means that it runs on a checkpoint's memory, and has not been told so.
	unwoken bool
	// touches are the uses of its shared folders that no tracer has taken yet.
	touches    []trace.Touch
	neighbours []string
}

// Guest is a system, as a snapshot or an image holds it.
type Guest struct {
	// Disk has the names of files. Cache has those that are lost when the plug is pulled.
	Disk, Cache []string
	// Running is false if it has no memory.
	Running bool
	// Steps counts the provisioners that are running.
	Steps int

	// The public keys. A guest with no LoginKey answers no login.
	HostKey, LoginKey, LentKey string

	// files names the folder in the World's Dir that is its "/".
	files string
	// half marks an image that is still being saved.
	half  bool
	boots int
	// rebootDue is of this boot, and endedInOrder of the last.
	rebootDue, endedInOrder bool
	upAt                    time.Time
}

// Files is what a user sees in the guest, in order.
func (g Guest) Files() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(g.Disk, g.Cache))))
}

// Lists of files are replaced and never changed, so a copy of a Guest can share them.
func (g *Guest) flush() { g.Disk, g.Cache = g.Files(), nil }

// PullPlug loses the guest's memory.
func (vm *VM) PullPlug() {
	vm.Power, vm.Paused, vm.SharedLogin = provider.Stopped, false, false
	vm.Running, vm.Cache, vm.Steps = false, nil, 0
}

func (vm *VM) shutDown() {
	vm.flush()
	vm.PullPlug()
}

func (w *World) boot(vm *VM) {
	vm.Power, vm.Running, vm.upAt = provider.Running, true, time.Now().Add(w.BootTime)
	vm.boots++
	vm.rebootDue, vm.endedInOrder, vm.unwoken = false, false, false
}

// New returns a hypervisor with nothing on it.
func New() *World {
	return &World{VMs: map[state.Stamp]*VM{}, Images: map[string]Guest{}, Exported: map[string]Guest{}}
}

// Clone copies all but Intercept.
func (w *World) Clone() *World {
	c := New()
	c.Away, c.Full, c.BootTime, c.Stalled, c.FirstBoots, c.lastPort = w.Away, w.Full, w.BootTime, w.Stalled, w.FirstBoots, w.lastPort
	c.Plain, c.Version, c.Wrongs = w.Plain, w.Version, slices.Clone(w.Wrongs)
	c.Dir, c.lastFiles, c.Blind = w.Dir, w.lastFiles, w.Blind
	maps.Copy(c.Images, w.Images)
	maps.Copy(c.Exported, w.Exported)
	for stamp, vm := range w.VMs {
		copied := *vm
		copied.Snapshots = maps.Clone(vm.Snapshots)
		c.VMs[stamp] = &copied
	}
	return c
}

// Named returns a machine of that name, or nil.
func (w *World) Named(name string) *VM {
	for _, vm := range w.VMs {
		if vm.Name == name {
			return vm
		}
	}
	return nil
}

// ErrAway is the error of every call while the hypervisor is Away.
var ErrAway = errors.New("the hypervisor is away")

// step is a part of a call that happens whole or not at all.
type step func() error

// call runs steps, and lets Intercept cut in around each.
func (w *World) call(ctx context.Context, point Point, steps ...step) error {
	for ; ; point.StepsDone++ {
		if w.Intercept != nil {
			if err := w.Intercept(ctx, point); err != nil {
				return err
			}
		}
		if point.StepsDone == len(steps) {
			return nil
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := w.take(steps[point.StepsDone]); err != nil {
			return err
		}
	}
}

func (w *World) take(s step) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.Away {
		return ErrAway
	}
	return s()
}
