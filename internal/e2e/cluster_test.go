//go:build guests

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"devbox/internal/provider/proxmox/pvesim"
	"devbox/internal/provider/vsphere/vspheretest"
)

// In these tests a simulator answers devbox, and boots a real guest from what devbox asked for.

func (h *clusterHost) project(providerBlock, bridge, machine string) *project {
	h.t.Helper()
	p := newProject(h.t, root, "", providerBlock+fmt.Sprintf(`
network "lan" {
  mode    = "bridge"
  bridge  = "%s"
  cidr    = "%[2]s.0/24"
  gateway = "%[2]s.1"
}
machine "app" {
  cpus         = 1
  memory       = 512
  boot_timeout = "40m"
  disk "data" { size = 1 }
  auto_ports   = true
  folder "/project" {
    host = "src"
    type = "two-way"
  }
  provision "ansible" { playbook = "site.yml" }
  %s
}
`, bridge, h.subnet, machine))
	p.write("src/file", "synced\n")
	p.write("site.yml", `[{hosts: all, gather_facts: false, become: true, tasks: [{shell: "id -un > /provisioned"}]}]`)
	return p
}

// upAt brings the machine up, and requires that its address matches.
func upAt(p *project, address string) {
	p.t.Helper()
	has(p.t, p.must("up"), `app +ready`)
	has(p.t, p.status("app").SSH.Host, "^"+address+"$")
	equal(p.t, p.in("app", "hostname; cat /project/file /provisioned; lsblk -dno SIZE | grep -c '^ *1G'"), "app\nsynced\nroot\n1")
	lacks(p.t, p.must("doctor"), "failure")
	p.wantLive("app", "src")
	p.wantAutoPort("app", "sudo python3 -m http.server 4700")
}

// The simplest Devfile: an image with no guest agent is uploaded, and its address comes from DHCP.
func TestLongProxmoxBoxWithDHCP(t *testing.T) {
	t.Parallel()
	h := newClusterHost(t, 1)
	sim := pvesim.New(t, h.proxmox())
	p := h.project(sim.ProviderBlock(pvesim.Token), "vmbr0", `box = "${env("IMAGES")}/cluster.qcow2"`)
	upAt(p, h.subnet+`.1\d\d`)
	p.edit("cpus         = 1", "cpus = 1\ndisk_size = 21")
	p.must("reload") // now the agent has to start by itself
	has(t, p.in("app", "lsblk -dno SIZE"), "21G")
	p.must("destroy", "-f")
	equal(t, len(sim.VMs()), 2) // the template and the box
	lacks(t, strings.Join(sim.Volumes(), " "), "iso/|import/")
}

// The template has a virtio root disk, on a q35 machine with Proxmox's default SCSI controller.
func TestLongProxmoxTemplateWithStaticAddress(t *testing.T) {
	t.Parallel()
	h := newClusterHost(t, 2)
	sim := pvesim.New(t, h.proxmox())
	sim.Edit(pvesim.TemplateID, func(c pvesim.Config) {
		c["virtio0"], c["boot"], c["machine"] = c["scsi0"], "order=virtio0", "q35"
		delete(c, "scsi0")
		delete(c, "scsihw")
	})
	p := h.project(sim.ProviderBlock(pvesim.Token), "vmbr0", `
  nic "lan" { ip = "`+h.subnet+`.10" }
  cloud_init = { runcmd = ["echo mine > /mine"] }
  proxmox { template = "`+pvesim.Template+`" }`)
	upAt(p, h.subnet+".10")
	equal(t, p.in("app", "cat /mine; command -v /usr/sbin/qemu-ga || :"), "mine")

	// Nothing in the seed, which others can read, still opens the guest or stands for it.
	seed, err := os.ReadFile(h.dir + "/scsi0")
	check(t, err)
	for line := range strings.SplitSeq(p.in("app", "cat .ssh/authorized_keys; ssh-keyscan -t ed25519 127.0.0.1 | cut -d' ' -f2-"), "\n") {
		if key := strings.Fields(line)[1]; bytes.Contains(seed, []byte(key)) {
			t.Fatalf("%s is in the seed", key)
		}
	}
	secret := strings.Split(pvesim.Token, "=")[1]
	equal(t, p.tool("sh", "-c", `grep -rlF "$1" "$DEVBOX_HOME/projects" .devbox || :`, "sh", secret), "")
	lacks(t, p.must("--debug", "destroy", "-f"), secret)
	equal(t, len(sim.VMs()), 1) // the template
}

func TestLongVSphereGuestInfo(t *testing.T) {
	t.Parallel()
	for number, c := range map[int]struct{ name, nic, address string }{
		3: {"static", `nic "lan" { ip = "10.98.3.10" }`, ".10"},
		4: {"DHCP", `nic "lan" {}`, `.1\d\d`},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := newClusterHost(t, number)
			sim := vspheretest.Start(t)
			sim.BootOn(h)
			p := h.project(sim.ProviderBlock(), vspheretest.StandardNetwork, c.nic+`
  cloud_init = { packages = ["qemu-guest-agent"], runcmd = ["systemctl start qemu-guest-agent"] } # for VMware Tools
  vsphere { template = "`+vspheretest.Template+`" }`)
			upAt(p, h.subnet+c.address)
			has(t, p.in("app", "cat /var/lib/cloud/instance/datasource"), "DataSourceVMware")
			p.must("destroy", "-f")
			equal(t, len(sim.Names("app-*")), 0)
		})
	}
}
