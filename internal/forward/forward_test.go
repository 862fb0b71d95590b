package forward

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"devbox/internal/agent"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// rig is Ports to a guest whose every server answers with the addresses at which it was tried.
type rig struct {
	*Ports
	t    *testing.T
	said strings.Builder
}

func newRig(t *testing.T, declared ...state.Port) *rig {
	r := &rig{t: t}
	r.Ports = &Ports{
		Task:     ui.New(nil, io.Discard, &r.said).Task("web"),
		Declared: func() []state.Port { return append([]state.Port{}, declared...) },
		Carry: func(_ context.Context, conn *net.TCPConn, addresses []netip.AddrPort) error {
			_, err := fmt.Fprint(conn, addresses)
			return err
		},
	}
	t.Cleanup(r.Close)
	return r
}

func listener(address string, port int) agent.Listener {
	return agent.Listener{Address: netip.AddrPortFrom(netip.MustParseAddr(address), uint16(port)), User: firstPerson, Program: "node"}
}

// update requires all that is said to match a pattern.
func (r *rig) update(pattern string, listeners ...agent.Listener) {
	r.t.Helper()
	r.said.Reset()
	r.Update(r.t.Context(), listeners)
	if !regexp.MustCompile(`(?s)\A` + pattern + `\z`).MatchString(r.said.String()) {
		r.t.Fatalf("no match for %#q in:\n%s", pattern, &r.said)
	}
}

func (r *rig) wantAnswer(port int, want string) {
	r.t.Helper()
	if got := answerAt(fmt.Sprint("127.0.0.1:", port)); got != want {
		r.t.Errorf("port %d answered %q, want %q", port, got, want)
	}
}

func answerAt(address string) string {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = conn.Close() }()
	answer, _ := io.ReadAll(conn)
	return string(answer)
}

// hold takes a port of this computer, or any for zero.
func hold(t *testing.T, port int) (held int, free func()) {
	t.Helper()
	l, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		t.Fatal(err)
	}
	free = func() { _ = l.Close() }
	t.Cleanup(free)
	return l.Addr().(*net.TCPAddr).Port, free
}

func freePort(t *testing.T) int {
	port, free := hold(t, 0)
	free()
	return port
}

func TestAPortComesAndGoesWithItsServer(t *testing.T) {
	r, port := newRig(t), freePort(t)
	r.update(fmt.Sprintf(`web  port %d \(node\) is at 127.0.0.1:%[1]d\n`, port), listener("::1", port))
	r.wantAnswer(port, fmt.Sprintf("[[::1]:%d]", port))
	r.update(``, listener("::1", port), listener("127.0.0.1", port))
	r.wantAnswer(port, fmt.Sprintf("[127.0.0.1:%d [::1]:%[1]d]", port))
	r.update(`web  port \d+ \(node\) has closed\n`)
	hold(t, port)
}

func TestAServerIsTriedWhereItListens(t *testing.T) {
	for bound, want := range map[string]string{
		"0.0.0.0": "[127.0.0.1:80]", "::": "[[::1]:80 127.0.0.1:80]", "10.66.1.9": "[10.66.1.9:80]", "127.0.0.2": "[127.0.0.2:80]",
	} {
		if got := fmt.Sprint(serversOf([]agent.Listener{listener(bound, 80)})[80].addresses()); got != want {
			t.Errorf("%s: got %s, want %s", bound, got, want)
		}
	}
}

func TestABusyOrReservedPortMovesAndComesBack(t *testing.T) {
	r := newRig(t)
	port, free := hold(t, 0)
	r.update(`web  port \d+ \(node\) is at 127.0.0.1:\d+, since \d+ is in use\n`, listener("0.0.0.0", port))
	r.wantAnswer(r.open[port].host, fmt.Sprintf("[127.0.0.1:%d]", port))
	free()
	r.update(`.*closed\n`)
	r.update(fmt.Sprintf(`.* is at 127.0.0.1:%d\n`, port), listener("0.0.0.0", port))
	r.Close()
	r.Reserved = []int{port}
	r.update(`.*, since \d+ belongs to a port block\n`, listener("0.0.0.0", port))
	hold(t, port)
}

func TestAPortBlockIsNamedInsteadOfAnotherNumber(t *testing.T) {
	port, _ := hold(t, 0)
	declared := state.Port{Name: "http", Protocol: "tcp", Bind: loopback, Guest: port, Host: port}
	r := newRig(t, declared)
	r.update(fmt.Sprintf(`web  port %d \(node\) is at 127.0.0.1:%[1]d, through port "http"\n`, port), listener("0.0.0.0", port))
}

func TestAPortAnswersOnBothLoopbacks(t *testing.T) {
	r, port := newRig(t), freePort(t)
	held, err := net.Listen("tcp6", fmt.Sprint("[::1]:", port))
	if err != nil {
		t.Fatal(err)
	}
	r.update(`.*, since \d+ is in use\n`, listener("0.0.0.0", port))
	_ = held.Close()
	r.update(`.*closed\n`)
	r.update(fmt.Sprintf(`.* is at 127.0.0.1:%d\n`, port), listener("0.0.0.0", port))
	if got, want := answerAt(fmt.Sprint("[::1]:", port)), fmt.Sprintf("[127.0.0.1:%d]", port); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAGuestGetsNoPrivilegedPort(t *testing.T) {
	newRig(t).update(`.* is at 127.0.0.1:\d+, since 873 is only for root\n`, listener("0.0.0.0", 873))
}

func TestSystemServicesAreLeftOut(t *testing.T) {
	for _, c := range []struct {
		port, user int
		program    string
		system     bool
	}{
		{22, 0, "", true}, {2222, 0, "sshd", true}, {6010, 1000, "sshd", true}, {53, 998, "systemd-resolve", true}, {25, 0, "exim4", true},
		{40001, 0, "containerd", true}, {80, 0, "nginx", false}, {5432, 105, "postgres", false}, {8080, 0, "docker-proxy", false}, {25, 1000, "mailpit", false},
	} {
		l := listener("127.0.0.1", c.port)
		l.User, l.Program = c.user, c.program
		if got := len(serversOf([]agent.Listener{l})) == 0; got != c.system {
			t.Errorf("%+v: left out: %v", c, got)
		}
	}
}

func TestAGuestGetsOnlySoManyPorts(t *testing.T) {
	r := newRig(t)
	var many []agent.Listener
	for range 2 * mostPorts {
		many = append(many, listener("0.0.0.0", freePort(t)))
	}
	r.update(`.*more than 100 ports[^\n]*\n`, many...)
	r.update(``, many...)
	if len(r.open) != mostPorts {
		t.Errorf("%d ports are open", len(r.open))
	}
}
