//go:build guests

package e2e

import (
	"testing"
)

func TestLongMachinesComeAndGo(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", `
network "lab" { cidr = "10.77.0.0/24" }
machine "db" {
  nic "lab" { ip = "10.77.0.10" }
  provision "shell" { inline = "test -e /tmp/ok" }
}
machine "app" { depends_on = ["db"] }
machine "alone" {}
machine "later" { autostart = false }
`)
	has(t, p.exits(1, "up"), `alone +ready`, "2 of 3 machines failed: app and db", "app: not started, because db failed")
	p.must("destroy", "-f", "alone")

	p.edit("autostart = false", "\nautostart = false\nnic \"lab\" {}\n")
	p.must("up", "later")
	address := p.status("later").Addresses["lab"]
	has(t, p.in("db", "ping -c1 later"), address)
	p.must("rebuild", "-f", "later")
	equal(t, p.status("later").Addresses["lab"], address)

	// Another project of the same name gets its own machines, but not this range.
	other := newProject(t, tester, "bookworm.qcow2", "network \"lab\" { cidr = \"10.77.0.0/25\" }\nmachine \"db\" {\n nic \"lab\" {}\n}\n")
	if !tester.session() { // a session's networks are not the host's, so they may overlap
		has(t, other.exits(2, "up"), "10.77.0.0/25 is in use by libvirt network devbox-.*"+p.id(), "line 6")
		other.edit(`cidr = "10.77.0.0/25"`, "")
	}
	other.must("up")
	other.destroyAll()
	equal(t, p.status("db").State, "running")
	p.destroyAll()
}

func TestLongBridge(t *testing.T) {
	t.Parallel()
	p := newProject(t, root, "bookworm.qcow2", `
network "lan" {
  mode   = "bridge"
  bridge = "testbr0"
  cidr   = "10.88.0.0/24"
}
machine "fixed" {
  nic "lan" { ip = "10.88.0.10" }
}
machine "leased" {
  count = 2
  nic "lan" {}
}
`)
	has(t, p.exits(1, "up", "fixed"), "a bridge cannot be joined")
	p.tool("sh", "-c", "ip link add testbr0 type bridge && ip addr add 10.88.0.1/24 dev testbr0 && ip link set testbr0 up")
	defer p.tool("ip", "link", "delete", "testbr0")
	p.background(p.command("/usr/sbin/dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--port=0", "--leasefile-ro", "--no-ping",
		"--interface=testbr0", "--bind-interfaces", "--dhcp-range=10.88.0.50,10.88.0.60"))
	p.must("up")
	// Copies of one image must not look like one client to the DHCP server.
	first, second := p.status("leased-1").Addresses["lan"], p.status("leased-2").Addresses["lan"]
	has(t, first+" "+second, `^10\.88\.0\.[56]\d 10\.88\.0\.[56]\d$`)
	equal(t, first == second, false)
	has(t, p.in("fixed", "ping -c1 leased-1; ping -c1 leased-2"), `from leased-1 \(`+first, `from leased-2 \(`+second)
	p.destroyAll()
}
