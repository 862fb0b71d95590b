//go:build guests

package e2e

import (
	"path/filepath"
	"strings"
	"testing"
)

const scriptsDevfile = `
network "lab" { cidr = "10.77.3.0/24" }

machine "web" {
  nic "lab" { ip = "10.77.3.10" }
  ssh { forward_agent = true }

  provision "shell" {
    name   = "settings"
    inline = <<-S
      install -D /bin/true /opt/kit/bin/kit
      echo 'PATH=$PATH:/opt/kit/bin; echo NOISE' >/etc/profile.d/kit.sh
      echo 'WIDE="system wide"' >>/etc/environment
      sed -i '1i echo NOISE' ~devbox/.bashrc
      python3 -m http.server 8000 &
    S
  }
  dynamic "provision" {
    for_each = [true, false]
    labels   = ["shell"]
    content {
      privileged = provision.value
      inline     = "kit; echo $(id -un) $HOME $WIDE $(ssh-add -l | grep -o throwaway)"
    }
  }
  provision "file" {
    source      = "tree"
    destination = "/"
  }
  provision "file" {
    source      = "key.pub"
    destination = "$HOME/.ssh/authorized_keys"
  }
  provision "shell" {
    name   = "harden"
    inline = <<-S
      printf '%s\n' 'KexAlgorithms sntrup761x25519-sha512@openssh.com' 'AuthorizedKeysFile .ssh/authorized_keys' >/etc/ssh/sshd_config.d/hard.conf
      rm /etc/ssh/ssh_host_*
      ssh-keygen -qN '' -t ed25519 -f /etc/ssh/ssh_host_ed25519_key
      systemctl restart ssh
    S
  }
  provision "ansible" {
    name      = "site"
    playbook  = "site.yml"
    inventory = ["hosts"]
  }
}
`

func TestLongProvisioningAsScriptsExpectIt(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", scriptsDevfile)
	p.write("tree/home/devbox/.ssh/config", "Host forge\n")
	p.write("tree/bin/brought", "")
	p.write("tree/tmp/brought", "")
	p.write("hosts", "[nodes]\n10.77.3.10 ansible_user=vagrant\n")
	p.write("group_vars/all.yml", "ansible_ssh_user: deploy\nansible_ssh_pass: vagrant\n")
	p.write("site.yml", `
- hosts: all
  gather_facts: false
  become: true
  vars_prompt: [{name: flavour, prompt: Which, default: plain, private: false}]
  tasks: [{raw: "echo {{ inventory_hostname }} {{ flavour }} >>/plays"}]
`)
	said := p.tool("ssh-agent", "sh", "-ec", `ssh-keygen -qt ed25519 -N "" -C throwaway -f key; ssh-add -q key; devbox up 2>&1`)
	has(t, said, `\| root /root system wide throwaway$`, `\| devbox /home/devbox system wide throwaway$`, "so it is put back")
	lacks(t, said, "NOISE")

	equal(t, p.in("web", `kit && echo "$WIDE"; cat /plays`), "system wide\n10.77.3.10 plain")
	const get = `python3 -c "import urllib.request as u; print([u.urlopen('http://127.0.0.1:8000').status for _ in range(3)])"`
	equal(t, p.in("web", get), "[200, 200, 200]")
	equal(t, p.in("web", "stat -c '%U %a' /tmp .ssh; stat -c %U .ssh/config .ssh/authorized_keys /usr/bin/brought; readlink /bin"),
		"root 1777\ndevbox 700\ndevbox\ndevbox\nroot\nusr/bin")
	p.must("cp", "web:.ssh/config", "back")
	equal(t, p.read("back"), "Host forge\n")

	has(t, p.must("plan"), "No changes")
	p.write("group_vars/all.yml", "a: 1\n")
	has(t, p.must("plan"), `run provisioner site \(group_vars/all.yml changed\)`)
	socket := filepath.Join(p.tempDir(), "tmux")
	tmux := func(args ...string) string { return p.tool("tmux", append([]string{"-S", socket}, args...)...) }
	tmux("new-session", "-d", "devbox up; echo ended $?; cat")
	defer tmux("kill-server")
	eventually(t, "the question", func() bool { return strings.Contains(tmux("capture-pane", "-p"), "Which [plain]:") })
	tmux("send-keys", "mint", "Enter")
	eventually(t, "the end", func() bool { return strings.Contains(tmux("capture-pane", "-p"), "ended") })
	has(t, tmux("capture-pane", "-p"), `Which \[plain\]: mint$`, "ended 0")
	has(t, p.in("web", "cat /plays"), "10.77.3.10 mint")
}

func TestLongStepsThatReboot(t *testing.T) {
	t.Parallel()
	const note = "cat /proc/sys/kernel/random/boot_id >>/boots; "
	p := newProject(t, tester, "bookworm.qcow2", `
machine "web" {
  provision "shell" { inline = "`+quickBoots+`; `+note+`(sleep 3; reboot) &" }
  provision "shell" { inline = "`+note+`systemctl start --no-block $(echo ctrl-alt-del).target; sleep 600; touch /late" }
  provision "shell" { inline = "`+note+`" }
}`)
	has(t, p.exits(1, "up"), "rebooted the guest before it had finished")
	p.edit("systemctl start --no-block $(echo ctrl-alt-del).target; sleep 600; touch /late", "reboot; sleep 600")
	has(t, p.must("up"), "the step rebooted the guest")
	equal(t, p.in("web", "wc -l </boots; sort -u /boots | wc -l"), "4\n4")
	has(t, p.must("plan"), "No changes")
}

const manyParts = `Content-Type: multipart/mixed; boundary="//"
MIME-Version: 1.0

--//
Content-Type: text/jinja2

## template: jinja
#cloud-config
hostname: shop
fqdn: shop.{{ v1.distro }}.test
manage_etc_hosts: true
password: tulip-tulip
ssh_pwauth: "no"
runcmd: [echo first >>/ran]
runcmd: [echo runcmd >>/ran]
power_state: {mode: reboot}
--//
Content-Type: text/x-shellscript

#!/bin/sh
echo "script é $(getent hosts web.lab.test | cut -d' ' -f1)" >>/ran
--//--
`

func TestLongUserDataOfEveryKind(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", `
network "lab" {
  cidr   = "10.77.4.0/24"
  domain = "lab.test"
}

machine "web" {
  nic "lab" { ip = "10.77.4.10" }
  cloud_init = file("user-data")
  provision "shell" { inline = "grep -c \"running 'init-local'\" /var/log/cloud-init-output.log >/boots" }
}`)
	p.write("user-data", manyParts)
	has(t, p.must("up"), "note: cloud-init: .*ssh_pwauth")
	said := p.must("ssh", "-c", `cat /boots /ran; hostname -f; getent hosts web.lab.test; sudo grep -o '^devbox:\$' /etc/shadow`)
	has(t, said.stdout, `\A2\nscript é 10.77.4.10\nruncmd\nshop.debian.test\n10.77.4.10 .*\ndevbox:\$\n`)
	lacks(t, said.stderr, "sudo")
}
