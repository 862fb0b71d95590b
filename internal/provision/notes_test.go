package provision

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"devbox/internal/build"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// notesOf runs the real ansible-playbook on tasks that need no machine, in the folder "project" of dir.
func notesOf(t *testing.T, dir, play string) (notes Notes) {
	t.Helper()
	project := files{
		"ops/site.yml": "- hosts: all\n  gather_facts: false\n" + play, ".devbox/inventory.yml": "all: {hosts: {web: }}",
	}.writeTo(t, filepath.Join(dir, "project"))
	var said strings.Builder
	run := Run{
		Dir: project, Inventory: project + "/.devbox/inventory.yml", Machines: []string{"web"}, Everyone: true,
		Task: ui.New(nil, &said, &said).Task("web"), Notes: &notes, Cached: true,
	}
	if err := (&ansible{playbook: project + "/ops/site.yml"}).Run(t.Context(), run); err != nil {
		t.Fatalf("%v\n%s", err, &said)
	}
	return notes
}

// changeSince says what would now keep a checkpoint of notesOf from matching.
func changeSince(notes Notes, dir string) string {
	project, chain := dir+"/project", build.Chain{{Reads: notes.Reads}}
	_, reason := chain.Follows(chain, &build.Present{Dir: project, Ansible: sync.OnceValue(func() build.Ansible { return ProbeAnsible(project) })})
	return reason
}

func TestEachKindOfAnsibleInputIsNoted(t *testing.T) {
	isolateAnsible(t)
	const task = "- set_fact: {a: 1}\n"
	inputs := files{
		"project/common/tasks.yml": task, "outside/tasks.yml": task, "roles/shared/tasks/main.yml": task, "project/via.yml": "a: 1\n",
		"kits/ansible_collections/my/kit/roles/tool/tasks/main.yml": task, "project/ops/motd": "", "project/ops/conf/a.ini": "",
		"project/ops/filter_plugins/own.py": "class FilterModule:\n  def filters(self): return {'own': str}\n",
		"project/ansible.cfg":               "[defaults]\ncollections_path = ../kits\nroles_path = ../roles\nlog_path = ansible.log\n",
	}
	dir := inputs.writeTo(t, t.TempDir())
	notes := notesOf(t, dir, `  roles: [shared, my.kit.tool]
  tasks:
    - include_tasks: ../common/tasks.yml
    - include_tasks: `+dir+`/outside/tasks.yml
    - include_vars: "{{ playbook_dir | dirname }}/via.yml"
    - debug: {msg: "{{ lookup('env', 'APP') | own }} {{ lookup('file', 'motd') }} {{ query('fileglob', 'conf/*') }} {{ 'flag' is exists }}"}`)
	must(t, notes.Unknown)
	change := func() string { return changeSince(notes, dir) }
	files{"project/README": "", "project/ops/other.yml": "", "roles/unused/tasks/main.yml": ""}.writeTo(t, dir)
	if reason := change(); reason != "" {
		t.Fatalf("with nothing changed that it reads: %s", reason)
	}
	for name, text := range inputs {
		if (files{name: text + "#"}).writeTo(t, dir); !strings.Contains(change(), filepath.Base(name)+" changed") {
			t.Errorf("after an edit to %s: %q", name, change())
		}
		files{name: text}.writeTo(t, dir)
	}
	for _, name := range []string{"project/flag", "project/ops/conf/b.ini", "project/ops/group_vars", "roles/shared/vars"} {
		if (files{name: ""}).writeTo(t, dir); change() == "" {
			t.Errorf("a new %s goes unseen", name)
		}
		must(t, os.Remove(filepath.Join(dir, name)))
	}
	if t.Setenv("APP", "2"); change() != "$APP added" {
		t.Errorf("after a change to the environment: %q", change())
	}
	if slices.ContainsFunc(notes.Reads, func(r build.Read) bool {
		return strings.Contains(r.Name, "/project/") || strings.Contains(r.Name, state.LocalDir)
	}) {
		t.Errorf("no clone would match %v", notes.Reads)
	}
}

// installAnsible puts a second installation first in PATH, in a virtual environment. It returns the folder of its packages.
func installAnsible(t *testing.T) string {
	dir := t.TempDir()
	packages := stdoutOf(t, exec.Command("sh", "-ec", `script=$(command -v ansible-playbook)
		python=$(sed -n '1s/^#! *//p' "$script")
		$python -m venv --without-pip --system-site-packages "$0"
		{ echo "#!$0/bin/python"; sed 1d "$script"; } >"$0/bin/ansible-playbook"
		chmod +x "$0/bin/ansible-playbook"
		packages=$(echo "$0"/lib/python*/site-packages)
		cp -Rs "$($python -c 'import ansible; print(ansible.__path__[0])')" "$packages"
		cp --remove-destination "$(realpath "$packages/ansible/release.py")" "$packages/ansible/release.py"
		printf %s "$packages"`, dir))
	t.Setenv("PATH", dir+"/bin:"+os.Getenv("PATH"))
	return packages
}

func TestAnsibleCountsByWhatItIsAndNotByWhereItIs(t *testing.T) {
	isolateAnsible(t)
	const role = "ansible_collections/my/kit/roles/tool/tasks/main.yml"
	kit := files{role: "- set_fact: {a: 1}\n"}
	dir, first := t.TempDir(), kit.writeTo(t, installAnsible(t))
	notes := notesOf(t, dir, "  roles: [my.kit.tool]")
	must(t, notes.Unknown)
	for _, r := range notes.Reads {
		if r.Source == build.OnHost && r.Digest != "" && !holds(filepath.Dir(dir), build.HostPath(dir+"/project", r.Name)) {
			t.Errorf("another computer would not match %s", r.Name)
		}
	}
	want := func(reason string) {
		t.Helper()
		if got := changeSince(notes, dir); got != reason {
			t.Errorf("got %q, want %q", got, reason)
		}
	}
	second := kit.writeTo(t, installAnsible(t))
	files{build.AnsibleRelease: "__version__ = '1'"}.writeTo(t, first)
	want("")
	files{role: "[]"}.writeTo(t, second)
	want(role + " changed")
	kit.writeTo(t, second)
	files{build.AnsibleRelease: "__version__ = '99'"}.writeTo(t, second)
	want("Ansible's version changed")
}

func TestWhatCannotBeNotedIsSaid(t *testing.T) {
	isolateAnsible(t)
	for task, want := range map[string]string{
		`debug: {msg: "{{ lookup('pipe', 'true') }}"}`:          "it runs a pipe lookup on this computer",
		`{raw: "true", delegate_to: localhost}`:                 "it runs a task on this computer",
		`debug: {msg: "{{ lookup('password', '../secret') }}"}`: "it writes secret on this computer",
	} {
		if got := fmt.Sprint(notesOf(t, t.TempDir(), "  tasks:\n    - "+task).Unknown); got != want {
			t.Errorf("%s: got %s", task, got)
		}
	}
}
