package vsphere

import (
	"context"
	"errors"
	"fmt"

	"github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"devbox/internal/provider"
	"devbox/internal/ui"
)

const (
	poweredOn  = types.VirtualMachinePowerStatePoweredOn
	poweredOff = types.VirtualMachinePowerStatePoweredOff
	suspended  = types.VirtualMachinePowerStateSuspended
)

func (v *vcenter) Start(ctx context.Context, m provider.Machine) (err error) {
	defer explain(&err)
	vm, err := v.existing(ctx, m)
	if err != nil {
		return err
	}
	return v.powerOn(ctx, m, vm)
}

func (v *vcenter) Suspend(ctx context.Context, m provider.Machine) (err error) {
	defer explain(&err)
	vm, err := v.existing(ctx, m)
	if err != nil {
		return err
	}
	return v.switchPower(ctx, m, vm, suspended, "suspending", vm.Suspend)
}

func (v *vcenter) Stop(ctx context.Context, m provider.Machine, force bool) (err error) {
	defer explain(&err)
	vm, err := v.find(ctx, m.Stamp)
	switch {
	case err != nil || vm == nil || vm.power == poweredOff:
		return err
	case force:
		return v.powerOff(ctx, m, vm)
	}
	// A suspended guest has to wake to shut down.
	if err := v.powerOn(ctx, m, vm); err != nil {
		return err
	}
	return v.shutDown(ctx, m, vm)
}

// shutDown keeps asking until VMware Tools runs, since the guest may still be booting.
func (v *vcenter) shutDown(ctx context.Context, m provider.Machine, vm *machineVM) error {
	wait := m.Task.Wait("shutting down")
	defer wait.End()
	asked := false
	err := poll(ctx, taskLimit, func(ctx context.Context) (bool, error) {
		if err := v.readPower(ctx, vm); err != nil || vm.power == poweredOff {
			return true, err
		}
		if asked {
			return false, nil
		}
		switch err := vm.ShutdownGuest(ctx); {
		case err == nil:
			asked = true
			wait.Set("shutting down")
		case fault.Is(err, &types.ToolsUnavailable{}):
			wait.Set("waiting for VMware Tools, to shut down")
		case !fault.Is(err, &types.InvalidPowerState{}) && !fault.Is(err, &types.TaskInProgress{}):
			return false, fmt.Errorf("shutting down: %w", err)
		}
		return false, nil
	})
	if errors.Is(err, errLate) {
		return ui.Errorf("the guest did not shut down within %s", taskLimit).WithHint("`devbox halt -f %s` powers it off at once.", m.Name)
	}
	return err
}

func (v *vcenter) powerOn(ctx context.Context, m provider.Machine, vm *machineVM) error {
	return v.switchPower(ctx, m, vm, poweredOn, "powering on", vm.PowerOn)
}

func (v *vcenter) powerOff(ctx context.Context, m provider.Machine, vm *machineVM) error {
	return v.switchPower(ctx, m, vm, poweredOff, "powering off", vm.PowerOff)
}

func (v *vcenter) switchPower(ctx context.Context, m provider.Machine, vm *machineVM,
	want types.VirtualMachinePowerState, what string, start func(context.Context) (*object.Task, error),
) error {
	if vm.power == want {
		return nil
	}
	// The guest or an interrupted command may get there first, and then the request fails.
	if err := v.run(ctx, m.Task, what, start); err != nil && (v.readPower(ctx, vm) != nil || vm.power != want) {
		return err
	}
	vm.power = want
	return nil
}

func (v *vcenter) readPower(ctx context.Context, vm *machineVM) error {
	current, err := read[mo.VirtualMachine](ctx, v, vm.Reference(), powerProperty)
	vm.power = current.Runtime.PowerState
	return err
}
