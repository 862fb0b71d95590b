package vsphere

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/vmware/govmomi/find"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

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

// Diagnose logs in, places each machine, and asks for each privilege on the object that vCenter will check.
func (c *config) Diagnose(ctx context.Context, env provider.Env) []provider.Finding {
	v, err := c.connect(ctx, env, c.url)
	if err != nil {
		return []provider.Finding{problem("connection", provider.Failure, err)}
	}
	defer func() { _ = v.Close() }()
	findings := []provider.Finding{passed("connection", v.client.ServiceContent.About.FullName+" at "+v.client.URL().Host)}
	if c.insecure {
		findings = append(findings, problem("certificate", provider.Warning,
			ui.Errorf("it is not verified").WithHint("replace insecure = true with ca_file.")))
	}
	var found entity
	if err := explained(func() (err error) { found, err = v.datacenter(ctx); return err }); err != nil {
		return append(findings, problem("datacenter", provider.Failure, err))
	}
	findings = append(findings, passed("datacenter", found.name))

	var all []need
	for _, m := range c.machines {
		var p *placement
		if err := explained(func() (err error) { p, err = v.place(ctx, env.Task, m.spec(), m.options); return err }); err != nil {
			findings = append(findings, problem("machine "+m.Name, provider.Warning, err))
			continue
		}
		all = append(all, m.needs(p)...)
	}
	for len(all) > 0 {
		on := all[0].on
		here := slices.DeleteFunc(slices.Clone(all), func(n need) bool { return n.on != on })
		all = slices.DeleteFunc(all, func(n need) bool { return n.on == on })
		var finding provider.Finding
		if err := explained(func() (err error) { finding, err = v.diagnoseNeeds(ctx, here); return err }); err != nil {
			finding = problem("privileges", provider.Warning, err)
		}
		findings = append(findings, finding)
	}
	return findings
}

func explained(work func() error) (err error) {
	defer explain(&err)
	return work()
}

func passed(check, detail string) provider.Finding {
	return provider.Finding{Check: "vSphere " + check, Severity: provider.OK, Detail: detail}
}

func problem(check string, severity provider.Severity, err error) provider.Finding {
	fix := cmp.Or(ui.HintOf(err), `check the provider "vsphere" block.`)
	return provider.Finding{Check: "vSphere " + check, Severity: severity, Detail: err.Error(), Fix: fix}
}

// spec has as much as placing the machine takes.
func (d declared) spec() state.Spec {
	spec := state.Spec{DiskSize: d.DiskSize, Firmware: d.Firmware}
	for _, nic := range d.NICs {
		spec.NICs = append(spec.NICs, state.NIC{Network: nic.Network.Name, Bridge: nic.Network.Bridge})
	}
	return spec
}

// need is a privilege on an object.
type need struct {
	on        reference
	privilege string
	// only is what fails without it. Empty means that the machine cannot be made.
	only string
}

func (d declared) needs(p *placement) (needs []need) {
	add := func(on reference, only, group string, names ...string) {
		for _, name := range names {
			needs = append(needs, need{on, group + "." + name, only})
		}
	}
	add(p.folder, "", "VirtualMachine.Inventory", "CreateFromExisting", "Delete")
	add(p.folder, "", "VirtualMachine.Interact", "PowerOn", "PowerOff", "DeviceConnection")
	add(p.folder, "", "VirtualMachine.Config", "AdvancedConfig", "Annotation", "Settings", "EditDevice")
	add(p.folder, "suspend", "VirtualMachine.Interact", "Suspend")
	add(p.folder, "snapshots", "VirtualMachine.State", "CreateSnapshot", "RevertToSnapshot", "RemoveSnapshot")
	for _, c := range []struct {
		privilege, attribute string
		used                 bool
	}{
		{"CPUCount", "cpus", d.CPUs != 0},
		{"Memory", "memory", d.Memory != 0},
		{"DiskExtend", "disk_size", d.DiskSize != 0},
		{"AddNewDisk", "disk blocks", len(d.Disks) > 0},
		{"AddRemoveDevice", "further nic blocks", len(d.NICs) > 1},
	} {
		if c.used {
			c.attribute = ""
		}
		add(p.folder, c.attribute, "VirtualMachine.Config", c.privilege)
	}
	if d.options.customize == byLinuxPrep || d.options.customize == bySysprep {
		add(p.folder, "", "VirtualMachine.Provisioning", "Customize")
	}
	add(p.pool, "", "Resource", "AssignVMToPool")
	switch {
	case p.source == nil:
		add(p.pool, "", "VApp", "Import")
		add(p.folder, "", "VApp", "Import", "ApplicationConfig")
		add(p.folder, "", "VirtualMachine", "Inventory.Create", "State.CreateSnapshot", "Provisioning.MarkAsTemplate", "Provisioning.DeployTemplate")
	case p.source.vm.Config.Template:
		add(p.source.ref, "", "VirtualMachine.Provisioning", "DeployTemplate")
	default:
		add(p.source.ref, "", "VirtualMachine.Provisioning", "Clone")
	}
	if datastore := p.diskDatastore(); datastore != (reference{}) {
		add(datastore, "", "Datastore", "AllocateSpace")
	}
	for _, n := range p.networks {
		add(n.ref, "", "Network", "Assign")
	}
	return needs
}

// diagnoseNeeds takes the needs on one object.
func (v *vcenter) diagnoseNeeds(ctx context.Context, needs []need) (provider.Finding, error) {
	path, err := find.InventoryPath(ctx, v.client, needs[0].on)
	if err != nil {
		return provider.Finding{}, err
	}
	path = ui.Printable(unescape(path))
	var privileges []string
	for _, n := range needs {
		privileges = append(privileges, n.privilege)
	}
	slices.Sort(privileges)
	privileges = slices.Compact(privileges)
	answer, err := methods.HasPrivilegeOnEntities(ctx, v.client, &types.HasPrivilegeOnEntities{
		This: *v.client.ServiceContent.AuthorizationManager, Entity: []reference{needs[0].on},
		SessionId: *v.session.key.Load(), PrivId: privileges,
	})
	if err != nil {
		return provider.Finding{}, err
	}
	var missing []string
	severity := provider.Warning
	for _, privilege := range privileges {
		switch {
		case slices.Contains(answer.Returnval[0].PrivAvailability, types.PrivilegeAvailability{PrivId: privilege, IsGranted: true}):
		case slices.Contains(needs, need{on: needs[0].on, privilege: privilege}):
			missing, severity = append(missing, privilege), provider.Failure
		default:
			at := slices.IndexFunc(needs, func(n need) bool { return n.privilege == privilege })
			missing = append(missing, privilege+" (for "+needs[at].only+")")
		}
	}
	if len(missing) == 0 {
		return passed("privileges", "all that devbox uses on "+path), nil
	}
	return problem("privileges", severity, ui.Errorf("on %s, the user lacks %s", path, strings.Join(missing, ", ")).
		WithHint("add them to a role, and grant it on that object, propagated to its children.")), nil
}
