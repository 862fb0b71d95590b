package scenario

import (
	"strings"
	"testing"
)

func TestACommandRunsOnEveryMachineOfAGroup(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(`machine "node" { count = 2 }` + "\n" + `machine "db" {}`)
		r.must("up", "ssh node -c fake-write both", "ssh node-2 -c fake-write own")
		r.exits(0, "ssh * -c fake-list", "node-1  | both\n", "node-2  | both own\n", "db      | \n")
		if said := r.exits(0, "ssh d* -c fake-list"); strings.Contains(said, "|") {
			r.failf("the output of a single machine was changed")
		}
		r.exits(1, "ssh node -c fake-fail", "2 of 2 machines failed", "node-1: exit status 1")
		r.exits(2, "ssh node", "which machine?")
		r.exits(2, "ssh node -L 80 -c true", "-L leads to one machine")
		r.must("halt node-1")
		r.exits(255, "ssh node -c fake-list", "node-2  | both own", "node-1: it is stopped")
	})
}

func TestUpAppliesPortsHoweverItIsCutShort(t *testing.T) {
	for _, m := range mishaps {
		scenario(t, func(r *rig) {
			r.declare("machine \"web\" {\n port \"old\" { guest = 80 }\n}")
			r.must("up")
			r.declare("machine \"web\" {\n port \"new\" { guest = 81 }\n}")
			r.exits(0, "plan", "port new", "port old")
			goBack := r.bookmark()
			for number := 0; r.try("up", atNumber(m, number)).struck; number++ {
				r.must("up")
				if ports := r.record("web").HostPorts; len(ports) != 1 || ports["new"] != 81 {
					r.failf("the ports are %v", ports)
				}
				if said := r.exits(0, "plan"); strings.Contains(said, "port") {
					r.failf("plan still shows a port")
				}
				goBack()
			}
		})
	}
}

func TestWatchRefusesToBeginWithNothingToWatch(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare("machine \"web\" {}\nmachine \"mute\" {\n ssh { enabled = false }\n}")
		r.exits(1, "watch", "no machine is created")
		r.must("up mute")
		r.exits(1, "watch mute", "SSH is disabled")
		r.exits(1, "watch web", "no machine is created")
		r.exits(1, "sync --watch", "no folder")
		r.exits(2, "watch wed", `did you mean "web"`)
	})
}
