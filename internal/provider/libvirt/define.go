package libvirt

import (
	"errors"
	"os"
	"strings"

	lv "github.com/digitalocean/go-libvirt"

	"devbox/internal/state"
	"devbox/internal/ui"
)

// site is a job with the machine's two pools at hand.
type site struct {
	*job
	disks, logs *pool
}

func (j *job) site() (*site, error) {
	disks, err := j.ensurePool(j.notes.Pool)
	if err != nil {
		return nil, err
	}
	logs, err := j.ensurePool(logPool)
	return &site{j, disks, logs}, err
}

// sessionVirtiofs is the first libvirt that offers virtiofs to a session.
const sessionVirtiofs = 10_000_000

func (s *site) layout(spec state.Spec) (layout, error) {
	stamp := s.m.Stamp
	l := layout{
		name: s.m.Project + "-" + s.m.Name + "-" + stamp.Machine, uuid: domainUUID(stamp, "").String(), stamp: marshalStamp(stamp, s.m.Name),
		record: s.m.Machine, spec: spec, domainType: s.m.DomainType, session: s.uri.session, notes: s.notes,
		prefix: machinePrefix(stamp), poolDir: s.disks.dir, logDir: s.logs.dir, root: s.disks.path(s.volumeName(rootVolume)),
		owner: os.Getuid(), group: os.Getgid(),
	}
	if len(spec.Mounts) == 0 {
		return l, nil
	}
	// On the system daemon 9p would act as QEMU's user, who cannot write to the folder.
	version, err := s.lv.ConnectGetLibVersion()
	l.virtiofs = !s.uri.session || version >= sessionVirtiofs && hasVirtiofsd()
	return l, err
}

func hasVirtiofsd() bool {
	for _, candidate := range []string{"/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd", "/usr/lib/virtiofsd"} {
		if findProgram(candidate) != "" {
			return true
		}
	}
	return false
}

// define makes or replaces the machine's domain.
func (s *site) define(spec state.Spec) (dom lv.Domain, err error) {
	l, err := s.layout(spec)
	if err != nil {
		return dom, err
	}
	_, err = s.find("")
	if err != nil && !errors.Is(err, errNoDomain) {
		return dom, err
	}
	anew := err != nil || s.domainDefinition().unanswered()
	if err := s.awaitDomainDefinition(); err != nil {
		return dom, err
	}
	if other, err := s.lv.DomainLookupByName(l.name); err == nil && other.UUID != lv.UUID(domainUUID(s.m.Stamp, "")) {
		return dom, foreign("domain", l.name)
	}
	err = s.domainDefinition().send(func(id string) error {
		def := l.domain()
		def.Metadata.XML += requestMetadata(id)
		text, err := def.Marshal()
		if err != nil {
			return err
		}
		err = s.showing("defining the domain", func() error {
			dom, err = s.lv.DomainDefineXML(text)
			return err
		})
		if err != nil || !anew {
			return err
		}
		return s.recallSnapshots(dom)
	})
	s.m.HypervisorID = l.uuid
	return dom, explainStart(err, l.domainType)
}

// errKVM marks a failure that emulation would not have had.
var errKVM = errors.New("KVM does not work")

// explainStart adds what to do to libvirt's refusal to define or start a domain. Its codes are too coarse to go by.
func explainStart(err error, domainType string) error {
	if err == nil || errors.Is(err, lv.ErrInterrupted) {
		return err
	}
	text := strings.ToLower(err.Error())
	said := ui.LastLines(err.Error(), 1)
	switch {
	case domainType == kvm && kvmComplaint.MatchString(text):
		return ui.Errorf("%w: %s", errKVM, said).WithHint(kvmHint)
	case strings.Contains(text, "virtiofsd"):
		return ui.Errorf("a mount cannot be shared: %s", said).WithHint(`install virtiofsd, or use type = "sync".`)
	case strings.Contains(text, "firmware"):
		return ui.Errorf("no UEFI firmware is installed for this machine: %s", said).WithHint(doctorHint)
	case strings.Contains(text, "cannot allocate memory"):
		return ui.Errorf("the host lacks the memory: %s", said).WithHint("halt other machines, or lower memory.")
	case strings.Contains(text, "bridge") || strings.Contains(text, "cannot get interface"):
		return ui.Errorf("a bridge cannot be joined: %s", said).
			WithHint("the bridge must exist on the hypervisor, and for a session daemon be allowed in /etc/qemu/bridge.conf.")
	}
	return ui.Errorf("%w", err).WithHint(doctorHint)
}
