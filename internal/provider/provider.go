// Package provider is what the workflows need from a hypervisor. Each
// hypervisor has a package below this one, the only importer of its SDK.
//
// A provider takes plain values and returns plain values. It never sees a machine's record, and never logs in to a guest.
package provider

import (
	"context"

	"devbox/internal/devfile"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Kind is an entry in the table of providers.
type Kind struct {
	Name string
	Can  Abilities
	// Configure decodes the provider's block, which may be empty. It connects to nothing.
	Configure func(*devfile.Block) Config
}

// Abilities are known without connecting. What takes a call is an interface in optional.go.
type Abilities struct {
	ForwardPorts bool
	MountFolders bool
	TagVLANs     bool
	// Fence means that it makes a Spec's Fenced so, and that its Provider is a Fencer.
	Fence bool
	// ShareImages means that its Provider is an ImageSharer.
	ShareImages bool
	// ReachWithoutNICs means that SSH has an interface of its own. The nics are then set up over SSH, and reload can
	// change them. Otherwise the first nic carries SSH, and the provider sets them all up at the first boot.
	ReachWithoutNICs bool
	// KeepSeedPrivate means that no one else can read a seed. Otherwise the keys in it are replaced at first contact.
	KeepSeedPrivate bool
	// LockBoxLogins means that a login that a box brings is devbox's to lock. A cluster's templates are other people's.
	LockBoxLogins bool
}

// Config is a provider's settings.
type Config interface {
	// Machine decodes the provider's block in a machine, fills in the machine's
	// defaults, and reports what it cannot do as faults. It connects to nothing.
	Machine(*devfile.Machine) Options
	// Endpoint is the URI or URL where new machines go, with no credentials in it.
	Endpoint() (string, error)
	// Connect opens an endpoint: Endpoint's, or the one that a machine was made on.
	Connect(ctx context.Context, env Env, endpoint string) (Provider, error)
}

// Options is a provider's own settings for one machine.
type Options interface {
	// NeedsBox is false when the machine is made from something else, such as a template.
	NeedsBox() bool
	// Settings lists the options for the record, where `plan` compares them.
	Settings() []state.Setting
}

// Env is what a connection has from the rest of devbox.
type Env struct {
	Home         state.Home
	Installation string
	Task         *ui.Task
}

// Provider is a connection to a hypervisor. Several machines use it at once.
// Every method can be repeated, returns soon after its context ends, and
// touches only what bears the machine's stamp.
type Provider interface {
	// Check finds whatever would make Create refuse, and leaves nothing behind. The Blueprint has no Seed yet.
	Check(context.Context, Machine, Blueprint) error
	// Create makes the machine and starts it. After a failure or an interruption, Destroy is called before it is again.
	Create(context.Context, Machine, Blueprint) (state.Placement, error)
	// Inspect returns NotCreated only when the hypervisor answers that neither the machine nor a disk of it exists.
	Inspect(context.Context, Machine) (State, error)
	// List returns the machines that bear this installation's stamp.
	List(context.Context) ([]Owned, error)
	// Start boots a stopped machine, or resumes a suspended one.
	Start(context.Context, Machine) error
	// Stop shuts the guest down and waits for it, for as long as the context
	// allows. With force it pulls the plug, and discards a suspended machine's memory.
	Stop(ctx context.Context, m Machine, force bool) error
	// Destroy removes whatever bears the stamp, and needs nothing else of the Machine.
	// Until the root disk is gone, what is left is a whole machine.
	Destroy(context.Context, Machine) error
	// Dial makes a running guest's SSH port and the Spec's ports reachable. It waits up to BootTimeout
	// for an address, also when SSH is disabled. The Access is valid beside ErrPort too.
	Dial(context.Context, Machine) (Access, error)
	Close() error
}

// State is what a hypervisor says of a machine.
type State string

// The states that `status` prints. A machine that is merely paused counts as suspended.
const (
	NotCreated State = "not_created"
	Running    State = "running"
	Stopped    State = "stopped"
	Suspended  State = "suspended"
	Unknown    State = "unknown"
)

// Special cases of the states above.
const (
	// OutOfSpace is Suspended: the hypervisor paused the machine because its disk cannot grow.
	OutOfSpace State = "out_of_space"
	// Remnant is Stopped: the machine and its root disk are gone, but something else of it is left.
	Remnant State = "remnant"
)

// General returns the state that this one is a case of.
func (s State) General() State {
	switch s {
	case OutOfSpace:
		return Suspended
	case Remnant:
		return Stopped
	default:
		return s
	}
}

// Owned is a machine found on a hypervisor.
type Owned struct {
	Stamp state.Stamp
	Name  string // the machine's, if the hypervisor still knows it
}
