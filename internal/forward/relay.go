package forward

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"devbox/internal/agent"
	"devbox/internal/guest"
	"devbox/internal/state"
)

// Relay listens for a machine's port blocks in the hypervisor's place. QEMU's own listener has a queue of one, takes
// only IPv4, and cannot reach the guest's loopback.
type Relay struct {
	// Carry is as in Ports. It is used for a server that listens only on the guest's loopback.
	Carry func(context.Context, *net.TCPConn, []netip.AddrPort) error
	// Look returns what the guest listens on. It is called by one goroutine at a time.
	Look func() ([]agent.Listener, error)

	open        []Listeners
	connections chan struct{}

	looking  sync.Mutex
	servers  map[int]server
	lookedAt time.Time
}

const (
	// lookLife is how long a server that has been seen is taken to be where it was.
	lookLife = time.Second
	// A connection to the hypervisor is tried again after this long at first, and at last.
	shortestWait, longestWait = 20 * time.Millisecond, 10 * time.Second
)

// Add listens on a block's Host. Behind is where the hypervisor forwards to the same port of the guest.
func (r *Relay) Add(ctx context.Context, block state.Port, behind netip.AddrPort) error {
	l, err := Listen(block.Bind, block.Host)
	if err != nil {
		return err
	}
	if r.open = append(r.open, l); r.connections == nil {
		r.connections = make(chan struct{}, mostConnections)
	}
	var turn sync.Mutex
	l.serve(ctx, r.connections, func(local *net.TCPConn) {
		if s, listens := r.serverOn(block.Guest); listens && s.onlyLoopback() {
			_ = r.Carry(ctx, local, s.addresses()) // the client sees its connection end
			return
		}
		turn.Lock()
		remote, err := dialShortQueue(behind)
		turn.Unlock()
		if err == nil {
			guest.Join(context.WithoutCancel(ctx), local, remote)
		}
	})
	return nil
}

// Close frees the ports. Connections through the hypervisor go on.
func (r *Relay) Close() {
	for _, l := range r.open {
		_ = l.Close()
	}
}

// serverOn shares one look among the connections that have come before it.
func (r *Relay) serverOn(port int) (s server, listens bool) {
	arrived := time.Now()
	r.looking.Lock()
	defer r.looking.Unlock()
	if s, listens = r.servers[port]; r.lookedAt.After(arrived) || listens && time.Since(r.lookedAt) < lookLife {
		return s, listens
	}
	r.lookedAt = time.Now()
	listeners, _ := r.Look() // a guest that cannot say is left to the hypervisor
	r.servers = serversOf(listeners)
	s, listens = r.servers[port]
	return s, listens
}

// dialShortQueue tries again sooner than the kernel would, which ignores a caller for a second if the queue is full.
func dialShortQueue(address netip.AddrPort) (net.Conn, error) {
	for wait := shortestWait; ; wait *= 2 {
		conn, err := net.DialTimeout("tcp4", address.String(), wait)
		if failure, ok := errors.AsType[net.Error](err); !ok || !failure.Timeout() || wait > longestWait {
			return conn, err
		}
	}
}
