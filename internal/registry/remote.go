package registry

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"sync/atomic"
	"time"

	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"devbox/internal/retry"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// stallLimit is the longest silence of a registry.
const stallLimit = 30 * time.Second

// Open connects to nothing yet.
func Open(home state.Home, address Address) *Repository {
	t := &transport{loopback: isLoopback((&url.URL{Host: address.Registry}).Hostname())}
	t.Proxy, t.DialContext, t.DisableCompression, t.MaxIdleConnsPerHost = http.ProxyFromEnvironment, dialImpatiently, true, sideBySide
	client := &auth.Client{Client: &http.Client{Transport: t}, Cache: auth.NewCache(), Credential: findLogin}
	client.SetUserAgent("devbox")
	address.Reference = ""
	secure := &remote.Repository{Reference: address, Client: client}
	plain := &remote.Repository{Reference: address, Client: client, PlainHTTP: true}
	var chosen atomic.Pointer[remote.Repository]
	if !t.loopback {
		chosen.Store(secure)
	}
	return newRepository(home, address.Registry, func(ctx context.Context) storage {
		if chosen.Load() != nil {
			return chosen.Load()
		}
		switch err := t.probe(ctx, address.Registry); {
		case lacksTLS(err):
			chosen.Store(plain)
		case err == nil:
			chosen.Store(secure)
		}
		return cmp.Or(chosen.Load(), secure)
	})
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

var errPlainHTTP = errors.New("plain HTTP is only for a registry on this computer's loopback")

// transport allows plain HTTP only between loopback addresses. That holds for redirects and token servers too.
type transport struct {
	http.Transport
	loopback bool
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" && (!t.loopback || !isLoopback(request.URL.Hostname())) {
		return nil, errPlainHTTP
	}
	response, err := t.Transport.RoundTrip(request)
	if lacksTLS(err) {
		return nil, errPlainHTTP
	}
	return response, err
}

func lacksTLS(err error) bool {
	_, lacks := errors.AsType[tls.RecordHeaderError](err)
	return lacks
}

// probe makes one request over TLS.
func (t *transport) probe(ctx context.Context, host string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+host+"/v2/", nil)
	if err != nil {
		return err
	}
	response, err := t.Transport.RoundTrip(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func dialImpatiently(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: stallLimit}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return impatientConn{conn}, nil
}

// impatientConn fails once nothing has moved either way for stallLimit.
type impatientConn struct{ net.Conn }

func (c impatientConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallLimit))
	return c.Conn.Read(p)
}

func (c impatientConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallLimit))
	return c.Conn.Write(p)
}

// explain rewords a failure, and marks one that may pass. It leaves out URLs and the server's own text, which may hold a token.
func (r *Repository) explain(err error) error {
	loginHint := fmt.Sprintf("run `docker login %s` or `podman login %[1]s`, with an account that may use the repository.", r.host)
	answer, answered := errors.AsType[*errcode.ErrorResponse](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, failed := errors.AsType[*url.Error](err)
	_, cut := errors.AsType[*net.OpError](err)
	lookup, unresolved := errors.AsType[*net.DNSError](err)
	switch {
	case err == nil || r.host == "" || ui.HintOf(err) != "":
		return err
	case errors.Is(err, auth.ErrBasicCredentialNotFound):
		return ui.Errorf("%s wants a login", r.host).WithHint("%s", loginHint)
	case answered:
		return explainStatus(r.host, answer.StatusCode, loginHint)
	case errors.Is(err, errPlainHTTP):
		return ui.Errorf("%s: %w", r.host, errPlainHTTP).WithHint("give the registry a TLS certificate.")
	case untrusted:
		return ui.Errorf("%s: %w", r.host, ui.NetworkCause(err)).WithHint(retry.CertificateHint)
	case unresolved && lookup.IsNotFound:
		return ui.Errorf("%w", ui.NetworkCause(err)).WithHint(retry.NetworkHint)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return &retry.Transient{Err: fmt.Errorf("%s: the connection closed early", r.host)}
	case failed || cut:
		return &retry.Transient{Err: fmt.Errorf("%s: %w", r.host, ui.NetworkCause(err))}
	}
	return err
}

func explainStatus(host string, code int, loginHint string) error {
	fault := ui.Errorf("%s answered %d %s", host, code, http.StatusText(code))
	switch {
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		return ui.Errorf("%s refuses the login", host).WithHint("%s", loginHint)
	case code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout:
		return &retry.Transient{Err: fault}
	}
	return fault.WithHint("check that the repository exists, may be written to, and takes OCI artifacts.")
}
