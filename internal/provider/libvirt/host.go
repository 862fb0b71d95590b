package libvirt

import (
	"slices"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"
)

// host is what the daemon says of its computer, which need not be this one.
type host struct {
	caps libvirtxml.Caps
	cpu  string // the CPU's XML
	// flags holds every CPU feature, or nothing if libvirt cannot tell.
	flags []string
}

// describeHost asks once. Some daemons probe QEMU again for each such question, which takes seconds.
func (s *session) describeHost() (*host, error) {
	s.hostMu.Lock()
	defer s.hostMu.Unlock()
	if s.host != nil {
		return s.host, nil
	}
	h := &host{}
	err := s.showing("asking libvirt what it can run", func() error {
		text, err := s.lv.ConnectGetCapabilities()
		if err != nil {
			return err
		}
		return h.caps.Unmarshal(text)
	})
	if err != nil {
		return nil, err
	}
	if cpu := h.caps.Host.CPU; cpu != nil {
		cpu.Counter = nil // its frequency is measured anew at each boot of the host
		if h.cpu, err = cpu.Marshal(); err != nil {
			return nil, err
		}
		// The capabilities list only the features beyond the model's own.
		var whole libvirtxml.DomainCPU
		if text, err := s.lv.ConnectBaselineCPU([]string{h.cpu}, lv.ConnectBaselineCPUExpandFeatures); err == nil && whole.Unmarshal(text) == nil {
			for _, feature := range whole.Features {
				h.flags = append(h.flags, feature.Name)
			}
		}
	}
	s.host = h
	return h, nil
}

// offers reports whether libvirt lists a domain type for an architecture.
func (h *host) offers(arch, domainType string) bool {
	return slices.ContainsFunc(h.caps.Guests, func(g libvirtxml.CapsGuest) bool {
		return g.Arch.Name == qemuArch(arch) &&
			slices.ContainsFunc(g.Arch.Domains, func(d libvirtxml.CapsGuestDomain) bool { return d.Type == domainType })
	})
}

// whyNoKVM returns the reason why KVM cannot work for an architecture, or "" if it may.
func (h *host) whyNoKVM(arch string) string {
	switch cpu := h.caps.Host.CPU; {
	case cpu != nil && cpu.Arch != qemuArch(arch):
		return "the host is not " + arch
	case arch == "amd64" && len(h.flags) > 0 && !slices.Contains(h.flags, "vmx") && !slices.Contains(h.flags, "svm"):
		return "the host CPU has no virtualization support"
	case !h.offers(arch, kvm):
		return "libvirt has no access to KVM"
	}
	return ""
}
