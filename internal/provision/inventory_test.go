package provision

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"devbox/internal/devfile"
	"devbox/internal/guest"
)

// isolateAnsible keeps the user's own settings out of a test, and the test out of the user's home.
func isolateAnsible(t *testing.T) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "ANSIBLE_") {
			t.Setenv(name, "")
			must(t, os.Unsetenv(name))
		}
	}
	t.Setenv("HOME", files{".ansible.cfg": ""}.writeTo(t, t.TempDir()))
	t.Setenv("LC_ALL", "C.UTF-8")
}

func stdoutOf(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	command.Stderr = &stderr
	out, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, &stderr)
	}
	return string(out)
}

// writeInventory lists all of a Devfile's machines but one called absent. Their keys are in keyDir.
func writeInventory(t *testing.T, f *devfile.File, keyDir string) string {
	t.Helper()
	var hosts []InventoryHost
	for _, m := range f.Machines {
		target := guest.Target{Host: "127.0.0.1", Port: 20022, User: "no", Keys: []string{keyDir + "/key"}, KnownHosts: keyDir + "/known_hosts"}
		if m.Name != "absent" {
			hosts = append(hosts, InventoryHost{
				Name: m.Name, Target: target, Options: target.Options(), ControlPath: "/tmp/socket-%r", IP: "10.66.1.100", Vars: m.Vars,
			})
		}
	}
	text, err := Inventory(hosts, f.Groups)
	must(t, err)
	return filepath.Join(files{"inventory.yml": string(text)}.writeTo(t, f.Dir), "inventory.yml")
}

// readBack fills result with Ansible's view of an inventory.
func readBack[T any](t *testing.T, inventory string, flags ...string) (result T) {
	t.Helper()
	command := exec.Command("ansible-inventory", append([]string{"--inventory", inventory}, flags...)...)
	command.Env = append(os.Environ(), "ANSIBLE_INVENTORY_UNPARSED_FAILED=true")
	must(t, json.Unmarshal([]byte(stdoutOf(t, command)), &result))
	return result
}

func TestAnsibleReadsVariablesBack(t *testing.T) {
	isolateAnsible(t)
	// JSON is HCL too.
	const values = `{
		"yes": "no", "octal": "0755", "time": "12:30", "date": "2020-01-01", "tilde": "~", "empty": "", "marks": "a: b # c <&> *d !e",
		"lines": "one\n  two\t\r\n", "quotes": "it's \"x\" \\", "wide": "café 開発 🙂 \u0085 \u007f \u2028", "template": "{{ other }}",
		"number": 8080, "fraction": -0.5, "tiny": 0.0000001, "huge": 1e21, "flag": false,
		"nested": {"on": [1, "1", null, {"<<": "x"}], "none": []}, "ansible_user": "mine"
	}`
	f := load(t, t.TempDir(), "machine \"web\" {\n vars = "+values+"\n}")
	must(t, f.Err())
	got := readBack[map[string]json.RawMessage](t, writeInventory(t, f, "/keys"), "--host", "web")

	want := map[string]any{"ansible_host": "127.0.0.1", "ansible_port": 20022.0, "devbox_ip": "10.66.1.100", "ansible_ssh_private_key_file": "/keys/key"}
	must(t, json.Unmarshal([]byte(values), &want))
	for name, value := range want {
		var read any
		if err := json.Unmarshal(got[name], &read); err != nil || !reflect.DeepEqual(read, value) {
			t.Errorf("%s is %s, want %#v", name, got[name], value)
		}
	}
}

func TestAnsibleReadsGroupsBack(t *testing.T) {
	isolateAnsible(t)
	f := load(t, t.TempDir(), `
		machine "no" { groups = ["front"] }
		machine "absent" { groups = ["front"] }
		machine "work-node" { count = 2 }
		group "cluster" {
		  children = ["front", "work_node"]
		  vars     = { region = "dev" }
		}`)
	must(t, f.Err())
	got := readBack[map[string]struct {
		Hosts, Children []string
		Hostvars        map[string]struct{ Region string }
	}](t, writeInventory(t, f, "/keys"), "--list")
	for name, pair := range map[string][2][]string{
		"front":     {got["front"].Hosts, {"no"}},
		"work_node": {got["work_node"].Hosts, {"work-node-1", "work-node-2"}},
		"cluster":   {got["cluster"].Children, {"front", "work_node"}},
	} {
		if !slices.Equal(pair[0], pair[1]) {
			t.Errorf("%s holds %q, want %q", name, pair[0], pair[1])
		}
	}
	if hosts := got["_meta"].Hostvars; len(hosts) != 3 || hosts["work-node-2"].Region != "dev" {
		t.Errorf("the hosts are %v", hosts)
	}
}

func TestAwkwardPathsReachSSHThroughAnsible(t *testing.T) {
	isolateAnsible(t)
	const keyDir = `/it's a "café" 100%d {{ x }} \`
	f := load(t, t.TempDir(), `machine "web" {}`)
	// In place of a login, Ansible's ssh notes how it understands its arguments.
	files{"ssh": "#!/bin/sh\nssh -F /dev/null -G \"$@\" >\"$0.settings\"\n"}.writeTo(t, f.Dir)
	ssh := filepath.Join(f.Dir, "ssh")
	must(t, os.Chmod(ssh, 0o755))
	command := exec.Command("ansible", "--inventory", writeInventory(t, f, keyDir), "web", "-m", "raw", "-a", "true")
	command.Env = append(os.Environ(), "ANSIBLE_SSH_EXECUTABLE="+ssh)
	stdoutOf(t, command)

	settings, err := os.ReadFile(ssh + ".settings")
	must(t, err)
	// Some versions of ssh show the key's path before they expand it.
	shown := "\n" + strings.ReplaceAll(string(settings), "%%", "%")
	for _, want := range []string{
		"user no", "port 20022", "stricthostkeychecking true", "controlpath /tmp/socket-no",
		"userknownhostsfile " + keyDir + "/known_hosts", "identityfile " + keyDir + "/key",
	} {
		if !strings.Contains(shown, "\n"+want+"\n") {
			t.Errorf("no line %q in:%s", want, shown)
		}
	}
}

func TestBecomeUsesWhatTheGuestHas(t *testing.T) {
	isolateAnsible(t)
	f := load(t, t.TempDir(), `
		machine "both" {}
		machine "doas" {}
		machine "own" { vars = { ansible_become_exe = "mine" } }`)
	must(t, f.Err())
	// Each guest is a folder of programs that only say how they were called.
	const program = "#!/bin/sh\necho \"${0##*/} $*\" >\"$PATH/called\"\nfor last; do :; done\nexec sh -c \"$last\"\n"
	files{
		"both/sudo": program, "both/doas": program, "doas/doas": program, "own/mine": program, "own/sudo": program,
		"shell": "#!/bin/sh\nfor last; do :; done\nPATH=" + f.Dir + "/${last##*guest=} && PATH=${PATH%%.end*} exec /bin/sh -c \"$last\"\n",
	}.writeTo(t, f.Dir)
	stdoutOf(t, exec.Command("sh", "-c", `cd "$0" && chmod -R +x . && for d in */; do ln -s /bin/sh /bin/sleep "$d"; done`, f.Dir))
	stdoutOf(t, exec.Command("ansible", "--inventory", writeInventory(t, f, "/keys"), "all", "--become", "--become-user=other",
		"-e", "ansible_ssh_executable="+f.Dir+"/shell", "-m", "raw", "-a", ": guest={{ inventory_hostname }}.end"))

	for guest, want := range map[string]string{
		"both": "sudo -H -S -n -u other /bin/sh -c ",
		"doas": "doas -n -u other /bin/sh -c ",
		"own":  "mine -H -S -n -u other /bin/sh -c ",
	} {
		called, err := os.ReadFile(filepath.Join(f.Dir, guest, "called"))
		if !strings.HasPrefix(string(called), want) {
			t.Errorf("%s ran %q (%v), want %q", guest, called, err, want)
		}
	}
}
