//go:build guests

package e2e

import (
	"testing"
)

// pair is two machines that use all that depends on the kind of guest.
const pair = `
network "lab" {}
machine "a" {
  disk_size = 21
  nic "lab" {}
  port "echo" { guest = 7000 }
  folder "/project" { host = "src" }
  provision "file" {
    content     = "from a file"
    destination = "/etc/greeting"
  }
  provision "shell" {
    name   = "reboot"
    run    = "manual"
    reboot = true
  }
}
machine "b" {
  nic "lab" {}
}
`

// startPair brings up the pair from a warm image, and checks what the provisioners did.
func startPair(t *testing.T, image string) *project {
	t.Helper()
	p := defaultProject(t, tester, image, pair+becomeBlock)
	p.write("src/echo.py", echoServer)
	p.write("site.yml", becomePlay)
	up := p.must("up")
	has(t, up, `a +restored from warm image`, `b +restored from warm image`, "failed=0")
	lacks(t, up, "note:|warm start failed")
	has(t, p.in("a", "cat /became /etc/greeting; echo; df -h /"), `\Aroot\nfrom a file\n.*\n\S+ +2(0\.\d|1)G `)
	return p
}

// checkPair requires that each machine reaches the other by name, and the host reaches a's port.
func (p *project) checkPair() {
	t := p.t
	t.Helper()
	for from, to := range map[string]string{"a": "b", "b": "a"} {
		has(t, p.in(from, "hostname; "+asRoot+"ping -c1 "+to), `\A`+from+`\n`, `bytes from .*`+p.status(to).Addresses["lab"])
	}
	p.checkClock("a")
	p.in("a", "python3 /project/echo.py </dev/null >/dev/null 2>&1 &")
	port := p.status("a").Ports[0].Host
	eventually(t, "the forward", func() bool { return echoes("tcp", port) })
}

// rebootPair reboots a, which must stay the same machine.
func (p *project) rebootPair() {
	t := p.t
	t.Helper()
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	const keys = asRoot + "cat /etc/ssh/ssh_host_ed25519_key.pub .ssh/authorized_keys"
	boot, before := p.in("a", bootID), p.in("a", keys)
	lacks(t, p.must("provision", "a", "--only", "reboot"), "note:")
	lacks(t, p.in("a", bootID), boot)
	equal(t, p.in("a", keys), before)
}

// tryGuest takes a kind of guest through a machine's life. Traits is shell text whose output shows what kind it is.
func tryGuest(t *testing.T, image, prepare, traits, want string) {
	t.Helper()
	p := startPair(t, image)
	works := func() {
		t.Helper()
		has(t, p.in("a", traits), want)
		p.in("a", prepare)
		p.checkPair()
	}
	works()
	p.rebootPair()
	works()
	lacks(t, p.must("halt"), "note:")
	p.destroyAll()
}

func TestLongGuestLikeFedora(t *testing.T) {
	t.Parallel()
	const openPort = "sudo nft add rule inet firewall input tcp dport 7000 accept"
	// restorecon names each file whose label is wrong. Those that cloud-init made are left out: Debian's policy does not know it.
	const traits = `cat /sys/fs/selinux/enforce; echo; command -v netplan; systemctl is-active NetworkManager nftables
		sudo restorecon -nR -v /etc/devbox /etc/ssh /etc/hosts /etc/hostname /etc/passwd /etc/greeting /etc/machine-id .ssh |
			grep -v -e cloud-init.conf -e ssh_host_
		systemctl --failed --no-legend`
	tryGuest(t, "selinux.qcow2", openPort, traits, `\A1\nactive\nactive\z`)
}

func TestLongGuestLikeAlpine(t *testing.T) {
	t.Parallel()
	const traits = "command -v bash sudo systemctl udevadm; readlink /bin/sh; readlink /bin/tar; cat /run/openrc/softlevel"
	tryGuest(t, "openrc.qcow2", "true", traits, `\Abusybox\nbusybox\ndefault\z`)
}

func TestLongGuestOfDebian11(t *testing.T) {
	t.Parallel()
	tryGuest(t, "bullseye.qcow2", "true", "cat /etc/debian_version; systemctl --failed --no-legend", `\A11\.\d+\z`)
}
