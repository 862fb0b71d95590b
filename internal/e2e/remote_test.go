//go:build guests

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// startSSHD serves the tester's own key on loopback, under a name that only ~/.ssh/config knows.
func startSSHD(t *testing.T) {
	t.Helper()
	p := newProject(t, tester, "", "")
	dir := filepath.Join(tester.home(), ".ssh")
	p.tool("mkdir", "-p", dir)
	for _, key := range []string{"host", "user"} {
		p.tool("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(dir, key))
	}
	check(t, os.WriteFile(filepath.Join(dir, "config"), []byte(
		"Host hypervisor\nHostName 127.0.0.1\nPort 2200\nIdentityFile ~/.ssh/user\nStrictHostKeyChecking accept-new\nLogLevel ERROR\n"), 0o644))
	p.background(exec.Command("/usr/sbin/sshd", "-D", "-f", "/dev/null", "-h", dir+"/host", "-o", "ListenAddress=127.0.0.1:2200",
		"-o", "AuthorizedKeysFile="+dir+"/user.pub", "-o", "StrictModes=no", "-o", "PidFile=none"))
	eventually(t, "sshd", func() bool { return p.finish(p.command("ssh", "hypervisor", "true")).status == 0 })
}

func TestLongRemoteHost(t *testing.T) {
	t.Parallel()
	startSSHD(t) // first, so that it outlives the project
	uri := strings.Replace(tester.uri, "qemu://", "qemu+ssh://hypervisor:1", 1)
	p := newProject(t, tester, "bookworm.qcow2", `
provider "libvirt" { uri = "`+uri+`" }
network "lab" {}
machine "web" {
  nic "lab" {}
  port "ssh" { guest = 22 }
  folder "/project" {
    host = "src"
    type = "two-way"
  }
  provision "ansible" { playbook = "site.yml" }
}
`)
	p.write("src/file", "synced")
	p.write("site.yml", "- hosts: all\n  gather_facts: false\n  tasks:\n    - raw: echo ansible > played\n")
	has(t, p.exits(1, "up"), "cannot reach libvirt at "+regexp.QuoteMeta(uri))
	p.edit("hypervisor:1", "hypervisor")
	has(t, p.must("up"), "restored from warm image", "on hypervisor, not on this computer")
	has(t, p.must("ssh-config"), "ProxyCommand ssh .* -W 127.0.0.1:")
	equal(t, p.in("web", "cat played /project/file"), "ansible\nsynced")
	p.wantLive("web", "src")
	p.must("cp", "web:played", ".")
	has(t, p.must("logs"), "Linux version")
	watch, said := p.watchPort(4500)
	// Its ways to the guest and to libvirt are both ssh processes.
	p.tool("kill", strings.Fields(p.tool("pgrep", "-P", fmt.Sprint(watch.Pid)))...)
	p.await(said, "connection was lost(?s:.*)port 4500")
	equal(t, answerAt(4500)(), "here\n")
	check(t, watch.Kill())
	p.must("snapshot", "save", "s")
	p.must("snapshot", "restore", "s")
	p.in("web", "ip addr show eth1")
	p.wantLive("web", "src")
	p.edit("two-way", "mount")
	has(t, p.exits(2, "validate"), "a mount needs the hypervisor on this computer")
	p.destroyAll() // which an invalid Devfile does not hinder
	p.edit(`type = "mount"`, "")
}
