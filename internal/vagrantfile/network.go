package vagrantfile

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

const maxNICs = 8

// network is the nics that can reach each other.
type network struct {
	*block
	name, bridge string
	cidr         netip.Prefix
	nics         []*nic
	// byHand is set when devbox cannot give out the addresses, so that a step sets them.
	byHand bool
}

func (c *converter) convertNetworks() {
	var nics []*nic
	for _, m := range c.machines {
		nics = append(nics, c.nicsOf(m)...)
	}
	networks := group(nics)
	for i, n := range networks {
		c.declareNetwork(n, networks[:i])
	}
	for _, one := range nics {
		c.plugIn(one)
	}
	c.addManagementNetwork(networks)
}

// addManagementNetwork stands in for the one that vagrant-libvirt puts all machines on, unless they share another.
// It comes last, so that their other interfaces keep their names.
func (c *converter) addManagementNetwork(networks []*network) {
	sharing := slices.DeleteFunc(slices.Clone(c.machines), func(m *machine) bool { return !m.sharesManagementNetwork() })
	holdsAll := func(n *network) bool {
		return !slices.ContainsFunc(sharing, func(m *machine) bool {
			return !slices.ContainsFunc(n.nics, func(one *nic) bool { return one.machine == m && one.configure && !n.byHand && !one.hasOwnDHCP() })
		})
	}
	if len(sharing) < 2 || slices.ContainsFunc(networks, holdsAll) {
		return
	}
	n := c.networks.add("network", uniqueName("management", "", func(name string) bool { return c.networks.child("network", name) != nil }))
	n.notef(c.Start, "this stands for vagrant-libvirt's own network, on which the machines reach each other; here it is not their eth0")
	for _, m := range sharing {
		if len(m.children("nic")) < maxNICs {
			m.add("nic", n.label)
		}
	}
}

// sharesManagementNetwork is false of a machine that is written for VirtualBox, unless a plugin gives it the others' names.
func (m *machine) sharesManagementNetwork() bool {
	calls := slices.Concat(m.layers...)
	if slices.ContainsFunc(calls, func(one call) bool { return strings.HasPrefix(one.Name, "hostmanager.") }) {
		return true
	}
	return m.onLibvirt || !slices.ContainsFunc(calls, func(one call) bool {
		return one.Name == "vm.provider" && one.arg(0).word() == virtualbox || one.Name == "vm.network" && one.arg(0).word() != forwardedPort
	})
}

// group sorts nics into networks: by range, and by name where they have no address.
func group(nics []*nic) []*network {
	var networks []*network
	join := func(one *nic, fits func(*network) bool) {
		i := slices.IndexFunc(networks, func(n *network) bool { return n.bridge == one.bridge && fits(n) })
		if i < 0 {
			i, networks = len(networks), append(networks, &network{name: one.name, bridge: one.bridge})
		}
		n := networks[i]
		if one.address.IsValid() && (!n.cidr.IsValid() || one.address.Bits() < n.cidr.Bits()) {
			n.cidr = one.address.Masked()
		}
		n.nics, one.network = append(n.nics, one), n
	}
	for _, one := range nics {
		if one.address.IsValid() {
			join(one, func(n *network) bool {
				// Networks of two names share a range only where that joins nothing which was meant to be apart.
				return n.cidr.Overlaps(one.address) && (n.name == one.name || !n.holds(one.machine) && (n.name == "" || one.name == ""))
			})
		}
	}
	for _, one := range nics {
		if !one.address.IsValid() {
			join(one, func(n *network) bool {
				return n.name == one.name && (one.name != "" || !n.cidr.IsValid()) && (!n.holds(one.machine) || one.name != "")
			})
		}
	}
	return networks
}

func (n *network) holds(m *machine) bool {
	return slices.ContainsFunc(n.nics, func(one *nic) bool { return one.machine == m })
}

// obstacle says why devbox cannot give out the network's addresses, or returns "".
func (n *network) obstacle(earlier []*network) string {
	if n.cidr.Bits() < 8 || n.cidr.Bits() > 30 || !n.cidr.Addr().IsGlobalUnicast() {
		return "devbox takes no such range"
	}
	if slices.ContainsFunc(earlier, func(other *network) bool { return !other.byHand && other.cidr.Overlaps(n.cidr) }) {
		return "another network has that range"
	}
	for _, one := range n.nics {
		ip := one.address.Addr()
		first := ip == n.cidr.Addr().Next() && n.bridge == ""
		if ip.IsValid() && (first || ip == n.cidr.Addr() || !n.cidr.Contains(ip.Next())) {
			return ip.String() + " would be reserved in it"
		}
	}
	return ""
}

func (c *converter) declareNetwork(n *network, earlier []*network) {
	wanted := "private"
	if n.bridge != "" {
		wanted = "public"
	}
	n.block = c.networks.add("network", uniqueName(cmp.Or(n.name, wanted), wanted, func(name string) bool {
		return c.networks.child("network", name) != nil
	}))
	if n.bridge != "" {
		c.setBridge(n, earlier)
	} else if !slices.ContainsFunc(n.nics, func(one *nic) bool { return !one.isolated }) {
		n.set("mode", `"isolated"`)
	}
	if !n.cidr.IsValid() {
		return
	}
	if why := n.obstacle(earlier); why != "" {
		n.byHand = true
		n.notef(n.nics[0].at, "%s is not this network's cidr, since %s. Steps set its addresses, and your computer is not on it", n.cidr, why)
	} else {
		n.set("cidr", quoteLiteral(n.cidr.String()))
	}
}

// setBridge lets a public network whose bridge is only a guess be a private one, on a computer without that bridge.
func (c *converter) setBridge(n *network, earlier []*network) {
	n.set("mode", `"bridge"`)
	n.set("bridge", quoteLiteral(n.bridge))
	first, private := n.nics[0], *n
	private.bridge = ""
	switch {
	case !first.guessed:
	case c.providers.child("provider", libvirt) != nil || n.cidr.IsValid() && private.obstacle(earlier) != "":
		n.notef(first.at, "a public network needs a bridge on your computer; name yours here, in place of br0")
	default:
		c.locals.set("has_br0", `fileexists("/sys/class/net/br0/address")`)
		n.set("mode", `local.has_br0 ? "bridge" : "nat"`)
		n.set("bridge", `local.has_br0 ? "br0" : null`)
		n.notef(first.at, "a public network needs a bridge on your computer; name yours here, in place of br0. Without one, this network is private")
	}
}

// hasOwnDHCP reports whether a nic can only get its lease from another machine, since VirtualBox gave none there.
func (one *nic) hasOwnDHCP() bool {
	return one.dhcp && one.isolated && slices.ContainsFunc(one.network.nics, func(other *nic) bool { return other.address.IsValid() })
}

// askForLease is a script for an interface's name. NetworkManager needs no telling.
const askForLease = `if systemctl is-active -q systemd-networkd; then
  mkdir -p /run/systemd/network
  printf '[Match]\nName=%[1]s\n[Network]\nDHCP=ipv4\n[DHCPv4]\nClientIdentifier=mac\nRouteMetric=2000\n' >/run/systemd/network/10-%[1]s.network
  networkctl reload
elif [ ! -d /run/NetworkManager ]; then
  dhclient -nw %[1]s || dhcpcd -b %[1]s
fi
`

func (c *converter) plugIn(one *nic) {
	m, n := one.machine, one.network
	if first := slices.Index(m.children("nic"), m.child("nic", n.label)); first >= 0 {
		if one.configure && one.address.IsValid() && first < maxNICs {
			one.device = n.nics[slices.IndexFunc(n.nics, func(other *nic) bool { return other.machine == m })].device
			addAddress(one).notef(one.at, "a machine has one nic on a network, so that nic gets this address too")
		} else {
			m.notef(one.at, "left out: a second interface on the network %s, since a machine can have one on each", n.label)
		}
		return
	}
	b := m.add("nic", n.label)
	b.note(one.notes...)
	if one.mac != "" {
		setMAC(b, one)
	}
	ip := one.address.Addr()
	owner := n.nics[slices.IndexFunc(n.nics, func(other *nic) bool { return other == one || other.configure && other.address.Addr() == ip })]
	number := len(m.children("nic"))
	one.device = c.nameDevice(b, one, number)
	switch {
	case number > maxNICs:
		b.set("configure", "false")
		b.disable(notef(one.at, "switched off, since a machine can have %d nics", maxNICs))
	case one.configure && one.hasOwnDHCP():
		b.set("configure", "false")
		step := m.add("provision", "shell")
		step.notef(one.at, "this step asks the lab's own DHCP server for an address")
		step.set("run", `"always"`)
		step.set("inline", c.script(fmt.Sprintf(askForLease, one.device)))
	case !one.configure || n.byHand && !ip.IsValid():
		b.set("configure", "false")
	case n.byHand:
		b.set("configure", "false")
		addAddress(one)
	case !ip.IsValid() && n.bridge == "":
		b.notef(one.at, "devbox assigns this address, in place of DHCP; `configure = false` leaves it to the guest")
	case ip.IsValid() && owner != one:
		b.notef(one.at, "%s is also the address of %s, so devbox assigns another", ip, owner.machine.label)
	case ip.IsValid():
		b.set("ip", c.quote(one.written))
	}
}

// setMAC gives an address that alternative machines have in common to the first of them.
func setMAC(b *block, one *nic) {
	first := one.network.nics[slices.IndexFunc(one.network.nics, func(other *nic) bool { return other.mac == one.mac })]
	written := quoteLiteral(one.mac)
	if first != one || slices.ContainsFunc(one.machine.blocks, func(other *block) bool { return other.get("mac") == written }) {
		b.notef(one.at, "left out: the MAC address %s, which another nic has", one.mac)
	} else {
		b.set("mac", written)
	}
}

// addAddress adds the step that gives a nic's address to its interface.
func addAddress(one *nic) *block {
	step := one.machine.add("provision", "shell")
	step.set("run", `"always"`)
	step.set("inline", quoteLiteral(fmt.Sprintf("ip address replace %s dev %s", one.address, one.device)))
	return step
}
