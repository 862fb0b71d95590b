package vsphere

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// placement is a machine's names, resolved.
type placement struct {
	machines  reference // the datacenter's top folder of VMs
	folder    reference
	pool      reference
	cluster   mo.ComputeResource
	datastore *reference // nil: the template's
	// pod is the datastore cluster, if one is named. Members are those of its datastores that the machine can use.
	pod           *reference
	members       []reference
	networkFolder reference
	networks      []network // one for each nic block
	source        *source   // nil until a box is imported
}

type network struct {
	ref     reference
	backing types.BaseVirtualDeviceBackingInfo
}

func (v *vcenter) Check(ctx context.Context, m provider.Machine, b provider.Blueprint) (err error) {
	defer explain(&err)
	if m.HypervisorID != "" {
		return nil // a reload needs no template, and moves nothing
	}
	o := b.Options.(*options)
	if ssh := b.Config.SSH; o.OwnLogin() && !o.NeedsBox() && ssh.Enabled && ssh.PrivateKey == "" && ssh.Password == "" {
		return ui.Errorf("with customize = %q the guest gets no login from devbox", o.customize).
			WithHint("give the template's user and its private_key or password in the ssh block, or set enabled = false there.")
	}
	p, err := v.place(ctx, m.Task, m.Spec, o)
	if err != nil || o.name == "" {
		return err
	}
	return v.checkName(ctx, m, p.folder, o.name)
}

// checkName refuses a name that is taken, other than by the VM that a rebuild is about to replace.
func (v *vcenter) checkName(ctx context.Context, m provider.Machine, folder reference, name string) error {
	found, err := object.NewSearchIndex(v.client).FindChild(ctx, folder, name)
	if err != nil || found == nil {
		return err
	}
	if ref := found.Reference(); ref.Type == "VirtualMachine" {
		vm, err := read[mo.VirtualMachine](ctx, v, ref, "config.instanceUuid", extraProperty)
		if err != nil {
			return err
		}
		l, _ := labelOf(vm)
		if l.Name == m.Name && l.Stamp.Project == m.Stamp.Project && instanceUUID(l.Stamp) == vm.Config.InstanceUuid {
			return nil
		}
	}
	return ui.Errorf("its folder already has a VM named %q", name).WithHint("choose another name, or leave it out.")
}

// place resolves everything that a machine names, and changes nothing.
func (v *vcenter) place(ctx context.Context, t *ui.Task, spec state.Spec, o *options) (*placement, error) {
	defer t.Wait("looking through the inventory").End()
	found, err := v.datacenter(ctx)
	if err != nil {
		return nil, err
	}
	dc, err := read[mo.Datacenter](ctx, v, found.ref, "vmFolder", "hostFolder", "datastoreFolder", "networkFolder")
	if err != nil {
		return nil, err
	}
	p := &placement{machines: dc.VmFolder, folder: dc.VmFolder, networkFolder: dc.NetworkFolder}
	if o.template != "" {
		if found, err = v.lookup(ctx, dc.VmFolder, "VirtualMachine", "template", o.template); err != nil {
			return nil, err
		}
		if p.source, err = v.readSource(ctx, found, spec, o); err != nil {
			return nil, err
		}
	}
	if o.folder != "" {
		if found, err = v.lookup(ctx, dc.VmFolder, "Folder", "folder", o.folder); err != nil {
			return nil, err
		}
		p.folder = found.ref
	}
	if p.cluster, err = v.placePool(ctx, p, dc.HostFolder, o); err != nil {
		return nil, err
	}
	if err := v.placeDisks(ctx, p, dc.DatastoreFolder, o); err != nil {
		return nil, err
	}
	p.networks, err = v.networks(ctx, dc.NetworkFolder, p.cluster, spec.NICs)
	return p, err
}

// placePool sets the pool, and returns the cluster or standalone host that it belongs to.
func (v *vcenter) placePool(ctx context.Context, p *placement, hosts reference, o *options) (cluster mo.ComputeResource, err error) {
	owner := hosts
	if o.cluster != "" || o.pool == "" {
		if owner, err = v.cluster(ctx, hosts, o.cluster, p.source); err != nil {
			return cluster, err
		}
	}
	var pool entity
	if o.pool != "" {
		if pool, err = v.lookup(ctx, owner, "ResourcePool", "resource_pool", o.pool); err != nil {
			return cluster, err
		}
		found, err := read[mo.ResourcePool](ctx, v, pool.ref, "owner")
		if err != nil {
			return cluster, err
		}
		owner = found.Owner
	}
	switch cluster, err = read[mo.ComputeResource](ctx, v, owner, "name", "resourcePool", "datastore", "network", "host"); {
	case err != nil:
		return cluster, err
	case o.pool != "":
		p.pool = pool.ref
	case cluster.ResourcePool != nil:
		p.pool = *cluster.ResourcePool
	default:
		return cluster, ui.Errorf("this user cannot see the top resource pool of %s", cluster.Name).WithHint("set resource_pool.")
	}
	return cluster, nil
}

// cluster defaults to the template's, else to the only one.
func (v *vcenter) cluster(ctx context.Context, hosts reference, name string, from *source) (reference, error) {
	if name == "" && from != nil && from.vm.Runtime.Host != nil {
		// The user may be allowed to clone a template without seeing its host.
		if host, err := read[mo.HostSystem](ctx, v, *from.vm.Runtime.Host, "parent"); err == nil && host.Parent != nil {
			return *host.Parent, nil
		}
	}
	all, err := v.entities(ctx, hosts, "ComputeResource")
	if err != nil {
		return reference{}, err
	}
	var found entity
	if name == "" {
		found, err = only(all, "cluster")
	} else {
		found, err = v.choose(ctx, all, "cluster", name)
	}
	return found.ref, err
}

// networks resolves standard, distributed and NSX networks alike.
func (v *vcenter) networks(ctx context.Context, root reference, cluster mo.ComputeResource, nics []state.NIC) ([]network, error) {
	if len(nics) == 0 {
		return nil, nil
	}
	all, err := v.entities(ctx, root, "Network")
	if err != nil {
		return nil, err
	}
	near := slices.DeleteFunc(slices.Clone(all), func(e entity) bool { return !slices.Contains(cluster.Network, e.ref) })
	var networks []network
	for _, nic := range nics {
		// NSX shows a segment once for each switch, under one name, so the cluster's own come first.
		found, err := v.choose(ctx, near, "port group", nic.Bridge)
		if err != nil {
			found, err = v.choose(ctx, all, "port group", nic.Bridge)
		}
		if err != nil {
			return nil, fmt.Errorf("network %q: %w", nic.Network, err)
		}
		backing, err := object.NewReference(v.client, found.ref).(object.NetworkReference).EthernetCardBackingInfo(ctx)
		if err != nil {
			return nil, fmt.Errorf("network %q: %w", nic.Network, err)
		}
		networks = append(networks, network{found.ref, backing})
	}
	return networks, nil
}

// source is the template or VM that a machine is cloned from.
type source struct {
	entity
	vm   mo.VirtualMachine
	root *types.VirtualDisk
}

// readSource also refuses one that cannot become the machine.
func (v *vcenter) readSource(ctx context.Context, e entity, spec state.Spec, o *options) (*source, error) {
	vm, err := read[mo.VirtualMachine](ctx, v, e.ref, "config.template", "config.guestId", "config.firmware", devicesProperty, "runtime.host", "snapshot")
	if err != nil {
		return nil, err
	}
	if vm.Config == nil {
		return nil, ui.Errorf("template %s is inaccessible", e.name).WithHint("look at its host and datastore in vCenter.")
	}
	s := &source{entity: e, vm: vm, root: rootDisk(vm.Config.Hardware.Device, nil)}
	firmware := "bios"
	if vm.Config.Firmware == string(types.GuestOsDescriptorFirmwareTypeEfi) {
		firmware = "uefi"
	}
	switch {
	case s.root == nil:
		return nil, ui.Errorf("template %s has no disk", e.name).WithHint("choose one with a system installed.")
	case spec.DiskSize != 0 && spec.DiskSize < capacity(s.root):
		return nil, ui.Errorf("disk_size %s is smaller than template %s (%s)", ui.Bytes(spec.DiskSize), e.name, ui.Bytes(capacity(s.root))).
			WithHint("set disk_size to %s or more, or leave it out.", ui.Bytes(capacity(s.root)))
	case !o.fullClone && spec.DiskSize > capacity(s.root):
		return nil, ui.Errorf("a linked clone keeps the disk size of template %s (%s)", e.name, ui.Bytes(capacity(s.root))).
			WithHint("leave disk_size out, or set full_clone = true.")
	case !o.fullClone && !vm.Config.Template && s.snapshot() == nil:
		return nil, ui.Errorf("%s has no snapshot for a linked clone to start from", e.name).WithHint("take one, or set full_clone = true.")
	case spec.Firmware != "" && spec.Firmware != firmware:
		return nil, ui.Errorf("template %s boots with %s, not %s", e.name, firmware, spec.Firmware).WithHint("leave firmware out.")
	case len(spec.NICs) == 0 && len(cardsOf(vm.Config.Hardware.Device)) == 0:
		return nil, ui.Errorf("template %s has no network card", e.name).WithHint("give the machine a nic block.")
	case (o.customize == byLinuxPrep || !o.customizeIsSet) && strings.HasPrefix(vm.Config.GuestId, "win"):
		return nil, ui.Errorf("template %s is a Windows guest, which customize = %q would leave unconfigured", e.name, o.customize).
			WithHint(`set customize = "windows" in the vsphere block.`)
	}
	return s, nil
}

func (s *source) snapshot() *reference {
	if s.vm.Snapshot == nil {
		return nil
	}
	return s.vm.Snapshot.CurrentSnapshot
}

// datastore is that of the root disk, or the zero reference.
func (s *source) datastore() reference {
	if backing, ok := s.root.Backing.(types.BaseVirtualDeviceFileBackingInfo); ok {
		if ref := backing.GetVirtualDeviceFileBackingInfo().Datastore; ref != nil {
			return *ref
		}
	}
	return reference{}
}
