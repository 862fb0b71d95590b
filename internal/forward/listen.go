package forward

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"devbox/internal/guest"
)

// Listeners is one TCP port of this computer, on each of its addresses.
type Listeners []*net.TCPListener

// Listen takes a port, or any free one for zero. One that answers on 127.0.0.1 answers on ::1 too, which clients try
// first for "localhost". So a number that is taken there is in use.
func Listen(bind netip.Addr, port int) (Listeners, error) {
	first, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(bind, uint16(port))))
	if err != nil {
		return nil, err
	}
	l := Listeners{first}
	if bind != loopback && !bind.IsUnspecified() {
		return l, nil
	}
	switch second, err := net.ListenTCP("tcp6", &net.TCPAddr{IP: net.IPv6loopback, Port: l.port()}); {
	case err == nil:
		return append(l, second), nil
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, errors.Join(err, l.Close())
	}
	return l, nil // this computer has no IPv6
}

func (l Listeners) port() int { return int(l[0].Addr().(*net.TCPAddr).AddrPort().Port()) }

// Close frees the port.
func (l Listeners) Close() (err error) {
	for _, listener := range l {
		err = errors.Join(err, listener.Close())
	}
	return err
}

// serve handles connections in the background until Close. Each takes a place in room.
func (l Listeners) serve(ctx context.Context, room chan struct{}, handle func(*net.TCPConn)) {
	for _, listener := range l {
		go func() {
			for {
				local, err := listener.AcceptTCP()
				if errors.Is(err, net.ErrClosed) || err != nil && guest.Sleep(ctx, time.Second) != nil {
					return
				}
				if err != nil {
					continue // as when no file descriptor is free
				}
				room <- struct{}{}
				go func() {
					defer func() { _, _ = local.Close(), <-room }()
					handle(local)
				}()
			}
		}()
	}
}
