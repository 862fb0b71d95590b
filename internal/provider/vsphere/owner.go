package vsphere

import (
	"context"
	"crypto/sha256"
	"encoding/json"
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

const (
	labelKey    = "devbox.machine"
	labelFormat = 1

	devicesProperty = "config.hardware.device"
	extraProperty   = "config.extraConfig"
	powerProperty   = "runtime.powerState"
)

// label is what devbox keeps in a VM's advanced settings. A copy that somebody
// makes of the VM has the label too, so only the instance UUID proves ownership.
type label struct {
	Format int         `json:"format"`
	Stamp  state.Stamp `json:"stamp"`
	Name   string      `json:"name"`
	// Disks says where each disk block's disk is attached.
	Disks map[string]slot `json:"disks,omitempty"`
}

func (l label) option() types.BaseOptionValue {
	l.Format = labelFormat
	text, _ := json.Marshal(l) // plain fields never fail
	return &types.OptionValue{Key: labelKey, Value: string(text)}
}

// labelOf returns the zero label if there is none that can be read.
func labelOf(vm mo.VirtualMachine) (label, error) {
	var l label
	if vm.Config == nil {
		return l, nil
	}
	for _, extra := range vm.Config.ExtraConfig {
		if option := extra.GetOptionValue(); option.Key == labelKey {
			text, _ := option.Value.(string)
			_ = json.Unmarshal([]byte(text), &l)
		}
	}
	if l.Format > labelFormat {
		return label{}, state.Newer("VM "+vm.Self.Value, l.Format)
	}
	return l, nil
}

// uuidPrefix starts the instance UUID of all an installation's machines.
func uuidPrefix(installation string) string {
	sum := sha256.Sum256([]byte("devbox " + installation))
	return fmt.Sprintf("%x-", sum[:4])
}

// instanceUUID is how a machine is found, so its derivation can never change.
func instanceUUID(stamp state.Stamp) string {
	sum := sha256.Sum256([]byte("devbox " + stamp.String()))
	sum[2], sum[4] = sum[2]&0x0f|0x80, sum[4]&0x3f|0x80 // version 8, RFC variant
	return fmt.Sprintf("%s%x-%x-%x-%x", uuidPrefix(stamp.Installation), sum[:2], sum[2:4], sum[4:6], sum[6:12])
}

// machineVM is a VM that bears a stamp, as it was when found.
type machineVM struct {
	*object.VirtualMachine
	power types.VirtualMachinePowerState
	label label
	// lost means that vCenter has no contact with it, and that power is only the last known.
	lost bool
}

// find returns nil if no VM bears the stamp. One that somebody has turned into a template is theirs now.
func (v *vcenter) find(ctx context.Context, stamp state.Stamp) (*machineVM, error) {
	found, err := object.NewSearchIndex(v.client).FindByUuid(ctx, nil, instanceUUID(stamp), true, new(true))
	if err != nil || found == nil {
		return nil, err
	}
	vm, err := read[mo.VirtualMachine](ctx, v, found.Reference(), powerProperty, "runtime.connectionState", "config.template", extraProperty)
	switch {
	case gone(err):
		return nil, nil
	case err != nil:
		return nil, err
	case vm.Config != nil && vm.Config.Template:
		return nil, nil
	}
	l, err := labelOf(vm)
	if err != nil {
		return nil, err
	}
	return &machineVM{
		VirtualMachine: object.NewVirtualMachine(v.client, found.Reference()),
		power:          vm.Runtime.PowerState,
		label:          l,
		lost:           vm.Runtime.ConnectionState != types.VirtualMachineConnectionStateConnected,
	}, nil
}

// existing is find for a machine that must be there.
func (v *vcenter) existing(ctx context.Context, m provider.Machine) (*machineVM, error) {
	vm, err := v.find(ctx, m.Stamp)
	if err == nil && vm == nil {
		err = ui.Errorf("its VM is no longer on %s", v.client.URL().Host).WithHint("`devbox up %s` makes a new one.", m.Name)
	}
	return vm, err
}

func (v *vcenter) Inspect(ctx context.Context, m provider.Machine) (found provider.State, err error) {
	defer explain(&err)
	found = provider.Unknown // after a panic
	// In this order, a clone that ends in between is seen by one of the two.
	clones, err := v.unfinishedClones(ctx, m)
	if err != nil {
		return provider.Unknown, err
	}
	switch vm, err := v.find(ctx, m.Stamp); {
	case err != nil:
		return provider.Unknown, err
	case vm == nil && len(clones) == 0:
		return provider.NotCreated, nil
	case vm == nil:
		return provider.Stopped, nil
	case vm.lost:
		return provider.Unknown, ui.Errorf("vCenter has lost contact with its VM").WithHint("look at the VM's host and datastore in vCenter.")
	case vm.power == poweredOn:
		return provider.Running, nil
	case vm.power == suspended:
		return provider.Suspended, nil
	}
	return provider.Stopped, nil
}

func (v *vcenter) List(ctx context.Context) (_ []provider.Owned, err error) {
	defer explain(&err)
	uuids, err := v.texts(ctx, v.client.ServiceContent.RootFolder, "VirtualMachine", "config.instanceUuid")
	if err != nil {
		return nil, err
	}
	var owned []provider.Owned
	for ref, uuid := range uuids {
		if !strings.HasPrefix(uuid, uuidPrefix(v.env.Installation)) {
			continue
		}
		vm, err := read[mo.VirtualMachine](ctx, v, ref, "config.template", extraProperty)
		if err != nil && !gone(err) {
			return nil, err
		}
		l, err := labelOf(vm)
		if err != nil {
			return nil, err
		}
		if l.Stamp.Installation == v.env.Installation && instanceUUID(l.Stamp) == uuid && !vm.Config.Template {
			owned = append(owned, provider.Owned{Stamp: l.Stamp, Name: l.Name})
		}
	}
	slices.SortFunc(owned, func(a, b provider.Owned) int { return strings.Compare(a.Stamp.String(), b.Stamp.String()) })
	return owned, nil
}
