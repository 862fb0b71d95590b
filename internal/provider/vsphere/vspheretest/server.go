// Package vspheretest runs govmomi's vCenter simulator for tests, with a
// template, guests that report addresses, a log of requests and faults.
package vspheretest

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/vmware/govmomi"
	"github.com/vmware/govmomi/find"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25"
	"github.com/vmware/govmomi/vim25/types"
)

// The login, and what the inventory holds.
const (
	User     = "tester@vsphere.local"
	Password = "s3cret <&> word"

	Datacenter = "DC0"
	Cluster    = "DC0_C0"
	Datastore  = "LocalDS_0"
	// Template has one card and one disk of 10GiB. PlainVM is the same, but not marked as a template.
	Template = "debian-13"
	PlainVM  = "DC0_C0_RP0_VM1"

	StandardNetwork    = "VM Network"
	DistributedNetwork = "DC0_DVPG0"
	NSXNetwork         = "DC0_NSXPG0"
	OpaqueNetwork      = "DC0_NSX0"
)

// Server is a simulated vCenter on loopback, behind TLS.
type Server struct {
	URL    string // https://127.0.0.1:PORT
	CAFile string
	// Client and Finder are an administrator's, for arranging and examining the inventory.
	Client *vim25.Client
	Finder *find.Finder

	t       testing.TB
	service *simulator.Service
	turn    sync.Mutex // held by whatever is at work in the simulator

	mu         sync.Mutex
	calls      []Call
	intercepts map[string][]Interceptor
	reported   []string
	gateway    string
	host       Host
	denied     []denial
	heldClone  chan struct{}
}

// Start runs a server until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	model := simulator.VPX()
	model.Host, model.ClusterHost, model.Autostart = 0, 1, false
	model.OpaqueNetwork, model.PortgroupNSX = 1, 1
	t.Cleanup(model.Remove)
	s := &Server{t: t, gateway: "192.0.2.1", intercepts: map[string][]Interceptor{}}
	s.must(model.Create())
	s.service = model.Service
	s.service.TLS = &tls.Config{}
	s.service.Listen = &url.URL{Host: "127.0.0.1:0", User: url.UserPassword(User, Password)}
	s.service.Context.Map.Handler = s.dispatch
	server := s.service.NewServer()
	t.Cleanup(server.Close)
	s.service.ServeMux.Handle("POST /sdk", http.HandlerFunc(s.serve))

	s.URL, s.CAFile = "https://"+server.URL.Host, filepath.Join(t.TempDir(), "ca.pem")
	s.must(os.WriteFile(s.CAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))

	// The administrator uses the API's other path, past the log and the faults.
	admin := *server.URL
	admin.Path += "/vimService"
	client, err := govmomi.NewClient(t.Context(), &admin, true)
	s.must(err)
	s.Client, s.Finder = client.Client, find.NewFinder(client.Client)
	dc, err := s.Finder.Datacenter(t.Context(), Datacenter)
	s.must(err)
	s.Finder.SetDatacenter(dc)

	template := s.VM("DC0_C0_RP0_VM0")
	s.Finish(template.Rename(t.Context(), Template))
	s.must(template.MarkAsTemplate(t.Context()))
	return s
}

// ProviderBlock is the part of a Devfile that leads to the server.
func (s *Server) ProviderBlock() string {
	return fmt.Sprintf("provider \"vsphere\" {\n  url = %q\n  user = %q\n  password = %q\n  ca_file = %q\n}\n", s.URL, User, Password, s.CAFile)
}

// VM finds the one VM whose name matches a pattern.
func (s *Server) VM(pattern string) *object.VirtualMachine {
	s.t.Helper()
	vm, err := s.Finder.VirtualMachine(s.t.Context(), pattern)
	s.must(err)
	return vm
}

// Names lists the VMs and templates that match a pattern.
func (s *Server) Names(pattern string) []string {
	s.t.Helper()
	all, err := s.Finder.VirtualMachineList(context.Background(), "*")
	s.must(err)
	var names []string
	for _, vm := range all {
		if matches, _ := filepath.Match(pattern, vm.Name()); matches {
			names = append(names, vm.Name())
		}
	}
	return names
}

// AddDatastore mounts a new datastore on the cluster's host.
func (s *Server) AddDatastore(name string) types.ManagedObjectReference {
	s.t.Helper()
	host, err := s.Finder.HostSystem(s.t.Context(), Cluster+"/*")
	s.must(err)
	system, err := host.ConfigManager().DatastoreSystem(s.t.Context())
	s.must(err)
	datastore, err := system.CreateLocalDatastore(s.t.Context(), name, s.t.TempDir())
	s.must(err)
	return datastore.Reference()
}

// Files lists what lies in the top folder of the datastore: a folder for each VM.
func (s *Server) Files() (names []string) {
	s.t.Helper()
	datastore := s.service.Context.Map.Any("Datastore").(*simulator.Datastore)
	entries, err := os.ReadDir(datastore.Summary.Url)
	s.must(err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// Finish waits for a task that the administrator started, and returns its result.
func (s *Server) Finish(task *object.Task, err error) *types.TaskInfo {
	s.t.Helper()
	s.must(err)
	info, err := task.WaitForResult(s.t.Context())
	s.must(err)
	return info
}

func (s *Server) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}
