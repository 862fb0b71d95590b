package state

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/uuid"
)

// Stamp marks what devbox owns on a hypervisor. Nothing that lacks this installation's stamp is touched.
type Stamp struct {
	Installation string `json:"installation"`
	Project      string `json:"project"`
	Machine      string `json:"machine"`
}

// String is safe in any name: hexadecimal digits and two hyphens.
func (s Stamp) String() string { return s.Installation + "-" + s.Project + "-" + s.Machine }

// UUID is the machine's on libvirt, so its domain is found even if the command that made it never got to say so.
func (s Stamp) UUID() uuid.UUID {
	return uuid.NewSHA1(uuid.NameSpaceURL, []byte("urn:devbox:stamp/"+s.String()+"/"))
}

// Machine is the record of one machine. It is saved before anything is created, and removed last.
type Machine struct {
	Versioned
	Name     string `json:"name"`
	Stamp    Stamp  `json:"stamp"`
	Provider string `json:"provider"`
	Endpoint string `json:"endpoint"` // the URI or URL it was made on, with no credentials

	// Operation is what a command is doing to the machine, or was when it was interrupted.
	Operation Operation `json:"operation,omitzero"`
	// WasReady is true once the machine has been ready.
	WasReady bool `json:"was_ready"`
	Todo     Todo `json:"todo,omitzero"`

	BoxDigest string `json:"box_digest,omitempty"`
	Firmware  string `json:"firmware,omitempty"` // the Devfile's, else the box's
	// Ancestor is the machine whose checkpoint this one was restored from. It has that one's MACs.
	Ancestor Stamp `json:"ancestor,omitzero"`
	// InstanceID is what cloud-init knows a restored guest by. It is empty if the guest had a first boot of its own.
	InstanceID string `json:"instance_id,omitempty"`
	Placement
	Login Login `json:"login"`
	// HostPorts is where each forward listens now, by port name.
	HostPorts map[string]int `json:"host_ports,omitempty"`
	// Leased holds the addresses that DHCP gave, by network name.
	Leased map[string]netip.Addr `json:"leased,omitempty"`

	// Allow is what a fenced guest may reach. A snapshot does not take it back.
	Allow []string `json:"allow,omitempty"`

	Contents
	Snapshots []Snapshot `json:"snapshots,omitempty"`
	// Notes belong to the provider, and share the record's format version.
	Notes json.RawMessage `json:"private,omitempty"`

	dir string
}

// Operation is work that takes several calls to a hypervisor, and leaves the machine in between states if cut short.
type Operation struct {
	Name OperationName `json:"name"`
	// Subject is the snapshot's name for Restore, and the warm image's key for WarmUp.
	Subject string `json:"subject,omitempty"`
}

// OperationName says which operation is in progress. The zero value is none.
type OperationName string

// The operations.
const (
	// Create makes a machine, which holds nothing of the user's yet.
	Create OperationName = "create"
	// WarmUp boots a new machine with no identity, to save it as its box's warm image.
	WarmUp OperationName = "warm-up"
	// Pause holds a running machine still, while a snapshot or a box is made of it.
	Pause OperationName = "pause"
	// Restore takes a machine back to a snapshot.
	Restore OperationName = "restore"
	// Destroy removes a machine.
	Destroy OperationName = "destroy"
)

// Todo is what must be done in the guest before it counts as ready.
type Todo struct {
	SetClock bool `json:"set_clock,omitempty"` // its clock has stood still
	GrowRoot bool `json:"grow_root,omitempty"` // its disk is larger than its file system
	EndStep  bool `json:"end_step,omitempty"`  // a provisioner's script or module may still be running
	// ReturnLogin means that it may accept the key that was lent for a checkpoint.
	ReturnLogin bool `json:"return_login,omitempty"`
	// EndTracking means that the hypervisor may be noting its writes, for a next checkpoint.
	EndTracking bool `json:"end_tracking,omitempty"`
}

// Placement is what a hypervisor made of a machine.
type Placement struct {
	HypervisorID string `json:"hypervisor_id,omitempty"`
	DomainType   string `json:"domain_type,omitempty"`
}

// Contents is the part of a record that describes the disk and the hardware, and so travels with a snapshot.
type Contents struct {
	Spec Spec `json:"spec"`
	// Setup is the digest of the names, addresses and mounts last given to the guest.
	Setup string `json:"setup,omitempty"`
	// Steps maps each provisioner that has run to the digest of what it ran.
	Steps map[string]string `json:"steps,omitempty"`
	// Provisioned is true when the last run left no provisioner pending.
	Provisioned bool `json:"provisioned"`
}

// Login is how to reach the guest's SSH server.
type Login struct {
	Disabled bool     `json:"disabled,omitempty"`
	Host     string   `json:"host,omitempty"`
	Port     int      `json:"port,omitempty"`
	Proxy    []string `json:"proxy,omitempty"` // a command whose input and output lead to Host
	User     string   `json:"user"`
	// Own means that the box brings its login, and may have no cloud-init.
	Own          bool `json:"own,omitempty"`
	Vagrant      bool `json:"vagrant,omitempty"`
	ForwardAgent bool `json:"forward_agent,omitempty"`
	// SharedKey is the path of the key to keep using, under insert_key = false.
	SharedKey string `json:"shared_key,omitempty"`
	// WindowsShell is "cmd" or "powershell" for a Windows guest, once it has been logged in to.
	WindowsShell string `json:"windows_shell,omitempty"`
	// PublishedKeys are host keys of the guest whose private halves are in a shared cache, so that they prove nothing.
	PublishedKeys []string `json:"published_keys,omitempty"`
	// Secured means that first contact is over: the keys are the final ones.
	Secured bool `json:"secured"`
}

// Snapshot is a saved state, and what the record said then.
type Snapshot struct {
	Name string `json:"name"`
	// ID is its name on the hypervisor. None is used twice, so a new snapshot can be whole before the old one goes.
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	Running bool      `json:"running"`
	// StepRunning means that its memory may hold an interrupted provisioner.
	StepRunning bool `json:"step_running,omitempty"`
	// Complete is false until it is saved, and again once it is replaced or deleted. Such a one is only litter.
	Complete bool     `json:"complete"`
	Contents Contents `json:"contents"`
}

func (p *Project) machinesDir() string { return filepath.Join(p.home.projectDir(p.ID), "machines") }

// MachineLock guards every change to the named machine, whether or not it exists. Its holder shares the project's Lock.
// It needs no folder of its own, which a full disk would refuse.
func (p *Project) MachineLock(name string) Lock { return p.ownLock("lock-" + name) }

// NewMachine returns a record with a new stamp. It is not yet saved.
func (p *Project) NewMachine(name string) *Machine {
	return &Machine{
		Name:      name,
		Stamp:     Stamp{Installation: p.Installation, Project: p.ID, Machine: NewID()},
		Operation: Operation{Name: Create},
		dir:       filepath.Join(p.machinesDir(), name),
	}
}

// Machine returns the named machine's record, or nil if there is none.
func (p *Project) Machine(name string) (*Machine, error) {
	dir := filepath.Join(p.machinesDir(), name)
	stored, err := readWithSpare[storedMachine](filepath.Join(dir, "record.json"))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case stored.Name != name || !idPattern.MatchString(stored.Stamp.Machine):
		return nil, fmt.Errorf("the record in %s is %w: it does not describe this machine", dir, ErrDamaged)
	}
	stored.dir = dir
	return stored.current(), nil
}

// MachineNames lists the machines that may have a record, in order.
func (p *Project) MachineNames() ([]string, error) {
	entries, err := os.ReadDir(p.machinesDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var names []string
	for _, entry := range entries {
		if entry.IsDir() && entry.Name()[0] != '.' {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// MayRecord reports whether a record has this stamp, or one that cannot be read might.
func (h Home) MayRecord(stamp Stamp) bool {
	p := &Project{ID: stamp.Project, home: h}
	names, err := p.MachineNames()
	return err != nil || slices.ContainsFunc(names, func(name string) bool {
		m, err := p.Machine(name)
		return err != nil || m != nil && m.Stamp == stamp
	})
}

// RecordPath is the file that Save replaces.
func (m *Machine) RecordPath() string { return m.Path("record.json") }

// Save writes the record.
func (m *Machine) Save() error { return writeWithSpare(m.RecordPath(), m) }

// Remove deletes the record and the machine's keys, all at once.
func (m *Machine) Remove() error {
	bin := filepath.Join(filepath.Dir(m.dir), "."+m.Name)
	if err := os.RemoveAll(bin); err != nil {
		return err
	}
	if err := os.Rename(m.dir, bin); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(bin)
}

// Exists reports whether the machine is past its creation. A nil record does not exist.
func (m *Machine) Exists() bool { return m != nil && m.Operation.Name != Create }

// Snapshot returns the complete snapshot of that name, or nil.
func (m *Machine) Snapshot(name string) *Snapshot {
	at := slices.IndexFunc(m.Snapshots, func(s Snapshot) bool { return s.Name == name && s.Complete })
	if at < 0 {
		return nil
	}
	return &m.Snapshots[at]
}

// Path names a file that is private to the machine and removed with it.
func (m *Machine) Path(name string) string { return filepath.Join(m.dir, name) }

// KeyPath is the private key that logs in once first contact is over.
func (m *Machine) KeyPath() string {
	if m.Login.SharedKey != "" {
		return m.Login.SharedKey
	}
	return m.Path("private_key")
}

// HostKeyPath is the private host key that devbox made for the guest.
func (m *Machine) HostKeyPath() string { return m.Path("host_key") }

// KnownHostsPath is the file that pins the guest's host key.
func (m *Machine) KnownHostsPath() string { return m.Path("known_hosts") }

// MAC is the hardware address of one of the machine's nics. Unless the Devfile fixes it, it is the same for all its life.
func (s Stamp) MAC(nic NIC) string {
	if nic.FixedMAC != "" {
		return nic.FixedMAC
	}
	sum := sha256.Sum256([]byte(s.String() + "/" + nic.Network))
	return fmt.Sprintf("52:%02x:%02x:%02x:%02x:%02x", sum[0], sum[1], sum[2], sum[3], sum[4])
}

// FoldersLock is held by whoever has the machine's folders open.
func (m *Machine) FoldersLock() Lock { return Lock{path: m.Path("folders.lock")} }

// PortsLock is held by a companion that listens for the port blocks, and shared by whoever has the hypervisor do so.
func (m *Machine) PortsLock() Lock { return Lock{path: m.Path("ports.lock")} }

// GatewayLock is held by a fenced machine's gateway.
func (m *Machine) GatewayLock() Lock { return Lock{path: m.Path("gateway.lock")} }
