package devfile

import (
	"net/netip"
	"strings"
	"unicode"

	"github.com/zclconf/go-cty/cty"

	"devbox/internal/state"
)

// Network is a network block.
type Network struct {
	Name    string
	Mode    state.NetworkMode
	CIDR    netip.Prefix // not valid: devbox chooses one, except on a bridge
	Domain  string
	Bridge  string
	VLAN    int // 0: untagged. It counts only if the Block has vlan_id
	Gateway netip.Addr
	DNS     []string
	Search  []string
	// Hostless means that a fenced machine is on it, so this computer is not.
	Hostless bool
	Block    *Block
}

// Usable reports whether a machine may have the address, given the network's range.
func (n *Network) Usable(cidr netip.Prefix, ip netip.Addr) bool {
	gateway := n.Gateway
	if n.Mode != state.Bridge {
		gateway = cidr.Addr().Next() // the host's own
	}
	return ip != cidr.Addr() && ip != gateway && cidr.Contains(ip) && cidr.Contains(ip.Next())
}

func (l *loader) networks(top *Block) {
	for _, b := range top.Children("network") {
		n := network(b)
		for _, earlier := range l.file.Networks {
			if n.CIDR.Overlaps(earlier.CIDR) && (n.Mode != state.Bridge || earlier.Mode != state.Bridge) {
				b.Faultf("cidr", "%s overlaps network %q (%s)", n.CIDR, earlier.Name, earlier.CIDR)
			}
		}
		l.file.Networks = append(l.file.Networks, n)
	}
}

func network(b *Block) *Network {
	b.subject = b.title()
	checkName(b, "", "network", b.Label)
	n := &Network{
		Name:    b.Label,
		Mode:    state.NetworkMode(b.Choice("mode", string(state.NAT), string(state.NAT), string(state.Isolated), string(state.Bridge))),
		CIDR:    cidrOf(b),
		Domain:  b.String("domain", ""),
		Bridge:  b.String("bridge", ""),
		VLAN:    b.Int("vlan_id", 0, 0, 4094),
		Gateway: address(b, "gateway"),
		DNS:     b.Strings("dns"),
		Search:  b.Strings("dns_search"),
		Block:   b,
	}
	checkDomain(b, "domain", n.Domain)
	if mode, ok := b.value("mode"); !b.lacks("mode") && (!ok || !mode.RawEquals(cty.StringVal(string(n.Mode)))) {
		return n // the mode is at fault, and the remaining checks depend on it
	}
	if n.Mode != state.Bridge {
		for _, name := range []string{"bridge", "vlan_id", "gateway", "dns", "dns_search"} {
			if b.Has(name) {
				b.Faultf(name, "%s applies only to a bridge", name).WithHint(`set mode = "bridge", or remove it.`)
			}
		}
		return n
	}
	b.Require("bridge")
	if strings.ContainsFunc(n.Bridge, unicode.IsControl) || b.String("bridge", "unset") == "" {
		b.Faultf("bridge", "%q is not the name of a bridge", n.Bridge)
	}
	if n.Gateway.IsValid() && n.CIDR.IsValid() && !n.CIDR.Contains(n.Gateway) {
		b.Faultf("gateway", "gateway %s is outside %s", n.Gateway, n.CIDR)
	}
	for _, server := range n.DNS {
		if ip, err := netip.ParseAddr(server); err != nil || ip.Zone() != "" {
			b.Faultf("dns", "dns %q is not an IP address", server)
		}
	}
	for _, domain := range n.Search {
		checkDomain(b, "dns_search", domain)
	}
	if !b.Has("dns_search") && n.Domain != "" {
		n.Search = []string{n.Domain}
	}
	return n
}

func cidrOf(b *Block) netip.Prefix {
	text := b.String("cidr", "")
	cidr, err := netip.ParsePrefix(text)
	switch {
	case text == "":
	case err != nil || !cidr.Addr().Is4() || cidr.Bits() < 8 || cidr.Bits() > 30:
		b.Faultf("cidr", "cidr %q is not an IPv4 range from /8 to /30", text).WithHint(`write one such as "10.66.3.0/24".`)
	case cidr != cidr.Masked():
		b.Faultf("cidr", "cidr %s does not start at its first address; did you mean %q?", cidr, cidr.Masked())
	case !cidr.Addr().IsGlobalUnicast():
		b.Faultf("cidr", "cidr %s is not a range that machines can use", cidr)
	default:
		return cidr
	}
	return netip.Prefix{}
}
