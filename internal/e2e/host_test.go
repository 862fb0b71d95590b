//go:build guests

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// TestLongNewcomer is this host as it is: root, no daemon running, and whatever KVM it claims to have.
func TestLongNewcomer(t *testing.T) {
	t.Parallel()
	if !inOwnLab(t, "LAB_KVM=as-is", "LAB_DAEMON=no") {
		return
	}
	p := example(t, root, "hello", "machine \"hello\" {\n box = \"${env(\"IMAGES\")}/bookworm.qcow2\"\n cpus = 1\n}\n")
	has(t, p.must("up"), "starting the system's libvirt daemon", `domain type (qemu|kvm) \(.+\)`, "failed=0")
	has(t, p.in("hello", "cat /etc/motd"), "Hello")
	p.destroyAll()
}

// kvmWorks reports whether this is a host on which guests really get KVM.
func kvmWorks(p *project) bool {
	return p.finish(p.command("sh", "-c", `devbox doctor | grep -q '^KVM  *ok'`)).status == 0
}

// TestLongKVMThatLies lets QEMU open /dev/kvm, and has libvirt claim that the CPU can virtualize.
func TestLongKVMThatLies(t *testing.T) {
	t.Parallel()
	if !inOwnLab(t, "LAB_KVM=open") {
		return
	}
	p := newProject(t, root, "bookworm.qcow2", `
machine "web" { warm_start = false }
machine "blank" { box = "./blank.img" }
machine "strict" {
  libvirt { domain_type = "kvm" }
}
`)
	p.blankDisk()
	if kvmWorks(p) {
		has(t, p.must("up", "web"), `domain type kvm \(the host offers it\)`)
		return
	}
	has(t, p.exits(1, "up", "blank"), `domain type qemu \(.+\)`)
	has(t, p.exits(1, "up", "strict"), "domain_type is kvm, but|KVM does not work", "Hint: turn on virtualization")

	p.must("destroy", "-f") // or the next up would go on with those boots

	lying := newRelay(p)
	lying.claimVMX = true
	up := p.finish(lying.command(p, "up", "web"))
	has(t, up, `web +ready`)
	equal(t, *p.status("web").DomainType, "qemu")
	if _, err := os.Stat("/dev/kvm"); err == nil {
		has(t, up, `domain type kvm \(the host offers it\)`, `domain type qemu \(KVM does not work: `)
		has(t, p.finish(lying.command(p, "up", "blank")), `domain type qemu \(KVM does not work: .*doctor`) // remembered
	}
	p.destroyAll()
}

func TestDoctor(t *testing.T) {
	p := newProject(t, unprivileged, "", "")
	has(t, p.must("doctor"), `libvirt +ok +\d.* at qemu:///session`, `QEMU +ok`, `user-mode network +ok`, `pool +ok`,
		`KVM +warning`, `fix +turn on virtualization`, `UEFI firmware +ok`, `Ansible +ok`, `OpenSSH +ok`)

	p.env = []string{"LIBVIRT_DEFAULT_URI=qemu:///system", "PATH=/nowhere"}
	has(t, p.exits(1, "doctor"), `libvirt +failure +this user may not use`, "fix +join the libvirt group",
		`OpenSSH +failure`, `fix +sudo .* openssh`, `Ansible +warning`)
}

// With no system to boot, this is the quick test of a user who has no set-up and no daemon running.
func TestSessionDaemon(t *testing.T) {
	p := blankProject(t, unprivileged, `port "p" { guest = 80 }`)
	for _, command := range []string{"up", "snapshot save s", "suspend", "resume", "snapshot restore s"} {
		p.must(strings.Fields(command)...)
	}
	web := p.status("web")
	equal(t, p.virsh("domstate", *web.ID), "running")
	has(t, p.virsh("qemu-monitor-command", "--hmp", *web.ID, "info usernet"), fmt.Sprint(`127\.0\.0\.1 +`, web.Ports[0].Host, ` .* 80 `))
	p.destroyAll()
}

func TestPoolThatQEMUCannotEnter(t *testing.T) {
	name := strings.Repeat("n", 63)
	p := blankProject(t, root, fmt.Sprintf("name = %q", name))
	p.write("Devfile.local.hcl", fmt.Sprintf("project = %q\nprovider \"libvirt\" { pool = \"closed\" }\n", name))
	check(t, os.Mkdir(p.path("closed"), 0o700))
	p.virsh("pool-define-as", "closed", "dir", "--target", p.path("closed/pool"))
	defer p.finish(p.command("virsh", "pool-destroy closed; pool-undefine closed"))
	has(t, p.exits(1, "up"), "closed/pool.*Permission denied", "devbox doctor")
	has(t, p.exits(1, "doctor"), "fix +QEMU's user must be able to enter")

	// Once that is mended nothing is in the way, not even the longest names.
	check(t, os.Chmod(p.path("closed"), 0o711))
	p.must("up")
	p.destroyAll()
}
