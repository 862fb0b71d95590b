package proxmox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"golang.org/x/term"

	"devbox/internal/provider"
	"devbox/internal/ui"
)

const (
	// detachKey is Ctrl-], as in virsh and telnet.
	detachKey = 0x1d
	// pingEvery keeps a terminal open, which Proxmox ends after five idle minutes.
	pingEvery = 30 * time.Second
)

// AttachConsole joins the user's terminal to the first serial port, as the web interface does.
func (c *cluster) AttachConsole(ctx context.Context, m provider.Machine, u *ui.UI) error {
	s := c.session(m.Task)
	v, err := s.running(ctx, m)
	if err != nil {
		return err
	}
	conn, greeting, err := s.openTerminal(ctx, v)
	if err != nil {
		return err
	}
	defer conn.Close()
	u.Sayf("Connected to %s. Press Enter for a prompt, and Ctrl-] to leave.", m.Name)
	if in, ok := u.In.(*os.File); ok && term.IsTerminal(int(in.Fd())) {
		before, err := term.MakeRaw(int(in.Fd()))
		if err != nil {
			return err
		}
		defer func() { _ = term.Restore(int(in.Fd()), before) }()
	}
	ctx, end := context.WithCancelCause(ctx)
	var showing sync.WaitGroup
	showing.Go(func() { end(showOutput(conn, greeting, u.Out)) })
	err = sendKeys(ctx, conn, u.In)
	_ = conn.Close()
	showing.Wait()
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// openTerminal returns the connection, and what the guest has printed with the server's first word.
func (s *session) openTerminal(ctx context.Context, v *vm) (*websocket.Conn, []byte, error) {
	proxy, err := call[struct {
		User, Ticket string
		Port         number
	}](ctx, s, http.MethodPost, v.path()+"/termproxy", params{"serial": "serial0"})
	if err != nil {
		return nil, nil, err
	}
	dialer := websocket.Dialer{
		Proxy: s.transport.Proxy, TLSClientConfig: s.transport.TLSClientConfig,
		HandshakeTimeout: s.limits.request, Subprotocols: []string{"binary"},
	}
	query := url.Values{"port": {strconv.Itoa(int(proxy.Port))}, "vncticket": {proxy.Ticket}}
	address := "wss" + strings.TrimPrefix(s.endpoint, "https") + apiRoot + v.path() + "/vncwebsocket?" + query.Encode()
	conn, reply, err := dialer.DialContext(ctx, address, http.Header{"Authorization": {"PVEAPIToken=" + s.token.id + "=" + s.token.secret}})
	if reply != nil {
		defer reply.Body.Close()
	}
	switch {
	case err != nil && reply != nil:
		return nil, nil, s.withHint(s.failed(reply.StatusCode, "opening the console: "+reply.Status))
	case err != nil:
		return nil, nil, s.explain(err)
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var answer []byte
	if err := conn.WriteMessage(websocket.BinaryMessage, []byte(proxy.User+":"+proxy.Ticket+"\n")); err == nil {
		_, answer, _ = conn.ReadMessage()
	}
	if greeting, ok := bytes.CutPrefix(answer, []byte("OK")); ok {
		return conn, greeting, nil
	}
	_ = conn.Close()
	return nil, nil, cmp.Or[error](ctx.Err(), ui.Errorf("the terminal of %s refused token %s", v, s.token.id).
		WithHint("tokens can open one from Proxmox VE 9.1 on, and this is %s. Use `qm terminal %d` on node %s.", s.version, v.id, v.node))
}

// showOutput ends with io.EOF when the connection does.
func showOutput(conn *websocket.Conn, text []byte, out io.Writer) (err error) {
	for {
		if _, err = out.Write(text); err != nil {
			return err
		}
		if _, text, err = conn.ReadMessage(); err != nil {
			return io.EOF
		}
	}
}

// sendKeys returns nil at the detach key or the end of the input.
func sendKeys(ctx context.Context, conn *websocket.Conn, in io.Reader) error {
	typed := make(chan []byte)
	go func() { // a read cannot be interrupted, so this may outlive the call
		defer close(typed)
		for {
			buffer := make([]byte, 1024)
			n, err := in.Read(buffer)
			keys, _, detached := bytes.Cut(buffer[:n], []byte{detachKey})
			select {
			case typed <- keys:
			case <-ctx.Done():
				return
			}
			if err != nil || detached {
				return
			}
		}
	}()
	for ping := time.Tick(pingEvery); ; {
		message := []byte("2")
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ping:
		case keys, more := <-typed:
			if !more {
				return nil
			}
			message = fmt.Appendf(nil, "0:%d:%s", len(keys), keys)
		}
		if err := conn.WriteMessage(websocket.BinaryMessage, message); err != nil {
			return ui.Errorf("the console's connection was lost: %w", ui.NetworkCause(err))
		}
	}
}
