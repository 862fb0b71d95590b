package libvirt

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"devbox/internal/provider"
	"devbox/internal/state"
)

// frozen reads a sample of what users have stored. Those files never change.
func frozen(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", "format1", name))
	must(t, err)
	return string(text)
}

func store(t *testing.T, path, text string) {
	t.Helper()
	must(t, state.WriteFile(path, []byte(text), 0o600))
}

func newer(document string) string {
	return strings.Replace(document, `"format": 1`, `"format": 99`, 1)
}

func TestStampFormat(t *testing.T) {
	stamp, want := frozen(t, "stamp.xml"), provider.Owned{Stamp: testStamp, Name: "web"}
	// libvirt returns a domain's metadata without its namespace.
	stripped := strings.NewReplacer("<devbox:", "<", "</devbox:", "</", ` xmlns:devbox="urn:devbox:stamp"`, "").Replace(stamp)
	for _, text := range []string{stamp, stripped, marshalStamp(testStamp, "web")} {
		if got, err := parseStamp(text); err != nil || got != want {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "<", `<app installation="aaaaaaaaaa"/>`} {
		if got, err := parseStamp(text); err != nil || got != (provider.Owned{}) {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
	if _, err := parseStamp(strings.Replace(stamp, `format="1"`, `format="99"`, 1)); !errors.Is(err, state.ErrNewer) {
		t.Errorf("a newer stamp: got %v", err)
	}
}

// Existing machines are found by these alone.
func TestNamesThatFollowFromAStamp(t *testing.T) {
	for got, want := range map[string]string{
		testStamp.UUID().String():                 "fa77c408-4016-54f9-8264-7c2276425432",
		machinePrefix(testStamp) + rootVolume:     "devbox-aaaaaaaaaa-bbbbbbbbbb-cccccccccc-root.qcow2",
		networkName(testStamp, "lab"):             "devbox-aaaaaaaaaa-bbbbbbbbbb-lab",
		multicastGroup(testStamp, "lab").String(): "239.255.45.114:14924",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestVerdictFormat(t *testing.T) {
	s := described(t, amd64Host(t, kvm, "vmx"))
	store(t, s.verdictPath("amd64"), frozen(t, "kvm-amd64.json"))
	// This clock starts at 2000-01-01, half a day before the verdict expires.
	synctest.Test(t, func(t *testing.T) {
		if got, why, err := s.chooseType(asking(auto)); got != qemu || !strings.Contains(why, "no progress for 35s") {
			t.Errorf("got %s (%s), %v", got, why, err)
		}
		if got, _, err := s.chooseType(asking(kvm)); got != kvm {
			t.Errorf("when asked for: got %s, %v", got, err)
		}
		time.Sleep(13 * time.Hour)
		if got, _, err := s.chooseType(asking(auto)); got != kvm {
			t.Errorf("once expired: got %s, %v", got, err)
		}
	})
}

func TestANewerVerdictIsRefused(t *testing.T) {
	s := described(t, amd64Host(t, kvm, "vmx"))
	store(t, s.verdictPath("amd64"), newer(frozen(t, "kvm-amd64.json")))
	if _, _, err := s.chooseType(asking(auto)); !errors.Is(err, state.ErrNewer) {
		t.Errorf("got %v", err)
	}
}
