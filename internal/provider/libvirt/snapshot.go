package libvirt

import (
	"context"
	"errors"
	"strconv"
	"strings"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

const haltFirst = "run `devbox halt`, then save the snapshot; that of a stopped machine holds its disks."

// snapshotName has a prefix because QEMU takes a name of digits for a snapshot's number.
func snapshotName(name string) string { return "devbox-" + name }

// SaveSnapshot implements provider.Snapshotter.
func (p *Provider) SaveSnapshot(ctx context.Context, m *provider.Machine, name string) error {
	return p.onDomain(ctx, m, func(j *job, dom lv.Domain) error {
		status, err := j.status(dom)
		if err != nil {
			return err
		}
		if !status.off() {
			if err := refuseWithMounts(m, "have a snapshot taken", haltFirst); err != nil {
				return err
			}
		}
		text, err := (&libvirtxml.DomainSnapshot{Name: snapshotName(name)}).Marshal()
		if err != nil {
			return err
		}
		err = j.showing("saving the snapshot", func() error {
			_, err := j.lv.DomainSnapshotCreateXML(dom, text, 0)
			return err
		})
		if hasCode(err, lv.ErrOperationUnsupported, lv.ErrConfigUnsupported) && strings.Contains(err.Error(), "pflash") {
			if status.off() {
				return ui.Errorf("this libvirt cannot snapshot a UEFI machine").WithHint("upgrade to libvirt 9.3 or later, or use `devbox package`.")
			}
			return ui.Errorf("this libvirt cannot snapshot a running UEFI machine").WithHint(haltFirst)
		}
		return err
	})
}

// RestoreSnapshot implements provider.Snapshotter.
func (p *Provider) RestoreSnapshot(ctx context.Context, m *provider.Machine, saved state.Snapshot) error {
	err := p.onDomain(ctx, m, func(j *job, dom lv.Domain) error {
		snapshot, err := j.lv.DomainSnapshotLookupByName(dom, snapshotName(saved.Name), 0)
		if hasCode(err, lv.ErrNoDomainSnapshot) {
			return ui.Errorf("%w: libvirt no longer has snapshot %s", provider.ErrUntouched, saved.Name).WithHint("`devbox snapshot delete %s` forgets it.", saved.Name)
		}
		if err != nil {
			return err
		}
		// The snapshot's hardware may be on networks that the machine has since left.
		then, record := *m, *m.Machine
		then.Machine, record.Spec = &record, saved.Contents.Spec
		s, err := (&job{j.session, &then, j.notes}).site()
		if err == nil {
			err = s.furnish()
		}
		if err != nil {
			return ui.Errorf("%w: %w", provider.ErrUntouched, err)
		}
		// Saved memory that outlived the revert would be resumed over a disk that it does not match.
		if err := j.discardMemory(dom); err != nil {
			return err
		}
		flags := lv.DomainSnapshotRevertForce
		if saved.Running {
			flags |= lv.DomainSnapshotRevertRunning
		}
		return j.showing("restoring the snapshot", func() error { return j.lv.DomainRevertToSnapshot(snapshot, uint32(flags)) })
	})
	if errors.Is(err, errNoDomain) || errors.Is(err, errForeign) {
		return ui.Errorf("%w: %w", provider.ErrUntouched, err)
	}
	return err
}

// DeleteSnapshot implements provider.Snapshotter.
func (p *Provider) DeleteSnapshot(ctx context.Context, m *provider.Machine, name string) error {
	return p.onDomain(ctx, m, func(j *job, dom lv.Domain) error {
		snapshot, err := j.lv.DomainSnapshotLookupByName(dom, snapshotName(name), 0)
		if err == nil {
			err = j.showing("deleting the snapshot", func() error { return j.lv.DomainSnapshotDelete(snapshot, 0) })
		}
		if hasCode(err, lv.ErrNoDomainSnapshot) {
			return nil
		}
		return err
	})
}

// recallSnapshots tells a domain that was defined again of the snapshots in its disks, which libvirt forgot with it.
// Otherwise they could be neither restored nor deleted, and one would hide a later snapshot of its name.
func (s *site) recallSnapshots(dom lv.Domain) error {
	for _, saved := range s.m.Snapshots {
		if _, err := s.lv.DomainSnapshotLookupByName(dom, snapshotName(saved.Name), 0); err == nil || !saved.Complete {
			continue
		}
		if err := s.recallSnapshot(dom, saved); refused(err) {
			s.task.Warnf("snapshot %s went with the old domain: %v", saved.Name, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (s *site) recallSnapshot(dom lv.Domain, saved state.Snapshot) error {
	then, err := s.layout(saved.Contents.Spec)
	if err != nil {
		return err
	}
	def := libvirtxml.DomainSnapshot{
		Name: snapshotName(saved.Name), CreationTime: strconv.FormatInt(saved.Created.Unix(), 10), State: "shutoff", Domain: then.domain(),
	}
	if saved.Running {
		def.State = "running"
		// A guest that booted on the fixed CPU runs on the former too, which has all of its features.
		if cpu := def.Domain.CPU; !s.notes.FixedCPU && cpu.Check == "none" {
			def.Domain.CPU = formerCPU(cpu.Topology)
		}
	}
	text, err := def.Marshal()
	if err == nil {
		_, err = s.lv.DomainSnapshotCreateXML(dom, text, uint32(lv.DomainSnapshotCreateRedefine))
	}
	return err
}
