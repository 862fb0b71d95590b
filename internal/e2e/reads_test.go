//go:build guests

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

const readingMachine = `
machine "web" {
  cache = true
  folder "/project" {
    host = "src"
    type = "two-way"
  }
  provision "shell" {
    name   = "install"
    inline = <<-EOT
      cd /project; sh ./setup; chmod +x test.sh; chown -R www-data lib; date +%s%N | tee /stamp >generated
      [ ! -e local.conf ] || cp local.conf /opt; mv spare /opt
      install -Dm600 ~devbox/.ssh/authorized_keys /root/.ssh/authorized_keys
      setsid sh -c 'until [ -e /run/go ]; do sleep .2; done; cp late /opt; rm /run/go' </dev/null >/dev/null 2>&1 &
    EOT
  }
  provision "shell" {
    name   = "serve"
    inline = "touch /run/go; while [ -e /run/go ]; do sleep .2; done"
  }
}
`

func TestTheCacheFollowsWhatStepsRead(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", readingMachine)
	t.Cleanup(func() { p.must("cache", "clear") })
	sources := map[string]string{"setup": "cp deps /opt", "deps": "one", "late": "one", "test.sh": "exit 0", "main": "one", "lib/a": "one", "spare/a": "one"}
	checkOut := func(p *project) {
		p.tool("rm", "-rf", "src")
		for name, text := range sources {
			p.write("src/"+name, text)
		}
	}
	checkOut(p)
	lacks(t, p.must("up"), "note:")
	stamp, key := p.read("src/generated"), p.in("web", "cat .ssh/authorized_keys")
	lacks(t, key, "lent")
	has(t, p.must("destroy", "-f"), "its checkpoints stay: install, serve")

	for name, reason := range map[string]string{
		"deps": "install (src/deps changed)", "test.sh": "install (src/test.sh changed)", "local.conf": "install (src/local.conf added)",
		"spare/a": "install (src/spare changed)", "lib/b": "install (src/lib changed)", "late": "serve (src/late changed)",
	} {
		checkOut(p)
		p.write("src/"+name, "two")
		has(t, p.must("plan"), regexp.QuoteMeta("run provisioner "+reason))
	}

	clone := newProject(t, tester, "", p.read("Devfile.hcl"))
	t.Cleanup(func() { clone.must("cache", "clear") })
	sources["main"], sources["lib/a"], sources["new"], sources["generated"] = "two", "two", "two", "stale"
	checkOut(clone)
	up := clone.must("up")
	has(t, up, "restored checkpoint: install, serve")
	lacks(t, up, "provisioning:|note:")
	equal(t, clone.read("src/generated"), stamp)
	equal(t, clone.tool("sh", "-c", "cd src; ls | xargs; test -x test.sh"), "deps generated late lib main new setup test.sh")
	equal(t, clone.in("web", "cd /project; cat main lib/a new; stat -c %U lib/a"), "twotwotwowww-data")
	own := clone.in("web", "cat .ssh/authorized_keys")
	lacks(t, own, regexp.QuoteMeta(key)+"|lent")
	equal(t, clone.in("web", "sudo cat /root/.ssh/authorized_keys"), own)
	clone.await(func() string { return clone.in("web", "sudo ls /sys/kernel/tracing/instances; echo none") }, `\Anone`)

	clone.write("src/spare/a", "one")
	clone.write("src/test.sh", "exit 7")
	clone.exits(7, "run", "-c", "sh test.sh")
	clone.destroyAll()
}

func TestLongEachCheckpointIsALayer(t *testing.T) {
	t.Parallel()
	if !inOwnLab(t) { // it goes by the pool's newest files
		return
	}
	const steps = 19 // more than a chain may be deep
	text := "machine \"web\" {\ncache = true\ndisk \"data\" { size = 1 }\n"
	step := func(i int) string {
		return fmt.Sprintf("provision \"shell\" { inline = \"head -c 8M /dev/urandom | tee /var/f%d >/dev/vdc; rm -f /var/f%d; sync; fstrim /\" }\n", i, i-2)
	}
	p := newProject(t, tester, "bookworm.qcow2", text+step(0)+step(1)+"}")
	t.Cleanup(func() { p.must("cache", "clear") })
	p.edit("/dev/vdc", "/dev/disk/by-id/virtio-data")
	p.edit("head -c 8M", "head -c 200M /dev/urandom >/var/large; head -c 8M")
	const sums = "sudo sh -c 'cat /var/f? /var/f?? /var/large 2>/dev/null; head -c 9M /dev/disk/by-id/virtio-data' | cksum"
	p.must("up")
	sizes := p.tool("sh", "-c", `cd "$0"; ls -tr *-warm-*-root.qcow2 | tail -n 2 | xargs du -m --apparent-size | cut -f1 | xargs`, tester.pool())
	has(t, sizes, `^2\d\d \d\d$`)
	for i := 2; i < steps; i++ {
		p.write("Devfile.hcl", strings.TrimSuffix(strings.TrimSpace(p.read("Devfile.hcl")), "}")+strings.Replace(step(i), "/dev/vdc", "/dev/disk/by-id/virtio-data", 1)+"}")
		equal(t, strings.Count(p.must("rebuild", "-f").String(), "provisioning:"), 1)
	}
	saved := p.in("web", sums)
	lacks(t, p.must("rebuild", "-f"), "provisioning:|note:")
	if depth := strings.Count(p.virsh("dumpxml", *p.status("web").ID), "<backingStore type"); depth > steps/2 {
		t.Errorf("its disks are built on %d files", depth)
	}
	p.in("web", quickBoots)
	p.must("reload")
	equal(t, p.in("web", sums), saved)
	p.destroyAll()
}

// Each history edits files and steps at random, and compares a machine from the cache with a fresh one of a copy.
func TestLongRandomHistoriesGiveTheSameMachineFromTheCache(t *testing.T) {
	t.Parallel()
	uses := []string{
		"cat N", "test -e N", "test -s N", "ls d", "echo made >N", "echo more >>N", "chmod 755 N", "rm N", "mv N /opt", "sed -i s/1/2/ N",
		"cp -r d /opt", "mkdir -p N.d && echo x >N.d/x", "cat link", "python3 -c 'import os; print(os.stat(\\\"N\\\").st_size)'", "chown -R daemon d",
	}
	const state = `sudo sh -c 'cat /log; find /project /opt -printf "%p %y %m\n" -type f -exec cat {} \; | sort'`
	restores := 0
	for seed := range uint64(2) {
		random := rand.New(rand.NewPCG(seed, 0))
		name := func() string { return []string{"a", "b", "d/a", "d/b"}[random.IntN(4)] }
		use := func() string {
			return "(" + strings.ReplaceAll(uses[random.IntN(len(uses))], "N", name()) + ") >>/log 2>&1 || echo no >>/log"
		}
		steps := []string{use(), use(), use(), use()}
		p := newProject(t, tester, "bookworm.qcow2", "")
		head := p.read("Devfile.hcl")
		t.Cleanup(func() { p.must("cache", "clear") })
		p.write("src/d/keep", "")
		p.write("src/"+name(), "1")
		p.tool("ln", "-s", name(), "src/link")
		for round := range 3 {
			p.write("Devfile.hcl", fmt.Sprintf("%smachine \"web\" {\ncache = true\nfolder \"/project\" {\nhost = \"src\"\ntype = %q\n}\n"+
				strings.Repeat("provision \"shell\" { inline = \"cd /project; %s; %s\" }\n", 2)+"}", head, []string{"two-way", "sync"}[seed%2], steps[0], steps[1], steps[2], steps[3]))
			fresh := newProject(t, tester, "", strings.Replace(p.read("Devfile.hcl"), "cache = true", "", 1))
			fresh.tool("cp", "-a", p.path("src"), "src")
			build := func(p *project) string {
				restores += strings.Count(p.must("up").String(), "restored checkpoint")
				defer p.must("destroy", "-f")
				return p.in("web", state) + p.tool("sh", "-c", `find src -printf "%p %y %m\n" -type f -exec cat {} \; | sort`)
			}
			equal(t, build(p), build(fresh))
			switch round * random.IntN(4) { // the first edit leaves the first step its checkpoint
			case 0:
				steps[2+random.IntN(2)] = use()
			case 1:
				check(t, os.RemoveAll(p.path("src/"+name())))
			default:
				p.write("src/"+name(), fmt.Sprint(random.IntN(30)))
			}
		}
	}
	if restores == 0 {
		t.Error("no machine was restored")
	}
}

func TestLongPlaybooksAreCachedByWhatTheyRead(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", "machine \"web\" {\ncache = true\nprovision \"ansible\" { playbook = \"ops/site.yml\" }\n}\n")
	t.Cleanup(func() { p.must("cache", "clear") })
	p.env = []string{"APP=one"}
	p.write("ops/site.yml", `- hosts: all
  gather_facts: false
  tasks:
    - include_vars: "{{ playbook_dir | dirname }}/vars.yml"
    - template: {src: result.j2, dest: result}
    - script: run.sh
`)
	p.write("vars.yml", "value: one")
	p.write("ops/result.j2", "{{ value }} {{ lookup('env', 'APP') }}")
	p.write("ops/run.sh", "#!/bin/sh\nsleep 4")
	lacks(t, p.must("up"), "note:")
	p.write("README", "")
	lacks(t, p.must("rebuild", "-f"), "provisioning:|note:")
	has(t, p.must("plan"), "No changes")
	p.write("vars.yml", "value: two")
	has(t, p.must("plan"), `up +run provisioner ansible \(vars.yml changed\)`)

	rebuild := p.command(binary, "rebuild", "-f")
	said := p.background(rebuild)
	p.await(said, `TASK \[script`)
	p.write("vars.yml", "value: three")
	check(t, rebuild.Wait())
	has(t, said(), "no checkpoint is saved from ansible on: vars.yml changed")
	p.must("up")
	equal(t, p.in("web", "cat result"), "three one")

	p.write("vars.yml", "value: one")
	p.env = []string{"APP=two"}
	has(t, p.must("rebuild", "-f"), `provisioning: ansible \(\$APP changed\)`)
	p.write("ops/site.yml", p.read("ops/site.yml")+"    - fetch: {src: result, dest: ../fetched, flat: true}\n")
	has(t, p.must("rebuild", "-f"), "it writes fetched on this computer")
	equal(t, p.read("fetched"), "one two")
	p.destroyAll()
}

func TestLongASensitiveValueIsInNoCheckpoint(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", `
variable "token" { sensitive = true }
machine "web" {
  cache = true
  provision "shell" { inline = "true" }
  provision "shell" {
    inline = "echo $TOKEN >/root/token"
    env    = { TOKEN = var.token }
  }
}`)
	t.Cleanup(func() { p.must("cache", "clear") })
	token := fmt.Sprint("made-up-", rand.Uint64())
	p.env = []string{"DEVBOX_VAR_token=" + token}
	has(t, p.must("up"), "checkpoint saved", "not cached: it is given a sensitive value")
	p.destroyAll()
	found, _ := exec.Command("grep", "-rlaF", token, tester.pool(), tester.devboxHome()).Output() // it fails if it finds none
	equal(t, string(found), "")
}
