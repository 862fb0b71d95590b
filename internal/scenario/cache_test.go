package scenario

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"devbox/internal/ops"
	"devbox/internal/provider"
	"devbox/internal/provider/fake"
)

// slow is a step that takes longer than saving does, and writes a file of its own name.
func slow(name string, more ...string) string {
	return fmt.Sprintf("provision \"shell\" {\nname = %q\ninline = \"fake-slow; fake-step %[1]s\"\n%s\n}\n", name, strings.Join(more, "\n"))
}

func quick(name string) string { return strings.Replace(slow(name), "fake-slow; ", "", 1) }

func cached(name string, body ...string) string {
	return fmt.Sprintf("machine %q {\ncache = true\n%s\n}\n", name, strings.Join(body, "\n"))
}

const edited = `env = { EDITED = "yes" }`

var provisioningLine = regexp.MustCompile(`(?m)^(\S+) +provisioning: (\S+)`)

// stepsIn lists the steps that a command ran, as MACHINE:STEP. A top-level playbook's machine is the project.
func stepsIn(said string) []string {
	var steps []string
	for _, words := range provisioningLine.FindAllStringSubmatch(said, -1) {
		steps = append(steps, words[1]+":"+words[2])
	}
	return slices.Sorted(slices.Values(steps))
}

// wantSteps checks that a command succeeds, and runs exactly these steps.
func (r *rig) wantSteps(line, want string, says ...string) string {
	r.t.Helper()
	said := r.exits(0, line, says...)
	if got := strings.Join(stepsIn(said), " "); got != want {
		r.failf("%s ran %q, want %q", line, got, want)
	}
	return said
}

func (r *rig) checkpoints() (found []ops.Cached) {
	r.t.Helper()
	var list struct{ Cache []ops.Cached }
	r.check(json.Unmarshal([]byte(r.exits(0, "cache list --json")), &list))
	return slices.DeleteFunc(list.Cache, func(c ops.Cached) bool { return c.Kind != ops.Checkpoint })
}

func (r *rig) wantCheckpoints(want ...string) {
	r.t.Helper()
	var got []string
	for _, c := range r.checkpoints() {
		got = append(got, c.Machine+":"+strings.Join(c.Steps, ","))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		r.failf("the checkpoints are %q, want %q", got, want)
	}
}

func TestARebuildRunsOnlyWhatHasChanged(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(cached("web", slow("base"), slow("packages"), slow("site")))
		r.wantSteps("up", "web:base web:packages web:site")
		r.must("ssh -c fake-write mine fake-sync", "destroy -f")
		r.check(os.RemoveAll(r.dir + "/.devbox"))
		time.Sleep(49 * time.Hour)

		r.exits(0, "plan", "restore checkpoint: base, packages, site (made 2 days ago)")
		r.wantSteps("up", "", "restored checkpoint: base, packages, site (made 2 days ago)")
		r.wantFiles("web", "base packages site")
		r.exits(0, "plan", "No changes")
		r.exits(0, "status --json", `"provisioned": true`)

		r.declare(cached("web", slow("base"), slow("packages"), slow("site", edited)))
		r.exits(0, "plan", "restore checkpoint: base, packages (made 2 days ago)", "run provisioner site (env.EDITED added)")
		r.wantSteps("rebuild -f", "web:site", "restored checkpoint: base, packages (made", "provisioning: site (env.EDITED added)")
		r.declare(cached("web", slow("base"), slow("packages"), slow("site")))
		r.wantSteps("rebuild -f", "")

		r.declare(cached("web", slow("base"), slow("extra"), slow("packages"), slow("site")))
		r.wantSteps("rebuild -f", "web:extra web:packages web:site", "provisioning: extra (a new step)")
		r.declare(cached("web", "memory = 2048", slow("base")))
		r.wantSteps("rebuild -f", "web:base", "no checkpoint matches (memory changed)")
	})
}

func TestQuickStepsGetNoCheckpointButTheLastTwo(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(cached("web", quick("a"), slow("b"), quick("c"), quick("d"), quick("e")))
		r.must("up")
		r.wantCheckpoints("web:a,b", "web:a,b,c,d", "web:a,b,c,d,e")
	})
}

func TestCheckpointsBeforeAFailedStepAreKept(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(cached("web", slow("base"), `provision "shell" { inline = "fake-fail" }`, slow("last")))
		r.exits(1, "up")
		// What a later command does may include the user's own work.
		r.must("ssh -c fake-write mine")
		r.declare(cached("web", slow("base"), slow("fixed"), slow("last")))
		r.wantSteps("up", "web:fixed web:last")
		r.must("provision")
		r.wantCheckpoints("web:base")
		r.wantSteps("rebuild -f", "web:fixed web:last")
		r.wantFiles("web", "base fixed last")
	})
}

func TestWhatEndsAChain(t *testing.T) {
	for middle, want := range map[string]string{
		slow("b", `cache = false`):                                             "web:b web:c",
		slow("b", `run = "always"`):                                            "web:b web:c",
		slow("b", `run = "manual"`):                                            "",
		slow("b", `args = [self.id]`):                                          "web:b web:c",
		slow("b", `args = [self.ssh.port]`):                                    "web:b web:c",
		slow("b", `args = [self.ssh.user]`):                                    "",
		`provision "local" { inline = ":" }`:                                   "web:c web:local",
		"provision \"ansible\" {\nplaybook = \"site.yml\"\nlimit = \"all\"\n}": "web:ansible web:c",
		"provision \"ansible\" {\nplaybook = \"site.yml\"\nlimit = \"web\"\n}": "",
	} {
		scenario(t, func(r *rig) {
			r.withAnsible("")
			r.declare(cached("web", slow("a"), middle, slow("c")))
			r.must("up")
			r.wantSteps("rebuild -f", want)
			r.wantSteps("rebuild -f", want)
		})
	}
}

func TestFlagsThatOverruleTheCache(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(cached("web", slow("a"), slow("b")))
		r.must("up")
		r.wantSteps("rebuild -f --no-provision", "")
		r.wantFiles("web", "")
		r.wantSteps("rebuild -f --provision", "web:a web:b")
		time.Sleep(time.Hour)
		r.declare(cached("web", slow("a"), slow("c")))
		r.wantSteps("rebuild -f --no-cache", "web:a web:c")
		r.wantCheckpoints("web:a", "web:a,c")
		r.wantSteps("rebuild -f", "", "seconds ago")
	})
}

func TestAFileThatChangesWhileItsStepRunsIsNotSaved(t *testing.T) {
	scenario(t, func(r *rig) {
		r.write("lock", "one")
		r.declare(cached("web", slow("a"), slow("b", `inputs = ["lock"]`)))
		// The folder was synced long before the step is read again.
		r.try("up", fault{at: func(_ int, p fake.Point) bool {
			if p.Call == "step" {
				r.write("lock", "two")
			}
			return false
		}})
		r.wantCheckpoints("web:a")
		r.write("lock", "one")
		r.wantSteps("rebuild -f", "web:b")
	})
}

func TestAFirstBootIsSavedToo(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(cached("web", `cloud_init = { packages = ["git"] }`))
		r.must("up")
		r.exits(0, "rebuild -f", "restored checkpoint: first boot")
		if r.world.FirstBoots != 1 {
			r.failf("there were %d first boots", r.world.FirstBoots)
		}
	})
}

func TestTheDiskAloneServesWhereMemoryCannot(t *testing.T) {
	eachImage := func(r *rig, change func(*fake.Guest)) {
		for name, image := range r.world.Images {
			change(&image)
			r.world.Images[name] = image
		}
	}
	const mount = "folder \"/p\" {\nhost = \".\"\ntype = \"mount\"\n}"
	for why, test := range map[string]struct {
		more   string
		mishap func(*rig)
	}{
		"it has a mount":                        {mount, func(*rig) {}},
		"the hypervisor or its CPU has changed": {"", func(r *rig) { r.world.Version = "newer" }},
		"its memory is missing or damaged":      {"", func(r *rig) { eachImage(r, func(g *fake.Guest) { g.Running = false }) }},
		"its memory could not be restored":      {"", func(r *rig) { r.cutShort("rebuild -f", atPoint(fails, "RestoreImage", 1)) }},
	} {
		scenario(t, func(r *rig) {
			r.declare(cached("web", test.more, slow("a")))
			r.must("up")
			test.mishap(r)
			r.wantSteps("rebuild -f", "", "disk alone, since "+why)
			r.wantFiles("web", "a")
		})
	}
}

func TestLosingACheckpointHarmsNoMachine(t *testing.T) {
	for name, lose := range map[string]func(*rig){
		"cleared":      func(r *rig) { r.must("cache clear --all") },
		"images gone":  func(r *rig) { clear(r.world.Images) },
		"records gone": func(r *rig) { r.check(os.RemoveAll(r.root + "/home/cache")) },
		"records cut short": func(r *rig) {
			for path, text := range r.readFiles() {
				if strings.Contains(path, "/image-") {
					r.check(os.WriteFile(path, text[:len(text)/2], 0o600))
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				r.declare(cached("web", slow("a")))
				r.must("up", "rebuild -f", "ssh -c fake-write mine")
				lose(r)
				r.wantSteps("reload", "")
				r.wantFiles("web", "a mine")
				r.wantSteps("rebuild -f", "web:a")
				r.wantSteps("rebuild -f", "")
			})
		})
	}
}

func TestAFullPoolOrASmallLimitCostsOnlyTheCheckpoint(t *testing.T) {
	scenarioAlone(t, func(r *rig) {
		r.declare(cached("web", slow("a"), slow("b")))
		r.must("up --no-provision", "destroy -f")
		result := r.try("up", fault{at: func(_ int, p fake.Point) bool {
			r.world.Full = p.Call == "SaveImage"
			return false
		}})
		if result.status != 0 || strings.Count(result.said, "no checkpoint is saved: the hypervisor's storage is full") != 1 {
			r.failf("a full pool must be noted once, and stop nothing")
		}
		r.wantFiles("web", "a b")
		r.t.Setenv("DEVBOX_WARM_CACHE", "512MiB")
		r.exits(0, "rebuild -f", "raise DEVBOX_WARM_CACHE")
		r.wantCheckpoints()
		r.t.Setenv("DEVBOX_WARM_CACHE", "1GiB")
		r.must("rebuild -f")
		if len(r.world.Images) != 1 {
			r.failf("there are %d images", len(r.world.Images))
		}
	})
}

func lab(more ...string) string {
	return `network "lab" {}` + "\n" + cached("db", `nic "lab" {}`, slow("data")) +
		cached("web", `nic "lab" {}`, `depends_on = ["db"]`, slow("app")) + strings.Join(more, "")
}

func TestALabIsRestoredTogetherOrNotAtAll(t *testing.T) {
	const shared = "db:join web:join"
	scenario(t, func(r *rig) {
		r.declare(lab(slow("join")))
		r.wantSteps("up", "db:data db:join web:app web:join")
		r.must("destroy -f")
		r.exits(0, "plan", "restore checkpoint: data, join", "restore checkpoint: app, join")
		r.wantSteps("up", "")
		r.wantFiles("web", "app join")

		r.wantSteps("rebuild -f web", "web:join", "not cached: db is not created by the same command")
		r.wantSteps("rebuild -f", "")
		r.must("cache clear db")
		r.wantCheckpoints("web:app")
		r.wantSteps("rebuild -f", "db:data "+shared)

		r.declare(strings.Replace(lab(slow("join")), `name = "data"`, "name = \"data\"\ncache = false", 1))
		r.wantSteps("rebuild -f", "db:data "+shared, "not cached: a step of db before it is not")
		r.declare(lab(slow("join")))

		// One that cannot be restored takes the other along.
		goBack := r.bookmark()
		loads := 0
		result := r.cutShort("rebuild -f", fault{fails, func(_ int, p fake.Point) bool {
			if p.Call == "Fingerprint" && p.Machine == "web" {
				loads++
			}
			return loads == 1
		}})
		if got := strings.Join(stepsIn(result.said), " "); result.status != 0 || got != shared {
			r.failf("it ran %q", got)
		}
		goBack()

		// A kill between the records of two machines leaves one without the other.
		for path, text := range r.readFiles() {
			if strings.Contains(path, "/image-") && strings.Contains(string(text), `"machine": "db"`) && strings.Contains(string(text), `"join"`) {
				r.check(os.Remove(path))
			}
		}
		r.wantSteps("rebuild -f", shared)
	})
}

func TestALabKeepsItsAddressesThroughDestroy(t *testing.T) {
	scenario(t, func(r *rig) {
		shop := r.dir
		other := func(line string) {
			r.dir = r.root + "/other"
			r.check(os.MkdirAll(r.dir, 0o700))
			r.declare(`network "lab" {}` + "\n" + `machine "x" {` + "\n" + `nic "lab" {}` + "\n}")
			r.must(line)
			r.dir = shop
		}
		other("up") // and so has the first range
		r.declare(lab(slow("join")))
		r.must("up", "destroy -f")
		other("destroy -f")
		r.wantSteps("up", "")
	})
}

func TestClonesShareCheckpoints(t *testing.T) {
	scenario(t, func(r *rig) {
		shop, clone := r.dir, r.root+"/clone"
		r.declare(cached("web", slow("a")))
		r.wantSteps("up", "web:a")
		r.exits(0, "destroy -f", "its checkpoints stay: a (1GiB); `devbox cache clear web` removes them")
		r.check(fake.CopyTree(clone, shop))
		r.dir = clone
		r.wantSteps("up", "")
		r.must("destroy -f")
		r.exits(0, "cache list", "shop, clone", "warm image of")
		goBack := r.bookmark()
		left := func(images int, dirs ...string) {
			r.t.Helper()
			var got []string
			for _, c := range r.checkpoints() {
				got = append(got, c.Dirs...)
			}
			if slices.Sort(got); !slices.Equal(got, dirs) || len(r.world.Images) != images {
				r.failf("%d images are left, and the checkpoints of %q", len(r.world.Images), got)
			}
			goBack()
		}
		r.exits(0, "cache clear", "Other projects use 1 of its checkpoints")
		left(2, shop)
		r.wantSteps("up --no-cache", "web:a")
		r.wantSteps("rebuild -f", "")
		left(3, clone, shop)
		for _, r.dir = range []string{shop, clone} {
			r.must("cache clear")
		}
		left(1)
		r.must("cache clear --all")
		left(0)
		r.exits(0, "box prune -f", "go the checkpoints of", "web in "+shop)
		left(0)
		r.check(os.RemoveAll(shop))
		r.exits(0, "prune -f", "checkpoints of web")
		left(2, clone)
		r.exits(2, "cache clear wbe", `did you mean "web"`)
		r.exits(2, "cache clear --all web")
	})
}

func TestClonesThatStartTogetherProvisionOnce(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(cached("web", slow("a"), slow("b")))
		var all sync.WaitGroup
		said := make([]string, 3)
		for i := range said {
			dir := fmt.Sprint(r.root, "/job", i)
			r.check(fake.CopyTree(dir, r.dir))
			all.Go(func() { _, said[i] = r.beside("-C", dir, "run", "-c", "fake-list") })
		}
		all.Wait()
		if text := strings.Join(said, ""); len(stepsIn(text)) != 2 || strings.Count(text, "\na b\n") != 3 {
			r.failf("%s", text)
		}
	})
}

func TestALabIsSharedWithAClone(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(lab(slow("join")))
		r.must("up", "destroy -f")
		r.check(fake.CopyTree(r.root+"/clone", r.dir))
		r.dir = r.root + "/clone"
		r.wantSteps("up", "")
	})
}

func TestCheckpointsFollowAMovedFolder(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(lab(slow("join")))
		r.must("up")
		for _, lines := range [][]string{{"halt", "prune -f"}, {"destroy -f"}} {
			r.check(os.Rename(r.dir, r.dir+"s"))
			r.dir += "s"
			r.must(lines...)
			r.wantSteps("rebuild -f", "")
		}
		r.wantCheckpoints("db:data", "db:data,join", "web:app", "web:app,join")
	})
}

func TestSlowProvisioningSuggestsTheCacheOnce(t *testing.T) {
	for body, want := range map[string]int{slow("a"): 1, quick("a"): 0, "cache = false\n" + slow("a"): 0, "cache = true\n" + slow("a"): 0} {
		scenario(t, func(r *rig) {
			r.declare("machine \"node\" {\ncount = 2\n" + body + "}")
			if got := strings.Count(r.exits(0, "up"), "cache = true"); got != want {
				r.failf("it was suggested %d times, want %d", got, want)
			}
		})
	}
}

func TestAProviderThatCannotSaveSaysSoOnce(t *testing.T) {
	scenario(t, func(r *rig) {
		r.world.Plain = true
		r.declare(lab(slow("join")))
		for _, line := range []string{"up", "rebuild -f"} {
			if said := r.wantSteps(line, "db:data db:join web:app web:join"); strings.Count(said, "keeps no checkpoints") != 1 {
				r.failf("it must be said once")
			}
		}
		r.declare("machine \"db\" {\n" + slow("a") + "}")
		if strings.Contains(r.exits(0, "rebuild -f"), "cache") {
			r.failf("the cache is suggested where it cannot work")
		}
	})
}

// Each run saves, restores, replaces or evicts the same checkpoints as the others do.
func TestSeveralCommandsShareOneMachinesCheckpoints(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(cached("web", slow("a"), slow("b")))
		var all sync.WaitGroup
		for i := range 12 {
			all.Go(func() {
				time.Sleep(time.Duration(i/2) * 40 * time.Second)
				line := []string{"-C", r.dir, "run", "-c", "fake-list"}
				if i == 7 {
					line = append(line, "--no-cache")
				}
				if status, said := r.beside(line...); status != 0 || !strings.Contains(said, "\na b\n") {
					t.Errorf("run %d: status %d\n%s", i, status, said)
				}
			})
		}
		all.Wait()
		r.wantSteps("run -c true", "")
		r.must("run --no-cache -c true", "prune -f")
		if r.wantCheckpoints("web:a", "web:a,b"); len(r.world.Images) != 3 {
			r.failf("there are %d images", len(r.world.Images))
		}
	})
}

func TestARunUsesTheRealMachinesCheckpoints(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(cached("web", slow("a")))
		r.must("up")
		r.wantSteps("run -c fake-list", "", "restored checkpoint: a")
		r.declare(cached("web", slow("a"), slow("b")))
		r.wantSteps("run -c true", "web:b")
		r.wantSteps("rebuild -f", "")
		made := r.checkpoints()[1].Made
		r.wantSteps("run --no-cache -c true", "web:a web:b")
		r.must("destroy -f")
		r.exits(0, "plan --json", made.Format(time.RFC3339Nano))
		// A step that names the run's own folder finds it there.
		r.write("file", "one")
		r.declare(cached("web", uses("a", "read:file # /project")))
		r.exits(0, "run -c fake-list", `read:file="one"`)
	})
}

// beside runs a command while others may.
func (r *rig) beside(arguments ...string) (status int, said string) {
	var text lockedText
	status = r.program(&text).Run(r.t.Context(), arguments)
	return status, text.text.String()
}

// The faults strike a command that saves, and one that restores. Then a plain up must finish the lab, and a rebuild
// must give a whole one. The fake hypervisor objects if half an image is ever restored.
func TestCheckpointsCutShortAtEveryCall(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(lab(quick("join")))
		r.atEachPointOfSavingAndRestoring(func(line string, number int) {
			goBack := r.bookmark()
			r.try(line, atNumber(mishaps[number%2], number)) // a failure and Ctrl-C take turns
			r.wantWholeLab("up")
			goBack()
			r.try(line, atNumber(killed, number))
			r.wantWholeLab("up")
			r.wantWholeLab("rebuild -f")
			r.must("destroy -f", "cache clear --all")
			if len(r.world.Images)+len(r.world.VMs) > 0 {
				r.failf("%d images and %d machines are left", len(r.world.Images), len(r.world.VMs))
			}
		})
	})
}

// atEachPointOfSavingAndRestoring calls try for each point of an up that saves, and of a rebuild that restores.
// Each call finds the rig as it was before that command.
func (r *rig) atEachPointOfSavingAndRestoring(try func(line string, number int)) {
	r.must("up --no-provision", "destroy -f")
	for _, line := range []string{"up", "rebuild -f"} {
		goBack := r.bookmark()
		for number := range r.try(line, fault{}).points {
			goBack()
			try(line, number)
		}
		goBack()
		r.must(line)
	}
}

func (r *rig) wantWholeLab(line string) {
	r.t.Helper()
	r.must(line)
	for name, files := range map[string]string{"db": "data join", "web": "app join"} {
		vm, record := r.world.Named(name), r.record(name)
		if usersFiles(vm.Disk) != files || vm.Power != provider.Running || !record.Provisioned || record.Operation.Name != "" || vm.LentKey != "" {
			r.failf("%s is %+v, and its record %+v", name, vm, record)
		}
	}
}

// Another command, in another folder, empties the cache and sweeps at each point of one that saves or restores.
func TestTheCacheIsClearedAtEveryCall(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(cached("web", slow("a")))
		r.atEachPointOfSavingAndRestoring(func(line string, number int) {
			if result := r.meanwhile(line, number, "cache", "clear", "--all"); result.status != 0 {
				r.failf("%s failed", line)
			}
			r.wantFiles("web", "a")
			r.must("rebuild -f")
			r.wantFiles("web", "a")
		})
	})
}

// meanwhile holds a command still at a point, while a second runs from start to end.
func (r *rig) meanwhile(line string, number int, second ...string) outcome {
	r.t.Helper()
	r.atPoint = func(at int) {
		if at != number {
			return
		}
		if status, said := r.beside(append([]string{"-C", r.root}, second...)...); status != 0 {
			r.t.Errorf("%s: %s", second, said)
		}
	}
	defer func() { r.atPoint = nil }()
	return r.try(line, fault{})
}
