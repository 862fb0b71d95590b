package forward

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"devbox/internal/agent"
)

// server is all of a guest's listeners on one port.
type server struct {
	port    int
	program string
	bound   []netip.Addr
}

// systemPrograms come with a distribution or a container engine. The kernel cuts a name to 15 characters.
// sshd also listens for `ssh -R`, and a forward of that could lead back to itself.
var systemPrograms = []string{
	"sshd", "sshd-session", "dropbear", "systemd-resolve", "rpcbind", "rpc.statd", "rpc.mountd", "cupsd", "containerd",
}

// systemPorts are SSH, mail, DNS, RPC, printing, NFS and LLMNR. They are left out if a system account holds them.
var systemPorts = []uint16{22, 25, 53, 111, 631, 2049, 5355}

const firstPerson = 1000

func isSystem(l agent.Listener) bool {
	return slices.Contains(systemPrograms, l.Program) || l.User < firstPerson && slices.Contains(systemPorts, l.Address.Port())
}

// serversOf leaves out the guest's system services.
func serversOf(listeners []agent.Listener) map[int]server {
	servers := map[int]server{}
	for _, l := range listeners {
		if !isSystem(l) {
			number := int(l.Address.Port())
			s := servers[number]
			servers[number] = server{number, cmp.Or(s.program, l.Program), append(s.bound, l.Address.Addr())}
		}
	}
	return servers
}

func (s server) String() string {
	if s.program == "" {
		return fmt.Sprintf("port %d", s.port)
	}
	return fmt.Sprintf("port %d (%s)", s.port, s.program)
}

func (s server) onlyLoopback() bool {
	return !slices.ContainsFunc(s.bound, func(a netip.Addr) bool { return !a.IsLoopback() })
}

// mostAddresses bounds the attempts for one connection.
const mostAddresses = 4

// addresses are where to try the server from inside the guest, IPv4 first.
func (s server) addresses() (addresses []netip.AddrPort) {
	add := func(address netip.Addr) {
		if full := netip.AddrPortFrom(address, uint16(s.port)); !slices.Contains(addresses, full) && len(addresses) < mostAddresses {
			addresses = append(addresses, full)
		}
	}
	for _, address := range slices.SortedFunc(slices.Values(s.bound), netip.Addr.Compare) {
		switch address {
		case netip.IPv4Unspecified():
			add(loopback)
		case netip.IPv6Unspecified():
			add(netip.IPv6Loopback())
			add(loopback) // the socket may take both, in a guest that has IPv6 switched off
		default:
			add(address)
		}
	}
	return addresses
}
