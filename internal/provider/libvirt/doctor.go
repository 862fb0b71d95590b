package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"golang.org/x/sys/unix"
	x "libvirt.org/go/libvirtxml"

	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

var (
	daemonPackages = provider.Software{Apt: "libvirt-daemon-system libvirt-clients", DNF: "libvirt-daemon-kvm libvirt-client", Pacman: "libvirt", Zypper: "libvirt-daemon-qemu libvirt-client"}
	qemuPackages   = provider.Software{Apt: "qemu-system qemu-utils", DNF: "qemu-kvm qemu-img", Pacman: "qemu-base", Zypper: "qemu qemu-tools"}
	uefiPackages   = provider.Software{Apt: "ovmf qemu-efi-aarch64", DNF: "edk2-ovmf", Pacman: "edk2-ovmf", Zypper: "qemu-ovmf-x86_64"}
)

const lowSpace, noSpace = 5 * devfile.GiB, 16 * devfile.MiB

// examination collects findings.
type examination struct{ findings []provider.Finding }

func (e *examination) ok(check, format string, args ...any) {
	e.findings = append(e.findings, provider.Finding{Check: check, Severity: provider.OK, Detail: fmt.Sprintf(format, args...)})
}

// fault prefers the error's own hint, unless that only points back here.
func (e *examination) fault(check string, severity provider.Severity, err error, fix string) {
	if hint := ui.HintOf(err); hint != "" && !strings.Contains(hint, "devbox doctor") {
		fix = hint
	}
	e.findings = append(e.findings, provider.Finding{Check: check, Severity: severity, Detail: err.Error(), Fix: fix})
}

// Diagnose implements provider.Doctor. It starts small domains with no disk, which end with its connection.
func (c config) Diagnose(ctx context.Context, env provider.Env) []provider.Finding {
	e := &examination{}
	if err := c.visit(ctx, env, e.daemon); err != nil {
		e.fault("libvirt", provider.Failure, err, daemonFix(ctx))
	}
	return e.findings
}

// Describe implements provider.Describer.
func (c config) Describe(ctx context.Context, env provider.Env) ([]provider.Finding, error) {
	e := &examination{}
	err := c.visit(ctx, env, e.versions)
	return e.findings, err
}

// visit works on a connection of its own.
func (c config) visit(ctx context.Context, env provider.Env, work func(*Provider, *session) error) error {
	endpoint, err := c.Endpoint()
	if err != nil {
		return err
	}
	connected, err := c.Connect(ctx, env, endpoint)
	if err != nil {
		return err
	}
	defer func() { _ = connected.Close() }()
	p := connected.(*Provider)
	return p.with(ctx, env.Task, func(s *session) error { return work(p, s) })
}

func versionText(version uint64) string {
	return fmt.Sprintf("%d.%d", version/1_000_000, version/1000%1000)
}

func (e *examination) versions(_ *Provider, s *session) error {
	version, err := s.lv.ConnectGetLibVersion()
	if err != nil {
		return err
	}
	h, err := s.describeHost()
	if err != nil {
		return err
	}
	traits := []string{versionText(version), "system daemon"}
	if s.uri.session {
		traits[1] = "session daemon"
	}
	if s.uri.remote() {
		traits = append(traits, "remote")
	}
	for _, model := range h.caps.Host.SecModel {
		if model.Name != "none" && model.Name != "dac" {
			traits = append(traits, model.Name)
		}
	}
	e.ok("libvirt", "%s", strings.Join(traits, ", "))
	e.ok("QEMU", "%s", versionText(h.qemuVersion))
	return nil
}

func (e *examination) daemon(p *Provider, s *session) error {
	version, err := s.lv.ConnectGetLibVersion()
	if err != nil {
		return err
	}
	e.ok("libvirt", "%s at %s", versionText(version), s.uri.text)
	if p.awaitsLogin {
		e.fault("permission", provider.Warning, errors.New("this login is not yet in the libvirt group, so the session daemon is used"), loginAgain)
	} else if s.uri.session && !s.uri.remote() {
		e.ok("permission", "the session daemon needs none; to reach private networks from the host, join the libvirt group")
	}
	if findProgram("virsh") == "" {
		e.fault("virsh", provider.Warning, errors.New("virsh is not installed; only `devbox console` needs it"), provider.InstallCommand(daemonPackages))
	}
	if !s.uri.session {
		if _, err := s.lv.ConnectNumOfNetworks(); err != nil {
			e.fault("networks", provider.Warning, s.uri.explainDaemon(err), provider.InstallCommand(daemonPackages))
		}
	}
	if !s.uri.session && !s.uri.remote() {
		e.firewalls(os.DirFS("/"), version)
	}
	_ = os.Remove(s.answersPath()) // so that libvirt is asked
	h, err := s.describeHost()
	if err != nil {
		return err
	}
	arch := runtime.GOARCH
	if !h.offers(arch, qemu) && !h.offers(arch, kvm) || !s.uri.remote() && findProgram("qemu-img") == "" {
		e.fault("QEMU", provider.Failure, errors.New("QEMU or qemu-img is not installed"), provider.InstallCommand(qemuPackages))
		return nil
	}
	pool := e.pool(s, p.pool)
	e.probeQEMU(s, h, arch, pool)
	e.kvm(s, h, arch, pool)
	e.firmware(s, h, arch)
	return nil
}

// pool returns nil if the pool cannot take the volumes of a probe.
func (e *examination) pool(s *session, name string) *pool {
	var free int64
	p, err := s.ensurePool(name)
	if err == nil {
		free = p.freeSpace()
	}
	switch {
	case err != nil && diskFull.MatchString(err.Error()):
		e.fault("pool", provider.Failure, err, freeSpaceHint)
	case err != nil:
		e.fault("pool", provider.Failure, s.uri.explainDaemon(err), "make that folder, or name another pool in the provider block")
	case free < noSpace:
		e.fault("pool", provider.Failure, fmt.Errorf("%s is full (%s free)", p.dir, ui.Bytes(free)), freeSpaceHint)
		return nil
	case free < lowSpace:
		e.fault("pool", provider.Warning, fmt.Errorf("%s has only %s free", p.dir, ui.Bytes(free)), freeSpaceHint)
	default:
		e.ok("pool", "%s, %s free", p.dir, ui.Bytes(free))
	}
	return p
}

// probeFirmware starts a small machine that has nothing to boot.
func (p *pool) probeFirmware(arch, domainType string, look func(*job, lv.Domain) error) error {
	m := provider.Machine{Name: "doctor", Spec: state.Spec{Arch: arch, CPUs: 1, Memory: 256 * devfile.MiB}}
	m.DomainType = domainType
	return p.probe(m, p.handle.Name, look)
}

func (e *examination) probeQEMU(s *session, h *host, arch string, disks *pool) {
	if disks == nil {
		return
	}
	domainType := qemu
	if !h.offers(arch, qemu) {
		domainType = kvm
	}
	var forwarding error
	err := disks.probeFirmware(arch, domainType, func(j *job, dom lv.Domain) error {
		_, forwarding = j.forward(dom, nil)
		return nil
	})
	switch {
	case err != nil && diskFull.MatchString(err.Error()):
		e.fault("disk space", provider.Failure, err, freeSpaceHint)
	case err != nil && strings.Contains(err.Error(), "Permission denied"):
		e.fault("QEMU", provider.Failure, err, "QEMU's user must be able to enter "+disks.dir+" and every folder above it; or leave pool out")
	case err != nil:
		e.fault("QEMU", provider.Failure, s.uri.explainDaemon(err), provider.InstallCommand(qemuPackages))
	case forwarding != nil:
		e.fault("user-mode network", provider.Failure, forwarding, provider.InstallCommand(qemuPackages))
	default:
		e.ok("QEMU", "starts a guest with a disk in the pool")
		e.ok("user-mode network", "forwards a port")
	}
}

const firmwareLimit = 15 * time.Second

func (e *examination) kvm(s *session, h *host, arch string, disks *pool) {
	fix := "turn on virtualization in the firmware (in a VM: nested virtualization), and run `sudo modprobe kvm_intel` or `kvm_amd`"
	if h.kvmDeniedTo != "" {
		detail := h.kvmDenial() + ", " + slowLibvirt
		if h.launcher != "" {
			detail += "; devbox's own machines avoid that"
		}
		e.fault(kvmDevice, provider.Warning, errors.New(detail), kvmAccessFix())
	}
	var err error
	if reason := h.whyNoKVM(arch); reason != "" {
		err = errors.New(reason)
		if strings.HasPrefix(reason, h.kvmDenial()) {
			err, fix = errors.New(h.kvmDenial()), kvmAccessFix()
		} else if reason == noKVMAccess && s.uri.session && errors.Is(unix.Access(kvmDevice, unix.W_OK), os.ErrPermission) {
			fix = "run `sudo usermod -aG kvm $USER` and log in again. If that group may not open /dev/kvm: " + kvmAccessFix()
		}
	} else if disks != nil {
		err = disks.probeFirmware(arch, kvm, func(j *job, _ lv.Domain) error {
			for deadline := time.Now().Add(firmwareLimit); time.Now().Before(deadline) && guest.Sleep(s.ctx, 200*time.Millisecond) == nil; {
				if console, err := s.readLog(j.volumeName(logVolume)); err != nil || guest.Conclusive(console) {
					return err
				}
			}
			return errors.New("a guest starts under KVM, but does not run")
		})
	}
	if err != nil {
		e.fault("KVM", provider.Warning, fmt.Errorf("%s; guests are emulated, and boot slowly", ui.LastLines(err.Error(), 1)), fix)
	} else if disks != nil {
		_ = os.Remove(s.verdictPath(arch)) // so that the next machine tries it again
		e.ok("KVM", "runs a guest's firmware")
	}
}

func (e *examination) firmware(s *session, h *host, arch string) {
	l := layout{firmware: "uefi", spec: state.Spec{Arch: arch}}
	emulator := cmp.Or(h.launcher, h.guest(arch).Emulator)
	var caps x.DomainCaps
	text, err := s.lv.ConnectGetDomainCapabilities(lv.OptString{emulator}, lv.OptString{qemuArch(arch)}, lv.OptString{l.machineType()}, nil, 0)
	if err == nil && caps.Unmarshal(text) == nil && caps.OS != nil {
		for _, enum := range caps.OS.Enums {
			if enum.Name == "firmware" && strings.Contains(strings.Join(enum.Values, " "), "efi") {
				e.ok("UEFI firmware", "installed")
				return
			}
		}
	}
	e.fault("UEFI firmware", provider.Warning, errors.New("none is installed; only UEFI and arm64 machines need it"), provider.InstallCommand(uefiPackages))
}
