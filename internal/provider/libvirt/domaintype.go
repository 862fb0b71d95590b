package libvirt

import (
	"errors"
	"path/filepath"
	"time"

	lv "github.com/digitalocean/go-libvirt"

	"devbox/internal/guest"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// The values of domain_type.
const (
	auto = "auto"
	kvm  = "kvm"
	qemu = "qemu"
)

const (
	kvmHint = `turn on virtualization in the host's firmware (or nested virtualization, in a VM) and let QEMU use /dev/kvm; ` +
		"`devbox doctor` shows how. Or use emulation: remove domain_type, and if the machine exists run `devbox reload`."
	// stallLimit outlasts a boot loader's longest usual menu, which prints nothing to the serial port.
	stallLimit  = 35 * time.Second
	verdictLife = 24 * time.Hour
)

// verdict remembers that KVM failed where emulation then worked.
type verdict struct {
	state.Versioned
	Reason  string    `json:"reason"`
	Expires time.Time `json:"expires"`
}

func (p *Provider) verdictPath(arch string) string {
	return filepath.Join(p.env.Home.Cache, p.scope(), "kvm-"+arch+".json")
}

// chooseType picks the domain type to try first, and says why.
func (s *session) chooseType(spec state.Spec) (domainType, why string, err error) {
	h, err := s.describeHost()
	if err != nil {
		return "", "", err
	}
	if !h.offers(spec.Arch, qemu) && !h.offers(spec.Arch, kvm) {
		return "", "", ui.Errorf("libvirt at %s has no emulator for %s", s.uri.text, spec.Arch).
			WithHint("install qemu-system-%s there. %s", qemuArch(spec.Arch), doctorHint)
	}
	asked, obstacle := spec.Setting(settingDomainType), h.whyNoKVM(spec.Arch)
	var earlier verdict
	unread := state.Read(s.verdictPath(spec.Arch), &earlier)
	switch {
	case asked == kvm && obstacle != "":
		return "", "", ui.Errorf("domain_type is kvm, but %s", obstacle).WithHint(kvmHint)
	case asked == kvm || asked == qemu:
		return asked, "set in the Devfile", nil
	case obstacle != "":
		return qemu, obstacle, nil
	case errors.Is(unread, state.ErrNewer):
		return "", "", unread
	case unread == nil && time.Now().Before(earlier.Expires):
		return qemu, earlier.Reason + "; `devbox doctor` tries it again", nil
	}
	return kvm, "the host offers it", nil
}

// withWorkingType creates the machine as the fastest type that really boots.
// Attempt gets a function that returns once a first boot is seen to get somewhere.
func (s *site) withWorkingType(attempt func(prove proof) error) error {
	domainType, why, err := s.chooseType(s.m.Spec)
	if err != nil {
		return err
	}
	try := func(domainType, why string, prove proof) error {
		s.m.DomainType = domainType
		s.task.Sayf("domain type %s (%s)", domainType, why)
		return attempt(prove)
	}
	if domainType == qemu {
		return try(qemu, why, func(lv.Domain, string, guest.Target) error { return nil })
	}
	failure := try(kvm, why, s.proveBoot)
	if !errors.Is(failure, errKVM) || s.m.Spec.Setting(settingDomainType) == kvm {
		return failure
	}
	if err := s.removeMachine(); err != nil {
		return err
	}
	// If emulation gets no further, the fault was not KVM's.
	stalled := false
	err = try(qemu, failure.Error(), func(dom lv.Domain, log string, target guest.Target) error {
		err := s.proveBoot(dom, log, target)
		if stalled = errors.Is(err, errKVM); stalled {
			return nil
		}
		return err
	})
	if err != nil || stalled {
		return err
	}
	return state.Write(s.verdictPath(s.m.Spec.Arch), &verdict{Reason: failure.Error(), Expires: time.Now().Add(verdictLife)})
}

// proof watches a domain that has just been started for the first time.
type proof func(dom lv.Domain, logVolume string, target guest.Target) error

// proveBoot returns nil once the guest's system is starting, and errKVM if its console and disk stand still first.
func (s *site) proveBoot(dom lv.Domain, log string, target guest.Target) error {
	wait := s.task.Wait("waiting for the guest to start")
	defer wait.End()
	var last int64
	for start, moved := time.Now(), time.Now(); time.Since(start) < s.m.BootTimeout; {
		console, err := s.readLog(log)
		if err != nil {
			return err
		}
		if guest.Conclusive(console) || target.Answers(s.ctx, 500*time.Millisecond) {
			return nil
		}
		status, err := s.status(dom)
		if err != nil && !lv.IsNotFound(err) {
			return err
		}
		if status.state != lv.DomainRunning {
			return ui.Errorf("%w: the guest stopped right after it started", errKVM).WithHint(kvmHint)
		}
		_, read, _, written, _, err := s.lv.DomainBlockStats(dom, "vda")
		if err == nil && written > 1<<20 { // a guest with no serial console has mounted its disk
			return nil
		}
		if progress := int64(len(console)) + read + written; err == nil && progress != last {
			last, moved = progress, time.Now()
		}
		if time.Since(moved) > stallLimit {
			return ui.Errorf("%w: the guest made no progress for %s", errKVM, stallLimit).WithHint(kvmHint)
		}
		if err := guest.Sleep(s.ctx, 200*time.Millisecond); err != nil {
			return err
		}
	}
	return ui.Errorf("%w: the guest's system did not start within %s", errKVM, s.m.BootTimeout).WithHint(kvmHint)
}
