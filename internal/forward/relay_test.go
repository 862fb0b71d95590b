package forward

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"devbox/internal/agent"
	"devbox/internal/state"
)

// likeQEMU has a queue of one, and is slow to take from it.
func likeQEMU(t *testing.T) netip.AddrPort {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = unix.Bind(fd, &unix.SockaddrInet4{Addr: loopback.As4()})
	}
	if err == nil {
		err = unix.Listen(fd, 1)
	}
	if err != nil {
		t.Fatal(err)
	}
	file := os.NewFile(uintptr(fd), "")
	defer func() { _ = file.Close() }()
	l, err := net.FileListener(file)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_, _ = fmt.Fprint(conn, "hypervisor")
			_ = conn.Close()
			time.Sleep(time.Millisecond)
		}
	}()
	return l.Addr().(*net.TCPAddr).AddrPort()
}

func TestARelayTakesABurstByTheWayThatReachesTheServer(t *testing.T) {
	for bound, want := range map[string]string{"0.0.0.0": "hypervisor", "": "hypervisor", "::1": "[[::1]:80]"} {
		r := &Relay{
			Carry: func(_ context.Context, conn *net.TCPConn, addresses []netip.AddrPort) error {
				_, err := fmt.Fprint(conn, addresses)
				return err
			},
			Look: func() ([]agent.Listener, error) {
				if bound == "" {
					return nil, agent.ErrEnded
				}
				return []agent.Listener{listener(bound, 80)}, nil
			},
		}
		block := state.Port{Bind: loopback, Host: freePort(t), Guest: 80}
		if err := r.Add(t.Context(), block, likeQEMU(t)); err != nil {
			t.Fatal(err)
		}
		var clients sync.WaitGroup
		for i := range 100 {
			clients.Go(func() {
				if got := answerAt(fmt.Sprint([]string{"127.0.0.1:", "[::1]:"}[i%2], block.Host)); got != want {
					t.Errorf("%q: got %q, want %q", bound, got, want)
				}
			})
		}
		clients.Wait()
		r.Close()
		hold(t, block.Host)
	}
}
