//go:build guests

package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// world is "the internet" and "the LAN" of a lab that a test has to itself.
type world struct {
	t   *testing.T
	dir string
}

func newWorld(t *testing.T) world {
	t.Helper()
	p := newProject(t, root, "", "")
	p.write("www/page", "a page")
	p.write("reached", "")
	script, err := filepath.Abs("testdata/fence/world.sh")
	check(t, err)
	p.await(p.background(exec.Command("bash", script, p.dir)), `(?s)ready.*ready.*ready`)
	return world{t, p.dir}
}

// reached returns what has come to any server since the last call.
func (w world) reached() string {
	text, err := os.ReadFile(w.dir + "/reached")
	check(w.t, err)
	check(w.t, os.Truncate(w.dir+"/reached", 0))
	return string(text)
}

// everyTarget is each kind of place in a world, by name and by address.
const everyTarget = "allowed.test:8080 allowed.test:8081 six.allowed.test:8080 forbidden.test:8080 lan.allowed.test:8080 host.allowed.test:8080 " +
	"203.0.113.20:8080 2001:db8:113::20:8080 192.168.77.10:8080 192.168.77.10:53 192.168.77.20:8080 fd77::10:8080 " +
	"10.0.2.2:8080 10.0.2.2:8081 10.0.2.4:8080 203.0.113.1:8080 192.168.77.1:8080 fd77::1:8080"

const probeAll = "python3 /project/probe.py " + everyTarget + " | xargs"

func fencedProject(t *testing.T, u user, image, devfile string) *project {
	t.Helper()
	p := newProject(t, u, image, devfile)
	probe, err := os.ReadFile("testdata/fence/probe.py")
	check(t, err)
	p.write("probe.py", string(probe))
	return p
}

func (p *project) gatewayID() string {
	p.t.Helper()
	return p.tool("pgrep", "-f", "devbox gateway "+p.id()+" web")
}

const fencedWeb = `
machine "web" {
  cache = true
  egress { allow = ["allowed.test:8080", "*.allowed.test", "192.168.77.20", "localhost:8080"] }
  folder "/project" {
    host = "."
    type = "two-way"
  }
  port "tcp" { guest = 7000 }
  port "udp" {
    guest    = 7000
    protocol = "udp"
  }
  provision "shell" {
    name   = "fetch"
    inline = <<-END
      python3 -c 'import urllib.request as u; print(u.urlopen("http://allowed.test:8080/page").read())' >/var/page
      python3 -m http.server 7000 >/dev/null 2>&1 &
      python3 -c 'import socket as s; u = s.socket(type=s.SOCK_DGRAM); u.bind(("", 7000)); [u.sendto(*u.recvfrom(9)) for _ in range(99)]' >/dev/null 2>&1 &
    END
  }
}
`

const allowedTargets = "allowed.test:8080 six.allowed.test:8080 192.168.77.20:8080 10.0.2.2:8080"

// aroundTheGateway has root send all through the first interface, as with no fence.
const aroundTheGateway = `sudo sh -c 'pkill -f "[d]evbox/agent-"; ip link set egress0 down; ip route replace default via 10.0.2.4; ` +
	`rm /etc/resolv.conf; printf "nameserver %s\n" 10.0.2.3 192.168.77.10 >/etc/resolv.conf; echo "options timeout:1 attempts:1" >>/etc/resolv.conf'; `

func TestAFencedGuestReachesOnlyWhatIsAllowed(t *testing.T) {
	t.Parallel()
	if !inOwnLab(t) {
		return
	}
	w := newWorld(t)
	p := fencedProject(t, tester, "bookworm.qcow2", fencedWeb)
	lacks(t, p.must("up"), "note:")
	equal(t, p.in("web", "cat /var/page"), "b'a page'")
	equal(t, p.in("web", probeAll), allowedTargets)
	lacks(t, w.reached(), `forbidden|113\.20|113::20|(tcp|udp) (192\.168\.77\.10?|203\.0\.113\.1|fd77.*)$`)
	has(t, p.must("egress"), `web +allowed.test:8080 +\d+ .* allowed`, `forbidden.test .* refused +forbidden.test`,
		`lan.allowed.test .* refused, since it leads to 192.168.77.10`, `10.0.2.2:8081/udp .* refused +localhost:8081`)
	p.checkPortsOfFenced()

	// A step says what it was refused, and the line that it names applies with no reboot.
	boot := p.in("web", bootIDText)
	p.edit("http://allowed.test", "http://forbidden.test")
	has(t, p.exits(1, "up"), `the fence refused forbidden.test; .* allow = \["forbidden.test"\]`)
	p.edit(`"192.168.77.20"`, `"forbidden.test"`)
	p.must("up")
	equal(t, p.in("web", bootIDText), boot)
	equal(t, p.in("web", "python3 /project/probe.py forbidden.test:8080 192.168.77.20:8080"), "forbidden.test:8080")
	p.edit(`"forbidden.test"`, `"192.168.77.20"`)
	p.edit("http://forbidden.test", "http://allowed.test")
	has(t, p.must("rebuild", "-f"), "restored checkpoint: fetch")
	p.in("web", "setsid ping -qi 0.02 10.0.2.2 >/dev/null 2>&1 &") // it sends before a restore has started the gateway
	p.must("snapshot", "save", "s")

	// With devbox's processes killed, SSH works and nothing else. The next command starts them again.
	p.write("../ssh_config", p.must("ssh-config").stdout)
	p.tool("sh", "-c", `kill -9 $0 $(pgrep -f "devbox [c]ompanion $1")`, p.gatewayID(), p.id())
	w.reached()
	lacks(t, p.tool("ssh", "-F", "../ssh_config", "web", "python3 /project/probe.py 203.0.113.10:8080 10.0.2.2:8080 10.0.2.4:8080"), `8080$|answers`)
	equal(t, w.reached(), "")
	equal(t, p.in("web", "python3 /project/probe.py allowed.test:8080"), "allowed.test:8080")

	w.reached()
	equal(t, p.in("web", aroundTheGateway+probeAll), "")
	equal(t, w.reached(), "")
	p.must("snapshot", "restore", "s")
	equal(t, p.in("web", probeAll), allowedTargets)

	// A run of a box reaches all but this computer.
	run := func(status int, flags ...string) result {
		return p.exits(status, append([]string{"run", "--box", filepath.Join(images, "bookworm.qcow2"), "--cpus", "1", "--memory", "512"}, flags...)...)
	}
	equal(t, strings.TrimSpace(run(0, "-c", probeAll).stdout), "allowed.test:8080 allowed.test:8081 six.allowed.test:8080 forbidden.test:8080 "+
		"lan.allowed.test:8080 203.0.113.20:8080 2001:db8:113::20:8080 192.168.77.10:8080 192.168.77.10:53:tcp=,udp=answers 192.168.77.20:8080 fd77::10:8080")
	has(t, run(124, "--offline", "--timeout", "10s", "-c", "getent hosts allowed.test || sleep 600"), "pass --allow allowed.test")
	p.destroyAll()
	eventually(t, "the gateways to end", func() bool { return exec.Command("pgrep", "-f", "devbox gateway").Run() != nil })
}

func (p *project) checkPortsOfFenced() {
	p.t.Helper()
	for _, port := range p.status("web").Ports {
		conn, err := net.Dial(port.Name, fmt.Sprint("127.0.0.1:", port.Host))
		check(p.t, err)
		check(p.t, conn.SetDeadline(time.Now().Add(time.Minute)))
		_, err = conn.Write([]byte("GET /\n\n"))
		check(p.t, err)
		_, err = conn.Read(make([]byte, 1))
		check(p.t, errors.Join(err, conn.Close()))
	}
}

const fencedLab = `
network "lab" { cidr = "10.77.1.0/24" }
machine "web" {
  nic "lab" {}
  folder "/project" { host = "." }
  # egress
}
machine "db" {
  nic "lab" { ip = "10.77.1.5" }
}
`

// checkFencedLab starts from an open warm image, and ends with a boot.
func checkFencedLab(t *testing.T, u user, provider string) {
	t.Helper()
	w := newWorld(t)
	p := fencedProject(t, u, "bookworm.qcow2", provider+fencedLab)
	p.must("up", "db")
	p.must("destroy", "-f")
	p.edit("# egress", `egress { allow = ["allowed.test:8080"] }`)
	up := p.must("up")
	has(t, up, "web +restored from warm image")
	lacks(t, up, "full boot|note:")
	const inLab = "python3 /project/probe.py db:22 | xargs"
	verify := func() {
		t.Helper()
		equal(t, p.in("web", probeAll), "allowed.test:8080")
		equal(t, p.in("web", inLab), "db:22:tcp=answers,udp=")
	}
	verify()
	lacks(t, p.tool("ip", "address"), `10\.77\.1\.`)
	p.must("halt", "db")
	p.must("suspend", "web")
	p.must("resume", "web")
	equal(t, p.in("web", probeAll), "allowed.test:8080")
	w.reached()
	lacks(t, p.in("web", "sudo ip route replace default via 10.77.1.1; python3 /project/probe.py 10.77.1.1:8080 203.0.113.20:8080 192.168.77.1:8080"), `8080$|answers`)
	equal(t, w.reached(), "")
	p.in("web", quickBoots)
	p.must("reload", "web")
	equal(t, p.in("web", probeAll), "allowed.test:8080")
	p.destroyAll()
}

func TestLongAFencedLabOnARemoteHost(t *testing.T) {
	t.Parallel()
	if inOwnLab(t) {
		startSSHD(t)
		checkFencedLab(t, root, `provider "libvirt" { uri = "qemu+ssh://hypervisor/system" }`)
	}
}

const fencedDocker = `
machine "web" {
  memory = 1024
  egress { allow = ["allowed.test", "localhost:2200"] }
  folder "/project" { host = "." }
  cloud_init = {
    write_files = [{ path = "/etc/apt/sources.list", content = "deb [trusted=yes] http://allowed.test:8080/debian ./" }]
    apt         = { preserve_sources_list = true }
    packages    = ["docker.io", "apparmor", "busybox-static", "git", "curl"]
  }
}
`

const inContainer = `tar -cC /bin busybox | sudo docker import - busy >/dev/null
for host in allowed.test forbidden.test 203.0.113.20; do sudo docker run --rm busy /busybox wget -qO- $host:8080/page 2>&1; echo; done`

func TestLongProgramsBehindAFenceOnANewerSessionDaemon(t *testing.T) {
	t.Parallel()
	if !inOwnLab(t, newerHost) {
		return
	}
	w := newWorld(t)
	check(t, os.Symlink(filepath.Join(images, "packages-provisioners"), w.dir+"/www/debian"))
	startSSHD(t)
	p := fencedProject(t, unprivileged, "bookworm.qcow2", fencedDocker)
	key, err := os.ReadFile(tester.home() + "/.ssh/user")
	check(t, err)
	p.write("key", string(key))
	check(t, exec.Command("sh", "-ec", "git init -q $0; git -C $0 -c user.name=a -c user.email=a@b commit -q --allow-empty -m first", labRoot+"/repo").Run())
	has(t, p.must("up"), "full boot")
	equal(t, p.in("web", probeAll), "allowed.test:8080 allowed.test:8081")
	equal(t, p.in("web", "curl -sS allowed.test:8080/page"), "a page")
	clone := `install -m 600 /project/key key; GIT_SSH_COMMAND='ssh -i key -p 2200 -o StrictHostKeyChecking=no' git clone -q root@10.0.2.2:`
	has(t, p.in("web", clone+labRoot+"/repo && git -C repo log"), "first")
	has(t, p.in("web", inContainer), `\Aa page\n.*bad address 'forbidden.test`, "203.0.113.20.*refused")
	p.destroyAll()
}
