package proxmox_test

import (
	"maps"
	"net/netip"
	"sync/atomic"
	"testing"

	"devbox/internal/provider/proxmox/pvesim"
)

func TestDialTakesEachNICsAddress(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	f := open(t, sim, app("nic \"dhcp\" {}\nnic \"back\" {}", fromTemplate))
	made := f.Create(t, "app")
	m := &made.Machine
	must(t, f.Dial(t.Context(), made))
	vm := vmOf(t, sim, *m)
	want := map[string]netip.Addr{"dhcp": pvesim.DefaultAddress(vm, 0), "back": pvesim.DefaultAddress(vm, 1)}
	if !maps.Equal(m.Access.Leased, want) || m.Access.Host != want["dhcp"].String() || m.Access.Port != 22 {
		t.Errorf("got %v and %+v; want %v", m.Access.Leased, m.Access, want)
	}
}

func TestStaticAddressNeedsNoAgent(t *testing.T) {
	t.Parallel()
	for nics, asks := range map[string]int{"": 0, `nic "back" {}`: 1} {
		sim := pvesim.New(t, pvesim.Options{NoAgent: true})
		f := open(t, sim, app("nic \"lan\" { ip = \"192.0.2.10\" }\n"+nics, fromTemplate))
		made := f.Create(t, "app")
		m := &made.Machine
		must(t, f.Dial(t.Context(), made))
		if m.Access.Host != "192.0.2.10" || sim.Calls(pvesim.Agent) != asks {
			t.Errorf("got %s after %d requests to the agent", m.Access.Host, sim.Calls(pvesim.Agent))
		}
		must(t, f.Provider.Stop(t.Context(), *m, true))
		wantError(t, f.Dial(t.Context(), made), "is not running")
	}
}

func TestDialNamesTheStage(t *testing.T) {
	only := func(ip netip.Addr) pvesim.Options {
		return pvesim.Options{Address: func(pvesim.VM, int) netip.Addr { return ip }}
	}
	for want, c := range map[string]struct {
		options pvesim.Options
		status  int
		text    string
	}{
		"installing qemu-guest-agent":                 {options: pvesim.Options{NoAgent: true}},
		"no address from DHCP":                        {options: only(netip.Addr{})},
		"it reports: fe80::1, 169.254.7.7, 127.0.0.2": {options: only(netip.MustParseAddr("127.0.0.2"))},
		"switch on QEMU Guest Agent":                  {status: 500, text: "No QEMU guest agent configured"},
		"stopped before":                              {status: 500, text: "VM {id} is not running"},
		"grant that privilege":                        {status: 403, text: "Permission check failed (/vms/{id}, VM.GuestAgent.Audit)"},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			sim := pvesim.New(t, c.options)
			f := open(t, sim, app("", fromTemplate))
			made := f.Create(t, "app")
			if c.status == 0 {
				wantError(t, f.DialUntil(t, made, want), want)
				return
			}
			sim.Inject(pvesim.Fault{Op: pvesim.Agent, Status: c.status, Text: c.text})
			wantError(t, f.Dial(t.Context(), made), want)
		})
	}
}

func TestLeaseMustLieInTheNetworksRange(t *testing.T) {
	t.Parallel()
	var lease atomic.Value
	lease.Store(netip.MustParseAddr("192.168.122.5"))
	sim := pvesim.New(t, pvesim.Options{Address: func(pvesim.VM, int) netip.Addr { return lease.Load().(netip.Addr) }})
	f := open(t, sim, app(`nic "lan" {}`, fromTemplate))
	c := f.Create(t, "app")
	wantError(t, f.DialUntil(t, c, "192.168.122.5"), "no address in 192.0.2.0/24", `network "lan"`)
	lease.Store(netip.MustParseAddr("192.0.2.50"))
	if must(t, f.Dial(t.Context(), c)); c.Machine.Access.Host != "192.0.2.50" {
		t.Errorf("got %+v", c.Machine.Access)
	}
}

func TestNotWaitingForAnAddress(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	f := open(t, sim, app("ssh { enabled = false }", fromTemplate, "wait_for_guest_net_timeout = 0"))
	c := f.Create(t, "app")
	for _, want := range []string{"", "", "", pvesim.DefaultAddress(vmOf(t, sim, c.Machine), 0).String()} { // one look each
		if must(t, f.Dial(t.Context(), c)); c.Machine.Access.Host != want {
			t.Errorf("got %+v; want %q", c.Machine.Access, want)
		}
	}
}
