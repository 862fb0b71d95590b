package provision

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"devbox/internal/devfile"
)

// wrapAnsible returns a function that puts a script before the real ansible-playbook in PATH.
// REAL in the script stands for that, and PYTHON for its Python.
func wrapAnsible(t *testing.T) func(script string) {
	program, err := exec.LookPath("ansible-playbook")
	must(t, err)
	names, dir := strings.NewReplacer("REAL", program, "PYTHON", strings.TrimSpace(firstLine(program)[2:])), t.TempDir()
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return func(script string) {
		must(t, os.WriteFile(dir+"/ansible-playbook", []byte(names.Replace(script)), 0o700))
	}
}

const pythonLauncher = "#!PYTHON\nimport os\nimport sys\nfrom ansible.cli.playbook import main\n"

func TestAWrapperCountsByWhatItAdds(t *testing.T) {
	isolateAnsible(t)
	t.Setenv("ANSIBLE_TIMEOUT", "5")
	dir := files{"project/.env": "APP=1"}.writeTo(t, t.TempDir())
	notes := notesOf(t, dir, `  tasks: [debug: {msg: "{{ lookup('env', 'APP') }}"}]`)
	must(t, notes.Unknown)
	wrap := wrapAnsible(t)
	const added, ending = "ansible-playbook's wrapper added", "from ansible.cli.playbook import main\nif __name__ == '__main__':\n"
	for script, want := range map[string]string{
		"#!/bin/sh\nexport SHIM_ROOT=$HOME; exec REAL \"$@\"": "",
		"#!/bin/sh\n'''exec' PYTHON \"$0\" \"$@\"\n' '''\nimport sys\n" + ending +
			"    if sys.argv[0].endswith('.exe'):\n        sys.argv[0] = sys.argv[0][:-4]\n    sys.exit(main())\n": "",
		"#!/bin/sh\nexec REAL -e a=1 \"$@\"":                   added,
		"#!/bin/sh\nANSIBLE_RUN_TAGS=a exec REAL \"$@\"":       added,
		"#!/bin/sh\ncd ops; exec REAL \"$@\"":                  added,
		"#!/bin/sh\nunset ANSIBLE_TIMEOUT; exec REAL \"$@\"":   added,
		"#!/bin/sh\nset -a; . ./.env; exec REAL \"$@\"":        "$APP added",
		pythonLauncher + "sys.argv += ['-e', 'a=1']\nmain()\n": added,
	} {
		if wrap(script); changeSince(notes, dir) != want {
			t.Errorf("got %q, want %q, with\n%s", changeSince(notes, dir), want, script)
		}
	}
}

func TestAnEditToAWrapperEndsTheMatch(t *testing.T) {
	isolateAnsible(t)
	wrap := wrapAnsible(t)
	for _, script := range []string{
		"#!/bin/sh\nANSIBLE_HOST_KEY_CHECKING=False exec REAL -e a=VALUE \"$@\"",
		pythonLauncher + "os.environ['APP'] = 'VALUE'\nmain()\n",
	} {
		dir := t.TempDir()
		wrap(strings.Replace(script, "VALUE", "1", 1))
		notes := notesOf(t, dir, "  tasks: []")
		must(t, notes.Unknown)
		if got := changeSince(notes, dir); got != "" {
			t.Errorf("before the edit: %s, with\n%s", got, script)
		}
		if wrap(strings.Replace(script, "VALUE", "2", 1)); changeSince(notes, dir) != "ansible-playbook's wrapper changed" {
			t.Errorf("after the edit: %q, with\n%s", changeSince(notes, dir), script)
		}
		if _, err := ShareableReads(&devfile.File{Dir: dir}, notes.Reads); err == nil || !strings.Contains(err.Error(), "is a wrapper") {
			t.Errorf("a push gives %v, with\n%s", err, script)
		}
	}
}
