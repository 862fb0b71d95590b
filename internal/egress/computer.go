package egress

import (
	"net"
	"net/netip"
	"slices"

	"devbox/internal/lazy"
)

// Kind is what an address leads to.
type Kind uint8

// The kinds.
const (
	// Nowhere is never dialled: the gateway's own loopback, multicast and the like.
	Nowhere Kind = iota
	// Loopback is the HostAddress.
	Loopback
	// LinkLocal includes the other addresses of clouds' metadata services.
	LinkLocal
	// Local is this computer by any other address, or a machine or container on it.
	Local
	Private
	Public
)

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

var (
	linkLocal = prefixes("169.254.0.0/16", "fe80::/10", "fd00:ec2::/32", "fd20:ce::/32", "100.100.100.200/32", "168.63.129.16/32")
	// Those of IPv6 hold an IPv4 address, which a relay may pass on to.
	nowhere = prefixes("0.0.0.0/8", "240.0.0.0/4", "::/96", "2002::/16", "2001::/32")
	private = prefixes("100.64.0.0/10", "192.0.0.0/24", "fec0::/10", "64:ff9b:1::/48")
	nat64   = netip.MustParsePrefix("64:ff9b::/96")
)

func isIn(ranges []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(address) })
}

func isLinkLocal(addresses netip.Prefix) bool {
	return slices.ContainsFunc(linkLocal, func(r netip.Prefix) bool { return r.Contains(addresses.Addr()) && r.Bits() <= addresses.Bits() })
}

// Computer has the addresses of the one that devbox runs on, and the ranges of the machines on it.
type Computer []netip.Prefix

// virtualNetwork matches the bridges of libvirt, Docker, Podman and their like.
var virtualNetwork = lazy.Regexp(`^(virbr|docker|br-[0-9a-f]{12}|podman|cni|flannel|lx[cd]br|incusbr|vboxnet|vmnet|mpqemubr)`)

// ThisComputer looks at its interfaces as they are now.
func ThisComputer() (c Computer, err error) {
	interfaces, err := net.Interfaces()
	for _, link := range interfaces {
		addresses, err := link.Addrs()
		if err != nil {
			return nil, err
		}
		for _, address := range addresses {
			own, err := netip.ParsePrefix(address.String())
			if err != nil {
				return nil, err
			}
			if !virtualNetwork().MatchString(link.Name) && link.Flags&net.FlagLoopback == 0 {
				own = netip.PrefixFrom(own.Addr(), own.Addr().BitLen())
			}
			c = append(c, own.Masked())
		}
	}
	return c, err
}

// KindOf judges an address that holds an IPv4 one by that.
func (c Computer) KindOf(address netip.Addr) Kind {
	if nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
		if address == HostAddress {
			return Nowhere
		}
	}
	switch address = address.Unmap(); {
	case address == HostAddress:
		return Loopback
	case isIn(linkLocal, address):
		return LinkLocal
	case !address.IsGlobalUnicast() || isIn(nowhere, address):
		return Nowhere
	case isIn(c, address):
		return Local
	case address.IsPrivate() || isIn(private, address):
		return Private
	}
	return Public
}
