// Package gateway is a fenced guest's only way out. It takes the frames of one interface, ends their TCP and UDP in a
// network stack of its own, and dials what the policy allows. All that a guest can make it hold has a limit.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"devbox/internal/egress"
	"devbox/internal/state"
)

const (
	// mostFlows bounds the open TCP connections and UDP flows together.
	mostFlows = 512
	// flowBuffer is the most that a connection holds each way.
	flowBuffer = 256 << 10
	// reviewEvery is how soon a changed policy ends the flows that it no longer allows.
	reviewEvery = 200 * time.Millisecond

	nic = 1
)

// Settings are what may change while a gateway runs.
type Settings struct {
	Policy egress.Policy
	// Ports are the UDP port blocks, whose answers QEMU would drop.
	Ports []state.Port
}

// Resolver looks names up for the guest. A *net.Resolver is one.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
	LookupTXT(ctx context.Context, name string) ([]string, error)
	LookupMX(ctx context.Context, name string) ([]*net.MX, error)
	LookupSRV(ctx context.Context, service, proto, name string) (string, []*net.SRV, error)
}

// Gateway serves one guest, once.
type Gateway struct {
	// Settings is asked before each decision.
	Settings func() Settings
	Computer func() (egress.Computer, error)
	Resolver Resolver
	Dial     func(ctx context.Context, network, address string) (net.Conn, error)
	Log      *egress.Log

	stack   *stack.Stack
	names   nameTable
	lookups chan struct{}

	mu    sync.Mutex
	flows map[*flow]bool
}

// Serve returns when the wire or ctx ends.
func (g *Gateway) Serve(ctx context.Context, wire io.ReadWriteCloser) error {
	ctx, end := context.WithCancel(ctx)
	defer end()
	context.AfterFunc(ctx, func() { _ = wire.Close() })
	g.flows, g.lookups = map[*flow]bool{}, make(chan struct{}, mostLookups)
	link := channel.New(1024, egress.MTU, "")
	if err := g.makeStack(ctx, link); err != nil {
		return errors.New(err.String())
	}
	defer g.stack.Close()
	var parts sync.WaitGroup
	parts.Go(func() { g.Log.Keep(ctx) })
	parts.Go(func() { g.followSettings(ctx) })
	parts.Go(func() { sendFrames(ctx, link, wire) })
	err := receiveFrames(wire, link)
	end()
	parts.Wait()
	return err
}

func (g *Gateway) makeStack(ctx context.Context, link stack.LinkEndpoint) tcpip.Error {
	g.stack = stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, ipv6.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})
	g.stack.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: nic}, {Destination: header.IPv6EmptySubnet, NIC: nic}})
	connections := tcp.NewForwarder(g.stack, flowBuffer, mostFlows, func(r *tcp.ForwarderRequest) { g.connect(ctx, r) })
	g.stack.SetTransportProtocolHandler(tcp.ProtocolNumber, connections.HandlePacket)
	g.stack.SetTransportProtocolHandler(udp.ProtocolNumber, func(id stack.TransportEndpointID, packet *stack.PacketBuffer) bool {
		return g.takeDatagram(ctx, id, packet)
	})
	option := func(o tcpip.SettableTransportProtocolOption) tcpip.Error {
		return g.stack.SetTransportProtocolOption(tcp.ProtocolNumber, o)
	}
	return cmp.Or(
		option(&tcpip.TCPReceiveBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: flowBuffer, Max: flowBuffer}),
		option(&tcpip.TCPSendBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: flowBuffer, Max: flowBuffer}),
		option(new(tcpip.TCPSACKEnabled(true))),
		option(new(tcpip.TCPTimeWaitTimeoutOption(0))), // a closed connection no longer counts against the limit
		g.stack.CreateNIC(nic, link),
		// It answers for every address.
		g.stack.SetPromiscuousMode(nic, true), g.stack.SetSpoofing(nic, true))
}

func (g *Gateway) followSettings(ctx context.Context) {
	ports := map[state.Port]net.PacketConn{}
	for {
		settings := g.Settings()
		g.keepPorts(ctx, ports, settings.Ports)
		g.mu.Lock()
		for f := range g.flows {
			if !f.inbound && !settings.Policy.Allows(f.target) {
				f.end()
			}
		}
		g.mu.Unlock()
		select {
		case <-ctx.Done():
			g.keepPorts(ctx, ports, nil)
			return
		case <-time.After(reviewEvery):
		}
	}
}
