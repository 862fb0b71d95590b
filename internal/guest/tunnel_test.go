package guest

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"devbox/internal/state"
)

// serveTCP answers on a loopback port of its own until the test ends.
func serveTCP(t *testing.T, answer func(*net.TCPConn)) netip.AddrPort {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.AcceptTCP(); err == nil; conn, err = listener.AcceptTCP() {
			go func() {
				answer(conn)
				_ = conn.Close()
			}()
		}
	}()
	return listener.Addr().(*net.TCPAddr).AddrPort()
}

func TestATunnelCarriesAllBytesAfterAHalfClose(t *testing.T) {
	for name, setting := range map[string]string{"sshd": "", "the agent": "AllowTcpForwarding no", "OpenSSH's client": onlyOpenSSH} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := startSSHD(t, "sh", setting)
			shared := master{g.target, filepath.Join(os.TempDir(), state.NewID()), filepath.Join(g.Home, "lock")}
			defer shared.Close(t.Context())
			// With no sudo and no user's name, the agent goes into the server's own home.
			g.write("bin/sudo", "#!/bin/sh\nexit 1")
			tunnel := Tunnel{g.login(), "", shared}
			must(t, withAgent(t.Context(), tunnel.Conn, "", func() error { return agentScript("").run(t.Context(), tunnel.Conn, false, "") }))
			server := serveTCP(t, func(conn *net.TCPConn) {
				request, _ := io.ReadAll(conn)
				_, _ = conn.Write(request)
			})
			carried := make(chan error, 1)
			front := serveTCP(t, func(conn *net.TCPConn) { carried <- tunnel.Carry(t.Context(), conn, []netip.AddrPort{server}) })
			conn, err := net.DialTCP("tcp4", nil, net.TCPAddrFromAddrPort(front))
			must(t, err)
			defer func() { _ = conn.Close() }()
			sent := make([]byte, 3<<20)
			_, _ = rand.Read(sent)
			_, err = conn.Write(sent)
			must(t, err)
			must(t, conn.CloseWrite())
			if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, sent) {
				t.Errorf("%d of %d bytes came back: %v", len(got), len(sent), err)
			}
			must(t, <-carried)
		})
	}
}

func TestASilentGuestIsLostAndAnIdleOneIsNot(t *testing.T) {
	g := startSSHD(t, "sh")
	var paused atomic.Bool
	line := serveTCP(t, func(near *net.TCPConn) {
		far, err := net.Dial("tcp", g.target.address())
		if err != nil {
			return
		}
		defer func() { _ = far.Close() }()
		go func() { _, _ = io.Copy(far, near) }()
		for data := make([]byte, 4096); ; {
			n, err := far.Read(data)
			if err != nil {
				return
			}
			if !paused.Load() {
				_, _ = near.Write(data[:n])
			}
		}
	})
	target := g.target
	target.Port, target.SilenceLimit = int(line.Port()), 2*time.Second
	conn, err := SSH{}.Dial(t.Context(), target, patience)
	must(t, err)
	defer conn.Close()
	select {
	case <-conn.(*client).closed:
		t.Fatal("an idle connection was given up")
	case <-time.After(3 * time.Second):
	}
	paused.Store(true)
	select {
	case <-conn.(*client).closed:
	case <-time.After(keepaliveLimit / 2):
		t.Error("a silent connection was kept")
	}
}
