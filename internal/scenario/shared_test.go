package scenario

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"devbox/internal/provider/fake"
	"devbox/internal/state"
)

// team writes a Devfile with a shared cache in a folder, and has git track all files so far.
func (r *rig) team(text string) {
	r.t.Helper()
	r.declare(fmt.Sprintf("shared_cache { url = %q }\n%s", r.root+"/shared", text))
	track := exec.Command("sh", "-c", "git init -q --template= && git add .")
	track.Dir = r.dir
	r.check(track.Run())
}

func machineWith(name string, body ...string) string {
	return fmt.Sprintf("machine %q {\n%s\n}\n", name, strings.Join(body, "\n"))
}

// newComputer keeps only the project's files and the shared cache.
func (r *rig) newComputer() {
	r.t.Helper()
	r.check(os.RemoveAll(r.root + "/home"))
	r.check(os.RemoveAll(r.dir + "/" + state.LocalDir))
	clear(r.world.VMs)
	clear(r.world.Images)
	r.world.FirstBoots = 0
}

func TestANewComputerRunsOnlyTheStepsThatThePushedChainLacks(t *testing.T) {
	scenario(t, func(r *rig) {
		r.write("src/deps", "one")
		r.team(machineWith("web", sharing("two-way"), slow("a"), uses("b", "read:deps", "put:made:1"), slow("c")))
		r.wantSteps("cache push", "web:a web:b web:c", "pushed warm image", "pushed checkpoint: a, b, c")
		r.wantNoRun(0)
		r.wantText(r.dir+"/src/made", "")
		r.wantSteps("cache push", "", "already there: checkpoint: a, b, c")

		r.newComputer()
		r.exits(0, "plan", "fetch the box, and the checkpoint from the shared cache", "restore checkpoint: a, b, c")
		r.wantSteps("up", "", "fetched checkpoint: a, b, c")
		r.wantText(r.dir+"/src/made", "1")
		if said := r.wantSteps("rebuild -f", ""); strings.Contains(said, "fetched") || r.world.FirstBoots > 0 {
			r.failf("it has fetched twice, or booted")
		}

		r.newComputer()
		r.write("src/deps", "two")
		r.wantSteps("up", "web:b web:c", "fetched checkpoint: a ")
		r.newComputer()
		r.wantSteps("run -- true", "web:b web:c", "fetched checkpoint: a ")
		r.newComputer()
		r.wantSteps("up --no-cache", "web:a web:b web:c", "fetched warm image")
	})
}

func TestOnlyAPushWritesToTheSharedCache(t *testing.T) {
	scenario(t, func(r *rig) {
		r.team(machineWith("web", slow("a")))
		r.must("plan", "up", "rebuild -f", "run -- true", "destroy -f")
		if _, err := os.Stat(r.root + "/shared"); err == nil {
			r.failf("it has been written to")
		}
		r.wantSteps("cache push", "web:a") // what the user's own machine has saved may hold anything
	})
}

func TestEachCopyOfAPushedImageHasKeysOfItsOwn(t *testing.T) {
	scenario(t, func(r *rig) {
		r.team(machineWith("web", slow("a")))
		r.must("up", "cache push")
		insecure, err := state.EnsureKey(state.HomeAt(r.root + "/home").InsecureKeyPath())
		r.check(err)
		known := []string{insecure.Public, r.world.Named("web").LoginKey, r.world.Named("web").HostKey}
		for _, image := range r.world.Exported {
			if image.LentKey != "" || slices.Contains(known, image.LoginKey) || slices.Contains(known, image.HostKey) {
				r.failf("a pushed image has a key of the user's: %+v", image)
			}
		}
		for _, image := range r.world.Exported {
			known = append(known, image.LoginKey, image.HostKey)
		}
		r.newComputer()
		for range 2 {
			r.wantSteps("rebuild -f", "")
			vm := r.world.Named("web")
			if vm.LentKey != "" || slices.Contains(known, vm.LoginKey) || slices.Contains(known, vm.HostKey) {
				r.failf("its keys are known: %+v", vm.Guest)
			}
			known = append(known, vm.LoginKey, vm.HostKey)
		}
	})
}

func TestAPushStopsBeforeAnythingPrivate(t *testing.T) {
	t.Setenv("API_KEY", "hunter22")
	for name, step := range map[string]string{
		"sensitive":        slow("b", `env = { A = var.secret }`),
		"cached sensitive": slow("b", `env = { A = var.secret }`, "cache = true"),
		"given token":      slow("b", `env = { A = var.token }`),
		"environment":      slow("b", `env = { A = env("API_KEY") }`),
		"dotenv":           slow("b", `env = { A = dotenv(".env").A }`),
		"file":             slow("b", `env = { A = upper(file(".env")) }`),
		"template":         slow("b", `env = { A = templatefile("link", {}) }`),
		"inputs":           slow("b", `inputs = ["link"]`),
		"script":           "provision \"shell\" {\nname = \"b\"\nscript = \".env\"\n}",
		"upload":           "provision \"file\" {\nname = \"b\"\nsource = \".env\"\ndestination = \"/env\"\n}",
		"linked upload":    "provision \"file\" {\nname = \"b\"\nsource = \"link\"\ndestination = \"/env\"\n}",
		"local":            "provision \"local\" {\nname = \"b\"\ninline = \"exit 1\"\n}",
		"always":           slow("b", `run = "always"`),
	} {
		t.Run(name, func(t *testing.T) {
			scenarioAlone(t, func(r *rig) {
				r.check(os.Symlink(r.dir+"/.env", r.dir+"/link"))
				variables := "variable \"secret\" {\ndefault = \"hunter22\"\nsensitive = true\n}\nvariable \"token\" { default = \"\" }\n"
				r.team(variables + machineWith("web", slow("a"), step, slow("c")))
				r.write(".env", "A=hunter22")
				r.wantSteps("--var token=hunter22 cache push", "web:a", "stopping before b: ", "pushed checkpoint: a ")
			})
		})
	}
}

func TestAPushSeesOnlyTheFilesThatGitTracks(t *testing.T) {
	scenario(t, func(r *rig) {
		r.write("src/deps", "one")
		r.team(machineWith("web", sharing("sync"), uses("a", "read:deps"), uses("b", "read:.env")))
		r.write("src/.env", "hunter22")
		r.write("Devfile.local.hcl", machineWith("web", slow("mine")))
		r.wantSteps("cache push", "web:a web:b")
		r.check(filepath.Walk(r.world.Dir, func(path string, _ os.FileInfo, err error) error {
			if text, _ := os.ReadFile(path); strings.Contains(string(text), "hunter22") {
				r.failf("%s has it", path)
			}
			return err
		}))
		r.newComputer()
		r.wantSteps("up", "web:b web:mine", "fetched checkpoint: a ")
	})
}

func TestAPushIsRefusedWithItsCause(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(web)
		r.exits(2, "cache push", "no shared cache")
		r.declare("shared_cache { url = \"../shared\" }\n" + web)
		r.exits(1, "cache push", "is in no git repository")
		r.team(machineWith("web", "ssh { insert_key = false }"))
		r.exits(2, "cache push", "keeps your key")
		r.write(".env", "x")
		r.declare("shared_cache { url = \"../shared\" }\n" + machineWith("web", `cloud_init = { runcmd = [file(".env")] }`))
		r.exits(2, "cache push", "cloud_init holds a sensitive value")
		r.wantNoRun(0)
		for url, says := range map[string]string{
			"oci://me:hunter22@example.com/x": "holds a login", "oci://example.com/x:1": "takes no tag", "https://example.com/x": "oci://",
		} {
			r.declare(fmt.Sprintf("shared_cache { url = %q }\n", url) + web)
			if strings.Contains(r.exits(2, "validate", says), "hunter22") {
				r.failf("the password is shown")
			}
		}
	})
}

func (r *rig) teamLab() {
	r.t.Helper()
	nic := `nic "lab" {}`
	r.team("network \"lab\" {}\n" + machineWith("db", nic, slow("a")) + machineWith("web", nic, `depends_on = ["db"]`, slow("b")) + slow("all"))
}

func TestALabIsPushedWithItsAddresses(t *testing.T) {
	scenario(t, func(r *rig) {
		r.teamLab()
		r.must("up")
		r.wantSteps("cache push", "db:a db:all web:all web:b")
		r.newComputer()
		r.wantSteps("up", "", "fetched checkpoint: a, all", "fetched checkpoint: b, all")
		r.wantFiles("web", "all b")
	})
}

func TestMemoryThatDoesNotFitIsSavedAnew(t *testing.T) {
	scenario(t, func(r *rig) {
		r.teamLab()
		r.must("cache push")
		r.newComputer()
		r.world.Version = "newer"
		r.exits(0, "plan", "without its memory")
		r.wantSteps("up", "", "disk alone, since its memory was saved under another hypervisor", "checkpoint saved")
		if said := r.wantSteps("rebuild -f", ""); strings.Contains(said, "disk alone") || strings.Contains(said, "fetched") {
			r.failf("it has booted again")
		}
		r.wantFiles("db", "a all")
	})
}

func TestOnlyItsOwnProjectsTrustASharedCache(t *testing.T) {
	scenario(t, func(r *rig) {
		r.team(machineWith("web", slow("a")))
		r.must("cache push")
		r.newComputer()
		r.team(machineWith("web", slow("a"), slow("b")) + machineWith("bare"))
		r.wantSteps("up", "web:b", "fetched warm image")
		r.declare(cached("web", slow("a"), slow("b")))
		r.wantSteps("rebuild -f web", "web:a web:b", "full boot")
	})
}

func TestADamagedSharedCacheIsSaidOnceAndMendedByAPush(t *testing.T) {
	scenario(t, func(r *rig) {
		r.teamLab()
		r.must("cache push")
		r.newComputer()
		blobs, err := filepath.Glob(r.root + "/shared/blobs/sha256/*")
		r.check(err)
		for _, path := range blobs {
			if text, _ := os.ReadFile(path); text[0] != '{' {
				r.check(os.Remove(path))
				r.check(os.WriteFile(path, make([]byte, len(text)), 0o600))
			}
		}
		said := r.wantSteps("up", "db:a db:all web:all web:b", "does not match its digest")
		if strings.Count(said, "going on without the shared cache") != 1 {
			r.failf("it must be said once")
		}
		r.must("cache push")
		r.newComputer()
		r.wantSteps("up", "")
	})
}

func TestCheckpointsCutShortOnTheirWayLeaveNothingInUse(t *testing.T) {
	for _, line := range []string{"cache push", "up"} {
		scenario(t, func(r *rig) {
			r.team(machineWith("web", slow("a")))
			if line == "up" {
				r.must("cache push")
				r.newComputer()
			}
			goBack := r.bookmark()
			for _, m := range mishaps {
				for _, at := range []fake.Point{
					{Call: "ExportLayer"}, {Call: "ExportLayer", StepsDone: 1}, {Call: "ImportMemory"},
					{Call: "ImportLayer", StepsDone: 1}, {Call: "ImportLayer", StepsDone: 2}, {Call: "RestoreImage", StepsDone: 1},
				} {
					goBack()
					r.try(line, atPoint(m, at.Call, at.StepsDone))
					r.must("up", "cache push", "prune -f")
					r.wantFiles("web", "a")
					r.wantNoRun(1)
					r.newComputer()
					r.wantSteps("up", "")
				}
			}
		})
	}
}
