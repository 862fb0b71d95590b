package libvirt

import (
	"cmp"
	"errors"
	"os"

	lv "github.com/digitalocean/go-libvirt"
	x "libvirt.org/go/libvirtxml"

	"devbox/internal/state"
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
	h, err := s.describeHost()
	if err != nil {
		return l, err
	}
	l.fitTo(h)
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
	s.m.HypervisorID = l.uuid
	return s.sendDefinition(l.domain(), anew)
}

// sendDefinition defines the domain. If libvirt did not have it before, it is told of the snapshots too.
func (s *site) sendDefinition(def *x.Domain, anew bool) (dom lv.Domain, err error) {
	err = s.domainDefinition().send(func(id string) error {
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
	return dom, s.uri.explainStart(err, def.Name, def.Type)
}

// updateDefinition readies a domain that an earlier release defined for a cold start, and keeps all else in it.
func (s *site) updateDefinition(dom lv.Domain) error {
	text, err := s.lv.DomainGetXMLDesc(dom, lv.DomainXMLInactive|lv.DomainXMLSecure)
	if err != nil {
		return err
	}
	var def x.Domain
	if err := def.Unmarshal(text); err != nil {
		return err
	}
	// The log pool is in another folder now, if it had to be made again.
	serials := def.Devices.Serials
	logMoved := len(serials) > 0 && serials[0].Log != nil && serials[0].Log.File != s.logs.path(s.volumeName(logVolume))
	if !logMoved && !isFormerCPU(def.CPU) {
		return nil
	}
	l, err := s.layout(s.m.Spec)
	if err != nil {
		return err
	}
	current := l.domain()
	if isFormerCPU(def.CPU) {
		current.CPU.Topology = def.CPU.Topology
		def.CPU = current.CPU
	}
	if logMoved {
		def.Devices.Serials[0], def.Devices.Consoles = current.Devices.Serials[0], nil
	}
	def.Devices.Emulator = cmp.Or(l.emulator, def.Devices.Emulator)
	_, err = s.sendDefinition(&def, false)
	return err
}
