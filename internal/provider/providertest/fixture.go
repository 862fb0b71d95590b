// Package providertest holds the contract suite that every provider passes,
// and prepares machines for a provider's own tests as the workflows would.
package providertest

import (
	"cmp"
	"context"
	"encoding/json"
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

// Case is a machine that is ready for Check and Create. The Fixture's methods keep Machine up to date.
type Case struct {
	Machine   provider.Machine
	Blueprint provider.Blueprint
	// Record holds the machine's keys and the provider's notes.
	Record *state.Machine
}

// notes keeps a provider's notes in a record.
type notes struct{ record *state.Machine }

func (n notes) Read() json.RawMessage { return n.record.Notes }

func (n notes) Write(data json.RawMessage) error {
	n.record.Notes = data
	return n.record.Save()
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
	blueprint := provider.Blueprint{Config: config, Options: options}
	if options.NeedsBox() && f.image != nil {
		blueprint.Image = f.image
		record.BoxDigest, record.Firmware = f.image.Digest, cmp.Or(config.Firmware, f.image.Firmware)
		if record.Spec.DiskSize == 0 && f.image.Format != box.OVA {
			record.Spec.DiskSize = max(provider.DefaultDiskSize, f.image.VirtualSize)
		}
	}
	must(t, record.Save())

	insecure, err := state.EnsureKey(f.Env.Home.InsecureKeyPath())
	must(t, err)
	hostKey, err := state.EnsureKey(record.HostKeyPath())
	must(t, err)
	must(t, guest.Pin(record.KnownHostsPath(), hostKey.Public))
	blueprint.Seed = cloudinit.Seed{
		InstanceID: record.Stamp.String(), Hostname: config.Hostname, Extra: config.CloudInit,
		User: User, AuthorizedKey: insecure.Public, HostKey: hostKey, Script: guest.Setup{User: User}.FirstBoot(),
	}

	c := &Case{Machine: f.value(record), Blueprint: blueprint, Record: record}
	c.Machine.BootTimeout = config.BootTimeout
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), cleanupLimit)
		defer cancel()
		if err := f.Provider.Destroy(ctx, c.Machine); err != nil {
			t.Errorf("removing %s after the test: %v", name, err)
		}
	})
	return c
}

func (f *Fixture) value(r *state.Machine) provider.Machine {
	return provider.Machine{
		Stamp: r.Stamp, Name: r.Name, Project: f.File.Project, Spec: r.Spec, Firmware: r.Firmware,
		Dir: r.Path(""), Notes: notes{r}, Task: f.UI.Task(r.Name), BootTimeout: devfile.DefaultBootTimeout,
	}
}

// Check calls the provider's Check with what it would have by then: no Image and no Seed.
func (f *Fixture) Check(ctx context.Context, c *Case) error {
	early := c.Blueprint
	early.Image, early.Seed = nil, cloudinit.Seed{}
	return f.Provider.Check(ctx, c.Machine, early)
}

// TryCreate calls the provider's Create, and keeps the Placement.
func (f *Fixture) TryCreate(ctx context.Context, c *Case) (err error) {
	c.Machine.Placement, err = f.Provider.Create(ctx, c.Machine, c.Blueprint)
	return err
}

// Create prepares, checks and creates the named machine. It does not dial.
func (f *Fixture) Create(t testing.TB, name string) *Case {
	t.Helper()
	c := f.Prepare(t, name)
	must(t, f.Check(t.Context(), c))
	must(t, f.TryCreate(t.Context(), c))
	return c
}

// Dial calls the provider's Dial, and keeps the Access.
func (f *Fixture) Dial(ctx context.Context, c *Case) error {
	access, err := f.Provider.Dial(ctx, c.Machine)
	if err == nil {
		c.Machine.Access = access
	}
	return err
}

// DialUntil dials a guest that will have no address, and returns the error. It lengthens the boot timeout
// until the error, as printed, holds the text: on a busy computer a short one ends before the first look.
func (f *Fixture) DialUntil(t testing.TB, c *Case, text string) error {
	m := c.Machine
	for m.BootTimeout = 50 * time.Millisecond; ; m.BootTimeout *= 2 {
		_, err := f.Provider.Dial(t.Context(), m)
		if err == nil || strings.Contains(Printed(err), text) || m.BootTimeout > 10*time.Second {
			return err
		}
	}
}

// Printed is an error as the user sees it, with its detail and hint.
func Printed(err error) string {
	var out strings.Builder
	ui.New(strings.NewReader(""), &out, &out).Report(err)
	return out.String()
}

// Bare returns a machine of which only the name and the stamp are known, as after a lost record.
func (f *Fixture) Bare(name string, stamp state.Stamp) provider.Machine {
	// It lives in a folder of its own, so that a provider's notes cannot replace the real record.
	record := f.Project.NewMachine("bare-" + state.NewID())
	record.Name, record.Stamp = name, stamp
	return f.value(record)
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
