package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"devbox/internal/ui"
)

// Boot waits for a guest that is starting, says what it waits for, and names the cause when it fails.
type Boot struct {
	Transport Transport
	Target    Target
	Task      *ui.Task
	// Timeout is a hard limit. With none, an observed guest has for as long as it makes progress.
	Timeout time.Duration
	// First marks a boot in which cloud-init must make the login.
	First bool
	// Again marks a reboot that has just been asked for. Not every shutdown shows on the console, so the console's
	// text up to now must not pass for that of a boot that has finished.
	Again bool
	// Booted marks a guest that ought to be up already, so that a refusal which lasts is final.
	Booted bool
	// Observer is nil where the hypervisor shows nothing of a guest.
	Observer Observer
	// Ready, if set, runs once logged in, as part of the boot. It runs again if the guest reboots under it.
	Ready func(context.Context, Runner) error
}

// Observer watches a guest from outside.
type Observer interface {
	// Console returns the serial console's text since the start, and an error when the guest can no longer come up.
	Console(context.Context) (string, error)
	Traffic(context.Context) (Traffic, error)
}

const (
	consoleEvery = time.Second
	trafficEvery = 5 * time.Second
	// settleFor is how long a guest that has finished booting gets to accept the login.
	settleFor = 20 * time.Second
	// refusedPause keeps failed logins from adding up to a ban: OpenSSH 9.8 counts five seconds for each.
	refusedPause = 5 * time.Second
	// finalRefusal is how many are outwaited in a guest that has booted. One more login must still fit before a ban.
	finalRefusal = 1
	refusedHint  = "check the ssh block, and that nothing changed that user's keys in the guest."
	consoleLines = 15
	// fullPatience is how long a guest on a crowded host may take to greet a connection.
	fullPatience = 40 * time.Second
)

var errTimeout = errors.New("time-out")

// Await returns a login to the ready guest.
func (b Boot) Await(ctx context.Context) (Conn, error) {
	if b.Observer == nil {
		b.Timeout = cmp.Or(b.Timeout, waitingLimit)
	}
	outer := ctx
	ctx, fail := context.WithCancelCause(ctx)
	if b.Timeout > 0 {
		defer time.AfterFunc(b.Timeout, func() { fail(errTimeout) }).Stop()
	}
	w := &bootWatch{Boot: b, wait: b.Task.Wait("waiting for SSH"), last: ErrNoAnswer, progress: newProgress()}
	w.settledAt = time.Now()
	defer w.wait.End()
	var watching sync.WaitGroup
	if b.Observer != nil {
		watching.Go(func() { fail(w.observe(ctx)) })
	}
	conn, err := w.login(ctx)
	fail(nil)
	watching.Wait()
	if errors.Is(err, errTimeout) {
		err = w.failure(fmt.Errorf("not ready after %s: still waiting for %s", w.Timeout, w.subject()),
			"if the guest is only slow, raise boot_timeout; "+w.command("up")+" goes on waiting.")
	}
	if failure, ok := errors.AsType[*ui.Error](err); ok {
		w.addReason(outer, failure)
	}
	return conn, err
}

// addReason asks OpenSSH why it cannot log in, since its words are the ones that people know and can search for.
func (w *bootWatch) addReason(ctx context.Context, failure *ui.Error) {
	_, isSSH := w.Transport.(SSH)
	turnedAway := errors.Is(w.last, ErrRefused) || w.Booted && errors.Is(w.last, ErrNoAnswer) && !errors.Is(w.last, ErrSilent)
	if !isSSH || !turnedAway {
		return
	}
	if reason := w.Target.reason(ctx); reason != "" && !strings.Contains(failure.Error(), reason) {
		failure.Err = fmt.Errorf("%w; ssh says: %s", failure.Err, reason)
	}
}

type bootWatch struct {
	Boot
	wait *ui.Wait

	mu        sync.Mutex
	console   string
	seen      reading
	settledAt time.Time
	progress  progress
	last      error // why the last login failed; nil while logged in
	patient   bool  // that login was given fullPatience
}

func (w *bootWatch) login(ctx context.Context) (Conn, error) {
	start := time.Now()
	for refusals := 0; ; {
		patience := w.patience(time.Since(start))
		conn, err := w.Transport.Dial(ctx, w.Target, patience)
		if ctx.Err() == nil { // an attempt that was cut off says nothing of the guest
			w.note(err, patience)
		}
		if err == nil && w.Ready != nil {
			if err = w.Ready(ctx, conn); err != nil {
				conn.Close()
			}
			if errors.Is(err, ErrRefused) {
				w.note(err, patience)
			}
		}
		pause := min(20*time.Millisecond+time.Since(start)/10, 500*time.Millisecond)
		switch {
		case err == nil:
			return conn, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case errors.Is(err, ErrRefused) && !errors.Is(err, errNotYet) && w.Booted && refusals >= finalRefusal:
			return nil, ui.Errorf("%w", err).WithHint(refusedHint)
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
	if !errors.Is(login, ErrSilent) { // even a closed port shows that the guest's kernel runs
		w.progress.noteLife()
	}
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

// observe returns when it sees that waiting is pointless.
func (w *bootWatch) observe(ctx context.Context) error {
	var previous, formerBoot string
	for measured := time.Now(); Sleep(ctx, consoleEvery) == nil; {
		if time.Since(measured) >= trafficEvery {
			w.measure(ctx)
			measured = time.Now()
		}
		text, err := w.Observer.Console(ctx)
		if ctx.Err() != nil {
			break
		}
		w.mu.Lock()
		if text != "" && text != previous {
			if w.Again && previous == "" {
				formerBoot = text
			}
			previous = text
			w.console = ui.Printable(text)
			w.seen = readConsole(ui.Printable(strings.TrimPrefix(text, formerBoot)))
			w.progress.noteConsole(w.console)
		}
		w.wait.Set("waiting for " + w.subject())
		err = w.judge(err)
		w.mu.Unlock()
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// measure gives up soon, since a hypervisor may hang with its guest.
func (w *bootWatch) measure(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, trafficEvery)
	defer cancel()
	if traffic, err := w.Observer.Traffic(ctx); err == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.progress.noteTraffic(traffic)
	}
}

// judge returns why the boot has failed, or nil. Ended is the Observer's word on that. The caller holds mu.
func (w *bootWatch) judge(ended error) error {
	loggedIn := w.last == nil
	if loggedIn || !w.seen.settled {
		w.settledAt = time.Now()
	}
	switch still := w.progress.stillFor(); {
	case w.Timeout == 0 && w.progress.onlyWaits():
		return w.failure(fmt.Errorf("the guest has got no further for %s: still waiting for %s", waitingLimit, w.subject()),
			w.seeLogs()+" "+w.command("up")+" goes on waiting, for as long as a boot_timeout allows.")
	case loggedIn:
		return nil
	case w.seen.fault != nil:
		return w.failure(errors.New(w.seen.fault.cause), fmt.Sprintf(w.seen.fault.hint, w.Target.Machine))
	case ended != nil:
		return w.failure(ended, cmp.Or(ui.HintOf(ended), w.seeLogs()))
	case w.patient && w.seen.settled && time.Since(w.settledAt) > w.grace():
		return w.bootedWithoutLogin()
	case still > 0:
		return w.failure(fmt.Errorf("the guest has stalled: its console, disk and network have stood still for %s, while waiting for %s", still, w.subject()),
			w.seeLogs()+" "+w.command("up")+" goes on waiting. "+
				"If it stays so, try another cpu_model or domain_type, and run "+w.command("rebuild")+".")
	}
	return nil
}

// grace is longer for a guest that owes no sign of cloud-init, since a login prompt can come well before sshd.
func (w *bootWatch) grace() time.Duration {
	if w.seen.cloudInit || w.First {
		return settleFor
	}
	return max(settleFor, cmp.Or(w.Timeout, waitingLimit)/4)
}

func (w *bootWatch) bootedWithoutLogin() error {
	switch {
	case w.First && !w.seen.cloudInit:
		return w.failure(errors.New("the guest booted, but cloud-init never ran, so it has no login"),
			"use a cloud image, or give the box's own login in an ssh block: user, and private_key or password.")
	case errors.Is(w.last, ErrNoAnswer):
		return w.failure(errors.New("the guest booted, but sshd never started"),
			"check that the box has an SSH server, and that nothing disables or blocks it. "+
				w.command("console")+" attaches to the guest.")
	}
	return w.failure(w.last, refusedHint)
}

func (w *bootWatch) command(name string) string {
	return "`devbox " + name + " " + w.Target.Machine + "`"
}

func (w *bootWatch) seeLogs() string { return w.command("logs") + " shows the whole console." }

func (w *bootWatch) failure(cause error, hint string) error {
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
