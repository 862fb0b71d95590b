//go:build guests

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

const identityScript = `hostname; $(command -v sudo || command -v doas) cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub ~/.ssh/authorized_keys`

// identities checks that two clones are machines of their own, and returns what makes them so.
func (p *project) identities() string {
	t := p.t
	t.Helper()
	insecure := strings.Fields(p.tool("ssh-keygen", "-yf", filepath.Join(p.user.devboxHome(), "insecure_key")))[1]
	seen, all := map[string]bool{}, ""
	for _, name := range []string{"a", "b"} {
		identity := p.in(name, identityScript)
		lines := append(strings.Split(identity, "\n"), p.in(name, "od -An -N16 -tx1 /dev/urandom"))
		equal(t, len(lines), 5)
		equal(t, lines[0], name)
		for _, line := range lines {
			if seen[line] || strings.Contains(line, insecure) {
				t.Fatalf("%s does not have its own %q", name, line)
			}
			seen[line] = true
		}
		p.checkClock(name)
		has(t, p.in(name, `df -h --output=size /; $(command -v sudo || command -v doas) journalctl -q -n 1 _PID=1`), `^ +20G$`, `systemd\[1\]`)
		all += identity
	}
	return all
}

// checkClock requires the guest's time to lie within the command that read it, give or take the clock's own grain.
func (p *project) checkClock(name string) {
	p.t.Helper()
	const grain = 5
	before := time.Now().Unix()
	guest, err := strconv.ParseInt(p.in(name, "date +%s"), 10, 64)
	check(p.t, err)
	if after := time.Now().Unix(); guest < before-grain || guest > after+grain {
		p.t.Fatalf("%s's clock says %d, between %d and %d", name, guest, before, after)
	}
}

const twoClones = `
network "lab" { domain = "lab.test" }
machine "a" {
  nic "lab" {}
}
machine "b" {
  nic "lab" {}
  port "ssh" { guest = 22 }
}
provision "shell" {
  name   = "reboot"
  run    = "manual"
  reboot = true
}
`

func TestLongClonesKeepTheirIdentity(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", twoClones)
	p.write("Devfile.local.hcl", `defaults { boot_timeout = "30m" }`) // two full boots at once, beside other tests' guests
	has(t, p.must("up"), `a +restored from warm image`, `b +restored from warm image`)
	identities, address := p.identities(), p.status("b").Addresses["lab"]
	reachEachOther := func() {
		t.Helper()
		equal(t, p.identities(), identities)
		has(t, p.in("a", "ping -c1 b.lab.test; ip -o -4 addr show eth1"), `from b \(`+address+`\)`, `eth1 +inet`)
		if !tester.session() { // the host reaches it too
			has(t, p.tool("ssh-keyscan", "-T", "60", "-t", "ed25519", address), "ssh-ed25519")
		}
	}
	reachEachOther()
	has(t, p.in("a", "sudo cloud-init schema --system"), "Valid")

	boot := p.in("a", "cat /proc/sys/kernel/random/boot_id")
	p.must("provision", "--only", "reboot")
	has(t, p.tool("ssh-keyscan", "-T", "60", "-t", "ed25519", "-p", fmt.Sprint(p.status("b").Ports[0].Host), "127.0.0.1"), "ssh-ed25519")
	lacks(t, p.in("a", "cat /proc/sys/kernel/random/boot_id"), boot)
	reachEachOther()

	// Halt and up, with a changed Devfile: up applies the port and reports the rest, which reload applies.
	p.in("a", "echo kept > data")
	p.edit(`machine "a" {`, "network \"second\" { mode = \"isolated\" }\nmachine \"a\" {\n memory = 640\n disk \"new\" { size = 1 }\n port \"p\" { guest = 22 }")
	p.edit("{}\n}\nmachine \"b\"", "{}\n nic \"second\" {}\n}\nmachine \"b\"")
	has(t, p.must("up"), "memory: 512MiB -> 640MiB; `devbox reload a` applies it")
	equal(t, len(p.status("a").Ports), 1)
	has(t, p.must("plan"), `a +reload +disk new: none -> 1GiB`, `a +reload +nic second`)
	p.must("halt")
	equal(t, p.status("b").State, "stopped")
	p.must("reload")
	reachEachOther()
	has(t, p.in("a", "cat data; free -m; ls /dev/disk/by-id /sys/class/net"), "^kept$", `Mem: +(5[5-9]|6)\d`, "virtio-new", "eth2")
	has(t, p.must("plan"), "No changes")
	p.destroyAll()
}

// This is also the test of the session daemon, and of a guest with no bash, sudo or netplan.
func TestLongUnprivilegedUserOnMinimalGuest(t *testing.T) {
	t.Parallel()
	p := defaultProject(t, unprivileged, "minimal.qcow2", twoClones+becomeBlock+`
provision "shell" { inline = "id -u > /who" }
`)
	p.edit(`machine "a" {`, "machine \"a\" {\n folder \"/project\" { host = \"src\" }")
	p.write("src/file", "synced")
	p.write("site.yml", becomePlay)
	up := p.must("up")
	equal(t, strings.Count(up.stderr, "making this box's warm image"), 1)
	p.identities()
	has(t, p.in("a", "cat /who /became /project/file; command -v bash sudo netplan; doas ping -c1 b"), `\A0\nroot\nsyncedPING b`)

	// The multicast interface survives being saved.
	p.must("suspend", "b")
	p.must("resume")
	p.in("b", "doas ping -c1 a")
	p.must("destroy", "-f", "b")

	// A session shares a folder through 9p, and files belong to the user on both sides.
	p.in("a", quickBoots)
	p.write("live/from-host", "host")
	p.edit(`machine "a" {`, "machine \"a\" {\n folder \"/live\" {\n host = \"live\"\n type = \"mount\"\n}")
	has(t, p.must("reload", "a"), "a mount rules out")
	has(t, p.in("a", "cat /live/from-host; echo guest > /live/from-guest; touch /project/x; ip -o -4 addr show eth1"), "^host", "eth1 +inet")
	equal(t, p.tool("stat", "-c", "%U", "live/from-guest"), unprivileged.name)
	p.destroyAll()
}

const uefiTrixie = "box = \"${env(\"IMAGES\")}/trixie.qcow2\"\nfirmware = \"uefi\"\n"

func TestLongUEFIClones(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "trixie.qcow2", fmt.Sprintf("machine \"a\" {\n%s}\nmachine \"b\" {\n%[1]s}\n", uefiTrixie))
	up := p.must("up")
	has(t, up, `a +restored from warm image`, `b +restored from warm image`)
	lacks(t, up, "note:")
	p.identities()
	p.in("a", "test -d /sys/firmware/efi && cloud-init status && sudo cloud-init schema --system")
	// Enterprise Linux 9 needs the second level of x86-64, and 10 the third.
	has(t, p.in("a", "ld.so --help"), `x86-64-v2 \(supported`, `x86-64-v3 \(supported`)
	has(t, p.exits(1, "snapshot", "save", "s", "a"), "cannot snapshot a running UEFI machine", "Hint: run `devbox halt a`")
	p.destroyAll()
}

func TestLongUEFISnapshot(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "trixie.qcow2", "machine \"a\" {\n"+uefiTrixie+"}\n")
	p.must("up")
	identity := p.in("a", identityScript)
	p.must("suspend")
	p.must("halt") // it resumes first, to shut down cleanly
	p.must("snapshot", "save", "s")
	p.must("snapshot", "restore", "s")
	equal(t, p.in("a", identityScript), identity)
	p.checkClock("a")
	has(t, p.exits(1, "snapshot", "save", "-f", "s"), "cannot snapshot a running UEFI machine")
	has(t, p.must("snapshot", "list"), `a +s `)
	p.destroyAll()
}

// This user has no other test, so none loses its images. It is also the test of the system daemon without root.
func TestLongWarmImageIsOnlyACache(t *testing.T) {
	t.Parallel()
	alone := user{member.name, member.id, tester.uri} // on a session daemon, it is not in the group
	p := newProject(t, alone, "bookworm.qcow2", "machine \"a\" {}\nmachine \"b\" {}\n")

	p.must("up", "a")
	p.must("box", "prune", "-f") // an earlier test may have left this user a box
	records, err := filepath.Glob(member.devboxHome() + "/cache/libvirt-*/image-*.json")
	check(t, err)
	equal(t, len(records), 1)

	memory := filepath.Join(alone.pool(), p.tool("sed", "-n", `s|.*"memory": "\(.*\)".*|\1|p`, records[0]))
	check(t, os.Truncate(memory, 1<<20))
	has(t, p.must("up", "b"), "the warm image is missing or damaged", "full boot", `b +ready`)
	if _, err := os.Stat(memory); err == nil {
		t.Fatalf("%s was not evicted", memory)
	}
	// The first machine is built on the evicted image's disk, which stays until it goes.
	// That holds even while libvirt has not noticed that the machine's own disk is back in the pool.
	p.must("suspend", "a")
	overlay := strings.TrimSpace(strings.TrimPrefix(strings.Split(p.virsh("domblklist", *p.status("a").ID), "\n")[0], "vda"))
	aside := filepath.Join(filepath.Dir(overlay), "../aside")
	check(t, os.Rename(overlay, aside))
	p.finish(p.command("virsh", "-c", alone.uri, "pool-refresh", "devbox"))
	check(t, os.Rename(aside, overlay))
	has(t, p.must("box", "prune", "-f"), "No box is unused")
	p.must("resume", "a")
	p.in("a", "sudo sh -c 'echo 3 > /proc/sys/vm/drop_caches'; cat /etc/os-release")
	disk := strings.TrimSuffix(memory, ".memory") + "-root.qcow2"
	p.tool("test", "-e", disk)
	p.must("destroy", "-f")
	p.must("box", "prune", "-f")
	lacks(t, p.virsh("vol-list", "devbox"), strings.Split(filepath.Base(disk), "-warm-")[0])
}

func TestAnotherURIToTheSameDaemonSparesTheWarmImage(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", `machine "web" {}`)
	p.must("up")
	other := blankProject(t, tester, "")
	other.env = []string{"LIBVIRT_DEFAULT_URI=" + strings.Replace(tester.uri, "qemu:", "qemu+unix:", 1)}
	other.must("up")
	other.destroyAll()
	lacks(t, p.must("rebuild", "-f"), "full boot")
	p.destroyAll()
}
