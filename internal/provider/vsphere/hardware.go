package vsphere

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

const (
	addDevice    = types.VirtualDeviceConfigSpecOperationAdd
	editDevice   = types.VirtualDeviceConfigSpecOperationEdit
	removeDevice = types.VirtualDeviceConfigSpecOperationRemove

	scsiUnits = 16
)

type devices = object.VirtualDeviceList

// slot is where a device is attached. Unlike a disk's file name, it survives snapshots and migration.
type slot struct {
	Controller int32 `json:"controller"`
	Unit       int32 `json:"unit"`
}

func slotOf(device types.BaseVirtualDevice) slot {
	d := device.GetVirtualDevice()
	if d.UnitNumber == nil {
		return slot{d.ControllerKey, -1}
	}
	return slot{d.ControllerKey, *d.UnitNumber}
}

// cardsOf returns the network cards in the order of the nic blocks.
func cardsOf(all devices) devices {
	cards := all.SelectByType((*types.VirtualEthernetCard)(nil))
	slices.SortStableFunc(cards, func(a, b types.BaseVirtualDevice) int { return cmp.Compare(slotOf(a).Unit, slotOf(b).Unit) })
	return cards
}

func ethernet(card types.BaseVirtualDevice) *types.VirtualEthernetCard {
	return card.(types.BaseVirtualEthernetCard).GetVirtualEthernetCard()
}

func disksOf(all devices) []*types.VirtualDisk {
	var disks []*types.VirtualDisk
	for _, device := range all {
		if disk, ok := device.(*types.VirtualDisk); ok {
			disks = append(disks, disk)
		}
	}
	slices.SortFunc(disks, func(a, b *types.VirtualDisk) int { return cmp.Compare(a.Key, b.Key) })
	return disks
}

// rootDisk is the first disk that devbox did not add, or nil.
func rootDisk(all devices, added map[string]slot) *types.VirtualDisk {
	taken := slices.Collect(maps.Values(added))
	for _, disk := range disksOf(all) {
		if !slices.Contains(taken, slotOf(disk)) {
			return disk
		}
	}
	return nil
}

func capacity(disk *types.VirtualDisk) int64 { return max(disk.CapacityInBytes, disk.CapacityInKB<<10) }

func diskBacking(diskType string) *types.VirtualDiskFlatVer2BackingInfo {
	return &types.VirtualDiskFlatVer2BackingInfo{
		DiskMode:        string(types.VirtualDiskModePersistent),
		ThinProvisioned: new(diskType == thin),
		EagerlyScrub:    new(diskType == eager),
	}
}

// hardware reads a VM whose Config is then not nil.
func (v *vcenter) hardware(ctx context.Context, vm *machineVM, more ...string) (mo.VirtualMachine, error) {
	current, err := read[mo.VirtualMachine](ctx, v, vm.Reference(), devicesProperty, more...)
	if err == nil && current.Config == nil {
		err = ui.Errorf("its VM is inaccessible").WithHint("look at the VM's host and datastore in vCenter.")
	}
	return current, err
}

func (v *vcenter) reconfigure(ctx context.Context, m provider.Machine, vm *machineVM, what string, spec types.VirtualMachineConfigSpec) error {
	return v.run(ctx, m.Task, what, func(ctx context.Context) (*object.Task, error) { return vm.Reconfigure(ctx, spec) })
}

func change(spec *types.VirtualMachineConfigSpec, operation types.VirtualDeviceConfigSpecOperation, device types.BaseVirtualDevice) {
	c := &types.VirtualDeviceConfigSpec{Operation: operation, Device: device}
	if _, disk := device.(*types.VirtualDisk); disk && operation == addDevice {
		c.FileOperation = types.VirtualDeviceConfigSpecFileOperationCreate
	}
	spec.DeviceChange = append(spec.DeviceChange, c)
}

// attachNetworks leaves a card for each network, or with none the template's
// first. The template's cards are reused, so the guest has their driver and names.
func (v *vcenter) attachNetworks(ctx context.Context, m provider.Machine, vm *machineVM, networks []network) error {
	current, err := v.hardware(ctx, vm)
	if err != nil {
		return err
	}
	cards := cardsOf(current.Config.Hardware.Device)
	wanted := max(len(networks), 1)
	var spec types.VirtualMachineConfigSpec
	for _, surplus := range cards[min(wanted, len(cards)):] {
		change(&spec, removeDevice, surplus)
	}
	for i := range wanted {
		var device types.BaseVirtualDevice = &types.VirtualVmxnet3{}
		operation := addDevice
		if i < len(cards) {
			device, operation = cards[i], editDevice
		} else {
			device.GetVirtualDevice().Key = int32(-1 - i)
		}
		card := ethernet(device)
		if i < len(networks) {
			card.Backing, card.ExternalId, card.SubnetId = networks[i].backing, "", ""
		}
		// A MAC that was typed into the template would be every clone's, and a "generated" one changes at power-on.
		card.AddressType, card.MacAddress = string(types.VirtualEthernetCardMacTypeAssigned), ""
		if i < len(m.Spec.NICs) && m.Spec.NICs[i].FixedMAC != "" {
			card.AddressType, card.MacAddress = string(types.VirtualEthernetCardMacTypeManual), m.Spec.NICs[i].FixedMAC
		}
		card.Connectable = &types.VirtualDeviceConnectInfo{StartConnected: true, AllowGuestControl: true}
		change(&spec, operation, device)
	}
	return v.reconfigure(ctx, m, vm, "attaching networks", spec)
}

func (v *vcenter) Update(ctx context.Context, m provider.Machine, want state.Spec, o provider.Options) (_ state.Placement, err error) {
	defer explain(&err)
	vm, err := v.existing(ctx, m)
	if err != nil {
		return m.Placement, err
	}
	return m.Placement, v.resize(ctx, m, vm, want, o.(*options))
}

// resize compares want with the VM, not with the record, so that it can be repeated.
func (v *vcenter) resize(ctx context.Context, m provider.Machine, vm *machineVM, want state.Spec, o *options) error {
	if len(want.Disks) > 0 {
		if err := v.ensureSCSI(ctx, m, vm); err != nil {
			return err
		}
	}
	current, err := v.hardware(ctx, vm, "config.hardware.numCoresPerSocket", "snapshot")
	if err != nil {
		return err
	}
	all := devices(current.Config.Hardware.Device)
	spec := types.VirtualMachineConfigSpec{NumCPUs: int32(want.CPUs), MemoryMB: want.Memory / devfile.MiB}
	if cores := current.Config.Hardware.NumCoresPerSocket; cores != nil && *cores > 1 && spec.NumCPUs%*cores != 0 {
		spec.NumCoresPerSocket = new(int32(1))
	}
	grow := func(disk *types.VirtualDisk, size int64) error {
		if disk == nil || size <= capacity(disk) {
			return nil
		}
		if current.Snapshot != nil {
			return ui.Errorf("vSphere cannot grow a disk of a machine with snapshots").WithHint("delete them first; `devbox snapshot list` shows them.")
		}
		if backing, ok := disk.Backing.(*types.VirtualDiskFlatVer2BackingInfo); ok && backing.Parent != nil {
			return ui.Errorf("vSphere cannot grow the disk of a linked clone").WithHint("set full_clone = true, and run `devbox rebuild %s`.", m.Name)
		}
		disk.CapacityInBytes, disk.CapacityInKB = size, size>>10
		change(&spec, editDevice, disk)
		return nil
	}
	if err := grow(rootDisk(all, vm.label.Disks), want.DiskSize); err != nil {
		return err
	}

	l := label{Stamp: m.Stamp, Name: m.Name, Disks: map[string]slot{}}
	maps.Copy(l.Disks, vm.label.Disks)
	attached := disksOf(all)
	for _, disk := range want.Disks {
		at, known := l.Disks[disk.Name]
		if i := slices.IndexFunc(attached, func(d *types.VirtualDisk) bool { return known && slotOf(d) == at }); i >= 0 {
			if err := grow(attached[i], disk.Size); err != nil {
				return err
			}
			continue
		}
		at, ok := freeSlot(all, l.Disks)
		if !ok {
			return ui.Errorf("the VM's SCSI controllers have no room for disk %q", disk.Name).WithHint("use fewer disks, or add a controller to the template.")
		}
		l.Disks[disk.Name] = at
		change(&spec, addDevice, &types.VirtualDisk{
			CapacityInBytes: disk.Size, CapacityInKB: disk.Size >> 10,
			VirtualDevice: types.VirtualDevice{
				Key: int32(-1 - len(spec.DeviceChange)), ControllerKey: at.Controller, UnitNumber: &at.Unit, Backing: diskBacking(cmp.Or(o.diskType, thin)),
			},
		})
	}
	// One request adds the disks and notes them, so that neither happens without the other.
	spec.ExtraConfig = []types.BaseOptionValue{l.option()}
	return v.reconfigure(ctx, m, vm, "setting CPUs, memory and disks", spec)
}

func (v *vcenter) ensureSCSI(ctx context.Context, m provider.Machine, vm *machineVM) error {
	current, err := v.hardware(ctx, vm)
	if err != nil {
		return err
	}
	all := devices(current.Config.Hardware.Device)
	if slices.ContainsFunc(all, isSCSI) {
		return nil
	}
	controller, err := all.CreateSCSIController("pvscsi")
	if err != nil {
		return err
	}
	var spec types.VirtualMachineConfigSpec
	change(&spec, addDevice, controller)
	return v.reconfigure(ctx, m, vm, "adding a disk controller", spec)
}

func isSCSI(device types.BaseVirtualDevice) bool {
	_, ok := device.(types.BaseVirtualSCSIController)
	return ok
}

func freeSlot(all devices, promised map[string]slot) (slot, bool) {
	taken := slices.Collect(maps.Values(promised))
	for _, device := range all {
		taken = append(taken, slotOf(device))
	}
	for _, device := range all.Select(isSCSI) {
		controller := device.(types.BaseVirtualSCSIController).GetVirtualSCSIController()
		for unit := range int32(scsiUnits) {
			if at := (slot{controller.Key, unit}); unit != controller.ScsiCtlrUnitNumber && !slices.Contains(taken, at) {
				return at, true
			}
		}
	}
	return slot{}, false
}
