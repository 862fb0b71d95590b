package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"devbox/internal/egress"
	"devbox/internal/state"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is a guest that is only a network stack. Whatever its gateway dials leads to an echo server on loopback.
type rig struct {
	Resolver
	t       *testing.T
	guest   *stack.Stack
	wire    net.Conn
	policy  atomic.Pointer[egress.Policy]
	ports   atomic.Pointer[[]state.Port]
	logPath string
	// left has all that has left the gateway: names and addresses.
	left sync.Map
}

func (r *rig) LookupNetIP(_ context.Context, _, host string) ([]netip.Addr, error) {
	r.left.Store(host, true)
	if host == "rebound.example.org." {
		return []netip.Addr{netip.MustParseAddr("192.168.1.9")}, nil
	}
	return []netip.Addr{netip.MustParseAddr("192.168.1.9"), netip.MustParseAddr("203.0.113.1")}, nil
}

func (r *rig) allow(entries ...string) { r.policy.Store(new(egress.NewPolicy(entries))) }

func newRig(t *testing.T, entries ...string) *rig {
	r := &rig{t: t, logPath: t.TempDir() + "/log"}
	r.allow(entries...)
	r.ports.Store(new([]state.Port))
	echo := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		for conn, err := echo.Accept(); err == nil; conn, err = echo.Accept() {
			go func() { _, _ = io.Copy(conn, conn); _ = conn.Close() }()
		}
	}()
	g := Gateway{
		Settings: func() Settings { return Settings{*r.policy.Load(), *r.ports.Load()} }, Resolver: r, Log: egress.OpenLog(r.logPath),
		Computer: func() (egress.Computer, error) { return nil, nil },
		Dial: func(_ context.Context, _, address string) (net.Conn, error) {
			r.left.Store(address, true)
			return net.Dial("tcp", echo.Addr().String())
		},
	}
	var theirs net.Conn
	r.wire, theirs = net.Pipe()
	served := make(chan error)
	go func() { served <- g.Serve(t.Context(), theirs) }()
	t.Cleanup(func() { _, _ = <-served, echo.Close() })

	r.guest = stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})
	link := channel.New(1024, egress.MTU, "")
	own := tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: tcpip.AddrFrom4([4]byte{10, 0, 2, 16}).WithPrefix()}
	if r.guest.CreateNIC(nic, link) != nil || r.guest.AddProtocolAddress(nic, own, stack.AddressProperties{}) != nil {
		t.Fatal("the guest has no interface")
	}
	r.guest.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: nic}})
	go sendFrames(t.Context(), link, r.wire)
	go func() { _ = receiveFrames(r.wire, link) }()
	return r
}

func fullAddress(text string) tcpip.FullAddress {
	address := netip.MustParseAddrPort(text)
	return tcpip.FullAddress{Addr: tcpip.AddrFrom4(address.Addr().As4()), Port: address.Port()}
}

func (r *rig) dial(address string) (*gonet.TCPConn, error) {
	return gonet.DialContextTCP(r.t.Context(), r.guest, fullAddress(address), ipv4.ProtocolNumber)
}

func (r *rig) lookUp(name string) string {
	resolver := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return gonet.DialUDP(r.guest, nil, new(fullAddress("10.0.2.3:53")), ipv4.ProtocolNumber)
	}}
	addresses, _ := resolver.LookupHost(r.t.Context(), name+".")
	return strings.Join(addresses, " ")
}

func (r *rig) wantRefused(address string) {
	r.t.Helper()
	if _, err := r.dial(address); err == nil || !strings.Contains(err.Error(), "refused") {
		r.t.Errorf("%s: got %v", address, err)
	}
}

func (r *rig) awaitLog(has func(egress.Request) bool) {
	r.t.Helper()
	for start := time.Now(); !slices.ContainsFunc(must(egress.ReadLog(r.logPath)), has); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			r.t.Fatalf("the log has %+v", must(egress.ReadLog(r.logPath)))
		}
	}
}

func TestOnlyAllowedNamesAndTheirPublicAddressesLeave(t *testing.T) {
	r := newRig(t, "*.example.org:443")
	r.wantRefused("203.0.113.1:443")
	for name, want := range map[string]string{"A.example.org": "203.0.113.1", "rebound.example.org": "", "secret.example.com": ""} {
		if got := r.lookUp(name); got != want {
			t.Errorf("%s is at %q, want %q", name, got, want)
		}
	}
	for _, address := range []string{"203.0.113.1:22", "192.168.1.9:443", "10.0.2.2:443", "10.0.2.3:53"} {
		r.wantRefused(address)
	}
	conn, data := must(r.dial("203.0.113.1:443")), bytes.Repeat([]byte("data"), 1<<20)
	go func() {
		must(conn.Write(data))
		_ = conn.CloseWrite()
	}()
	if back := must(io.ReadAll(conn)); !bytes.Equal(back, data) {
		t.Errorf("%d of %d bytes came back", len(back), len(data))
	}
	for what := range r.left.Range {
		if !slices.Contains([]string{"a.example.org.", "rebound.example.org.", "203.0.113.1:443"}, fmt.Sprint(what)) {
			t.Errorf("%s has left", what)
		}
	}
	for _, entry := range []string{"secret.example.com", "192.168.1.9", "a.example.org:22", "localhost:443"} {
		r.awaitLog(func(request egress.Request) bool { return request.Entry == entry && !request.Allowed })
	}
}

func TestAChangedPolicyEndsWhatItNoLongerAllows(t *testing.T) {
	r := newRig(t, "10.1.0.0/16")
	stays, goes := must(r.dial("10.1.0.1:1")), must(r.dial("10.1.0.2:1"))
	r.allow("10.1.0.1")
	r.wantRefused("10.1.0.2:1")
	if _, err := goes.Read(make([]byte, 1)); err == nil {
		t.Error("it goes on")
	}
	must(stays.Write([]byte("x")))
	must(stays.Read(make([]byte, 1)))
}

func TestConnectionsHaveALimitAndAreCountedOut(t *testing.T) {
	r := newRig(t, "*")
	var open []*gonet.TCPConn
	for range mostFlows {
		open = append(open, must(r.dial("203.0.113.1:1")))
	}
	r.wantRefused("203.0.113.1:1")
	r.awaitLog(func(request egress.Request) bool { return strings.Contains(request.Reason, "512 connections") })
	for _, conn := range open {
		_ = conn.Close()
	}
	for start, again := time.Now(), 0; again < 2*mostFlows; {
		if conn, err := r.dial("203.0.113.1:1"); err == nil {
			again++
			_ = conn.Close()
		} else if time.Since(start) > time.Minute {
			t.Fatalf("after %d: %v", again, err)
		}
	}
}

func TestAUDPPortIsAnsweredFromEitherAddressOfTheGuest(t *testing.T) {
	r := newRig(t)
	first := tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: tcpip.AddrFrom4(egress.GuestAddress.As4()).WithPrefix()}
	if err := r.guest.AddProtocolAddress(nic, first, stack.AddressProperties{}); err != nil {
		t.Fatal(err)
	}
	server := must(gonet.DialUDP(r.guest, new(fullAddress("10.0.2.15:7000")), nil, ipv4.ProtocolNumber))
	other := must(gonet.DialUDP(r.guest, new(fullAddress("10.0.2.16:7000")), nil, ipv4.ProtocolNumber))
	go func() {
		for _, from, err := server.ReadFrom(make([]byte, 9)); err == nil; _, from, err = server.ReadFrom(make([]byte, 9)) {
			_, _ = other.WriteTo([]byte("answer"), from)
		}
	}()
	free := must(net.ListenPacket("udp4", "127.0.0.1:0"))
	address := netip.MustParseAddrPort(free.LocalAddr().String())
	_ = free.Close()
	r.ports.Store(&[]state.Port{{Bind: address.Addr(), Host: int(address.Port()), Guest: 7000}})
	client := must(net.Dial("udp4", address.String()))
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(10 * time.Millisecond) {
		_, _ = client.Write([]byte("question"))
		_ = client.SetReadDeadline(time.Now().Add(time.Second))
		if _, err := client.Read(make([]byte, 9)); err == nil {
			return
		}
	}
	t.Error("no answer has come")
}

func TestNamesHaveALimit(t *testing.T) {
	var table nameTable
	address := netip.MustParseAddr("203.0.113.1")
	for i := range mostNames + 10 {
		table.add(namePair{fmt.Sprint(i), address})
	}
	if names := table.of(address); len(names) != mostNames || names[0] != fmt.Sprint(mostNames+9) {
		t.Errorf("it has %d, and first %s", len(names), names[0])
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(append([]byte("\x00\x00\x00\x36destinsource\x08\x00\x45\x00\x00\x28\x00\x00\x00\x00\x40\x06"), make([]byte, 30)...))
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Add([]byte("\x00\x00\x00\x01x"))
	f.Fuzz(func(t *testing.T, frames []byte) {
		r := newRig(t)
		if _, err := r.wire.Write(frames); err != nil && !errors.Is(err, io.ErrClosedPipe) {
			t.Error(err)
		}
		for what := range r.left.Range {
			t.Errorf("%s has left", what)
		}
	})
}
