package provider

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"time"

	"devbox/internal/box"
	"devbox/internal/cloudinit"
	"devbox/internal/devfile"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Machine is what a provider is told of a machine.
type Machine struct {
	Stamp state.Stamp
	// Ancestor, if set, is the stamp that its MACs follow from.
	Ancestor      state.Stamp
	Name, Project string
	Spec          state.Spec
	Firmware      string
	state.Placement
	// Access is what Dial last returned, so that ports can stay where they were.
	Access    Access
	Snapshots []state.Snapshot
	// WasReady means that it may hold the user's work.
	WasReady bool
	// Dir is a folder on this computer that is removed with the machine.
	Dir   string
	Notes Notes

	Task        *ui.Task
	BootTimeout time.Duration
}

// Access is the way to a running guest.
type Access struct {
	Host  string
	Port  int
	Proxy []string // a command whose input and output lead to Host
	// HostPorts is where each forward listens, by port name.
	HostPorts map[string]int
	// Leased holds the addresses that DHCP gave the nics that the provider set up, by network name.
	Leased map[string]netip.Addr
}

// Notes is what a provider must remember of a machine, even if its call is cut short. The workflow stores it unread.
type Notes interface {
	Read() json.RawMessage
	Write(json.RawMessage) error
}

// LoadNotes returns what SaveNotes stored, or the zero value.
func LoadNotes[T any](m Machine) (T, error) {
	var notes T
	if m.Notes == nil || len(m.Notes.Read()) == 0 {
		return notes, nil
	}
	if err := json.Unmarshal(m.Notes.Read(), &notes); err != nil {
		return notes, fmt.Errorf("the record of %s is %w: %w", m.Name, state.ErrDamaged, err)
	}
	return notes, nil
}

// SaveNotes returns once the notes are safe on disk.
func SaveNotes[T any](m Machine, notes T) error {
	data, err := json.Marshal(notes)
	if err != nil {
		return err
	}
	return m.Notes.Write(data)
}

// Blueprint is what a machine is made from, beside its Spec.
type Blueprint struct {
	Config  *devfile.Machine
	Options Options
	// Image is the box, if the Options need one. Check is given it only if it has been fetched already.
	Image *box.Image
	// Seed lacks only its NICs. Its User is empty if the box brings its own login.
	Seed cloudinit.Seed
	// Thorough tells Check that a working machine will be given up for one with other hardware.
	Thorough bool
	// Identity is the bytes that RestoreImage writes over the start of the seed disk.
	Identity []byte
	// Paused tells RestoreImage to leave a guest that has memory paused, until Start.
	Paused bool
}

// DefaultDiskSize is the least size of a root disk made from a box, when disk_size is unset.
const DefaultDiskSize = 20 * devfile.GiB
