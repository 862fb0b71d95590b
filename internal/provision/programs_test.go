package provision

import (
	"path/filepath"
	"strings"
	"testing"

	"devbox/internal/state"
)

func programsIn(t *testing.T, files map[string]string, step func(dir string) Step) string {
	dir := t.TempDir()
	for name, text := range files {
		if err := state.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return strings.ReplaceAll(strings.Join(Watcher{dir: dir, step: step(dir)}.Programs([]string{dir + "/quoted.sh", dir + "/token"}), " "), dir+"/", "")
}

func TestProgramsOfALocalStep(t *testing.T) {
	files := map[string]string{
		"a.sh": "", "bin/b.sh": `. "$(dirname "$0")/lib.sh"`, "bin/lib.sh": "", "tool.py": "", "Makefile": "", "token": "abc.def\n", "quoted.sh": "echo to ${name} now\n", "join.sh": "",
	}
	for text, want := range map[string]string{
		`./a.sh token`: "a.sh",
		`if X=1 sudo -E bash -x a.sh; then :; fi`: "a.sh",
		`cd bin && ./b.sh`:                        "bin/b.sh bin/lib.sh",
		`echo "$(python3 "$PWD/tool.py" token)"`:  "tool.py",
		`sh <a.sh`:                                "a.sh",
		`cat a.sh | bash`:                         "a.sh",
		`eval "$(cat a.sh)"`:                      "a.sh",
		`echo to web now; join --token abc.def`:   "quoted.sh",
		`make test`:                               "Makefile",
		`cp join.sh /tmp; kubectl --kubeconfig ./token get nodes >a.sh`: "",
	} {
		if got := programsIn(t, files, func(string) Step { return &local{script: &shell{Text: text}} }); got != want {
			t.Errorf("%s runs %q, want %q", text, got, want)
		}
	}
}

func TestProgramsOfAPlaybook(t *testing.T) {
	got := programsIn(t, map[string]string{
		"site.yml": `
- hosts: all
  vars_files: [plain.yml, jinja.yml, connection.yml]
  roles: [web]
  tasks:
    - copy: {src: kubeconfig.yml, dest: /tmp}
    - script: join.sh
    - command: "{{ playbook_dir }}/here.sh"
      delegate_to: localhost`,
		"plain.yml": "token: abc", "jinja.yml": "x: '{{ y }}'", "connection.yml": "ansible_ssh_common_args: -oProxyCommand=x",
		"kubeconfig.yml": "users: [{name: admin}]", "join.sh": "#!/bin/sh", "here.sh": "", "filter_plugins/f.py": "",
		"roles/web/tasks/main.yml": "- debug: msg=x", "roles/web/files/page.yml": "{{ x }}",
	}, func(dir string) Step { return &ansible{playbook: dir + "/site.yml"} })
	if want := "ansible.cfg connection.yml filter_plugins/f.py here.sh jinja.yml roles/web/tasks/main.yml site.yml"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
