package gateway

import (
	"context"
	"io"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"devbox/internal/egress"
)

const dialLimit = 30 * time.Second

// flow is a TCP connection, or the datagrams between two ports.
type flow struct {
	target egress.Target
	// inbound means that it has come through a port block.
	inbound bool
	ctx     context.Context
	end     context.CancelFunc
}

// address is what is dialled: the very one that was judged.
func (f *flow) address(protocol string) string {
	host := f.target.Address.String()
	if f.target.Kind == egress.Loopback {
		host = map[string]string{"tcp": "localhost", "udp": "127.0.0.1"}[protocol]
	}
	return net.JoinHostPort(host, strconv.Itoa(int(f.target.Port)))
}

// open counts a flow, or reports that there are too many. Ending it counts it out.
func (g *Gateway) open(ctx context.Context, f *flow) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.flows) >= mostFlows {
		return false
	}
	f.ctx, f.end = context.WithCancel(ctx)
	g.flows[f] = true
	context.AfterFunc(f.ctx, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.flows, f)
	})
	return true
}

func (g *Gateway) kindOf(address netip.Addr) egress.Kind {
	computer, err := g.Computer()
	if err != nil {
		return egress.Nowhere
	}
	return computer.KindOf(address)
}

// admit decides on a flow and logs that. It returns nil for one that is refused.
func (g *Gateway) admit(ctx context.Context, id stack.TransportEndpointID, protocol string) *flow {
	address, _ := netip.AddrFromSlice(id.LocalAddress.AsSlice())
	f := &flow{target: egress.Target{Address: address.Unmap(), Kind: g.kindOf(address), Port: id.LocalPort, Names: g.names.of(address)}}
	if f.target.Kind == egress.Nowhere || address == egress.NameServer {
		return nil
	}
	request := egress.Request{Host: f.target.Address.String(), Port: id.LocalPort, Protocol: protocol}
	if len(f.target.Names) > 0 {
		request.Host = f.target.Names[0]
	}
	switch {
	case !g.Settings().Policy.Allows(f.target):
		request.Entry = f.target.Entry()
	case !g.open(ctx, f):
		request.Reason = "the guest has " + strconv.Itoa(mostFlows) + " connections open"
	default:
		request.Allowed = true
	}
	if g.Log.Add(request); !request.Allowed {
		return nil
	}
	return f
}

func (g *Gateway) dial(f *flow, protocol string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(f.ctx, dialLimit)
	defer cancel()
	return g.Dial(ctx, protocol, f.address(protocol))
}

// connect answers the guest only once the other end has, so that a failure looks as it would with no fence.
func (g *Gateway) connect(ctx context.Context, request *tcp.ForwarderRequest) {
	const reset = true
	f := g.admit(ctx, request.ID(), "tcp")
	if f == nil {
		request.Complete(reset)
		return
	}
	defer f.end()
	outside, err := g.dial(f, "tcp")
	if err != nil {
		request.Complete(reset)
		return
	}
	defer func() { _ = outside.Close() }()
	var events waiter.Queue
	endpoint, failure := request.CreateEndpoint(&events)
	if request.Complete(failure != nil); failure != nil {
		return
	}
	endpoint.SocketOptions().SetKeepAlive(true) // a guest that reboots closes nothing
	_ = endpoint.SetSockOpt(new(tcpip.KeepaliveIdleOption(time.Minute)))
	closed, isClosed := waiter.NewChannelEntry(waiter.EventHUp)
	events.EventRegister(&closed)
	inside := gonet.NewTCPConn(&events, endpoint)
	context.AfterFunc(f.ctx, func() {
		endpoint.Abort()
		_ = outside.Close()
	})
	var both sync.WaitGroup
	both.Go(func() { carry(f, outside, inside) })
	both.Go(func() { carry(f, inside, outside) })
	both.Wait()
	select { // what the guest has yet to take counts too
	case <-isClosed:
	case <-f.ctx.Done():
	}
}

// carry copies one way. It passes a proper end on, and takes any other for the flow's.
func carry(f *flow, to, from net.Conn) {
	_, err := io.Copy(to, from)
	half, closesHalf := to.(interface{ CloseWrite() error })
	if err != nil || !closesHalf || half.CloseWrite() != nil {
		f.end()
	}
}
