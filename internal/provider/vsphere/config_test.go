package vsphere

import (
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	sessions "github.com/vmware/govmomi/session"
	"github.com/vmware/govmomi/vim25/types"

	"devbox/internal/provider"
	"devbox/internal/provider/providertest"
	"devbox/internal/provider/vsphere/vspheretest"
	"devbox/internal/ui"
)

func TestDevfileFaults(t *testing.T) {
	const windows = `customize = "windows"`
	for _, c := range []struct{ machine, vsphere, want string }{
		{`hostname = "a-name-of-16-chr"`, windows, "not a Windows computer name"},
		{`hostname = "12345.shop.test"`, windows, "not a Windows computer name"},
		{"", lines(windows, `windows { workgroup = "a/b" }`), "not a workgroup name"},
		{"", lines(windows, `windows { workgroup = "APP" }`), "computer's own name"},
		{"", `windows { time_zone = 4 }`, `only with customize = "windows"`},
		{"", `customize = "linus"`, `did you mean "linux"`},
		{"", `datastor = "x"`, `did you mean "datastore"`},
		{"", lines(`full_clone = false`, `disk_type = "thick"`), "linked clone"},
		{"", `name = "a/b"`, "cannot be the name of a VM"},
		{"count = 2", `name = "web"`, "more than one machine"},
		{"", lines(`datastore = "a"`, `datastore_cluster = "b"`), "both set"},
		{"", `wait_for_guest_net_timeout = 0`, "SSH needs one"},
		{`memory = "1025MiB"`, "", `"1028MiB"`},
		{`arch = "arm64"`, "", "amd64"},
		{`nic "private" {}`, "", "makes no networks"},
		{staticNIC, `customize = "none"`, "nothing gives the guest this address"},
		{`cloud_init = { packages = ["git"] }`, `customize = "linux"`, "does not reach"},
	} {
		t.Run(c.want, func(t *testing.T) {
			_, err := providertest.Load(t, Kind, "network \"private\" {}\n"+app(c.machine, c.vsphere))
			wantError(t, err, c.want)
		})
	}
	_, err := providertest.Load(t, Kind, app(`hostname = "name-of-15-char.shop.test"`, windows))
	must(t, err)
}

func TestDocumentedDevfilesAreValid(t *testing.T) {
	example, err := os.ReadFile("../../../examples/vsphere/Devfile.hcl")
	must(t, err)
	page, err := os.ReadFile("../../../docs/vsphere.md")
	must(t, err)
	samples := []string{string(example)}
	for _, rest := range strings.Split(string(page), "```hcl\n")[1:] {
		sample, _, _ := strings.Cut(rest, "```")
		samples = append(samples, sample)
	}
	for _, sample := range samples {
		f, err := providertest.Load(t, Kind, sample)
		must(t, err)
		for _, word := range f.File.Words() {
			if block, name, _ := strings.Cut(word, "."); block == "provider" || block == kindName || block == "windows" {
				wantText(t, string(page), "`"+strings.TrimSuffix(name, "{}")+"`")
			}
		}
	}
}

func TestEndpoint(t *testing.T) {
	for text, want := range map[string]string{
		"vc.example.com":                    "https://vc.example.com/sdk",
		"https://VC.example.com:8443/ui/?a": "https://vc.example.com:8443/sdk",
		"":                                  "VSPHERE_SERVER",
		"http://vc.example.com":             "must start with https://",
		"https://me:hunter2@vc.example.com": "holds a user or password",
		"https://me:hunter2":                "not a URL",
	} {
		t.Setenv("VSPHERE_SERVER", text)
		f, err := providertest.Load(t, Kind, app("", fromTemplate))
		must(t, err)
		got, err := f.Config.Endpoint()
		if err != nil {
			got = providertest.Printed(err)
		}
		if !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("Endpoint of %q = %s; want %q", text, got, want)
		}
	}
}

func TestConnect(t *testing.T) {
	s := start(t)
	t.Setenv("VSPHERE_SERVER", s.URL)
	t.Setenv("VSPHERE_USER", vspheretest.User)
	t.Setenv("VSPHERE_PASSWORD", vspheretest.Password)
	trusted := fmt.Sprintf("ca_file = %q", s.CAFile)
	for _, c := range []struct {
		name, block string
		severity    provider.Severity
		want        string
	}{
		{"verified by default", "", provider.Failure, "is not trusted"},
		{"ca_file", trusted, provider.OK, "DC0"},
		{"ca_file of another kind", `ca_file = "Devfile.hcl"`, provider.Failure, "no PEM certificate"},
		{"insecure", "insecure = true", provider.Warning, "not verified"},
		{"wrong password", lines(trusted, `password = "hunter2"`), provider.Failure, "refused the user or password"},
		{"no password", lines(trusted, `password = ""`), provider.Failure, "VSPHERE_PASSWORD"},
		{"wrong datacenter", lines(trusted, `datacenter = "DC1"`), provider.Failure, `no datacenter "DC1"`},
	} {
		t.Run(c.name, func(t *testing.T) {
			f, err := providertest.Load(t, Kind, "provider \"vsphere\" {\n"+c.block+"\n}\n"+app("", fromTemplate))
			must(t, err)
			var worst provider.Finding
			for _, finding := range f.Config.(provider.Doctor).Diagnose(t.Context(), f.Env) {
				if finding.Severity != provider.OK || worst.Severity != provider.Warning {
					worst = finding
				}
			}
			if text := worst.Detail + worst.Fix; worst.Severity != c.severity || !strings.Contains(text, c.want) || strings.Contains(text, "hunter2") {
				t.Errorf("finding = %+v; want %s with %q", worst, c.severity, c.want)
			}
		})
	}
	if logins, logouts := len(vspheretest.Requests[types.Login](s)), len(vspheretest.Requests[types.Logout](s)); logins != 4 || logouts != 3 {
		t.Errorf("%d logins and %d logouts; want none to an untrusted server, and every session ended", logins, logouts)
	}
}

func TestSecretsStayOut(t *testing.T) {
	secrets := []string{vspheretest.Password, "s3cret", "Adm1n-word", "AAAAA-BBBBB"}
	s := start(t)
	f := open(t, s, app(`ssh { enabled = false }`, lines(fromTemplate, `customize = "windows"`,
		"windows {", `admin_password = "Adm1n-word"`, `product_key = "AAAAA-BBBBB"`, "}")))
	var seen strings.Builder
	f.UI = ui.New(strings.NewReader(""), &seen, &seen)
	f.UI.EnableDebug()
	f.Env.Task = f.UI.Task("vsphere")
	f.Provider = f.Connect(t, f.Env)
	secrets = append(secrets, *f.Provider.(*vcenter).session.key.Load())
	c := f.Prepare(t, "app")
	s.Intercept("CustomizeVM_Task", vspheretest.Refuse("bad spec: Adm1n-word AAAAA-BBBBB "+vspheretest.Password, &types.InvalidArgument{}))
	err := f.TryCreate(t.Context(), c)
	wantError(t, err, "bad spec: *** *** ***")
	f.UI.Report(err)
	must(t, filepath.WalkDir(f.Env.Home.Data, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(path)
		seen.Write(text)
		return err
	}))
	wantText(t, seen.String(), `"endpoint"`, "Login SessionManager: ok", "CloneVM_Task vm-", "read Task info: ok", "bad spec: *** *** ***, ")
	for _, secret := range secrets {
		if strings.Contains(seen.String(), secret) {
			t.Errorf("%q is in the output or a record", secret)
		}
	}
}

func TestExpiredSessionIsRenewed(t *testing.T) {
	s := start(t)
	f := open(t, s, app("", fromTemplate))
	c := f.Create(t, "app")
	v := f.Provider.(*vcenter)
	must(t, sessions.NewManager(v.client).Logout(t.Context()))
	wantState(t, f, c.Machine, provider.Running)

	// A read fails differently: property by property.
	must(t, sessions.NewManager(v.client).Logout(t.Context()))
	vm := &machineVM{VirtualMachine: s.VM(appVM)}
	if err := v.readPower(t.Context(), vm); err != nil || vm.power != poweredOn {
		t.Errorf("power = %q, %v", vm.power, err)
	}
}

func TestLibraryPanicBecomesAnError(t *testing.T) {
	s := start(t)
	f := open(t, s, app("", fromTemplate))
	c := f.Create(t, "app")
	s.Intercept("RetrievePropertiesEx", func(w http.ResponseWriter, serve func() []byte) {
		_, _ = w.Write([]byte(strings.ReplaceAll(string(serve()), `"ArrayOfOptionValue"`, `"ArrayOfInt"`)))
	})
	got, err := f.Provider.Inspect(t.Context(), c.Machine)
	wantError(t, err, "could not handle vCenter's answer", "reflect")
	if got != provider.Unknown {
		t.Errorf("Inspect = %q", got)
	}
	wantState(t, f, c.Machine, provider.Running)
}

func TestLostAnswers(t *testing.T) {
	s := start(t)
	f := open(t, s, app("", fromTemplate))
	c := f.Create(t, "app")
	s.Intercept("RetrievePropertiesEx", vspheretest.LoseAnswer, vspheretest.LoseAnswer)
	wantState(t, f, c.Machine, provider.Running)

	for range readRetries + 1 {
		s.Intercept("FindByUuid", vspheretest.LoseAnswer)
	}
	if got, err := f.Provider.Inspect(t.Context(), c.Machine); err == nil || got != provider.Unknown {
		t.Errorf("Inspect with no answer = %q, %v", got, err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	returned := make(chan struct{})
	s.Intercept("FindByUuid", func(http.ResponseWriter, func() []byte) {
		cancel()
		<-returned
	})
	err := f.Provider.Start(ctx, c.Machine)
	close(returned)
	wantError(t, err, context.Canceled.Error())
}
