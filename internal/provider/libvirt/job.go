package libvirt

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"strings"
	"time"

	lv "github.com/digitalocean/go-libvirt"

	"devbox/internal/box"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// job is a session's work on one machine.
type job struct {
	*session
	m     provider.Machine
	notes notes
	// disks and logs are set by openPools, which makes them if need be. So work that only looks or removes has none.
	disks, logs *pool
}

// notes is libvirt's part of a machine's record.
type notes struct {
	Pool     string `json:"pool"`
	Seed     bool   `json:"seed,omitempty"`
	BoxDisks int    `json:"box_disks,omitempty"` // those of the box beyond its root disk
	// FixedCPU is false for a machine of the first release, whose snapshots may hold memory that needs formerCPU.
	FixedCPU bool `json:"fixed_cpu,omitempty"`
}

func (p *Provider) work(ctx context.Context, m provider.Machine, operation func(*job) error) error {
	n, err := provider.LoadNotes[notes](m)
	if err != nil {
		return err
	}
	if n.Pool == "" {
		n.Pool = p.pool
	}
	return p.with(ctx, m.Task, func(s *session) error {
		j := &job{session: s, m: m, notes: n}
		return j.explainFullPool(operation(j))
	})
}

func (p *Provider) workInPools(ctx context.Context, m provider.Machine, operation func(*job) error) error {
	return p.work(ctx, m, func(j *job) error {
		if err := j.openPools(); err != nil {
			return err
		}
		return operation(j)
	})
}

func (j *job) openPools() (err error) {
	if j.logs != nil {
		return nil
	}
	if j.disks, err = j.ensurePool(j.notes.Pool); err == nil {
		j.logs, err = j.ensurePool(logPool)
	}
	return err
}

// Every volume's name starts with one of these prefixes, which is its stamp.

func (s *session) ownPrefix() string { return "devbox-" + s.env.Installation + "-" }

func machinePrefix(stamp state.Stamp) string { return "devbox-" + stamp.String() + "-" }

// AppArmor's helper reads only files with these endings, wherever the pool is.
const (
	rootVolume  = "root.qcow2"
	seedVolume  = "seed.iso"
	nvramVolume = "nvram.img"
	logVolume   = "console.log"
)

func (j *job) volumeName(part string) string { return machinePrefix(j.m.Stamp) + part }

func diskVolume(d state.Disk) string { return "disk-" + d.Name + ".qcow2" }

func boxDiskVolume(i int) string { return fmt.Sprintf("box-%d.qcow2", i+1) }

func (s *session) baseName(d box.Disk) string {
	return fmt.Sprintf("%sbase-%s.%s", s.ownPrefix(), shortDigest(d.Digest), d.Format)
}

func shortDigest(digest string) string {
	_, hex, _ := strings.Cut(digest, ":")
	return hex[:min(len(hex), 24)]
}

const (
	stampNamespace = "urn:devbox:stamp"
	stampFormat    = 1
)

// stampXML is the metadata of domains and networks.
type stampXML struct {
	XMLName      xml.Name
	Format       int    `xml:"format,attr"`
	Installation string `xml:"installation,attr"`
	Project      string `xml:"project,attr"`
	Machine      string `xml:"machine,attr,omitempty"`
	Name         string `xml:"name,attr,omitempty"`
}

func marshalStamp(stamp state.Stamp, name string) string {
	// libvirt keeps metadata only under a namespace prefix, which encoding/xml cannot be asked for directly.
	text, _ := xml.Marshal(struct {
		stampXML
		XMLName   xml.Name `xml:"devbox:stamp"`
		Namespace string   `xml:"xmlns:devbox,attr"`
	}{
		stampXML:  stampXML{Format: stampFormat, Installation: stamp.Installation, Project: stamp.Project, Machine: stamp.Machine, Name: name},
		Namespace: stampNamespace,
	})
	return string(text)
}

// parseStamp returns the zero value for metadata that is not a stamp.
func parseStamp(text string) (provider.Owned, error) {
	var s stampXML
	if xml.Unmarshal([]byte(text), &s) != nil || s.XMLName.Local != "stamp" {
		return provider.Owned{}, nil //nolint:nilerr // Someone else's metadata is no fault.
	}
	owned := provider.Owned{Name: s.Name, Stamp: state.Stamp{Installation: s.Installation, Project: s.Project, Machine: s.Machine}}
	if s.Format > stampFormat {
		return owned, state.Newer("the stamp of "+s.Name, s.Format)
	}
	return owned, nil
}

func (s *session) ownerOf(dom lv.Domain) (provider.Owned, error) {
	text, err := s.lv.DomainGetMetadata(dom, int32(lv.DomainMetadataElement), lv.OptString{stampNamespace}, lv.DomainAffectCurrent)
	if err != nil && !hasCode(err, lv.ErrNoDomainMetadata, lv.ErrNoDomain) {
		return provider.Owned{}, err
	}
	return parseStamp(text)
}

var (
	errNoDomain = errors.New("its libvirt domain is not defined")
	errForeign  = errors.New("lacks devbox's stamp, so devbox leaves it alone")
)

// find returns the machine's domain, errNoDomain, or errForeign.
func (j *job) find() (lv.Domain, error) {
	dom, err := j.lv.DomainLookupByUUID(lv.UUID(j.m.Stamp.UUID()))
	if lv.IsNotFound(err) {
		return dom, ui.Errorf("%w", errNoDomain).WithHint("`devbox up %s` defines it again, and keeps its disk.", j.m.Name)
	}
	if err != nil {
		return dom, err
	}
	owner, err := j.ownerOf(dom)
	if err == nil && owner.Stamp != j.m.Stamp {
		err = foreign("domain", dom.Name)
	}
	return dom, err
}

func foreign(kind, name string) error {
	return ui.Errorf("libvirt %s %s %w", kind, name, errForeign).WithHint("rename or undefine it with virsh, then try again.")
}

// domainLimit is enough to save a very large memory to a slow disk.
const domainLimit = 30 * time.Minute

// onDomain runs an operation on the machine's domain, once libvirt has finished whatever it was doing to it.
func (p *Provider) onDomain(ctx context.Context, m provider.Machine, operation func(*job, lv.Domain) error) error {
	return p.onFound(ctx, m, (*job).find, operation)
}

// onDefined is onDomain, but first defines the domain again if it was undefined behind devbox's back.
func (p *Provider) onDefined(ctx context.Context, m provider.Machine, operation func(*job, lv.Domain) error) error {
	return p.onFound(ctx, m, (*job).findOrDefine, operation)
}

func (p *Provider) onFound(ctx context.Context, m provider.Machine, find func(*job) (lv.Domain, error), operation func(*job, lv.Domain) error) error {
	// The daemon can be well while QEMU hangs.
	ctx, cancel := context.WithTimeoutCause(ctx, domainLimit, ui.Errorf("QEMU has not finished within %s", domainLimit).
		WithHint("check the pool's disk; `devbox halt -f %s` powers the machine off.", m.Name))
	defer cancel()
	return p.work(ctx, m, func(j *job) error {
		dom, err := find(j)
		if err == nil {
			_, err = j.awaitIdle(dom)
		}
		if err != nil {
			return err
		}
		return operation(j, dom)
	})
}
