package scenario

import (
	"slices"
	"strings"
	"testing"

	"devbox/internal/egress"
)

func fencedBy(entries string) string { return "egress { allow = [" + entries + "] }" }

func TestAMachineIsNotUsedWithoutTheFenceThatTheDevfileGivesIt(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(machineWith("web", quick("a")))
		r.must("up", "snapshot save open")
		r.declare(machineWith("web", quick("a"), fencedBy(`"b.example", "A.example"`)))
		r.exits(0, "plan", "egress: none -> fenced")
		for line, status := range map[string]int{"up": 1, "provision": 1, "resume web": 1, "ssh -c true": 255} {
			r.exits(status, line, "devbox reload")
		}
		r.must("reload", "snapshot save fenced")
		r.exits(1, "snapshot restore open", "from before the fence")

		r.declare(machineWith("web", quick("a"), fencedBy(`"a.example"`)))
		r.exits(0, "plan", "up", "egress: a.example, b.example -> a.example")
		r.exits(0, "up", "egress: a.example, b.example -> a.example")
		r.must("snapshot restore fenced")
		if record := r.record("web"); !record.Spec.Fenced || !slices.Equal(record.Allow, []string{"a.example"}) {
			r.failf("it allows %q", record.Allow)
		}
		r.exits(0, "plan --exit-code", "No changes")
	})
}

func TestWhatWouldLeadAroundAFenceIsRefused(t *testing.T) {
	scenario(t, func(r *rig) {
		r.write("src/file", "")
		for body, says := range map[string]string{
			"ssh { forward_agent = true }": "SSH agent", sharing("mount"): "a mount would lead around", `nic "lan" {}`: "a bridge would lead around",
		} {
			r.declare("network \"lan\" {\nmode = \"bridge\"\nbridge = \"br0\"\n}\n" + machineWith("web", "egress {}", body))
			r.exits(2, "validate", says)
		}
		r.declare(machineWith("web", fencedBy(`"https://example.org/x"`)))
		r.exits(2, "validate", `write "example.org"`)
		r.declare(web)
		for flags, says := range map[string]string{
			"--offline --allow a.example": "either", "--allow a,b": "repeat it", "--allow localhost": "localhost:PORT", "--timeout soon": "90s",
		} {
			r.exits(2, "run "+flags+" -- true", says)
		}
	})
}

func TestAFencedMachineTakesThisComputerOffItsNetworks(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare("network \"lab\" {}\n" + machineWith("web", `nic "lab" {}`, "egress {}") + machineWith("db", `nic "lab" {}`))
		r.must("up")
		if nic := r.record("db").Spec.NICs[0]; !nic.Hostless || nic.Gateway.IsValid() {
			r.failf("db has %+v", nic)
		}
	})
}

func TestTheFenceOfARun(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(machineWith("open") + machineWith("shut", fencedBy(`"a.example"`)))
		box := " --box " + r.root + "/box.img"
		for flags, want := range map[string]string{
			"open": "open", "open --offline": "", "open --allow b.example": "b.example", "open" + box: egress.AllButThisComputer,
			"shut": "a.example", "shut --offline": "", "shut --allow b.example": "a.example b.example", "shut" + box: "a.example",
			box: egress.AllButThisComputer, box + " --allow b.example": "b.example",
		} {
			r.must("run --keep " + flags + " -- true")
			run := r.runs()[0]
			names, err := run.MachineNames()
			r.check(err)
			record, err := run.Machine(names[0])
			r.check(err)
			if got := strings.Join(record.Allow, " "); record.Spec.Fenced != (want != "open") || record.Spec.Fenced && got != want {
				r.failf("run %s: fenced is %t, and it allows %q", flags, record.Spec.Fenced, got)
			}
			r.must("prune -f --running")
		}
		r.exits(124, "run open --timeout 30s -c fake-slow", "has not ended within 30s")
		r.must("run open --timeout 50 -c fake-slow")
		r.wantNoRun(0)
	})
}

func TestACheckpointServesOnlyFencesThatWouldHaveRefusedTheSame(t *testing.T) {
	scenario(t, func(r *rig) {
		for _, c := range []struct{ fence, steps string }{
			{"egress {}", "web:a"}, {"egress {}", ""}, {fencedBy(`"a.example"`), "web:a"}, {"", "web:a"}, {fencedBy(`"b.example"`), ""},
		} {
			r.declare(cached("web", c.fence, slow("a")))
			r.wantSteps("rebuild -f", c.steps)
		}
		if r.world.FirstBoots != 2 {
			r.failf("there were %d first boots, want one behind a fence and one without", r.world.FirstBoots)
		}
	})
}
