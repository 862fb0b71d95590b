package vsphere

import (
	"context"
	"slices"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// snapshotPrefix keeps devbox's snapshots apart from those of people and backup tools.
const snapshotPrefix = "devbox-"

// snapshots finds the VM and its snapshots of that name, oldest first: vSphere allows several.
func (v *vcenter) snapshots(ctx context.Context, m *provider.Machine, name string) (*machineVM, []types.VirtualMachineSnapshotTree, error) {
	vm, err := v.existing(ctx, m)
	if err != nil {
		return nil, nil, err
	}
	current, err := read[mo.VirtualMachine](ctx, v, vm.Reference(), "snapshot")
	if err != nil || current.Snapshot == nil {
		return vm, nil, err
	}
	var found []types.VirtualMachineSnapshotTree
	for queue := current.Snapshot.RootSnapshotList; len(queue) > 0; queue = slices.Concat(queue[1:], queue[0].ChildSnapshotList) {
		if queue[0].Name == snapshotPrefix+name {
			found = append(found, queue[0])
		}
	}
	slices.SortStableFunc(found, func(a, b types.VirtualMachineSnapshotTree) int { return a.CreateTime.Compare(b.CreateTime) })
	return vm, found, nil
}

// SaveSnapshot replaces one of the same name, but only once the new one exists.
func (v *vcenter) SaveSnapshot(ctx context.Context, m *provider.Machine, name string) (err error) {
	defer guard(&err)
	vm, earlier, err := v.snapshots(ctx, m, name)
	if err != nil {
		return err
	}
	err = v.run(ctx, m.Task, "saving snapshot "+name, func(ctx context.Context) (*object.Task, error) {
		return vm.CreateSnapshot(ctx, snapshotPrefix+name, "Saved by devbox.", vm.power == poweredOn, false)
	})
	if err != nil {
		return err
	}
	return v.removeSnapshots(ctx, m, name, earlier)
}

func (v *vcenter) RestoreSnapshot(ctx context.Context, m *provider.Machine, snapshot state.Snapshot) (err error) {
	defer guard(&err)
	vm, found, err := v.snapshots(ctx, m, snapshot.Name)
	if err != nil {
		return err
	}
	if len(found) == 0 {
		return ui.Errorf("snapshot %s is no longer in vCenter, so %w", snapshot.Name, provider.ErrUntouched).
			WithHint("`devbox snapshot delete %s` forgets it.", snapshot.Name)
	}
	if vm.power == suspended || !snapshot.Running {
		if err := v.powerOff(ctx, m, vm); err != nil {
			return err
		}
	}
	err = v.run(ctx, m.Task, "restoring snapshot "+snapshot.Name, func(ctx context.Context) (*object.Task, error) {
		answer, err := methods.RevertToSnapshot_Task(ctx, v.client, &types.RevertToSnapshot_Task{This: found[len(found)-1].Snapshot})
		if err != nil {
			return nil, err
		}
		return object.NewTask(v.client, answer.Returnval), nil
	})
	if err != nil || !snapshot.Running {
		return err
	}
	if err := v.readPower(ctx, vm); err != nil {
		return err
	}
	return v.powerOn(ctx, m, vm)
}

func (v *vcenter) DeleteSnapshot(ctx context.Context, m *provider.Machine, name string) (err error) {
	defer guard(&err)
	_, found, err := v.snapshots(ctx, m, name)
	if err != nil {
		return err
	}
	return v.removeSnapshots(ctx, m, name, found)
}

func (v *vcenter) removeSnapshots(ctx context.Context, m *provider.Machine, name string, snapshots []types.VirtualMachineSnapshotTree) error {
	for _, snapshot := range snapshots {
		err := v.run(ctx, m.Task, "deleting snapshot "+name, func(ctx context.Context) (*object.Task, error) {
			answer, err := methods.RemoveSnapshot_Task(ctx, v.client, &types.RemoveSnapshot_Task{This: snapshot.Snapshot, Consolidate: new(true)})
			if err != nil {
				return nil, err
			}
			return object.NewTask(v.client, answer.Returnval), nil
		})
		if err != nil && !gone(err) {
			return err
		}
	}
	return nil
}
