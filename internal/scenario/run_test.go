package scenario

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"devbox/internal/provider/fake"
	"devbox/internal/state"
)

// runs returns the records of runs.
func (r *rig) runs() []*state.Project {
	projects, err := state.HomeAt(r.root + "/home").AllProjects()
	r.check(err)
	return slices.DeleteFunc(projects, func(p *state.Project) bool { return p.Run == nil && p.Dir != "" })
}

func (r *rig) wantNoRun(machines int) {
	r.t.Helper()
	if len(r.runs()) > 0 || len(r.world.VMs) != machines {
		r.failf("%d runs are on record, and the hypervisor has %d machines; want %d", len(r.runs()), len(r.world.VMs), machines)
	}
}

// duringRun calls look while a run's own command is under way.
func (r *rig) duringRun(look func(), arguments ...string) {
	r.t.Helper()
	reached, goOn, exited := make(chan struct{}), make(chan struct{}), make(chan int)
	r.world.Intercept = func(_ context.Context, point fake.Point) error {
		if point.Call == "write" && point.StepsDone == 0 {
			close(reached)
			<-goOn
		}
		return nil
	}
	var said lockedText
	program := r.program(&said)
	go func() {
		exited <- program.Run(r.t.Context(), slices.Concat([]string{"-C", r.dir, "run", "-c", "fake-write x"}, arguments))
	}()
	select {
	case <-reached:
		func() {
			defer close(goOn)
			look()
		}()
		if status := <-exited; status == 0 {
			return
		}
	case <-exited:
	}
	r.failf("the run failed:\n%s", said.text.String())
}

const shop = `
network "lab" {}
machine "db" {
  nic "lab" {}
}
machine "web" {
  primary    = true
  depends_on = ["db"]
  nic "lab" {}
  port "http" {
    guest = 80
    host  = 8080
  }
  provision "shell" { inline = "fake-step own" }
}
provision "shell" { inline = "fake-step shared" }
export "hosts.txt" { content = join(" ", [for m in machines : m.id if m.created]) }
`

func TestARunIsACopyThatTouchesNothingOfTheProject(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(shop)
		r.must("up", "run -- true")
		before := r.readFiles()
		r.exits(0, "run -c fake-list", "\nown\n")
		r.duringRun(func() {
			copied, err := r.runs()[0].Machine("web")
			r.check(err)
			if spec := copied.Spec; len(spec.NICs) > 0 || spec.Ports[0].Host != 0 || spec.CPUs != 3 || spec.Memory != 2<<30 || len(r.world.VMs) != 3 {
				r.failf("the copy is %+v, among %d machines", spec, len(r.world.VMs))
			}
			r.exits(0, "plan --exit-code", "No changes")
		}, "--cpus", "3", "--memory", "2G")
		r.wantNoRun(2)
		after := r.readFiles()
		shared := func(path string, _ []byte) bool {
			return regexp.MustCompile(`/home/(locks|cache)/|/guests/`).MatchString(path)
		}
		maps.DeleteFunc(before, shared)
		maps.DeleteFunc(after, shared)
		if !maps.EqualFunc(before, after, slices.Equal) {
			r.failf("the files were %q, and are %q", slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after)))
		}
		r.wantFiles("web", "own shared")
	})
}

func TestARunOfABoxReadsNoDevfileAndLeavesNoFile(t *testing.T) {
	scenario(t, func(r *rig) {
		r.exits(255, "run -- true", "no Devfile.hcl", "--box")
		r.must("run --box ../box.img -- true")
		r.check(os.RemoveAll(r.world.Dir))
		before := len(r.readFiles())
		r.must("run --box ../box.img -- true")
		r.check(os.RemoveAll(r.world.Dir))
		if entries, _ := os.ReadDir(r.dir); len(entries) > 0 || len(r.readFiles()) != before {
			r.failf("the folder holds %v, and %d files have become %d", entries, before, len(r.readFiles()))
		}
		r.declare("nonsense")
		r.exits(1, "run --box ../box.img -c fake-fail")
		r.wantNoRun(0)
	})
}

func TestARunThatCannotRunItsCommandExitsWith255(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(`
			machine "web" {
			  provision "shell" { inline = "fake-fail" }
			}
			machine "db" {}
			machine "mute" {
			  ssh { enabled = false }
			}`)
		r.exits(255, "run -- true", "which machine?")
		r.exits(255, "run wbe -- true", `did you mean "web"`)
		r.exits(255, "run mute -- true", "SSH is disabled")
		r.exits(255, "run db --box ./missing.img -- true", "missing.img")
		r.exits(255, "run db --memory 1T -- true", "lacks the memory")
		r.exits(255, "run db --out report -- true", "db: ")
		r.exits(1, "run db --out report -c fake-fail", "Error: db: ")
		if said := r.exits(255, "run web -- true", "provisioner", "--keep"); strings.Contains(said, "devbox up") {
			r.failf("the hint leads to the real machine")
		}
		for _, flags := range []string{
			"db", "--cpus 0 -- true", "--memory 4 -- true", "--env 1x=y -- true", "--box= -- true",
			"--out ../up -- true", "--out / -- true", "--out .git/hooks -- true", "--out= -- true",
		} {
			r.exits(2, "run "+flags)
		}
		r.declare("nonsense")
		r.exits(255, "run -- true", "Devfile.hcl")
		r.wantNoRun(0)
	})
}

func TestARunLeavesNothingWhereverItIsCutShort(t *testing.T) {
	for _, first := range []string{"version", "run -- true"} { // the second leaves a warm image
		scenario(t, func(r *rig) {
			r.declare(web)
			r.must(first)
			goBack := r.bookmark()
			const line = "run --env A=b -c fake-write x"
			points := r.try(line, fault{}).points
			for number := range points {
				for _, m := range mishaps {
					goBack()
					removing := false
					r.cutShort(line, fault{m, func(n int, point fake.Point) bool {
						removing = removing || point.Call == "Destroy"
						return n == number
					}})
					if m == killed || removing || number > points-4 {
						r.must([]string{"prune", "run -- true"}[number%2])
					}
					r.wantNoRun(0)
				}
			}
		})
	}
}

func TestALiveRunIsLeftAlone(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(web)
		for _, flag := range []string{"--no-cache", "--keep"} {
			r.duringRun(func() {
				r.exits(0, "prune -f --running", "Nothing to prune")
				r.must("run -- true", "up", "destroy -f", "box prune -f")
				r.exits(0, "list", "shop-run-", "running")
				r.wantRunning("web")
			}, flag)
		}
	})
}

func TestADeadRunWaitsForItsHypervisor(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(`provider "fake" { token = "secret" }` + "\n" + web)
		r.cutShort("run -c fake-write x", atPoint(killed, "write", 0))
		r.world.Away = true
		r.exits(1, "prune", "away")
		r.world.Away = false
		r.exits(0, "prune", "a run that was killed")
		r.wantNoRun(0)
	})
}

func TestAKeptMachineStaysUntilItIsRemoved(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(web)
		said := r.exits(1, "run --keep -c fake-write mine fake-fail")
		there := regexp.MustCompile(`devbox (-C \S+) destroy -f`).FindStringSubmatch(said)
		if there == nil {
			r.failf("it does not say how to remove the machine")
		}
		r.must("run -- true")
		r.exits(0, "prune -f", "run --keep", "--running takes it too")
		r.exits(0, "status", "not created")
		r.exits(0, there[1]+" ssh -c fake-list", "mine")
		goBack := r.bookmark()
		for _, line := range []string{there[1] + " destroy -f", "prune -f --running"} {
			goBack()
			r.must(line)
			r.wantNoRun(0)
		}
		if left, _ := filepath.Glob(r.root + "/home/projects/*"); left != nil {
			r.failf("%q is left", left)
		}
	})
}

func TestPlanTellsAScriptOfChanges(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(web)
		r.exits(0, "plan", "create")
		if said := r.exits(3, "plan --exit-code --json", `"create"`); strings.Contains(said, "Error") {
			r.failf("a change is no error")
		}
		r.must("up", "plan --exit-code")
		r.world.Away = true
		r.exits(1, "plan --exit-code", "state is not known")
		r.world.Away = false
		r.declare(`machine "web" { cpus = 2 }`)
		r.exits(3, "plan --exit-code", "cpus")
	})
}
