package proxmox

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// declared is a machine of the Devfile.
type declared struct {
	*devfile.Machine
	options *options
}

// spec has as much as placing the machine takes.
func (d declared) spec() state.Spec {
	spec := state.Spec{Memory: d.Memory, DiskSize: d.DiskSize}
	for _, nic := range d.NICs {
		spec.NICs = append(spec.NICs, state.NIC{Network: nic.Network.Name, Bridge: nic.Network.Bridge})
	}
	return spec
}

// need is a privilege on a path.
type need struct {
	path, privilege string
	// only is what fails without it. Empty means that no machine can be made.
	only string
}

// needs is a set.
type needs map[need]bool

func (n needs) add(path, only string, privileges ...string) {
	for _, privilege := range privileges {
		n[need{path, privilege, only}] = true
	}
}

// newVMs is the path that stands for every VM that is yet to be made.
const newVMs = "/vms"

func (s *session) needsOfVM(n needs, pool string) {
	path := newVMs
	if pool != "" {
		path = "/pool/" + pool
	}
	n.add(path, "", "VM.Allocate", "VM.Audit", "VM.PowerMgmt", "VM.Config.CDROM", "VM.Config.Cloudinit", "VM.Config.CPU",
		"VM.Config.Disk", "VM.Config.HWType", "VM.Config.Memory", "VM.Config.Network", "VM.Config.Options")
	agent := "VM.GuestAgent.Audit"
	if !s.version.atLeast(9, 0) {
		agent = "VM.Monitor"
	}
	n.add(path, "DHCP", agent)
	n.add(path, "snapshots", "VM.Snapshot")
	n.add(path, "the console", "VM.Console")
}

func needsOfPlacement(n needs, p *placement, o *options) {
	switch {
	case p.template != nil:
		n.add("/vms/"+strconv.Itoa(p.template.id), "", "VM.Clone")
		for _, key := range p.template.config.disks() {
			if !o.fullClone || o.storage == "" {
				n.add("/storage/"+p.template.config[key].volume().storage(), "", "Datastore.AllocateSpace")
			}
		}
	case o.pool != "":
		n.add("/pool/"+o.pool, "", "VM.Clone")
	default:
		n.add(newVMs, "", "VM.Clone")
	}
	n.add("/storage/"+p.disks.Name, "", "Datastore.AllocateSpace")
	for _, name := range []string{p.iso, p.staging} {
		if name != "" {
			n.add("/storage/"+name, "", "Datastore.AllocateTemplate")
			n.add("/storage/"+name, "deleting uploads", "Datastore.Allocate")
		}
	}
	if o.node == "" {
		n.add("/nodes/"+p.node, "choosing a node", "Sys.Audit")
	}
}

// diagnosePrivileges places each machine, and asks for each privilege on the very path that Proxmox will check.
// Placing proves the rest: Proxmox lists only the templates, storages and bridges that the token may use.
func (s *session) diagnosePrivileges(ctx context.Context, machines []declared) (findings []provider.Finding) {
	wanted := needs{}
	for _, m := range machines {
		s.needsOfVM(wanted, m.options.pool)
		if p, err := s.resolve(ctx, m.spec(), m.options); err != nil {
			findings = append(findings, finding("machine "+m.Name, provider.Warning, err))
		} else {
			needsOfPlacement(wanted, p, m.options)
		}
	}
	if len(machines) == 0 {
		s.needsOfVM(wanted, "")
	}
	byPath := map[string][]need{}
	for n := range wanted {
		byPath[n.path] = append(byPath[n.path], n)
	}
	for _, path := range slices.Sorted(maps.Keys(byPath)) {
		findings = append(findings, s.diagnosePath(ctx, path, byPath[path]))
	}
	return findings
}

func (s *session) diagnosePath(ctx context.Context, path string, wanted []need) provider.Finding {
	granted, err := s.privileges(ctx, path)
	if err != nil {
		return finding("privileges", provider.Failure, err)
	}
	var missing []string
	severity := provider.Warning
	for _, n := range wanted {
		switch {
		case slices.Contains(granted, n.privilege):
		case n.only != "":
			missing = append(missing, n.privilege+" (for "+n.only+")")
		default:
			missing, severity = append(missing, n.privilege), provider.Failure
		}
	}
	if len(missing) == 0 {
		return passed("privileges", "all that devbox uses on "+path)
	}
	return finding("privileges", severity, ui.Errorf("on %s, token %s lacks %s", path, s.token.id, listed(missing)).
		WithHint("add them to a role with `pveum role modify`, and grant it on that path to both the token and its user."))
}

// privileges returns what the token holds on a path. A VM in a pool also has what is granted on all VMs.
func (s *session) privileges(ctx context.Context, path string) (granted []string, err error) {
	paths := []string{path}
	anyVM := "/vms/" + strconv.Itoa(s.limits.firstID) // a grant on /vms counts only if it propagates
	if path == newVMs {
		paths = []string{anyVM}
	} else if strings.HasPrefix(path, "/pool/") {
		paths = append(paths, anyVM)
	}
	for _, path := range paths {
		reply, err := get[map[string]map[string]number](ctx, s, "/access/permissions", params{"path": path})
		if err != nil {
			return nil, err
		}
		granted = slices.AppendSeq(granted, maps.Keys(reply[path]))
	}
	return granted, nil
}
