package guest

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"devbox/internal/state"
	"devbox/internal/ui"
)

// Target is a guest's SSH server, and what logs in to it.
type Target struct {
	Machine string // for hints
	Host    string
	Port    int
	Proxy   []string // a command whose input and output lead to Host
	User    string

	Keys     []string // paths of private keys, tried in order
	Password string
	// KnownHosts is the file of pinned host keys.
	KnownHosts string
	// PinFirst accepts and pins whatever host key answers, if none is pinned yet.
	PinFirst bool
	// SilenceLimit, if set, ends the connection once nothing has come from the guest for so long.
	SilenceLimit time.Duration
}

// TargetOf is the machine's login once first contact is over.
func TargetOf(m *state.Machine) Target {
	return Target{
		Machine: m.Name, Host: m.Login.Host, Port: m.Login.Port, Proxy: m.Login.Proxy, User: m.Login.User,
		Keys: []string{m.KeyPath()}, KnownHosts: m.KnownHostsPath(),
	}
}

var (
	// ErrNoAnswer means that no SSH server spoke.
	ErrNoAnswer = errors.New("no SSH server answers")
	// ErrSilent is the ErrNoAnswer in which the port was not even said to be closed.
	ErrSilent = fmt.Errorf("%w", ErrNoAnswer)
	// ErrRefused means that the server is there but did not let the user in.
	ErrRefused = errors.New("the SSH server refuses the login")
	// errNotYet is the ErrRefused of a guest that is starting or stopping.
	errNotYet = fmt.Errorf("%w", ErrRefused)
	// ErrHostKey means that the server is not the one that was pinned.
	ErrHostKey = errors.New("the guest's host key has changed")
)

const (
	handshakeLimit = time.Minute
	keepaliveEvery = 15 * time.Second
	// keepaliveLimit is generous, because an emulated guest under load can be very slow.
	keepaliveLimit = 2 * time.Minute
)

// client implements Conn.
type client struct {
	ssh    *ssh.Client
	closed chan struct{}
}

// Dial implements Transport.
func (SSH) Dial(ctx context.Context, t Target, patience time.Duration) (Conn, error) {
	check := hostCheck{target: t}
	config, err := check.clientConfig()
	if err != nil {
		return nil, err
	}
	opened, err := t.open(ctx, patience)
	if err != nil {
		return nil, err
	}
	link := &impatientLink{Conn: opened}
	defer context.AfterFunc(ctx, func() { _ = link.Close() })()
	_ = link.SetDeadline(time.Now().Add(handshakeLimit))
	conn, channels, requests, err := ssh.NewClientConn(link, t.address(), config)
	if err != nil {
		_ = link.Close()
		if mismatch, ok := errors.AsType[*ssh.AlgorithmNegotiationError](err); ok {
			return t.dialOpenSSH(ctx, mismatch)
		}
		return nil, check.explain(ctx, err)
	}
	_ = link.SetDeadline(time.Time{})
	link.setLimit(t.SilenceLimit)
	c := &client{ssh: ssh.NewClient(conn, channels, requests), closed: make(chan struct{})}
	go func() { _ = c.ssh.Wait(); close(c.closed) }()
	go c.keepAlive(cmp.Or(t.SilenceLimit/4, keepaliveEvery))
	if len(check.pinned) == 0 {
		if err := Pin(t.KnownHosts, check.seen); err != nil {
			c.Close()
			return nil, err
		}
	}
	if strings.Contains(string(conn.ServerVersion()), windowsServer) {
		return windowsConn{c}, nil
	}
	return c, nil
}

// Answers reports whether an SSH server is listening. OpenSSH counts each
// success against the caller, so stop asking after the first.
func (t Target) Answers(ctx context.Context, patience time.Duration) bool {
	link, err := t.open(ctx, patience)
	if err == nil {
		_ = link.Close()
	}
	return err == nil
}

func (t Target) address() string { return net.JoinHostPort(t.Host, strconv.Itoa(t.Port)) }

// open returns a link on which the server has begun to speak. A forwarded port
// accepts connections long before the guest listens.
func (t Target) open(ctx context.Context, patience time.Duration) (net.Conn, error) {
	var link net.Conn
	var err error
	if len(t.Proxy) > 0 {
		patience += proxyPatience
		link, err = DialCommand(t.Proxy)
	} else {
		link, err = (&net.Dialer{Timeout: patience}).DialContext(ctx, "tcp", t.address())
	}
	if err == nil {
		defer context.AfterFunc(ctx, func() { _ = link.Close() })()
		_ = link.SetDeadline(time.Now().Add(patience))
		reader := bufio.NewReader(link)
		if _, err = reader.Peek(1); err == nil {
			return peekedConn{link, reader}, nil
		}
		_ = link.Close()
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if os.IsTimeout(err) {
		return nil, fmt.Errorf("%w at %s", ErrSilent, t.address())
	}
	return nil, fmt.Errorf("%w at %s", ErrNoAnswer, t.address())
}

type peekedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c peekedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// hostCheck verifies one connection's host key, and remembers how far it came.
type hostCheck struct {
	target Target
	pinned []ssh.PublicKey
	seen   string
	banner string // PAM gives its reasons there
}

func (h *hostCheck) clientConfig() (config *ssh.ClientConfig, err error) {
	t := h.target
	if h.pinned, err = readPins(t.KnownHosts); err != nil {
		return nil, err
	}
	if len(h.pinned) == 0 && !t.PinFirst {
		return nil, ui.Errorf("%s pins no host key", t.KnownHosts).WithHint("restore that file, or run `devbox rebuild %s`.", t.Machine)
	}
	config = &ssh.ClientConfig{User: t.User, HostKeyCallback: h.verify}
	config.BannerCallback = func(text string) error {
		h.banner = ui.LastLines(text, 1)
		return nil
	}
	// Post-quantum exchanges cost an emulated guest most of a second, so they come last.
	supported := ssh.SupportedAlgorithms()
	config.KeyExchanges = preferring(supported.KeyExchanges, ssh.KeyExchangeCurve25519, ssh.KeyExchangeECDHP256)
	// Ask first for the pinned types: sshd may have keys of other types that it prefers.
	var types []string
	for _, key := range h.pinned {
		types = append(types, strings.Replace(key.Type(), ssh.KeyAlgoRSA, ssh.KeyAlgoRSASHA512, 1))
	}
	plain := slices.DeleteFunc(supported.HostKeys, func(name string) bool { return strings.Contains(name, "-cert-") })
	config.HostKeyAlgorithms = preferring(plain, append(types, ssh.KeyAlgoED25519)...)
	var signers []ssh.Signer
	for _, path := range t.Keys {
		signer, err := ReadKey(path)
		if err != nil {
			return nil, err
		}
		signers = append(signers, signer)
	}
	config.Auth = []ssh.AuthMethod{ssh.PublicKeys(signers...)}
	if t.Password != "" {
		config.Auth = append(config.Auth, ssh.Password(t.Password),
			ssh.KeyboardInteractive(func(_, _ string, questions []string, _ []bool) ([]string, error) {
				return slices.Repeat([]string{t.Password}, len(questions)), nil
			}))
	}
	return config, nil
}

// preferring returns those of all that are among first, in that order, and then the rest.
func preferring(all []string, first ...string) (ordered []string) {
	for _, name := range slices.Concat(first, all) {
		if slices.Contains(all, name) && !slices.Contains(ordered, name) {
			ordered = append(ordered, name)
		}
	}
	return ordered
}

func (h *hostCheck) verify(_ string, _ net.Addr, key ssh.PublicKey) error {
	h.seen = state.PublicText(key)
	if len(h.pinned) == 0 || slices.ContainsFunc(h.pinned, func(p ssh.PublicKey) bool { return state.PublicText(p) == h.seen }) {
		return nil
	}
	return ErrHostKey
}

func (h *hostCheck) explain(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, ErrHostKey):
		return ui.Errorf("%w", ErrHostKey).WithHint(
			"if you changed it yourself, write `* %s` as the only line of %s. `devbox rebuild %s` makes a new machine.",
			h.seen, h.target.KnownHosts, h.target.Machine)
	case h.seen != "" && (strings.Contains(h.banner, "booting up") || strings.Contains(h.banner, "going down")):
		return fmt.Errorf("%w: %s", errNotYet, h.banner)
	case h.seen != "":
		return fmt.Errorf("%w of user %s", ErrRefused, h.target.User)
	}
	return fmt.Errorf("%w at %s: %w", ErrNoAnswer, h.target.address(), err)
}

// ReadKey loads a private key that has no passphrase.
func ReadKey(path string) (ssh.Signer, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	signer, err := ssh.ParsePrivateKey(data)
	if err != nil {
		return nil, fmt.Errorf("%s is not a private key that works without a passphrase: %w", path, err)
	}
	return signer, nil
}

// Pin makes these the only host keys accepted. The file serves one machine, so
// its lines match any address, and a forward may move.
func Pin(knownHosts string, publicKeys ...string) error {
	var text []byte
	for _, key := range publicKeys {
		text = fmt.Appendf(text, "* %s\n", key)
	}
	return state.WriteFile(knownHosts, text, 0o600)
}

// PinMore adds host keys that a guest has named over a verified connection. The old ones stay, for its snapshots.
func PinMore(knownHosts string, publicKeys ...string) error {
	all, err := Pinned(knownHosts)
	if err != nil {
		return err
	}
	for _, key := range publicKeys {
		if !slices.Contains(all, key) {
			all = append(all, key)
		}
	}
	return Pin(knownHosts, all...)
}

// Pinned returns the public keys that are accepted.
func Pinned(knownHosts string) (publicKeys []string, err error) {
	pinned, err := readPins(knownHosts)
	for _, key := range pinned {
		publicKeys = append(publicKeys, state.PublicText(key))
	}
	return publicKeys, err
}

func readPins(knownHosts string) ([]ssh.PublicKey, error) {
	rest, err := os.ReadFile(knownHosts)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var keys []ssh.PublicKey
	for len(rest) > 0 {
		var key ssh.PublicKey
		if _, _, key, _, rest, _ = ssh.ParseKnownHosts(rest); key != nil {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// keepAlive ends a connection whose other end has gone without a word.
func (c *client) keepAlive(every time.Duration) {
	for {
		select {
		case <-c.closed:
			return
		case <-time.After(every):
		}
		limit := time.AfterFunc(keepaliveLimit, c.Close)
		_, _, _ = c.ssh.SendRequest("keepalive@openssh.com", true, nil)
		limit.Stop()
	}
}

func (c *client) Close() { _ = c.ssh.Close() }
