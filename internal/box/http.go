package box

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"devbox/internal/retry"
	"devbox/internal/ui"
)

const (
	maxRedirects = 10
	maxText      = 4 << 20 // of a checksum file or Vagrant metadata
)

var (
	errGone      = errors.New("is not on the server")
	errRedirects = errors.New("it redirects in a loop")
	errDowngrade = errors.New("it redirects from HTTPS to HTTP, where nothing would vouch for the answer")
)

// client fetches from servers that may be slow, flaky or stuck.
type client struct {
	transport *http.Transport
	stall     time.Duration // the longest silence of a server
	backoff   time.Duration // the first pause between attempts; it doubles
}

func newClient() *client {
	return &client{
		// A checksum is of the file as published, so a Content-Encoding must not be undone.
		transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableCompression: true, IdleConnTimeout: time.Minute},
		stall:     30 * time.Second,
		backoff:   retry.Backoff,
	}
}

type request struct {
	url      string
	header   http.Header
	verified bool // a digest will vouch for the answer, so a mirror may send it over HTTP
}

func (r request) checkRedirect(next *http.Request, via []*http.Request) error {
	next.Header.Del("Referer") // it would pass a token in the query to the next server
	switch {
	case len(via) > maxRedirects:
		return errRedirects
	case !r.verified && via[0].URL.Scheme == "https" && next.URL.Scheme != "https":
		return errDowngrade
	}
	return nil
}

// get makes one request and passes the answer, whatever its status, to read.
func (c *client) get(ctx context.Context, r request, read func(*http.Response) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(c.stall, func() { cancel(fmt.Errorf("the server sent nothing for %s", c.stall)) })
	defer watchdog.Stop()
	fail := func(err error) error {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return networkFault(r.url, err)
	}

	req, err := http.NewRequestWithContext(ctx, http.MethodGet, r.url, nil)
	if err != nil {
		return err
	}
	if r.header != nil {
		req.Header = r.header.Clone()
	}
	req.Header.Set("User-Agent", "devbox")
	req.Header.Set("Accept", "application/json, */*") // a Vagrant registry sends a web page otherwise
	resp, err := (&http.Client{Transport: c.transport, CheckRedirect: r.checkRedirect}).Do(req)
	if err != nil {
		return fail(err)
	}
	defer func() { _ = resp.Body.Close() }()
	guarded := *resp
	guarded.Body = io.NopCloser(readerFunc(func(p []byte) (int, error) {
		// The clock runs only during a read: a slow disk is not the server's fault.
		watchdog.Reset(c.stall)
		defer watchdog.Stop()
		n, err := resp.Body.Read(p)
		if err != nil && !errors.Is(err, io.EOF) {
			err = fail(err)
		}
		return n, err
	}))
	return read(&guarded)
}

func networkFault(address string, err error) error {
	err = ui.NetworkCause(err)
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		err = errors.New("the connection closed early, so the file is truncated")
	}
	fault := ui.Errorf("%s: %w", Public(address), err)
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fault.WithHint(retry.CertificateHint)
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return fault.WithHint(retry.NetworkHint)
	}
	if errors.Is(err, errRedirects) || errors.Is(err, errDowngrade) {
		return fault.WithHint("use the file's final address, or give its checksum as sha256:HEX.")
	}
	return &retry.Transient{Err: fault}
}

// refused is the error for an answer that does not hold the file.
func refused(address string, resp *http.Response) error {
	code := resp.StatusCode
	status := fmt.Sprintf("%d %s", code, http.StatusText(code))
	fault := ui.Errorf("%s answered %s", Public(address), status)
	switch {
	case code == http.StatusNotFound || code == http.StatusGone:
		return ui.Errorf("%s %w (%s)", Public(address), errGone, status).
			WithHint("check the address. If it is the catalog's, upgrade devbox or override it in your own catalog.hcl.")
	case code >= 500 || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout:
		return &retry.Transient{Err: fault}
	}
	return fault.WithHint("check the address, and whether the server or a proxy wants a login.")
}

// text fetches a small file into memory.
func (c *client) text(ctx context.Context, task *ui.Task, address string, limit int) (string, error) {
	wait := task.Wait("fetching " + ui.Printable(urlFile(address)))
	defer wait.End()
	var data []byte
	err := retry.Do(ctx, task, c.backoff, func() error {
		return c.get(ctx, request{url: address}, func(resp *http.Response) (err error) {
			if resp.StatusCode != http.StatusOK {
				return refused(address, resp)
			}
			if data, err = io.ReadAll(io.LimitReader(resp.Body, int64(limit)+1)); len(data) > limit {
				return ui.Errorf("%s is too large for a checksum file", Public(address)).WithHint("name the checksum file, not the image.")
			}
			return err
		})
	})
	if err != nil {
		return "", err
	}
	return string(data), nil
}
