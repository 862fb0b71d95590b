// Package retry repeats a transfer that the network or a server has cut short.
package retry

import (
	"context"
	"errors"
	"time"

	"devbox/internal/ui"
)

const (
	maxAttempts = 4 // in a row that get no further
	// Backoff is the usual first pause between attempts.
	Backoff = 500 * time.Millisecond
	// NetworkHint is for a server that cannot be reached.
	NetworkHint = "check the network and the variables HTTPS_PROXY, HTTP_PROXY and NO_PROXY, then try again."
	// CertificateHint is for a server whose certificate is not trusted.
	CertificateHint = "if the server has a private CA, name its certificate in SSL_CERT_FILE."
)

// Transient marks a fault that another attempt may get past.
type Transient struct {
	Err error
	// Advanced means that this attempt got further than any before it.
	Advanced bool
}

func (t *Transient) Error() string { return t.Err.Error() }
func (t *Transient) Unwrap() error { return t.Err }

// Do repeats attempt while it fails with a Transient fault. The pause between attempts doubles.
func Do(ctx context.Context, task *ui.Task, backoff time.Duration, attempt func() error) error {
	for failures := 1; ; failures++ {
		err := attempt()
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		fault, ok := errors.AsType[*Transient](err)
		if !ok {
			return err
		}
		if fault.Advanced {
			failures = 1
		}
		if failures == maxAttempts {
			return ui.Errorf("%w (tried %d times)", err, maxAttempts).WithHint(NetworkHint)
		}
		pause := backoff << (failures - 1)
		task.Sayf("%s; trying again in %s", ui.Printable(err.Error()), pause)
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}
