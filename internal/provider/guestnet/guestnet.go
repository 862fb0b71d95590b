// Package guestnet chooses a guest's address, for the providers that learn it from an agent in the guest.
package guestnet

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/state"
)

// SSHPort is where a guest on a cluster's network is reached.
const SSHPort = 22

const timeoutName = "wait_for_guest_net_timeout"

// DecodeTimeout reads how many minutes to wait for an address from a machine's provider block.
func DecodeTimeout(b *devfile.Block, m *devfile.Machine) state.Setting {
	const unset, day = -1, 24 * 60
	setting := state.Setting{Name: timeoutName, Reload: true}
	minutes := b.Int(timeoutName, unset, 0, day)
	if minutes == 0 && m.SSH.Enabled {
		b.Faultf(timeoutName, "%s = 0 waits for no address, but SSH needs one", timeoutName).
			WithHint("add ssh { enabled = false } to the machine, or remove it.")
	}
	if minutes != unset {
		setting.Value = strconv.Itoa(minutes)
	}
	return setting
}

// Timeout is how long to wait for the machine's address. Zero means one look, which may find none.
func Timeout(m provider.Machine) time.Duration {
	if minutes, err := strconv.Atoi(m.Spec.Setting(timeoutName)); err == nil {
		return time.Duration(minutes) * time.Minute
	}
	return m.BootTimeout
}

// Subnets holds the cidr of each network on which a machine uses DHCP, by the network's name.
type Subnets map[string]netip.Prefix

// SubnetsOf leaves out the networks that have no cidr.
func SubnetsOf(m *devfile.Machine) Subnets {
	subnets := Subnets{}
	for _, nic := range m.NICs {
		if !nic.IP.IsValid() && nic.Network.CIDR.IsValid() {
			subnets[nic.Network.Name] = nic.Network.CIDR
		}
	}
	return subnets
}

// Reported is what a guest says that one interface has: each address with its subnet's length.
type Reported []netip.Prefix

// Add ignores text that is no address, and an address that is there already.
func (r *Reported) Add(text string, bits int) {
	address, err := netip.ParseAddr(text)
	if err != nil || r.Has(address.WithZone("")) {
		return
	}
	if bits <= 0 || bits > address.BitLen() {
		bits = address.BitLen()
	}
	*r = append(*r, netip.PrefixFrom(address, bits))
}

// Has reports whether the address is among them.
func (r Reported) Has(address netip.Addr) bool {
	return slices.ContainsFunc(r, func(p netip.Prefix) bool { return p.Addr() == address })
}

// Usable keeps the IPv4 addresses that others can reach, and that lie in the subnet if that is valid.
// Single addresses come last: they are mostly a service's, and move between machines.
func (r Reported) Usable(subnet netip.Prefix) Reported {
	var usable, single Reported
	for _, p := range r {
		switch address := p.Addr(); {
		case !address.Is4() || !address.IsGlobalUnicast() || subnet.IsValid() && !subnet.Contains(address):
		case p.IsSingleIP():
			single = append(single, p)
		default:
			usable = append(usable, p)
		}
	}
	return append(usable, single...)
}

// Routed keeps the addresses that share a subnet with one of the gateways.
func (r Reported) Routed(gateways []netip.Addr) Reported {
	return slices.DeleteFunc(slices.Clone(r), func(p netip.Prefix) bool { return !slices.ContainsFunc(gateways, p.Contains) })
}

// First is not valid if there is none.
func (r Reported) First() netip.Addr {
	if len(r) == 0 {
		return netip.Addr{}
	}
	return r[0].Addr()
}

func (r Reported) String() string {
	var texts []string
	for _, p := range r {
		texts = append(texts, p.Addr().String())
	}
	return cmp.Or(strings.Join(texts, ", "), "no address")
}

// Access is the way to a guest whose NICs have these addresses. A lease that is not known now stays as it was.
func Access(m provider.Machine, addresses []netip.Addr) provider.Access {
	access := provider.Access{Leased: map[string]netip.Addr{}}
	if addresses[0].IsValid() {
		access.Host, access.Port = addresses[0].String(), SSHPort
	}
	for i, nic := range m.Spec.NICs {
		if lease := cmp.Or(addresses[i], m.Access.Leased[nic.Network]); lease.IsValid() && !nic.Address.IsValid() {
			access.Leased[nic.Network] = lease
		}
	}
	return access
}
