//go:build guests

package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
)

// burstServer answers each client with its address, on 8000 for all and on 8001 for the guest's own.
const burstServer = `import asyncio
async def answer(reader, writer):
    await reader.readuntil(b"end")
    writer.write(writer.get_extra_info("peername")[0].encode())
    writer.close()
async def main():
    await asyncio.start_server(answer, "0.0.0.0", 8000, backlog=1024)
    await (await asyncio.start_server(answer, "127.0.0.1", 8001, backlog=1024)).serve_forever()
asyncio.run(main())
`

func ask(address string) string {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Minute))
	_, _ = io.WriteString(conn, "end\n")
	answer, _ := io.ReadAll(conn)
	return string(answer)
}

const resetPlay = `- hosts: all
  gather_facts: false
  tasks:
    - raw: sudo groupadd builders && sudo usermod -aG builders devbox
    - meta: reset_connection
    - raw: id -nG >groups; env >environment
`

// One guest serves for all that a user's own computer may bring.
func TestLongOnAUsersComputer(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", `
machine "web" {
  port "all" {
    guest = 8000
    host  = 4500
  }
  port "own" { guest = 8001 }
  provision "shell" {
    inline = "python3 - >/dev/null 2>&1 <<'END' &\n${file("server.py")}END\nuntil ss -ltn | grep -q :8001; do sleep 1; done"
  }
  provision "ansible" { playbook = "play.yml" }
}`)
	p.write("server.py", burstServer)
	p.write("play.yml", resetPlay)
	p.env = []string{"LC_TIME=xx_XX.UTF-8"}
	p.must("up")
	p.env = nil
	has(t, p.in("web", "cat groups"), "builders")
	lacks(t, p.in("web", "cat environment"), "LC_")

	own := p.status("web").Ports[1].Host
	burst := func() {
		t.Helper()
		for port, want := range map[int]string{4500: "10.0.2.2", own: "127.0.0.1"} {
			var clients sync.WaitGroup
			for i := range 100 {
				clients.Go(func() {
					if got := ask(fmt.Sprint([]string{"127.0.0.1:", "[::1]:"}[i%2], port)); got != want {
						t.Errorf("port %d: got %q, want %q", port, got, want)
					}
				})
			}
			clients.Wait()
		}
	}
	burst()

	// The ports keep their numbers, and work, however the companion ends.
	p.endCompanion("TERM")
	equal(t, ask("127.0.0.1:4500"), "10.0.2.2")
	p.exits(139, "ssh", "-c", "echo 'kill -SEGV $$' >crash; sh crash")
	p.endCompanion("KILL")
	p.exits(139, "ssh", "--", "sh", "crash")
	burst()

	// A computer that has slept for an hour, and then a clock that is wrong on purpose.
	stamp := p.user.devboxHome() + "/projects/" + p.id() + "/machines/web/clock-checked"
	p.in("web", asRoot+"date -s '1 hour ago'")
	check(t, os.Chtimes(stamp, time.Time{}, time.Now().Add(-time.Hour)))
	isRight := fmt.Sprintf("test $(date +%%s) -ge %d && echo right; :", time.Now().Unix()-5)
	p.await(func() string { return p.plainSSH("web", isRight) }, "right")
	p.in("web", asRoot+"date -s 2020-01-02")
	check(t, os.Chtimes(stamp, time.Time{}, time.Now().Add(-5*time.Minute)))
	equal(t, p.in("web", "date +%Y"), "2020")
	p.destroyAll()
	has(t, ask("127.0.0.1:4500"), "refused")
}

func (p *project) endCompanion(signal string) {
	p.t.Helper()
	p.tool("kill", append([]string{"-" + signal}, p.companions()...)...)
	eventually(p.t, "its end", func() bool { return len(p.companions()) == 0 })
}

func TestAPrivilegedPortIsRefusedBeforeTheBoot(t *testing.T) {
	p := blankProject(t, tester, "port \"http\" {\nguest = 80\nhost = 8080\n}")
	p.edit("8080", "80")
	has(t, p.exits(2, "up"), "host port 80 is privileged")
	equal(t, string(p.status("web").State), "not_created")
}

func TestADisplayHasAPassword(t *testing.T) {
	p := blankProject(t, tester, `libvirt { graphics = "vnc" }`)
	p.must("up")
	shown := regexp.MustCompile(`^vnc://:[\w-]{8}@[\w.]+:(\d+)$`).FindStringSubmatch(p.virsh("domdisplay", "--include-password", *p.status("web").ID))
	equal(t, len(shown), 2)
	conn, err := net.Dial("tcp", fmt.Sprintf("127.0.0.1:59%02s", shown[1]))
	check(t, err)
	defer func() { _ = conn.Close() }()
	const version, onlyByPassword = "RFB 003.008\n", "\x01\x02"
	_, err = io.WriteString(conn, version)
	check(t, err)
	offer, _ := io.ReadAll(io.LimitReader(conn, int64(len(version+onlyByPassword))))
	equal(t, string(offer), version+onlyByPassword)
}

func TestPruneSparesAProjectOnAnUnmountedDrive(t *testing.T) {
	p := blankProject(t, root, "")
	drive := p.tempDir()
	mount := func() { p.tool("mount", "--bind", p.path(".."), drive) }
	mount()
	p.must("-C", drive+"/app", "up")
	p.must("-C", drive+"/app", "halt", "-f")
	p.tool("umount", drive)
	has(t, p.must("prune", "-f"), "may be on a drive that is not mounted")
	mount()
	defer p.tool("umount", drive)
	has(t, p.must("-C", drive+"/app", "status"), "stopped")
	p.must("-C", drive+"/app", "destroy", "-f")
}

// On Fedora, installing any package with a tmpfiles rule does this.
func TestLongCloudInitClosesItsFolder(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", `machine "web" {
  cloud_init = { bootcmd = ["chmod 700 /run/cloud-init"], runcmd = ["sleep 20; touch /late"] }
}`)
	p.must("up")
	p.in("web", "test -e /late")
}

var trialSteps = []string{"first boot", "warm start", "checkpoint", "checkpoint restore", "clock", "live folder", "port", "snapshot", "suspend"}

func TestLongDoctorBootsABox(t *testing.T) {
	t.Parallel()
	p := blankProject(t, tester, "")
	report := p.must("doctor", "--boot", images+"/bookworm.qcow2").stdout
	t.Log(report)
	for _, step := range trialSteps {
		has(t, report, "^"+step+` +ok +[\d.]+ s$`)
	}
	has(t, report, `^guest +ok +Debian`, `^QEMU +ok +\d`)
	equal(t, strings.Contains(report, labRoot) || strings.Contains(report, images), false)
	lacks(t, p.must("list").stdout+p.must("cache", "list").stdout, "doctor")

	broken := p.exits(1, "doctor", "--boot", "./blank.img")
	has(t, broken.stdout, `^first boot +failure`)
	lacks(t, p.must("list"), "doctor")
}

// Each process leaves QEMU more translations of the same pages, which the boot loader then overwrites.
func TestLongABusyGuestRebootsWithoutAStall(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", `
machine "web" {
  cache        = true
  boot_timeout = "4m"
  port "ssh" { guest = 22 }
  libvirt { graphics = "vnc" }
  provision "shell" { inline = "`+quickBoots+`; sleep 30" }
  provision "shell" {
    inline = "echo before >/log; for i in $(seq 1200); do /bin/true; done"
    reboot = true
  }
  provision "shell" { inline = "echo after >>/log" }
}`)
	t.Cleanup(func() { p.must("cache", "clear") })
	t.Log(p.must("--debug", "up"))
	has(t, ask(fmt.Sprint("127.0.0.1:", p.status("web").Ports[0].Host)), "^SSH-")

	// The new QEMU knows what was written since the last checkpoint.
	lacks(t, p.must("rebuild", "-f"), "provisioning:")
	equal(t, p.in("web", "sync; echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null; cat /log"), "before\nafter")
	has(t, p.virsh("domdisplay", "--include-password", *p.status("web").ID), `^vnc://:\S{8}@`)
}
