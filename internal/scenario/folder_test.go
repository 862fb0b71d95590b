package scenario

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"devbox/internal/state"
)

const twoWay = `
folder "/project" {
  host = "."
  type = "two-way"
}
`

func (r *rig) share(more string) {
	r.t.Helper()
	r.declare(`machine "web" {` + twoWay + more + "\n}")
}

func (r *rig) put(path, text string) {
	r.t.Helper()
	r.check(state.WriteFile(path, []byte(text), 0o644))
}

// inGuest is where a name of web's /project is. A write there is as by plain SSH.
func (r *rig) inGuest(name string) string {
	return r.world.Path(r.world.Named("web"), "/project/"+name)
}

func (r *rig) wantText(path, want string) {
	r.t.Helper()
	if text, err := os.ReadFile(path); string(text) != want {
		r.failf("%s holds %q (%v), want %q", path, text, err, want)
	}
}

// holds reports whether a file below one of the folders has this text.
func holds(text string, dirs ...string) (found bool) {
	for _, dir := range dirs {
		_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
			content, _ := os.ReadFile(path)
			found = found || string(content) == text
			return nil
		})
	}
	return found
}

func (r *rig) trash() string { return r.root + "/home/rescued" }

func TestNoCommandThatIsCutShortLosesAFile(t *testing.T) {
	for _, command := range []string{"sync", "sync -f", "ssh -c true", "halt", "snapshot restore clean", "rebuild -f", "destroy -f"} {
		t.Run(command, func(t *testing.T) {
			scenario(t, func(r *rig) {
				r.share("")
				for _, name := range []string{"edited", "deleted", "both"} {
					r.put(r.dir+"/"+name, "the host's "+name)
				}
				r.must("up", "snapshot save clean")
				for _, name := range []string{"edited", "new", "both"} {
					r.put(r.inGuest(name), "the guest's "+name)
				}
				r.check(os.Remove(r.inGuest("deleted")))
				r.put(r.dir+"/both", "the host's edit")
				goBack := r.bookmark()
				for _, m := range mishaps {
					for number, struck := 0, true; struck; number++ {
						struck = r.try(command, atNumber(m, number)).struck
						r.must("destroy -f")
						for _, text := range []string{
							"the host's edited", "the host's deleted", "the host's edit", "the guest's edited", "the guest's new", "the guest's both",
						} {
							if !holds(text, r.dir, r.trash()) {
								r.failf("%s is lost", text)
							}
						}
						goBack()
					}
				}
			})
		})
	}
}

func TestOnlyDiscardGivesUpAGuestsWork(t *testing.T) {
	for _, command := range []string{"destroy -f", "rebuild -f", "snapshot restore clean", "prune -f --running"} {
		t.Run(command, func(t *testing.T) {
			scenario(t, func(r *rig) {
				r.share("")
				r.must("up", "snapshot save clean")
				work := r.inGuest("Devfile.local.hcl")
				r.put(work, "work")
				r.put(r.trash(), "a file, so that nothing can be rescued")
				if strings.HasPrefix(command, "prune") {
					r.check(os.RemoveAll(r.dir))
					r.dir = r.root
				}
				r.exits(1, command, "cannot be saved", "--discard")
				r.wantText(r.inGuest("Devfile.local.hcl"), "work")
				r.exits(0, command+" --discard", "discarded")
			})
		})
	}
}

func TestAStoppedMachineRunsOnceMoreOnlyIfItMayHaveWork(t *testing.T) {
	scenario(t, func(r *rig) {
		r.share("")
		r.must("up", "halt")
		stopped := r.bookmark()
		if said := r.exits(0, "destroy -f"); strings.Contains(said, "once more") {
			r.failf("it was started for nothing")
		}
		stopped()
		r.cutShort("up", atPoint(killed, "Start", 1))
		r.put(r.inGuest("work"), "work")
		r.must("halt -f")
		r.declare(`machine "other" {}`)
		r.exits(0, "destroy -f web", "once more")
		r.wantText(r.dir+"/work", "work")
	})
}

func TestPruneRescuesTheWorkOfAProjectThatIsGone(t *testing.T) {
	scenario(t, func(r *rig) {
		r.share("")
		r.must("up")
		r.put(r.inGuest("work"), "work")
		r.must("halt -f")
		r.check(os.RemoveAll(r.dir))
		r.dir = r.root
		r.exits(0, "prune -f", "saved on the host")
		if !holds("work", r.trash()) {
			r.failf("the guest's work is lost")
		}
	})
}

func TestAConflictFailsASyncAndIsSaidOnceByOtherCommands(t *testing.T) {
	scenario(t, func(r *rig) {
		r.share("")
		r.must("up")
		r.put(r.inGuest("f"), "guest")
		r.put(r.dir+"/f", "host")
		if said := r.exits(0, "ssh -c true") + r.exits(0, "ssh -c true") + r.exits(0, "up"); strings.Count(said, "conflict") != 1 {
			r.failf("the conflict was not said once")
		}
		r.exits(0, "status", "not live", "conflict: f")
		r.exits(0, "status --json", `"live": false`, `"conflicts": [`)
		r.exits(1, "sync", "conflict in /project: f")
		r.exits(0, "sync -f", "in sync", "saved on the host")
	})
}

func TestAScriptThatAGuestHasChangedIsNotRunUnasked(t *testing.T) {
	scenario(t, func(r *rig) {
		r.share(`provision "local" { script = "note.sh" }`)
		r.put(r.dir+"/note.sh", "true")
		r.must("up")
		r.put(r.inGuest("note.sh"), "touch ../ran")
		r.exits(1, "up", "a guest has changed note.sh", "--accept-guest-changes")
		r.must("destroy -f")
		r.exits(1, "up", "a guest has changed note.sh")
		if _, err := os.Stat(r.root + "/ran"); err == nil {
			r.failf("it ran")
		}
		r.must("up --accept-guest-changes", "provision")
		r.wantText(r.root+"/ran", "")
	})
}

func TestStepsHandDataOn(t *testing.T) {
	scenario(t, func(r *rig) {
		r.share(`
provision "shell" { inline = "fake-share token" }
provision "local" { inline = "cp token seen" }`)
		r.must("up")
		r.wantText(r.inGuest("seen"), "web")
	})
}

func TestCreateMakesTheHostFolderButValidateDoesNot(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare("machine \"web\" {\n folder \"/project\" {\n host = \"a/b\"\n create = true\n }\n}")
		r.must("validate", "plan")
		if _, err := os.Stat(r.dir + "/a"); err == nil {
			r.failf("it was made too early")
		}
		r.must("up")
		_, err := os.Stat(r.dir + "/a/b")
		r.check(err)
	})
}

func TestARunChangesNoFileOfTheHost(t *testing.T) {
	for _, kind := range []string{"two-way", "sync"} {
		scenario(t, func(r *rig) {
			r.declare(`machine "web" {` + strings.Replace(twoWay, "two-way", kind, 1) + "}")
			r.must("run -c fake-share made")
			if holds("web", r.dir) {
				r.failf("the command's file is on the host")
			}
		})
	}
}
