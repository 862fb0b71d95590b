//go:build guests

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"devbox/internal/box"
	"devbox/internal/guest"
	"devbox/internal/provider/libvirt"
	"devbox/internal/provider/providertest"
	"devbox/internal/provider/vsphere/vspheretest"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// libvirtSubject is a machine of the box, in the tester's own installation.
func libvirtSubject(t *testing.T, source, extra string) providertest.Subject {
	t.Helper()
	home := state.HomeAt(tester.devboxHome())
	image, err := box.NewStore(home).Get(t.Context(), ui.Discard().Task("box"), box.Ref{Source: source, Arch: runtime.GOARCH}, nil)
	check(t, err)
	return providertest.Subject{
		Kind: libvirt.Kind, Home: home, Image: &image,
		Devfile: "machine \"web\" {\n box = \"given\"\n cpus = 1\n memory = 512\n disk_size = 20\n" + extra + "}\n",
		Left: func(t *testing.T, stamp state.Stamp) []string {
			volumes, err := filepath.Glob(tester.pool() + "*/*" + stamp.String() + "*")
			check(t, err)
			return volumes
		},
	}
}

// The domain here has no system to boot.
func TestLibvirtContract(t *testing.T) {
	if !asTester(t) {
		return
	}
	p := newProject(t, tester, "", "")
	p.blankDisk()
	subject := libvirtSubject(t, p.path("blank.img"), "ssh { enabled = false }\n")
	subject.NoShutdown = true
	providertest.Run(t, subject)
}

func TestLongLibvirtContract(t *testing.T) {
	t.Parallel()
	if !asTester(t) {
		return
	}
	subject := libvirtSubject(t, images+"/bookworm.qcow2", "")
	subject.Ready = func(t *testing.T, c *providertest.Case) {
		target := guest.TargetOf(c.Record)
		target.Host, target.Port, target.Keys = c.Machine.Access.Host, c.Machine.Access.Port, []string{state.HomeAt(tester.devboxHome()).InsecureKeyPath()}
		conn, err := guest.Boot{Transport: guest.SSH{}, Target: target, Task: c.Machine.Task, Timeout: 10 * time.Minute}.Await(t.Context())
		check(t, err)
		defer conn.Close()
		check(t, conn.Run(t.Context(), guest.Command{Script: quickBoots}))
	}
	providertest.Run(t, subject)
}

// onCluster goes through the everyday commands on a machine that a simulator stands for.
func onCluster(p *project) {
	t := p.t
	t.Helper()
	p.write("src/file", "synced\n")
	has(t, p.must("up"), `app +ready`)
	equal(t, p.in("app", "cat /project/file /provisioned"), "synced\nroot")
	p.must("cp", "app:/provisioned", ".")
	has(t, p.must("list"), `app +app +running`)
	p.must("snapshot", "save", "s")
	p.must("snapshot", "delete", "s")
	p.edit("cpus = 1", "cpus = 2")
	has(t, p.must("plan"), `app +reload +cpus: 1 -> 2`)
	lacks(t, p.must("doctor"), "failure")
}

const clusterMachine = `
machine "app" {
  cpus = 1
  folder "/project" { host = "src" }
  provision "shell" { inline = "id -un > /provisioned" }
  %s
}
`

// The simulator boots nothing, so a libvirt guest answers at the address that it reports.
func TestLongVSphere(t *testing.T) {
	t.Parallel()
	const address = "10.99.0.20"
	check(t, exec.Command("ip", "addr", "replace", address+"/32", "dev", "lo").Run())
	check(t, os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0o600)) // of the lab's network alone
	server := newProject(t, tester, "bookworm.qcow2", "machine \"server\" {\n port \"ssh\" {\n guest = 22\n host = 22\n bind = \""+address+"\"\n}\n}\n")
	server.must("up")

	sim := vspheretest.Start(t)
	sim.Report("169.254.3.4", address)
	check(t, exec.Command("chmod", "-R", "a+rX", filepath.Dir(t.TempDir())).Run()) // so that any tester can read its certificate
	p := newProject(t, tester, "", sim.ProviderBlock()+fmt.Sprintf(clusterMachine, fmt.Sprintf(`
  ssh { private_key = %q }
  vsphere {
    template  = %q
    customize = "none"
  }`, server.status("server").SSH.PrivateKey, vspheretest.Template)))
	onCluster(p)
	p.watchPort(4600)
	for _, command := range []string{"suspend", "resume", "reload", "halt", "up"} {
		p.must(command)
	}
	has(t, p.must("plan"), "No changes")
	p.destroyAll()
}
