// Package pvesim is a simulated Proxmox VE cluster for tests, served over TLS on loopback.
//
// It has the quirks that a client can trip over: errors only in the status line,
// an id race that is lost inside the task, tasks that end in WARNINGS, an index
// that lags, strict parameters, and a guest agent that is slow to tell the truth.
// It has two nodes and one template, and boots nothing unless a test's hooks do.
package pvesim

import (
	"cmp"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// The tokens that the cluster takes.
const (
	Token      = "alice@pve!dev=0a11ce00-1111-4222-8333-444455556666"
	OtherToken = "bob@pve!dev=0b0b0000-7777-4888-8999-aaaabbbbcccc"
)

// The template that every cluster starts with: 2 cores, 2GiB, an 8GiB disk on shared storage, and a NIC on vmbr0.
const (
	Template   = "debian-13"
	TemplateID = 9000
)

// Pool is the cluster's one resource pool.
const Pool = "labs"

// Options configure a cluster. The hooks run without the cluster's lock, and may run for several VMs at once.
type Options struct {
	// Version defaults to 9.0.3. Older ones lack what the real releases lack.
	Version string
	// OnStart is called whenever a VM starts or leaves hibernation. Its error fails the task.
	OnStart func(VM) error
	// OnStop is called whenever a VM stops or hibernates, also when the test ends. Only a shutdown is graceful.
	OnStop func(vm VM, graceful bool)
	// Address gives what the agent reports for the nth NIC, once it is up. An invalid
	// address leaves the NIC link-local. The default is DefaultAddress.
	Address func(vm VM, nic int) netip.Addr
	// NoAgent makes every guest one in which the agent is not installed.
	NoAgent bool
	// NoShutdown makes every guest ignore the power button.
	NoShutdown bool
	// RestrictTags lets nobody but an administrator set a tag.
	RestrictTags bool
	// Privileges lists what a token holds on a path. The default is all. Only /access/permissions goes by it.
	Privileges func(path string) []string
	// Agent, if set, answers for the guest agent in place of Address and NoAgent.
	Agent func(VM) (json.RawMessage, error)
}

// DefaultAddress is an address from a range that is reserved for benchmarks, and so leads nowhere.
func DefaultAddress(vm VM, nic int) netip.Addr {
	return netip.AddrFrom4([4]byte{198, 18 + byte(nic%2), byte(vm.ID >> 8), byte(vm.ID)})
}

// Server is a running cluster.
type Server struct {
	URL string
	// CAFile holds the certificate that verifies URL.
	CAFile string

	options Options
	closed  chan struct{}
	workers sync.WaitGroup

	mu       sync.Mutex
	nodes    []*node
	storages []*storage
	vms      map[int]*machine
	files    map[fileKey][]byte
	tasks    []*task
	faults   []*Fault
	holds    map[Op]*hold
	calls    map[Op]int

	breakConversion bool
}

type node struct {
	name    string
	free    int64 // GiB
	offline bool
	bridges []string
}

type storage struct {
	name, kind, content string
	shared              bool
	free                int64 // GiB
}

// hasFiles reports whether its disks are files, which are raw unless another format is asked for.
func (st *storage) hasFiles() bool { return st.kind == "dir" || st.kind == "nfs" }

// fileKey locates a volume. Its node is empty on shared storage.
type fileKey struct{ node, volume string }

// New starts a cluster that lasts until the test ends.
//
// Node pve2 has more free memory than pve1, but lacks bridge vmbr1. Storages local (ISOs and
// imports), local-lvm (thin) and thick (no linked clones) are each node's own; shared (Ceph) and nfs are not.
func New(t testing.TB, options Options) *Server {
	t.Helper()
	options.Version = cmp.Or(options.Version, "9.0.3")
	if options.Address == nil {
		options.Address = DefaultAddress
	}
	s := &Server{
		options: options, closed: make(chan struct{}),
		nodes: []*node{{name: "pve1", free: 16, bridges: []string{"vmbr0", "vmbr1"}}, {name: "pve2", free: 48, bridges: []string{"vmbr0"}}},
		storages: []*storage{
			{name: "local", kind: "dir", content: "iso,vztmpl,import", free: 50},
			{name: "local-lvm", kind: "lvmthin", content: "images,rootdir", free: 500},
			{name: "thick", kind: "lvm", content: "images", free: 900},
			{name: "shared", kind: "rbd", content: "images", shared: true, free: 200},
			{name: "nfs", kind: "nfs", content: "images", shared: true, free: 100},
		},
		vms: map[int]*machine{}, files: map[fileKey][]byte{}, holds: map[Op]*hold{}, calls: map[Op]int{},
	}
	s.Add(VM{ID: TemplateID, Node: "pve1", Config: Config{
		"name": Template, "template": "1", "cores": "2", "memory": "2048", "cpu": "x86-64-v2-AES", "ostype": "l26",
		"scsihw": "virtio-scsi-single", "boot": "order=scsi0", "scsi0": "shared:base-9000-disk-0,size=8G",
		"ide2": "shared:vm-9000-cloudinit,media=cdrom", "net0": "virtio=BC:24:11:00:90:00,bridge=vmbr0",
		"tags": "debian", "protection": "1",
	}})

	web := httptest.NewUnstartedServer(s.routes())
	web.Config.ErrorLog = log.New(io.Discard, "", 0) // clients that refuse the certificate
	web.StartTLS()
	t.Cleanup(func() { s.close(web) })
	s.URL, s.CAFile = web.URL, filepath.Join(t.TempDir(), "pve-root-ca.pem")
	if err := os.WriteFile(s.CAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *Server) close(web *httptest.Server) {
	close(s.closed)
	web.Close()
	s.workers.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range slices.Collect(maps.Values(s.vms)) {
		s.powerOff(m, false)
	}
}

// ProviderBlock is the Devfile block that reaches this cluster with a token.
func (s *Server) ProviderBlock(token string) string {
	return fmt.Sprintf("provider \"proxmox\" {\n  url     = %q\n  token   = %q\n  ca_file = %q\n}\n", s.URL, token, s.CAFile)
}

// Config is a VM's configuration.
type Config map[string]string

// VM is a copy of a VM's state.
type VM struct {
	ID      int
	Node    string
	Config  Config
	Running bool
	// MACs are the NICs' addresses, in order and in lower case.
	MACs []string
	// Seed is the uploaded ISO that is attached, if one is.
	Seed []byte
	// Images holds, by drive, the uploaded file that a disk began as or that an ISO is.
	Images    map[string][]byte
	Pool      string
	Snapshots []string
}

// Add puts a VM on the cluster as an administrator would, replacing any with its id.
func (s *Server) Add(vm VM) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := &machine{id: vm.ID, node: vm.Node, config: maps.Clone(vm.Config), running: vm.Running, indexed: indexLag}
	s.vms[vm.ID] = m
	for _, key := range m.config.drives() {
		if volume := volumeOf(m.config[key]); strings.Contains(volume, ":") {
			s.files[s.fileKey(m.node, volume)] = nil
		}
	}
}

// Edit changes a VM's configuration as an administrator would.
func (s *Server) Edit(id int, change func(Config)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(s.vms[id].config)
}

// Migrate moves a VM to another node.
func (s *Server) Migrate(id int, node string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.vms[id].node = node
}

// Hide makes a VM one that no token may see, or undoes that.
func (s *Server) Hide(id int, hidden bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.vms[id].hidden = hidden
}

// Manage puts a VM under high availability.
func (s *Server) Manage(id int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.vms[id].managed = true
}

// BreakConversion makes the next conversion to a template end after it has set the flag, and before it converts a disk.
func (s *Server) BreakConversion() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.breakConversion = true
}

// SetOnline takes a node down or brings it back.
func (s *Server) SetOnline(name string, online bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.node(name).offline = !online
}

// VMs returns every VM and template, by id.
func (s *Server) VMs() map[int]VM {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := map[int]VM{}
	for id, m := range s.vms {
		all[id] = s.view(m)
	}
	return all
}

// Volumes names every disk and uploaded file, in order.
func (s *Server) Volumes() (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range s.files {
		names = append(names, key.volume)
	}
	slices.Sort(names)
	return names
}

// Calls counts the requests for an operation.
func (s *Server) Calls(op Op) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[op]
}

func (s *Server) view(m *machine) VM {
	vm := VM{ID: m.id, Node: m.node, Config: maps.Clone(m.config), Running: m.running, Pool: m.pool, Images: map[string][]byte{}}
	for _, key := range m.config.numbered("net") {
		vm.MACs = append(vm.MACs, strings.ToLower(macPattern.FindString(m.config[key])))
	}
	for _, key := range m.config.drives() {
		volume := volumeOf(m.config[key])
		vm.Images[key] = s.files[s.fileKey(m.node, volume)]
		if strings.Contains(volume, ":iso/devbox-") {
			vm.Seed = vm.Images[key]
		}
	}
	for _, saved := range m.snapshots {
		vm.Snapshots = append(vm.Snapshots, saved.name)
	}
	return vm
}

func (s *Server) node(name string) *node {
	if i := slices.IndexFunc(s.nodes, func(n *node) bool { return n.name == name }); i >= 0 {
		return s.nodes[i]
	}
	return nil
}

// storage finds a storage by its name, or by that of a volume on it.
func (s *Server) storage(name string) *storage {
	name, _, _ = strings.Cut(name, ":")
	if i := slices.IndexFunc(s.storages, func(st *storage) bool { return st.name == name }); i >= 0 {
		return s.storages[i]
	}
	return nil
}

func (s *Server) fileKey(node, volume string) fileKey {
	if st := s.storage(volume); st != nil && st.shared {
		node = ""
	}
	return fileKey{node, volume}
}

// atLeast compares releases as text, which holds while their numbers have one digit.
func (s *Server) atLeast(release string) bool { return s.options.Version >= release }

// unlocked lets other requests in while f runs.
func (s *Server) unlocked(f func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	f()
}

// moment is the time that any piece of a task's work takes.
func (s *Server) moment() { s.unlocked(func() { time.Sleep(time.Millisecond) }) }
