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

// snapshotName keeps the end of a long ID, which is its unique part.
func snapshotName(s state.Snapshot) string {
	return snapshotPrefix + s.ID[max(0, len(snapshotPrefix)+len(s.ID)-longestName):]
}

// snapshots finds the VM and its snapshots with that ID, oldest first: vSphere allows several.
func (v *vcenter) snapshots(ctx context.Context, m provider.Machine, saved state.Snapshot) (*machineVM, []types.VirtualMachineSnapshotTree, error) {
	vm, err := v.existing(ctx, m)
	if err != nil {
		return nil, nil, err
	}
	if err := v.awaitSaves(ctx, m, vm); err != nil {
		return nil, nil, err
	}
	current, err := read[mo.VirtualMachine](ctx, v, vm.Reference(), "snapshot")
	if err != nil || current.Snapshot == nil {
		return vm, nil, err
	}
	var found []types.VirtualMachineSnapshotTree
	for queue := current.Snapshot.RootSnapshotList; len(queue) > 0; queue = slices.Concat(queue[1:], queue[0].ChildSnapshotList) {
		if queue[0].Name == snapshotName(saved) {
			found = append(found, queue[0])
		}
	}
	slices.SortStableFunc(found, func(a, b types.VirtualMachineSnapshotTree) int { return a.CreateTime.Compare(b.CreateTime) })
	return vm, found, nil
}

// awaitSaves waits for a snapshot that an interrupted command began, which is listed only once it is whole.
func (v *vcenter) awaitSaves(ctx context.Context, m provider.Machine, vm *machineVM) error {
	defer m.Task.Wait("waiting for an interrupted snapshot to end").End()
	current, err := read[mo.VirtualMachine](ctx, v, vm.Reference(), "recentTask")
	if err != nil {
		return err
	}
	saves, err := v.unfinished(ctx, current.RecentTask, "VirtualMachine.createSnapshot")
	for _, task := range saves {
		if _, err := v.await(ctx, task, func(int32) {}); err != nil && !gone(err) {
			return err
		}
	}
	return err
}

func (v *vcenter) SaveSnapshot(ctx context.Context, m provider.Machine, snapshot state.Snapshot) (err error) {
	defer explain(&err)
	vm, found, err := v.snapshots(ctx, m, snapshot)
	if err != nil || len(found) > 0 {
		return err
	}
	return v.run(ctx, m.Task, "saving snapshot "+snapshot.Name, func(ctx context.Context) (*object.Task, error) {
		return vm.CreateSnapshot(ctx, snapshotName(snapshot), "Saved by devbox.", vm.power == poweredOn, false)
	})
}

func (v *vcenter) RestoreSnapshot(ctx context.Context, m provider.Machine, snapshot state.Snapshot) (err error) {
	defer explain(&err)
	vm, found, err := v.snapshots(ctx, m, snapshot)
	if err != nil {
		return err
	}
	if len(found) == 0 {
		return ui.Errorf("snapshot %s is no longer in vCenter, so %w", snapshot.Name, provider.ErrUntouched).
			WithHint("`devbox snapshot delete %s %s` removes it from the list.", snapshot.Name, m.Name)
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

func (v *vcenter) DeleteSnapshot(ctx context.Context, m provider.Machine, saved state.Snapshot) (err error) {
	defer explain(&err)
	_, found, err := v.snapshots(ctx, m, saved)
	if err != nil {
		return err
	}
	for _, snapshot := range found {
		err := v.run(ctx, m.Task, "deleting snapshot "+saved.Name, func(ctx context.Context) (*object.Task, error) {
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
