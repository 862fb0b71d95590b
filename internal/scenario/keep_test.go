package scenario

import (
	"os"
	"slices"
	"strings"
	"testing"

	"devbox/internal/provider"
)

// The tests here are of what a user is told, and of several machines. The model has what is kept of one.

const pair = `
machine "web" {}
machine "db" {}
`

func (r *rig) wantRunning(name string) {
	r.t.Helper()
	if vm := r.world.Named(name); vm == nil || vm.Power != provider.Running {
		r.failf("%s does not run: %+v", name, vm)
	}
}

func TestAnInterruptedRestoreIsNamedAndNeverFinishedUnasked(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(web)
		r.used()
		r.cutShort("snapshot restore s", atPoint(interrupted, "RestoreSnapshot", 0))
		r.exits(0, "status --json", `"problem": "the restore of snapshot s has not finished`)
		r.exits(0, "ssh -c fake-write later", "has not finished", "devbox snapshot restore s web")
		r.exits(0, "up", "was interrupted")
		r.wantFiles("web", "later new old unflushed")
		if said := r.exits(0, "status --json"); strings.Contains(said, "problem") {
			r.failf("the doubt stays")
		}
	})
}

func TestASnapshotStaysWhenItsReplacementFindsNoRoom(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(web)
		r.used()
		r.world.Full = true
		r.exits(1, "snapshot save s -f", "storage is full")
		r.must("snapshot restore s")
		r.wantFiles("web", "old")
	})
}

func TestRestoreNamesAMachineThatLacksTheSnapshot(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(pair)
		r.must("up", "snapshot save s web")
		if said := r.exits(0, "snapshot restore s"); !strings.Contains(said, `db   note: it has no snapshot "s"`) {
			r.failf("db is not named")
		}
	})
}

func TestRebuildAndReloadRefuseFirstAndMachinesFailAlone(t *testing.T) {
	for _, command := range []string{"rebuild -f", "reload"} {
		scenario(t, func(r *rig) {
			r.declare(pair)
			r.must("up", "ssh web -c fake-write work")
			r.declare(`machine "web" { memory = "900GiB" }` + "\n" + `machine "db" { memory = 2048 }`)
			r.exits(1, command, "web: the host lacks the memory")
			r.wantFiles("web", "work")
			r.wantRunning("db")
			if r.world.Named("db").Memory != 2048<<20 {
				r.failf("db is as it was")
			}
		})
	}
}

func TestOneMachinesFailureAtAnyCallLetsTheOtherComeUp(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(pair)
		r.must("up")
		goBack := r.bookmark()
		for _, command := range []string{"rebuild -f", "reload"} {
			for number := 0; ; number++ {
				goBack()
				if !r.try(command, onMachine(fails, "web", number)).struck {
					break
				}
				r.wantRunning("db")
			}
		}
	})
}

func TestAMovedProjectIsNotPruned(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(web)
		r.used()
		r.must("halt")
		old := r.dir
		r.dir += "-renamed"
		r.check(os.Rename(old, r.dir))
		r.exits(0, "prune -f", "has moved to "+r.dir)
		r.must("up")
		r.wantFiles("web", "new old unflushed")
	})
}

// A move to another file system is a copy and a deletion, and only a search finds it.
func TestAProjectThatHasMovedToAnotherDriveIsNotPruned(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(web)
		r.used()
		r.must("halt")
		far := r.root + "/mnt/archive/2026/shop"
		r.check(os.CopyFS(far, os.DirFS(r.dir)))
		r.check(os.RemoveAll(r.dir))
		r.dir = r.root
		r.exits(0, "prune -f", "has moved to "+far)
		r.dir = far
		r.must("up")
		r.wantFiles("web", "new old unflushed")
	})
}

func TestPruneTakesARunningMachineOnlyWhenTold(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(web)
		r.must("up")
		r.check(os.RemoveAll(r.dir))
		r.dir = r.root
		r.exits(0, "prune -f", "--running takes it too")
		r.wantRunning("web")
		r.must("prune -f --running")
		if len(r.world.VMs) > 0 {
			r.failf("it is still there")
		}
	})
}

func TestAFullPoolIsNamedAndCostsNoWarmImage(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(pair)
		r.must("up web")
		r.pause("web")
		r.world.Full = true
		r.exits(0, "status", "storage is full", "Nothing is lost")
		r.exits(255, "ssh web -c fake-list", "storage is full")
		r.exits(1, "up db", "storage is full")
		r.world.Full = false
		r.exits(0, "up", "restored from warm image")
		if r.world.FirstBoots != 1 {
			r.failf("there were %d first boots", r.world.FirstBoots)
		}
	})
}

func TestAnInterruptedStepIsEndedInTheGuest(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(web)
		r.cutShort("up", atPoint(killed, "step", 1))
		r.exits(0, "up", "provisioned") // the fake reports two copies at once
	})
}

func TestAFinishedStepOutlastsAFileThatIsBrieflyUnreadable(t *testing.T) {
	scenario(t, func(r *rig) {
		script := r.dir + "/setup.sh"
		r.check(os.WriteFile(script, []byte("fake-step "+stepFile), 0o600))
		r.declare(`machine "web" {
		  provision "shell" {
		    inline = machines["web"].id == "" ? "" : file("setup.sh")
		  }
		}`)
		r.must("up")
		r.check(os.Rename(script, script+".away"))
		r.try("up --no-provision", fault{})
		r.check(os.Rename(script+".away", script))
		r.exits(0, "plan", "No changes")
	})
}

func TestPackageRefusesAMissingFolderFirst(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(web)
		r.must("up")
		if result := r.try("package web made -o nosuch/web.box", fault{}); result.status != 1 || result.points > 0 {
			r.failf("it exited with %d after %d points of calls", result.status, result.points)
		}
	})
}

func TestABoxStaysWhileARecordCannotBeRead(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(web)
		r.must("up")
		record := r.record("web").Path("record.json")
		for _, path := range []string{record, record + ".spare"} {
			r.check(os.WriteFile(path, []byte("{"), 0o600))
		}
		r.exits(1, "box prune -f", "it is not known which boxes are in use")
		r.exits(1, "box remove "+r.root+"/box.img", "it is not known which boxes are in use")
		r.exits(0, "box list", "box.img")
	})
}

func TestPlanAndDebugHideASensitiveValue(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(`
			variable "secret" {
			  default   = "first-secret"
			  sensitive = true
			}
			machine "web" { hostname = var.secret }`)
		said := []string{r.exits(0, "--debug up"), r.exits(0, "plan --json --var secret=second-secret", "(sensitive)"), r.exits(0, "up --var secret=second-secret")}
		if slices.ContainsFunc(said, func(text string) bool { return strings.Contains(text, "-secret") }) {
			r.failf("it shows")
		}
	})
}

func TestAnExportWithASensitiveValueIsPrivate(t *testing.T) {
	scenario(t, func(r *rig) {
		for _, c := range []struct {
			sensitive string
			want      os.FileMode
		}{{"false", 0o044}, {"true", 0}} {
			r.declare(web + `
				variable "token" {
				  default   = "s3cret"
				  sensitive = ` + c.sensitive + `
				}
				export "out" { content = "%{for m in machines}${m.name} ${var.token}%{endfor}" }`)
			r.must("up")
			info, err := os.Stat(r.dir + "/out")
			r.check(err)
			if info.Mode()&0o044 != c.want {
				r.failf("sensitive = %s: its mode is %s", c.sensitive, info.Mode())
			}
		}
	})
}

func TestListUsesEachProjectsOwnCredentials(t *testing.T) {
	scenario(t, func(r *rig) {
		for _, name := range []string{"one", "two"} {
			r.dir = r.root + "/" + name
			r.check(os.Mkdir(r.dir, 0o700))
			r.declare(`provider "fake" { token = "` + name + `" }` + pair)
			r.must("up")
		}
		if said := r.exits(0, "list"); strings.Count(said, "running") != 4 {
			r.failf("not all are running")
		}
	})
}
