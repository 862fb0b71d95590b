package vsphere

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"devbox/internal/cloudinit"
	"devbox/internal/provider"
	"devbox/internal/ui"
)

const sshPort = 22

// Dial also waits for customization, which is part of the first boot. So an
// interrupted wait is taken up again, and a guest that failed stays to be examined.
func (v *vcenter) Dial(ctx context.Context, m provider.Machine) (_ provider.Access, err error) {
	defer explain(&err)
	deadline := time.Now().Add(m.BootTimeout)
	vm, err := v.existing(ctx, m)
	if err == nil {
		err = v.awaitCustomization(ctx, m, vm, deadline)
	}
	if err != nil {
		return provider.Access{}, err
	}
	return v.awaitAddresses(ctx, m, vm, deadline)
}

// awaitCustomization goes by events, since the task only stages the work. A
// VM is customized once in its life, so none of its events is stale.
func (v *vcenter) awaitCustomization(ctx context.Context, m provider.Machine, vm *machineVM, deadline time.Time) error {
	progress, err := provider.LoadNotes[notes](m)
	if err != nil || !progress.Customizing {
		return err
	}
	began := time.Now()
	defer m.Task.Wait("waiting for the guest's customization").End()
	query := types.QueryEvents{This: *v.client.ServiceContent.EventManager, Filter: types.EventFilterSpec{
		Entity: &types.EventFilterSpecByEntity{Entity: vm.Reference(), Recursion: types.EventFilterSpecRecursionOptionSelf},
		EventTypeId: []string{
			"CustomizationStartedEvent", "CustomizationSucceeded", "CustomizationFailed", "CustomizationLinuxIdentityFailed",
			"CustomizationNetworkSetupFailed", "CustomizationSysprepFailed", "CustomizationUnknownFailure",
		},
	}}
	stage := "start"
	err = poll(ctx, time.Until(deadline), func(ctx context.Context) (succeeded bool, err error) {
		answer, err := methods.QueryEvents(ctx, v.client, &query)
		if err != nil {
			return false, err
		}
		for _, event := range answer.Returnval {
			switch event := event.(type) {
			case types.BaseCustomizationFailed:
				return false, v.customizationFailed(m, event.GetCustomizationFailed())
			case *types.CustomizationSucceeded:
				succeeded = true
			case *types.CustomizationStartedEvent:
				stage = "finish"
			}
		}
		return succeeded, nil
	})
	if errors.Is(err, errLate) {
		return ui.Errorf("the guest's customization did not %s within %s", stage, m.BootTimeout).
			WithHint("look at the VM's console. The template needs VMware Tools, and on Linux Perl; a slow guest needs a longer boot_timeout.")
	}
	if err != nil {
		return err
	}
	m.Task.Took("customized", began)
	return provider.SaveNotes(m, notes{})
}

func (v *vcenter) customizationFailed(m provider.Machine, event *types.CustomizationFailed) error {
	text := event.FullFormattedMessage
	if !strings.Contains(text, event.Reason) {
		text = strings.TrimSpace(text + " (" + event.Reason + ")")
	}
	return ui.Errorf("the guest's customization failed: %s", v.session.quote(cmp.Or(text, "vCenter gives no reason"))).
		WithHint("read %s in the guest, fix the cause, and run `devbox rebuild %s`.", v.session.quote(cmp.Or(event.LogLocation, "the customization log")), m.Name)
}

// awaitAddresses waits for the first NIC and for every static one. Other leases are noted if they are there by then.
func (v *vcenter) awaitAddresses(ctx context.Context, m provider.Machine, vm *machineVM, deadline time.Time) (provider.Access, error) {
	var access provider.Access
	awaited, reported := "an address", []string(nil)
	wait := m.Task.Wait("waiting for " + awaited)
	defer wait.End()
	err := poll(ctx, time.Until(deadline), func(ctx context.Context) (bool, error) {
		current, err := v.hardware(ctx, vm, "guest.net", powerProperty)
		if err != nil {
			return false, err
		}
		if current.Runtime.PowerState != poweredOn {
			return false, ui.Errorf("its VM is not running").WithHint("`devbox up %s` starts it; if it stops by itself, look at its events in vCenter.", m.Name)
		}
		nics := nicsOf(m.Spec, current.Config.Hardware.Device)
		if len(nics) < max(len(m.Spec.NICs), 1) {
			return false, ui.Errorf("a network card was removed from its VM").WithHint("add it again in vCenter, or run `devbox rebuild %s`.", m.Name)
		}
		var host netip.Addr
		leased := map[string]netip.Addr{}
		for i, nic := range nics {
			reported = reportedOn(current, nic.MAC)
			address := usable(reported, nic.Address.Addr())
			switch {
			case !address.IsValid() && (i == 0 || nic.Address.IsValid()):
				awaited = describe(nic)
				wait.Set("waiting for " + awaited)
				return false, nil
			case address.IsValid() && !nic.Address.IsValid() && nic.Network != "":
				leased[nic.Network] = address
			}
			host = cmp.Or(host, address)
		}
		access = provider.Access{Host: host.String(), Port: sshPort, Leased: leased}
		return true, nil
	})
	if errors.Is(err, errLate) {
		err = ui.Errorf("the guest did not report %s within %s", awaited, m.BootTimeout).
			WithDetail("it reports: " + some(reported)).
			WithHint("the template needs VMware Tools (open-vm-tools), and a nic with no ip needs DHCP on its network.")
	}
	return access, err
}

func describe(nic cloudinit.NIC) string {
	what := "an address"
	if nic.Address.IsValid() {
		what = "the address " + nic.Address.Addr().String()
	}
	if nic.Network == "" {
		return what
	}
	return fmt.Sprintf("%s on network %q", what, nic.Network)
}

// reportedOn goes by MAC, which leaves out the guest's own bridges, such as Docker's.
func reportedOn(vm mo.VirtualMachine, mac string) []string {
	if vm.Guest == nil {
		return nil
	}
	var addresses []string
	for _, nic := range vm.Guest.Net {
		if !strings.EqualFold(nic.MacAddress, mac) {
			continue
		}
		addresses = appendNew(addresses, nic.IpAddress)
		if nic.IpConfig != nil {
			for _, address := range nic.IpConfig.IpAddress {
				addresses = appendNew(addresses, []string{address.IpAddress})
			}
		}
	}
	return addresses
}

// usable returns the static address if there is one, else the first IPv4 address that others can reach.
func usable(reported []string, static netip.Addr) netip.Addr {
	if static.IsValid() {
		if slices.Contains(reported, static.String()) {
			return static
		}
		return netip.Addr{}
	}
	for _, text := range reported {
		if address, err := netip.ParseAddr(text); err == nil && address.Is4() && address.IsGlobalUnicast() {
			return address
		}
	}
	return netip.Addr{}
}
