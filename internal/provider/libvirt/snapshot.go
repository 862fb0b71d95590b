package libvirt

import (
	"context"
	"strconv"
	"strings"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// snapshotName has a prefix because QEMU takes a name of digits for a snapshot's number.
func snapshotName(s state.Snapshot) string { return "devbox-" + s.ID }

// SaveSnapshot implements provider.Snapshotter.
func (p *Provider) SaveSnapshot(ctx context.Context, m provider.Machine, saved state.Snapshot) error {
	haltFirst := "run `devbox halt " + m.Name + "`, then save the snapshot; that of a stopped machine holds its disks."
	return p.onDefined(ctx, m, func(j *job, dom lv.Domain) error {
		status, err := j.status(dom)
		if err != nil {
			return err
		}
		if !status.off() {
			if err := refuseWithMounts(m, "have a snapshot taken", haltFirst); err != nil {
				return err
			}
		}
		text, err := (&libvirtxml.DomainSnapshot{Name: snapshotName(saved)}).Marshal()
		if err != nil {
			return err
		}
		err = j.showing("saving the snapshot", func() error {
			_, err := j.lv.DomainSnapshotCreateXML(dom, text, 0)
			return err
		})
		if hasCode(err, lv.ErrOperationUnsupported, lv.ErrConfigUnsupported) && strings.Contains(err.Error(), "pflash") {
			if status.off() {
				return ui.Errorf("this libvirt cannot snapshot a UEFI machine").
					WithHint("upgrade to libvirt 9.3 or later, or use `devbox package`.")
			}
			return ui.Errorf("this libvirt cannot snapshot a running UEFI machine").WithHint("%s", haltFirst)
		}
		return err
	})
}

// RestoreSnapshot implements provider.Snapshotter.
func (p *Provider) RestoreSnapshot(ctx context.Context, m provider.Machine, saved state.Snapshot) error {
	touched := false
	err := p.onDefined(ctx, m, func(j *job, dom lv.Domain) error {
		snapshot, err := j.lv.DomainSnapshotLookupByName(dom, snapshotName(saved), 0)
		if hasCode(err, lv.ErrNoDomainSnapshot) {
			return ui.Errorf("libvirt no longer has snapshot %s", saved.Name).
				WithHint("`devbox snapshot delete %s %s` removes it from the list.", saved.Name, m.Name)
		}
		if err != nil {
			return err
		}
		if err := j.openPools(); err != nil {
			return err
		}
		// The snapshot's hardware may be on networks that the machine has since left.
		j.m.Spec = saved.Contents.Spec
		if err := j.prepareStart(); err != nil {
			return err
		}
		touched = true
		// Saved memory that outlived the revert would be resumed over a disk that it does not match.
		if err := j.discardMemory(dom); err != nil {
			return err
		}
		flags := lv.DomainSnapshotRevertForce
		if saved.Running {
			flags |= lv.DomainSnapshotRevertRunning
		}
		err = j.showing("restoring the snapshot", func() error { return j.lv.DomainRevertToSnapshot(snapshot, uint32(flags)) })
		version, _ := j.lv.ConnectGetLibVersion() // it is only for a hint
		return explainRevert(err, version)
	})
	if err != nil && !touched {
		return ui.Errorf("%w: %w", provider.ErrUntouched, err)
	}
	return err
}

// DeleteSnapshot implements provider.Snapshotter.
func (p *Provider) DeleteSnapshot(ctx context.Context, m provider.Machine, saved state.Snapshot) error {
	return p.onDefined(ctx, m, func(j *job, dom lv.Domain) error {
		snapshot, err := j.lv.DomainSnapshotLookupByName(dom, snapshotName(saved), 0)
		if hasCode(err, lv.ErrNoDomainSnapshot) { // the disks may hold it all the same
			snapshot, err = j.recallSnapshot(dom, saved)
			if refused(err) {
				return nil
			}
		}
		if err != nil {
			return err
		}
		return j.showing("deleting the snapshot", func() error { return j.lv.DomainSnapshotDelete(snapshot, 0) })
	})
}

// recallSnapshots tells a domain that was defined again of the snapshots in its disks, which libvirt forgot with it.
func (j *job) recallSnapshots(dom lv.Domain) error {
	for _, saved := range j.m.Snapshots {
		if _, err := j.lv.DomainSnapshotLookupByName(dom, snapshotName(saved), 0); err == nil || !saved.Complete {
			continue
		}
		if _, err := j.recallSnapshot(dom, saved); refused(err) {
			j.task.Warnf("snapshot %s was lost when the domain was undefined: %v", saved.Name, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (j *job) recallSnapshot(dom lv.Domain, saved state.Snapshot) (snapshot lv.DomainSnapshot, err error) {
	if err := j.openPools(); err != nil {
		return snapshot, err
	}
	then, err := j.layout(saved.Contents.Spec)
	if err != nil {
		return snapshot, err
	}
	def := libvirtxml.DomainSnapshot{
		Name: snapshotName(saved), CreationTime: strconv.FormatInt(saved.Created.Unix(), 10), State: "shutoff", Domain: then.domain(),
	}
	if saved.Running {
		def.State = "running"
		// A guest that booted on the fixed CPU runs on the former too, which has all of its features.
		if cpu := def.Domain.CPU; !j.notes.FixedCPU && cpu.Check == "none" {
			def.Domain.CPU = formerCPU(cpu.Topology)
		}
	}
	text, err := def.Marshal()
	if err != nil {
		return snapshot, err
	}
	return j.lv.DomainSnapshotCreateXML(dom, text, uint32(lv.DomainSnapshotCreateRedefine))
}
