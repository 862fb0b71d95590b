package scenario

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"devbox/internal/provider"
)

// wantLog checks the words that local steps have written since the last call.
func (r *rig) wantLog(want string) {
	r.t.Helper()
	text, _ := os.ReadFile(filepath.Join(r.dir, "log"))
	if got := strings.Join(strings.Fields(string(text)), " "); got != want {
		r.failf("the steps wrote %q, want %q", got, want)
	}
	r.write("log", "")
}

func (r *rig) wantMachine(name string, want provider.State) {
	r.t.Helper()
	r.exits(0, "status --json "+name, `"state": "`+string(want)+`"`)
}

const stepsAtTheEnd = `
machine "web" {
	provision "local" {
		inline = "test ! -e broken; echo dump >>log"
		run    = "before-destroy"
	}
	provision "local" {
		inline = "test ! -e broken; echo drain >>log"
		run    = "before-halt"
	}
	provision "shell" {
		inline = "fake-write drained"
		run    = "before-halt"
	}
}
machine "db" {}
provision "local" {
	inline = "echo lab >>log"
	run    = "before-destroy"
}`

func TestStepsBeforeHaltAndDestroy(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(stepsAtTheEnd)
		r.must("destroy -f", "up", "provision", "reload", "suspend", "resume", "run web -- true")
		r.wantLog("")
		r.wantFiles("web", "")
		r.must("halt", "halt")
		r.wantLog("drain")
		r.must("up")
		r.wantFiles("web", "drained")
		r.must("halt -f")
		r.must("rebuild -f web") // it is started for its step
		r.wantLog("lab dump")
		r.must("destroy -f", "destroy -f")
		r.wantLog("lab dump")
	})
}

func TestAMachineStaysWhenItsLastStepFails(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(stepsAtTheEnd)
		r.write("broken", "")
		r.must("up")
		stamp := r.record("web").Stamp
		r.exits(1, "halt web", "the machine is kept", "With -f")
		r.wantMachine("web", provider.Running)
		r.exits(1, "rebuild -f web", "the machine is kept")
		r.exits(1, "destroy -f", "With --discard")
		r.wantMachine("db", provider.NotCreated)

		r.declare(stepsAtTheEnd + "\nmachine {")
		r.exits(1, "destroy -f web", "cannot run while the Devfile has faults")
		if r.record("web").Stamp != stamp {
			r.failf("it was replaced")
		}
		r.write("log", "")
		r.must("halt -f web", "destroy -f --discard web")
		r.wantLog("")
	})
}

func TestSnapshotsArePushedAndPopped(t *testing.T) {
	scenario(t, func(r *rig) {
		declare := func(word string) {
			r.declare(`machine "db" {}
				machine "web" {
					provision "shell" { inline = "fake-write ` + word + `" }
				}`)
		}
		declare("one")
		r.must("up")
		r.exits(1, "snapshot pop", "there is no pushed snapshot")
		r.must("snapshot push", "snapshot save named")
		declare("two")
		r.must("up", "snapshot push web")
		declare("zero")
		r.must("up", "snapshot pop --no-delete web", "up", "snapshot pop web")
		r.wantFiles("web", "one two")
		r.must("snapshot pop")
		r.wantFiles("web", "one")
		r.exits(1, "snapshot pop db", "there is no pushed snapshot")
		if said := r.exits(0, "snapshot list", "named"); strings.Contains(said, "push") {
			r.failf("a popped snapshot is left")
		}
	})
}
