package gateway

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"

	"devbox/internal/egress"
	"devbox/internal/state"
)

const (
	// udpIdle ends a flow on which nothing has moved.
	udpIdle      = 30 * time.Second
	mostDatagram = 64 << 10
)

// takeDatagram gets the first of each flow. After false, the stack tells the guest that the port is unreachable.
func (g *Gateway) takeDatagram(ctx context.Context, id stack.TransportEndpointID, packet *stack.PacketBuffer) bool {
	if id.LocalAddress == tcpip.AddrFrom4(egress.NameServer.As4()) && id.LocalPort == dnsPort {
		return g.takeQuery(ctx, id, packet)
	}
	f := g.admit(ctx, id, "udp")
	if f == nil {
		return false
	}
	inside := g.acceptUDP(id, packet)
	if inside == nil {
		f.end()
		return false
	}
	context.AfterFunc(f.ctx, func() { _ = inside.Close() })
	go func() {
		defer f.end()
		outside, err := g.dial(f, "udp")
		if err != nil {
			return
		}
		context.AfterFunc(f.ctx, func() { _ = outside.Close() })
		idle := time.AfterFunc(udpIdle, f.end)
		go passDatagrams(f, idle, outside.Write, inside)
		passDatagrams(f, idle, inside.Write, outside)
	}()
	return true
}

// acceptUDP returns the guest's end of a flow, with its first datagram waiting; or nil.
func (g *Gateway) acceptUDP(id stack.TransportEndpointID, packet *stack.PacketBuffer) (conn net.Conn) {
	udp.NewForwarder(g.stack, func(request *udp.ForwarderRequest) {
		var events waiter.Queue
		if endpoint, err := request.CreateEndpoint(&events); err == nil {
			conn = gonet.NewUDPConn(&events, endpoint)
		}
	}).HandlePacket(id, packet)
	return conn
}

func passDatagrams(f *flow, idle *time.Timer, write func([]byte) (int, error), from net.Conn) {
	defer f.end()
	datagram := make([]byte, mostDatagram)
	for {
		n, err := from.Read(datagram)
		if err != nil {
			return
		}
		idle.Reset(udpIdle)
		_, _ = write(datagram[:n]) // any datagram may be lost
	}
}

// keepPorts makes these the port blocks that it listens for. One that is busy is tried again at the next call.
func (g *Gateway) keepPorts(ctx context.Context, open map[state.Port]net.PacketConn, wanted []state.Port) {
	for port, listener := range open {
		if !slices.Contains(wanted, port) {
			_ = listener.Close()
			delete(open, port)
		}
	}
	for _, port := range wanted {
		if open[port] != nil {
			continue
		}
		if listener, err := net.ListenPacket("udp4", netip.AddrPortFrom(port.Bind, uint16(port.Host)).String()); err == nil {
			open[port] = listener
			go g.servePort(ctx, listener, uint16(port.Guest))
		}
	}
}

// inboundFlow is one client of a port block.
type inboundFlow struct {
	flow
	guest *gonet.UDPConn
	idle  *time.Timer
}

func (g *Gateway) servePort(ctx context.Context, listener net.PacketConn, guestPort uint16) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	server := net.UDPAddrFromAddrPort(netip.AddrPortFrom(egress.GuestAddress, guestPort))
	clients, datagram := map[string]*inboundFlow{}, make([]byte, mostDatagram)
	for {
		n, client, err := listener.ReadFrom(datagram)
		if err != nil {
			return
		}
		f := clients[client.String()]
		if f == nil || f.ctx.Err() != nil {
			maps.DeleteFunc(clients, func(_ string, old *inboundFlow) bool { return old.ctx.Err() != nil })
			if f = g.openInbound(ctx); f == nil {
				continue
			}
			clients[client.String()] = f
			go passDatagrams(&f.flow, f.idle, func(answer []byte) (int, error) { return listener.WriteTo(answer, client) }, f.guest)
		}
		f.idle.Reset(udpIdle)
		_, _ = f.guest.WriteTo(datagram[:n], server) // any datagram may be lost
	}
}

// openInbound returns nil if there are too many flows. The flow takes an answer from any of the guest's addresses,
// since a server that listens on all of them answers from that of the gateway's interface.
func (g *Gateway) openInbound(ctx context.Context) *inboundFlow {
	f := &inboundFlow{flow: flow{inbound: true}}
	if !g.open(ctx, &f.flow) {
		return nil
	}
	from := &tcpip.FullAddress{NIC: nic, Addr: tcpip.AddrFrom4(egress.HostAddress.As4())}
	conn, err := gonet.DialUDP(g.stack, from, nil, header.IPv4ProtocolNumber)
	if err != nil {
		f.end()
		return nil
	}
	context.AfterFunc(f.ctx, func() { _ = conn.Close() })
	f.guest, f.idle = conn, time.AfterFunc(udpIdle, f.end)
	return f
}
