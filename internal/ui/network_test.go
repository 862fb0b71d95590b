package ui

import (
	"errors"
	"io"
	"net"
	"net/url"
	"os"
	"syscall"
	"testing"
)

func TestNetworkCause(t *testing.T) {
	dial := func(err error) error { return &net.OpError{Op: "dial", Net: "tcp", Err: err} }
	refused := dial(os.NewSyscallError("connect", syscall.ECONNREFUSED))
	for want, cause := range map[string]error{
		"there is no host named a.test":                   dial(&net.DNSError{Name: "a.test", Err: "no such host", IsNotFound: true}),
		"no name server answers":                          dial(&net.DNSError{Name: "a.test", Err: "dial udp: network is unreachable"}),
		"connection refused":                              refused,
		"the connection timed out":                        dial(os.ErrDeadlineExceeded),
		"the proxy cannot be reached: connection refused": &net.OpError{Op: "proxyconnect", Net: "tcp", Err: refused},
		"EOF": io.EOF,
	} {
		got := NetworkCause(&url.Error{Op: "Get", URL: "https://a.test/?token=secret", Err: cause})
		if got.Error() != want || !errors.Is(got, cause) {
			t.Errorf("NetworkCause(%v) = %q, want %q around it", cause, got, want)
		}
	}
}
