package provider

import (
	"context"
	"errors"
	"io"
	"net/netip"

	"devbox/internal/state"
	"devbox/internal/ui"
)

var (
	// ErrNotRunning comes with the console of a machine that will print no more.
	ErrNotRunning = errors.New("the guest has stopped")
	// ErrPort marks a Dial that reached SSH, but could not forward one of the machine's ports.
	ErrPort = errors.New("a port is not forwarded")
	// ErrUntouched marks a restore that was refused before it changed anything.
	ErrUntouched = errors.New("nothing was restored")
)

// Unseeded is Options under which a guest may get no seed, and so must bring its own login.
type Unseeded interface {
	OwnLogin() bool
}

// Suspender saves a running machine's memory and stops it. Start resumes it.
type Suspender interface {
	Suspend(context.Context, *Machine) error
}

// Snapshotter keeps named states of a machine. That of a running machine holds its memory.
type Snapshotter interface {
	SaveSnapshot(ctx context.Context, m *Machine, name string) error
	// RestoreSnapshot leaves the machine running if the snapshot was, and discards a suspended machine's memory first.
	RestoreSnapshot(context.Context, *Machine, state.Snapshot) error
	// DeleteSnapshot succeeds if there is no such snapshot.
	DeleteSnapshot(ctx context.Context, m *Machine, name string) error
}

// Updater changes a stopped machine's hardware from the record's Spec to want.
// It never shrinks or deletes a disk, and the caller saves the new Spec.
type Updater interface {
	Update(ctx context.Context, m *Machine, want state.Spec, options Options) error
}

// Console is a machine's serial port.
type Console interface {
	// ConsoleLog returns what was printed since the machine last started, also beside ErrNotRunning.
	ConsoleLog(context.Context, *Machine) (string, error)
	AttachConsole(context.Context, *Machine, *ui.UI) error
}

// Exporter takes disks out of the hypervisor.
type Exporter interface {
	// Copy makes scratch a stopped machine with a self-contained copy of the root disk of m, which is not running.
	Copy(ctx context.Context, m, scratch *Machine) error
	// Export writes the root disk of a stopped scratch machine as qcow2.
	Export(ctx context.Context, scratch *Machine, w io.Writer) error
}

// Networker makes private networks.
type Networker interface {
	// Subnets returns the ranges in use on the hypervisor's host, other than the project's own.
	Subnets(ctx context.Context, projectID string) ([]Subnet, error)
	// ReleaseNetworks removes those of the project's networks that no machine is on.
	ReleaseNetworks(ctx context.Context, projectID string) error
}

// Subnet is a range, and who has it.
type Subnet struct {
	CIDR  netip.Prefix
	Owner string
}

// Pruner keeps copies of boxes on the hypervisor.
type Pruner interface {
	// PruneBoxes removes the copies of every box whose digest is not in keep, unless a machine is built on them.
	PruneBoxes(ctx context.Context, keep []string) error
}

// Doctor checks a hypervisor's set-up. A Config implements it, since connecting is one of the checks.
type Doctor interface {
	Diagnose(context.Context, Env) []Finding
}

// Finding is the outcome of one check.
type Finding struct {
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	Detail   string   `json:"detail"`
	Fix      string   `json:"fix,omitempty"`
}

// Severity says whether a finding stops devbox from working.
type Severity string

// The severities.
const (
	OK      Severity = "ok"
	Warning Severity = "warning"
	Failure Severity = "failure"
)
