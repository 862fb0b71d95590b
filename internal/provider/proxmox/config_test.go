package proxmox_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"devbox/internal/provider"
	"devbox/internal/provider/providertest"
	"devbox/internal/provider/proxmox/pvesim"
	"devbox/internal/ui"
)

func providerBlock(lines ...string) string {
	return "provider \"proxmox\" {\n" + strings.Join(lines, "\n") + "\n}\n"
}

func load(t *testing.T, text string) *providertest.Fixture {
	t.Helper()
	f, err := providertest.Load(t, kind, text)
	must(t, err)
	return f
}

// connect returns the error of connecting with a provider block.
func connect(t *testing.T, lines ...string) error {
	t.Helper()
	f := load(t, providerBlock(lines...)+app("", fromTemplate))
	endpoint, err := f.Config.Endpoint()
	if err != nil {
		return err
	}
	p, err := f.Config.Connect(t.Context(), f.Env, endpoint)
	if err != nil {
		return err
	}
	return p.Close()
}

func TestDevfileFaults(t *testing.T) {
	t.Parallel()
	for want, text := range map[string]string{
		`cpu_model cannot be "host,flags=+x"`: app("", `cpu_model = "host,flags=+x"`),
		`node cannot be "../x"`:               app("", `node = "../x"`),
		`vga cannot be "big"`:                 app("", `vga = "big"`),
		`os_type cannot be "linux"`:           app("", `os_type = "linux"`),
		"balloon 2GiB is more than memory":    app("memory = 1024", `balloon = "2GiB"`),
		"description is longer":               app("", `description = "`+strings.Repeat("a", 8000)+`"`),
		`did you mean "template"`:             app("", `templat = "x"`),
		"only amd64":                          app(`arch = "arm64"`),
		`mode = "bridge"`:                     "network \"lab\" {}\n" + app(`nic "lab" {}`),
		`name cannot be "my_vm"`:              app("", `name = "my_vm"`),
		`pool_id cannot be "a b"`:             app("", `pool_id = "a b"`),
		`did you mean "qcow2"`:                app("", `file_format = "qcow"`),
		"SSH needs one":                       app("", "wait_for_guest_net_timeout = 0"),
		"from 0 to 4094":                      tagged(4095) + app(""),
		"from 10000 to 200 is empty":          providerBlock("random_vm_id_end = 200") + app(""),
		"would ignore ca_file":                providerBlock("insecure = true", `ca_file = "Devfile.hcl"`) + app(""),
	} {
		_, err := providertest.Load(t, kind, text)
		wantError(t, err, want)
	}
}

func TestConnection(t *testing.T) {
	t.Setenv("PROXMOX_VE_ENDPOINT", "")
	t.Setenv("PROXMOX_VE_API_TOKEN", "")
	sim := pvesim.New(t, pvesim.Options{})
	url, token, ca := fmt.Sprintf("url = %q", sim.URL), fmt.Sprintf("token = %q", pvesim.Token), fmt.Sprintf("ca_file = %q", sim.CAFile)
	for want, lines := range map[string][]string{
		"PROXMOX_VE_ENDPOINT":      {token},
		"PROXMOX_VE_API_TOKEN":     {url},
		"must start with https":    {strings.Replace(url, "https", "http", 1), token},
		"hold no credentials":      {strings.Replace(url, "//", "//me:hunter2@", 1), token},
		"token is malformed":       {url, `token = "hunter2"`},
		"check the secret":         {url, ca, `token = "me@pve!dev=hunter2"`},
		"is not trusted":           {url, token},
		"holds no PEM certificate": {url, token, `ca_file = "Devfile.hcl"`},
	} {
		err := connect(t, lines...)
		if wantError(t, err, want); strings.Contains(providertest.Printed(err), "hunter2") {
			t.Errorf("the secret shows in: %v", err)
		}
	}
	if sim.Calls(pvesim.Version) != 0 {
		t.Error("the token reached a server that was not verified")
	}
	must(t, connect(t, url, token, "insecure = true"))
	t.Setenv("PROXMOX_VE_ENDPOINT", sim.URL+"/api2/json/")
	t.Setenv("PROXMOX_VE_API_TOKEN", pvesim.Token)
	must(t, connect(t, ca))
	sim.Inject(pvesim.Fault{Op: pvesim.Version, Times: 100})
	wantError(t, connect(t, ca), "no answer from "+sim.URL)
}

func TestSecretGoesOnlyToTheServer(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	f := open(t, sim, app(everything, everySetting...))
	var seen strings.Builder
	f.UI = ui.New(strings.NewReader(""), &seen, &seen)
	f.UI.EnableDebug()
	c := f.Create(t, "app")
	must(t, f.Dial(t.Context(), c))
	m := c.Machine
	sim.Inject(pvesim.Fault{Op: pvesim.Stop, Status: 502, Text: "proxy saw " + pvesim.Token}, pvesim.Fault{Op: pvesim.Stop, Text: "hook saw " + pvesim.Token})
	f.UI.Report(f.Provider.Stop(t.Context(), m, true))
	record, err := os.ReadFile(c.Record.Path("record.json"))
	must(t, err)
	vm := vmOf(t, sim, m)
	text := fmt.Sprint(seen.String(), string(record), vm.Config, string(vm.Seed))
	wantText(t, text, "proxy saw", "hook saw", "/clone description=(", "storage=local-lvm: ok, ", "task qmclone on pve1 ended: ")
	if _, secret, _ := strings.Cut(pvesim.Token, "="); strings.Contains(text, secret) {
		t.Error("the secret is in the output, the record, the VM or its seed")
	}
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	current, old := pvesim.New(t, pvesim.Options{}), pvesim.New(t, pvesim.Options{Version: "8.1.4"})
	diagnose := func(block string) string {
		f := load(t, block+app("", fromTemplate))
		return fmt.Sprint(f.Config.(provider.Doctor).Diagnose(t.Context(), f.Env))
	}
	if got := diagnose(current.ProviderBlock(pvesim.Token)); strings.Contains(got, "warning") || strings.Contains(got, "failure") {
		t.Errorf("a sound cluster gave %s", got)
	}
	url, token := fmt.Sprintf("url = %q", old.URL), fmt.Sprintf("token = %q", pvesim.OtherToken)
	wantText(t, diagnose(providerBlock(url, token)), "connection failure", "ca_file")
	wantText(t, diagnose(providerBlock(url, token, "insecure = true")), "certificate warning", "boxes warning")
}

func TestDoctorChecksEachPrivilegeOnItsPath(t *testing.T) {
	for _, c := range []struct{ path, privilege, machine, want string }{
		{"/vms/9000", "VM.Clone", app("", fromTemplate), "failure on /vms/9000, token alice@pve!dev lacks VM.Clone"},
		{"/vms/10000", "VM.Config.Disk", app("", fromTemplate), "failure on /vms, token alice@pve!dev lacks VM.Config.Disk"},
		{"/vms/10000", "VM.Config.Disk", app("", fromTemplate, `pool_id = "labs"`), "ok all that devbox uses on /pool/labs"},
		{"/storage/shared", "Datastore.AllocateSpace", app("", fromTemplate), "failure on /storage/shared"},
		{"/storage/local", "Datastore.AllocateTemplate", app(fromBox), "failure on /storage/local"},
		{"/storage/local", "Datastore.Allocate", app(fromBox), "warning on /storage/local"},
		{"", "", app("", `template = "gone"`), `machine app warning there is no template "gone"`},
	} {
		t.Run(c.want, func(t *testing.T) {
			t.Parallel()
			sim := pvesim.New(t, pvesim.Options{Privileges: func(path string) []string {
				return slices.DeleteFunc(pvesim.AllPrivileges(), func(name string) bool { return path == c.path && name == c.privilege })
			}})
			defer unchanged(t, sim)()
			f := open(t, sim, c.machine)
			got := fmt.Sprint(f.Config.(provider.Doctor).Diagnose(t.Context(), f.Env))
			if wantText(t, got, c.want); strings.Count(got, " lacks ") > 1 {
				t.Errorf("more is said to be missing: %s", got)
			}
		})
	}
}

func TestDocumentedDevfilesAreValid(t *testing.T) {
	t.Parallel()
	example, err := os.ReadFile("../../../examples/proxmox/Devfile.hcl")
	must(t, err)
	load(t, string(example))
	page, err := os.ReadFile("../../../docs/proxmox.md")
	must(t, err)
	samples := regexp.MustCompile("(?s)```hcl\n(.*?)```").FindAllSubmatch(page, -1)
	if len(samples) == 0 {
		t.Error("the page has no sample")
	}
	for _, sample := range samples {
		load(t, string(sample[1]))
	}
}
