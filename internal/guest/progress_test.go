package guest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"devbox/internal/ui"
)

// scripted is a guest whose every sign is a function of the time since it started.
type scripted struct {
	SSH
	console  func(time.Duration) string
	traffic  func(time.Duration) Traffic
	closed   bool          // its kernel says that the port is closed
	sshdAt   time.Duration // zero: never
	thenBusy time.Duration // cloud-init takes this long after the login
	start    time.Time
}

func (s scripted) Console(context.Context) (string, error) {
	if s.console == nil {
		return "", nil
	}
	return s.console(time.Since(s.start)), nil
}

func (s scripted) Traffic(context.Context) (Traffic, error) {
	if s.traffic == nil {
		return Traffic{}, nil
	}
	return s.traffic(time.Since(s.start)), nil
}

func (s scripted) Dial(ctx context.Context, _ Target, patience time.Duration) (Conn, error) {
	switch {
	case s.sshdAt > 0 && time.Since(s.start) >= s.sshdAt:
		return s, nil
	case s.closed:
		return nil, ErrNoAnswer
	}
	return nil, errors.Join(Sleep(ctx, patience), ErrSilent)
}

func (s scripted) Run(ctx context.Context, _ Command) error { return Sleep(ctx, s.thenBusy) }
func (scripted) Close()                                     {}

func TestBootWaitsOnProgress(t *testing.T) {
	const minute = time.Minute
	says := func(text string) func(time.Duration) string { return func(time.Duration) string { return text } }
	repeats := func(line string, every time.Duration) func(time.Duration) string {
		return func(age time.Duration) string { return servicesText + strings.Repeat(line+"\r\n", int(age/every)) }
	}
	spinner := repeats("[ *** ] Job systemd-time-wait-sync.service/start running (1min / no limit)", 5*time.Second)
	booted := func(time.Duration) Traffic { return Traffic{Read: 90 << 20, Written: 4 << 20} }
	reading := func(age time.Duration) Traffic { return Traffic{Read: int64(age/minute) << 20} }
	starved := func(age time.Duration) Traffic { return Traffic{Processor: Processor{age / 10, age * 9 / 10}} }
	asking := func(age time.Duration) Traffic { return Traffic{Network: fmt.Sprint(age / minute)} }

	for name, test := range map[string]struct {
		guest   scripted
		timeout time.Duration
		again   bool
		want    string
		after   time.Duration
	}{
		"a kernel that spins":             {guest: scripted{console: says(kernelText)}, want: "stalled.*1m30s.*the kernel.*Linux version", after: 90 * time.Second},
		"also under a long boot_timeout":  {guest: scripted{console: says(kernelText)}, timeout: time.Hour, want: "stalled", after: 90 * time.Second},
		"a system that freezes later":     {guest: scripted{console: says(servicesText), traffic: booted}, want: "stalled.*2m0s", after: 2 * minute},
		"a crowded host":                  {guest: scripted{console: says(kernelText), traffic: starved, sshdAt: 10 * minute}, after: 10 * minute},
		"a slow console":                  {guest: scripted{console: repeats("[  OK  ] Started x", minute), sshdAt: 30 * minute}, after: 30 * minute},
		"a slow disk and no console":      {guest: scripted{traffic: reading, sshdAt: 30 * minute}, after: 30 * minute},
		"only the network moves":          {guest: scripted{traffic: asking, sshdAt: 5 * minute}, after: 5 * minute},
		"a service that takes a while":    {guest: scripted{console: spinner, sshdAt: 8 * minute}, after: 8 * minute},
		"a quiet service before sshd":     {guest: scripted{traffic: booted, closed: true, sshdAt: 8 * minute}, after: 8 * minute},
		"a quiet command in cloud-init":   {guest: scripted{traffic: booted, sshdAt: minute, thenBusy: 8 * minute}, after: 9 * minute},
		"a slow and silent shutdown":      {guest: scripted{console: says(finishedText), closed: true, sshdAt: 5 * minute}, again: true, after: 5 * minute},
		"a reboot that loses sshd":        {guest: scripted{console: repeats(kernelText+finishedText, minute), closed: true}, again: true, want: "sshd never started.*`devbox console web`", after: minute},
		"a service that never starts":     {guest: scripted{console: spinner}, want: "no further for 10m0s.*time-wait-sync", after: 10 * minute},
		"boot_timeout allows for it":      {guest: scripted{console: spinner, sshdAt: 20 * minute}, timeout: time.Hour, after: 20 * minute},
		"boot_timeout ends even progress": {guest: scripted{traffic: reading}, timeout: 3 * minute, want: "not ready after 3m0s", after: 3 * minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := test.guest
				g.start = time.Now()
				_, err := Boot{
					Transport: g, Observer: g, Target: Target{Machine: "web"}, Task: ui.Discard().Task("web"), Timeout: test.timeout,
					Again: test.again, Ready: func(ctx context.Context, r Runner) error { return r.Run(ctx, Command{}) },
				}.Await(t.Context())
				if took := time.Since(g.start); took < test.after || took > test.after+fullPatience+time.Second {
					t.Errorf("it ended after %s, want %s: %v", took, test.after, err)
				}
				wantFailure(t, err, test.want)
			})
		})
	}
}

func wantFailure(t *testing.T, err error, parts string) {
	t.Helper()
	if parts == "" {
		must(t, err)
		return
	}
	failure, ok := errors.AsType[*ui.Error](err)
	if !ok {
		t.Fatalf("got %v, want %q", err, parts)
	}
	said := failure.Error() + failure.Detail + failure.Hint
	if !strings.Contains(parts, "`devbox ") {
		parts += ".*`devbox up web`"
	}
	for part := range strings.SplitSeq(parts, ".*") {
		if !strings.Contains(said, part) {
			t.Errorf("%q is missing from %q", part, said)
		}
	}
}

func TestAGuestHasOnlyTheTimeThatItGets(t *testing.T) {
	const s = time.Second
	start := time.Now()
	for name, c := range map[string]struct{ used, waited, want time.Duration }{
		"it spins":                 {100 * s, 0, 100 * s},
		"it is idle":               {0, 0, 100 * s},
		"the host has a load of 9": {10 * s, 90 * s, 10 * s},
		"two CPUs share one":       {100 * s, 100 * s, 50 * s},
	} {
		if got := (Moment{start.Add(100 * s), Processor{c.used, c.waited}}).Since(Moment{At: start}); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
