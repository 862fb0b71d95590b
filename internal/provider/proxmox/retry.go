package proxmox

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"devbox/internal/ui"
)

// limits bounds every wait and every retry.
type limits struct {
	attempts            int
	backoff, maxBackoff time.Duration // the first pause between attempts, and the longest
	poll, maxPoll       time.Duration // the same between looks at a task or a guest
	request             time.Duration
	task                time.Duration // also an upload's
	lock                time.Duration // for a backup or the like to release a VM
	manager             time.Duration // for the HA manager to start or stop a VM
	silence             time.Duration // for which polls of a task may fail
	otherNICs           time.Duration // for DHCP on further NICs, once the first has an address
	// New VMs get a random id from this range, so that two people rarely want the same one.
	firstID, lastID int
}

var defaultLimits = limits{
	attempts: 10,
	backoff:  500 * time.Millisecond, maxBackoff: 15 * time.Second,
	poll: 100 * time.Millisecond, maxPoll: 2 * time.Second,
	request:   time.Minute,
	task:      2 * time.Hour,
	lock:      10 * time.Minute,
	manager:   5 * time.Minute,
	silence:   5 * time.Minute,
	otherNICs: 15 * time.Second,
	firstID:   10_000, lastID: 999_999,
}

// lagAttempts is low because a volume that stays missing really is.
const lagAttempts = 4

// pacer spaces attempts ever wider, with jitter so that rivals fall out of step.
type pacer struct{ next, most time.Duration }

func (s *session) poller() *pacer { return &pacer{s.limits.poll, s.limits.maxPoll} }

func (p *pacer) pause(ctx context.Context) error {
	timer := time.NewTimer(p.next/2 + rand.N(p.next/2+1))
	defer timer.Stop()
	p.next = min(2*p.next, p.most)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-timer.C:
		return nil
	}
}

// exhausted is an error that was retried to the limit, and that no outer loop should retry again.
type exhausted struct {
	err   error
	after string
}

func (e *exhausted) Error() string { return fmt.Sprintf("%v (still so after %s)", e.err, e.after) }
func (e *exhausted) Unwrap() error { return e.err }

// repeat runs step until it succeeds or repeating is pointless. A step must look
// before it acts, since its last run may have worked. onRetry may be nil.
func (s *session) repeat(ctx context.Context, onRetry func(error), step func() error) error {
	backoff := pacer{s.limits.backoff, s.limits.maxBackoff}
	var lockedSince time.Time
	var failures, lags int
	for {
		err := step()
		switch classify(err) {
		case final:
			return err
		case locked:
			if lockedSince.IsZero() {
				lockedSince = time.Now()
			} else if time.Since(lockedSince) > s.limits.lock {
				return ui.Errorf("%w", &exhausted{err, s.limits.lock.String()}).
					WithHint("wait for that job to end. If none is running, an administrator can clear the lock with `qm unlock`.")
			}
		case lagging:
			if lags++; !s.fresh {
				return err
			} else if lags >= lagAttempts {
				return &exhausted{err, fmt.Sprint(lags, " attempts")}
			}
		default:
			if failures++; failures >= s.attempts {
				return &exhausted{err, fmt.Sprint(failures, " attempts")}
			}
		}
		if onRetry != nil {
			onRetry(err)
		}
		if err := backoff.pause(ctx); err != nil {
			return err
		}
	}
}

// do is repeat for a step that the user should see.
func (s *session) do(ctx context.Context, what string, step func() error) error {
	wait := s.task.Wait(what)
	defer wait.End()
	return s.repeat(ctx, func(err error) { wait.Set(ui.Printable(fmt.Sprintf("%s, again after %v", what, err))) }, step)
}
