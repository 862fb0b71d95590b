package libvirt

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	lv "github.com/digitalocean/go-libvirt"
	"golang.org/x/sys/unix"
	x "libvirt.org/go/libvirtxml"

	"devbox/internal/ui"
)

func withHint(err error) string { return err.Error() + "\n" + ui.HintOf(err) }

func TestExplainStart(t *testing.T) {
	const domain = "kvm_bridge-firmware-cccccccccc"
	const exited = "internal error: QEMU unexpectedly closed the monitor (vm='" + domain + "'): 2026-01-01T00:00:00Z "
	for said, want := range map[string]string{
		"qemu-kvm: -accel kvm: failed to initialize kvm: Permission denied":              "KVM does not work",
		"qemu-kvm: kvm_init_vcpu: kvm_arch_init_vcpu failed (0): Invalid argument":       "KVM does not work",
		"qemu-system-x86_64: kvm: error setting MSR":                                     "KVM does not work",
		"Domain requires KVM, but it is not available.":                                  "KVM does not work",
		"qemu-kvm: cannot set up guest memory 'pc.ram': Cannot allocate memory":          "lower memory",
		"qemu-kvm: Could not open '/pool/root.qcow2': Permission denied":                 doctorHint,
		"qemu-kvm: 'virtio-9p-pci' is not a valid device model name":                     "built without 9p",
		"qemu-kvm: -fsdev local,id=fsdev-fs0: There is no option group 'fsdev'":          "built without 9p",
		"spice graphics are not supported with this QEMU":                                `graphics = "vnc"`,
		"qemu-kvm: network backend 'user' is not compiled into this binary":              "built with slirp",
		"Could not start 'passt'":                                                        "built with slirp",
		"qemu-kvm: write error: No space left on device":                                 "storage is full",
		"Unable to find a satisfying virtiofsd":                                          "install virtiofsd",
		"qemu-kvm: Failed to connect to '/run/domain-1/fs0-fs.sock': Connection refused": domain + "-fs*-virtiofsd.log",
	} {
		err := uri{}.explainStart(errors.New(exited+said), domain, kvm)
		if !strings.Contains(withHint(err), want) || errors.Is(err, errKVM) != (want == errKVM.Error()) {
			t.Errorf("%s:\ngot  %s\nwant %s", said, withHint(err), want)
		}
	}
}

func TestExplainDaemon(t *testing.T) {
	const noSocket = "Failed to connect socket to '/var/run/libvirt/"
	for _, test := range []struct {
		code       lv.ErrorNumber
		said, want string
	}{
		{lv.ErrAuthUnavailable, "no polkit agent available to authenticate action", "libvirt group"},
		{lv.ErrAuthFailed, "access denied by policy", "libvirt group"},
		{lv.ErrSystemError, noSocket + "virtstoraged-sock': No such file", "enable --now virtstoraged.socket"},
		{lv.ErrSystemError, noSocket + "virtnetworkd-sock': No such file", "enable --now virtnetworkd.socket"},
		{lv.ErrInternalError, "something else", doctorHint},
	} {
		refusal := ui.Errorf("%w", lv.Error{Code: uint32(test.code), Message: test.said}).WithHint(doctorHint)
		if got := withHint(uri{}.explainDaemon(refusal)); !strings.Contains(got, test.want) {
			t.Errorf("got %s, want %s", got, test.want)
		}
	}
}

func TestModularDaemonsComeFirstUnlessLibvirtdIsEnabled(t *testing.T) {
	bin := t.TempDir()
	t.Setenv("PATH", bin)
	program := func(name, status string) {
		must(t, os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\nexit "+status), 0o755))
	}
	program("libvirtd", "0")
	program("virtqemud", "0")
	program("systemctl", "1")
	for _, daemon := range []string{"virtqemud", "virtstoraged", "virtnetworkd"} {
		if fix := daemonFix(t.Context()); !strings.Contains(fix, daemon) {
			t.Errorf("%q lacks %s", fix, daemon)
		}
	}
	program("systemctl", "0")
	if fix := daemonFix(t.Context()); !strings.Contains(fix, "libvirtd") {
		t.Errorf("with libvirtd.socket enabled: %q", fix)
	}
	if got := (uri{session: true}).daemons(t.Context()); got[0] != "virtqemud" {
		t.Errorf("a session starts %v", got)
	}
}

func TestMayOpen(t *testing.T) {
	for _, test := range []struct {
		mode       uint32
		uid, group string
		want       bool
	}{
		{0o600, "64055", "107", false},
		{0o600, "0", "0", true},
		{0o600, "5", "5", true},
		{0o660, "64055", "107", true},
		{0o640, "64055", "107", false},
		{0o660, "64055", "993", false},
		{0o666, "64055", "993", true},
	} {
		if got := mayOpen(unix.Stat_t{Mode: test.mode, Uid: 5, Gid: 107}, test.uid, []string{test.group}); got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestAQEMUWithoutPCGetsQ35(t *testing.T) {
	h, l := amd64Host(t, qemu), plainLayout(testStamp)
	for _, machine := range []string{"q35", "pc"} {
		h.caps.Guests[0].Arch.Machines = append(h.caps.Guests[0].Arch.Machines, x.CapsGuestMachine{Name: machine})
		if l.fitTo(h); l.machineType() != machine {
			t.Errorf("got %s, want %s", l.machineType(), machine)
		}
	}
}
