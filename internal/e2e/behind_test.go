//go:build guests

package e2e

import (
	"fmt"
	"html"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestProjectMovedCopiedOrLost(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", `machine "web" {}`)
	p.must("up")
	p.in("web", "echo kept > data")
	projectID := p.id()

	check(t, os.RemoveAll(p.path(".devbox")))
	has(t, p.must("up"), "already running")
	equal(t, p.id(), projectID)

	copied := *p
	copied.dir += " copy"
	p.tool("cp", "-a", p.dir, copied.dir)
	equal(t, copied.status("web").State, "not_created")
	copied.must("up")

	check(t, os.Rename(p.dir, p.dir+" moved"))
	p.dir += " moved"
	has(t, p.must("up"), "already running")

	record := filepath.Join(tester.devboxHome(), "projects", projectID, "machines/web/record.json")
	check(t, os.WriteFile(record, []byte("{"), 0o600))
	equal(t, p.in("web", "cat data"), "kept") // from the spare copy
	check(t, os.WriteFile(record+".spare", nil, 0o600))
	has(t, p.exits(1, "up"), "record.json is damaged", "Its disks are untouched")
	p.destroyAll()

	// prune takes the machines of a folder that is gone, but not while they run.
	id := *copied.status("web").ID
	check(t, os.RemoveAll(copied.dir))
	has(t, p.must("list"), `copy \(missing\)`)
	has(t, p.must("prune", "-f"), "left alone, since it is running")
	p.virsh("destroy", id)
	has(t, p.exits(2, "prune"), "to be destroyed", "pass -f")
	p.must("prune", "-f")
	lacks(t, p.virsh("list", "--all", "--uuid"), id)
	lacks(t, p.must("list"), "missing")
}

const webOnLab = "network \"lab\" {}\nmachine \"web\" {\n nic \"lab\" {}\n}\n"

// removeAllButTheDisk removes the domain, network and seed of webOnLab. It returns the start of its volumes' paths.
func (p *project) removeAllButTheDisk(id string) (prefix string) {
	p.t.Helper()
	prefix = strings.TrimSuffix(p.volume("root.qcow2"), "root.qcow2")
	interfaces := strings.Fields(p.virsh("domiflist", id))
	p.virsh("destroy", id)
	p.virsh("undefine", "--snapshots-metadata", id)
	if !p.user.session() {
		p.virsh("net-destroy", interfaces[7])
		p.virsh("net-undefine", interfaces[7])
	}
	p.virsh("vol-delete", prefix+"seed.iso")
	return prefix
}

func TestLongDomainDefinedAgainBoots(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", webOnLab)
	p.must("up")
	p.in("web", "echo kept > data; "+quickBoots)
	p.removeAllButTheDisk(*p.status("web").ID)
	has(t, p.must("up"), "defining the domain again around its disk")
	equal(t, p.in("web", "cat data; ping -qc1 web >/dev/null"), "kept")
	p.destroyAll()
}

func TestChangesWithVirsh(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", webOnLab)
	p.must("up")
	p.in("web", "echo kept > data")
	p.must("snapshot", "save", "s")
	before := p.status("web")
	id, name := *before.ID, p.virsh("domname", *before.ID)

	// Saved and started behind devbox's back, it has lost its forward, and another program has taken the port.
	p.virsh("managedsave", id)
	equal(t, p.status("web").State, "suspended")
	squatter, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", before.SSH.Port))
	check(t, err)
	defer func() { _ = squatter.Close() }()
	p.virsh("start", id)
	equal(t, p.in("web", "cat data; rm data; sync"), "kept")
	has(t, p.read(".devbox/inventory.yml"), fmt.Sprint("ansible_port: ", p.status("web").SSH.Port))
	lacks(t, p.read(".devbox/inventory.yml"), fmt.Sprint("ansible_port: ", before.SSH.Port))

	// Domain, network and seed go; a stranger takes the domain's name.
	prefix := p.removeAllButTheDisk(id)
	equal(t, p.status("web").State, "stopped")
	p.write("stranger.xml", "<domain type='qemu'><name>"+name+"</name><memory>65536</memory><os><type>hvm</type></os></domain>")
	p.virsh("define", "stranger.xml")
	has(t, p.exits(1, "up"), name+" lacks devbox's stamp")
	p.virsh("undefine", name)
	// The boot that follows is left to TestLongDomainDefinedAgainBoots.
	p.write("Devfile.local.hcl", `defaults { boot_timeout = "1s" }`)
	has(t, p.exits(1, "up"), "defining the domain again around its disk", "not ready after 1s")
	p.write("Devfile.local.hcl", "")
	p.must("snapshot", "restore", "s") // it is in the disk, so it outlives the domain
	equal(t, p.in("web", "cat data; ping -qc1 web >/dev/null"), "kept")
	p.must("snapshot", "delete", "s")

	// Files that come back behind libvirt's back are found, even when it knows neither domain nor volume.
	p.virsh("destroy", id)
	p.virsh("undefine", id)
	p.tool("sh", "-c", `mkdir aside && mv "$0"* aside && virsh -q pool-refresh devbox; mv aside/* "${0%/*}"`, prefix)
	equal(t, p.status("web").State, "stopped")

	// A disk that is gone is not replaced unasked, and a stranger survives destroy.
	check(t, os.Remove(prefix+"root.qcow2"))
	has(t, p.exits(1, "up"), "its disk .* is gone", "`devbox rebuild web`")
	p.virsh("define", "stranger.xml")
	p.destroyAll()
	p.virsh("undefine", name)
}

// The machine here has no system: what matters is libvirt's side, and that the disk stays the same file.
func TestDaemonRestartAndHostReboot(t *testing.T) {
	if !inOwnLab(t) {
		return
	}
	p := blankProject(t, tester, `port "p" { guest = 80 }`)
	p.must("up")
	before := p.status("web")
	end := func(pidFiles string) {
		p.tool("sh", "-c", `for pid in $(awk 1 `+pidFiles+`); do kill -9 "$pid"; while kill -0 "$pid" 2>/dev/null; do sleep 0.1; done; done`)
	}

	daemons, domains, said := "/run", "/qemu", "starting the system's libvirt daemon(?s:.*)already running"
	if tester.session() {
		daemons, domains, said = tester.runDir(), "/qemu/run", "already running"
	}

	end(daemons + "/libvirtd.pid")
	has(t, p.must("up"), said)

	end(daemons + "/libvirtd.pid " + daemons + "/virtlogd.pid " + tester.runDir() + domains + "/app-*.pid")
	check(t, os.RemoveAll(tester.runDir()))
	squatter, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", before.Ports[0].Host))
	check(t, err)
	defer func() { _ = squatter.Close() }()
	equal(t, p.status("web").State, "stopped")
	has(t, p.must("up"), `web +starting`, "port p: ")
	after := p.status("web")
	equal(t, *after.ID, *before.ID)
	equal(t, after.Ports[0].Host == before.Ports[0].Host, false)
	p.destroyAll()
}

func TestSnapshotOfAStoppedMachineOutlivesItsDomain(t *testing.T) {
	p := blankProject(t, tester, `disk "data" { size = 1 }`)
	p.must("up")
	p.must("halt", "-f")
	disk := p.volume("disk-data.qcow2")
	p.tool("qemu-io", "-c", "write -P 1 0 512", disk)
	p.must("snapshot", "save", "s")
	p.tool("qemu-io", "-c", "write -P 2 0 512", disk)
	p.virsh("undefine", "--snapshots-metadata", *p.status("web").ID)

	lacks(t, p.must("up"), "note:")
	p.must("snapshot", "restore", "s")
	p.must("halt", "-f")
	p.tool("qemu-io", "-c", "read -P 1 0 512", disk)
	p.must("snapshot", "delete", "s")
	equal(t, p.tool("qemu-img", "snapshot", "-l", disk), "")
	p.destroyAll()
}

// libvirt refuses to refresh a pool while it builds a volume there, for whichever project.
func TestStatusWhileAVolumeIsBuilt(t *testing.T) {
	p := blankProject(t, tester, "")
	p.write("Devfile.local.hcl", `provider "libvirt" { pool = "busy" }`)
	defer p.finish(p.command("virsh", "pool-destroy busy; pool-undefine busy"))
	p.must("up")
	p.must("halt", "-f")
	p.virsh("undefine", *p.status("web").ID)

	// qemu-img hangs on a backing file that is a pipe, until someone opens its other end.
	pipe := p.path("pipe")
	p.tool("mkfifo", pipe)
	p.write("slow.xml", "<volume><name>slow</name><capacity>1048576</capacity><target><format type='qcow2'/></target>"+
		"<backingStore><path>"+html.EscapeString(pipe)+"</path><format type='raw'/></backingStore></volume>")
	p.background(p.command("virsh", "vol-create", "busy", "slow.xml"))
	refused := func() bool { return p.finish(p.command("virsh", "pool-refresh", "busy")).status != 0 }
	eventually(t, "the pool to be busy", refused)
	during, stillBusy := p.status("web").State, refused()

	otherEnd, err := os.OpenFile(pipe, os.O_RDWR, 0)
	check(t, err)
	defer func() { _ = otherEnd.Close() }()
	eventually(t, "the pool to be free", func() bool { return !refused() })
	equal(t, stillBusy, true)
	equal(t, during, "stopped")
	p.destroyAll()
}
