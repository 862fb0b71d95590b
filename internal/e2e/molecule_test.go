//go:build guests

package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestLongMolecule(t *testing.T) {
	t.Parallel()
	found, err := exec.Command("../../scripts/tool", "molecule").Output()
	check(t, err)
	// Root's, since another user may not reach the folder that Molecule is in.
	role := newProject(t, root, "", "")
	check(t, exec.Command("cp", "-R", "../../examples/molecule/.", role.dir).Run())
	role.env = []string{
		"PATH=" + filepath.Dir(binary) + ":" + filepath.Dir(strings.TrimSpace(string(found))) + ":/usr/bin:/bin",
		"MOLECULE_EPHEMERAL_DIRECTORY=" + role.tempDir(), "NO_COLOR=1",
	}
	const scenario = "molecule/default"
	t.Cleanup(func() { role.must("-C", scenario, "destroy", "-f") })
	role.write(scenario+"/molecule.yml", strings.NewReplacer(
		"box: debian/12", "box: "+images+"/bookworm.qcow2\n    cpus: 1\n    memory: 512",
		"box: debian/13", "box: "+images+"/trixie.qcow2\n    cpus: 1", "memory: 1GiB", "memory: 512",
	).Replace(role.read(scenario+"/molecule.yml")))
	molecule := func(status int, command string) result {
		t.Helper()
		r := role.finish(role.command("env", "molecule", command))
		if r.status != status {
			t.Fatalf("molecule %s: status %d, want %d\n%s", command, r.status, status, r)
		}
		lacks(t, r, "no hosts matched")
		return r
	}

	has(t, molecule(0, "converge"), `debian-12 +: ok=\d+ +changed=3 `, `debian-13 +: ok=\d+ +changed=3 `)
	has(t, molecule(0, "list"), `debian-12 .* true .* true`, `debian-13 .* true .* true`)
	typeUntil, _ := role.terminal()
	for _, version := range []string{"12", "13"} {
		typeUntil("clear; molecule login --host debian-"+version+"; echo left $?", "devbox@debian-"+version+":~$")
		typeUntil("echo version $(cat /etc/debian_version)", "version "+version+".")
		typeUntil("exit", "left 0")
	}

	role.must("-C", scenario, "destroy", "-f", "debian-13")
	has(t, molecule(2, "converge"), "No machine runs for debian-13")
	role.must("-C", scenario, "destroy", "-f")
	role.tool("rm", scenario+"/.devbox/inventory.yml")
	has(t, molecule(2, "verify"), "No machine runs for debian-12, debian-13")

	has(t, molecule(0, "test"), `idempotence\] Executed: .*Successful`, `verify\] Executed: .*Successful`)
	lacks(t, role.must("-C", scenario, "status"), "running")
}
