package libvirt

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket/dialers"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Provider is one libvirt daemon.
//
// go-libvirt's calls take no context, and only closing their socket ends them.
// So each operation has a connection to itself, which its context closes.
type Provider struct {
	env  provider.Env
	uri  uri
	pool string // for new machines
	// awaitsLogin is true if the session daemon was chosen only because the user has not logged in again.
	awaitsLogin bool

	mu   sync.Mutex
	idle []*connection

	host knownHost
}

const (
	// answerLimit is how long a daemon may take over a trivial request before it counts as frozen.
	answerLimit = time.Minute
	pingEvery   = 5 * time.Second
)

func (c config) Connect(ctx context.Context, env provider.Env, endpoint string) (provider.Provider, error) {
	u, err := parseURI(endpoint)
	if err != nil {
		return nil, err
	}
	p := &Provider{env: env, uri: u, pool: c.pool}
	p.awaitsLogin = c.uri == "" && endpoint == sessionURI && groupAwaitsLogin()
	return p, p.with(ctx, env.Task, func(*session) error { return nil })
}

// Close implements provider.Provider.
func (p *Provider) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.idle {
		c.close()
	}
	p.idle = nil
	return nil
}

type connection struct {
	*lv.Libvirt
	socket *orderlyConn
	// streams is held for reading by each upload and download.
	streams sync.RWMutex
}

// streamGrace is how long a stream gets to end in good order.
const streamGrace = 2 * time.Second

// close does not say goodbye, since that too could hang.
func (c *connection) close() {
	c.socket.closing.Store(true)
	limit := time.AfterFunc(streamGrace, func() { _ = c.socket.Close() })
	defer limit.Stop()
	c.streams.Lock()
	defer c.streams.Unlock()
	_ = c.socket.Close()
}

func (p *Provider) frozen() error {
	return ui.Errorf("libvirt at %s has not answered for %s", p.uri.text, answerLimit).
		WithHint("restart its daemon; running machines keep running.")
}

func (p *Provider) connect(ctx context.Context, task *ui.Task) (*connection, error) {
	p.mu.Lock()
	for len(p.idle) > 0 {
		c := p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		if c.IsConnected() {
			p.mu.Unlock()
			return c, nil
		}
		c.close()
	}
	p.mu.Unlock()

	wait := task.Wait("waiting for libvirt at " + p.uri.text)
	defer wait.End()
	ctx, cancel := context.WithTimeoutCause(ctx, answerLimit, p.frozen())
	defer cancel()
	var socket net.Conn
	var err error
	if p.uri.remote() {
		socket, err = guest.DialCommand(p.uri.relay())
	} else {
		socket, err = p.uri.dialLocal(ctx, p.env)
	}
	if err != nil {
		return nil, err
	}
	c := &connection{socket: orderly(socket)}
	defer context.AfterFunc(ctx, c.close)()
	c.Libvirt = lv.NewWithDialer(dialers.NewAlreadyConnected(c.socket))
	if err = c.ConnectToURI(lv.ConnectURI(p.uri.local())); err == nil {
		return c, nil
	}
	c.close()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if relay, ok := socket.(*guest.CommandConn); ok && relay.Stderr() != "" {
		return nil, ui.Errorf("cannot reach libvirt at %s: %s", p.uri.text, relay.Stderr()).
			WithHint("`ssh %s virsh version` must work without asking anything.", p.uri.host)
	}
	return nil, p.uri.explainDaemon(ui.Errorf("cannot connect to libvirt at %s: %w", p.uri.text, err).WithHint(doctorHint))
}

// session is one operation's use of the daemon.
type session struct {
	ctx  context.Context
	env  provider.Env
	uri  uri
	host *knownHost
	lv   *connection
	task *ui.Task
}

// with runs an operation on a connection of its own.
func (p *Provider) with(ctx context.Context, task *ui.Task, operation func(*session) error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	c, err := p.connect(ctx, task)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	keep := context.AfterFunc(ctx, c.close)
	go p.watch(ctx, cancel, c, task)

	err = operation(&session{ctx: ctx, env: p.env, uri: p.uri, host: &p.host, lv: c, task: task})
	if !keep() {
		if err != nil {
			return context.Cause(ctx)
		}
		return nil
	}
	if err != nil && (errors.Is(err, lv.ErrInterrupted) || !c.IsConnected()) {
		c.close()
		return ui.Errorf("the connection to libvirt at %s was lost", p.uri.text).
			WithHint("run the command again; it continues where it stopped.")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, c)
	return p.uri.explainDaemon(err)
}

// watch tells a slow call from a frozen daemon, by asking something trivial beside it.
func (p *Provider) watch(ctx context.Context, fail context.CancelCauseFunc, c *connection, task *ui.Task) {
	for guest.Sleep(ctx, pingEvery) == nil {
		limit := time.AfterFunc(answerLimit, func() { fail(p.frozen()) })
		wait := task.Wait("waiting for libvirt at " + p.uri.text)
		_, _ = c.ConnectGetLibVersion()
		wait.End()
		limit.Stop()
	}
}

// refused reports whether err is libvirt's own answer, and not the lack of one.
func refused(err error) bool {
	_, ok := errors.AsType[lv.Error](err)
	return ok
}

// hasCode reports whether err is one of these libvirt errors.
func hasCode(err error, codes ...lv.ErrorNumber) bool {
	e, ok := errors.AsType[lv.Error](err)
	return ok && slices.Contains(codes, lv.ErrorNumber(e.Code))
}

const scopePrefix = "libvirt-"

// scope names this URI among cached files.
func (s *session) scope() string {
	return fmt.Sprintf("%s%.6x", scopePrefix, sha256.Sum256([]byte(s.uri.text)))
}

// lock holds for every URI, because two of them may lead to one daemon.
func (s *session) lock(what string) state.Lock { return s.env.Home.Lock(scopePrefix + what) }

// showing runs a call that may be slow, and says so if it is.
func (s *session) showing(what string, call func() error) error {
	wait := s.task.Wait(what)
	defer wait.End()
	start := time.Now()
	defer func() { s.task.Debugf("%s took %s", what, time.Since(start).Round(time.Millisecond)) }()
	return call()
}
