//go:build guests

package e2e

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// cachedLab is a database with a disk of its own, and a client on another machine that stays connected to it.
func cachedLab(t *testing.T) *project {
	t.Helper()
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join("testdata/cache", name))
		check(t, err)
		return string(text)
	}
	p := newProject(t, tester, "bookworm.qcow2", read("Devfile.hcl"))
	p.write("services.py", read("services.py"))
	p.write("src/file", "old")
	t.Cleanup(func() { p.must("cache", "clear") })
	return p
}

// ask sends SQL through web's forwarded port. The answer names the port that web is connected from.
func (p *project) ask(sql string) string {
	p.t.Helper()
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", p.status("web").Ports[0].Host))
	check(p.t, err)
	defer conn.Close()
	check(p.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = fmt.Fprintln(conn, sql)
	check(p.t, err)
	answer, _ := bufio.NewReader(conn).ReadString('\n') // none is a wrong one
	return answer
}

const (
	allRows     = "select * from t"
	bootIDText  = "cat /proc/sys/kernel/random/boot_id"
	randomBytes = "od -An -N16 -tx1 /dev/urandom"
)

func TestARestoredLabIsWhole(t *testing.T) {
	t.Parallel()
	p := cachedLab(t)
	lacks(t, p.must("up"), "note:")
	saved := p.ask(allRows)
	has(t, saved, `^\[\('first', '\w{16}'\)\] from port \d+$`)
	p.ask("insert into t values ('mine', '')")
	random := p.in("web", randomBytes)
	for id := range strings.FieldsSeq(p.in("db", bootIDText+"; sudo cat /sys/class/dmi/id/product_uuid")) {
		lacks(t, p.in("web", bootIDText+"; sudo cat /sys/class/dmi/id/product_uuid"), id)
	}
	equal(t, p.in("db", "sudo cat /sys/class/dmi/id/product_uuid; unshare -Urpfn --mount-proc mount -t sysfs none /sys"), *p.status("db").ID)
	has(t, p.in("db", "sudo journalctl -qb -n1"), `\S`)

	p.destroyAll()
	p.write("src/file", "new")
	up := p.must("up")
	has(t, up, `db +restored checkpoint: disk, services, rows \(made \d+ \w+ ago\)`, `web +restored checkpoint: services, rows`)
	lacks(t, up, "provisioning:|note:")
	equal(t, p.ask(allRows), saved) // so it is the same connection, too
	p.checkClock("db")
	inside := p.in("web", "cat /run/seen /project/file; echo; "+randomBytes)
	has(t, inside, `\A[01] seconds behind\nnew\n`)
	lacks(t, inside, random)

	p.edit("'first'", "'second'")
	has(t, p.must("plan"), `db +rebuild +restore checkpoint: disk, services \(made`)
	up = p.must("rebuild", "-f")
	has(t, up, `db +restored checkpoint: disk, services \(made`, `web +provisioning: rows \(inline changed\)`)
	lacks(t, up, "provisioning: (disk|services)|note:")
	p.must("cache", "clear")
	has(t, p.ask(allRows), `^\[\('second', '\w{16}'\)\] `)
	p.destroyAll()
}

func TestLongARestoredLabOutlastsItsCheckpointAndAReboot(t *testing.T) {
	t.Parallel()
	p := cachedLab(t)
	p.must("up")
	rows, _, _ := strings.Cut(p.ask(allRows), " from ")
	saved := p.in("db", identityScript)
	has(t, p.must("rebuild", "-f"), "db +restored checkpoint: disk, services, rows")
	identity := p.in("db", identityScript)
	loginKey := strings.LastIndex(saved, "\n") + 1
	equal(t, identity[:loginKey], saved[:loginKey])
	lacks(t, identity, regexp.QuoteMeta(saved[loginKey:]))
	p.must("cache", "clear")
	boot := p.in("db", quickBoots+"; "+bootIDText)
	lacks(t, p.must("reload"), "provisioning:|note:") // web's cloud-init runs again
	lacks(t, p.in("db", bootIDText), boot)
	eventually(t, "the services", func() bool { return strings.HasPrefix(p.ask(allRows), rows) })
	equal(t, p.in("db", identityScript), identity)
	equal(t, p.in("web", "hostname"), "web")
	p.checkClock("web")
	p.destroyAll()
}

// oneStep leaves marks on both disks and in memory, which differ each time that it runs.
const oneStep = `
  cache = true
  disk "data" { size = 1 }
  provision "shell" {
    name   = "marks"
    inline = "for f in /var/mark /dev/disk/by-id/virtio-data /run/mark; do cat /proc/sys/kernel/random/uuid >$f; done"
  }
`

const diskMarks = asRoot + "head -qn1 /var/mark /dev/disk/by-id/virtio-data; hostname; " + asRoot + "cat /etc/ssh/ssh_host_ed25519_key.pub"

// checkRestores has a machine with oneStep, whose first boot is its own, restored from both its checkpoints.
func (p *project) checkRestores() {
	t := p.t
	t.Helper()
	t.Cleanup(func() { p.must("cache", "clear") })
	has(t, p.must("up"), "full boot", "checkpoint saved: first boot", "checkpoint saved: marks")
	const marks = diskMarks + " /run/mark; " + bootIDText
	saved := p.in("web", marks)
	up := p.must("rebuild", "-f")
	has(t, up, `restored checkpoint: marks \(made \d+ \w+ ago\)`)
	lacks(t, up, "provisioning:|note:")
	equal(t, p.in("web", marks), saved)
	p.checkClock("web")

	p.edit("for f in", "true; for f in")
	has(t, p.must("rebuild", "-f"), `restored checkpoint: first boot \(made \d+ \w+ ago\)`, `provisioning: marks \(inline changed\)`)
	saved = p.in("web", diskMarks)
	lacks(t, p.must("rebuild", "-f"), "provisioning:|note:") // from a checkpoint that is built on another
	p.must("cache", "clear")
	p.in("web", quickBoots)
	lacks(t, p.must("reload"), "provisioning:|note:")
	equal(t, p.in("web", diskMarks), saved)
	p.destroyAll()
}

func TestLongCheckpointsOfUEFIAndCloudInitOnARemoteHost(t *testing.T) {
	if !inOwnLab(t) { // its sshd takes the tester's ~/.ssh, and a port
		return
	}
	startSSHD(t)
	p := newProject(t, tester, "bookworm.qcow2", `
provider "libvirt" { uri = "`+strings.Replace(tester.uri, "qemu://", "qemu+ssh://hypervisor", 1)+`" }
machine "web" {
  firmware   = "uefi"
  cloud_init = { runcmd = ["echo once >>/var/cloud"] }
`+oneStep+"}\n")
	p.edit("for f in", "grep once /var/cloud; test -d /sys/firmware/efi; for f in")
	p.checkRestores()
	left, err := filepath.Glob(filepath.Join(tester.pool(), "*-warm-*"))
	check(t, err)
	equal(t, strings.Join(left, " "), "")
}

func TestLongCheckpointsOfAVagrantBoxOnASessionDaemon(t *testing.T) {
	t.Parallel()
	newProject(t, unprivileged, "vagrant.box", "network \"lab\" {}\nmachine \"web\" {\nnic \"lab\" {}"+oneStep+"}\n").checkRestores()
}

func TestLongAMountGetsACheckpointOfTheDiskAlone(t *testing.T) {
	t.Parallel()
	p := newProject(t, root, "vagrant.box", "machine \"web\" {\nfolder \"/project\" {\nhost = \"src\"\ntype = \"mount\"\n}"+oneStep+"}\n")
	t.Cleanup(func() { p.must("cache", "clear") })
	p.write("src/file", "old")
	has(t, p.must("up"), "checkpoint saved: marks")
	saved := p.in("web", diskMarks+" /project/file") // the mount has outlasted the pause
	p.write("src/file", "new")
	up := p.must("rebuild", "-f")
	has(t, up, `restored checkpoint: marks \(made .*; disk alone, since it has a mount\)`)
	lacks(t, up, "provisioning:")
	equal(t, p.in("web", diskMarks+" /project/file"), strings.TrimSuffix(saved, "old")+"new")
	p.destroyAll()
}

// The kill comes while QEMU copies the disk, which it would go on mirroring for ever.
func TestLongAKillWhileACheckpointIsSaved(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", "machine \"web\" {"+oneStep+"}\n")
	t.Cleanup(func() { p.must("cache", "clear") })
	p.edit("for f in", "head -c 300M /dev/zero >/var/large; for f in")
	up := p.command(binary, "up")
	said := p.background(up)
	for !strings.Contains(said(), "provisioned: marks") {
		lacks(t, said(), "Error:")
		time.Sleep(100 * time.Millisecond)
	}
	domain := *p.status("web").ID
	for deadline := time.Now().Add(time.Minute); !strings.Contains(p.virsh("dumpxml", domain), "<mirror "); {
		equal(t, time.Now().Before(deadline), true)
	}
	check(t, up.Process.Kill())
	_ = up.Wait()
	lacks(t, p.must("cache", "list", "--json"), regexp.QuoteMeta(filepath.Base(filepath.Dir(filepath.Dir(p.dir)))))
	lacks(t, p.must("up"), "provisioning:")
	lacks(t, p.virsh("dumpxml", domain), "<mirror ")
	p.checkClock("web")
	p.must("snapshot", "save", "s")
	has(t, p.must("rebuild", "-f"), "provisioning: marks", "checkpoint saved: marks")
	p.destroyAll()
}
