package provision

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"devbox/internal/devfile"
)

func watcher(t *testing.T, dir, kind, body string) (w Watcher) {
	t.Helper()
	f := load(t, dir, "provision \""+kind+"\" {\n"+body+"\n}\n")
	f.Provisioners[0].Check(f.Preview(), func(b *devfile.Block) { w = Watch(b, f.Dir, Decode(b)) })
	must(t, f.Err())
	return w
}

// checkInputs writes both sets of files, and requires that the step reads just the first.
func checkInputs(t *testing.T, kind, body string, read, unread files) Inputs {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "a [b] *")
	in := watcher(t, unread.writeTo(t, read.writeTo(t, dir)), kind, body).Read()
	for name := range read {
		if in.Digests[name] == "" {
			t.Errorf("%s does not count", name)
		}
	}
	for name := range in.Digests {
		if _, wanted := read[name]; !wanted {
			t.Errorf("%s counts", name)
		}
	}
	return in
}

func TestInputsPatterns(t *testing.T) {
	in := checkInputs(t, "shell", `script = "a.sh"
		inputs = ["package*.json", "/db", "src/**/*.sql", "!**/old*", "../shared/*.conf", "typo"]`,
		files{"a.sh": "", "package.json": "", "package-lock.json": "", "db/a/b": "", "src/a.sql": "", "src/x/y/b.sql": "", "../shared/a.conf": ""},
		files{"x/package.json": "", "db/old.txt": "", "db/.git/HEAD": "", "db/.a.swp": "", "src/a.go": "", ".devbox/x": ""})
	if !slices.Equal(in.Unmatched, []string{"typo"}) {
		t.Errorf("unmatched: %q", in.Unmatched)
	}
	checkInputs(t, "file", "source = \"conf\"\ndestination = \"/a\"", files{"conf/a": "", "conf/b/c": ""}, files{"other": ""})
}

func TestWhatAPlaybookReads(t *testing.T) {
	isolateAnsible(t)
	checkInputs(t, "ansible", `playbook = "ops/site.yml"
		inventory = ["env/hosts"]
		args = ["-e", "@extra.yml"]`, files{
		"ops/site.yml": `
- import_playbook: more/db.yml
- hosts: all
  vars_files: [settings.yml]
  roles: [app, {role: "os_{{ family }}"}, ../away, shared, ns.kit.tool, installed]
  tasks:
    - ansible.builtin.include_tasks: {file: steps.yml}
    - include_role: name=late
    - template: src=short.j2 dest=/etc/README.md
    - copy: {src: "{{ playbook_dir }}/../web/", dest: README.md}
    - synchronize: {src: ../, dest: /project}
    - script: run.sh --fast
    - copy: {src: "conf/{{ item }}.ini", dest: /etc}
    - debug: {msg: "{{ lookup('file', 'motd.txt') }}"}
    - {name: README.md, shell: cat README.md}`,
		"ops/more/db.yml": "[{hosts: db, roles: [db]}]", "ops/more/roles/db/tasks/main.yml": "",
		"ops/settings.yml": "cert: site.pem", "ops/files/site.pem": "", "ops/motd.txt": "", "ops/run.sh": "", "ops/conf/a.ini": "",
		"ops/steps.yml": "[{import_tasks: inner}]", "ops/tasks/inner": "", "web/index.html": "", "extra.yml": "",
		"ops/templates/short.j2": "{% include 'part.j2' %}", "ops/templates/part.j2": "",
		"ops/group_vars/all.yml": "", "ops/host_vars/web/a.yml": "", "ops/filter_plugins/a.py": "",
		"env/hosts": "", "env/group_vars/all": "",
		"ops/roles/app/tasks/main.yml": `[{include_vars: "{{ os }}.yml"}]`, "ops/roles/app/vars/Debian.yml": "",
		"ops/roles/app/templates/app.conf.j2": "", "ops/roles/app/meta/main.yml": "dependencies: [{role: base}]",
		"ops/roles/base/defaults/main.yml": "", "ops/roles/late/files/a": "", "ops/roles/os_debian/tasks/main.yml": "",
		"away/tasks/main.yml": "", "library-roles/shared/handlers/main.yml": "",
		"ops/collections/ansible_collections/ns/kit/roles/tool/tasks/main.yml": "",
	}, files{
		"ansible.cfg": "[defaults]\nroles_path = library-roles\n", "README.md": "", "ops/README.md": "", "ops/other.yml": "",
		"ops/templates/unused.j2": "", "ops/roles/unused/tasks/main.yml": "", "ops/roles/app/README.md": "",
		"ops/roles/app/molecule/default/a.yml": "", "ops/filter_plugins/__pycache__/a.pyc": "", "ops/conf/a.txt": "",
		"ops/roles/installed/meta/.galaxy_install_info": "", "ops/roles/installed/tasks/main.yml": "",
	})
}

func TestOddProjectsAreScannedToTheEnd(t *testing.T) {
	isolateAnsible(t)
	dir := files{
		"site.yml":              "[{import_playbook: site.yml}, 1, {hosts: &a [*a], roles: [a, '', '{{']}]",
		"roles/a/meta/main.yml": "dependencies: [a]", "roles/a/tasks/main.yml": "{not: [yaml",
	}.writeTo(t, t.TempDir())
	must(t, os.Symlink("..", filepath.Join(dir, "roles/a/tasks/loop")))
	must(t, os.Symlink("gone", filepath.Join(dir, "roles/a/tasks/broken")))
	if got := watcher(t, dir, "ansible", `playbook = "site.yml"`).Read().Digests; got["roles/a/tasks/main.yml"] == "" {
		t.Errorf("got %v", got)
	}
}

func TestWhatAStepWritesIsNoChange(t *testing.T) {
	isolateAnsible(t)
	const task, stamp = "roles/a/tasks/main.yml", "group_vars/stamp.yml"
	dir := files{"site.yml": "[{roles: [a]}]", task: "", stamp: ""}.writeTo(t, t.TempDir())
	w := watcher(t, dir, "ansible", `playbook = "site.yml"`)
	run := func(notes Notes, written files, want ...string) {
		t.Helper()
		must(t, w.Around(&notes, func() error { written.writeTo(t, dir); return nil }))
		if got := slices.Sorted(slices.Values(w.Read().Written)); !slices.Equal(got, want) {
			t.Errorf("after %v: taken as written: %q, want %q", written, got, want)
		}
	}
	watched := Notes{watched: true, written: map[string]bool{filepath.Join(dir, stamp): true}}
	run(watched, files{stamp: "1", task: "# edited meanwhile"}, stamp)
	run(watched, files{task: "# and again"}, stamp)
	files{stamp: "the user's"}.writeTo(t, dir)
	run(watched, nil)
	run(Notes{}, files{task: "# by a program", "group_vars/new": ""}, "group_vars/new")
	run(Notes{}, files{task: "# in two runs"}, "group_vars/new", task)
}

func TestTheDevfilesVarsCount(t *testing.T) {
	f := load(t, t.TempDir(), `
		machine "web" {
		  groups = ["front"]
		  vars   = { a = 1 }
		}
		machine "db" { vars = { a = 1 } }
		group "all" { vars = { a = 1 } }
		group "back" {
		  children = ["db"]
		  vars     = { a = 1 }
		}
		group "shop" {
		  children = ["front"]
		  vars     = { a = 1 }
		}`)
	must(t, f.Err())
	web := f.Machines[slices.IndexFunc(f.Machines, func(m *devfile.Machine) bool { return m.Name == "web" })]
	for step, want := range map[Step]string{
		&shell{}:               "",
		&ansible{}:             "groups of machine web,vars of group all,vars of group shop,vars of machine web",
		&ansible{Limit: "all"}: "groups of machine web,vars of group all,vars of group back,vars of group shop,vars of machine db,vars of machine web",
	} {
		if got := strings.Join(slices.Sorted(maps.Keys(VarsInputs(step, f, web, true))), ","); got != want {
			t.Errorf("%+v: got %s", step, got)
		}
	}
}

func TestWhichPlaybooksAskQuestions(t *testing.T) {
	for play, want := range map[string]bool{
		"vars_prompt: [{name: a}]": true, "tasks: [{ansible.builtin.pause: {prompt: a}}]": true, "tasks: [{pause: }]": true,
		"tasks: [{pause: {seconds: 1}}, {pause: minutes=1}]": false,
	} {
		dir := files{"site.yml": "- " + play}.writeTo(t, t.TempDir())
		if (&ansible{playbook: dir + "/site.yml"}).scan(dir).prompts != want {
			t.Errorf("%s: want %v", play, want)
		}
	}
}
