//go:build guests

package e2e

import (
	"regexp"
	"strings"
	"testing"
)

func onTheUsualRange(t *testing.T, nic string) *project {
	t.Helper()
	return newProject(t, root, "bookworm.qcow2", `network "n" { cidr = "192.168.56.0/24" }
		machine "web" {
			nic "n" { `+nic+` }
		}`)
}

func TestProjectsShareARange(t *testing.T) {
	t.Parallel()
	first, second, third := onTheUsualRange(t, `ip = "192.168.56.100"`), onTheUsualRange(t, ""), onTheUsualRange(t, `ip = "192.168.56.100"`)
	first.must("up")
	second.must("up")
	equal(t, second.status("web").Addresses["n"], "192.168.56.101")
	second.in("web", "ping -c1 192.168.56.100 && ping -c1 192.168.56.1")

	for _, command := range []string{"plan", "up"} {
		has(t, third.exits(1, command), "192.168.56.100 is in use by machine web of project app, in "+regexp.QuoteMeta(first.dir))
	}
	first.must("suspend")
	third.must("up")
	has(t, first.exits(1, "up"), regexp.QuoteMeta(third.dir))
	has(t, first.exits(1, "resume", "web"), regexp.QuoteMeta(third.dir))

	// The network outlasts the project that made it, and the computer's restart.
	id := first.id()
	first.must("destroy", "-f")
	third.must("suspend")
	second.must("suspend")
	for name := range strings.FieldsSeq(second.virsh("net-list", "--name")) {
		if strings.Contains(name, id) || strings.Contains(name, second.id()) {
			second.virsh("net-destroy", name)
		}
	}
	second.must("up")
	second.in("web", "ping -c1 192.168.56.1")
	third.destroyAll()
	second.destroyAll()
	lacks(t, second.virsh("net-list", "--all"), id)
}
