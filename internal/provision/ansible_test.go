package provision

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"devbox/internal/ui"
)

const threeMachines = `
machine "web" { groups = ["front"] }
machine "web-2" { groups = ["front"] }
machine "db" {}`

// play runs the real ansible-playbook. Its playbook must log in nowhere.
func play(t *testing.T, playbook, body string, run Run) (string, error) {
	t.Helper()
	isolateAnsible(t)
	run.Dir = files{"site.yml": playbook}.writeTo(t, filepath.Join(t.TempDir(), `it's "é" 100%`))
	run.Inventory = writeInventory(t, load(t, run.Dir, threeMachines), "/keys")
	var shown strings.Builder
	run.Task = ui.New(nil, &shown, &shown).Task("shop")
	step := valid(t, run.Dir, "ansible", "playbook = \"site.yml\"\n"+body).(HostStep)
	must(t, step.Check())
	err := step.Run(t.Context(), run)
	return shown.String(), err
}

var listedHost = regexp.MustCompile(`(?m)\| {7}([\w-]+)$`)

func TestLimit(t *testing.T) {
	const playbook = "- {hosts: 'all,localhost', gather_facts: false}"
	everyone := Run{Machines: []string{"web", "web-2", "db"}, Everyone: true}
	for name, test := range map[string]struct {
		limit string
		run   Run
		want  []string
	}{
		"everyone":                    {"", everyone, []string{"db", "localhost", "web", "web-2"}},
		"everyone, with a limit":      {"front", everyone, []string{"web", "web-2"}},
		"a machine's own":             {"", Run{Machines: []string{"web"}, Own: true}, []string{"web"}},
		"a machine's own, with limit": {"front", Run{Machines: []string{"db"}, Own: true}, []string{"web", "web-2"}},
		"a selection":                 {"", Run{Machines: []string{"web", "db"}}, []string{"db", "localhost", "web"}},
		"a selection, with a limit":   {"front", Run{Machines: []string{"web", "db"}}, []string{"web"}},
		"a limit with a colon":        {"front:db", Run{Machines: []string{"web", "db"}}, []string{"db", "web"}},
	} {
		t.Run(name, func(t *testing.T) {
			test.run.Arguments = []string{"--list-hosts"}
			shown, err := play(t, playbook, `limit = "`+test.limit+`"`, test.run)
			var got []string
			for _, match := range listedHost.FindAllStringSubmatch(shown, -1) {
				got = append(got, match[1])
			}
			if slices.Sort(got); err != nil || !slices.Equal(got, test.want) {
				t.Errorf("got %q (%v), want %q\n%s", got, err, test.want, shown)
			}
		})
	}
}

func TestExtraVarsArriveInAPrivateFileThatIsRemoved(t *testing.T) {
	const playbook = `
- hosts: web
  gather_facts: false
  tasks:
    - assert: {that: ["token == 'hunter 2'", "ports == [80, 443]"]}
    - debug: {msg: "{{ lookup('pipe', 'xargs -0 </proc/$PPID/cmdline; stat -c mode=%a $(grep -az ^--extra-vars /proc/$PPID/cmdline | cut -d@ -f2)') }}"}
    - {fail: {}, tags: [unwanted]}
`
	shown, err := play(t, playbook, "extra_vars = { token = \"hunter 2\", ports = [80, 443] }\nskip_tags = [\"unwanted\"]", Run{Everyone: true})
	file := regexp.MustCompile(`--extra-vars=@(\S+)`).FindStringSubmatch(shown)
	if err != nil || file == nil || strings.Contains(shown, "hunter") || !strings.Contains(shown, "mode=600") {
		t.Fatalf("%v\n%s", err, shown)
	}
	if _, err := os.Stat(file[1]); err == nil {
		t.Errorf("%s is still there", file[1])
	}
}

func TestAFailedPlayIsAnError(t *testing.T) {
	shown, err := play(t, "- {hosts: db, gather_facts: false, tasks: [{fail: {msg: no luck}}]}", "", Run{Everyone: true})
	if err == nil || !strings.Contains(shown, "no luck") {
		t.Errorf("%v\n%s", err, shown)
	}
}

func TestTheUsersSettingsWin(t *testing.T) {
	const forks = "[defaults]\nforks = "
	for name, test := range map[string]struct {
		files            files
		configFile, want string
		variable         string
	}{
		"devbox's default": {files: files{"ansible.cfg": "[defaults]\n# forks = 2\n"}, want: "7"},
		"ansible.cfg":      {files: files{"ansible.cfg": forks + "2"}, want: "2"},
		"config_file":      {files: files{"ansible.cfg": "", "other.cfg": forks + "3"}, configFile: "other.cfg", want: "3"},
		"a variable":       {variable: "4", want: "4"},
	} {
		t.Run(name, func(t *testing.T) {
			isolateAnsible(t)
			if test.variable != "" {
				t.Setenv("ANSIBLE_FORKS", test.variable)
			}
			t.Setenv("LC_ALL", "C") // which Ansible refuses
			command := exec.Command("ansible-config", "dump", "--only-changed")
			command.Dir = test.files.writeTo(t, t.TempDir())
			command.Env = ansibleEnvironment(t.Context(), Run{Dir: command.Dir, Machines: make([]string, 7)}, test.configFile)
			dump := stdoutOf(t, command)
			for _, want := range []string{`DEFAULT_FORKS\(.*\) = ` + test.want + "\n", `ANSIBLE_PIPELINING\(.*\) = True`} {
				if !regexp.MustCompile(want).MatchString(dump) {
					t.Errorf("no %s in:\n%s", want, dump)
				}
			}
		})
	}
}

func TestAMissingAnsibleIsFoundBeforehand(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if err := new(ansible).Check(); err == nil || !strings.Contains(err.Error(), "ansible-playbook is not installed") {
		t.Errorf("got %v", err)
	}
}

// withSettings returns the variables that devbox adds to the environment of a project with this ansible.cfg.
func withSettings(t *testing.T, dir, config string) string {
	run := Run{Dir: files{"ansible.cfg": config}.writeTo(t, dir), Task: ui.Discard().Task("")}
	return strings.Join(ansibleEnvironment(t.Context(), run, "")[len(os.Environ()):], " ")
}

func TestAnsibleIsAskedForEachSetting(t *testing.T) {
	isolateAnsible(t)
	dir := t.TempDir() // one project, whose file changes
	for config, want := range map[string]string{
		"[ssh_connection]\npipelining = false\ntimeout = 7\n[defaults]\nforce_color = true\n": "ANSIBLE_FORKS=5 " +
			"ANSIBLE_PYTHON_INTERPRETER=auto_silent ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED=true",
		"[defaults]\nforks = 5\ninterpreter_python = auto\n[inventory]\nany_unparsed_is_failed = false\n" +
			"[unread]\npipelining = false\n": "ANSIBLE_PIPELINING=true ANSIBLE_TIMEOUT=60",
		"not a configuration": "",
	} {
		if got := withSettings(t, dir, config); got != strings.TrimSpace("PYTHONUNBUFFERED=1 LC_ALL=C.UTF-8 "+want) {
			t.Errorf("%q gave %s, want %s", config, got, want)
		}
	}
}

func TestAnsibleIsAskedOnce(t *testing.T) {
	isolateAnsible(t)
	dir := files{"ansible.cfg": "", "ansible-config": "#!/bin/sh\necho asked >>log"}.writeTo(t, t.TempDir())
	must(t, os.Chmod(filepath.Join(dir, "ansible-config"), 0o755))
	t.Setenv("PATH", dir)
	for range 3 {
		ansibleEnvironment(t.Context(), Run{Dir: dir}, "")
	}
	if log, _ := os.ReadFile(filepath.Join(dir, "log")); string(log) != "asked\n" {
		t.Errorf("the log is %q", log)
	}
}
