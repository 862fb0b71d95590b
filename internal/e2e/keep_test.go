//go:build guests

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// What is kept in each state is tested in package scenario. These are the parts that need a real guest or daemon.

// signalWhen starts devbox, and signals it once it has said something. It returns the exit status.
func (p *project) signalWhen(said string, signal os.Signal, args ...string) int {
	p.t.Helper()
	cmd := p.command(binary, args...)
	output := p.background(cmd)
	eventually(p.t, said, func() bool { return strings.Contains(output(), said) })
	check(p.t, cmd.Process.Signal(signal))
	_ = cmd.Wait()
	return cmd.ProcessState.ExitCode()
}

func TestLongInterruptedWorkEndsInTheGuest(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", `
machine "web" {
  folder "/project" { host = "src" }
  provision "shell" { inline = "flock -n /run/step sh -c 'echo >>/runs; [ $(wc -l </runs) = 3 ] || { echo started; sleep 900; }'" }
}`)
	p.write("src/file", "")
	has(t, p.exits(1, "cp", "Devfile.hcl", "web:"), "web: it is not created")
	p.must("up", "--no-provision")
	equal(t, p.signalWhen("| started", os.Interrupt, "up"), 130)
	p.signalWhen("| started", os.Kill, "up")
	has(t, p.must("up"), "provisioned")

	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		equal(t, p.signalWhen("started", signal, "ssh", "-c", "flock lock sh -c 'echo started; sleep 900'"), 130)
		p.in("web", "flock -w 100 lock true")
	}

	// sshd allows ten sessions on one login.
	var crowd []*exec.Cmd
	var outputs []func() string
	for range 30 {
		cmd := p.command(binary, "ssh", "-c", "echo >>crowd; flock -s gate echo through")
		crowd = append(crowd, cmd)
	}
	gate := p.command(binary, "ssh", "-c", "flock gate sh -c 'echo shut; until [ $(cat crowd 2>/dev/null | wc -l) -gt 11 ]; do sleep 1; done'")
	gateSaid := p.background(gate)
	eventually(t, "the gate", func() bool { return gateSaid() != "" })
	for _, cmd := range crowd {
		outputs = append(outputs, p.background(cmd))
	}
	for i, cmd := range crowd {
		err := cmd.Wait()
		has(t, outputs[i](), "^through$")
		lacks(t, outputs[i](), "refused|mux_client|kex_")
		check(t, err)
	}

	watch := p.command(binary, "sync", "--watch")
	watchSaid := p.background(watch)
	eventually(t, "the watch", func() bool { return strings.Contains(watchSaid(), "watching") })
	p.must("rebuild", "-f", "--no-provision")
	p.write("src/file", "rebuilt")
	eventually(t, "the edit", func() bool { return p.in("web", "cat /project/file") == "rebuilt" })
	p.must("destroy", "-f")
	p.write("src/file", "changed")
	eventually(t, "its error", func() bool { return strings.Contains(watchSaid(), "Error: web: it is not created") })
	_ = watch.Wait()
	equal(t, watch.ProcessState.ExitCode(), 1)
}

func TestLongInterruptedPlaybookEndsInTheGuest(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", `
machine "web" {
  provision "ansible" { playbook = "site.yml" }
}`)
	p.write("site.yml", `
- hosts: all
  gather_facts: false
  become: true
  tasks:
    - shell: flock -n /run/step sh -c 'echo >>/runs; [ $(wc -l </runs) = 4 ] || sleep 900'
      ignore_errors: true
    - shell: echo >>/finished
`)
	p.must("up", "--no-provision")
	for run, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM, os.Kill} {
		up := p.command(binary, "up")
		p.background(up)
		p.in("web", fmt.Sprintf(`timeout 300 sh -c 'until [ $(cat /runs | wc -l) -gt %d ]; do sleep 1; done'`, run))
		check(t, up.Process.Signal(signal))
		_ = up.Wait()
		if signal != os.Kill {
			equal(t, up.ProcessState.ExitCode(), 130)
			p.in("web", "flock -w 100 /run/step true")
		}
	}
	time.Sleep(70 * time.Second) // longer than Ansible's connection stays open when it is idle
	p.must("provision")
	equal(t, p.in("web", "wc -l </runs; wc -l </finished"), "4\n1")
}

// mountSmall puts a file system of that size on a new folder.
func mountSmall(t *testing.T, dir, size string) {
	t.Helper()
	check(t, os.MkdirAll(dir, 0o755))
	check(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size="+size))
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
}

func TestAGuestThatFillsItsPoolLosesNothing(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", "machine \"web\" {\n disk \"data\" { size = 1 }\n}\n")
	p.must("up")
	p.must("suspend")
	// Only this disk gets a small file system, so that the pool still serves the other tests.
	disk, small := p.volume("disk-data.qcow2"), filepath.Join(labRoot, "small")
	mountSmall(t, small, "2m")
	check(t, exec.Command("cp", "-p", disk, small+"/disk").Run())
	check(t, syscall.Mount(small+"/disk", disk, "", syscall.MS_BIND, ""))
	defer func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) }()
	p.must("resume")

	p.in("web", "(yes | sudo dd of=/dev/vdc bs=1M count=4 iflag=fullblock conv=fsync; touch done) >/dev/null 2>&1 &")
	eventually(t, "the pause", func() bool { return p.status("web").State == "suspended" })
	has(t, p.must("status"), "paused, because the hypervisor's storage is full")
	has(t, p.exits(1, "snapshot", "save", "s"), "storage is full", "Nothing is lost")

	check(t, syscall.Mount("", small, "", syscall.MS_REMOUNT, "size=16m"))
	p.must("up")
	equal(t, p.in("web", "until [ -e done ]; do sleep 1; done; sudo dd if=/dev/vdc bs=1M skip=3 count=1 iflag=direct status=none | head -c 1"), "y")
}

func TestDestroyOnAFullDisk(t *testing.T) {
	p := blankProject(t, tester, "")
	home := filepath.Join(labRoot, "full")
	mountSmall(t, home, "64m")
	p.own(home)
	p.env = []string{"DEVBOX_HOME=" + home}
	p.must("up")
	id := *p.status("web").ID
	if err := os.WriteFile(home+"/filler", make([]byte, 64<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	has(t, p.must("destroy", "-f"), "destroyed")
	lacks(t, p.virsh("list", "--all", "--uuid"), id)
}

func TestDaemonKilledWhileItSavesASnapshot(t *testing.T) {
	if !inOwnLab(t) {
		return
	}
	p := blankProject(t, root, "memory = 4096") // which takes long enough to save
	killDaemon := func() {
		save := p.command(binary, "snapshot", "save", "-f", "s")
		p.background(save)
		p.tool("timeout", "100", "sh", "-c", `until virsh -q list | grep -q paused; do :; done; kill -9 "$(cat /run/libvirtd.pid)"`)
		_ = save.Wait()
		equal(t, save.ProcessState.ExitCode(), 1)
	}
	p.must("up")
	p.must("snapshot", "save", "s")
	killDaemon()
	p.must("up")
	equal(t, p.status("web").State, "running")
	p.must("snapshot", "restore", "s")
	equal(t, strings.Count(p.tool("qemu-img", "snapshot", "-U", "-l", p.volume("root.qcow2")), "devbox-s-"), 1)
	killDaemon()
	p.destroyAll()
}

func TestHardwareThatQEMURefusesCostsNoMachine(t *testing.T) {
	p := blankProject(t, tester, "")
	p.must("up")
	id := *p.status("web").ID
	for change, cause := range map[string]string{
		`libvirt { cpu_model = "Skylak" }`:  "cannot run the cpu_model",
		`libvirt { machine_type = "q355" }`: `no machine_type "q355"; did you mean "q35"`,
		`memory = "60000GiB"`:               "memory|Address space",
	} {
		p.write("Devfile.local.hcl", "machine \"web\" {\n"+change+"\n}\n")
		has(t, p.exits(1, "rebuild", "-f"), cause)
		equal(t, *p.status("web").ID, id)
		equal(t, p.status("web").State, "running")
	}
	p.write("Devfile.local.hcl", "")
	p.destroyAll()
}
