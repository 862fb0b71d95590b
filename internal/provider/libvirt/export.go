package libvirt

import (
	"context"
	"io"
	"os"

	"libvirt.org/go/libvirtxml"

	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// qcow2 discards only whole clusters. With clusters as small as the guest's
// blocks, trimming drops every deleted file, and with them old copies of keys.
const blockCluster, usualCluster = 4 << 10, 64 << 10

// Copy implements provider.Exporter.
func (p *Provider) Copy(ctx context.Context, m, scratch provider.Machine) error {
	return p.workInPools(ctx, m, func(j *job) error {
		if j.notes.BoxDisks > 0 {
			return ui.Errorf("its box has several disks, and a packaged box holds only one")
		}
		if err := provider.SaveNotes(scratch, j.notes); err != nil {
			return err
		}
		if j.notes.Seed {
			iso, err := os.ReadFile(seedCopy(m))
			if err == nil {
				err = state.WriteFile(seedCopy(scratch), iso, 0o600)
			}
			if err != nil {
				return err
			}
		}
		from := j.volumeName(rootVolume)
		j.m = scratch
		if err := j.disks.flatten(from, j.volumeName(rootVolume), blockCluster); err != nil {
			return err
		}
		_, err := j.define(scratch.Spec)
		return err
	})
}

// Export implements provider.Exporter.
func (p *Provider) Export(ctx context.Context, scratch provider.Machine, w io.Writer) error {
	return p.workInPools(ctx, scratch, func(j *job) error {
		// A second copy leaves out the clusters that the guest has freed.
		compact := j.volumeName("export.qcow2")
		if err := j.disks.flatten(j.volumeName(rootVolume), compact, usualCluster); err != nil {
			return err
		}
		return j.disks.read(compact, w, 0, 0)
	})
}

// flatten copies a volume and all that it is built on into one new volume.
func (p *pool) flatten(from, to string, cluster uint64) error {
	source, err := p.lv.StorageVolLookupByName(p.handle, from)
	if err != nil {
		return err
	}
	size, _, err := p.size(from)
	if err != nil {
		return err
	}
	def := volumeDef(to, "qcow2", size, nil)
	def.Target.ClusterSize = &libvirtxml.StorageVolumeTargetClusterSize{Value: cluster}
	text, err := def.Marshal()
	if err != nil {
		return err
	}
	return p.showing("copying the disk", func() error {
		_, err := p.lv.StorageVolCreateXMLFrom(p.handle, text, source, 0)
		return err
	})
}
