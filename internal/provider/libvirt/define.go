package libvirt

import (
	"cmp"
	"errors"
	"os"

	lv "github.com/digitalocean/go-libvirt"
	x "libvirt.org/go/libvirtxml"

	"devbox/internal/state"
)

func (j *job) layout(spec state.Spec) (layout, error) {
	stamp := j.m.Stamp
	l := layout{
		name: j.m.Project + "-" + j.m.Name + "-" + stamp.Machine, uuid: stamp.UUID().String(), metadata: marshalStamp(stamp, j.m.Name),
		stamp: stamp, ancestor: j.m.Ancestor, firmware: j.m.Firmware, spec: spec, domainType: j.m.DomainType, session: j.uri.session, notes: j.notes,
		prefix: machinePrefix(stamp), poolDir: j.disks.dir, logDir: j.logs.dir,
		owner: os.Getuid(), group: os.Getgid(), displayPassword: newDisplayPassword(),
	}
	h, err := j.describeHost()
	if err != nil {
		return l, err
	}
	l.fitTo(h)
	if len(spec.Mounts) == 0 {
		return l, nil
	}
	version, err := j.lv.ConnectGetLibVersion()
	l.virtiofs = usesVirtiofs(j.uri.session, version, hasVirtiofsd())
	return l, err
}

// findDefined reports whether libvirt has the machine's definition. A domain that runs may have lost it.
func (j *job) findDefined() (dom lv.Domain, defined bool, err error) {
	dom, err = j.find()
	if errors.Is(err, errNoDomain) {
		return dom, false, nil
	}
	if err != nil {
		return dom, false, err
	}
	persistent, err := j.lv.DomainIsPersistent(dom)
	return dom, persistent == 1 && !j.domainDefinition().unanswered(), err
}

func (j *job) findOrDefine() (lv.Domain, error) {
	dom, defined, err := j.findDefined()
	if defined || err != nil {
		return dom, err
	}
	if err := j.openPools(); err != nil {
		return dom, err
	}
	if err := j.requireDisk(rootVolume); err != nil {
		return dom, err
	}
	j.task.Sayf("defining the domain again around its disk")
	return j.define(j.m.Spec)
}

// define makes or replaces the machine's domain.
func (j *job) define(spec state.Spec) (dom lv.Domain, err error) {
	l, err := j.layout(spec)
	if err != nil {
		return dom, err
	}
	_, defined, err := j.findDefined()
	if err != nil {
		return dom, err
	}
	if err := j.awaitDomainDefinition(); err != nil {
		return dom, err
	}
	if other, err := j.lv.DomainLookupByName(l.name); err == nil && other.UUID != lv.UUID(j.m.Stamp.UUID()) {
		return dom, foreign("domain", l.name)
	}
	j.m.HypervisorID = l.uuid
	return j.sendDefinition(l.domain(), !defined)
}

// sendDefinition defines the domain. If libvirt did not have it before, it is told of the snapshots too.
func (j *job) sendDefinition(def *x.Domain, anew bool) (dom lv.Domain, err error) {
	err = j.domainDefinition().send(func(id string) error {
		def.Metadata.XML += requestMetadata(id)
		text, err := def.Marshal()
		if err != nil {
			return err
		}
		err = j.showing("defining the domain", func() error {
			dom, err = j.lv.DomainDefineXML(text)
			return err
		})
		if err != nil || !anew {
			return err
		}
		return j.recallSnapshots(dom)
	})
	return dom, j.uri.explainStart(err, def.Name, def.Type)
}

// updateDefinition readies a domain that an earlier release defined for a cold start, and keeps all else in it.
func (j *job) updateDefinition(dom lv.Domain) error {
	text, err := j.lv.DomainGetXMLDesc(dom, lv.DomainXMLInactive|lv.DomainXMLSecure)
	if err != nil {
		return err
	}
	var def x.Domain
	if err := def.Unmarshal(text); err != nil {
		return err
	}
	// The log pool is in another folder now, if it had to be made again.
	serials := def.Devices.Serials
	logMoved := len(serials) > 0 && serials[0].Log != nil && serials[0].Log.File != j.logs.path(j.volumeName(logVolume))
	if locked := lockDisplays(&def); !locked && !logMoved && !isFormerCPU(def.CPU) {
		return nil
	}
	l, err := j.layout(j.m.Spec)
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
	_, err = j.sendDefinition(&def, false)
	return err
}
