//go:build guests

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// upgradeDevfile is in the first release's language. Each provisioner that can do so counts its runs in /runs.
const upgradeDevfile = `
defaults {
  box    = "SERVER/bookworm.qcow2"
  cpus   = 1
  memory = 512
  nic "lab" {}
  port "ssh" { guest = 22 }
  folder "/project" { host = "src" }
  provision "shell" { inline = "echo inline >> /runs" }
  provision "shell" { script = "step.sh" }
  provision "file" {
    content     = "provisioned"
    destination = "/etc/greeting"
  }
}
network "lab" {}
machine "running" {
  disk "data" { size = 1 }
}
machine "suspended" {}
machine "stopped" {}
provision "ansible" {
  playbook = "site.yml"
  become   = true
}
`

// The machines are named after the state in which the last release leaves them.
var upgradedMachines = []string{"running", "suspended", "stopped"}

// release returns a function that runs the first or the last release's devbox in the project, where it must succeed.
func (p *project) release(which string) func(args ...string) string {
	p.t.Helper()
	built, err := exec.Command("../../scripts/released", which).CombinedOutput()
	if err != nil {
		p.t.Fatalf("%v\n%s", err, built)
	}
	program := filepath.Join(p.tempDir(), "devbox") // where any user can run it
	check(p.t, exec.Command("install", strings.TrimSpace(string(built)), program).Run())
	return func(args ...string) string {
		p.t.Helper()
		return p.tool(program, args...)
	}
}

// hasAllOf requires that JSON has each value that the last release printed. It may have gained fields.
func hasAllOf(t *testing.T, now, before string) {
	t.Helper()
	var got, want any
	check(t, errors.Join(json.Unmarshal([]byte(now), &got), json.Unmarshal([]byte(before), &want)))
	if !includes(got, want) {
		t.Fatalf("the last release printed:\n%s\nthis build prints:\n%s", before, now)
	}
}

func includes(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		for name, value := range want {
			if field, found := fields[name]; !found || !includes(field, value) {
				return false
			}
		}
		return true
	case []any:
		list, isList := got.([]any)
		return isList && slices.EqualFunc(list, want, includes)
	}
	return got == want
}

func TestUpgradeFromTheLastRelease(t *testing.T) { upgradeFrom(t, "last") }

func TestLongUpgradeFromTheFirstRelease(t *testing.T) { upgradeFrom(t, "first") }

// The lab is the test's own, so that libvirt and devbox's home hold only what that release made.
func upgradeFrom(t *testing.T, release string) {
	t.Parallel()
	if !inOwnLab(t) {
		return
	}
	server := httptest.NewServer(http.FileServer(http.Dir(images)))
	defer server.Close()
	p := newProject(t, tester, "", strings.Replace(upgradeDevfile, "SERVER", server.URL, 1))
	twoWay := release == "last"
	if twoWay {
		p.edit(`disk "data"`, "folder \"/shared\" {\n host = \"shared\"\n type = \"two-way\"\n }\n disk \"data\"")
		for _, name := range []string{"kept", "edited", "deleted"} {
			p.write("shared/"+name, "host\n")
		}
	} else if !strings.Contains(p.tool("qemu-img", "--version"), "version 7.") {
		// The first release's own emulated CPU boots no guest on a later QEMU.
		p.edit("cpus ", "libvirt { cpu_model = \"qemu64\" }\n  cpus ")
	}
	p.write("src/file", "first")
	p.write("step.sh", "#!/bin/sh\necho script >> /runs\n")
	p.write("site.yml", "- hosts: all\n  gather_facts: false\n  tasks:\n    - raw: echo ansible >> /runs\n")

	old := p.release(release)
	old("up")
	identities := map[string]string{}
	for _, name := range upgradedMachines {
		identities[name] = old("ssh", name, "-c", identityScript)
		old("ssh", name, "-c", "echo edited | sudo tee /etc/greeting; echo saved > work; sudo touch /run/memory")
	}
	// The kernel prints its arguments at once, so a machine of the packaged box need not finish its boot.
	old("ssh", "stopped", "-c", "sudo sed -i 's/^linux .*/& packaged/' /boot/grub/grub.cfg; "+quickBoots)
	old("snapshot", "save", "live")
	for _, name := range upgradedMachines {
		old("ssh", name, "-c", "echo later > work")
	}
	old("suspend", "suspended")
	old("halt", "stopped")
	old("snapshot", "save", "cold", "stopped")
	old("package", "stopped", "acme/old", "--output", "old.box")
	lock := p.read("Devfile.lock.hcl")
	printed := map[string]string{}
	for _, command := range []string{"status", "list", "plan", "snapshot list", "box list"} {
		printed[command] = old(strings.Fields(command + " --json")...)
	}

	if twoWay {
		p.write("ssh_config", old("ssh-config"))
		p.tool("ssh", "-F", "ssh_config", "running", "cd /shared; echo guest | tee edited new; rm deleted")
	}

	// From here on, all is done by this build.
	for command, before := range printed {
		hasAllOf(t, p.must(strings.Fields(command+" --json")...).stdout, before)
	}
	intact := func(work string) {
		t.Helper()
		lacks(t, p.must("up"), "note:|PLAY")
		has(t, p.must("plan"), "No changes")
		for _, name := range upgradedMachines {
			equal(t, p.in(name, identityScript), identities[name])
			equal(t, p.in(name, "cat /runs /etc/greeting work"), "inline\nscript\nansible\nedited\n"+work)
		}
		p.in("running", "ping -c1 suspended && ping -c1 stopped && ls /run/memory /dev/disk/by-id/virtio-data")
		p.in("suspended", "ls /run/memory")
		port := fmt.Sprint(p.status("suspended").Ports[0].Host)
		has(t, p.tool("ssh-keyscan", "-T", "60", "-t", "ed25519", "-p", port, "127.0.0.1"), "ssh-ed25519")
	}
	foldersCarryOn := func() {
		t.Helper()
		if twoWay {
			const show = "cat kept edited deleted new | xargs"
			equal(t, p.in("running", "cd /shared; "+show), "host guest host guest")
			equal(t, p.tool("sh", "-c", "cd shared; "+show), "host guest host guest")
		}
	}
	intact("later")
	foldersCarryOn()
	has(t, p.must("logs", "running"), `\S`)

	// A sync knows what the last release sent, so it does not take the file for the guest's own.
	p.write("src/file", "second")
	lacks(t, p.must("sync"), "left alone")
	equal(t, p.in("stopped", "cat /project/file"), "second")

	p.must("snapshot", "restore", "live")
	intact("saved")
	foldersCarryOn()
	p.must("snapshot", "delete", "cold", "stopped")
	p.destroyAll()

	// A colleague has only the lock file and the packaged file.
	colleague := newProject(t, tester, "", p.read("Devfile.hcl"))
	colleague.env = []string{"DEVBOX_HOME=" + p.tempDir()}
	colleague.write("shared/kept", "")
	for _, name := range []string{"Devfile.lock.hcl", "src/file", "step.sh", "site.yml"} {
		colleague.write(name, p.read(name))
	}
	colleague.must("box", "pull")
	colleague.must("box", "add", "acme/old", p.path("old.box"))
	equal(t, colleague.read("Devfile.lock.hcl"), lock)
	equal(t, p.read("Devfile.lock.hcl"), lock)

	packaged := newProject(t, tester, "", "machine \"copy\" {\n box = \"acme/old\"\n cpus = 1\n ssh { enabled = false }\n}\n")
	packaged.must("up")
	eventually(t, "the packaged system's kernel", func() bool { return strings.Contains(packaged.must("logs").stdout, " packaged") })
	packaged.destroyAll()
}
