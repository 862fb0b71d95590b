//go:build guests

package e2e

import (
	"testing"
)

const newerHost = "LAB_HOST=trixie"

const becomeBlock = `
provision "ansible" {
  playbook = "site.yml"
  become   = true
}
`

const becomePlay = `
- hosts: all
  gather_facts: false
  tasks:
    - shell: id -un > /became
`

// mainJob is up, ssh, Ansible and destroy, with default settings.
func mainJob(t *testing.T, u user, image string) {
	t.Helper()
	p := defaultProject(t, u, image, "machine \"web\" {}\n"+becomeBlock)
	p.write("site.yml", becomePlay)
	up := p.must("up")
	has(t, up, "restored from warm image", "failed=0")
	lacks(t, up, "note:|warm start failed")
	equal(t, p.in("web", "hostname; cat /became"), "web\nroot")
	p.destroyAll()
}

func TestMainJobOnNewerHost(t *testing.T) {
	t.Parallel()
	if inOwnLab(t, newerHost) {
		mainJob(t, tester, "bookworm.qcow2")
	}
}

func TestLongMainJobOnNewerGuest(t *testing.T) {
	t.Parallel()
	mainJob(t, tester, "trixie.qcow2")
}

// One boot serves all four. Only the newer host's session daemon has virtiofs.
func TestSessionWithUEFICloudInitAndMount(t *testing.T) {
	t.Parallel()
	if !inOwnLab(t, newerHost) {
		return
	}
	p := newProject(t, unprivileged, "bookworm.qcow2", `
machine "web" {
  firmware   = "uefi"
  cloud_init = { runcmd = ["echo ran > /ran"] }
  folder "/live" {
    host = "live"
    type = "mount"
  }
}
`)
	p.write("live/from-host", "host")
	has(t, p.must("up"), `full boot \(its own cloud_init`)
	equal(t, p.virsh("domstate", *p.status("web").ID), "running")
	equal(t, p.in("web", "ls -d /sys/firmware/efi; cat /ran /live/from-host"), "/sys/firmware/efi\nran\nhost")
	p.in("web", "echo guest > /live/from-guest")
	equal(t, p.tool("stat", "-c", "%U", "live/from-guest"), unprivileged.name)
	p.destroyAll()
	equal(t, p.read("live/from-guest"), "guest\n")
}
