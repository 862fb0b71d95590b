//go:build guests

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
)

// These tests meet libvirt as other hosts and earlier releases leave it. None boots a system.

// Where QEMU's user may not open /dev/kvm, libvirt would probe QEMU some twenty times for each machine.
func TestLibvirtDoesNotProbeQEMUAgain(t *testing.T) {
	t.Parallel()
	if !inOwnLab(t, "LAB_KVM=as-is") {
		return
	}
	p := blankProject(t, root, "libvirt { domain_type = \"qemu\" }")
	p.must("up")
	// Each probe writes its result anew.
	probes := func() string { return p.tool("find", "/var/cache/libvirt/qemu/capabilities", "-printf", "%p %C@\n") }
	before := probes()
	for _, command := range [][]string{{"destroy", "-f"}, {"up"}, {"suspend"}, {"resume"}, {"halt", "-f"}, {"up"}} {
		p.must(command...)
	}
	equal(t, probes(), before)

	device, err := os.Stat("/dev/kvm")
	if err == nil && device.Mode().Perm() == 0o600 {
		has(t, p.must("doctor"), `/dev/kvm +warning +QEMU's user \S+ may not open /dev/kvm, so libvirt probes`, `fix +.*660`)
	}
	p.destroyAll()
}

func TestAColdStartReplacesTheFormerCPU(t *testing.T) {
	p := blankProject(t, root, "")
	p.must("up")
	p.must("halt", "-f")
	id := *p.status("web").ID
	const former = `<description>mine</description><cpu mode="maximum"><feature policy="disable" name="la57"/>` +
		`<feature policy="disable" name="erms"/><feature policy="disable" name="svm"/></cpu>`
	p.write("old.xml", regexp.MustCompile(`(?s)<cpu .*</cpu>`).ReplaceAllString(p.virsh("dumpxml", id), former))
	p.virsh("define", "old.xml")
	p.virsh("start", id)

	for _, command := range [][]string{{"snapshot", "save", "old"}, {"suspend"}, {"resume"}} {
		p.must(command...)
	}
	has(t, p.virsh("dumpxml", id), "<cpu mode='maximum'")
	p.must("halt", "-f")
	p.must("up")
	has(t, p.virsh("dumpxml", id), ">qemu64<", "<description>mine")
	p.must("snapshot", "restore", "old")
	has(t, p.virsh("dumpxml", id), "<cpu mode='maximum'")
}

func TestLogsOutliveTheMoveOfTheirPool(t *testing.T) {
	t.Parallel()
	if !inOwnLab(t) {
		return
	}
	p := blankProject(t, root, "")
	logIsIn := func(dir string) {
		t.Helper()
		p.must("up")
		has(t, p.virsh("dumpxml", *p.status("web").ID), "<log file='"+dir+"/")
		eventually(t, "the firmware's words", func() bool { return regexp.MustCompile("Booting").MatchString(p.must("logs").stdout) })
		p.must("halt", "-f")
	}
	p.virsh("pool-define-as", "devbox-logs", "dir", "--target", "/var/log/libvirt/devbox")
	logIsIn("/var/log/libvirt/devbox")
	p.virsh("pool-destroy devbox-logs; pool-undefine devbox-logs")
	logIsIn("/var/lib/libvirt/devbox-logs")

	// The folders of active pools are deleted.
	p.must("destroy", "-f")
	p.tool("rm", "-r", "/var/lib/libvirt/devbox-logs", root.pool())
	logIsIn("/var/lib/libvirt/devbox-logs")
}

func TestDoctorOnAFullPool(t *testing.T) {
	t.Parallel()
	if !inOwnLab(t) {
		return
	}
	p := newProject(t, root, "", "")
	p.tool("sh", "-c", "cd /var/lib/libvirt && mount -t tmpfs -o size=1m tmpfs images && ! cat /dev/zero >images/filler")
	report := p.exits(1, "doctor")
	has(t, report, `pool +failure +\S+ is full`, "fix +free some space")
	lacks(t, report, "install .*qemu")
}

// replaceVirtiofsd lasts as long as the lab, so it is for a test that has its own.
func replaceVirtiofsd(t *testing.T, with string) {
	t.Helper()
	for _, usual := range []string{"/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd"} {
		if program, err := filepath.EvalSymlinks(usual); err == nil {
			check(t, syscall.Mount(with, program, "", syscall.MS_BIND, ""))
		}
	}
}

func TestVirtiofsdGivesItsOwnReason(t *testing.T) {
	t.Parallel()
	if !inOwnLab(t) {
		return
	}
	p := newProject(t, root, "bookworm.qcow2", "machine \"web\" {\n box = \"./blank.img\"\n"+
		" folder \"/f\" {\n host = \".\"\n type = \"mount\"\n }\n}\n")
	p.blankDisk()
	dying := filepath.Join(labRoot, "dying")
	check(t, os.WriteFile(dying, []byte("#!/bin/sh\necho 'the sandbox cannot be made' >&2\nexit 1\n"), 0o755))
	replaceVirtiofsd(t, dying)
	has(t, p.exits(1, "up"), "virtiofsd stopped: the sandbox cannot be made")
}

func TestAGroupThatAwaitsANewLogin(t *testing.T) {
	p := blankProject(t, user{member.name, member.id, unprivileged.uri}, "") // listed in the group, but not yet in it
	const advice = "joined the libvirt group, which counts once you log in again"
	has(t, p.must("up"), advice)
	has(t, p.must("doctor"), "permission +warning", advice)
}
