// Package forward makes a guest's TCP ports appear on this computer: those that it listens on, and those of port blocks.
package forward

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"

	"devbox/internal/agent"
	"devbox/internal/state"
	"devbox/internal/ui"
)

const (
	// mostPorts and mostConnections keep one guest from using up this computer's sockets.
	mostPorts       = 100
	mostConnections = 1000

	// A port that is not free moves by a round number, so that it is easy to recognize and clear of its neighbours.
	firstUnprivileged = 1024
	privilegedStep    = 8000
	busyStep          = 10000
	lastPort          = 65535
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Ports is the forwards to one guest, over one connection to it.
type Ports struct {
	Task *ui.Task
	// Carry joins a connection to the first of the guest's addresses that answers.
	Carry func(context.Context, *net.TCPConn, []netip.AddrPort) error
	// Declared returns the machine's port blocks that listen on this computer, each with its Host.
	Declared func() []state.Port
	// Reserved holds the ports of this computer that port blocks need, whether or not their machines run.
	Reserved []int

	mu          sync.Mutex    // guards open
	open        map[int]*port // by the guest's number
	connections chan struct{}
	saidFull    bool
}

// port is one server's place on this computer.
type port struct {
	host     int
	listener Listeners // nil if a port block does the work, or nothing can

	mu     sync.Mutex
	server server
	failed bool
}

// Update opens and closes forwards to match the guest's listeners. Their connections last until ctx ends.
func (p *Ports) Update(ctx context.Context, listeners []agent.Listener) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open == nil {
		p.open, p.connections = map[int]*port{}, make(chan struct{}, mostConnections)
	}
	servers := serversOf(listeners)
	for _, number := range slices.Sorted(maps.Keys(p.open)) {
		f := p.open[number]
		if now, listens := servers[number]; listens {
			f.mu.Lock()
			f.server = now
			f.mu.Unlock()
			continue
		}
		_ = f.listener.Close()
		delete(p.open, number)
		p.Task.Sayf("%s has closed", f.server)
	}
	for _, number := range slices.Sorted(maps.Keys(servers)) {
		if p.open[number] != nil {
			continue
		}
		if len(p.open) >= mostPorts {
			if !p.saidFull {
				p.Task.Warnf("the guest listens on more than %d ports; the rest are not forwarded", mostPorts)
			}
			p.saidFull = true
			return
		}
		p.open[number] = p.add(ctx, servers[number], servers)
	}
}

// Forward is a port of this computer's loopback that leads to one of the guest's.
type Forward struct{ Guest, Host int }

// List returns those that are open, in the order of the guest's ports.
func (p *Ports) List() (forwards []Forward) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, number := range slices.Sorted(maps.Keys(p.open)) {
		if f := p.open[number]; f.listener != nil {
			forwards = append(forwards, Forward{number, f.host})
		}
	}
	return forwards
}

// Close frees the ports.
func (p *Ports) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range p.open {
		_ = f.listener.Close()
	}
	clear(p.open)
}

func (p *Ports) add(ctx context.Context, s server, all map[int]server) *port {
	f := &port{server: s}
	declared := slices.DeleteFunc(p.Declared(), func(d state.Port) bool { return d.Protocol != "tcp" || d.Guest != s.port })
	err := p.listen(f, s.port)
	if err != nil && len(declared) > 0 {
		p.Task.Sayf("%s is at %s, through port %q", s, netip.AddrPortFrom(declared[0].Bind, uint16(declared[0].Host)), declared[0].Name)
		return f
	}
	var why string
	if err != nil {
		why = fmt.Sprintf(", since %d %s", s.port, whyNot(err))
		err = p.listenElsewhere(f, all)
	}
	if err != nil {
		p.Task.Warnf("%s cannot be forwarded: %v", s, err)
		return f
	}
	f.listener.serve(ctx, p.connections, func(local *net.TCPConn) { p.carry(ctx, f, local) })
	p.Task.Sayf("%s is at %s:%d%s", s, loopback, f.host, why)
	return f
}

var (
	errReserved = errors.New("belongs to a port block")
	// errPrivileged holds for root too, or a guest could pass for one of this computer's own services.
	errPrivileged = errors.New("is only for root")
)

func whyNot(err error) string {
	if errors.Is(err, errReserved) || errors.Is(err, errPrivileged) {
		return err.Error()
	}
	return "is in use"
}

// listen takes any free port for zero.
func (p *Ports) listen(f *port, host int) (err error) {
	switch {
	case slices.Contains(p.Reserved, host):
		return errReserved
	case host > 0 && host < firstUnprivileged:
		return errPrivileged
	}
	if f.listener, err = Listen(loopback, host); err == nil {
		f.host = f.listener.port()
	}
	return err
}

// listenElsewhere leaves the guest's other servers their own numbers.
func (p *Ports) listenElsewhere(f *port, all map[int]server) error {
	first := f.server.port + busyStep
	if f.server.port < firstUnprivileged {
		first = f.server.port + privilegedStep
	}
	for host := first; host <= lastPort; host += busyStep {
		if _, wanted := all[host]; !wanted && p.listen(f, host) == nil {
			return nil
		}
	}
	return p.listen(f, 0)
}

// carry reports the first of a run of failures.
func (p *Ports) carry(ctx context.Context, f *port, local *net.TCPConn) {
	f.mu.Lock()
	s := f.server
	f.mu.Unlock()
	err := p.Carry(ctx, local, s.addresses())
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil && !f.failed && ctx.Err() == nil {
		p.Task.Warnf("a connection to %s failed: %s", s, ui.LastLines(fmt.Sprintf("%.300v", err), 1))
	}
	f.failed = err != nil
}
