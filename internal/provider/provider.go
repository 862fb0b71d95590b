// Package provider is what the workflows need from a hypervisor. Each
// hypervisor has a package below this one, the only importer of its SDK.
package provider

import (
	"context"
	"time"

	"devbox/internal/box"
	"devbox/internal/cloudinit"
	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Kind is an entry in the table of providers.
type Kind struct {
	Name string
	// Cluster marks a hypervisor that other people share. There the first nic
	// carries SSH, the provider configures every nic, and since others can read
	// a seed, the host key is replaced at first contact. Ports and mounts are refused.
	Cluster bool
	// Configure decodes the provider's block, which may be empty. It connects to nothing.
	Configure func(*devfile.Block) Config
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
	// Check resolves everything that Create needs, and changes nothing. The Blueprint has no Image or Seed yet.
	Check(context.Context, *Machine, *Blueprint) error
	// Create makes the machine, starts it and sets its HypervisorID. It is called
	// once for a stamp: after a failure or an interruption, Destroy is.
	Create(context.Context, *Machine, *Blueprint) error
	// Inspect returns NotCreated only when the hypervisor answers that neither the machine nor a disk of it exists.
	Inspect(context.Context, *Machine) (State, error)
	// List returns the machines that bear this installation's stamp.
	List(context.Context) ([]Owned, error)
	// Start boots a stopped machine, or resumes a suspended one.
	Start(context.Context, *Machine) error
	// Stop shuts the guest down and waits for it, for as long as the context
	// allows. With force it pulls the plug, and discards a suspended machine's memory.
	Stop(ctx context.Context, m *Machine, force bool) error
	// Destroy removes whatever bears the stamp, and needs nothing else of the record.
	Destroy(context.Context, *Machine) error
	// Dial makes a running guest's SSH port reachable, and notes the way in the
	// record, which the caller saves: Login's Host, Port and Proxy, HostPorts and
	// Leased. It waits up to BootTimeout for an address, also when SSH is disabled.
	Dial(context.Context, *Machine) error
	Close() error
}

// State is what a hypervisor says of a machine.
type State string

// The states, as `status` prints them.
const (
	NotCreated State = "not_created"
	Running    State = "running"
	Stopped    State = "stopped"
	Suspended  State = "suspended"
	Unknown    State = "unknown"
)

// Machine is a record, while a command works on it.
type Machine struct {
	*state.Machine
	Project     string // its name
	Task        *ui.Task
	BootTimeout time.Duration
}

// Blueprint is what Create makes a machine from, beside the record's Spec.
type Blueprint struct {
	Config  *devfile.Machine
	Options Options
	// Image is the box, if the Options need one.
	Image *box.Image
	// Seed lacks only its NICs. Its User is empty if the box brings its own login.
	Seed  cloudinit.Seed
	Setup guest.Setup
}

// Owned is a machine found on a hypervisor.
type Owned struct {
	Stamp state.Stamp
	Name  string // the machine's, if the hypervisor still knows it
}

// DefaultDiskSize is the least size of a root disk made from a box, when disk_size is unset.
const DefaultDiskSize = 20 * devfile.GiB
