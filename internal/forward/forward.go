// Package forward makes the TCP ports that a guest listens on appear on this computer's loopback.
package forward

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"devbox/internal/agent"
	"devbox/internal/guest"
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
	listener *net.TCPListener // nil if a port block does the work, or nothing can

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
		now, listens := servers[number]
		if listens && now.onlyLoopback() == f.server.onlyLoopback() {
			f.mu.Lock()
			f.server = now
			f.mu.Unlock()
			continue
		}
		f.close()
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
		f.close()
	}
	clear(p.open)
}

func (f *port) close() {
	if f.listener != nil {
		_ = f.listener.Close()
	}
}

func (p *Ports) add(ctx context.Context, s server, all map[int]server) *port {
	f := &port{server: s}
	declared := slices.DeleteFunc(p.Declared(), func(d state.Port) bool { return d.Protocol != "tcp" || d.Guest != s.port })
	err := p.listen(f, s.port)
	if err != nil && len(declared) > 0 && !s.onlyLoopback() {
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
	go p.serve(ctx, f)
	p.Task.Sayf("%s is at %s:%d%s", s, loopback, f.host, why)
	for _, d := range declared {
		if s.onlyLoopback() {
			p.Task.Warnf("%s", cannotReach(d))
		}
	}
	return f
}

var errReserved = errors.New("belongs to a port block")

func whyNot(err error) string {
	switch {
	case errors.Is(err, errReserved):
		return errReserved.Error()
	case errors.Is(err, fs.ErrPermission):
		return "is only for root"
	}
	return "is in use"
}

// listen takes any free port for zero.
func (p *Ports) listen(f *port, host int) error {
	if slices.Contains(p.Reserved, host) {
		return errReserved
	}
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(loopback, uint16(host))))
	if err == nil {
		f.listener, f.host = listener, int(listener.Addr().(*net.TCPAddr).AddrPort().Port())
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

func (p *Ports) serve(ctx context.Context, f *port) {
	for {
		local, err := f.listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) || err != nil && guest.Sleep(ctx, time.Second) != nil {
			return
		}
		if err != nil {
			continue // as when no file descriptor is free
		}
		p.connections <- struct{}{}
		go func() {
			defer func() { <-p.connections }()
			p.carry(ctx, f, local)
		}()
	}
}

// carry reports the first of a run of failures.
func (p *Ports) carry(ctx context.Context, f *port, local *net.TCPConn) {
	defer func() { _ = local.Close() }()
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
