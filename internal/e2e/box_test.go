//go:build guests

package e2e

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestBadBoxesLeaveNothing(t *testing.T) {
	server := httptest.NewServer(http.FileServer(http.Dir(images)))
	defer server.Close()
	p := newProject(t, tester, "bookworm.qcow2", `
machine "sum" {
  box          = "`+server.URL+`/bookworm.qcow2"
  box_checksum = "sha256:`+strings.Repeat("0", 64)+`"
}
machine "text" { box = "./Devfile.hcl" }
machine "tight" { disk_size = "1GiB" }
`)
	has(t, p.exits(1, "up", "sum"), "Error: sum: .*bookworm.qcow2", "0000000000")
	has(t, p.exits(1, "up", "text"), "Error: text: .*Devfile.hcl.* not a")
	has(t, p.exits(2, "up", "tight"), `tight: disk_size 1GiB is smaller than box .*bookworm.qcow2 \(2GiB\)`, "Hint: set disk_size to 2GiB or more")

	p.edit(`machine "text"`, "provision \"ansible\" { playbook = \"Devfile.hcl\" }\nmachine \"text\"")
	p.env = []string{"PATH=/nowhere"}
	has(t, p.exits(1, "up"), `\AError: .*ansible-playbook is not installed`)
	p.env = nil
	equal(t, p.leftovers(), "")
}

func TestLongPackage(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", `
network "lab" {}
machine "web" {
  nic "lab" {}
  folder "/project" { host = "src" }
  provision "shell" { inline = "echo installed > /opt/software" }
}
`)
	const secret = "TOKEN=only-in-the-shared-folder"
	p.write("src/.env", secret)
	p.must("up")
	p.in("web", "echo running > /dev/shm/memory")
	before := p.in("web", identityScript)
	hostKey := strings.Split(p.in("web", "sudo cat /etc/ssh/ssh_host_ed25519_key"), "\n")[3]
	p.must("package", "web", "acme/web", "--output", "web.box")
	equal(t, p.in("web", identityScript), before)
	equal(t, p.in("web", "cat /dev/shm/memory"), "running")
	p.checkClock("web")
	p.destroyAll()

	// No key or shared file is anywhere in the image, not even in a free block.
	loginKey := strings.Fields(strings.Split(before, "\n")[3])[1]
	p.tool("tar", "-xf", "web.box", "--one-top-level=out")
	equal(t, p.tool("sh", "-c", `cat out/* | grep -acF -e "$1" -e "$2" -e "$3" || :`, "sh", hostKey, loginKey, secret), "0")

	// A colleague adds the file, and gets a warm machine with the software and nothing else of the original.
	other := newProject(t, tester, "bookworm.qcow2", `machine "copy" { box = "acme/shared" }`)
	other.must("box", "add", "acme/shared", p.path("web.box"))
	has(t, other.must("up"), "restored from warm image")
	equal(t, other.in("copy", "cat /opt/software; grep -w web /etc/hosts; ls /etc/devbox 2>/dev/null; :"), "installed")
	for line := range strings.SplitSeq(before, "\n") {
		if strings.Contains(other.in("copy", identityScript), line) {
			t.Fatalf("the copy has the original's %q", line)
		}
	}
	has(t, other.must("box", "list"), `acme/shared .* copy.app`)
	has(t, other.exits(1, "box", "remove", "acme/shared"), "copy.app")
	other.destroyAll()
}

func TestLongVagrantBox(t *testing.T) {
	t.Parallel()
	p := defaultProject(t, tester, "vagrant.box", becomeBlock+`
network "lab" {}
machine "old" {
  nic "lab" {}
  port "ssh" { guest = 22 }
  provision "shell" { inline = "echo provisioned > /done" }
}
`)
	p.write("site.yml", becomePlay)
	has(t, p.must("up"), `full boot \(the box brings its own login\)`)
	equal(t, p.in("old", "cat /became"), "root")
	has(t, p.in("old", "id -un; hostname; cat /done; ip -o -4 addr show eth1; df -h --output=size /"), `\Avagrant\nold\nprovisioned\n.*eth1 +inet.*\n.*\n +20G`)
	has(t, p.in("old", "sudo grep -E '^(vagrant|root):' /etc/shadow"), `^root:\*:`, `^vagrant:\*:`)
	has(t, p.in("old", "cat .ssh/authorized_keys"), `\Assh-ed25519 \S+\z`)
	equal(t, len(p.status("old").Ports), 1)

	// A box made of it has a key of its own, and no password.
	p.must("package", "old", "acme/old", "--output", "old.box")
	p.destroyAll()
	p.tool("tar", "-xf", "old.box", "--one-top-level=out")
	equal(t, p.tool("sh", "-c", `cat out/disk* | grep -ac 'vagrant:\$' || :`), "0")
	p.write("Devfile.hcl", `machine "new" { box = "./old.box" }`)
	p.must("up")
	has(t, p.in("new", "cat /done .ssh/authorized_keys"), `\Aprovisioned\nssh-ed25519 \S+\z`)
	p.destroyAll()
}
