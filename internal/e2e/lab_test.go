//go:build guests

package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestClusterExample(t *testing.T) {
	t.Parallel()
	p := example(t, "cluster", "defaults {\n cpus = 1\n memory = 512\n}\nmachine \"db\" {\n firmware = \"uefi\"\n}\n")
	p.env = []string{
		"DEVBOX_VAR_web_box=" + images + "/bookworm.qcow2", "DEVBOX_VAR_db_box=" + images + "/trixie.qcow2",
		`DEVBOX_VAR_web_hosts=["w"]`, `DEVBOX_VAR_db_hosts=["d"]`,
	}
	has(t, p.must("up"), `w +: ok=\d+ .*failed=0`, `d +: ok=\d+ .*failed=0`)
	has(t, p.read("ansible/hosts.yml"), *p.status("w").ID+`"?: "?\S*w`, *p.status("d").ID+`"?: "?\S*d`)
	// Plain Ansible works from the inventory.
	has(t, p.tool("ansible", "-i", ".devbox/inventory.yml", "web", "-m", "raw", "-a", "echo pong"), "pong")
	gone := *p.status("w").ID
	p.must("destroy", "-f", "web")
	lacks(t, p.read("ansible/hosts.yml"), gone)
	p.destroyAll()
}

func TestMachinesComeAndGo(t *testing.T) {
	t.Parallel()
	p := newProject(t, root, "bookworm.qcow2", `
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
	other := newProject(t, root, "bookworm.qcow2", "network \"lab\" { cidr = \"10.77.0.0/25\" }\nmachine \"db\" {\n nic \"lab\" {}\n}\n")
	has(t, other.exits(2, "up"), "10.77.0.0/25 is in use by libvirt network devbox-.*"+p.id(), "line 6")
	other.edit(`cidr = "10.77.0.0/25"`, "")
	other.must("up")
	other.destroyAll()
	equal(t, p.status("db").State, "running")
	p.destroyAll()
}

func TestBridge(t *testing.T) {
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
  nic "lan" {}
}
`)
	has(t, p.exits(1, "up", "fixed"), "a bridge cannot be joined")
	p.tool("sh", "-c", "ip link add testbr0 type bridge && ip addr add 10.88.0.1/24 dev testbr0 && ip link set testbr0 up")
	defer p.tool("ip", "link", "delete", "testbr0")
	p.background(p.command("/usr/sbin/dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--port=0", "--leasefile-ro", "--no-ping",
		"--interface=testbr0", "--bind-interfaces", "--dhcp-range=10.88.0.50,10.88.0.60"))
	p.must("up")
	has(t, p.status("leased").Addresses["lan"], `^10\.88\.0\.[56]\d$`)
	p.in("fixed", "ping -c1 leased")
	p.destroyAll()
}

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

func TestPortsAndFolders(t *testing.T) {
	t.Parallel()
	p := newProject(t, root, "bookworm.qcow2", `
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
	has(t, p.must("sync"), "changed in the guest, so left alone.*mine")
	p.must("sync", "-f")
	watch := p.background(p.command(binary, "sync", "--watch"))
	eventually(t, "the watch", func() bool { return strings.Contains(watch(), "watching") })
	p.write("src/new", "!")
	eventually(t, "the new file", func() bool { return p.in("web", there+"cat mine new 2>/dev/null; :") == "host again!" })

	p.must("suspend")
	equal(t, p.status("web").State, "suspended")
	equal(t, echoes("tcp", 17000), false)
	p.must("resume")
	forwarded()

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
	p := newProject(t, root, "trixie.qcow2", `
machine "web" {
  cloud_init = file("web.yaml")
  disk_size  = "6G"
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
	p.tool("chown", "-R", "1234", "live")
	has(t, p.must("up"), `full boot \(its own cloud_init`, "a mount rules out")
	has(t, p.in("web", "cat /ran; id other; df -h --output=size /; wc -l < .ssh/authorized_keys"), "^ran$", "other", `5\.\dG`, "^1$")
	p.in("web", "cloud-init status && sudo cloud-init schema --system")
	has(t, p.exits(1, "suspend"), "with a mount cannot be suspended")
	has(t, p.exits(1, "snapshot", "save", "s"), "with a mount cannot have a snapshot taken")
	p.in("web", quickBoots)
	p.must("provision", "--only", "reboot")
	equal(t, p.in("web", "cat /live/from-host; echo guest > /live/from-guest"), "host")
	equal(t, p.tool("stat", "-c", "%u", "live", "live/from-guest"), "1234\n1234")
	p.destroyAll()
	equal(t, p.read("live/from-guest"), "guest\n")
}

func TestTerminal(t *testing.T) {
	t.Parallel()
	p := newProject(t, root, "bookworm.qcow2", `machine "web" {}`)
	p.must("up")
	// An agent full of other keys does not use up sshd's tries.
	p.tool("ssh-agent", "sh", "-ec", `for i in 1 2 3 4 5 6 7; do ssh-keygen -qt ed25519 -N "" -f key$i; ssh-add -q key$i; done
		devbox ssh-config > config; ssh -F config web true`)
	socket := filepath.Join(t.TempDir(), "tmux")
	tmux := func(args ...string) string { return p.tool("tmux", append([]string{"-S", socket}, args...)...) }
	var screen string
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(screen)
		}
	})
	typeUntil := func(keys, shown string) {
		t.Helper()
		tmux("send-keys", keys, "Enter")
		eventually(t, shown, func() bool {
			screen = tmux("capture-pane", "-p")
			return strings.Contains(screen, shown)
		})
	}
	tmux("new-session", "-d", "-x", "80", "-y", "24", "sh")
	defer tmux("kill-server")
	typeUntil("devbox ssh; echo left $?", "devbox@web:~$")
	typeUntil("stty size", "24 80")
	tmux("resize-window", "-x", "100", "-y", "30")
	typeUntil("while sleep 1; do stty size | grep 100 && break; done", "30 100")
	typeUntil("exit 3", "left 3")
	typeUntil("clear; devbox console; echo detached $?", "Escape character")
	typeUntil("", "login:")
	typeUntil("C-]", "detached 0")
	typeUntil("clear; devbox destroy", "Destroy web, with its disks and snapshots? [y/N]")
	typeUntil("y", "destroyed")
}

// startSSHD serves root's own key on loopback, under a name that only ~/.ssh/config knows.
func startSSHD(t *testing.T, p *project) {
	t.Helper()
	dir := filepath.Join(root.home(), ".ssh")
	check(t, os.MkdirAll(dir, 0o700))
	for _, key := range []string{"host", "user"} {
		p.tool("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(dir, key))
	}
	check(t, os.WriteFile(filepath.Join(dir, "config"), []byte(
		"Host hypervisor\nHostName 127.0.0.1\nPort 2200\nIdentityFile ~/.ssh/user\nStrictHostKeyChecking accept-new\nLogLevel ERROR\n"), 0o600))
	p.background(exec.Command("/usr/sbin/sshd", "-D", "-f", "/dev/null", "-h", dir+"/host", "-o", "ListenAddress=127.0.0.1:2200",
		"-o", "AuthorizedKeysFile="+dir+"/user.pub", "-o", "StrictModes=no", "-o", "PidFile=none"))
	eventually(t, "sshd", func() bool { return p.finish(p.command("ssh", "hypervisor", "true")).status == 0 })
}

func TestLongRemoteHost(t *testing.T) {
	t.Parallel()
	p := newProject(t, root, "bookworm.qcow2", `
provider "libvirt" { uri = "qemu+ssh://hypervisor/system" }
network "lab" {}
machine "web" {
  nic "lab" {}
  port "ssh" { guest = 22 }
  folder "/project" { host = "src" }
  provision "ansible" { playbook = "site.yml" }
}
`)
	p.write("src/file", "synced")
	p.write("site.yml", "- hosts: all\n  gather_facts: false\n  tasks:\n    - raw: echo ansible > played\n")
	has(t, p.exits(1, "up"), "cannot reach libvirt at qemu.ssh://hypervisor/system")
	startSSHD(t, p)
	t.Cleanup(func() { p.must("destroy", "-f") }) // while sshd still runs
	has(t, p.must("up"), "restored from warm image", "on hypervisor, not on this computer")
	has(t, p.must("ssh-config"), "ProxyCommand ssh .* -W 127.0.0.1:")
	equal(t, p.in("web", "cat played /project/file"), "ansible\nsynced")
	p.must("cp", "web:played", ".")
	has(t, p.must("logs"), "Linux version")
	p.must("snapshot", "save", "s")
	p.must("snapshot", "restore", "s")
	p.in("web", "ip addr show eth1")
	p.edit(`host = "src"`, "\nhost = \"src\"\ntype = \"mount\"\n")
	has(t, p.exits(2, "validate"), "a mount needs the hypervisor on this computer")
	p.destroyAll()
	p.edit(`type = "mount"`, "") // for the clean-up
}
