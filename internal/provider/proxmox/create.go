package proxmox

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/cloudinit"
	"devbox/internal/provider"
	"devbox/internal/provider/guestnet"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// notes is the provider's part of a record. Nothing is lost without it.
type notes struct {
	// Created means that no clone or upload for this machine can still be running.
	Created bool `json:"created,omitempty"`
	// Inherited holds the template's values, to go back to when the Devfile stops setting one.
	Inherited vmConfig         `json:"inherited,omitempty"`
	Subnets   guestnet.Subnets `json:"subnets,omitempty"`
	// ID is the VM's, for an unfinished Create. One with a name of the user's and no tag cannot be found otherwise.
	ID int `json:"id,omitempty"`
}

// Create clones the template, configures the clone, gives it its seed and starts it.
func (c *cluster) Create(ctx context.Context, m provider.Machine, b provider.Blueprint) (state.Placement, error) {
	s := c.session(m.Task)
	s.fresh = true
	err := s.create(ctx, &m, b)
	return m.Placement, err
}

func (s *session) create(ctx context.Context, m *provider.Machine, b provider.Blueprint) (err error) {
	o := b.Options.(*options)
	var p *placement
	if o.NeedsBox() {
		p, err = s.placeBox(ctx, m.Spec, o, b.Image)
	} else {
		p, err = s.resolve(ctx, m.Spec, o)
	}
	if err != nil {
		return err
	}
	v, err := s.clone(ctx, *m, o, p)
	if err != nil {
		return err
	}
	m.HypervisorID = strconv.Itoa(v.id)
	n := notes{Inherited: inheritedFrom(v.config), Subnets: guestnet.SubnetsOf(b.Config), ID: v.id}
	if o.NeedsBox() {
		n.Inherited["cpu"] = boxCPU // an earlier release may have imported it with another
	}
	if err := provider.SaveNotes(*m, n); err != nil {
		return err
	}
	if err := s.tagClone(ctx, *m, o); err != nil {
		return err
	}
	if err := s.configureHardware(ctx, *m, m.Spec, o, n.Inherited); err != nil {
		return err
	}
	if err := s.configureDevices(ctx, *m, b, p); err != nil {
		return err
	}
	if err := s.start(ctx, *m); err != nil {
		return err
	}
	n.Created = true
	return provider.SaveNotes(*m, n)
}

func (s *session) clone(ctx context.Context, m provider.Machine, o *options, p *placement) (*vm, error) {
	wait := s.task.Wait("waiting for other clones to finish")
	select {
	case s.cloning <- struct{}{}:
		defer func() { <-s.cloning }()
		wait.End()
	case <-ctx.Done():
		wait.End()
		return nil, ctx.Err()
	}
	request := params{"name": s.vmName(m.Project, m.Name), "full": "0"} // left out, it depends on the source
	if o.fullClone {
		request["full"] = "1"
		request.setIfAny("storage", o.storage)
		request.setIfAny("format", p.disks.format(o))
	}
	request.setIfAny("pool", o.pool)
	if p.node != p.template.node {
		request["target"] = p.node
	}
	return s.createWithFreeID(ctx, "cloning "+string(p.template.config["name"])+" on "+p.node, m.Stamp, func(id int) error {
		request["newid"] = strconv.Itoa(id)
		request["description"] = mark{m.Stamp, m.Name}.describe(id, o.description)
		return s.run(ctx, http.MethodPost, p.template.path()+"/clone", request)
	})
}

// createWithFreeID has build make a VM under a free id, and returns it.
//
// Nothing reserves an id, so a rival can win it, even after our request was accepted.
// Only the mark tells who did. While a request's fate is open the id is kept, so
// that a second request can only collide with the first and never adds a VM.
func (s *session) createWithFreeID(ctx context.Context, what string, stamp state.Stamp, build func(id int) error) (v *vm, err error) {
	var id int
	var doubt bool
	err = s.do(ctx, what, func() (err error) {
		if id == 0 {
			if id, err = s.freeID(ctx); err != nil {
				return err
			}
		}
		refusal := build(id)
		outcome := classify(refusal)
		if refusal != nil && outcome == final {
			return refusal
		}
		if doubt = doubt || outcome == uncertain; doubt && refusal != nil {
			if err := s.awaitTasks(ctx, upid.makesVM); err != nil {
				return err
			}
		}
		switch v, err = s.at(ctx, id, stamp); {
		case v != nil || err != nil:
			return err
		case refusal == nil:
			return ui.Errorf("VM %d was made, but token %s cannot see it", id, s.token.id).WithHint("grant the token VM.Audit on /vms.")
		case outcome == badID || says(refusal, fmt.Sprintf("lock-%d.conf", id)):
			id, doubt = 0, false
		}
		return refusal
	})
	return v, err
}

// freeID looks from a random place in the range. It takes an id that this connection has tried only if no other is free.
func (s *session) freeID(ctx context.Context) (int, error) {
	const mostLooks = 1000
	first, count := s.limits.firstID, s.limits.lastID-s.limits.firstID+1
	for _, again := range []bool{false, true} {
		start := rand.N(count)
		for i := range min(count, mostLooks) {
			id := first + (start+i)%count
			if _, tried := s.triedIDs.LoadOrStore(id, true); tried != again {
				continue
			}
			if taken, err := s.taken(ctx, id); !taken {
				return id, err
			}
		}
	}
	return 0, ui.Errorf("found no free VM id from %d to %d", first, s.limits.lastID).
		WithHint(`widen the range with random_vm_id_start and random_vm_id_end in provider "proxmox".`)
}

// tagClone tags a new clone, and lifts the protection that it has from its template, which would keep its drives from changing.
func (s *session) tagClone(ctx context.Context, m provider.Machine, o *options) error {
	if err := s.change(ctx, m, "configuring", func(v *vm) error { return s.apply(ctx, v, edit{"protection": ""}) }); err != nil {
		return err
	}
	err := s.change(ctx, m, "configuring", func(v *vm) error {
		tags := strings.FieldsFunc(string(v.config["tags"]), func(r rune) bool { return strings.ContainsRune(";, ", r) })
		if slices.Contains(tags, s.tag()) {
			return nil
		}
		return s.apply(ctx, v, edit{"tags": strings.Join(append(tags, s.tag()), ";")})
	})
	if !forbidden(err) {
		return err
	}
	if o.name != "" { // a cluster can restrict tags, and devbox's own name for a VM serves as well
		s.task.Warnf("the cluster refuses the tag %s, so `devbox prune` could not find this VM if its record were lost", s.tag())
	}
	return nil
}

//go:embed agent.sh
var agentScript string

func seedName(stamp state.Stamp) string { return "devbox-" + stamp.String() + ".iso" }

func (c vmConfig) seedDrive(stamp state.Stamp) string {
	return c.drive(func(v value) bool { return strings.HasSuffix(string(v.volume()), "/"+seedName(stamp)) })
}

// configureDevices sets what never changes again: the NICs, the firmware, the serial port and the seed.
// Proxmox's own cloud-init drive cannot carry arbitrary user-data, so the seed is an uploaded ISO.
func (s *session) configureDevices(ctx context.Context, m provider.Machine, b provider.Blueprint, p *placement) error {
	var seed cloudinit.Seed
	err := s.change(ctx, m, "configuring", func(v *vm) error {
		e := devices(m, v.config, p, b.Options.(*options))
		seed = b.Seed
		if !isWindows(string(v.config["ostype"])) && (len(m.Spec.NICs) == 0 || usesDHCP(m.Spec.NICs[0])) {
			// It comes first, since without the agent nobody can log in to see what else went wrong.
			seed.Script = "(\n" + agentScript + ") || true\n" + seed.Script
		}
		for _, nic := range m.Spec.NICs {
			seed.NICs = append(seed.NICs, cloudinit.NIC{NIC: nic, MAC: m.Stamp.MAC(nic)})
		}
		if kept := v.config.numbered("net"); len(seed.NICs) == 0 && len(kept) > 0 {
			seed.NICs = []cloudinit.NIC{{MAC: v.config[kept[0]].mac()}}
		}
		return s.apply(ctx, v, e)
	})
	if err != nil {
		return err
	}
	image, err := seed.ISO()
	if err != nil {
		return err
	}
	iso, err := s.upload(ctx, p.node, p.iso, file{
		content: isoContent, name: seedName(m.Stamp), sha256: fmt.Sprintf("%x", sha256.Sum256(image)),
		data: io.NewSectionReader(bytes.NewReader(image), 0, int64(len(image))),
	})
	if err != nil {
		return err
	}
	return s.change(ctx, m, "attaching the seed", func(v *vm) error {
		if v.config.seedDrive(m.Stamp) != "" {
			return nil
		}
		e, err := attachCD(v.config, iso)
		if err != nil {
			return err
		}
		return s.apply(ctx, v, e)
	})
}

// attachCD picks a bus that the guest has a driver for. Cloud kernels may lack those for IDE, SATA and Proxmox's
// default SCSI controller, but surely have the root disk's. A virtio disk cannot be a CD, so there it is virtio-scsi.
func attachCD(c vmConfig, iso volume) (edit, error) {
	e := edit{}
	bus := strings.TrimRight(c.rootDisk(), "0123456789")
	switch {
	case bus != "virtio":
	case isWindows(string(c["ostype"])):
		bus = "ide"
	case strings.HasPrefix(string(c["scsihw"]), "virtio-scsi"):
		bus = "scsi"
	default:
		bus, e["scsihw"] = "scsi", "virtio-scsi-single"
	}
	key, err := e.slot(c, bus, map[string]int{"ide": 4, "sata": 6, "scsi": 14}[bus])
	e[key] = string(iso) + ",media=cdrom"
	return e, err
}
