//go:build guests

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// blankDisk has a partition table and nothing to boot.
func (p *project) blankDisk() {
	disk := make([]byte, 4<<20)
	copy(disk[446:], []byte{0, 0, 2, 0, 0x83, 0, 2, 0, 1, 0, 0, 0, 0xff, 0x1f, 0, 0})
	copy(disk, []byte{0xcd, 0x18}) // int 0x18: try the next device
	copy(disk[510:], []byte{0x55, 0xaa})
	p.write("blank.img", string(disk))
}

func TestEarlyBootFailures(t *testing.T) {
	t.Parallel()
	p := newProject(t, root, "bookworm.qcow2", `
machine "blank" { box = "./blank.img" }
machine "firmware" {
  box      = "./bios-only.qcow2"
  firmware = "uefi"
}
machine "memory" { memory = 96 }
machine "slow" {
  boot_timeout = "3s"
  warm_start   = false
}
`)
	p.blankDisk()
	// The test image, less its EFI partition.
	p.tool("sh", "-c", `qemu-img convert -O qcow2 "$IMAGES/bookworm.qcow2" bios-only.qcow2 && qemu-io -c 'write -z 1M 4M' bios-only.qcow2`)
	has(t, p.exits(1, "up", "blank"), "the BIOS found no bootable disk", "No bootable device")
	has(t, p.exits(1, "up", "firmware"), "the UEFI firmware found no bootable disk", `firmware = "bios"`)
	has(t, p.exits(1, "up", "memory"), "too little memory")
	has(t, p.exits(1, "up", "slow"), `full boot \(warm_start is false\)`, "not ready after 3s: still waiting for the (firmware|kernel)", "last lines:\n.*")
	p.destroyAll()
}

func TestLongImageWithoutCloudInit(t *testing.T) {
	t.Parallel()
	p := newProject(t, root, "bookworm.qcow2", `machine "web" { box = "./box.img" }`)
	p.tool("sh", "-c", `tar -xf "$IMAGES/vagrant.box" --wildcards '*box.img'`)
	has(t, p.exits(1, "up"), "cloud-init never ran", "Hint: use a cloud image")
	equal(t, p.leftovers(), "")
}

// One guest goes through the late failures in turn.
func TestLongLateBootFailures(t *testing.T) {
	t.Parallel()
	p := newProject(t, root, "bookworm.qcow2", `machine "web" { cloud_init = { runcmd = ["echo the failing part; exit 4"] } }`)
	has(t, p.exits(1, "up"), "cloud-init failed: .*scripts.user", "^  the failing part$")

	p.in("web", "sudo sh -c 'rm /etc/ssh/ssh_host_ed25519_key*; ssh-keygen -A; sync'")
	has(t, p.exits(1, "up"), "host key has changed", "as the only line of")

	p.in("web", "sudo systemctl mask --now ssh.service") // over the shared connection, which is still open
	has(t, p.exits(1, "up"), "sshd never started")
	p.destroyAll()
}

// TestLongNewcomer is this host as it is: root, no daemon running, and whatever KVM it claims to have.
func TestLongNewcomer(t *testing.T) {
	t.Parallel()
	if !inOwnLab(t, "LAB_KVM=as-is", "LAB_DAEMON=no") {
		return
	}
	p := example(t, "hello", "machine \"hello\" {\n box = \"${env(\"IMAGES\")}/bookworm.qcow2\"\n cpus = 1\n}\n")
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

	lying := newRelay(t)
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
	t.Parallel()
	p := newProject(t, unprivileged, "", "")
	has(t, p.must("doctor"), `libvirt +ok +\d.* at qemu:///session`, `QEMU +ok`, `user-mode network +ok`, `pool +ok`,
		`KVM +warning`, `fix +turn on virtualization`, `UEFI firmware +ok`, `Ansible +ok`, `OpenSSH +ok`)

	p.env = []string{"LIBVIRT_DEFAULT_URI=qemu:///system", "PATH=/nowhere"}
	has(t, p.exits(1, "doctor"), `libvirt +failure +this user may not use`, "fix +join the libvirt group",
		`OpenSSH +failure`, `fix +sudo .* openssh`, `Ansible +warning`)
}

// With no system to boot, this is the quick test of a user who has no set-up and no daemon running.
func TestSessionDaemon(t *testing.T) {
	t.Parallel()
	p := newProject(t, unprivileged, "bookworm.qcow2", `
machine "web" {
  box = "./blank.img"
  ssh { enabled = false }
  port "p" { guest = 80 }
}
`)
	p.blankDisk()
	for _, command := range []string{"up", "snapshot save s", "suspend", "resume", "snapshot restore s"} {
		p.must(strings.Fields(command)...)
	}
	web := p.status("web")
	equal(t, p.virsh("domstate", *web.ID), "running")
	has(t, p.virsh("qemu-monitor-command", "--hmp", *web.ID, "info usernet"), fmt.Sprint(`127\.0\.0\.1 +`, web.Ports[0].Host, ` .* 80 `))
	p.destroyAll()
}

func TestPoolThatQEMUCannotEnter(t *testing.T) {
	t.Parallel()
	name := strings.Repeat("n", 63)
	p := newProject(t, root, "bookworm.qcow2", `
project = "`+name+`"
provider "libvirt" { pool = "closed" }
machine "`+name+`" {
  box = "./blank.img"
  ssh { enabled = false }
}
`)
	p.blankDisk()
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
