package guest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"devbox/internal/state"
)

func runLocally(t *testing.T, script string) string {
	t.Helper()
	out, err := exec.Command("sh", "-c", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return string(out)
}

// underRoot runs a script with the system's folders moved to a new one that holds these files, and returns that.
func underRoot(t *testing.T, files map[string]string, s *script) string {
	t.Helper()
	root := t.TempDir()
	for name, text := range files {
		must(t, state.WriteFile(filepath.Join(root, name), []byte(text), 0o600))
	}
	moved := strings.NewReplacer("/etc/", root+"/etc/", "/var/", root+"/var/", "/proc/", root+"/proc/", "/run/", root+"/run/")
	runLocally(t, moved.Replace(s.String()))
	return root
}

func TestHostsHoldTheNameThatCloudInitGave(t *testing.T) {
	for _, test := range []struct{ running, hostname, fqdn, want string }{
		{"web", "web", "web", "10.0.0.2 web # devbox\n"},
		{"web", "devbox", "devbox", "10.0.0.2 web # devbox\n"}, // a warm start
		{"shop", "shop", "web.localdomain", "10.0.0.2 web # devbox\n127.0.1.1 shop # devbox\n"},
		{"shop.a.test", "shop", "shop.a.test", "10.0.0.2 web # devbox\n127.0.1.1 shop.a.test shop # devbox\n"},
		{"web", "web", "web.a.test", "10.0.0.2 web.a.test web # devbox\n"},
	} {
		const mine = "# see manage_etc_hosts\n127.0.0.1 localhost\n"
		root := underRoot(t, map[string]string{
			"etc/hosts": mine + "10.0.0.9\tgone# devbox\n", "etc/cloud/templates/hosts.debian.tmpl": "{{fqdn}}\n",
			"proc/sys/kernel/hostname":        test.running + "\n",
			"var/lib/cloud/data/set-hostname": "{\n \"fqdn\": \"" + test.fqdn + "\",\n \"hostname\": \"" + test.hostname + "\"\n}\n",
		}, newScript("names").call("set_hosts", "10.0.0.3 old").call("set_hosts", "10.0.0.2 web"))
		if got := readText(t, root+"/etc/hosts"); got != mine+test.want {
			t.Errorf("%+v: got\n%s", test, got)
		}
		if got := readText(t, root+"/etc/cloud/templates/hosts.debian.tmpl"); got != "{{fqdn}}\n"+test.want {
			t.Errorf("%+v: the next boot would write\n%s", test, got)
		}
	}
}

func TestEquipKeepsTheLoginUsable(t *testing.T) {
	home := t.TempDir()
	root := underRoot(t, map[string]string{
		"etc/passwd": "", "etc/shadow": "dev:$6$a:0:0:99999:7:::\nother:$6$b:0:0:99999:7:::\n",
		"etc/ssh/sshd_config": "AuthorizedKeysFile\t.ssh/authorized_keys\n",
	}, newScript("login").line("chown() { :; }; id() { :; }; reload_sshd() { :; }").call("prepare_user", "dev", home))
	if got := readText(t, root+"/etc/shadow"); strings.Contains(got, "$6$a:0:") || !strings.Contains(got, ":0:99999:7:::\nother:$6$b:0:0:") {
		t.Errorf("only dev's password should have been renewed:\n%s", got)
	}
	if got := readText(t, root+"/etc/ssh/sshd_config"); got != "AuthorizedKeysFile\t.ssh/authorized_keys .ssh/authorized_keys2\n" {
		t.Errorf("sshd_config is %q", got)
	}
	_, err := os.Stat(home + "/.ssh/authorized_keys2")
	must(t, err)
}
