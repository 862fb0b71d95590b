package guest

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"devbox/internal/ui"
)

func bootOf(target Target) Boot {
	return Boot{Transport: SSH{}, Target: target, Task: ui.Discard().Task("web"), Timeout: patience}
}

type fixedConsole struct {
	text string
	err  error
}

func (c fixedConsole) Console(context.Context) (string, error) { return c.text, c.err }
func (fixedConsole) Traffic(context.Context) (Traffic, error)  { return Traffic{}, nil }

func TestBootOutlastsARefusalAndAReboot(t *testing.T) {
	t.Parallel()
	s := serve(t, t.TempDir())
	s.refusals.Store(1)
	boot, tries := bootOf(s.target), 0
	boot.Ready = func(ctx context.Context, c Runner) error {
		if tries++; tries == 1 {
			return c.Run(ctx, Command{Script: endless, Stdout: onOutput(s.drop)})
		}
		return nil
	}
	conn, err := boot.Await(t.Context())
	must(t, err)
	defer conn.Close()
	must(t, conn.Run(t.Context(), Command{Script: "true"}))
	if tries != 2 {
		t.Errorf("Ready ran %d times", tries)
	}
}

func TestBootEndsAtWhatWaitingCannotFix(t *testing.T) {
	s := serve(t, t.TempDir())
	boot, broken := bootOf(s.target), errors.New("cloud-init failed")
	boot.Ready = func(context.Context, Runner) error { return broken }
	if _, err := boot.Await(t.Context()); !errors.Is(err, broken) {
		t.Errorf("a failure of Ready: got %v", err)
	}
	must(t, Pin(s.target.KnownHosts, newKey(t, filepath.Join(t.TempDir(), "other")).Public))
	if _, err := boot.Await(t.Context()); !errors.Is(err, ErrHostKey) {
		t.Errorf("a changed host key: got %v", err)
	}
}

func TestBootNamesWhatTheConsoleShows(t *testing.T) {
	t.Parallel()
	for want, test := range map[string]struct {
		text string
		err  error
	}{
		"kernel panicked":  {text: kernelText + "\x1b[31mKernel panic - not syncing\r\n"},
		"the guest is off": {kernelText, errors.New("the guest is off")},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			boot := bootOf(silent(t))
			boot.Observer = fixedConsole{test.text, test.err}
			_, err := boot.Await(t.Context())
			failure, ok := errors.AsType[*ui.Error](err)
			if !ok || !strings.Contains(err.Error(), want) || failure.Hint == "" {
				t.Fatalf("got %v", err)
			}
			if !strings.Contains(failure.Detail, "Linux version") || strings.Contains(failure.Detail, "\x1b") {
				t.Errorf("the detail is %q", failure.Detail)
			}
		})
	}
}

func TestBootInterrupted(t *testing.T) {
	boot := bootOf(silent(t))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := boot.Await(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("interrupted: got %v", err)
	}
}

func TestBootTimesOutOnWhatItWaitedFor(t *testing.T) {
	boot := bootOf(silent(t))
	boot.Timeout = 100 * time.Millisecond
	if _, err := boot.Await(t.Context()); err == nil || err.Error() != "not ready after 100ms: still waiting for SSH" || !strings.Contains(ui.HintOf(err), "boot_timeout") {
		t.Errorf("timed out: got %v", err)
	}
}

func TestBootSaysWhatItWaitsFor(t *testing.T) {
	w := &bootWatch{wait: ui.Discard().Task("web").Wait(""), console: kernelText, seen: readConsole(kernelText)}
	defer w.wait.End()
	for _, step := range []struct {
		login error
		want  string
	}{
		{ErrNoAnswer, "the kernel"},
		{ErrRefused, "the guest to accept the login"},
		{ErrNoAnswer, "the guest to accept the login"}, // a ban
		{nil, "cloud-init to finish"},
		{ErrNoAnswer, "the kernel"}, // a reboot
	} {
		if w.note(step.login, fullPatience); w.subject() != step.want {
			t.Errorf("after %v: got %q, want %q", step.login, w.subject(), step.want)
		}
	}
}

func TestBootIsPatientWithAGuestThatHasBooted(t *testing.T) {
	for console, want := range map[string]time.Duration{kernelText: 2 * time.Second, finishedText: fullPatience} {
		if got := (&bootWatch{seen: readConsole(console)}).patience(0); got != want {
			t.Errorf("after %q: got %s, want %s", console, got, want)
		}
	}
}

func TestBootExplainsAGuestWithNoLogin(t *testing.T) {
	for _, test := range []struct {
		console string
		login   error
		want    string
	}{
		{servicesText + promptText, ErrRefused, "cloud-init never ran"},
		{finishedText, ErrNoAnswer, "sshd never started"},
		{finishedText, ErrRefused, "refuses the login"},
	} {
		w := &bootWatch{Boot: Boot{First: true}, seen: readConsole(test.console), last: test.login}
		if err := w.bootedWithoutLogin(); !strings.Contains(err.Error(), test.want) || ui.HintOf(err) == "" {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}
