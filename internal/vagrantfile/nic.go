package vagrantfile

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/lazy"
)

// nic is one private_network or public_network.
type nic struct {
	machine *machine
	at      Place
	name    string       // of its network, if the Vagrantfile has one
	bridge  string       // of a public network
	address netip.Prefix // not valid: it has no fixed address
	written string       // the address as the Vagrantfile has it
	mac     string
	adapter int    // VirtualBox's number for it
	device  string // the guest's name for it
	// guessed means that the Vagrantfile names no bridge of Linux.
	guessed   bool
	dhcp      bool
	configure bool
	isolated  bool
	notes     []Note
	network   *network
}

// networkCalls returns the machine's vm.network calls of some types, those with one id merged.
func (c *converter) networkCalls(m *machine, types ...string) (calls []call, options []*settings) {
	var ids []string
	for _, one := range m.calls("vm.network", "vm.forward_port") {
		one = upgradeNetwork(one)
		if !slices.Contains(types, one.arg(0).word()) {
			continue
		}
		s, peek := one.settings(), one.settings()
		id := peek.take("id").Text
		if id == "" && one.arg(0).word() == forwardedPort {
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
	case one.arg(0).word() == "hostonly":
		return rewrite("private_network", "", "ip")
	case one.arg(0).word() == "bridged":
		return rewrite("public_network")
	}
	return one
}

var bridgeName = lazy.Regexp(`^(br|virbr|vmbr|bridge)[\w.-]*$`)

func (c *converter) nicsOf(m *machine) []*nic {
	for _, one := range m.calls("vm.network") {
		if kind := upgradeNetwork(one).arg(0).word(); !slices.Contains([]string{"private_network", "public_network", forwardedPort}, kind) {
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
		} else if ip.word() != "" && ip.word() != "dhcp" {
			m.notef(one.at, "left out: the network with %s, which is not an IPv4 address", ip)
			continue
		}
		one.dhcp = s.take("type").word() == "dhcp"
		if one.dhcp {
			one.address = netip.Prefix{} // it only told VirtualBox which range to serve
		}
		if calls[i].arg(0).word() == "public_network" {
			c.readBridge(one, s)
		} else {
			c.readNetworkName(one, s)
		}
		one.adapter = c.integer(s.take("adapter").value)
		s.takeUsual("id", "nic_type=virtio", "libvirt__dhcp_enabled=false", "libvirt__model_type=virtio", "mode=bridge")
		one.readMAC(s.take("mac", "libvirt__mac"))
		one.notes = append(one.notes, s.rest("the network's ")...)
		nics = append(nics, one)
	}
	return inAdapterOrder(nics)
}

// bareMAC is how VirtualBox writes one.
var bareMAC = lazy.Regexp(`^(\w\w)(\w\w)(\w\w)(\w\w)(\w\w)(\w\w)$`)

func (one *nic) readMAC(given setting) {
	if given.word() == "" || given.word() == "auto" {
		return
	}
	var err error
	if one.mac, err = devfile.ParseMAC(bareMAC().ReplaceAllString(given.word(), "$1:$2:$3:$4:$5:$6")); err != nil {
		one.notes = append(one.notes, notef(one.at, "left out: %s, which %v", given, err))
	}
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
	one.bridge, one.guessed = "br0", true
}

func (c *converter) readNetworkName(one *nic, s *settings) {
	internal := s.take("virtualbox__intnet")
	named := s.take("libvirt__network_name", "network_name")
	hostOnly := s.take("name", "virtualbox__name")
	mode := s.take("libvirt__forward_mode").word()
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
