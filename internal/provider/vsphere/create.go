package vsphere

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"devbox/internal/provider"
	"devbox/internal/provider/guestnet"
	"devbox/internal/state"
)

// longestName is vSphere's limit for a VM or a snapshot.
const longestName = 80

// notes is this provider's part of a record.
type notes struct {
	// Source is the VM being cloned, from before the request until the clone is known to have ended.
	Source string `json:"source,omitempty"`
	// Task is that clone, once vCenter has answered.
	Task string `json:"task,omitempty"`
	// Customizing is true until the guest has reported success.
	Customizing bool             `json:"customizing,omitempty"`
	Subnets     guestnet.Subnets `json:"subnets,omitempty"`
}

// Create clones the machine powered off and configures it in further steps, since its MACs are not known before.
func (v *vcenter) Create(ctx context.Context, m provider.Machine, b provider.Blueprint) (_ state.Placement, err error) {
	defer explain(&err)
	o := b.Options.(*options)
	v.session.conceal(o.windows.adminPassword, o.windows.productKey)
	p, err := v.place(ctx, m.Task, m.Spec, o)
	if err == nil && p.source == nil {
		p.source, err = v.boxSource(ctx, m, b, p)
	}
	if err != nil {
		return state.Placement{}, err
	}
	vm, err := v.clone(ctx, m, p, o)
	if err != nil {
		return state.Placement{}, err
	}
	return state.Placement{HypervisorID: vm.Reference().Value}, v.prepareClone(ctx, m, vm, b, p)
}

func (v *vcenter) boxSource(ctx context.Context, m provider.Machine, b provider.Blueprint, p *placement) (*source, error) {
	template, err := v.boxTemplate(ctx, m.Task, b.Image, p)
	if err != nil {
		return nil, err
	}
	return v.readSource(ctx, template, m.Spec, b.Options.(*options))
}

func (v *vcenter) prepareClone(ctx context.Context, m provider.Machine, vm *machineVM, b provider.Blueprint, p *placement) error {
	o := b.Options.(*options)
	if err := v.attachNetworks(ctx, m, vm, p.networks); err != nil {
		return err
	}
	if err := v.resize(ctx, m, vm, m.Spec, o); err != nil {
		return err
	}
	if err := v.customize(ctx, m, vm, b); err != nil {
		return err
	}
	customizing := o.customize == byLinuxPrep || o.customize == bySysprep
	if err := provider.SaveNotes(m, notes{Customizing: customizing, Subnets: guestnet.SubnetsOf(b.Config)}); err != nil {
		return err
	}
	return v.powerOn(ctx, m, vm)
}

func (v *vcenter) clone(ctx context.Context, m provider.Machine, p *placement, o *options) (*machineVM, error) {
	began := time.Now()
	name := cmp.Or(o.name, vmName(m))
	if err := v.followStorageDRS(ctx, m.Task, p, name, cloneSpec(m, p, o)); err != nil {
		return nil, err
	}
	progress := notes{Source: p.source.ref.Value}
	if err := provider.SaveNotes(m, progress); err != nil {
		return nil, err
	}
	spec := cloneSpec(m, p, o)
	err := v.run(ctx, m.Task, "cloning "+p.source.name, func(ctx context.Context) (*object.Task, error) {
		task, err := object.NewVirtualMachine(v.client, p.source.ref).Clone(ctx, object.NewFolder(v.client, p.folder), name, spec)
		switch {
		case err == nil:
			progress.Task = task.Reference().Value
			return task, provider.SaveNotes(m, progress)
		case soap.IsSoapFault(err):
			// vCenter refused, so no task is left to wait for. A note that stays only costs a look.
			_ = provider.SaveNotes(m, notes{})
		}
		return nil, err
	})
	if err != nil {
		return nil, err
	}
	vm, err := v.existing(ctx, m)
	if err != nil {
		return nil, err
	}
	m.Task.Took("cloned "+p.source.name, began)
	return vm, provider.SaveNotes(m, notes{})
}

// vmName ends in the machine's id, so that two people can run one Devfile in one folder.
func vmName(m provider.Machine) string {
	name := m.Project + "-" + m.Name
	return name[:min(len(name), longestName-1-len(m.Stamp.Machine))] + "-" + m.Stamp.Machine
}

func cloneSpec(m provider.Machine, p *placement, o *options) types.VirtualMachineCloneSpec {
	spec := types.VirtualMachineCloneSpec{
		Location: types.VirtualMachineRelocateSpec{Pool: &p.pool, Datastore: p.datastore},
		Config: &types.VirtualMachineConfigSpec{
			InstanceUuid: instanceUUID(m.Stamp),
			Annotation:   fmt.Sprintf("Machine %s of the devbox project %s.", m.Name, m.Project),
			ExtraConfig:  []types.BaseOptionValue{label{Stamp: m.Stamp, Name: m.Name}.option()},
		},
	}
	switch {
	case !o.fullClone && p.source.snapshot() != nil:
		spec.Snapshot = p.source.snapshot()
		spec.Location.DiskMoveType = string(types.VirtualMachineRelocateDiskMoveOptionsCreateNewChildDiskBacking)
	case !o.fullClone:
		spec.Location.DiskMoveType = string(types.VirtualMachineRelocateDiskMoveOptionsMoveAllDiskBackingsAndAllowSharing)
	case o.diskType != "":
		for _, disk := range disksOf(p.source.vm.Config.Hardware.Device) {
			spec.Location.Disk = append(spec.Location.Disk, types.VirtualMachineRelocateSpecDiskLocator{
				DiskId: disk.Key, Datastore: p.diskDatastore(), DiskBackingInfo: diskBacking(o.diskType),
			})
		}
	}
	return spec
}

// unfinishedClones returns the tasks that may yet make the machine's VM. When
// the answer to the request was lost, that is every running clone of the source.
func (v *vcenter) unfinishedClones(ctx context.Context, m provider.Machine) ([]reference, error) {
	progress, err := provider.LoadNotes[notes](m)
	if err != nil || progress.Source == "" {
		return nil, err
	}
	tasks := []reference{{Type: "Task", Value: progress.Task}}
	if progress.Task == "" {
		from, err := read[mo.VirtualMachine](ctx, v, reference{Type: "VirtualMachine", Value: progress.Source}, "recentTask")
		if err != nil && !gone(err) {
			return nil, err
		}
		tasks = from.RecentTask
	}
	return v.unfinished(ctx, tasks, "VirtualMachine.clone")
}

// awaitClone waits until no task can make the machine's VM any more, and cancels one that is surely ours.
func (v *vcenter) awaitClone(ctx context.Context, m provider.Machine) error {
	clones, err := v.unfinishedClones(ctx, m)
	if err != nil || len(clones) == 0 {
		return err
	}
	progress, err := provider.LoadNotes[notes](m)
	if err != nil {
		return err
	}
	defer m.Task.Wait("waiting for an interrupted clone to end").End()
	for _, ref := range clones {
		if task, err := read[mo.Task](ctx, v, ref, "info"); err == nil && ref.Value == progress.Task && task.Info.Cancelable {
			_ = object.NewTask(v.client, ref).Cancel(ctx) // it only shortens the wait
		}
		if _, err := v.await(ctx, ref, func(int32) {}); err != nil && !gone(err) {
			return err
		}
	}
	return nil
}

func (v *vcenter) Destroy(ctx context.Context, m provider.Machine) (err error) {
	defer explain(&err)
	if err := v.awaitClone(ctx, m); err != nil {
		return err
	}
	vm, err := v.find(ctx, m.Stamp)
	if err != nil || vm == nil {
		return err
	}
	if err = v.powerOff(ctx, m, vm); err == nil {
		err = v.run(ctx, m.Task, "deleting the VM", vm.Destroy)
	}
	if gone(err) {
		return nil
	}
	return err
}
