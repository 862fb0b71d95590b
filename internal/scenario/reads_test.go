package scenario

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"devbox/internal/provider/fake"
)

// uses is a slow step that does these things in /project, as fake-file has them.
func uses(name string, what ...string) string {
	return fmt.Sprintf("provision \"shell\" {\nname = %q\ninline = \"fake-slow; fake-file %s\"\n}\n", name, strings.Join(what, "; fake-file "))
}

func sharing(kind string, more ...string) string {
	return fmt.Sprintf("folder \"/project\" {\nhost = \"src\"\ntype = %q\n%s\n}\n", kind, strings.Join(more, "\n"))
}

func TestOnlyWhatAStepHasReadEndsAMatch(t *testing.T) {
	scenario(t, func(r *rig) {
		for _, name := range []string{"deps", "main", "conf/a"} {
			r.write("src/"+name, "one")
		}
		r.declare(cached("web", sharing("sync"), uses("a", "read:deps", "find:flag"), uses("b", "list:conf")))
		r.must("up")
		for _, edit := range []struct{ name, steps, says string }{
			{"main", "", ""}, {"conf/a", "", ""}, {"new", "", ""}, {"conf/b", "web:b", "b (src/conf changed)"},
			{"deps", "web:a web:b", "a (src/deps changed)"}, {"flag", "web:a web:b", "a (src/flag added)"},
		} {
			r.write("src/"+edit.name, "two")
			r.exits(0, "plan --exit-code", "No changes", edit.says)
			r.wantSteps("rebuild -f", edit.steps, edit.says)
			if got, want := fake.ListFiles(r.world.Path(r.world.Named("web"), "/project")), fake.ListFiles(r.dir+"/src"); !slices.Equal(got, want) {
				r.failf("the guest has %q, want %q", got, want)
			}
		}
	})
}

func TestWhereReadsCannotBeSeenEveryFileCounts(t *testing.T) {
	for step, blind := range map[string]bool{"read:deps": true, "read:deps; fake-restart; reboot": false} {
		scenario(t, func(r *rig) {
			r.world.Blind = blind
			r.write("src/deps", "one")
			r.declare(cached("web", sharing("sync"), uses("a", step)))
			r.exits(0, "up", "a change to any shared file ends the match")
			r.wantSteps("rebuild -f", "")
			r.write("src/other", "")
			r.wantSteps("rebuild -f", "web:a")
		})
	}
}

func TestAnEditDuringARunIsNotSaved(t *testing.T) {
	scenario(t, func(r *rig) {
		r.write("src/deps", "one")
		r.declare(cached("web", sharing("two-way"), uses("a", "put:made:1"), uses("b", "read:deps")))
		result := r.try("up", fault{at: func(_ int, p fake.Point) bool {
			if p.Call == "file" {
				r.write("src/deps", "two")
			}
			return false
		}})
		if !strings.Contains(result.said, "no checkpoint is saved from b on: ") {
			r.failf("it must say so")
		}
		r.write("src/deps", "one")
		r.wantSteps("rebuild -f", "web:b")
		r.check(os.Remove(r.dir + "/src/made"))
		r.wantSteps("rebuild -f", "")
		_, err := os.Stat(r.dir + "/src/made")
		r.check(err)
	})
}

func TestMachinesThatHaveTalkedAreRestoredOnlyTogether(t *testing.T) {
	declare := func(r *rig, token string) {
		r.declare(`network "lab" { cidr = "10.9.0.0/24" }` + "\n" + cached("db", `nic "lab" { ip = "10.9.0.5" }`, slow(token)) +
			cached("web", `nic "lab" {}`, `depends_on = ["db"]`, slow("base"), uses("join", "find:x; fake-call 10.9.0.5")))
	}
	scenario(t, func(r *rig) {
		declare(r, "one")
		r.must("up")
		r.wantSteps("rebuild -f web", "")
		r.wantSteps("rebuild -f", "")
		r.wantSteps("rebuild -f web", "web:join", "join (machine db changed)")
		r.must("cache clear db")
		r.wantSteps("rebuild -f", "db:one web:join")
		declare(r, "two")
		r.wantSteps("rebuild -f", "db:two web:base web:join", "base (machine db changed)")
	})
}

func TestASensitiveValueEndsTheChain(t *testing.T) {
	const playbook = `provision "ansible" { playbook = "site.yml" }`
	for body, want := range map[string]string{
		slow("a") + slow("b", `env = { T = "x${var.token}" }`) + slow("c"):               "web:b web:c",
		slow("a") + slow("b", `args = [upper(var.token)]`, "cache = true"):               "",
		"vars = { t = var.token }\n" + slow("a") + playbook:                              "web:ansible",
		"groups = [\"g\"]\n" + playbook + "\n}\ngroup \"g\" {\nvars = { t = var.token }": "web:ansible",
		"cloud_init = { runcmd = [var.token] }\n" + slow("a"):                            "web:a",
	} {
		scenario(t, func(r *rig) {
			r.withAnsible("")
			r.declare("variable \"token\" {\nsensitive = true\ndefault = \"secret\"\n}\n" + cached("web", body))
			r.must("up")
			if said := r.wantSteps("rebuild -f", want); strings.Contains(said, "sensitive value") != (want != "") {
				r.failf("it must say why")
			}
		})
	}
}

func TestEachRestoredMachineHasItsOwnKey(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(cached("web", slow("a")))
		var keys []string
		for range 3 {
			r.must("rebuild -f", "ssh -c true", "halt", "up")
			vm := r.world.Named("web")
			if keys = append(keys, vm.LoginKey); vm.LentKey != "" || vm.Tracked || slices.Index(keys, vm.LoginKey) < len(keys)-1 {
				r.failf("the guest is %+v, after %q", vm, keys)
			}
		}
		for path, text := range r.readFiles() {
			if strings.Contains(path, "/cache/") && strings.Contains(string(text), "PRIVATE KEY") {
				r.failf("%s holds a private key", path)
			}
		}
	})
}

// history is a project that changes at random.
type history struct {
	*rig
	random              *rand.Rand
	steps               [][]string
	kind, host, exclude string
}

func (h *history) pick(words string) string {
	all := strings.Fields(words)
	return all[h.random.IntN(len(all))]
}

func (h *history) name() string { return h.pick("a b c d/a d/b d/e/a") }

func (h *history) newStep() (uses []string) {
	for range 1 + h.random.IntN(2) {
		switch how := h.pick("read read find list put add mode remove take"); how {
		case "list":
			uses = append(uses, "list:"+h.pick(". d d/e"))
		case "take":
			uses = append(uses, "take:"+h.pick("a d/e"))
		default:
			uses = append(uses, how+":"+h.name()+":"+h.pick("1 2"))
		}
	}
	return uses
}

func (h *history) editFile(folder string) {
	path := filepath.Join(h.dir, folder, h.name())
	switch h.pick("write write write remove mode") {
	case "write":
		h.check(os.MkdirAll(filepath.Dir(path), 0o755))
		h.check(os.WriteFile(path, []byte(h.pick("1 2 3")), 0o644))
	case "remove":
		h.check(os.RemoveAll(path))
	default:
		_ = os.Chmod(path, 0o755) // it may be missing
	}
}

func (h *history) edit() {
	switch at := h.random.IntN(len(h.steps)); h.pick("file file file file file file step insert host exclude kind") {
	case "file":
		h.editFile(h.host)
	case "step":
		h.steps[at] = h.newStep()
	case "insert":
		h.steps = slices.Insert(h.steps, at, h.newStep())
	case "host":
		h.host = h.pick("src other")
	case "exclude":
		h.exclude = h.pick("x a d/e")
	default:
		h.kind = h.pick("sync two-way")
	}
}

// build returns all that the machine has learnt, and both sides of its folder. It destroys the machine again.
func (h *history) build(cache bool) (outcome []string, said string) {
	text := fmt.Sprintf("machine \"web\" {\ncache = %t\n", cache) + strings.Replace(sharing(h.kind, `exclude = ["`+h.exclude+`"]`), "src", h.host, 1)
	for i, step := range h.steps {
		text += uses(fmt.Sprint("s", i), step...)
	}
	h.declare(text + "}")
	result := h.try("up", fault{})
	h.history = append(h.history, text)
	vm := h.world.Named("web")
	outcome = slices.Concat([]string{fmt.Sprint(result.status)}, vm.Files(), fake.ListFiles(h.world.Path(vm, "/project")), fake.ListFiles(h.dir+"/"+h.host))
	h.must("destroy -f")
	return outcome, result.said
}

func TestRandomHistoriesGiveTheSameMachineFromTheCache(t *testing.T) {
	const groups, each, rounds = 10, 20, 5
	for group := range uint64(groups) {
		t.Run(fmt.Sprint(group), func(t *testing.T) {
			restores := 0
			for seed := group * each; seed < (group+1)*each; seed++ {
				scenario(t, func(r *rig) {
					h := &history{rig: r, random: rand.New(rand.NewPCG(seed, 0)), host: "src", exclude: "x"}
					h.kind, h.steps = h.pick("sync two-way"), [][]string{h.newStep(), h.newStep()}
					for _, folder := range slices.Repeat([]string{"src", "other"}, 6) {
						r.check(os.MkdirAll(r.dir+"/"+folder+"/d", 0o755))
						h.editFile(folder)
					}
					shop := r.dir
					for round := range rounds {
						r.dir = fmt.Sprint(r.root, "/fresh", round)
						r.check(fake.CopyTree(r.dir, shop))
						want, _ := h.build(false)
						r.dir = shop
						got, said := h.build(true)
						if restores += strings.Count(said, "restored checkpoint"); !slices.Equal(got, want) {
							r.failf("seed %d: the cache gives\n%q, and a fresh build\n%q", seed, got, want)
						}
						h.edit()
					}
				})
			}
			if restores < each {
				t.Errorf("only %d machines were restored", restores)
			}
		})
	}
}
