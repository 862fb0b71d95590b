//go:build guests && arm64guest

package e2e

import "testing"

func TestArm64(t *testing.T) {
	p := newProject(t, tester, "bookworm-arm64.qcow2", "machine \"arm\" {\n arch = \"arm64\"\n boot_timeout = \"30m\"\n}\n")
	up := p.must("up")
	t.Log(up)
	has(t, up, `domain type (qemu \(the host is not arm64\)|kvm)`, "restored from warm image")
	equal(t, p.in("arm", "uname -m; hostname"), "aarch64\narm")
	p.checkClock("arm")
	p.destroyAll()
}
