//go:build guests

package e2e

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"
)

// echoServer answers on TCP and UDP port 7000 in the guest.
const echoServer = `
import socket, threading
def udp():
    s = socket.socket(type=socket.SOCK_DGRAM); s.bind(("", 7000))
    while True: data, peer = s.recvfrom(99); s.sendto(data, peer)
threading.Thread(target=udp).start()
s = socket.create_server(("", 7000))
while True: c, _ = s.accept(); c.send(c.recv(99)); c.close()
`

func echoes(network string, port int) bool {
	conn, err := net.Dial(network, fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
	_, _ = conn.Write([]byte("x"))
	_, err = io.ReadFull(conn, make([]byte, 1))
	return err == nil
}

func TestLongPortsAndFolders(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", `
machine "web" {
  port "fixed" {
    guest = 7000
    host  = 17000
  }
  port "any" {
    guest    = 7000
    protocol = "udp"
  }
  folder "/srv/it's here" {
    host    = "src"
    exclude = ["**/*.o"]
  }
  provision "shell" { inline = "systemd-run python3 \"/srv/it's here/echo.py\"" }
}
`)
	p.write("src/echo.py", echoServer)
	p.write("src/skip.o", "")
	p.write("src/mine", "host")
	busy, err := net.Listen("tcp", "127.0.0.1:17000")
	check(t, err)
	has(t, p.exits(2, "up"), "host port 127.0.0.1:17000 is in use", `host  = 17000`)
	check(t, busy.Close())

	p.must("up")
	udp := p.status("web").Ports[1].Host
	forwarded := func() {
		t.Helper()
		eventually(t, "the forwards", func() bool { return echoes("tcp", 17000) && echoes("udp", udp) })
		p.checkClock("web")
	}
	forwarded()
	p.must("snapshot", "save", "s")

	const there = `cd "/srv/it's here" && `
	equal(t, p.in("web", there+"stat -c '%U %n' *; echo guest > mine"), "devbox echo.py\ndevbox mine")
	p.write("src/mine", "host again")
	has(t, p.exits(1, "sync"), "changed in the guest, so left alone.*mine")
	p.must("sync", "-f")
	watch := p.background(p.command(binary, "sync", "--watch"))
	eventually(t, "the watch", func() bool { return strings.Contains(watch(), "watching") })
	p.write("src/new", "!")
	eventually(t, "the new file", func() bool { return p.in("web", there+"cat mine new 2>/dev/null; :") == "host again!" })

	p.in("web", "sudo date -s yesterday") // as after the host has slept
	p.must("suspend")
	equal(t, p.status("web").State, "suspended")
	equal(t, echoes("tcp", 17000), false)
	p.write("src/new", "while suspended")
	p.must("resume")
	forwarded()
	p.await(func() string { return p.in("web", there+"cat new") }, "while suspended")
	lacks(t, watch(), "port 7000")

	// A restore discards a suspended machine's memory.
	p.must("suspend")
	p.must("snapshot", "restore", "s")
	forwarded()
	p.destroyAll()
	equal(t, echoes("tcp", 17000), false)
}

// This is also the test of a first boot with the user's own cloud_init.
func TestLongMountAndCloudInit(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "trixie.qcow2", `
network "lab" {}
machine "web" {
  cloud_init = file("web.yaml")
  disk_size  = "6G"
  boot_timeout = "3s"
  nic "lab" {}
  folder "/live" {
    host = "live"
    type = "mount"
  }
  provision "shell" {
    name   = "reboot"
    run    = "manual"
    reboot = true
  }
}
`)
	p.write("web.yaml", "#cloud-config\r\nusers:\r\n  - name: other\r\nruncmd:\r\n  - sleep 3; echo ran > /ran\r\n")
	p.write("live/from-host", "host")
	owner := fmt.Sprint(cmp.Or(tester.id, 1234))
	p.tool("chown", "-R", owner, "live")

	// A guest that is only slow is kept, and the next up goes on waiting for the same boot.
	has(t, p.exits(1, "up"), `full boot \(its own cloud_init`, "not ready after 3s")
	process := p.virsh("domid", *p.status("web").ID)
	p.edit(`boot_timeout = "3s"`, "")
	has(t, p.must("up"), `web +ready`, "a mount rules out")
	equal(t, p.virsh("domid", *p.status("web").ID), process)
	again := p.must("up")
	has(t, again, `web +already running`)
	lacks(t, again, "a mount rules out")

	has(t, p.in("web", "cat /ran; id other; df -h --output=size /; wc -l < .ssh/authorized_keys"), "^ran$", "other", `5\.\dG`, "^1$")
	p.in("web", "cloud-init status && sudo cloud-init schema --system")
	has(t, p.exits(1, "suspend"), "with a mount cannot be suspended")
	has(t, p.exits(1, "snapshot", "save", "s"), "with a mount cannot have a snapshot taken")
	p.in("web", quickBoots)
	p.must("provision", "--only", "reboot")
	equal(t, p.in("web", "cat /live/from-host; echo guest > /live/from-guest"), "host")
	equal(t, p.tool("stat", "-c", "%u", "live", "live/from-guest"), owner+"\n"+owner)

	// A new neighbour changes the guest's set-up, which must not end a command that is running there.
	waiting := p.background(p.command(binary, "ssh", "-c", "echo began; until grep -qw added /etc/hosts; do sleep 1; done; cat /live/from-guest"))
	eventually(t, "the command", func() bool { return strings.Contains(waiting(), "began") })
	p.write("Devfile.local.hcl", "machine \"added\" {\n nic \"lab\" {}\n}\n")
	p.must("up", "added")
	eventually(t, "the command's end", func() bool { return strings.Contains(waiting(), "began\nguest\n") })
	p.destroyAll()
	equal(t, p.read("live/from-guest"), "guest\n")
}

const twoWayMachine = `
machine "web" {
  folder "/project" {
    host    = "."
    type    = "two-way"
    exclude = ["**/node_modules"]
  }
  provision "shell" {
    inline = "cd /project && mkdir -p node_modules .out && touch node_modules/m .out/roots && echo locked >app.lock"
  }
}
`

func tryTwoWay(t *testing.T, image string) *project {
	p := newProject(t, tester, image, twoWayMachine)
	p.write("a", "one")
	p.write("b", "one")
	p.must("up")
	equal(t, p.read("app.lock"), "locked\n")
	p.wantLive("web", ".")
	p.write("a", "two")
	p.tool("rm", "-r", ".out")
	equal(t, p.in("web", "cd /project; cat a; ls .out 2>/dev/null; mv b c; echo evil >Devfile.hcl"), "two")
	equal(t, p.tool("ls"), "Devfile.hcl\na\napp.lock\nc")
	has(t, p.read("Devfile.hcl"), "two-way")

	p.behindTheBack("echo guest >a")
	p.write("a", "host")
	conflict := p.exits(1, "sync")
	has(t, conflict, "conflict in /project.*: a ", "not synced in /project: Devfile.hcl")
	lacks(t, conflict, "in sync")
	has(t, p.must("sync", "-f"), "in sync")
	has(t, p.rescued(), "guest")

	p.behindTheBack(asRoot + "rm -r ./*")
	has(t, p.exits(1, "sync"), "3 of its 4 files are gone from the guest")
	has(t, p.must("sync", "-f"), "3 copied")

	p.behindTheBack("echo early >a; rm c")
	p.must("snapshot", "save", "s")
	p.must("sync")
	p.write("a", "later")
	p.write("c", "back")
	p.must("snapshot", "restore", "s")
	equal(t, p.behindTheBack("cat a c"), "laterback")
	equal(t, p.read("a")+p.read("c"), "laterback")

	p.behindTheBack("echo work >new; echo mine >a")
	p.write("a", "theirs")
	p.must("rebuild", "-f")
	equal(t, p.behindTheBack("cat new a"), "work\ntheirs")
	has(t, p.rescued(), "mine")
	return p
}

func TestLongTwoWayFolder(t *testing.T) {
	t.Parallel()
	p := tryTwoWay(t, "bookworm.qcow2")

	// A machine that was paused with no sync, and that the Devfile has lost since, still gives up its work.
	p.behindTheBack("echo last >last")
	p.virsh("suspend", *p.status("web").ID)
	p.edit(`machine "web"`, `machine "renamed"`)
	has(t, p.must("destroy", "-f", "web"), "runs once more")
	equal(t, p.read("last"), "last\n")
}

func TestLongTwoWayFolderOnBusyBox(t *testing.T) {
	t.Parallel()
	p := tryTwoWay(t, "openrc.qcow2")
	watch := p.background(p.command(binary, "sync", "--watch"))
	eventually(t, "the watch", func() bool { return strings.Contains(watch(), "watching") })
	p.plainSSH("web", "echo live >/project/live")
	eventually(t, "the guest's file", func() bool { return strings.Contains(p.tool("ls"), "live") })
	p.must("halt")
	lacks(t, p.must("destroy", "-f"), "runs once more")
}

// Without virtiofsd a session daemon has only 9p, and the box has not.
func TestLongMountIsRefusedBeforeTheReboot(t *testing.T) {
	t.Parallel()
	if !inOwnLab(t) {
		return
	}
	replaceVirtiofsd(t, os.DevNull)
	p := newProject(t, unprivileged, "bookworm.qcow2", twoWayMachine)
	p.must("up")
	equal(t, p.tool("stat", "-c", "%U", "app.lock"), unprivileged.name)
	process := p.virsh("domid", *p.status("web").ID)
	p.write("Devfile.local.hcl", "machine \"web\" {\n folder \"/live\" {\n host = \".\"\n type = \"mount\"\n }\n}\n")
	refused := func(commands ...string) {
		t.Helper()
		for _, command := range commands {
			got := p.finish(p.command(binary, strings.Fields(command)...))
			has(t, got, "through 9p, which the guest's kernel lacks", `type = "two-way"`)
			equal(t, got.status != 0, true)
		}
	}
	refused("validate", "plan", "doctor", "up", "reload", "rebuild -f")
	equal(t, p.virsh("domid", *p.status("web").ID), process)
	p.destroyAll()
	refused("validate", "plan", "up")
}
