package scenario

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"devbox/internal/provider"
	"devbox/internal/state"
)

const web = `machine "web" {` + "\n" + provisioner + "\n}\n"

// used leaves a running machine that has a snapshot, and newer work on its disk and in its memory.
func (r *rig) used() {
	r.must("up", "ssh -c fake-write old", "snapshot save s", "ssh -c fake-write new fake-sync", "ssh -c fake-write unflushed")
}

// states has each state that a machine can be found in, and what `status` calls it.
var states = []struct {
	name, status string
	enter        func(*rig)
}{
	{"not created", "not_created", func(*rig) {}},
	{"not created, of a warm box", "not_created", func(r *rig) { r.must("up", "destroy -f") }},
	{"running", "running", (*rig).used},
	{"stopped", "stopped", func(r *rig) { r.used(); r.must("halt") }},
	{"suspended", "suspended", func(r *rig) { r.used(); r.must("suspend") }},
	{"paused", "suspended", func(r *rig) { r.used(); r.pause("web") }},
	{"out of space", "suspended", func(r *rig) { r.used(); r.pause("web"); r.world.Full = true }},
	{"orphaned", "running", func(r *rig) { r.used(); r.declare(`machine "other" { autostart = false }`) }},
	{"undefined", "stopped", func(r *rig) { r.used(); r.must("halt"); r.world.Named("web").Defined = false }},
	{"removed", "not_created", func(r *rig) { r.used(); clear(r.world.VMs) }},
	{"hypervisor away", "unknown", func(r *rig) { r.used(); r.world.Away = true }},
}

func (r *rig) pause(name string) {
	vm := r.world.Named(name)
	vm.Power, vm.Paused = provider.Suspended, true
}

// commands has each command that concerns a machine, and in which of the states it succeeds: a + for each, in order.
var commands = []struct{ line, succeeds string }{
	{"up web", "+++++++-++-"},
	{"reload web", "--+++++-+--"},
	{"rebuild -f web", "++++++--++-"},
	{"provision web", "--+--------"},
	{"halt web", "++++++++++-"},
	{"halt -f web", "++++++++++-"},
	{"suspend web", "++++++-+++-"},
	{"resume web", "++++++++++-"},
	{"destroy -f web", "++++++++++-"},
	{"snapshot save t web", "--++---++--"},
	{"snapshot save s -f web", "--++---++--"},
	{"snapshot restore s web", "--+++++++--"},
	{"snapshot delete s web", "--+++++++--"},
	{"snapshot list", "+++++++++++"},
	{"package web made", "--++---++--"},
	{"ssh web -c fake-write more", "--+----+---"},
	{"cp Devfile.hcl web:", "-----------"}, // a fake guest has no tar
	{"logs web", "--+++++++--"},
	{"status", "+++++++++++"},
	{"plan", "+++++++++++"},
	{"list", "+++++++++++"},
	{"prune -f --running", "+++++++++++"},
	{"box prune -f", "+++++++++++"},
}

var randomText = regexp.MustCompile(`[0-9a-f]{10,}|"created":"[^"]*"|ssh-ed25519 [^"]*|"Port":\d+`)

// situation is the same for runs that have ended alike, which need be recovered from only once.
func (r *rig) situation(name string) string {
	insecure, err := state.EnsureKey(state.HomeAt(r.root + "/home").InsecureKeyPath())
	r.check(err)
	var text string
	for _, name := range []string{name, name + ".package"} {
		record, _ := json.Marshal(r.record(name))
		vm, _ := json.Marshal(r.world.Named(name))
		text += string(record) + string(vm)
		if vm := r.world.Named(name); vm != nil {
			text += fmt.Sprint(vm.LoginKey == insecure.Public)
		}
	}
	return randomText.ReplaceAllString(text, "") + fmt.Sprint(len(r.world.Images), len(r.readFiles()))
}

func TestEveryCommandInEveryStateCutShortAtEveryCall(t *testing.T) {
	for i, s := range states {
		t.Run(s.name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				r.declare(web)
				s.enter(r)
				r.exits(0, "status --json web", `"state": "`+s.status)
				goBack, recovered := r.bookmark(), map[string]bool{}
				run := func(line string, f fault) outcome {
					defer goBack()
					result := r.modelled(line, f, "web")
					if now := r.situation("web"); !recovered[now] {
						recovered[now] = true
						r.world.Away, r.world.Full = false, false
						r.declare(web)
						r.recover("web")
					}
					return result
				}
				for _, c := range commands {
					whole := run(c.line, fault{})
					if (whole.status == 0) != (c.succeeds[i] == '+') {
						t.Errorf("%s: exit status %d\n%s", c.line, whole.status, whole.said)
					}
					if whole.status != 0 && !strings.Contains(whole.said, "Error:") {
						t.Errorf("%s gave no error:\n%s", c.line, whole.said)
					}
					for number := range whole.points {
						for _, m := range mishaps {
							run(c.line, atNumber(m, number))
						}
					}
				}
			})
		})
	}
}
