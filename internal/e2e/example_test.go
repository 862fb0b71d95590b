//go:build guests

package e2e

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"testing"
)

// The page must be there as soon as up returns, since the example says to fetch it next.
func TestLongWebExample(t *testing.T) {
	t.Parallel()
	p := example(t, tester, "web", "defaults {\n cpus = 1\n memory = 512\n}\n")
	p.must("--var", "box="+images+"/bookworm.qcow2", "up")
	reply, err := http.Get("http://127.0.0.1:8080/")
	check(t, err)
	defer func() { _ = reply.Body.Close() }()
	page, err := io.ReadAll(reply.Body)
	check(t, err)
	equal(t, string(page), p.read("site/index.html"))
	p.destroyAll()
}

func TestLongClusterExample(t *testing.T) {
	t.Parallel()
	p := example(t, tester, "cluster", "defaults {\n cpus = 1\n memory = 512\n}\nmachine \"db\" {\n firmware = \"uefi\"\n}\n")
	p.env = []string{
		"DEVBOX_VAR_web_box=" + images + "/bookworm.qcow2", "DEVBOX_VAR_db_box=" + images + "/trixie.qcow2",
		`DEVBOX_VAR_web_hosts=["w"]`, `DEVBOX_VAR_db_hosts=["d"]`,
	}
	has(t, p.must("up"), `w +: ok=\d+ .*failed=0`, `d +: ok=\d+ .*failed=0`)
	has(t, p.read("ansible/hosts.yml"), *p.status("w").ID+`"?: "?\S*w`, *p.status("d").ID+`"?: "?\S*d`)
	// Plain Ansible works from the inventory.
	has(t, p.tool("ansible", "-i", ".devbox/inventory.yml", "web", "-m", "raw", "-a", "echo pong"), "pong")
	gone := *p.status("w").ID
	p.must("destroy", "-f", "web")
	lacks(t, p.read("ansible/hosts.yml"), gone)
	p.destroyAll()
}

// example makes a project of one of the examples, with small guests.
func example(t *testing.T, u user, name, local string) *project {
	t.Helper()
	p := newProject(t, u, "", "")
	check(t, exec.Command("cp", "-R", "../../examples/"+name+"/.", p.dir).Run())
	check(t, os.RemoveAll(p.path(".devbox")))
	p.write("Devfile.local.hcl", local)
	return p
}
