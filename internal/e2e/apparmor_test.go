//go:build guests

package e2e

import (
	"strings"
	"testing"
)

// The lab has no security driver, so this host is a guest, with devbox inside. Its own machine has no system to boot.
func TestLongAppArmorHost(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "apparmor.qcow2", `
machine "host" {
  memory     = 2048
  warm_start = false
  folder "/project" { host = "inner" }
  provision "shell" { inline = "usermod -aG libvirt devbox" }
}
`)
	p.blankDisk()
	p.write("inner/Devfile.hcl", `
machine "web" {
  box    = "./blank.img"
  cpus   = 1
  memory = 128
  ssh { enabled = false }
  port "p" { guest = 80 }
  disk "data" { size = 1 }
}
`)
	p.tool("cp", binary, "blank.img", "inner")
	p.must("up")

	// sudo gives the user the group that it has just joined.
	inside := func(command string) string {
		t.Helper()
		return p.in("host", "cd /project && sudo -u devbox "+command+" 2>&1")
	}
	confined := func() {
		t.Helper()
		has(t, p.in("host", "cat /proc/$(pgrep -f '^[^ ]*qemu-system.*guest=')/attr/current"), `^libvirt-\S+ \(enforce\)$`)
	}
	lacks(t, inside("./devbox up"), "note:")
	confined()
	eventually(t, "the firmware's words", func() bool { return strings.Contains(inside("./devbox logs"), "Booting") })
	// This libvirt deadlocks if a client hangs up on an open stream, and on so slow a host that is soon met.
	inside("sh -ec 'for i in $(seq 60); do ./devbox logs; done'")
	for _, command := range []string{"snapshot save s", "suspend", "resume", "snapshot restore s"} {
		inside("./devbox " + command)
	}
	confined()

	// A warm start needs a system, but what it asks of libvirt is a save into the pool and a restore from there.
	const virsh, memory = "virsh -q -c qemu:///system ", " /var/lib/libvirt/images/devbox/test.memory"
	inside(virsh + "save " + inside(virsh+"list --uuid") + memory)
	inside(virsh + "restore" + memory)
	confined()

	inside("./devbox destroy -f")
	equal(t, inside(virsh+"list --all"), "")
	lacks(t, p.in("host", "sudo dmesg"), `apparmor="DENIED".*name="[^"]*devbox`)
	p.destroyAll()
}
