package ops

import (
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"devbox/internal/ipam"
	"devbox/internal/provider"
	"devbox/internal/state"
)

func onLab(address netip.Prefix) *state.Machine {
	return &state.Machine{Contents: state.Contents{Spec: state.Spec{
		NICs: []state.NIC{{Network: "lab", Mode: state.NAT, Address: address}},
	}}}
}

// TestLeases edits a Devfile several times, while machines are created and destroyed.
func TestLeases(t *testing.T) {
	w := newDesk(t, io.Discard)
	rapid.Check(t, func(t *rapid.T) {
		cidr := netip.PrefixFrom(netip.MustParseAddr("10.9.0.0"), rapid.IntRange(22, 28).Draw(t, "bits"))
		last := 1<<(32-cidr.Bits()) - 1
		fixed, base := map[string]netip.Addr{}, fmt.Sprintf("network \"lab\" { cidr = %q }\n", cidr)
		// Near where assignment starts, so that they are in its way.
		near := rapid.Map(rapid.IntRange(0, 12), func(n int) int { return 2 + (ipam.FirstAssigned%(last+1)-2+n)%(last-2) })
		for _, n := range rapid.SliceOfNDistinct(near, 0, 4, rapid.ID).Draw(t, "fixed") {
			name := fmt.Sprint("fixed-", n)
			fixed[name] = ipam.Offset(cidr.Addr(), uint32(n))
			base += fmt.Sprintf("machine %q {\n nic \"lab\" { ip = %q }\n}\n", name, fixed[name])
		}

		plan := ipam.Plan{Records: map[string]*state.Machine{}}
		var before map[string]netip.Addr
		for range 4 {
			names := rapid.SliceOfNDistinct(rapid.StringMatching("[a-i]"), 0, 9, rapid.ID).Draw(t, "machines")
			text := base
			for _, name := range names {
				text += fmt.Sprintf("machine %q {\n nic \"lab\" {}\n}\n", name)
			}
			plan.File = w.valid(t, text).File
			subnets, err := plan.Make()
			must(t, err)
			leases := subnets["lab"].Leases

			all := maps.Clone(fixed)
			for name, r := range plan.Records { // those no longer declared too
				all[name] = r.Spec.NICs[0].Address.Addr()
			}
			for _, name := range names {
				ip := leases[name]
				if !cidr.Contains(ip) || ip.Less(ipam.Offset(cidr.Addr(), 2)) || ip == ipam.Offset(cidr.Addr(), uint32(last)) {
					t.Fatalf("%s got %s in %s", name, ip, cidr)
				}
				if held, exists := all[name]; exists && held != ip || before[name].IsValid() && before[name] != ip {
					t.Fatalf("%s moved to %s from %s or %s", name, ip, held, before[name])
				}
				all[name] = ip
			}
			if len(slices.Compact(slices.SortedFunc(maps.Values(all), netip.Addr.Compare))) != len(all) {
				t.Fatalf("two machines share an address: %v", all)
			}

			for _, name := range names {
				if delete(plan.Records, name); rapid.Bool().Draw(t, name+" exists") {
					plan.Records[name] = onLab(netip.PrefixFrom(leases[name], cidr.Bits()))
				}
			}
			plan.Previous, before = subnets, leases
		}
	})
}

func TestChosenRangesAvoidAllOthersAndStay(t *testing.T) {
	file := newDesk(t, io.Discard).valid(t, `
		network "a" {}
		network "b" { mode = "isolated" }
		network "set" { cidr = "172.29.1.0/24" }`).File
	inTheWay := rapid.SliceOf(rapid.Custom(func(t *rapid.T) netip.Prefix {
		address := netip.AddrFrom4([4]byte{10, 66, rapid.ByteRange(0, 8).Draw(t, "third"), rapid.Byte().Draw(t, "fourth")})
		return netip.PrefixFrom(address, rapid.SampledFrom([]int{24, 23, 22, 28, 32, 8}).Draw(t, "bits")).Masked()
	}))
	rapid.Check(t, func(t *rapid.T) {
		plan := ipam.Plan{File: file, Promised: inTheWay.Draw(t, "other projects'")}
		others := slices.Clone(plan.Promised)
		for _, cidr := range inTheWay.Draw(t, "the host's") {
			plan.Taken, others = append(plan.Taken, provider.Subnet{CIDR: cidr, Owner: "a route"}), append(others, cidr)
		}
		first, err := plan.Make()
		must(t, err)
		plan.Previous, plan.Taken, plan.Promised = first, nil, nil
		second, err := plan.Make()
		must(t, err)
		for _, n := range file.Networks {
			cidr := first[n.Name].CIDR
			if !cidr.Addr().IsPrivate() || cidr.Bits() != 24 || slices.ContainsFunc(others, cidr.Overlaps) || second[n.Name].CIDR != cidr {
				t.Fatalf("%s got %s and then %s, beside %v", n.Name, cidr, second[n.Name].CIDR, others)
			}
			others = append(others, cidr)
		}
	})
}

func TestARangeInUseOutlastsANewRoute(t *testing.T) {
	address := netip.MustParsePrefix("10.66.7.100/24")
	plan := ipam.Plan{
		File:     newDesk(t, io.Discard).valid(t, `network "lab" {}`).File,
		Previous: map[string]*state.Subnet{"lab": {CIDR: address.Masked()}},
		Taken:    []provider.Subnet{{CIDR: netip.MustParsePrefix("10.0.0.0/8"), Owner: "a VPN"}},
	}
	if subnets, err := plan.Make(); err != nil || subnets["lab"].CIDR.String() != "172.29.1.0/24" {
		t.Errorf("with no machine: got %v, %v", subnets["lab"], err)
	}
	plan.Records = map[string]*state.Machine{"web": onLab(address), "unreadable": nil}
	if subnets, err := plan.Make(); err != nil || subnets["lab"].CIDR != address.Masked() {
		t.Errorf("with a machine: got %v, %v", subnets["lab"], err)
	}
}

func TestAnAddressIsNotAssignedUntilItsMachineHasLeftIt(t *testing.T) {
	plan := ipam.Plan{
		File:    newDesk(t, io.Discard).valid(t, "network \"lab\" { cidr = \"10.1.0.0/24\" }\nmachine \"old\" {\nnic \"lab\" { ip = \"10.1.0.5\" }\n}\nmachine \"new\" {\nnic \"lab\" {}\n}").File,
		Records: map[string]*state.Machine{"old": onLab(netip.MustParsePrefix("10.1.0.100/24"))},
	}
	if subnets, err := plan.Make(); err != nil || subnets["lab"].Leases["new"].String() == "10.1.0.100" {
		t.Errorf("got %v, %v", subnets["lab"], err)
	}
}

func TestAddressFaults(t *testing.T) {
	for _, test := range []struct{ cidr, machine, want string }{
		{"192.168.122.0/25", "", "192.168.122.0/25 is in use by libvirt network default (192.168.122.0/24)"},
		{"10.1.0.0/24", `nic "lab" { ip = "10.1.0.100" }`, "10.1.0.100 is already the address of old"},
		{"10.2.0.0/29", "count = 6\nnic \"lab\" {}", "no free address left for web-6"},
	} {
		plan := ipam.Plan{
			File:    newDesk(t, io.Discard).valid(t, fmt.Sprintf("network \"lab\" { cidr = %q }\nmachine \"web\" {\n%s\n}", test.cidr, test.machine)).File,
			Records: map[string]*state.Machine{"old": onLab(netip.MustParsePrefix("10.1.0.100/24"))},
			Taken:   []provider.Subnet{{CIDR: netip.MustParsePrefix("192.168.122.0/24"), Owner: "libvirt network default"}},
		}
		if _, err := plan.Make(); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func TestUnconfiguredNICHoldsOnlyTheRange(t *testing.T) {
	inUse := netip.MustParsePrefix("10.9.0.0/24")
	wired := onLab(netip.Prefix{})
	wired.Spec.NICs[0].Unconfigured, wired.Spec.NICs[0].Range = true, inUse
	file := newDesk(t, io.Discard).valid(t, `network "lab" {}
		machine "wired" {
		  nic "lab" { configure = false }
		}
		machine "web" {
		  nic "lab" {}
		}`).File
	subnets, err := ipam.Plan{File: file, Records: map[string]*state.Machine{"wired": wired}}.Make()
	must(t, err)
	if got := fmt.Sprint(subnets["lab"].CIDR, subnets["lab"].Leases); got != "10.9.0.0/24 map[web:10.9.0.100]" {
		t.Errorf("got %s", got)
	}
}
