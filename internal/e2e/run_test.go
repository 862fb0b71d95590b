//go:build guests

package e2e

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"devbox/internal/state"
)

// startRun returns, with the id of the run's own project, once the command has started. It waits for input that never comes.
func (p *project) startRun() (run *exec.Cmd, id string) {
	t := p.t
	t.Helper()
	run = p.command(binary, "run", "-c", "echo started; cat")
	_, err := run.StdinPipe()
	check(t, err)
	before := p.runIDs()
	said := p.background(run)
	eventually(t, "the command", func() bool {
		lacks(t, said(), "Error:")
		return strings.Contains(said(), "started")
	})
	for _, id := range p.runIDs() {
		if !slices.Contains(before, id) {
			return run, id
		}
	}
	t.Fatal("the run has no record")
	return nil, ""
}

// runIDs leaves out the runs of other Devfiles, which the tests beside this one have in the same home.
func (p *project) runIDs() []string { return p.runsFrom(p.dir) }

// runsFrom takes the folder of the runs' Devfile, or "" for the runs of a box.
func (p *project) runsFrom(origin string) (ids []string) {
	p.t.Helper()
	records, err := state.HomeAt(p.user.devboxHome()).Projects()
	check(p.t, err)
	for _, record := range records {
		if record.Run != nil && record.Run.Origin == origin {
			ids = append(ids, record.ID)
		}
	}
	return ids
}

func TestRun(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", `machine "web" {}`)
	p.write(".gitignore", "*.env\nout\n")
	p.write("src/it's here", "sent")
	p.write("src/token.env", "secret")
	p.tool("git", "init", "-q")
	p.env = []string{"PASSED=a 'b' $c\n\\d"}

	run := p.command(binary, "-C", "src", "run", "--env", "PASSED", "--env", "SET=x=y", "--env", "UNSET", "--out", "out", "--out", "/etc/hostname", "-c",
		`cat; pwd; ls -A . ..; echo "$PASSED|$SET|${UNSET-unset}"; echo noise >&2
		mkdir -p out/.git; cp it* out/copy; ln -s /etc/passwd out/link; exit 7`)
	run.Stdin = strings.NewReader("\x00input\r\n")
	r := p.finish(run)
	equal(t, r.stdout, "\x00input\r\n/project/src\n.:\nit's here\n\n..:\n.gitignore\nDevfile.hcl\nsrc\na 'b' $c\n\\d|x=y|unset\n")
	equal(t, r.status, 7)
	has(t, r.stderr, "^noise$", `left out.*out/\.git`, "left out.*out/link", "destroyed")
	equal(t, p.read("src/out/copy")+p.read("src/hostname"), "sentweb\n")
	equal(t, p.tool("ls", "-A", "src/out"), "copy")
	equal(t, len(p.runIDs()), 0)

	// Two at once. The killed one goes, and the live one stays.
	killed, killedID := p.startRun()
	live, liveID := p.startRun()
	check(t, killed.Process.Kill())
	_ = killed.Wait()
	has(t, p.tool("sh", "-c", "devbox run -- yes 2>log | head -n 1; cat log"), `\Ay\n`, `destroyed.*\z`)
	// Another test's prune or run may have come first.
	eventually(t, "the dead run to go", func() bool { return p.leftoversOf(killedID) == "" })
	has(t, p.leftoversOf(liveID), "qemu-system")
	check(t, live.Process.Signal(syscall.SIGTERM))
	_ = live.Wait()
	equal(t, live.ProcessState.ExitCode(), 130)
	equal(t, p.leftoversOf(liveID), "")
	equal(t, len(p.runIDs()), 0)
}

// It is not parallel, since it could not tell its run of a box from that of another test.
func TestLongRunOnATerminalAndKept(t *testing.T) {
	p := newProject(t, tester, "bookworm.qcow2", `machine "web" {
		nic "lab" {}
		port "echo" {
		  guest = 7000
		  host  = 17099
		}
		folder "/srv/app" { host = "." }
		provision "ansible" { playbook = "site.yml" }
	}
	network "lab" {}`)
	p.write("site.yml", "- hosts: all\n  gather_facts: false\n  tasks: [{raw: 'echo $$ >>provisioned'}]\n")
	p.must("up")
	inventory := p.read(".devbox/inventory.yml")
	r := p.must("run", "--keep", "-c", "pwd; wc -l <~/provisioned; ls /sys/class/net | wc -l")
	equal(t, r.stdout, "/srv/app\n1\n2\n")
	equal(t, p.in("web", "wc -l <provisioned"), "1")
	equal(t, p.read(".devbox/inventory.yml"), inventory)
	id := p.runIDs()[0]
	equal(t, p.tool("sh", "-c", regexp.MustCompile(`devbox -C .* ssh`).FindString(r.stderr)+" -- hostname"), "web")
	p.tool("sh", "-c", regexp.MustCompile(`devbox -C .* destroy -f`).FindString(r.stderr))
	equal(t, p.leftoversOf(id), "")
	p.destroyAll()

	typeUntil, _ := p.terminal()
	const box = `devbox run --box "$IMAGES/bookworm.qcow2" --cpus 1 --memory 512`
	typeUntil(box+" -- bash; echo left $?", "devbox@run:/project$")
	typeUntil("stty size; nproc", "24 80\n1\n")
	typeUntil("echo 'a'sleep; sleep 600", "asleep")
	typeUntil("C-c", "^C")
	typeUntil("exit 3", "left 3")
	// With no terminal in the guest, Ctrl-C reaches devbox.
	typeUntil("clear; "+box+" -c 'echo a\"wake\"; sleep 600' </dev/null", "awake")
	id = p.runsFrom("")[0]
	typeUntil("C-c", "Interrupted")
	equal(t, p.leftoversOf(id), "")
}
