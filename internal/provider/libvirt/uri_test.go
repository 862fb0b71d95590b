package libvirt

import (
	"strings"
	"testing"
)

func TestParseURI(t *testing.T) {
	for text, want := range map[string]uri{
		"qemu:///system":                         {},
		"qemu:///session":                        {session: true},
		"qemu+unix:///system?socket=/a%20b/s":    {socket: "/a b/s"},
		"qemu+ssh://lab/session":                 {session: true, host: "lab"},
		"qemu+ssh://me@[::1]:2/system?keyfile=k": {host: "::1", port: "2", user: "me", keyFile: "k"},
	} {
		want.text = text
		if got, err := parseURI(text); err != nil || got != want {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
}

func TestRefusedURIs(t *testing.T) {
	for text, want := range map[string]string{
		"":                                      "only QEMU",
		"xen:///system":                         "only QEMU",
		"qemu+ssh:///system":                    "only QEMU",
		"qemu+tcp://lab/system":                 "tcp and tls",
		"qemu://lab/system":                     "tcp and tls",
		"qemu:///embed":                         "/system or /session",
		"qemu+ssh://lab/system?no_verify=1":     "no_verify is not supported",
		"qemu+ssh://-v/system":                  "not a host name",
		"qemu+ssh://me:hunter2@lab/system":      "cannot hold a password",
		"qemu+ssh://me:hunter2@lab:port/system": "cannot be read",
	} {
		if _, err := parseURI(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestRelay(t *testing.T) {
	for text, want := range map[string]string{
		"qemu+ssh://me@lab:2/session?keyfile=/a%20b": "|-p|2|-l|me|-i|/a b|--|lab|virt-ssh-helper qemu:///session",
		"qemu+ssh://lab/system?socket=/a%20b":        "|--|lab|nc -U '/a b'",
	} {
		u, err := parseURI(text)
		must(t, err)
		if got := strings.Join(u.relay(), "|"); !strings.HasSuffix(got, want) {
			t.Errorf("%s: got %s", text, got)
		}
	}
}
