package provision

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/guest/sshdtest"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// twoMachines is a project whose machines web and db are each a real sshd. A third, later, is not created.
func twoMachines(t *testing.T, project files) Run {
	isolateAnsible(t)
	run := Run{
		Dir: project.writeTo(t, t.TempDir()), Inventory: ".devbox/inventory.yml", Machines: []string{"web", "db"}, Everyone: true,
		All: Machines{
			Groups:  []*devfile.Group{{Name: "front", Machines: []string{"web"}}},
			Aliases: map[string][]string{"web": {"127.0.0.11", "web.test"}, "db": {"127.0.0.12", "db.test"}, "later": {"127.0.0.13"}},
		},
	}
	for _, name := range run.Machines {
		s := sshdtest.Start(t, "sh")
		files{"name": name}.writeTo(t, s.Home)
		target := guest.Target{Host: "127.0.0.1", Port: s.Port, User: s.User, Keys: []string{s.Key}, KnownHosts: s.KnownHosts}
		run.All.Hosts = append(run.All.Hosts, InventoryHost{
			Name: name, Target: target, Options: target.Options(), ControlPath: "none", Vars: devfile.Vars{"own": []byte(`"` + name + `"`)},
		})
	}
	text, err := Inventory(run.All.Hosts, run.All.Groups)
	must(t, err)
	must(t, state.WriteFile(filepath.Join(run.Dir, run.Inventory), text, 0o600))
	return run
}

const whoAmI = `
- hosts: all
  gather_facts: false
  tasks:
    - {raw: cat name, register: name}
    - debug: {msg: "<{{ inventory_hostname }} is {{ name.stdout }}, {{ own }}, in {{ group_names | join('+') }}>"}
`

// reached runs site.yml, and returns what its hosts said between angle brackets.
func reached(t *testing.T, run Run, body string) (said []string, shown string, err error) {
	var out strings.Builder
	run.Task = ui.New(nil, &out, &out).Task("shop")
	err = valid(t, run.Dir, "ansible", "playbook = \"site.yml\"\n"+body).(HostStep).Run(t.Context(), run)
	for _, match := range regexp.MustCompile(`"<(.*)>"`).FindAllStringSubmatch(out.String(), -1) {
		said = append(said, match[1])
	}
	return slices.Sorted(slices.Values(said)), out.String(), err
}

func TestAProjectsSettingsCannotBreakTheConnection(t *testing.T) {
	run := twoMachines(t, files{
		"site.yml": whoAmI,
		"ansible.cfg": `[defaults]
remote_user = deploy
remote_port = 1
private_key_file = gone
host_key_checking = false
transport = local
ask_pass = true
[inventory]
enable_plugins = ini
[ssh_connection]
ssh_args = -F gone -o UserKnownHostsFile=/dev/null
ssh_extra_args = -o ProxyCommand=false
`,
		"group_vars/all.yml": `{ansible_ssh_user: deploy, ansible_user: deploy, ansible_ssh_host: 127.0.0.99, ansible_ssh_port: 1,
			ansible_ssh_pass: a, ansible_password: a, ansible_private_key_file: gone, ansible_ssh_common_args: -F gone}`,
		"group_vars/front.yml": "{ansible_connection: local, ansible_ssh_args: -F gone}",
	})
	want := []string{"db is db, db, in ungrouped", "web is web, web, in front"}
	if got, shown, err := reached(t, run, ""); err != nil || !slices.Equal(got, want) {
		t.Fatalf("%v\n%s", err, shown)
	}
	// Nor can they switch the check of the host key off.
	must(t, guest.Pin(run.All.Hosts[0].Target.KnownHosts, strings.TrimSpace(stdoutOf(t, exec.Command("ssh-keygen", "-yf", run.All.Hosts[0].Target.Keys[0])))))
	if _, shown, err := reached(t, run, `limit = "web"`); err == nil || !strings.Contains(shown, "Host key verification failed") {
		t.Errorf("%v\n%s", err, shown)
	}
}

func TestAPlayStillChoosesItsUserAndConnection(t *testing.T) {
	run := twoMachines(t, files{"name": "this computer", "site.yml": `
- {hosts: web, connection: local, gather_facts: false, tasks: [{raw: cat name, register: name}, {debug: {msg: "<{{ name.stdout }}>"}}]}
- {hosts: db, vars: {ansible_user: someone-else}, gather_facts: false, tasks: [{raw: "true"}]}`})
	if got, shown, _ := reached(t, run, ""); !slices.Equal(got, []string{"this computer"}) || !strings.Contains(shown, "someone-else@127.0.0.1: Permission denied") {
		t.Error(shown)
	}
}

func TestAProjectsOwnInventory(t *testing.T) {
	run := twoMachines(t, files{
		"site.yml":  whoAmI,
		"addresses": "[nodes]\n127.0.0.11\nnode2 ansible_user=vagrant ansible_port=1 own=theirs\n127.0.0.13\n",
		"names":     "[web]\nweb.test\ndb ansible_host=127.0.0.12\n", "host_vars/node2.yml": "ansible_host: 127.0.0.12",
	})
	own := run
	own.Own, own.Machines = true, []string{"web"}
	for _, test := range []struct {
		run  Run
		body string
		want []string
	}{
		{run, `inventory = ["addresses"]`, []string{"127.0.0.11 is web, web, in front+nodes+web", "node2 is db, theirs, in db+nodes"}},
		{own, `args = ["-i", "names"]`, []string{"web.test is web, web, in front+web"}},
	} {
		if got, shown, err := reached(t, test.run, test.body); err != nil || !slices.Equal(got, test.want) {
			t.Errorf("%s: %v\n%s", test.body, err, shown)
		}
	}
	if left, _ := filepath.Glob(run.Dir + "/.devbox/inventory-*"); len(left) > 0 {
		t.Errorf("it left %q", left)
	}
}

func TestASkippedPlayOnLocalhostIsNoted(t *testing.T) {
	for limit, noted := range map[string]bool{"": true, "web,localhost": false} {
		run := Run{Machines: []string{"web"}, Own: true}
		shown, err := play(t, "[{hosts: localhost, gather_facts: false, tasks: [{debug: {msg: prepared}}]}]", `limit = "`+limit+`"`, run)
		if err != nil || strings.Contains(shown, `set limit = "${self.name},localhost"`) != noted || strings.Contains(shown, "prepared") == noted {
			t.Errorf("limit %q: %v\n%s", limit, err, shown)
		}
	}
}

func TestAChangedRoleVersionIsInstalled(t *testing.T) {
	isolateAnsible(t)
	dir := files{"src/meta/main.yml": "galaxy_info: {author: x}", "site.yml": "[]"}.writeTo(t, t.TempDir())
	t.Setenv("ANSIBLE_ROLES_PATH", dir+"/installed")
	git := exec.Command("sh", "-ec", `git init -q; for v in v1 v2; do
		echo $v >version; git add .; git -c user.name=x -c user.email=x@example.invalid commit -qm $v; git tag $v; done`)
	git.Dir = dir + "/src"
	stdoutOf(t, git)
	for _, test := range []struct {
		version   string
		downloads bool
	}{{"v1", true}, {"v2", true}, {"v2", false}} {
		files{"req.yml": "- {name: kit, src: 'git+file://" + dir + "/src', version: " + test.version + "}"}.writeTo(t, dir)
		var said strings.Builder
		step := valid(t, dir, "ansible", "playbook = \"site.yml\"\ngalaxy_file = \"req.yml\"").(*ansible)
		must(t, step.installRequirements(t.Context(), process{dir: dir, env: os.Environ(), output: &said}))
		got, _ := os.ReadFile(dir + "/installed/kit/version")
		if string(got) != test.version+"\n" || strings.Contains(said.String(), "extracting") != test.downloads {
			t.Errorf("%+v: it has %q\n%s", test, got, &said)
		}
	}
}
