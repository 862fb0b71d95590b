package vagrantfile

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/lazy"
)

const maxNICs = 8

// nic is one private_network or public_network.
type nic struct {
	machine   *machine
	at        Place
	name      string       // of its network, if the Vagrantfile has one
	bridge    string       // of a public network
	address   netip.Prefix // not valid: it has no fixed address
	written   string       // the address as the Vagrantfile has it
	adapter   int          // VirtualBox's number for it
	configure bool
	isolated  bool
	notes     []Note
	network   *network
}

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
}

// networkCalls returns the machine's vm.network calls of some types, those with one id merged.
func (c *converter) networkCalls(m *machine, types ...string) (calls []call, options []*settings) {
	var ids []string
	for _, one := range m.calls("vm.network", "vm.forward_port") {
		one = upgradeNetwork(one)
		if !slices.Contains(types, one.arg(0).Text) {
			continue
		}
		s, peek := one.settings(), one.settings()
		id := peek.take("id").Text
		if id == "" && one.arg(0).Text == forwardedPort {
			id = peek.take("host_ip").Text + cmp.Or(peek.take("protocol").Text, "tcp") + peek.take("host").Text
		}
		if i := slices.Index(ids, id); i >= 0 && id != "" {
			calls[i] = one
			options[i].set(s.left...)
		} else {
			ids, calls, options = append(ids, id), append(calls, one), append(options, s)
		}
	}
	return calls, options
}

// upgradeNetwork rewrites the calls of Vagrant's first configuration format.
func upgradeNetwork(one call) call {
	rewrite := func(kind string, keys ...string) call {
		options := value{Kind: kindMap}
		for i, arg := range one.Args {
			if arg.Kind == kindMap {
				options.Items = append(options.Items, arg.Items...)
			} else if i < len(keys) && keys[i] != "" {
				arg.Key = keys[i]
				options.Items = append(options.Items, arg)
			}
		}
		return call{Args: []value{{Kind: kindString, Text: kind}, options}, At: one.At}
	}
	switch {
	case one.Name == "vm.forward_port":
		return rewrite(forwardedPort, "guest", "host")
	case one.arg(0).Text == "hostonly":
		return rewrite("private_network", "", "ip")
	case one.arg(0).Text == "bridged":
		return rewrite("public_network")
	}
	return one
}

var bridgeName = lazy.Regexp(`^(br|virbr|vmbr|bridge)[\w.-]*$`)

func (c *converter) nicsOf(m *machine) []*nic {
	for _, one := range m.calls("vm.network") {
		if kind := upgradeNetwork(one).arg(0).Text; !slices.Contains([]string{"private_network", "public_network", forwardedPort}, kind) {
			m.notef(one.At, "left out: a network of the unknown type %q", kind)
		}
	}
	var nics []*nic
	calls, options := c.networkCalls(m, "private_network", "public_network")
	for i, s := range options {
		one := &nic{machine: m, at: calls[i].At, configure: !s.take("auto_config").isFalse()}
		ip := s.take("ip")
		if address, err := netip.ParseAddr(strings.TrimSpace(c.reveal(ip.Text))); err == nil && address.Is4() {
			one.written = strings.TrimSpace(ip.Text)
			one.address = netip.PrefixFrom(address, c.prefixLength(s.take("netmask", "libvirt__netmask")))
		} else if ip.Text != "" && ip.Text != "dhcp" {
			m.notef(one.at, "left out: the network with %s, which is not an IPv4 address", ip)
			continue
		}
		if s.take("type").Text == "dhcp" && one.address.IsValid() {
			one.address = netip.Prefix{} // it only told VirtualBox which range to serve
		}
		if calls[i].arg(0).Text == "public_network" {
			c.readBridge(one, s)
		} else {
			c.readNetworkName(one, s)
		}
		one.adapter = c.integer(s.take("adapter").value)
		s.takeUsual("id", "nic_type=virtio", "libvirt__dhcp_enabled=false", "libvirt__model_type=virtio", "mode=bridge")
		if s.take("mac", "libvirt__mac").isTrue() {
			one.notes = append(one.notes, notef(one.at, "left out: the MAC address"))
		}
		one.notes = append(one.notes, s.rest("the network's ")...)
		nics = append(nics, one)
	}
	return inAdapterOrder(nics)
}

// inAdapterOrder sorts nics as the guest numbers them. Those with no adapter fill the free ones, from the second.
func inAdapterOrder(nics []*nic) []*nic {
	free := 2
	for _, one := range nics {
		for ; one.adapter == 0; free++ {
			if !slices.ContainsFunc(nics, func(other *nic) bool { return other.adapter == free }) {
				one.adapter = free
			}
		}
	}
	slices.SortStableFunc(nics, func(a, b *nic) int { return cmp.Compare(a.adapter, b.adapter) })
	for i, one := range nics {
		if one.adapter != i+2 {
			one.notes = append(one.notes, notef(one.at, "this was adapter %d, and is now the guest's eth%d", one.adapter, i+1))
		}
	}
	return nics
}

func (c *converter) prefixLength(mask setting) int {
	text := strings.TrimPrefix(c.reveal(mask.Text), "/")
	if bits, err := strconv.Atoi(text); err == nil && bits >= 0 && bits <= 32 {
		return bits
	}
	if bits, size := net.IPMask(net.ParseIP(text).To4()).Size(); size > 0 {
		return bits
	}
	return 24
}

func (c *converter) readBridge(one *nic, s *settings) {
	names := slices.Concat(s.take("dev").texts(), s.take("bridge").texts())
	if i := slices.IndexFunc(names, func(name string) bool { return bridgeName().MatchString(c.reveal(name)) }); i >= 0 {
		one.bridge = c.reveal(names[i])
		return
	}
	one.bridge = "br0"
	one.notes = append(one.notes, notef(one.at, "a public network needs a bridge on your computer; "+
		"name yours in the network's block, in place of br0, or remove this nic"))
}

func (c *converter) readNetworkName(one *nic, s *settings) {
	internal := s.take("virtualbox__intnet")
	named := s.take("libvirt__network_name", "network_name")
	hostOnly := s.take("name", "virtualbox__name")
	mode := s.take("libvirt__forward_mode").Text
	one.isolated = internal.isTrue() || mode == "none" || mode == "veryisolated"
	switch {
	case named.isTrue() && (one.machine.onLibvirt || !internal.isTrue()):
		one.name = c.reveal(named.Text)
	case internal.Kind == kindBool && internal.isTrue():
		one.name = "intnet"
	case internal.isTrue():
		one.name = c.reveal(internal.Text)
	default:
		one.name = c.reveal(hostOnly.Text)
	}
	// The two ends of one of vagrant-libvirt's tunnels name the same ports.
	if s.take("libvirt__tunnel_type").isTrue() {
		ports := []int{c.integer(s.take("libvirt__tunnel_port").value), c.integer(s.take("libvirt__tunnel_local_port").value)}
		one.name, one.isolated = fmt.Sprintf("link-%d-%d", slices.Min(ports), slices.Max(ports)), true
		s.take("libvirt__tunnel_ip", "libvirt__tunnel_local_ip")
	}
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
		n.set("mode", `"bridge"`)
		n.set("bridge", quoteLiteral(n.bridge))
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

func (c *converter) plugIn(one *nic) {
	m, n := one.machine, one.network
	if first := slices.Index(m.children("nic"), m.child("nic", n.label)); first >= 0 {
		if one.configure && one.address.IsValid() && first < maxNICs {
			addAddress(one, first+1).notef(one.at, "a machine has one nic on a network, so that nic gets this address too")
		} else {
			m.notef(one.at, "left out: a second interface on the network %s, since a machine can have one on each", n.label)
		}
		return
	}
	b := m.add("nic", n.label)
	b.note(one.notes...)
	ip := one.address.Addr()
	owner := n.nics[slices.IndexFunc(n.nics, func(other *nic) bool { return other == one || other.configure && other.address.Addr() == ip })]
	number := len(m.children("nic"))
	switch {
	case number > maxNICs:
		b.set("configure", "false")
		b.disable(notef(one.at, "switched off, since a machine can have %d nics", maxNICs))
	case !one.configure || n.byHand && !ip.IsValid():
		b.set("configure", "false")
	case n.byHand:
		b.set("configure", "false")
		addAddress(one, number)
	case !ip.IsValid() && n.bridge == "":
		b.notef(one.at, "devbox assigns this address, in place of DHCP; `configure = false` leaves it to the guest")
	case ip.IsValid() && owner != one:
		b.notef(one.at, "%s is also the address of %s, so devbox assigns another", ip, owner.machine.label)
	case ip.IsValid():
		b.set("ip", c.quote(one.written))
	}
}

// addAddress adds the step that gives a nic's address to the guest's interface of that number.
func addAddress(one *nic, number int) *block {
	step := one.machine.add("provision", "shell")
	step.set("run", `"always"`)
	step.set("inline", quoteLiteral(fmt.Sprintf("ip address replace %s dev eth%d", one.address, number)))
	return step
}
