package vsphere

import (
	"fmt"
	"strings"
	"testing"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"devbox/internal/provider"
	"devbox/internal/provider/providertest"
	"devbox/internal/provider/vsphere/vspheretest"
)

const networkBlocks = `
network "lan" {
  mode    = "bridge"
  bridge  = "DC0_DVPG0"
  cidr    = "10.0.0.0/22"
  gateway = "10.0.0.1"
  domain  = "shop.test"
  dns     = ["10.0.0.2", "10.0.0.3"]
}
network "dhcp" {
  mode   = "bridge"
  bridge = "VM Network"
}
`

const (
	fromTemplate = `template = "debian-13"`
	staticNIC    = `nic "lan" { ip = "10.0.0.10" }`
	ownLogin     = `ssh { password = "guest" }`
	// appVM matches the name of the machine's VM.
	appVM = "contract-app-*"
)

func lines(all ...string) string { return strings.Join(all, "\n") }

// app declares the machine of most tests, from its own lines and those of its vsphere block.
func app(machine, vsphere string) string {
	return fmt.Sprintf("%smachine \"app\" {\n%s\nvsphere {\n%s\n}\n}\n", networkBlocks, machine, vsphere)
}

// start fails the test, at its end, if any request asked for all properties.
func start(t *testing.T) *vspheretest.Server {
	t.Helper()
	s := vspheretest.Start(t)
	t.Cleanup(func() {
		var filters []types.PropertyFilterSpec
		for _, call := range s.Calls() {
			switch body := call.Body.(type) {
			case *types.RetrieveProperties:
				filters = append(filters, body.SpecSet...)
			case *types.RetrievePropertiesEx:
				filters = append(filters, body.SpecSet...)
			case *types.CreateFilter:
				filters = append(filters, body.Spec)
			}
		}
		for _, filter := range filters {
			for _, p := range filter.PropSet {
				if p.All != nil && *p.All {
					t.Errorf("a request asked for all properties of a %s", p.Type)
				}
			}
		}
	})
	return s
}

func open(t *testing.T, s *vspheretest.Server, devfile string) *providertest.Fixture {
	t.Helper()
	return providertest.Open(t, providertest.Subject{Kind: Kind, Devfile: s.ProviderBlock() + devfile})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error; want one with %q", parts)
	}
	wantText(t, providertest.Printed(err), parts...)
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func wantState(t *testing.T, f *providertest.Fixture, m provider.Machine, want provider.State) {
	t.Helper()
	if got, err := f.Provider.Inspect(t.Context(), m); err != nil || got != want {
		t.Fatalf("Inspect = %q, %v; want %q", got, err, want)
	}
}

func wantVMs(t *testing.T, s *vspheretest.Server, pattern string, want int) {
	t.Helper()
	if got := s.Names(pattern); len(got) != want {
		t.Fatalf("vCenter has %q; want %d like %s", got, want, pattern)
	}
}

func examine(t *testing.T, s *vspheretest.Server, pattern string) mo.VirtualMachine {
	t.Helper()
	var vm mo.VirtualMachine
	found := s.VM(pattern)
	must(t, found.Properties(t.Context(), found.Reference(), []string{"config", "runtime", "snapshot", "parent", "resourcePool"}, &vm))
	return vm
}

func last[T any](t *testing.T, s *vspheretest.Server) *T {
	t.Helper()
	all := vspheretest.Requests[T](s)
	if len(all) == 0 {
		t.Fatalf("no request of type %T", new(T))
	}
	return all[len(all)-1]
}
