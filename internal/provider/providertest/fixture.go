// Package providertest holds the contract suite that every provider passes,
// and prepares machines for a provider's own tests as the workflows would.
package providertest

import (
	"cmp"
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"devbox/internal/box"
	"devbox/internal/cloudinit"
	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// User is the login of every machine that this package prepares.
const User = "devbox"

// cleanupLimit bounds the removal of one machine after a test.
const cleanupLimit = 5 * time.Minute

// Subject is a provider, and what it needs to make a machine.
type Subject struct {
	Kind provider.Kind
	// Devfile is the text of a Devfile. Run uses its first machine.
	Devfile string
	// Home is the installation to use. The default is a new one.
	Home state.Home
	// Image is the box, for machines whose Options need one.
	Image *box.Image
	// Ready, if set, is called whenever Run has dialled a machine that just booted
	// or resumed. It is the place to log in to a real guest.
	Ready func(*testing.T, *Case)
	// Left, if set, names whatever the hypervisor still keeps for a stamp, looking past the provider.
	Left func(*testing.T, state.Stamp) []string
	// NoShutdown marks a guest that cannot shut itself down, so that Run only pulls the plug.
	NoShutdown bool
}

// Fixture is a project with a connection to its provider.
type Fixture struct {
	File     *devfile.File
	Config   provider.Config
	Endpoint string
	Env      provider.Env
	Project  *state.Project
	Provider provider.Provider
	// UI writes to the test's log, with debug lines. Machines prepared later use a replacement.
	UI *ui.UI

	image   *box.Image
	options map[string]provider.Options
}

// Case is a machine whose record is saved, ready for Check and Create.
type Case struct {
	Machine   *provider.Machine
	Blueprint *provider.Blueprint
}

// Load decodes a Devfile's text as `validate` does, and returns its faults. The Fixture has no project or connection yet.
func Load(t testing.TB, kind provider.Kind, text string) (*Fixture, error) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "contract")
	must(t, os.Mkdir(dir, 0o700))
	must(t, os.WriteFile(filepath.Join(dir, devfile.Name), []byte(text), 0o600))
	file := devfile.Load(dir, devfile.Options{Providers: []string{kind.Name}})
	f := &Fixture{File: file, Config: kind.Configure(file.Provider(kind.Name)), options: map[string]provider.Options{}}
	for _, m := range file.Machines {
		f.options[m.Name] = f.Config.Machine(m)
	}
	f.UI = ui.New(strings.NewReader(""), t.Output(), t.Output())
	f.UI.EnableDebug()
	f.Env.Task = f.UI.Task(kind.Name)
	return f, file.Err()
}

// Open loads the subject's Devfile, claims its project and connects.
func Open(t testing.TB, s Subject) *Fixture {
	t.Helper()
	f, err := Load(t, s.Kind, s.Devfile)
	must(t, err)
	f.image = s.Image
	if f.Env.Home = s.Home; s.Home == (state.Home{}) {
		f.Env.Home = state.HomeAt(t.TempDir())
	}
	f.Project, err = f.Env.Home.ClaimProject(t.Context(), f.Env.Task, f.File.Dir, f.File.Project)
	must(t, err)
	f.Env.Installation = f.Project.Installation
	f.Endpoint, err = f.Config.Endpoint()
	must(t, err)
	f.Provider = f.Connect(t, f.Env)
	return f
}

// Connect opens one more connection, as a later command would. It is closed when the test ends.
func (f *Fixture) Connect(t testing.TB, env provider.Env) provider.Provider {
	t.Helper()
	p, err := f.Config.Connect(context.WithoutCancel(t.Context()), env, f.Endpoint)
	must(t, err)
	t.Cleanup(func() {
		if err := p.Close(); err != nil {
			t.Errorf("Close: %v", err)
		}
	})
	return p
}

// Prepare saves a record with a new stamp for the named machine, and builds
// its blueprint. Whatever bears the stamp is destroyed when the test ends.
func (f *Fixture) Prepare(t testing.TB, name string) *Case {
	t.Helper()
	options, declared := f.options[name]
	if !declared {
		t.Fatalf("the Devfile has no machine %q", name)
	}
	config := f.File.Machine(name)
	record := f.Project.NewMachine(name)
	record.Provider, record.Endpoint, record.Firmware = config.Provider, f.Endpoint, config.Firmware
	record.Spec = specOf(config, options)
	record.Login = state.Login{User: User, Disabled: !config.SSH.Enabled}
	blueprint := &provider.Blueprint{Config: config, Options: options, Setup: guest.Setup{User: User}}
	if options.NeedsBox() && f.image != nil {
		blueprint.Image = f.image
		record.BoxDigest, record.Firmware = f.image.Digest, cmp.Or(config.Firmware, f.image.Firmware)
	}
	must(t, record.Save())

	insecure, err := state.EnsureKey(f.Env.Home.InsecureKeyPath())
	must(t, err)
	hostKey, err := state.EnsureKey(record.HostKeyPath())
	must(t, err)
	must(t, guest.Pin(record.KnownHostsPath(), hostKey.Public))
	blueprint.Seed = cloudinit.Seed{
		InstanceID: record.Stamp.String(), Hostname: config.Hostname, Extra: config.CloudInit,
		User: User, AuthorizedKey: insecure.Public, HostKey: hostKey,
	}

	m := &provider.Machine{Machine: record, Project: f.File.Project, Task: f.UI.Task(name), BootTimeout: config.BootTimeout}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), cleanupLimit)
		defer cancel()
		if err := f.Provider.Destroy(ctx, m); err != nil {
			t.Errorf("removing %s after the test: %v", name, err)
		}
	})
	return &Case{Machine: m, Blueprint: blueprint}
}

// Check calls the provider's Check with what it would have by then: no Image and no Seed.
func (f *Fixture) Check(ctx context.Context, c *Case) error {
	early := *c.Blueprint
	early.Image, early.Seed = nil, cloudinit.Seed{}
	return f.Provider.Check(ctx, c.Machine, &early)
}

// Create prepares, checks and creates the named machine. It does not dial.
func (f *Fixture) Create(t testing.TB, name string) *Case {
	t.Helper()
	c := f.Prepare(t, name)
	must(t, f.Check(t.Context(), c))
	must(t, f.Provider.Create(t.Context(), c.Machine, c.Blueprint))
	c.Machine.Phase = state.Booting
	must(t, c.Machine.Save())
	return c
}

// Bare returns a machine of which only the name and the stamp are known, as after a lost record.
func (f *Fixture) Bare(t testing.TB, name string, stamp state.Stamp) *provider.Machine {
	t.Helper()
	// It lives in a folder of its own, so that a provider's notes cannot replace the real record.
	record := f.Project.NewMachine("bare-" + state.NewID())
	record.Name, record.Stamp = name, stamp
	return &provider.Machine{Machine: record, Project: f.File.Project, Task: f.UI.Task(name), BootTimeout: devfile.DefaultBootTimeout}
}

// specOf assigns no addresses: a nic without an ip is left to DHCP.
func specOf(m *devfile.Machine, options provider.Options) state.Spec {
	spec := state.Spec{
		Box: m.Box, Arch: m.Arch, Firmware: m.Firmware, Hostname: m.Hostname,
		CPUs: m.CPUs, Memory: m.Memory, DiskSize: m.DiskSize, Disks: m.Disks, Settings: options.Settings(),
	}
	for _, nic := range m.NICs {
		n := nic.Network
		made := state.NIC{Network: n.Name, Mode: n.Mode, Bridge: n.Bridge, Gateway: n.Gateway, Domain: n.Domain, DNS: n.DNS, Search: n.Search}
		if nic.IP.IsValid() {
			made.Address = netip.PrefixFrom(nic.IP, n.CIDR.Bits())
		}
		spec.NICs = append(spec.NICs, made)
	}
	for _, port := range m.Ports {
		spec.Ports = append(spec.Ports, port.Port)
	}
	return spec
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
