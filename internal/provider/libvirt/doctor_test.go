package libvirt

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	lv "github.com/digitalocean/go-libvirt"

	"devbox/internal/ui"
)

func TestFirewallsThatGetInTheWay(t *testing.T) {
	const docker, settings = "sys/class/net/docker0", "etc/libvirt/network.conf"
	for name, c := range map[string]struct {
		files   fstest.MapFS
		version uint64
		want    string
	}{
		"none":                  {fstest.MapFS{}, 11_003_000, ""},
		"Docker":                {fstest.MapFS{docker: {}, settings: {Data: []byte(`#firewall_backend = "iptables"`)}}, 11_003_000, "Docker"},
		"Docker, with iptables": {fstest.MapFS{docker: {}, settings: {Data: []byte(`firewall_backend = "iptables"`)}}, 11_003_000, ""},
		"Docker, old libvirt":   {fstest.MapFS{docker: {}}, 9_000_000, ""},
		"firewalld":             {fstest.MapFS{"run/firewalld": {}}, 9_000_000, "firewalld"},
	} {
		var e examination
		e.firewalls(c.files, c.version)
		got := ""
		for _, finding := range e.findings {
			got += finding.Check
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestOnlyDevboxsOwnAutostartsAreCancelled(t *testing.T) {
	dir := t.TempDir()
	own := marshalStamp(testStamp, "web")
	for name, text := range map[string]string{"own.xml.once": own, "asked.xml": own, "other.xml.once": "<domain/>"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cancelAutostarts(dir)
	if left, _ := os.ReadDir(dir); fmt.Sprint(left) != "[- asked.xml - other.xml.once]" {
		t.Errorf("left: %v", left)
	}
}

func TestKnownFaultsOfAHostAreNamed(t *testing.T) {
	for version, want := range map[uint64]bool{11_001_000: false, 11_002_000: true, 11_003_000: true, 11_004_000: false} {
		if hint := ui.HintOf(explainRevert(lv.Error{Message: "load of internal snapshot failed"}, version)); strings.Contains(hint, "11.4") != want {
			t.Errorf("%d: %q", version, hint)
		}
	}
	limited := errors.New("libvirt:  error : cannot limit core file size of process 1059 to 18446744073709551615: Operation not permitted")
	if hint := ui.HintOf((uri{session: true}).explainStart(limited, "app-web", kvm)); !strings.Contains(hint, "max_core") {
		t.Error(hint)
	}
	denied := errors.New("Could not open backing file: Could not open '/home/me/.vms/base.qcow2': Permission denied")
	if err := (uri{}).explainStart(denied, "app-web", qemu); !strings.Contains(err.Error(), "hidden folder") {
		t.Error(err)
	}
}
