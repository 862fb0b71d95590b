package ui

import (
	"errors"
	"net"
	"net/url"
	"os"
)

// reworded is an error under other words.
type reworded struct {
	text string
	err  error
}

func (r reworded) Error() string { return r.text }
func (r reworded) Unwrap() error { return r.err }

// NetworkCause cuts the error of a failed HTTP request down to its cause, for a message that names the server itself.
func NetworkCause(err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	op, ok := errors.AsType[*net.OpError](err)
	if !ok {
		return err
	}
	var text string
	lookup, unresolved := errors.AsType[*net.DNSError](err)
	call, refused := errors.AsType[*os.SyscallError](err)
	switch {
	case unresolved && lookup.IsNotFound:
		text = "there is no host named " + lookup.Name
	case unresolved:
		text = "no name server answers"
	case refused:
		text = call.Err.Error()
	case op.Timeout():
		text = "the connection timed out"
	default:
		return err
	}
	if op.Op == "proxyconnect" {
		text = "the proxy cannot be reached: " + text
	}
	return reworded{text, err}
}
