package guest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"devbox/internal/ui"
)

// Boot waits for a guest that is starting, says what it waits for, and names the cause when it fails.
type Boot struct {
	Target  Target
	Task    *ui.Task
	Timeout time.Duration
	// First marks a boot in which cloud-init must make the login.
	First bool
	// Console, if set, returns the serial console's text since the start, or an
	// error when the guest can no longer come up.
	Console func(context.Context) (string, error)
	// Ready, if set, runs once logged in, within the time-out. It runs again if the guest reboots under it.
	Ready func(context.Context, *Conn) error
}

const (
	consoleEvery = time.Second
	// settleFor is how long a guest that has finished booting gets to accept the login.
	settleFor = 20 * time.Second
	// refusedPause keeps failed logins from adding up to a ban: OpenSSH 9.8 counts five seconds for each.
	refusedPause = 5 * time.Second
	consoleLines = 15
	// fullPatience is how long a guest on a crowded host may take to greet a connection.
	fullPatience = 40 * time.Second
)

var errTimeout = errors.New("time-out")

// Await returns a login to the ready guest.
func (b Boot) Await(ctx context.Context) (*Conn, error) {
	ctx, cancelTimeout := context.WithTimeoutCause(ctx, b.Timeout, errTimeout)
	defer cancelTimeout()
	ctx, fail := context.WithCancelCause(ctx)
	w := &bootWatch{Boot: b, wait: b.Task.Wait("waiting for SSH"), last: ErrNoAnswer}
	defer w.wait.End()
	var watching sync.WaitGroup
	if b.Console != nil {
		watching.Go(func() { fail(w.watchConsole(ctx)) })
	}
	conn, err := w.login(ctx)
	fail(nil)
	watching.Wait()
	if errors.Is(err, errTimeout) {
		return nil, w.timedOut()
	}
	return conn, err
}

type bootWatch struct {
	Boot
	wait *ui.Wait

	mu      sync.Mutex
	console string
	seen    reading
	last    error // why the last login failed; nil while logged in
	patient bool  // that login was given fullPatience
}

func (w *bootWatch) login(ctx context.Context) (*Conn, error) {
	start := time.Now()
	for refusals := 0; ; {
		patience := w.patience(time.Since(start))
		conn, err := Dial(ctx, w.Target, patience)
		if ctx.Err() == nil { // an attempt that was cut off says nothing of the guest
			w.note(err, patience)
		}
		if err == nil && w.Ready != nil {
			if err = w.Ready(ctx, conn); err != nil {
				conn.Close()
			}
		}
		pause := min(20*time.Millisecond+time.Since(start)/10, 500*time.Millisecond)
		switch {
		case err == nil:
			return conn, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case errors.Is(err, ErrRefused):
			refusals++
			pause = min(time.Duration(refusals)*time.Second, refusedPause)
		case errors.Is(err, ErrHostKey) && w.First:
			// A box's own key may answer until cloud-init has put in the seeded one.
			pause = refusedPause
		case !errors.Is(err, ErrNoAnswer) && !errors.Is(err, ErrLost):
			return nil, err
		}
		if err := Sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

// patience is short early on, when silence means that the guest has no network yet. Later it may just be slow.
func (w *bootWatch) patience(waited time.Duration) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.seen.settled {
		return fullPatience
	}
	return min(2*time.Second+waited/4, fullPatience)
}

func (w *bootWatch) note(login error, patience time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.patient = patience == fullPatience
	// A ban looks like silence, and must not hide the refusals that earned it.
	if login == nil || w.last == nil || errors.Is(w.last, ErrNoAnswer) || !errors.Is(login, ErrNoAnswer) {
		w.last = login
	}
	w.wait.Set("waiting for " + w.subject())
}

// subject is what the boot is waiting for. The caller holds mu.
func (w *bootWatch) subject() string {
	switch {
	case w.last == nil:
		return "cloud-init to finish"
	case !errors.Is(w.last, ErrNoAnswer):
		return "the guest to accept the login"
	case w.console == "":
		return atSSH.String()
	}
	return w.seen.stage.String()
}

// watchConsole returns when the console shows that waiting is pointless.
func (w *bootWatch) watchConsole(ctx context.Context) error {
	var settledAt time.Time
	var last string
	for Sleep(ctx, consoleEvery) == nil {
		text, err := w.Console(ctx)
		if ctx.Err() != nil {
			break
		}
		w.mu.Lock()
		if text != "" && text != last {
			last = text
			w.console = ui.Printable(text)
			w.seen = readConsole(w.console)
		}
		w.wait.Set("waiting for " + w.subject())
		seen, login, patient := w.seen, w.last, w.patient
		w.mu.Unlock()
		switch {
		case login == nil:
			settledAt = time.Time{}
		case seen.fault != nil:
			return w.failure(errors.New(seen.fault.cause), seen.fault.hint)
		case err != nil:
			return w.failure(err, "`devbox logs` shows the whole console.")
		case !seen.settled:
			settledAt = time.Time{}
		case settledAt.IsZero():
			settledAt = time.Now()
		case patient && time.Since(settledAt) > w.grace(seen):
			return w.bootedWithoutLogin(seen, login)
		}
	}
	return context.Cause(ctx)
}

// grace is longer for a guest that owes no sign of cloud-init, since a login prompt can come well before sshd.
func (w *bootWatch) grace(seen reading) time.Duration {
	if seen.cloudInit || w.First {
		return settleFor
	}
	return max(settleFor, w.Timeout/4)
}

func (w *bootWatch) bootedWithoutLogin(seen reading, login error) error {
	switch {
	case w.First && !seen.cloudInit:
		return w.failure(errors.New("the guest booted, but cloud-init never ran, so it has no login"),
			"use a cloud image, or give the box's own login in an ssh block: user, and private_key or password.")
	case errors.Is(login, ErrNoAnswer):
		return w.failure(errors.New("the guest booted, but sshd never started"),
			"check that the box has an SSH server, and that nothing disables or blocks it. `devbox console` attaches to the guest.")
	}
	return w.failure(login, "check the ssh block, and that nothing changed that user's keys in the guest.")
}

func (w *bootWatch) timedOut() error {
	return w.failure(fmt.Errorf("not ready after %s: still waiting for %s", w.Timeout, w.subject()),
		"if the guest is only slow, raise boot_timeout and run `devbox up` again.")
}

func (w *bootWatch) failure(cause error, hint string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	err := &ui.Error{Err: cause, Hint: hint}
	if w.console != "" {
		err.Detail = "The console's last lines:\n" + ui.LastLines(w.console, consoleLines)
	}
	return err
}

// Sleep pauses, or returns the reason why ctx ended.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
