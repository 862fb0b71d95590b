package vsphere

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"devbox/internal/cloudinit"
	"devbox/internal/provider"
	"devbox/internal/provider/guestnet"
	"devbox/internal/ui"
)

// Dial also waits for customization, which is part of the first boot. So an
// interrupted wait is taken up again, and a guest that failed stays to be examined.
func (v *vcenter) Dial(ctx context.Context, m provider.Machine) (_ provider.Access, err error) {
	defer explain(&err)
	m.BootTimeout = guestnet.Timeout(m)
	deadline := time.Now().Add(m.BootTimeout)
	vm, err := v.existing(ctx, m)
	if err != nil {
		return provider.Access{}, err
	}
	n, err := provider.LoadNotes[notes](m)
	if err != nil {
		return provider.Access{}, err
	}
	if n.Customizing && m.BootTimeout > 0 && !m.WasReady {
		if err := v.awaitCustomization(ctx, m, vm, deadline); err != nil {
			return provider.Access{}, err
		}
		n.Customizing = false
		if err := provider.SaveNotes(m, n); err != nil {
			return provider.Access{}, err
		}
	}
	w := &addressWait{m: m, subnets: n.Subnets, grace: min(v.config.routeGrace, m.BootTimeout)}
	return v.awaitAddresses(ctx, w, vm, deadline)
}

// awaitCustomization goes by events, since the task only stages the work. A
// VM is customized once in its life, so none of its events is stale.
func (v *vcenter) awaitCustomization(ctx context.Context, m provider.Machine, vm *machineVM, deadline time.Time) error {
	began := time.Now()
	wait := m.Task.Wait("waiting for the guest's customization to start")
	defer wait.End()
	query := types.QueryEvents{This: *v.client.ServiceContent.EventManager, Filter: types.EventFilterSpec{
		Entity: &types.EventFilterSpecByEntity{Entity: vm.Reference(), Recursion: types.EventFilterSpecRecursionOptionSelf},
		EventTypeId: []string{
			"CustomizationStartedEvent", "CustomizationSucceeded", "CustomizationFailed", "CustomizationLinuxIdentityFailed",
			"CustomizationNetworkSetupFailed", "CustomizationSysprepFailed", "CustomizationUnknownFailure",
		},
	}}
	stage := "start"
	err := poll(ctx, time.Until(deadline), func(ctx context.Context) (succeeded bool, err error) {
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
				wait.Set("waiting for the guest's customization to finish")
			}
		}
		return succeeded, nil
	})
	if errors.Is(err, errLate) {
		return ui.Errorf("the guest's customization did not %s within %s", stage, m.BootTimeout).
			WithHint("look at the VM's console. The template needs VMware Tools, and on Linux Perl; a slow guest needs a longer boot_timeout.")
	}
	if err == nil {
		m.Task.Took("customized", began)
	}
	return err
}

func (v *vcenter) customizationFailed(m provider.Machine, event *types.CustomizationFailed) error {
	text := event.FullFormattedMessage
	if !strings.Contains(text, event.Reason) {
		text = strings.TrimSpace(text + " (" + event.Reason + ")")
	}
	return ui.Errorf("the guest's customization failed: %s", v.session.quote(cmp.Or(text, "vCenter gives no reason"))).
		WithHint("read %s in the guest, fix the cause, and run `devbox rebuild %s`.", v.session.quote(cmp.Or(event.LogLocation, "the customization log")), m.Name)
}

// addressWait is what is known so far of a guest's addresses.
type addressWait struct {
	m       provider.Machine
	subnets guestnet.Subnets
	// grace is how long an address with no default route is not taken, counted from unroutedSince.
	grace         time.Duration
	unroutedSince time.Time

	addresses []netip.Addr // by NIC; not valid until known
	// awaited is what is missing, or "", and seen what the guest reports in its place.
	awaited, seen string
}

// awaitAddresses waits for the first NIC and for every static one. Other leases are noted if they are there by then.
func (v *vcenter) awaitAddresses(ctx context.Context, w *addressWait, vm *machineVM, deadline time.Time) (provider.Access, error) {
	m := w.m
	w.awaited, w.seen = "an address", "nothing"
	wait := m.Task.Wait("waiting for an address")
	defer wait.End()
	limit := time.Until(deadline)
	if m.BootTimeout == 0 {
		limit = requestLimit
	}
	err := poll(ctx, limit, func(ctx context.Context) (bool, error) {
		current, err := v.hardware(ctx, vm, "guest.net", "guest.ipStack", powerProperty)
		if err != nil {
			return false, err
		}
		if current.Runtime.PowerState != poweredOn {
			return false, ui.Errorf("its VM is not running").
				WithHint("`devbox up %s` starts it; if it stops by itself, look at its events in vCenter.", m.Name)
		}
		nics := nicsOf(m.Spec, current.Config.Hardware.Device)
		if len(nics) < max(len(m.Spec.NICs), 1) {
			return false, ui.Errorf("a network card was removed from its VM").WithHint("add it again in vCenter, or run `devbox rebuild %s`.", m.Name)
		}
		if w.note(current.Guest, nics); w.awaited == "" || m.BootTimeout == 0 {
			return true, nil
		}
		wait.Set("waiting for " + w.awaited + "; the guest reports " + w.seen)
		return false, nil
	})
	if errors.Is(err, errLate) {
		err = ui.Errorf("the guest did not report %s within %s", w.awaited, m.BootTimeout).WithDetail("it reports: " + w.seen).
			WithHint("the template needs VMware Tools (open-vm-tools), and a nic with no ip needs DHCP on its network.")
	}
	if err != nil {
		return provider.Access{}, err
	}
	return guestnet.Access(m, w.addresses), nil
}

func (w *addressWait) note(guest *types.GuestInfo, nics []cloudinit.NIC) {
	guest = cmp.Or(guest, &types.GuestInfo{})
	w.addresses, w.awaited = nil, ""
	for i, nic := range nics {
		reported, subnet := reportedOn(guest, nic.MAC), w.subnets[nic.Network]
		usable := reported.Usable(subnet)
		address, missing := nic.Address.Addr(), ""
		switch {
		case address.IsValid() && !reported.Has(address):
			missing = describe(nic, subnet)
		case address.IsValid():
		case i > 0:
			address = usable.First()
		case len(usable) == 0:
			missing = describe(nic, subnet)
		default:
			if address = w.routable(usable, gatewaysOf(guest), subnet); !address.IsValid() {
				missing = "an address with a default route"
			}
		}
		w.addresses = append(w.addresses, address)
		if w.awaited == "" && missing != "" {
			w.awaited, w.seen = missing, reported.String()
		}
	}
}

// routable passes over what a template's old configuration left on the card, as long as a better address may yet come.
func (w *addressWait) routable(usable guestnet.Reported, gateways []netip.Addr, subnet netip.Prefix) netip.Addr {
	if routed := usable.Routed(gateways); len(routed) > 0 {
		return routed.First()
	}
	if known, _ := netip.ParseAddr(w.m.Access.Host); usable.Has(known) {
		return known
	}
	w.unroutedSince = cmp.Or(w.unroutedSince, time.Now())
	if subnet.IsValid() || time.Since(w.unroutedSince) >= w.grace {
		return usable.First()
	}
	return netip.Addr{}
}

func describe(nic cloudinit.NIC, subnet netip.Prefix) string {
	what := "an address"
	if nic.Address.IsValid() {
		what = "the address " + nic.Address.Addr().String()
	} else if subnet.IsValid() {
		what += " in " + subnet.String()
	}
	if nic.Network == "" {
		return what
	}
	return fmt.Sprintf("%s on network %q", what, nic.Network)
}

// reportedOn goes by MAC, which leaves out the guest's own bridges, such as Docker's.
func reportedOn(guest *types.GuestInfo, mac string) (reported guestnet.Reported) {
	for _, nic := range guest.Net {
		if !strings.EqualFold(nic.MacAddress, mac) {
			continue
		}
		if nic.IpConfig != nil {
			for _, address := range nic.IpConfig.IpAddress {
				reported.Add(address.IpAddress, int(address.PrefixLength))
			}
		}
		for _, address := range nic.IpAddress { // all that old VMware Tools report
			reported.Add(address, 0)
		}
	}
	return reported
}

func gatewaysOf(guest *types.GuestInfo) (gateways []netip.Addr) {
	for _, stack := range guest.IpStack {
		if stack.IpRouteConfig == nil {
			continue
		}
		for _, route := range stack.IpRouteConfig.IpRoute {
			if gateway, err := netip.ParseAddr(route.Gateway.IpAddress); err == nil && route.PrefixLength == 0 {
				gateways = append(gateways, gateway)
			}
		}
	}
	return gateways
}
