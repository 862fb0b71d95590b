package libvirt

import (
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	lv "github.com/digitalocean/go-libvirt"
	"golang.org/x/sys/unix"
	"libvirt.org/go/libvirtxml"

	"devbox/internal/state"
)

// host is what the daemon says of its computer, which need not be this one.
type host struct {
	caps libvirtxml.Caps
	cpu  string // the CPU's XML, as far as a guest can see it
	// flags holds every CPU feature, or nothing if libvirt cannot tell.
	flags       []string
	qemuVersion uint64

	// kvmaccess.go explains these. They are empty on most hosts.
	kvmDeniedTo, launcher string
}

// knownHost is shared by a command's sessions.
type knownHost struct {
	sync.Mutex
	described *host
}

// hostAnswers are those that take seconds where libvirt probes QEMU at each call. Only there are they stored.
type hostAnswers struct {
	state.Versioned
	Fingerprint  string `json:"fingerprint"`
	Capabilities string `json:"capabilities"`
	QEMUVersion  uint64 `json:"qemu_version"`
}

func (s *session) answersPath() string {
	return filepath.Join(s.env.Home.Cache, s.scope(), "host.json")
}

// hostFingerprint changes when this computer restarts, gets another QEMU, or changes who may use KVM.
func hostFingerprint() (fingerprint string) {
	for _, path := range []string{kvmDevice, "/etc/group", "/etc/libvirt/qemu.conf", "/usr/bin", "/usr/libexec", "/usr/local/bin"} {
		var file unix.Stat_t
		_ = unix.Stat(path, &file) // zero stands for a missing one
		fingerprint += fmt.Sprint(file.Ctim.Nano(), " ")
	}
	return fingerprint
}

func (s *session) askHost() (answers hostAnswers, stored bool, err error) {
	fingerprint := hostFingerprint()
	if state.Read(s.answersPath(), &answers) == nil && answers.Fingerprint == fingerprint {
		return answers, true, nil
	}
	answers = hostAnswers{Fingerprint: fingerprint}
	err = s.showing("asking libvirt what it can run", func() error {
		answers.QEMUVersion, _ = s.lv.ConnectGetVersion() // there may be no QEMU, which the capabilities tell
		answers.Capabilities, err = s.lv.ConnectGetCapabilities()
		return err
	})
	return answers, false, err
}

// describeHost asks once for each command.
func (s *session) describeHost() (*host, error) {
	s.host.Lock()
	defer s.host.Unlock()
	if s.host.described != nil {
		return s.host.described, nil
	}
	answers, stored, err := s.askHost()
	if err != nil {
		return nil, err
	}
	h := &host{qemuVersion: answers.QEMUVersion}
	if err := h.caps.Unmarshal(answers.Capabilities); err != nil {
		return nil, err
	}
	if !s.uri.session && !s.uri.remote() {
		h.kvmDeniedTo = h.userWithoutKVM(runtime.GOARCH)
	}
	if h.kvmDeniedTo != "" {
		if !stored {
			_ = state.Write(s.answersPath(), &answers) // it only saves time
		}
		if h.launcher, err = s.ensureLauncher(h, runtime.GOARCH); err != nil {
			s.task.Debugf("no launcher: %v", err)
			s.task.Warnf("%s, %s. To fix it: %s", h.kvmDenial(), slowLibvirt, kvmAccessFix())
		}
	}
	if cpu := h.caps.Host.CPU; cpu != nil {
		cpu.Counter, cpu.Topology, cpu.Microcode, cpu.Cache, cpu.PageSizes = nil, nil, nil, nil, nil
		if h.cpu, err = cpu.Marshal(); err != nil {
			return nil, err
		}
		// The capabilities list only the features beyond the model's own.
		var whole libvirtxml.DomainCPU
		if text, err := s.lv.ConnectBaselineCPU([]string{h.cpu}, lv.ConnectBaselineCPUExpandFeatures); err == nil && whole.Unmarshal(text) == nil {
			for _, feature := range whole.Features {
				if feature.Policy != "disable" { // libvirt 11 may pick a model that has more than the host
					h.flags = append(h.flags, feature.Name)
				}
			}
		}
	}
	s.host.described = h
	return h, nil
}

// guest returns what libvirt can run of an architecture, which may be nothing.
func (h *host) guest(arch string) libvirtxml.CapsGuestArch {
	for _, g := range h.caps.Guests {
		if g.Arch.Name == qemuArch(arch) {
			return g.Arch
		}
	}
	return libvirtxml.CapsGuestArch{}
}

// offers reports whether libvirt lists a domain type for an architecture.
func (h *host) offers(arch, domainType string) bool {
	return slices.ContainsFunc(h.guest(arch).Domains, func(d libvirtxml.CapsGuestDomain) bool { return d.Type == domainType })
}

const noKVMAccess = "libvirt has no access to KVM"

// whyNoKVM returns the reason why KVM cannot work for an architecture, or "" if it may.
func (h *host) whyNoKVM(arch string) string {
	switch cpu := h.caps.Host.CPU; {
	case cpu != nil && cpu.Arch != qemuArch(arch):
		return "the host is not " + arch
	case arch == "amd64" && len(h.flags) > 0 && !slices.Contains(h.flags, "vmx") && !slices.Contains(h.flags, "svm"):
		return "the host CPU has no virtualization support"
	case !h.offers(arch, kvm):
		return noKVMAccess
	case h.kvmDeniedTo != "":
		return h.kvmDenial() + "; `devbox doctor` shows the fix"
	}
	return ""
}
