//go:build guests

package e2e

import (
	"strings"
	"testing"
)

// kvmHost is a guest that is itself a host, with devbox inside. Its emulated CPU has SVM, so its KVM works.
// Unlike the lab, it also has AppArmor.
func kvmHost(t *testing.T, uri string) (p *project, inside func(command string) string) {
	t.Helper()
	p = newProject(t, tester, "apparmor.qcow2", `
machine "host" {
  memory     = 4096
  warm_start = false
  libvirt { cpu_model = "EPYC" }
  folder "/project" { host = "inner" }
  provision "shell" { inline = "modprobe kvm_amd; udevadm settle; chmod 666 /dev/kvm; usermod -aG libvirt devbox" }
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
	p.tool("cp", "--sparse=always", binary, "blank.img", images+"/bookworm.qcow2", "inner")
	p.must("up")
	prefix := "env LIBVIRT_DEFAULT_URI=" + uri + " "
	if uri == root.uri {
		prefix = "sudo -u devbox " + prefix // for the group that the user has just joined
	}
	return p, func(command string) string {
		t.Helper()
		return p.in("host", "cd /project && "+prefix+command+" 2>&1")
	}
}

// tryKVM takes a real guest through its whole life there.
func tryKVM(p *project, inside func(string) string, daemon string) {
	p.t.Helper()
	report := inside("./devbox doctor --boot ./bookworm.qcow2")
	p.t.Log(report)
	has(p.t, report, `^domain type +ok +kvm$`, `^libvirt +ok +[\d.]+, `+daemon)
	for _, step := range trialSteps {
		has(p.t, report, "^"+step+` +ok +[\d.]+ s$`)
	}
	lacks(p.t, p.in("host", "sudo dmesg"), `apparmor="DENIED"`)
}

func TestLongKVMUnderAppArmor(t *testing.T) {
	t.Parallel()
	p, inside := kvmHost(t, root.uri)
	tryKVM(p, inside, "system daemon, apparmor")

	lacks(t, inside("./devbox up"), "note:")
	has(t, p.in("host", "cat /proc/$(pgrep -f '^[^ ]*qemu-system.*guest=')/attr/current"), `^libvirt-\S+ \(enforce\)$`)
	eventually(t, "the firmware's words", func() bool { return strings.Contains(inside("./devbox logs"), "Booting") })
	// This libvirt deadlocks if a client hangs up on an open stream, and on so slow a host that is soon met.
	inside("sh -ec 'for i in $(seq 60); do ./devbox logs; done'")
	inside("./devbox destroy -f")

	// A confined QEMU may dial a fence's gateway.
	inside(`sed -i '/^machine/a egress {}' Devfile.hcl`)
	lacks(t, inside("./devbox up"), "note:")
	has(t, inside(`sh -c 'virsh qemu-monitor-command --hmp $(virsh list --name) info network'`), "socket: connect to")
	inside("./devbox destroy -f")
	lacks(t, p.in("host", "sudo dmesg"), `apparmor="DENIED"`)
	equal(t, inside("virsh -q list --all"), "")
	p.destroyAll()
}

func TestLongKVMOnASessionDaemon(t *testing.T) {
	t.Parallel()
	p, inside := kvmHost(t, unprivileged.uri)
	tryKVM(p, inside, "session daemon")
	p.destroyAll()
}
