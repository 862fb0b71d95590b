//go:build guests

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	account "os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"devbox/internal/ops"
)

// asRoot starts a command that needs root, in any guest.
const asRoot = "$(command -v sudo || command -v doas) "

// quickBoots spares a guest's later boots cloud-init, which is two thirds of their time, where it is not what is tested.
const quickBoots = asRoot + "touch /etc/cloud/cloud-init.disabled; sync"

// awkward is in the path of every project and every devbox home.
const awkward = `it's "100%" é`

var (
	binary  = os.Getenv("DEVBOX_BIN")
	images  = os.Getenv("DEVBOX_TEST_IMAGES")
	labRoot = os.Getenv("LAB_ROOT")
)

func TestMain(m *testing.M) {
	if os.Getenv("DEVBOX_LAB") == "" || binary == "" {
		fmt.Fprintln(os.Stderr, "these tests run only in a lab: use `make guests`")
		os.Exit(1)
	}
	if os.Getenv("LAB_SESSION") != "" {
		tester = unprivileged
	}
	os.Exit(m.Run())
}

// user is one of the lab's accounts.
type user struct {
	name string
	id   uint32
	uri  string // where devbox puts this user's machines
}

var (
	root         = user{"root", 0, "qemu:///system"}
	unprivileged = user{"devbox-test", 61000, "qemu:///session"}
	member       = user{"devbox-member", 61001, "qemu:///system"} // of the libvirt group
)

// tester runs each test that is not about one kind of user. LAB_SESSION=1 moves those tests to a session daemon.
var tester = root

func (u user) session() bool { return u.uri == unprivileged.uri }

// pool is the folder of the user's disks.
func (u user) pool() string {
	if u.session() {
		return filepath.Join(u.devboxHome(), "pools/devbox")
	}
	return "/var/lib/libvirt/images/devbox"
}

// runDir holds the sockets of the user's daemon.
func (u user) runDir() string {
	if u.session() {
		return filepath.Join(u.home(), ".cache/libvirt")
	}
	return "/run/libvirt"
}

func (u user) home() string { return filepath.Join(labRoot, u.name) }

func (u user) devboxHome() string { return filepath.Join(u.home(), awkward) }

func (u user) env() []string {
	return []string{
		"HOME=" + u.home(), "DEVBOX_HOME=" + u.devboxHome(), "PATH=" + filepath.Dir(binary) + ":/usr/bin:/bin",
		"IMAGES=" + images, "LANG=C.UTF-8",
	}
}

// project is a folder with a Devfile, whose machines are destroyed when the test ends.
type project struct {
	t    *testing.T
	user user
	dir  string
	env  []string
}

// small keeps guests to one CPU, so that two tests can share two cores.
const small = "defaults {\n  box = \"${env(\"IMAGES\")}/%s\"\n  cpus = 1\n  memory = 512\n}\n"

func newProject(t *testing.T, u user, image, devfile string) *project {
	t.Helper()
	parent, err := os.MkdirTemp("", "p")
	check(t, err)
	p := &project{t: t, user: u, dir: filepath.Join(parent, awkward, "app")}
	p.own(parent)
	if image != "" {
		devfile = fmt.Sprintf(small, image) + devfile
	}
	p.write("Devfile.hcl", devfile)
	t.Cleanup(func() {
		if _, err := os.Stat(p.dir); err == nil {
			p.must("destroy", "-f")
		}
		check(t, os.RemoveAll(parent))
	})
	return p
}

// defaultProject is a project whose machines have no setting but their box.
func defaultProject(t *testing.T, u user, image, devfile string) *project {
	t.Helper()
	return newProject(t, u, "", fmt.Sprintf("defaults { box = %q }\n", filepath.Join(images, image))+devfile)
}

func (p *project) own(path string) {
	check(p.t, exec.Command("chown", "-R", fmt.Sprintf("%d:%[1]d", p.user.id), path).Run())
	check(p.t, os.Chmod(path, 0o755))
}

func (p *project) path(name string) string { return filepath.Join(p.dir, name) }

// tempDir is a folder beside the project's, which the project's user owns.
func (p *project) tempDir() string {
	dir, err := os.MkdirTemp("", "t")
	check(p.t, err)
	p.own(dir)
	p.t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// volume returns the path of the project's one volume whose name has this end.
func (p *project) volume(end string) string {
	p.t.Helper()
	paths, err := filepath.Glob(filepath.Join(p.user.pool(), "*"+p.id()+"*-"+end))
	check(p.t, err)
	equal(p.t, len(paths), 1)
	return paths[0]
}

func (p *project) write(name, text string) {
	p.t.Helper()
	check(p.t, os.MkdirAll(filepath.Dir(p.path(name)), 0o755))
	check(p.t, os.WriteFile(p.path(name), []byte(text), 0o644))
	if p.user.id != 0 {
		p.own(filepath.Dir(p.dir))
	}
}

func (p *project) read(name string) string {
	p.t.Helper()
	data, err := os.ReadFile(p.path(name))
	check(p.t, err)
	return string(data)
}

// edit replaces the first old in the Devfile.
func (p *project) edit(old, replacement string) {
	p.t.Helper()
	text := p.read("Devfile.hcl")
	has(p.t, text, regexp.QuoteMeta(old))
	p.write("Devfile.hcl", strings.Replace(text, old, replacement, 1))
}

// command prepares any program to run in the project, as its user.
func (p *project) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = p.dir, append(p.user.env(), p.env...), time.Second
	if os.Getuid() != 0 {
		return cmd // under asTester
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: p.user.id, Gid: p.user.id}}
	if group, err := account.LookupGroup("libvirt"); err == nil && p.user == member {
		id, _ := strconv.Atoi(group.Gid)
		cmd.SysProcAttr.Credential.Groups = []uint32{uint32(id)}
	}
	return cmd
}

type result struct {
	stdout, stderr string
	status         int
}

func (r result) String() string { return r.stdout + r.stderr }

func (p *project) finish(cmd *exec.Cmd) result {
	p.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		p.t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// exits runs devbox, and requires a status.
func (p *project) exits(status int, args ...string) result {
	p.t.Helper()
	r := p.finish(p.command(binary, args...))
	if r.status != status {
		p.t.Fatalf("devbox %s: status %d, want %d\n%s", strings.Join(args, " "), r.status, status, r)
	}
	return r
}

func (p *project) must(args ...string) result {
	p.t.Helper()
	return p.exits(0, args...)
}

// tool runs another program, which must succeed, and returns its output.
func (p *project) tool(program string, args ...string) string {
	p.t.Helper()
	r := p.finish(p.command(program, args...))
	if r.status != 0 {
		p.t.Fatalf("%s %s: status %d\n%s", program, strings.Join(args, " "), r.status, r)
	}
	return strings.TrimSpace(r.stdout)
}

func (p *project) virsh(args ...string) string {
	p.t.Helper()
	return p.tool("virsh", append([]string{"-q", "-c", p.user.uri}, args...)...)
}

// in runs shell text in a machine.
func (p *project) in(name, text string) string {
	p.t.Helper()
	return strings.TrimSpace(p.must("ssh", name, "-c", text).stdout)
}

func (p *project) status(name string) ops.Status {
	p.t.Helper()
	var all struct{ Machines []ops.Status }
	check(p.t, json.Unmarshal([]byte(p.must("status", "--json", name).stdout), &all))
	return all.Machines[0]
}

// id is the project's, which is part of every name that devbox gives.
func (p *project) id() string {
	var marker struct{ ID string }
	check(p.t, json.Unmarshal([]byte(p.read(".devbox/project.json")), &marker))
	return marker.ID
}

// leftovers lists what exists of the project in libvirt, among the processes and on disk.
func (p *project) leftovers() string { return p.leftoversOf(p.id()) }

func (p *project) leftoversOf(id string) string {
	p.t.Helper()
	found := p.finish(p.command("sh", "-c", `{
		for domain in $(virsh -q -c "$1" list --all --uuid); do virsh -c "$1" dumpxml "$domain" 2>/dev/null; done
		virsh -q -c "$1" net-list --all
		ps -ww -e -o args | grep -e qemu-system -e mux
		find /var/lib/libvirt/images /var/lib/libvirt/devbox* /var/log/libvirt/devbox /tmp/devbox-* "$DEVBOX_HOME" -path '*/locks' -prune -o -print 2>/dev/null
		cat "$DEVBOX_HOME/ssh_config"
	} | grep -v 'virsh -q' | grep -F "$2"`, "sh", p.user.uri, id))
	return found.stdout
}

func (p *project) destroyAll() {
	p.t.Helper()
	p.must("destroy", "-f")
	if left := p.leftovers(); left != "" {
		p.t.Fatalf("left after destroy:\n%s", left)
	}
}

// background starts a command whose output can be read while it runs. It is killed when the test ends.
func (p *project) background(cmd *exec.Cmd) (output func() string) {
	p.t.Helper()
	log, err := os.Create(filepath.Join(p.t.TempDir(), "output"))
	check(p.t, err)
	cmd.Stdout, cmd.Stderr = log, log
	check(p.t, cmd.Start())
	p.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		_ = log.Close()
	})
	return func() string {
		data, _ := os.ReadFile(log.Name())
		return string(data)
	}
}

// inOwnLab runs the test again inside a new lab with these settings, and reports whether this is that inner run.
func inOwnLab(t *testing.T, settings ...string) bool {
	t.Helper()
	return runAgain(t, append(append([]string{"env"}, settings...), "../../scripts/lab"))
}

// asTester is for a test that calls libvirt from its own process. It reports whether this process is the tester's,
// and otherwise runs the test again in one that is.
func asTester(t *testing.T) bool {
	t.Helper()
	id := fmt.Sprint(tester.id)
	login := []string{"setpriv", "--reuid", id, "--regid", id, "--clear-groups", "env", "HOME=" + tester.home()}
	return tester == root || runAgain(t, login)
}

// runAgain runs the test in a new process under a command, and reports whether this is that process.
func runAgain(t *testing.T, under []string) bool {
	t.Helper()
	if os.Getenv("DEVBOX_INNER_TEST") == t.Name() {
		return true
	}
	self, err := os.Executable()
	check(t, err)
	cmd := exec.Command(under[0], append(under[1:], self, "-test.v", "-test.run", "^"+t.Name()+"$")...)
	cmd.Env = append(os.Environ(), "DEVBOX_INNER_TEST="+t.Name())
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	has(t, string(output), "--- PASS: "+t.Name())
	return false
}

// blankDisk has a partition table and nothing to boot.
func (p *project) blankDisk() {
	disk := make([]byte, 4<<20)
	copy(disk[446:], []byte{0, 0, 2, 0, 0x83, 0, 2, 0, 1, 0, 0, 0, 0xff, 0x1f, 0, 0})
	copy(disk, []byte{0xcd, 0x18}) // int 0x18: try the next device
	copy(disk[510:], []byte{0x55, 0xaa})
	p.write("blank.img", string(disk))
}

// blankProject has one machine, web, with no system. It is ready once started, so libvirt's side can be tried quickly.
func blankProject(t *testing.T, u user, body string) *project {
	t.Helper()
	p := newProject(t, u, "bookworm.qcow2", "machine \"web\" {\n box = \"./blank.img\"\n ssh { enabled = false }\n"+body+"\n}\n")
	p.blankDisk()
	return p
}
