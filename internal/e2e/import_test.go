//go:build guests

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The router's .1 and the bare wire need unconfigured nics, the trigger a local step, and the group its old name.
const importedLab = `Vagrant.configure("2") do |config|
  config.vm.box = "%s/bookworm.qcow2"
  config.vm.provider("virtualbox") { |vb| vb.memory = 512; vb.cpus = 1 }
  config.vm.provision "shell", privileged: false, inline: <<-SHELL
    false
    echo "${USER} $(ls /vagrant/site.yml)" >~/seen
  SHELL
  %%w[router client].each_with_index do |name, i|
    config.vm.define name do |m|
      m.vm.network "private_network", ip: "10.81.0.#{i + 1}", virtualbox__intnet: "uplink"
      m.vm.network "private_network", ip: "10.82.0.#{i + 10}"
      m.trigger.after(:up) { |t| t.run = { inline: "echo #{name} >>started" } }
    end
  end
  config.vm.define "client" do |m|
    m.vm.provision "ansible", playbook: "site.yml", limit: "all", groups: { "edge-routers" => ["router"] }
  end
end
`

func TestLongImportedLab(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "", "")
	p.tool("rm", "Devfile.hcl")
	p.write("Vagrantfile", fmt.Sprintf(importedLab, images))
	p.write("site.yml", "- hosts: edge-routers\n  gather_facts: false\n  tasks:\n    - raw: touch played\n")
	p.must("import")
	p.must("up")
	equal(t, p.read("started"), "router\nclient\n")
	has(t, p.in("router", "cat seen; ls played"), "vagrant /vagrant/site.yml\nplayed")
	has(t, p.in("client", "ping -c1 10.81.0.1; ip -br -4 address show eth1"), "1 received", `eth1 +UP +10\.81\.0\.2/24 *\n?$`)
	equal(t, fmt.Sprint(p.status("client").Addresses), "map[private:10.82.0.11]")

	// A nic that had an address loses it, and stays up.
	p.write("Devfile.local.hcl", "machine \"client\" {\n nic \"private\" {\n ip = null\n configure = false\n }\n}\n")
	p.in("client", quickBoots)
	has(t, p.must("plan"), `nic private: 10\.82\.0\.11/24.* -> not configured`)
	p.must("reload", "client")
	has(t, p.in("client", "ip -br link show eth2; ip -4 address show eth2 | wc -l; ping -c1 10.81.0.1"), `eth2 +UP .*\n0\n`, "1 received")
	p.destroyAll()
}

// imported is a project that has been imported from a Vagrantfile, whose box is the test image.
func imported(t *testing.T, vagrantfile string, files ...string) *project {
	t.Helper()
	p := newProject(t, tester, "", "")
	p.tool("rm", "Devfile.hcl")
	p.write("Vagrantfile", "Vagrant.configure(\"2\") do |config|\n  config.vm.box = \""+images+"/bookworm.qcow2\"\n"+vagrantfile+"end\n")
	for pair := range slices.Chunk(files, 2) {
		p.write(pair[0], pair[1])
	}
	p.must("import")
	return p
}

const labByHand = `config.ssh.insert_key = false
  config.hostmanager.enabled = true
  config.vm.provider(:libvirt) { |l| l.memory = 512; l.cpus = 1 }
  config.vm.define "app" do |m|
    m.hostmanager.aliases = %w[api.shop.test]
    m.vm.network "private_network", ip: "192.168.61.4", mac: "5CA1AB1E0001"
    m.vm.network "private_network", ip: "10.83.0.10", virtualbox__intnet: "wire"
    m.vm.provision "shell", inline: <<-'SHELL'
      printf '[Match]\nName=eth2\n[Network]\nAddress=10.83.0.10/24\nDHCPServer=yes\n[DHCPServer]\nPoolOffset=77\nPoolSize=1\n' >/etc/systemd/network/wire.network
      networkctl reload
    SHELL
    m.vm.disk :disk, name: "data", size: "64MB"
    m.vm.synced_folder "artifacts", "/srv/artifacts", create: true, owner: "www-data"
    m.vm.provision "shell", inline: "ip link show enp0s8 && printf 'start=2048\n' | sfdisk /dev/sdb && udevadm settle && mkfs.ext4 -q /dev/sdb1"
    m.vm.provision "passwords", type: "shell", run: "never", path: "passwords.sh"
    m.trigger.before(:destroy) { |t| t.run_remote = { inline: "hostname >/vagrant/dumped" } }
  end
  config.vm.define("client") { |m| m.vm.network "private_network", type: "dhcp", virtualbox__intnet: "wire" }
`

// The project's own files name Vagrant's keys, ports and addresses.
var ownAnsible = []string{
	"ansible.cfg", "[defaults]\ninventory = hosts.ini\nprivate_key_file = ~/.vagrant.d/insecure_private_key\n",
	"hosts.ini", "[shop]\n192.168.61.4 ansible_user=vagrant ansible_ssh_pass=vagrant\n[visitors]\nby-port ansible_host=127.0.0.1 ansible_port=2200\n",
	"production.ini", "[shop]\nshop.invalid\n",
	"passwords.sh", "sed -i 's/^#*PasswordAuthentication.*/PasswordAuthentication yes/' /etc/ssh/sshd_config\nsystemctl restart ssh\n",
	"askpass", "#!/bin/sh\necho vagrant\n",
}

func TestLongAnImportedLabIsUsedByHand(t *testing.T) {
	t.Parallel()
	p := imported(t, labByHand, ownAnsible...)
	p.must("up")
	has(t, p.in("client", "ping -c1 api.shop.test"), "1 received")
	has(t, p.in("app", "ip -br link show enp0s8; stat -c %U /srv/artifacts; lsblk -no FSTYPE /dev/disk/by-id/virtio-data-part1"), "5c:a1:ab:1e:00:01", "www-data", "ext4")

	eventually(t, "a lease from the lab's own server", func() bool { return strings.Contains(p.in("client", "ip -br address"), "10.83.0.77/24") })

	byHand := func(text string) result { return p.must("exec", "--", "sh", "-ec", text) }
	has(t, p.must("exec", "--", "ansible", "shop", "-m", "raw", "-a", "hostname; id -un"), `app\s+vagrant`)
	has(t, byHand(`ansible visitors -m command -a hostname; ansible app -b -m copy -a 'src=hosts.ini dest=/root/'`), `\nclient\n`, `"changed": true`)
	has(t, byHand(`ansible all -i .vagrant/provisioners/ansible/inventory/vagrant_ansible_inventory --list-hosts`), `app\s+client`)
	has(t, byHand(`ansible all -i production.ini --list-hosts`), `hosts \(1\)`)
	has(t, byHand(`cd /; ssh -i ~/.vagrant.d/insecure_private_key vagrant@192.168.61.4 hostname; ssh -p 2200 127.0.0.1 hostname; ssh api.shop.test hostname`),
		`\Aapp\nclient\napp\n\z`)
	has(t, byHand(`scp hosts.ini vagrant@192.168.61.4:copied; ssh app cat copied`), "visitors")
	// Another user logs in with a key of the user's own.
	has(t, byHand("key="+p.tempDir()+`/own; ssh-keygen -q -t ed25519 -N '' -f $key
		ssh app 'sudo mkdir -p /root/.ssh; sudo tee /root/.ssh/authorized_keys' <$key.pub
		ansible app -e ansible_user=root --private-key $key -m raw -a id; ssh -i $key root@app id -un`), `uid=0`, `\nroot\n`)

	// Password logins are off until the project's script switches them on.
	const login = "chmod +x /vagrant/askpass; SSH_ASKPASS=/vagrant/askpass SSH_ASKPASS_REQUIRE=force ssh -o StrictHostKeyChecking=no app hostname"
	has(t, p.exits(255, "ssh", "client", "-c", login), `Permission denied \(publickey\)`)
	p.must("provision", "app", "--only", "passwords")
	equal(t, p.in("client", login), "app")

	p.in("client", "sudo chsh -s /bin/dash vagrant; "+quickBoots)
	p.must("reload", "client")
	equal(t, p.in("client", "[[ -n $BASH ]] && echo {a,b}"), "a b")

	p.must("snapshot", "push", "app")
	p.in("app", "touch later")
	p.must("snapshot", "pop")
	p.in("app", "test ! -e later; "+quickBoots)
	p.must("halt", "app")
	p.destroyAll()
	equal(t, p.read("dumped"), "app\n")
}

const provisioners = `config.vm.provider("virtualbox") { |vb| vb.memory = 512; vb.cpus = 1 }
  config.proxy.http = "http://10.0.2.2:%d"
  config.vm.provision "shell", inline: <<-SHELL
    rm -f /etc/apt/sources.list.d/*
    echo 'deb [trusted=yes] http://mirror.invalid/ ./' >/etc/apt/sources.list
    echo update_initramfs=no >/etc/initramfs-tools/update-initramfs.conf
    apt-get update && apt-get install -y busybox-static && cp /bin/busybox /vagrant/app/
  SHELL
  config.vm.provision "puppet", module_path: "modules", facter: { "shop" => "it's open" }
  config.vm.provision "docker" do |d|
    d.build_image "/vagrant/app", args: "-t shop"
    d.run "shop", args: "-p 8080:80", cmd: "httpd -f -h /www"
  end
  config.vm.provision :docker_compose, yml: "/vagrant/compose.yml"
  config.vm.provision "shell", privileged: false, inline: "docker ps --format '{{.Names}}' >~/running"
`

// The packages come only through the proxy, which is a plain server of their folder.
func TestLongImportedPuppetAndDocker(t *testing.T) {
	t.Parallel()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeFile(w, r, filepath.Join(images, "packages-provisioners", path.Base(r.URL.Path)))
	}))
	defer proxy.Close()
	p := imported(t, fmt.Sprintf(provisioners, proxy.Listener.Addr().(*net.TCPAddr).Port),
		"manifests/default.pp", "include shop\nhost { 'till': ip => '192.0.2.7' }\n",
		"modules/shop/manifests/init.pp", "class shop { file { '/etc/shop': content => $facts['shop'] } }\n",
		"app/Dockerfile", "FROM scratch\nCOPY busybox /\nCOPY index.html /www/\nENTRYPOINT [\"/busybox\"]\n", "app/index.html", "from a container\n",
		"compose.yml", "services:\n  worker:\n    image: shop\n    command: sleep 9999\n    container_name: worker\n")
	p.must("up")
	has(t, p.in("default", "cat /etc/shop /etc/hosts running; busybox wget -Y off -qO- http://127.0.0.1:8080/"), "it's open", "till", `\nshop\n`, "worker", "from a container")

	p.write("modules/shop/manifests/init.pp", "class shop { exec { '/bin/false': } }\n")
	has(t, p.exits(1, "up"), "init.pp changed", "/bin/false")
	p.destroyAll()
}
