package devfile

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"time"

	"devbox/internal/state"
)

func asJSON(v Vars) string {
	text, _ := json.Marshal(v)
	return string(text)
}

func TestSmallestDevfile(t *testing.T) {
	m := load(t, `machine "my_dev" { box = "debian/13" }`).Machines[0]
	m.Block, m.SSH.Block = nil, nil
	equal(t, "machine", *m, Machine{
		Name: "my_dev", Hostname: "my-dev", Provider: "libvirt", Box: "debian/13", Arch: runtime.GOARCH,
		Autostart: true, WarmStart: true, BootTimeout: 10 * time.Minute, SSH: SSH{Enabled: true, InsertKey: true},
	})
}

func TestEveryAttribute(t *testing.T) {
	f := files{"key": "", Name: `
project = "shop"
provider "proxmox" { url = "https://pve.test" }
network "lab" {
  cidr   = "10.66.3.0/24"
  mode   = "isolated"
  domain = "shop.test"
}
network "lan" {
  mode    = "bridge"
  bridge  = "br0"
  cidr    = "10.0.0.0/22"
  gateway = "10.0.0.1"
  dns     = ["10.0.0.2"]
  domain  = "lan.test"
}
machine "web" {
  box          = "web.qcow2"
  box_checksum = "sha256:00"
  cpus         = 4
  memory       = 1024
  disk_size    = 30
  hostname     = "web.shop.test"
  firmware     = "uefi"
  arch         = "arm64"
  primary      = true
  autostart    = false
  warm_start   = false
  boot_timeout = "1m 30s"
  groups       = ["front-end"]
  vars         = { port = 80, tags = ["a"] }
  cloud_init   = { packages = ["git"] }
  libvirt { anything = "ignored" }
  ssh {
    user          = "me"
    insert_key    = false
    forward_agent = true
    private_key   = "key"
    password      = "pw"
  }
  nic "lab" { ip = "10.66.3.10" }
  nic "lan" {}
  port "dns" {
    guest    = 53
    protocol = "udp"
  }
  folder "/project/" {
    host    = "."
    exclude = [".git"]
  }
  folder "/live" {
    host = path.root
    type = "mount"
  }
  disk "data" { size = "10GiB" }
}`}.load(t)
	m, lab, lan := f.Machines[0], f.Networks[0], f.Networks[1]
	got := fmt.Sprintln(f.Project, m.Provider, f.Provider("proxmox").String("url", ""), f.Provider("vsphere").Written(), f.ProviderNames()) +
		fmt.Sprintln(lab.Mode, lab.CIDR, lab.Domain, lan.Mode, lan.Bridge, lan.Gateway, lan.DNS, lan.Search) +
		fmt.Sprintln(m.Box, m.BoxChecksum, m.CPUs, m.Memory/MiB, m.DiskSize/GiB, m.Hostname, m.Firmware, m.Arch) +
		fmt.Sprintln(m.Primary, m.Autostart, m.WarmStart, m.BootTimeout, m.Groups, asJSON(m.Vars), m.CloudInit.Empty()) +
		fmt.Sprintln(m.SSH.User, m.SSH.InsertKey, m.SSH.ForwardAgent, m.SSH.PrivateKey, m.SSH.Password) +
		fmt.Sprintln(m.NICs[0].IP, m.NICs[1].Network.Name, m.NICs[1].IP.IsValid(), m.Ports[0].Port) +
		fmt.Sprintln(m.Folders[0].Host, m.Folders[0].Guest, m.Folders[0].Exclude, each(m.Mounts(), func(f Folder) string { return f.Host + ":" + f.Guest }))
	equal(t, "values", strings.ReplaceAll(got, f.Dir, "DIR"), `shop proxmox https://pve.test false [proxmox]
isolated 10.66.3.0/24 shop.test bridge br0 10.0.0.1 [10.0.0.2] [lan.test]
web.qcow2 sha256:00 4 1024 30 web.shop.test uefi arm64
true false false 1m30s [front_end] {"port":80,"tags":["a"]} false
me false true DIR/key pw
10.66.3.10 lan false {dns udp 127.0.0.1 53 0}
DIR /project [.git] DIR:/live
`)
	equal(t, "disks", m.Disks, []state.Disk{{Name: "data", Size: 10 * GiB}})
}

func TestFindAndProjectName(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "My 100% café!")
	deep := filepath.Join(dir, "a", "b")
	if err := os.MkdirAll(deep, 0o700); err != nil {
		t.Fatal(err)
	}
	if _, err := Find(deep); !strings.Contains(printed(err), "devbox init") {
		t.Errorf("without a Devfile: %v", err)
	}
	if err := os.WriteFile(filepath.Join(dir, Name), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	found, err := Find(deep)
	equal(t, "error", err, nil)
	equal(t, "folder", found, dir)
	equal(t, "project", Load(dir, Options{Providers: providers}).Project, "My-100-caf")
	equal(t, "name with no letter", slug("日本"), "project")
}

// utf16 is text as Windows PowerShell saves it.
func utf16(mark unicode.BOMPolicy, text string) string {
	saved, _ := unicode.UTF16(unicode.LittleEndian, mark).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
	return saved
}

// Machines hold this digest. If it changes, an upgrade asks for a rebuild.
func TestCloudInitHasOneDigestHoweverItIsSaved(t *testing.T) {
	const text = "#cloud-config\nruncmd:\n  - |\n    echo é\n    echo b\n"
	for _, saved := range []string{
		text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", "\r"), utf16(unicode.UseBOM, text),
	} {
		f := files{Name: `machine "a" { cloud_init = file("data") }`, "data": saved}.load(t)
		equal(t, "digest", f.Machines[0].CloudInit.Digest(), "1a51d7ad6f8b")
	}
}

func TestWaysOfSavingText(t *testing.T) {
	const text = "machine \"a\" {\n  vars = { v = <<-E\n    one\n    two\n  E\n  }\n}\nproject = trimspace(<<E\nshop\nE\n)\n"
	for name, saved := range map[string]string{
		"CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "UTF-16": utf16(unicode.UseBOM, text),
		"BOM": "\ufeff" + text, "no final newline": strings.TrimSpace(text),
	} {
		f := files{Name: saved, LocalName: saved}.load(t)
		equal(t, name, f.Project+asJSON(f.Machines[0].Vars), `shop{"v":"one\ntwo\n"}`)
	}
	for saved, want := range map[string]string{
		utf16(unicode.IgnoreBOM, text): "UTF-16 with no byte order mark", "\xff\xfe\x00\x00a\x00\x00\x00": "UTF-32",
		strings.ReplaceAll(text, "\n", "\r"): "CR alone", "\n# caf\xe9\n": "line 2",
	} {
		_, err := validate(files{Name: saved}.write(t), nil)
		wantOneFault(t, err, want)
	}
}

func TestSpacesAfterAHeredocsOpener(t *testing.T) {
	f := load(t, "machine \"a\" { \n  box = <<-E \t\n    cat <<X \n    X\n  E \n}")
	equal(t, "text", f.Machines[0].Box, "cat <<X \nX")
}

func TestCountForEachAndEnabled(t *testing.T) {
	f := load(t, `
network "lab" { cidr = "10.0.0.0/24" }
defaults { cpus = try(count.number, 9) }
machine "k8s-node" {
  count   = 3
  enabled = count.index != 1
  nic "lab" { ip = cidrhost("10.0.0.0/24", 20 + count.number) }
}
machine "map" {
  for_each = { b = 2, a = 1 }
  cpus     = each.value
}
machine "list" {
  for_each = ["z", "y"]
  name     = "${each.key}${each.value}"
}
machine "set" { for_each = toset(["s"]) }
machine "none" { count = 0 }
machine "off" {
  enabled = false
  groups  = ["spare"]
}
machine "last" { depends_on = ["k8s-node", "k8s-node-1", "k8s-node-2", "none", "off", "spare", "zz"] }`)
	equal(t, "machines", each(f.Machines, func(m *Machine) string { return fmt.Sprint(m.Name, ":", m.CPUs) }),
		"k8s-node-1:1 k8s-node-3:3 map-a:1 map-b:2 zz:9 yy:9 set-s:9 last:9")
	equal(t, "address", f.Machine("k8s-node-3").NICs[0].IP.String(), "10.0.0.23")
	equal(t, "groups", f.GroupNames(), []string{"k8s_node", "map", "list", "set", "none"})
	equal(t, "depends_on", f.Machine("last").DependsOn, []string{"k8s-node-1", "k8s-node-3", "zz"})
}

func TestDynamicBlocks(t *testing.T) {
	f := load(t, `
dynamic "machine" {
  for_each = { a = { x = 1, y = 2 }, b = {} }
  labels   = [machine.key]
  content {
    dynamic "disk" {
      for_each = machine.value
      iterator = d
      labels   = ["${machine.key}${d.key}"]
      content { size = d.value }
    }
  }
}`)
	equal(t, "machines", machineNames(f), "a b")
	equal(t, "disks", f.Machines[0].Disks, []state.Disk{{Name: "ax", Size: GiB}, {Name: "ay", Size: 2 * GiB}})
}

func TestGroupMembers(t *testing.T) {
	f := load(t, `
machine "web" { groups = ["front"] }
machine "db" {}
machine "node" { count = 2 }
group "inner" { children = ["node", "db"] }
group "outer" {
  children = ["inner", "front"]
  vars     = { region = "dev" }
}`)
	for group, want := range map[string]string{"front": "web", "inner": "db node-1 node-2", "outer": "web db node-1 node-2", "all": "web db node-1 node-2", "web": ""} {
		members, found := f.Members(group)
		equal(t, group, strings.Join(members, " "), want)
		equal(t, group+" exists", found, want != "")
	}
	equal(t, "vars", asJSON(f.group("outer").Vars), `{"region":"dev"}`)
}

func TestSelfAndMachines(t *testing.T) {
	f := load(t, `
network "a" {}
network "b" {}
machine "web" {
  groups = ["front"]
  nic "b" {}
  nic "a" {}
  provision "shell" { inline = [self.name, self.ip, "${self.ssh.port}", machines.db.hostname] }
}
machine "db" { hostname = "db.test" }
group "site" { children = ["front"] }
export "all.json" { content = jsonencode(machines) }
export "ids" { content = "id ${machines.db.id}" }`)
	scope := f.Scope(func(m *Machine) Facts {
		if m.Name == "db" {
			return Facts{}
		}
		return Facts{Created: true, ID: "7", Addresses: map[string]string{"a": "10.0.0.2", "b": "10.0.1.2"}, SSH: &SSHFacts{Host: "h", Port: 22}}
	})
	var text string
	web := f.Machine("web")
	equal(t, "error", web.Provisioners[0].Read(scope.For(web), func(b *Block) { text = b.Lines("inline") }), nil)
	equal(t, "inline", text, "web\n10.0.1.2\n22\ndb.test")

	content := func(b *Block) { text = f.Exports[0].Content(b) }
	equal(t, "error", f.Exports[0].Read(scope, content), nil)
	equal(t, "path", f.Exports[0].Path, filepath.Join(f.Dir, "all.json"))
	equal(t, "machines", text, `{"db":{"addresses":{},"created":false,"groups":[],"hostname":"db.test","id":null,"ip":null,"name":"db","ssh":null},`+
		`"web":{"addresses":{"a":"10.0.0.2","b":"10.0.1.2"},"created":true,"groups":["front","site"],"hostname":"web","id":"7","ip":"10.0.1.2","name":"web",`+
		`"ssh":{"host":"h","known_hosts":"","port":22,"private_key":"","user":""}}}`)
	wantOneFault(t, f.Exports[1].Read(scope, content), `13: export "ids"`)
}

func TestVariablePrecedence(t *testing.T) {
	dir := files{Name: "variable \"n\" { default = 1 }\nmachine \"a\" { cpus = var.n }"}.write(t)
	cpus := func(vars map[string]string) int {
		f, err := validate(dir, vars)
		equal(t, "error", err, nil)
		return f.Machines[0].CPUs
	}
	equal(t, "default", cpus(nil), 1)
	if err := os.WriteFile(filepath.Join(dir, LocalName), []byte(`variable "n" { default = 2 }`), 0o600); err != nil {
		t.Fatal(err)
	}
	equal(t, "local default", cpus(nil), 2)
	t.Setenv("DEVBOX_VAR_n", "3")
	equal(t, "environment", cpus(nil), 3)
	equal(t, "--var", cpus(map[string]string{"n": "4"}), 4)
	_, err := validate(dir, map[string]string{"nn": "4"})
	wantOneFault(t, err, `--var sets "nn", which the Devfile does not declare`)
}

func TestVariableTypes(t *testing.T) {
	for _, c := range []struct{ body, given, want, fault string }{
		{body: "", given: "[1]", want: `"[1]"`},
		{body: "type = string", given: "007", want: `"007"`},
		{body: "type = string", given: "", want: `""`},
		{body: "type = number", given: "1.5", want: `1.5`},
		{body: "type = bool", given: "true", want: `true`},
		{body: "type = any", given: "[1]", want: `[1]`},
		{body: "type = any", given: "two words", want: `"two words"`},
		{body: "default = false", given: "true", want: `true`},
		{body: "default = null", given: "x", want: `"x"`},
		{body: `default = ["a"]`, given: `["b", "c"]`, want: `["b","c"]`},
		{body: "type = set(string)", given: `["b", 1, "b"]`, want: `["1","b"]`},
		{body: "type = map(object({ n = optional(number, 2) }))", given: `{ a = {} }`, want: `{"a":{"n":2}}`},
		{body: "type = number", given: "two", fault: "the value from --var does not fit"},
		{body: "type = list(string)", given: "a,b", fault: "cannot be read as list of string"},
	} {
		t.Run(c.body+" "+c.given, func(t *testing.T) {
			dir := files{Name: `variable "v" { ` + c.body + " }\nmachine \"a\" { vars = { v = var.v } }"}.write(t)
			f, err := validate(dir, map[string]string{"v": c.given})
			if c.fault != "" {
				wantOneFault(t, err, c.fault)
				return
			}
			equal(t, "faults", printed(err), "")
			equal(t, "value", string(f.Machines[0].Vars["v"]), c.want)
		})
	}
}

// lab is a Devfile of n machines, half of them written out and half counted.
func lab(n int) string {
	return fmt.Sprintf(`
network "lab" { cidr = "10.66.0.0/16" }
defaults {
  box  = "debian/13"
  vars = { region = "dev" }
  provision "shell" { inline = "echo ${self.ip} ${machines.m0.ip}" }
}
machine "node" {
  count = %d
  nic "lab" { ip = cidrhost("10.66.0.0/16", 1000 + count.number) }
}
export "hosts" { content = join("", [for m in machines : "${m.name} ${m.ip}\n" if m.created]) }
`, n/2) + repeat(n/2, func(i int) string {
		return fmt.Sprintf("machine \"m%d\" {\ngroups = [\"g%[1]d\"]\ndepends_on = [\"g%d\"]\nnic \"lab\" {}\n}\ngroup \"p%[1]d\" { children = [\"g%[1]d\"] }", i, i/2)
	})
}

func TestLargestLabIsWithinTheLimits(t *testing.T) {
	equal(t, "machines", len(load(t, lab(maxMachines)).Machines), maxMachines)
}

func BenchmarkLoad(b *testing.B) {
	for _, n := range []int{50, 500} {
		b.Run(fmt.Sprint(n, "machines"), func(b *testing.B) {
			dir := files{Name: lab(n)}.write(b)
			for b.Loop() {
				if _, err := validate(dir, nil); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkEveryMachineLoops has each machine list all the others, in the ways that people write that.
func BenchmarkEveryMachineLoops(b *testing.B) {
	for name, inline := range map[string]string{
		"all":        `join(" ", [for m in machines : "${m.ip} ${m.name}" if m.created])`,
		"template":   `"${self.name}: %{for m in machines}${m.ip} ${m.name} %{endfor}"`,
		"all others": `[for m in machines : "${m.ip} ${m.name}" if m.name != self.name]`,
	} {
		for _, n := range []int{100, 300} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				dir := files{Name: looping(n, inline)}.write(b)
				for b.Loop() {
					if _, err := validate(dir, nil); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

func looping(n int, inline string) string {
	return fmt.Sprintf("machine \"m\" {\ncount = %d\nprovision \"shell\" { inline = %s }\n}", n, inline)
}

func TestALoopOverMachinesIsWorkedOutOnce(t *testing.T) {
	work := func(n int) int {
		return load(t, looping(n, `"${self.name} ${length([for m in machines : m.name])}"`)).root.report.meter.file
	}
	if small, large := work(100), work(1000); large > 15*small {
		t.Errorf("100 machines take %d units of work, and 1000 take %d", small, large)
	}
}

func TestOnlyWhatIsTheSameForEveryMachineIsShared(t *testing.T) {
	f := load(t, looping(2, `[
		join("", [for m in machines : m.name if m.name != self.name]), upper("c${count.number}"),
		join("", [for machines in [self.name] : upper(machines)]), join("", [for path in [self.name] : title(path)]),
		join("", [for m in machines : m.id]),
	]`))
	for _, id := range []string{"x", "y"} {
		scope := f.Scope(func(*Machine) Facts { return Facts{Created: true, ID: id} })
		for i, want := range []string{"m-2 C1 M-1 M-1 ", "m-1 C2 M-2 M-2 "} {
			err := f.Machines[i].Provisioners[0].Read(scope.For(f.Machines[i]), func(b *Block) {
				equal(t, "inline", strings.Join(b.Strings("inline"), " "), want+id+id)
			})
			equal(t, "error", err, nil)
		}
	}
}

func FuzzLoad(f *testing.F) {
	for _, text := range fixtures(f) {
		f.Add(text)
	}
	f.Add(lab(4))
	f.Fuzz(func(t *testing.T, text string) {
		file, err := validate(files{Name: text}.write(t), nil)
		if report := printed(err); strings.Contains(report, "\x1b") {
			t.Errorf("the report can drive a terminal: %q", report)
		}
		for _, m := range file.Machines {
			if !ValidName(m.Name) || file.Machine(m.Name) != m {
				t.Errorf("machine %q is invalid or declared twice", m.Name)
			}
		}
	})
}
