// Package ipam chooses the ranges of a project's private networks, and its machines' addresses. It does no I/O.
package ipam

import (
	"cmp"
	"encoding/binary"
	"maps"
	"net/netip"
	"slices"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Plan is all that the next plan follows from.
type Plan struct {
	File     *devfile.File
	Records  map[string]*state.Machine
	Previous map[string]*state.Subnet
	Taken    []provider.Subnet
	Promised []netip.Prefix
	// Elsewhere holds the addresses of other projects' machines, which none is assigned.
	Elsewhere map[netip.Addr]bool
	// First is how many ranges of each block are passed over.
	First byte
}

func (a Plan) Make() (map[string]*state.Subnet, error) {
	plan := map[string]*state.Subnet{}
	for _, n := range a.File.Networks {
		a.Promised = append(a.Promised, n.CIDR)
	}
	for _, subnet := range a.Previous {
		a.Promised = append(a.Promised, subnet.CIDR)
	}
	var faults []error
	for _, n := range a.File.Networks {
		if n.Mode == state.Bridge {
			continue
		}
		subnet := &state.Subnet{}
		var err error
		if subnet.CIDR, err = a.rangeOf(n); err == nil {
			subnet.Leases, err = a.leases(n, subnet.CIDR)
		}
		plan[n.Name] = subnet
		a.Promised = append(a.Promised, subnet.CIDR)
		faults = append(faults, err)
	}
	return plan, ui.Join(faults...)
}

// held returns the addresses that existing machines have on a network. An unconfigured nic holds only the range.
func (a Plan) held(n *devfile.Network) map[string]netip.Prefix {
	addresses := map[string]netip.Prefix{}
	for name, r := range a.Records {
		if !r.Exists() {
			continue
		}
		for _, nic := range r.Spec.NICs {
			if nic.Network == n.Name && nic.Mode != state.Bridge {
				addresses[name] = cmp.Or(nic.Address, nic.Range)
			}
		}
	}
	return addresses
}

func (a Plan) owner(cidr netip.Prefix) string {
	for _, other := range a.Taken {
		if other.CIDR.Overlaps(cidr) {
			return other.Owner + " (" + other.CIDR.String() + ")"
		}
	}
	return ""
}

func (a Plan) rangeOf(n *devfile.Network) (netip.Prefix, error) {
	// A range that machines are on stays, whatever has come up beside it since.
	held := a.held(n)
	for _, name := range slices.Sorted(maps.Keys(held)) {
		if inUse := held[name].Masked(); !n.CIDR.IsValid() || n.CIDR == inUse {
			return inUse, nil
		}
	}
	if n.CIDR.IsValid() {
		a.Taken = slices.DeleteFunc(slices.Clone(a.Taken), func(other provider.Subnet) bool { return other.Joinable && other.CIDR == n.CIDR })
		if owner := a.owner(n.CIDR); owner != "" {
			return n.CIDR, n.Block.Faultf("cidr", "%s is in use by %s", n.CIDR, owner).
				WithHint("choose another range, or leave cidr out to get a free one.")
		}
		return n.CIDR, nil
	}
	if last := a.Previous[n.Name]; last != nil && a.owner(last.CIDR) == "" {
		return last.CIDR, nil
	}
	for _, start := range [][2]byte{{10, 66}, {172, 29}, {192, 168}} {
		for third := a.First; third < 255; third++ {
			candidate := netip.PrefixFrom(netip.AddrFrom4([4]byte{start[0], start[1], third + 1, 0}), 24)
			if a.owner(candidate) == "" && !slices.ContainsFunc(a.Promised, candidate.Overlaps) {
				return candidate, nil
			}
		}
	}
	return netip.Prefix{}, n.Block.Faultf("", "no private /24 is free on this host").WithHint("set cidr.")
}

// FirstAssigned keeps assigned addresses away from the low ones that people fix by hand.
const FirstAssigned = 100

// leases returns each machine's address. One that is assigned stays as it is, or was.
func (a Plan) leases(n *devfile.Network, cidr netip.Prefix) (map[string]netip.Addr, error) {
	fixed, wanting := map[string]devfile.NIC{}, []*devfile.Machine{}
	for _, m := range a.File.Machines {
		for _, nic := range m.NICs {
			if nic.Network == n && nic.IP.IsValid() {
				fixed[m.Name] = nic
			} else if nic.Network == n && !nic.Unconfigured {
				wanting = append(wanting, m)
			}
		}
	}
	leases, users := map[string]netip.Addr{}, map[netip.Addr]string{}
	for name, address := range a.held(n) {
		if _, moves := fixed[name]; !moves && n.Usable(cidr, address.Addr()) {
			leases[name], users[address.Addr()] = address.Addr(), name
		}
	}
	for _, name := range slices.Sorted(maps.Keys(fixed)) {
		nic := fixed[name]
		if user := users[nic.IP]; user != "" {
			return nil, nic.Block.Faultf("ip", "%s is already the address of %s", nic.IP, user).
				WithHint("choose another, or destroy %s.", user)
		}
		leases[name], users[nic.IP] = nic.IP, name
	}
	// A machine that moves to a fixed address keeps its old one until it is reloaded.
	for name, address := range a.held(n) {
		users[address.Addr()] = name
	}
	free := func(ip netip.Addr) bool { return users[ip] == "" && !a.Elsewhere[ip] && n.Usable(cidr, ip) }
	if last := a.Previous[n.Name]; last != nil {
		for _, m := range wanting {
			if ip := last.Leases[m.Name]; !leases[m.Name].IsValid() && free(ip) {
				leases[m.Name], users[ip] = ip, m.Name
			}
		}
	}
	size, tried := uint32(1)<<(32-cidr.Bits()), uint32(0)
	for _, m := range wanting {
		for ; !leases[m.Name].IsValid(); tried++ {
			if tried == size {
				return nil, n.Block.Faultf("cidr", "%s has no free address left for %s", cidr, m.Name).
					WithHint("set a larger cidr.")
			}
			if ip := Offset(cidr.Addr(), (FirstAssigned+tried)%size); free(ip) {
				leases[m.Name], users[ip] = ip, m.Name
			}
		}
	}
	return leases, nil
}

func Offset(base netip.Addr, n uint32) netip.Addr {
	b := base.As4()
	binary.BigEndian.PutUint32(b[:], binary.BigEndian.Uint32(b[:])+n)
	return netip.AddrFrom4(b)
}
