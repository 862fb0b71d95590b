package machine

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Machine has a record, and a connection to its hypervisor.
type Machine struct {
	// source is the shared cache from which this command has made it, if any.
	source string
	slot   Slot
	task   *ui.Task
	record *state.Machine
	hv     Hypervisor
	now    provider.State
	// changed is true once this command has done something to it.
	changed bool
}

// Record is for reading.
func (m *Machine) Record() *state.Machine { return m.record }

// State is what the hypervisor last said.
func (m *Machine) State() provider.State { return m.now.General() }

func (m *Machine) inspect(ctx context.Context) (err error) {
	m.now, err = m.hv.Inspect(ctx, m.value())
	return err
}

// isGone is also true of what an interrupted destroy has left.
func (m *Machine) isGone() bool {
	return m.now == provider.NotCreated || m.now == provider.Remnant && m.record.Operation.Name == state.Destroy
}

func (m *Machine) isWarmingUp() bool { return m.record.Operation.Name == state.WarmUp }

// begin records an operation before its first call to the hypervisor.
func (m *Machine) begin(name state.OperationName, subject string) error {
	m.record.Operation = state.Operation{Name: name, Subject: subject}
	return m.record.Save()
}

// end records that no operation is in progress, with whatever else has changed.
func (m *Machine) end() error { return m.begin("", "") }

// value is the machine as a provider takes it.
func (m *Machine) value() provider.Machine {
	r := m.record
	v := provider.Machine{
		Stamp: r.Stamp, Ancestor: r.Ancestor, Name: r.Name, Spec: r.Spec, Firmware: r.Firmware, Placement: r.Placement,
		Access:    provider.Access{Host: r.Login.Host, Port: r.Login.Port, HostPorts: maps.Clone(r.HostPorts), Leased: maps.Clone(r.Leased)},
		Snapshots: slices.Clone(r.Snapshots), WasReady: r.WasReady, Dir: r.Path(""), Notes: notes{r},
		Task: m.task, BootTimeout: cmp.Or(m.slot.Settings.BootTimeout, devfile.DefaultBootTimeout),
	}
	if m.slot.Project != nil {
		v.Project = m.slot.Project.Name
	}
	if m.isWarmingUp() {
		v.Spec.NICs, v.Spec.Disks = nil, nil // they come with the identity
	}
	return v
}

// notes implements provider.Notes.
type notes struct{ record *state.Machine }

func (n notes) Read() json.RawMessage { return n.record.Notes }

func (n notes) Write(data json.RawMessage) error {
	n.record.Notes = data
	return n.record.Save()
}

// ability returns the hypervisor as one of the optional interfaces, or says that it cannot do what.
func ability[T any](m *Machine, what string) (T, error) {
	can, ok := m.hv.Provider.(T)
	if !ok {
		return can, ui.Errorf("the %s provider cannot %s", m.record.Provider, what)
	}
	return can, nil
}

// RequireRunning is the error for a command that needs a running guest, or nil.
func (m *Machine) RequireRunning() error {
	switch m.now {
	case provider.Running:
		return nil
	case provider.OutOfSpace:
		return m.outOfSpace()
	default:
		return ui.Errorf("it is %s", m.State()).WithHint("run `devbox %s %s`.", m.startCommand(), m.slot.Name)
	}
}

// startCommand is one that works: up needs the Devfile to name the machine.
func (m *Machine) startCommand() string {
	if m.slot.Settings.Undeclared {
		return "resume"
	}
	return "up"
}

func (m *Machine) outOfSpace() error {
	return ui.Errorf("it is paused, because %w", provider.ErrNoSpace).
		WithHint("free some space there, as with `devbox box prune`, then run `devbox %s %s`. Nothing is lost.", m.startCommand(), m.slot.Name)
}

// requireSettledDisk refuses to copy a disk that lacks what the guest's saved memory holds.
func requireSettledDisk(m *Machine) error {
	switch m.now {
	case provider.OutOfSpace:
		return m.outOfSpace()
	case provider.Suspended:
		return ui.Errorf("it is suspended, so its disk is not up to date").
			WithHint("run `devbox resume %s` or `devbox halt %[1]s` first.", m.slot.Name)
	default:
		return nil
	}
}

func neverReady(name string) error {
	return ui.Errorf("its first boot has not finished").WithHint("`devbox up %s` continues that boot.", name)
}

// Trouble is what a user should know of the machine beside its state, or nil.
func Trouble(m *Machine) error {
	if m.now == provider.OutOfSpace {
		return m.outOfSpace()
	}
	return unfinishedRestore(m.record)
}

// warn prints an error that stops nothing, with its hint.
func warn(task *ui.Task, err error) {
	if hint := ui.HintOf(err); hint != "" {
		task.Warnf("%v; %s", err, hint)
	} else if err != nil {
		task.Warnf("%v", err)
	}
}
