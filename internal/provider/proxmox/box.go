package proxmox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/box"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// boxCPU is the one model that boots every box on every node: EL10 needs x86-64-v3, which older nodes lack.
const boxCPU = "host"

// An imported box is a template that belongs to one installation. Sharing it would mean
// trusting a description that anyone on the cluster can write.
func (c *cluster) boxStamp(digest string) state.Stamp {
	return state.Stamp{Installation: c.env.Installation, Project: boxProject, Machine: strings.TrimPrefix(digest, "sha256:")}
}

// lockBoxes makes the caller the only one of this installation to import or prune on this cluster.
func (s *session) lockBoxes(ctx context.Context) (release func(), err error) {
	sum := sha256.Sum256([]byte(s.endpoint))
	return s.env.Home.Lock(fmt.Sprintf("proxmox-boxes-%x", sum[:8])).Acquire(ctx, s.task)
}

// placeBox places a clone of the box's template, which it imports unless there is one that will do.
func (s *session) placeBox(ctx context.Context, spec state.Spec, o *options, image *box.Image) (*placement, error) {
	if err := checkBox(spec, image); err != nil {
		return nil, err
	}
	release, err := s.lockBoxes(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	templates, err := s.boxTemplates(ctx)
	if err != nil {
		return nil, err
	}
	for _, t := range templates {
		elsewhere := o.storage != "" && !o.fullClone && t.config[t.config.rootDisk()].volume().storage() != o.storage
		if t.stamp != s.boxStamp(image.Digest) || elsewhere {
			continue
		}
		p, err := s.place(ctx, spec, o, t.vm)
		if err != nil {
			continue
		}
		// A conversion that broke off at the wrong moment leaves a disk that is named in no configuration.
		if err := s.makeTemplate(ctx, t); !lasting(err) {
			return p, err
		}
		if err := s.removeTemplate(ctx, t); err != nil {
			return nil, err
		}
	}
	p, err := s.resolve(ctx, spec, o)
	if err != nil {
		return nil, err
	}
	p.template, err = s.importBox(ctx, p, o, spec.Box, image)
	return p, err
}

func checkBox(spec state.Spec, image *box.Image) error {
	switch {
	case image.Format == box.OVA:
		return ui.Errorf("box %s is an OVA, which devbox does not import into Proxmox", spec.Box).WithHint("use a qcow2 or raw cloud image, or a template.")
	case image.Vagrant && slices.ContainsFunc(spec.NICs, func(nic state.NIC) bool { return !usesDHCP(nic) }):
		return ui.Errorf("box %s is a Vagrant box, with no cloud-init to give it a fixed ip", spec.Box).WithHint("use a cloud image, or leave ip out.")
	}
	return nil
}

// boxTemplates returns the imported boxes, after clearing away what an interrupted import left. The caller holds lockBoxes.
func (s *session) boxTemplates(ctx context.Context) ([]marked, error) {
	wait := s.task.Wait("looking for imported boxes")
	defer wait.End()
	if err := s.awaitTasks(ctx, func(task upid) bool { return task.kind() == "qmcreate" || task.kind() == "qmtemplate" }); err != nil {
		return nil, err
	}
	ours, err := s.owned(ctx)
	var templates []marked
	for _, found := range ours {
		switch {
		case found.stamp.Project != boxProject:
		case found.config["template"] == "1":
			templates = append(templates, found)
		default:
			if err := s.removeTemplate(ctx, found); err != nil {
				return nil, err
			}
		}
	}
	return templates, err
}

func (s *session) stagingPrefix() string { return "devbox-" + s.env.Installation + "-" }

func (s *session) clearStaging(ctx context.Context) error {
	return s.removeFiles(ctx, importContent, func(name string) bool { return strings.HasPrefix(name, s.stagingPrefix()) })
}

// importBox uploads the disks and makes a VM of them. Turning that into a template comes last.
func (s *session) importBox(ctx context.Context, p *placement, o *options, name string, image *box.Image) (*vm, error) {
	k := mark{stamp: s.boxStamp(image.Digest)}
	request := params{
		"name":  s.vmName("devbox", boxProject, fmt.Sprintf("%.12s", k.stamp.Machine)),
		"cores": "2", "memory": "1024", "ostype": "l26",
		"cpu":    boxCPU,
		"scsihw": "virtio-scsi-single", "boot": "order=scsi0",
	}
	request.setIfAny("pool", o.pool)
	bridges, err := s.bridges(ctx, p.node)
	if err != nil {
		return nil, err
	}
	if slices.Contains(bridges, defaultBridge) {
		request["net0"] = "virtio,bridge=" + defaultBridge
	}
	for i, disk := range append([]box.Disk{image.Disk}, image.Extra...) {
		staged, err := s.stage(ctx, p, disk)
		if err != nil {
			return nil, err
		}
		request["scsi"+strconv.Itoa(i)] = p.disks.newDisk("0", o) + ",import-from=" + string(staged) + ",discard=on"
	}
	v, err := s.createWithFreeID(ctx, "importing the box on "+p.node, k.stamp, func(id int) error {
		request["vmid"] = strconv.Itoa(id)
		request["description"] = k.describe(id, "A box imported by devbox. `devbox box prune` removes it once it is unused.")
		return s.run(ctx, http.MethodPost, nodePath(p.node)+"/qemu", request)
	})
	if err != nil {
		return nil, err
	}
	if err := s.clearStaging(ctx); err != nil {
		return nil, err
	}
	if err := s.makeTemplate(ctx, marked{v, k}); err != nil {
		return nil, err
	}
	s.task.Sayf("imported box %s as template %d on %s", name, v.id, p.node)
	return v, nil
}

// makeTemplate also finishes a conversion that broke off: Proxmox sets the flag first, and then converts disk after disk.
func (s *session) makeTemplate(ctx context.Context, t marked) error {
	return s.do(ctx, "making the template", func() error {
		v, err := s.at(ctx, t.id, t.stamp)
		if v == nil {
			return cmp.Or[error](err, ui.Errorf("%s, an imported box, has just been removed", t.vm).WithHint("run this command again."))
		}
		if v.config["template"] != "1" {
			return s.act(ctx, v, http.MethodPost, "/template", nil)
		}
		storages, err := s.storages(ctx, v.node)
		if err != nil {
			return err
		}
		for _, key := range v.config.disks() {
			disk := v.config[key].volume()
			hasBases := slices.ContainsFunc(storages, func(st storage) bool { return st.Name == disk.storage() && st.links() })
			if !hasBases || strings.Contains(string(disk), "base-"+strconv.Itoa(v.id)+"-") {
				continue
			}
			if err := s.act(ctx, v, http.MethodPost, "/template", params{"disk": key}); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *session) stage(ctx context.Context, p *placement, disk box.Disk) (volume, error) {
	data, err := os.Open(disk.Path)
	if err != nil {
		return "", err
	}
	defer data.Close()
	sum := strings.TrimPrefix(disk.Digest, "sha256:")
	return s.upload(ctx, p.node, p.staging, file{
		content: importContent, sha256: sum, data: io.NewSectionReader(data, 0, disk.Size),
		name: fmt.Sprintf("%s%.16s.%s", s.stagingPrefix(), sum, disk.Format), // Proxmox goes by the extension
	})
}

func (s *session) removeTemplate(ctx context.Context, t marked) error {
	return s.do(ctx, "removing template "+strconv.Itoa(t.id), func() error {
		v, err := s.at(ctx, t.id, t.stamp)
		if v == nil {
			return err
		}
		return s.act(ctx, v, http.MethodDelete, "", params{"purge": "1"})
	})
}

// PruneBoxes removes imported boxes. Proxmox itself refuses one that linked clones depend on.
func (c *cluster) PruneBoxes(ctx context.Context, keep []string) error {
	s := c.session(c.env.Task)
	release, err := s.lockBoxes(ctx)
	if err != nil {
		return err
	}
	defer release()
	templates, err := s.boxTemplates(ctx)
	if err != nil {
		return err
	}
	for _, t := range templates {
		if slices.ContainsFunc(keep, func(digest string) bool { return s.boxStamp(digest) == t.stamp }) {
			continue
		}
		if err := s.removeTemplate(ctx, t); err != nil && !says(err, "linked clone") {
			return err
		}
	}
	return s.clearStaging(ctx)
}
