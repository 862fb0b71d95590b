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
		"`devbox doctor` shows how. Or use emulation: remove domain_type, and reload the machine if it exists."
	// stallLimit outlasts a boot loader's longest usual menu, which prints nothing to the serial port. It is in the guest's own time.
	stallLimit  = 35 * time.Second
	verdictLife = 24 * time.Hour
)

// verdict remembers that KVM failed where emulation then worked.
type verdict struct {
	state.Versioned
	Reason  string    `json:"reason"`
	Expires time.Time `json:"expires"`
}

func (s *session) verdictPath(arch string) string {
	return filepath.Join(s.env.Home.Cache, s.scope(), "kvm-"+arch+".json")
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

// typeFor is chooseType for a machine that may exist. Its type stays unless the Devfile names another, or KVM has gone.
func (j *job) typeFor(spec state.Spec) (domainType, why string, err error) {
	domainType, why, err = j.chooseType(spec)
	if j.m.DomainType == qemu && spec.Setting(settingDomainType) != kvm {
		domainType = qemu
	}
	return domainType, why, err
}

func (j *job) useType(domainType, why string) {
	j.m.DomainType = domainType
	j.task.Sayf("domain type %s (%s)", domainType, why)
}

// startAsWorkingType starts a new machine as the fastest type that really boots.
func (j *job) startAsWorkingType(start func() (lv.Domain, error)) error {
	domainType, why, err := j.chooseType(j.m.Spec)
	if err != nil {
		return err
	}
	j.useType(domainType, why)
	dom, failure := start()
	if domainType == qemu {
		return failure
	}
	if failure == nil {
		failure = j.awaitSignOfBoot(dom)
	}
	if !errors.Is(failure, errKVM) || j.m.Spec.Setting(settingDomainType) == kvm {
		return failure
	}
	if err := j.removeMachine(); err != nil {
		return err
	}
	j.useType(qemu, failure.Error())
	if dom, err = start(); err != nil {
		return err
	}
	switch err := j.awaitSignOfBoot(dom); {
	case errors.Is(err, errKVM):
		return nil // emulation gets no further, so the fault was not KVM's
	case err != nil:
		return err
	}
	return state.Write(j.verdictPath(j.m.Spec.Arch), &verdict{Reason: failure.Error(), Expires: time.Now().Add(verdictLife)})
}

// awaitSignOfBoot returns nil once the guest's system is starting, and errKVM if its console and disk stand still first.
func (j *job) awaitSignOfBoot(dom lv.Domain) error {
	access, err := j.forward(dom, nil)
	if err != nil {
		return err
	}
	target := guest.Target{Host: access.Host, Port: access.Port, Proxy: access.Proxy}
	wait := j.task.Wait("waiting for the guest to start")
	defer wait.End()
	var last int64
	start := guest.MomentOf(j.processorTime(dom))
	for now, moved := start, start; now.Since(start) < j.m.BootTimeout; now = guest.MomentOf(j.processorTime(dom)) {
		console, err := j.readLog(j.volumeName(logVolume))
		if err != nil {
			return err
		}
		if guest.Conclusive(console) || target.Answers(j.ctx, 500*time.Millisecond) {
			return nil
		}
		status, err := j.status(dom)
		if err != nil && !lv.IsNotFound(err) {
			return err
		}
		if status.state != lv.DomainRunning {
			return ui.Errorf("%w: the guest stopped right after it started", errKVM).WithHint(kvmHint)
		}
		_, read, _, written, _, err := j.lv.DomainBlockStats(dom, "vda")
		if err == nil && written > 1<<20 { // a guest with no serial console has mounted its disk
			return nil
		}
		if progress := int64(len(console)) + read + written; err == nil && progress != last {
			last, moved = progress, now
		}
		if now.Since(moved) > stallLimit {
			return ui.Errorf("%w: the guest made no progress for %s", errKVM, stallLimit).WithHint(kvmHint)
		}
		if err := guest.Sleep(j.ctx, 200*time.Millisecond); err != nil {
			return err
		}
	}
	return ui.Errorf("%w: the guest's system did not start within %s", errKVM, j.m.BootTimeout).WithHint(kvmHint)
}
