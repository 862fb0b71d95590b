package devfile

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"devbox/internal/state"
)

// TestMain gives the property tests a fixed seed, which -rapid.seed overrides.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

func TestLocalOverride(t *testing.T) {
	f := files{Name: `
project = "shop"
locals { size = 1 }
network "lab" {
  cidr   = "10.0.0.0/24"
  domain = "shop.test"
}
defaults {
  box          = "a.qcow2"
  box_checksum = "sha256:a"
  ssh { user = "me" }
  disk "data" { size = local.size }
  provision "shell" {
    name   = "base"
    script = "base.sh"
  }
  provision "shell" { inline = "first" }
}
machine "web" {
  port "http" {
    guest = 80
    host  = 8080
  }
  port "tls" { guest = 443 }
  nic "lab" {}
  folder "/src" { host = "elsewhere" }
  provision "shell" {
    name   = "slow"
    inline = "slow"
  }
}
machine "db" { box = "b.qcow2" }
machine "node" { count = 2 }
machine "heavy" {}`, LocalName: `
project = "mine"
locals { size = 5 }
network "lab" { cidr = "10.9.0.0/24" }
machine "web" {
  ssh { forward_agent = true }
  port "http" { host = 9090 }
  port "tls" { enabled = false }
  nic "lab" { enabled = false }
  folder "/src/" { enabled = false }
  provision "shell" { inline = "last" }
  provision "shell" {
    name   = "base"
    inline = "replaced"
  }
  provision "shell" {
    name    = "slow"
    enabled = false
  }
}
machine "node" { for_each = ["x"] }
machine "heavy" { enabled = false }
machine "extra" {}`}
	file := Load(f.write(t), Options{Providers: providers})
	equal(t, "faults", printed(file.Err()), "")
	web, db := file.Machine("web"), file.Machine("db")
	equal(t, "project", file.Project, "mine")
	equal(t, "machines", machineNames(file), "web db node-x extra")
	equal(t, "network", fmt.Sprint(file.Networks[0].CIDR, " ", file.Networks[0].Domain), "10.9.0.0/24 shop.test")
	equal(t, "checksums", []string{web.BoxChecksum, db.BoxChecksum}, []string{"sha256:a", ""})
	equal(t, "ssh", fmt.Sprintln(web.SSH.User, web.SSH.ForwardAgent, db.SSH.ForwardAgent), "me true false\n")
	equal(t, "ports", each(web.Ports, func(p Port) string { return fmt.Sprint(p.Guest, p.Host) }), "80 9090")
	equal(t, "nics and folders", len(web.NICs)+len(web.Folders), 0)
	equal(t, "disks", web.Disks, []state.Disk{{Name: "data", Size: 5 * GiB}})
	equal(t, "provisioners", each(web.Provisioners, func(p *Provisioner) (text string) {
		equal(t, "error", p.Read(file.Preview(), func(b *Block) { text = b.Lines("inline") + b.String("script", "") }), nil)
		return text
	}), "replaced first last")
}

func TestUnreadableOverrideIsNotPassedOver(t *testing.T) {
	dir := files{Name: ""}.write(t)
	if err := os.Symlink("gone", filepath.Join(dir, LocalName)); err != nil {
		t.Fatal(err)
	}
	_, err := validate(dir, nil)
	wantOneFault(t, err, LocalName)
}

func TestLaterLayersWin(t *testing.T) {
	dir := t.TempDir()
	numbers := rapid.MapOf(rapid.SampledFrom([]string{"a", "b", "c"}), rapid.IntRange(1, 9))
	rapid.Check(t, func(t *rapid.T) {
		cpus, vars, disks := 0, map[string]int{}, map[string]int{}
		var layers [4]string // defaults, local defaults, machine, local machine
		for i := range layers {
			if n := rapid.IntRange(0, 3).Draw(t, "cpus"); n > 0 {
				cpus, layers[i] = n, fmt.Sprintf("cpus = %d\n", n)
			}
			ownVars, ownDisks := numbers.Draw(t, "vars"), numbers.Draw(t, "disks")
			maps.Copy(vars, ownVars)
			maps.Copy(disks, ownDisks)
			if len(ownVars) > 0 {
				layers[i] += "vars = {" + each(slices.Sorted(maps.Keys(ownVars)), func(k string) string { return fmt.Sprintf("%s = %d,", k, ownVars[k]) }) + "}\n"
			}
			layers[i] += each(slices.Sorted(maps.Keys(ownDisks)), func(k string) string { return fmt.Sprintf("disk %q { size = %d }\n", k, ownDisks[k]) })
			layers[i] += fmt.Sprintf("provision \"p%d\" {}\n", i)
		}
		for i, name := range []string{Name, LocalName} {
			text := fmt.Sprintf("machine \"m\" {\n%s}\ndefaults {\n%s}\n", layers[i+2], layers[i])
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		f, err := validate(dir, nil)
		if err != nil {
			t.Fatal(err)
		}
		m, gotVars, gotDisks := f.Machines[0], map[string]string{}, map[string]int64{}
		for key, value := range m.Vars {
			gotVars[key] = string(value)
		}
		for _, d := range m.Disks {
			gotDisks[d.Name] += d.Size / GiB
		}
		got := fmt.Sprintln(m.CPUs, gotVars, gotDisks, each(m.Provisioners, func(p *Provisioner) string { return p.Kind }))
		if want := fmt.Sprintln(cpus, vars, disks, "p0 p1 p2 p3"); got != want {
			t.Fatalf("got %swant %sfrom\n%s", got, want, strings.Join(layers[:], "---\n"))
		}
	})
}
