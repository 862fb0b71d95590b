//go:build guests

package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
)

// await waits for output to match, and shows it if it never does.
func (p *project) await(output func() string, pattern string) {
	p.t.Helper()
	matches := regexp.MustCompile("(?m)" + pattern).MatchString
	for deadline := time.Now().Add(2 * time.Minute); !matches(output()); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("gave up waiting for %#q in:\n%s", pattern, output())
		}
	}
}

// pageServer answers each connection with a file. Its arguments are the file's path, then pairs of address and port.
const pageServer = `
import os, select, socket, sys
servers = [socket.create_server((address, int(port)), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
           for address, port in zip(sys.argv[2::2], sys.argv[3::2])]
pid = os.fork()
if pid: sys.exit(print(pid))
for stream in 0, 1, 2: os.close(stream)
while True:
    for server in select.select(servers, [], [])[0]:
        with server.accept()[0] as client, open(sys.argv[1], "rb") as page: client.sendall(page.read())
`

// servePage starts pageServer, and returns its process id.
func (p *project) servePage(addresses string) string {
	p.t.Helper()
	return p.in("web", "python3 /project/server.py /project/page "+addresses)
}

// answerAt is a port's answer, or why there is none.
func answerAt(port int) func() string {
	return func() string {
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			return err.Error()
		}
		defer func() { _ = conn.Close() }()
		_ = conn.SetDeadline(time.Now().Add(15 * time.Second))
		text, err := io.ReadAll(conn)
		if err != nil {
			return err.Error()
		}
		return string(text)
	}
}

// watched brings up a machine that can serve a page, and watches it.
func watched(t *testing.T, image, more string) (p *project, said func() string) {
	t.Helper()
	p = newProject(t, tester, image, "machine \"web\" {\n folder \"/project\" { host = \"src\" }\n # ports\n}\n"+more)
	p.write("src/server.py", pageServer)
	p.write("src/page", "first")
	p.must("up")
	said = p.background(p.command(binary, "watch"))
	p.await(said, "watching for ports")
	return p, said
}

// watchPort starts a watch of the project's one machine, and requires that it forwards a port.
func (p *project) watchPort(port int) (process *os.Process, said func() string) {
	p.t.Helper()
	watch := p.command(binary, "watch")
	said = p.background(watch)
	p.write("server.py", pageServer)
	p.must("cp", "server.py", ":")
	p.must("ssh", "-c", fmt.Sprint("echo here >page; python3 server.py page 127.0.0.1 ", port))
	p.await(answerAt(port), "^here$")
	return watch.Process, said
}

func TestLongWatch(t *testing.T) {
	t.Parallel()
	p, said := watched(t, "bookworm.qcow2", "")
	has(t, p.exits(1, "watch"), "another `devbox watch`")
	busy, err := net.Listen("tcp", "127.0.0.1:4104")
	check(t, err)
	defer func() { _ = busy.Close() }()
	server := p.servePage("127.0.0.1 4100 ::1 4101 :: 4102 10.0.2.15 4103 0.0.0.0 4104")
	for _, port := range []int{4100, 4101, 4102, 4103, 14104} {
		p.await(answerAt(port), "^first$")
	}
	p.await(said, `port 4104 \(python3\) is at 127.0.0.1:14104, since 4104 is in use`)
	lacks(t, said(), `port (22|53|5355)\b|note:`)

	p.must("suspend")
	p.await(said, "waiting: it is suspended")
	has(t, answerAt(4100)(), "refused")
	p.write("src/page", "second")
	p.must("resume")
	p.await(answerAt(4100), "^second$")

	// A port block for a port that the watch holds, and for a server on the guest's loopback.
	p.edit("# ports", "port \"dev\" {\nguest = 4100\nhost = 4100\n}\nport \"all\" {\nguest = 4104\nhost = 4105\n}")
	p.await(said, "127.0.0.1:14100, since 4100 belongs to a port block")
	p.in("web", asRoot+"date -s '1 hour ago'")
	has(t, p.must("up"), `set the clock, which was (59m|1h)`, "already running")
	p.checkClock("web")
	p.await(answerAt(4100), "^second$")
	equal(t, answerAt(4105)(), "second")
	p.await(said, `port 4100 \(python3\) is at 127.0.0.1:4100, through port "dev"`)

	p.write("src/sub/file", "")
	p.edit("port \"dev\"", "ssh { workdir = \"/project\" }\nport \"dev\"")
	p.await(func() string { return p.in("web", "ls") }, "^sub$")
	const roundTrip = `pwd; python3 -c 'import socket; print(socket.create_connection(("localhost", 4107)).recv(99))'`
	has(t, p.must("-C", "src/sub", "ssh", "-t", "-L", "4106:4100", "-R", "4107:4106", "-c", roundTrip), `^/project/sub\r\nb'second'`)
	lacks(t, said(), `port 4107\b`)

	p.in("web", "kill "+server)
	p.await(said, `port 4103 \(python3\) has closed`)
	has(t, answerAt(4103)(), "refused")
}

func TestLongWatchOutlastsTheMachine(t *testing.T) {
	t.Parallel()
	p, said := watched(t, "bookworm.qcow2", "")
	p.servePage("127.0.0.1 4200")
	p.await(answerAt(4200), "^first$")
	p.must("snapshot", "save", "serving")
	id := *p.status("web").ID
	for _, c := range []struct {
		name       string
		away, back func()
	}{
		{"restore", func() { p.must("snapshot", "restore", "serving") }, func() {}},
		{"pause", func() { p.virsh("suspend", id) }, func() { p.await(said, "waiting: it is suspended"); p.virsh("resume", id) }},
		{"reload", func() { p.in("web", quickBoots); p.must("reload") }, func() { p.servePage("127.0.0.1 4200") }},
		{"rebuild", func() { p.must("rebuild", "-f") }, func() { p.servePage("127.0.0.1 4200") }},
		{"destroy", func() { p.destroyAll() }, func() { p.must("up"); p.servePage("127.0.0.1 4200") }},
	} {
		t.Log(c.name)
		c.away()
		c.back()
		p.write("src/page", c.name)
		p.await(answerAt(4200), "^"+c.name+"$")
	}
	t.Log(said())
}

// Alpine's sshd forwards no ports.
func TestLongWatchOfAGuestLikeAlpine(t *testing.T) {
	t.Parallel()
	p, said := watched(t, "openrc.qcow2", `provision "shell" {
  inline = "sed -i '1i AllowTcpForwarding no' /etc/ssh/sshd_config; kill -HUP $(cat /run/sshd.pid)"
}`)
	server := p.servePage("127.0.0.1 4300 ::1 4301")
	p.await(answerAt(4300), "^first$")
	p.await(answerAt(4301), "^first$")
	p.in("web", "kill "+server)
	p.await(said, `port 4301 \(python3\) has closed`)
	lacks(t, said(), `port 22\b`)
}

// With no system to boot, QEMU's own table shows the forwards.
func TestUpAppliesPorts(t *testing.T) {
	port := func(name string, guest, host int) string {
		return fmt.Sprintf("port %q {\nguest = %d\nhost = %d\n}\n", name, guest, host)
	}
	for _, u := range []user{root, unprivileged} {
		p := blankProject(t, u, "")
		up := func(status int, web, db string) result {
			t.Helper()
			p.write("Devfile.local.hcl", "machine \"web\" {\n"+web+"}\nmachine \"db\" {\nbox = \"./blank.img\"\nssh { enabled = false }\n"+db+"}\n")
			return p.exits(status, "up")
		}
		forwards := func(name string) (found string) {
			t.Helper()
			table := p.virsh("qemu-monitor-command", "--hmp", *p.status(name).ID, "info usernet")
			for _, row := range regexp.MustCompile(`FORWARD\] +\d+ +\S+ +(\d+) +\S+ +(8\d)\b`).FindAllStringSubmatch(table, -1) {
				found += row[1] + ">" + row[2] + " "
			}
			return strings.TrimSpace(found)
		}
		up(0, "", "")
		process := p.virsh("domid", *p.status("web").ID)
		has(t, up(0, port("a", 80, 4400), port("b", 81, 4401)), "port a: 127.0.0.1:4400 leads to 80/tcp")
		lacks(t, up(0, port("a", 82, 4401), port("b", 81, 4400)), "note:")
		equal(t, forwards("web")+" "+forwards("db"), "4401>82 4400>81")

		busy, err := net.Listen("tcp", "127.0.0.1:4402")
		check(t, err)
		has(t, up(2, port("a", 82, 4402), ""), "host port 127.0.0.1:4402 is in use")
		check(t, busy.Close())
		equal(t, forwards("web")+" "+forwards("db"), "4401>82 ")
		has(t, p.must("plan"), `web +up +port a`)

		up(0, "port \"a\" { guest = 82 }\n", "")
		equal(t, forwards("web"), fmt.Sprint(p.status("web").Ports[0].Host, ">82"))
		has(t, answerAt(4401)(), "refused")
		equal(t, p.virsh("domid", *p.status("web").ID), process)
		p.destroyAll()
	}
}
