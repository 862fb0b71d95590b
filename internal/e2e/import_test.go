//go:build guests

package e2e

import (
	"fmt"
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
