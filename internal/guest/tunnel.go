package guest

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
)

// Tunnel carries connections of this computer to servers in a guest, as if they came from inside it.
type Tunnel struct {
	Conn Conn
	User string
	// Shared runs a command for each connection where sshd forwards no ports. It has room for any number of them.
	Shared Shared
}

// Carry joins local to the first of the addresses that answers, until both sides have finished.
func (t Tunnel) Carry(ctx context.Context, local *net.TCPConn, addresses []netip.AddrPort) error {
	c, ok := t.Conn.(*client)
	if !ok {
		return t.relay(ctx, local, addresses[0])
	}
	var err error
	for _, address := range addresses {
		var remote net.Conn
		if remote, err = c.ssh.DialContext(ctx, "tcp", address.String()); err == nil {
			Join(ctx, local, remote)
			return nil
		}
		if refusal, ok := errors.AsType[*ssh.OpenChannelError](err); ok && refusal.Reason == ssh.Prohibited {
			return t.relay(ctx, local, address)
		}
	}
	return err
}

func (t Tunnel) relay(ctx context.Context, local *net.TCPConn, address netip.AddrPort) error {
	if err := t.Shared.Open(ctx); err != nil {
		return err
	}
	command := relayCommand(t.User, address)
	command.Stdin, command.Stdout = local, local
	return t.Shared.Run(ctx, command)
}

// Join copies both ways. A side that has finished sending can still receive.
func Join(ctx context.Context, a, b net.Conn) {
	hangUp := func() { _, _ = a.Close(), b.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	pass := func(to, from net.Conn) {
		_, err := io.Copy(to, from)
		if half, ok := to.(interface{ CloseWrite() error }); ok && (err == nil || errors.Is(err, io.EOF)) {
			_ = half.CloseWrite() // EOF is a channel that the guest has closed. What it sent before is still to be read.
		} else {
			hangUp()
		}
	}
	sent := make(chan struct{})
	go func() {
		pass(b, a)
		close(sent)
	}()
	pass(a, b)
	<-sent
}

// impatientLink fails once nothing has arrived for its limit. Unlike a late answer, that is not caused by a busy line.
type impatientLink struct {
	net.Conn
	limit atomic.Int64
}

// setLimit also applies to a Read that is under way. Zero is no limit.
func (l *impatientLink) setLimit(limit time.Duration) {
	l.limit.Store(int64(limit))
	l.renew()
}

func (l *impatientLink) renew() {
	if limit := time.Duration(l.limit.Load()); limit > 0 {
		_ = l.SetReadDeadline(time.Now().Add(limit))
	}
}

func (l *impatientLink) Read(p []byte) (int, error) {
	l.renew()
	return l.Conn.Read(p)
}
