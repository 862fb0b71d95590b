package guest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"devbox/internal/ui"
)

func tryDial(t *testing.T, target Target) error {
	conn, err := (SSH{}).Dial(t.Context(), target, patience)
	if err == nil {
		conn.Close()
	}
	return err
}

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func TestDialRefusesAChangedHostKey(t *testing.T) {
	s, old := serve(t, t.TempDir()), newKey(t, filepath.Join(t.TempDir(), "old"))
	must(t, Pin(s.target.KnownHosts, old.Public))
	for _, pinFirst := range []bool{false, true} {
		s.target.PinFirst = pinFirst
		if err := tryDial(t, s.target); !errors.Is(err, ErrHostKey) || !strings.Contains(ui.HintOf(err), s.hostKey.Public) {
			t.Errorf("PinFirst %v: got %v, hint %q", pinFirst, err, ui.HintOf(err))
		}
	}
	if got := readText(t, s.target.KnownHosts); got != "* "+old.Public+"\n" {
		t.Errorf("the pin has become %q", got)
	}

	// Both are pinned while one replaces the other.
	must(t, Pin(s.target.KnownHosts, old.Public, s.hostKey.Public))
	must(t, tryDial(t, s.target))
}

func TestDialPinsOnlyWhenAskedAndLoggedIn(t *testing.T) {
	s := serve(t, t.TempDir())
	must(t, os.Remove(s.target.KnownHosts))
	if err := tryDial(t, s.target); err == nil || !strings.Contains(err.Error(), "pins no host key") {
		t.Errorf("with no pin: got %v", err)
	}

	s.target.PinFirst = true
	stranger := s.target
	stranger.User = "stranger"
	if err := tryDial(t, stranger); !errors.Is(err, ErrRefused) {
		t.Errorf("as a stranger: got %v", err)
	}
	if _, err := os.Stat(s.target.KnownHosts); err == nil {
		t.Error("a server that refused the login was pinned")
	}

	must(t, tryDial(t, s.target))
	if got := readText(t, s.target.KnownHosts); got != "* "+s.hostKey.Public+"\n" {
		t.Errorf("pinned %q", got)
	}
}

func TestDialCredentials(t *testing.T) {
	s, wrong := serve(t, t.TempDir()), filepath.Join(t.TempDir(), "wrong")
	newKey(t, wrong)
	for name, test := range map[string]struct {
		keys     []string
		password string
		want     error
	}{
		"a wrong key":            {keys: []string{wrong}, want: ErrRefused},
		"the second key":         {keys: []string{wrong, s.target.Keys[0]}},
		"a password after a key": {keys: []string{wrong}, password: testPassword},
		"a wrong password":       {password: "guess", want: ErrRefused},
		"a missing key":          {keys: []string{wrong + ".gone"}, want: os.ErrNotExist},
	} {
		target := s.target
		target.Keys, target.Password = test.keys, test.password
		if err := tryDial(t, target); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

func TestDialASilentPort(t *testing.T) {
	target := silent(t)
	if _, err := (SSH{}).Dial(t.Context(), target, time.Millisecond); !errors.Is(err, ErrNoAnswer) {
		t.Errorf("got %v", err)
	}
	if target.Answers(t.Context(), time.Millisecond) || !serve(t, t.TempDir()).target.Answers(t.Context(), patience) {
		t.Error("Answers does not tell a server from a silent port")
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := (SSH{}).Dial(ctx, target, patience); !errors.Is(err, context.Canceled) {
		t.Errorf("interrupted: got %v", err)
	}
}

func TestDialThroughAProxy(t *testing.T) {
	s := serve(t, t.TempDir())
	proxied := silent(t)
	proxied.Keys, proxied.KnownHosts = s.target.Keys, s.target.KnownHosts
	proxied.Proxy = append([]string{"nc"}, strings.Split(s.target.address(), ":")...)
	must(t, tryDial(t, proxied))

	proxied.Proxy = []string{"false"}
	if err := tryDial(t, proxied); !errors.Is(err, ErrNoAnswer) {
		t.Errorf("through a proxy that ends: got %v", err)
	}
}
