//go:build guests

package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"devbox/internal/provider/proxmox/pvesim"
	"devbox/internal/provider/vsphere/vspheretest"
)

// Neither simulator boots anything here.
func TestClusterMachinesOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	released, err := exec.Command("../../scripts/released", "first").Output()
	check(t, err)
	proxmox, vsphere := pvesim.New(t, pvesim.Options{}), vspheretest.Start(t)
	for name, providerBlock := range map[string]string{"proxmox": proxmox.ProviderBlock(pvesim.Token), "vsphere": vsphere.ProviderBlock()} {
		p := newProject(t, root, "", providerBlock+"machine \"app\" {\ncpus = 1\nssh { enabled = false }\n"+name+" { template = \"debian-13\" }\n}\n")
		p.env = []string{"DEVBOX_HOME=" + p.tempDir()} // that release must not meet other tests' newer records
		for _, command := range []string{"up", "snapshot save 1", "snapshot save clean"} {
			p.tool(strings.TrimSpace(string(released)), strings.Fields(command)...)
		}
		has(t, p.must("plan"), "No changes")
		p.edit("cpus = 1", "cpus = 2")
		for _, command := range []string{"snapshot restore 1", "snapshot save -f clean", "snapshot restore clean", "snapshot delete 1", "reload"} {
			p.must(strings.Fields(command)...)
		}
		has(t, p.must("plan"), "No changes")
		p.must("destroy", "-f")
	}
	equal(t, len(proxmox.VMs())+len(vsphere.Names("app-*")), 1) // Proxmox's template
}
