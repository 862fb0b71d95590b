//go:build guests

package e2e

import (
	"testing"
)

func TestEarlyBootFailures(t *testing.T) {
	p := newProject(t, tester, "bookworm.qcow2", `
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
	p := newProject(t, tester, "bookworm.qcow2", `machine "web" { box = "./box.img" }`)
	p.tool("sh", "-c", `tar -xf "$IMAGES/vagrant.box" --wildcards '*box.img'`)
	has(t, p.exits(1, "up"), "cloud-init never ran", "Hint: use a cloud image")
	has(t, p.must("logs"), "login:")
	p.destroyAll()
}

// One guest goes through the late failures in turn.
func TestLongLateBootFailures(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", `machine "web" { cloud_init = { runcmd = ["echo the failing part; exit 4"] } }`)
	has(t, p.exits(1, "up"), "cloud-init failed: .*scripts.user", "^  the failing part$")

	p.in("web", "sudo sh -c 'rm /etc/ssh/ssh_host_ed25519_key*; ssh-keygen -A; sync'")
	has(t, p.exits(1, "up"), "host key has changed", "as the only line of")

	p.in("web", "sudo systemctl mask --now ssh.service") // over the shared connection, which is still open
	has(t, p.exits(1, "up"), "sshd never started")
	p.destroyAll()
}
