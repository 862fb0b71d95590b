package scenario

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"devbox/internal/state"
)

func (r *rig) write(name, text string) {
	r.t.Helper()
	r.check(state.WriteFile(filepath.Join(r.dir, name), []byte(text), 0o600))
}

// wantRuns runs up, and checks how many steps it ran.
func (r *rig) wantRuns(want int, says ...string) {
	r.t.Helper()
	if got := strings.Count(r.exits(0, "up", says...), "provisioning: "); got != want {
		r.failf("%d steps ran, want %d", got, want)
	}
}

func TestAStepThatReboots(t *testing.T) {
	for script, test := range map[string]struct {
		status      int
		says, files string
	}{
		"fake-write one; fake-restart; make":    {1, "before it had finished", "one"},
		"fake-restart; reboot; fake-write one":  {1, "before it had finished", ""},
		"fake-write one; fake-restart; reboot":  {0, "the step rebooted the guest", "one two"},
		"fake-write one; fake-schedule":         {0, "the guest is rebooting", "one two"},
		"fake-write one; fake-crash":            {1, "crashed or was reset", ""},
		"fake-write one; fake-crash; reboot -f": {0, "the step rebooted the guest", "two"},
	} {
		scenario(t, func(r *rig) {
			r.declare(`machine "web" {
				provision "shell" { inline = "` + script + `" }
				provision "shell" { inline = "fake-write two" }
			}`)
			r.exits(test.status, "up", test.says)
			r.wantFiles("web", test.files)
			if done := len(r.record("web").Steps); done != 2-2*test.status {
				r.failf("%d steps are on record", done)
			}
		})
	}
}

func TestAStepWithABareCarriageReturnStaysDone(t *testing.T) {
	scenario(t, func(r *rig) {
		for _, lineEnd := range []string{`\n`, `\r`} { // the releases gave the second the digest of the first
			r.declare("machine \"web\" {\nprovision \"shell\" { inline = \"tr -d '" + lineEnd + "'\" }\n}")
			r.must("up")
		}
		r.wantRuns(0)
		if said := strings.Join(r.history, ""); strings.Count(said, "provisioning: ") != 1 {
			r.failf("it ran again")
		}
	})
}

func TestPlanNamesTheFileThatChanged(t *testing.T) {
	scenario(t, func(r *rig) {
		r.write("setup.sh", "one")
		r.write("db/a.sql", "one")
		r.declare(`machine "web" {
			provision "shell" {
				script = "setup.sh"
				inputs = ["db", "typo"]
			}
		}`)
		r.wantRuns(1, `name no file with "typo"`)
		r.must("snapshot save s")
		r.write("README", "unrelated")
		r.wantRuns(0)

		r.write("db/b.sql", "new")
		r.check(os.Remove(r.dir + "/db/a.sql"))
		r.exits(0, "plan", "run provisioner shell (db/a.sql removed, db/b.sql added)")
		r.wantRuns(1, "provisioning: shell (db/a.sql removed")
		r.write("setup.sh", "two")
		r.exits(0, "plan --json", `"what": "run provisioner shell"`, `"reason": "setup.sh changed"`)
		r.wantRuns(1)
		r.wantRuns(0)

		r.must("snapshot restore s")
		r.exits(0, "plan", "(db/a.sql removed, db/b.sql added, setup.sh changed)")
	})
}

// withAnsible stands in for ansible-playbook with a script, after notes that say that it has read the roles and settings.
func (r *rig) withAnsible(script string) {
	r.write("bin/ansible-playbook", `printf 'start\0\0\0' >>"$DEVBOX_NOTES"
		[ -z "$DEVBOX_ONLY_START" ] || exit
		for file in "$PWD"/roles/*/*/* "$PWD"/group_vars/* "$PWD"/ansible.cfg; do
		  printf 'read\0%s\0%s\0' "$file" "$(stat -c '%i %.9Z' "$file" 2>/dev/null | tr -d .)" >>"$DEVBOX_NOTES"
		done
		`+script)
	r.write("site.yml", "[{hosts: all, roles: [app]}]")
	r.write("roles/app/templates/a.j2", "one")
}

func TestAStepOfTheLastReleaseStaysDone(t *testing.T) {
	scenario(t, func(r *rig) {
		r.withAnsible("")
		r.declare(`machine "web" { vars = { a = 1 } }` + "\n" + `provision "ansible" { playbook = "site.yml" }`)
		r.wantRuns(1)
		record := r.record("web")
		for key, entry := range record.Steps {
			record.Steps[key], _, _ = strings.Cut(entry, "+") // it recorded no inputs
		}
		r.check(record.Save())
		r.check(os.RemoveAll(record.Path("inputs")))
		r.exits(0, "plan", "No changes")
		r.wantRuns(0)

		r.write("roles/app/templates/a.j2", "two")
		r.wantRuns(1, "(roles/app/templates/a.j2 changed)")
		r.declare(`machine "web" { vars = { a = 2 } }` + "\n" + `provision "ansible" { playbook = "site.yml" }`)
		r.wantRuns(1, "(vars of machine web changed)")
	})
}

func TestWhatAPlaybookWritesForEachMachineRunsNothingAgain(t *testing.T) {
	scenario(t, func(r *rig) {
		r.withAnsible(`printf 'run\0a task\0\0' >>"$DEVBOX_NOTES"; mkdir -p group_vars; echo $$ >>group_vars/all.yml; touch group_vars/$$`)
		r.declare(`machine "node" {
			count = 2
			provision "ansible" { playbook = "site.yml" }
		}`)
		r.wantRuns(2)
		r.wantRuns(0)
		r.write("group_vars/all.yml", "the user's")
		r.exits(0, "plan", "group_vars/all.yml")
	})
}
