//go:build guests

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"devbox/internal/ops"
)

// plainSSH runs shell text in a machine as an editor would, with no devbox command around it.
func (p *project) plainSSH(name, text string) string {
	p.t.Helper()
	config := filepath.Join(filepath.Dir(p.dir), "ssh_config")
	check(p.t, os.WriteFile(config, []byte(p.must("ssh-config").stdout), 0o644))
	return p.tool("ssh", "-F", config, name, text)
}

// companions returns the ids of the project's background processes.
func (p *project) companions() []string {
	return strings.Fields(p.finish(p.command("pgrep", "-f", "devbox companion "+p.id())).stdout)
}

// behindTheBack kills the companion, and runs shell text in web's /project. Nothing is synced until the next command.
func (p *project) behindTheBack(text string) string {
	p.t.Helper()
	if ids := p.companions(); len(ids) > 0 {
		p.tool("kill", append([]string{"-KILL"}, ids...)...)
	}
	return p.plainSSH("web", "cd /project || exit; "+text)
}

// rescued returns the content of the project's files in the trash.
func (p *project) rescued() string {
	return p.finish(p.command("find", filepath.Join(p.user.devboxHome(), "rescued"), "-type", "f", "-exec", "cat", "{}", "+")).stdout
}

// wantLive requires that files go both ways between /project and a host folder, with no command running.
func (p *project) wantLive(name, host string) {
	p.t.Helper()
	p.await(func() string { return p.must("status", name).stdout }, `/project +live$`)
	p.write(host+"/ping", "from the host")
	p.plainSSH(name, "cd /project; n=0; until [ -s ping ] || [ $((n += 1)) = 600 ]; do sleep 0.1; done; mv ping pong")
	eventually(p.t, "the guest's file", func() bool {
		text, _ := os.ReadFile(p.path(host + "/pong"))
		return string(text) == "from the host"
	})
	check(p.t, os.Remove(p.path(host+"/pong")))
}

// wantAutoPort starts an HTTP server on the guest's port 4700, and requires that it answers on this computer.
func (p *project) wantAutoPort(name, server string) {
	p.t.Helper()
	p.in(name, "setsid "+server+" </dev/null >/dev/null 2>&1 &")
	p.await(func() string {
		ports := p.status(name).Ports
		at := slices.IndexFunc(ports, func(port ops.PortStatus) bool { return port.Name == "auto" && port.Guest == 4700 })
		if at < 0 {
			return "no port yet"
		}
		return p.finish(p.command("curl", "-si", fmt.Sprint("http://127.0.0.1:", ports[at].Host))).stdout
	}, "^HTTP/")
}

const liveMachine = `
machine "web" {
  auto_ports = true
  folder "/project" {
    host = "src"
    type = "two-way"
    # exclude
  }
  # more
}
`

// The faults share one guest. Each leaves the folder in sync.
func TestLiveFolder(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", liveMachine)
	for i := range 30 {
		p.write(fmt.Sprint("src/lib/", i), "library")
	}
	p.write(".gitconfig", "[user]\nname = Test User\nemail = test@example.test\n")
	p.env = []string{"GIT_CONFIG_GLOBAL=" + p.path(".gitconfig")}
	p.tool("sh", "-ec", "cd src; git init -qb main; git add .; git commit -qm first")
	has(t, p.tool("sh", "-c", "devbox up 2>&1 3>&1 | cat"), "web +ready")
	p.must("cp", "/usr/bin/git", "web:")
	p.in("web", "sudo install git /usr/bin/git; sudo install -D git /usr/lib/git-core/git")
	for _, fault := range []struct {
		name string
		try  func(*project)
	}{
		{"live", tryLive}, {"guest rm", tryGuestRemoval}, {"exclude dropped", tryDroppedExclude}, {"mount inside", tryMountInside},
		{"file bound elsewhere", tryBoundFile}, {"open database", tryOpenDatabase}, {"save during a sync", trySaveDuringSync},
		{"git", tryGit}, {"script on the host", tryScriptOnHost}, {"owners", tryOwners}, {"few sessions", tryFewSessions},
		{"run", tryRunOut}, {"restore", tryUnsyncedRestore}, {"block renamed", tryRenamedBlock},
	} {
		passed := t.Run(fault.name, func(t *testing.T) {
			inner := *p
			inner.t = t
			fault.try(&inner)
			inner.must("sync")
		})
		if !passed {
			return
		}
	}
	p.destroyAll()
	equal(t, len(p.companions()), 0)
}

func tryLive(p *project) {
	p.wantLive("web", "src")
	p.wantAutoPort("web", "python3 -m http.server --bind 127.0.0.1 4700")
	equal(p.t, p.must("ssh", "--env", "A=it's $HOME", "-c", `echo "$A"; ls -A | grep -c environment || :`).stdout, "it's $HOME\n0\n")
	p.behindTheBack("echo guest >both")
	p.write("src/both", "host")
	has(p.t, p.must("status"), "/project +not live")
	has(p.t, p.must("ssh", "-c", "true"), "conflict in /project: both")
	equal(p.t, p.must("ssh", "-c", "true").stderr, "")
	has(p.t, p.must("status"), `/project +live\n +conflict: both`)
	p.exits(1, "sync")
	p.must("cp", "web:/project/both", "src")
}

func tryGuestRemoval(p *project) {
	p.write("src/thesis/1", "chapter one")
	p.in("web", "rm -r /project/thesis")
	lacks(p.t, p.tool("ls", "src"), "thesis")
	has(p.t, p.rescued(), "chapter one")
}

func tryDroppedExclude(p *project) {
	p.write("src/data/rows", "rows")
	p.must("sync")
	p.edit("# exclude", `exclude = ["data"]`)
	p.in("web", "rm -r /project/data")
	p.edit(`exclude = ["data"]`, "")
	equal(p.t, p.in("web", "cat /project/data/rows")+p.read("src/data/rows"), "rowsrows")
}

func tryMountInside(p *project) {
	p.write("src/node_modules/patched", "by hand")
	p.in("web", "mkdir modules; sudo mount --bind modules /project/node_modules; touch modules/own")
	p.must("sync")
	p.in("web", "sudo umount /project/node_modules")
	equal(p.t, p.tool("ls", "src/node_modules"), "patched")
}

func tryBoundFile(p *project) {
	p.write("src/app.conf", "one")
	p.in("web", "touch app.conf; sudo mount --bind /project/app.conf app.conf")
	p.write("src/app.conf", "two")
	equal(p.t, p.in("web", "cat app.conf; sudo umount app.conf"), "two")
}

// database commits 50 rows, waits for the file "go", and commits 50 more.
const database = `
import os, sqlite3, time
db = sqlite3.connect("/project/app.db", isolation_level=None)
db.executescript("pragma journal_mode=wal; create table t(n)")
for phase in "half", "all":
    db.executemany("insert into t values(1)", [()] * 50)
    if phase == "all": db.close()
    open(phase, "w").close()
    while not os.path.exists("go"): time.sleep(.1)
`

func tryOpenDatabase(p *project) {
	const count = `import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); print(*db.execute("select count(*) from t").fetchone()); db.close()`
	p.write("src/app.py", database)
	p.in("web", "setsid python3 /project/app.py </dev/null >/dev/null 2>&1 & until [ -e half ]; do sleep .2; done")
	equal(p.t, p.tool("python3", "-c", count, "src/app.db"), "50")
	has(p.t, p.exits(1, "sync"), "open for writing")
	p.in("web", "touch go; until [ -e all ]; do sleep .2; done")
	equal(p.t, p.in("web", "python3 -c '"+count+"' /project/app.db"), "100")
	p.must("cp", "web:/project/app.db", "src")
}

func trySaveDuringSync(p *project) {
	writeAll := func(text string) {
		for i := range 600 {
			check(p.t, os.WriteFile(p.path(fmt.Sprintf("src/many/%03d", i)), []byte(text), 0o644))
		}
	}
	p.write("src/many/000", "")
	writeAll("1")
	p.must("sync")
	p.behindTheBack(`setsid sh -c 'until read x <many/000; [ "$x" = 2 ]; do :; done; echo saved >many/599' </dev/null >/dev/null 2>&1 &`)
	writeAll("2")
	p.finish(p.command(binary, "sync"))
	equal(p.t, p.in("web", "cat /project/many/599"), "saved")
	p.tool("rm", "-r", "src/many")
	p.must("sync", "-f")
}

func tryGit(p *project) {
	const state = "git status -sb; git log --all --format='%an %s'; git stash list"
	git := func(text string) string { return p.tool("sh", "-ec", "cd src; "+text) }
	p.write("src/lib/0", "a day of work")
	p.in("web", "cd /project; git stash -q; git checkout -qb topic; git add .; git commit -qm guest; git rebase -q main")
	equal(p.t, git(state), p.in("web", "cd /project; "+state))
	has(p.t, git(state+"; git stash show -p"), "^## topic$", "^Test User guest$", "a day of work")

	p.behindTheBack("git commit -q --allow-empty -m theirs")
	git("git commit -q --allow-empty -m ours")
	has(p.t, p.must("sync"), "refs/devbox/web/topic-")
	equal(p.t, git(state), p.in("web", "cd /project; "+state))
	equal(p.t, git("git log -1 --format=%s; git log -1 --format=%s --glob=refs/devbox"), "ours\ntheirs")
}

func tryScriptOnHost(p *project) {
	const step = `provision "local" { script = "src/note.sh" }`
	p.write("src/note.sh", "true")
	p.tool("sh", "-ec", "cd src; git config core.hooksPath .githooks; mkdir .githooks")
	p.edit("# more", step)
	p.must("up")
	p.plainSSH("web", "cd /project; echo touch ran | tee note.sh .githooks/pre-commit")
	has(p.t, p.exits(1, "up"), "a guest has changed src/note.sh", "--accept-guest-changes")
	lacks(p.t, p.tool("ls", ".", "src/.githooks"), "ran|pre-commit")
	p.must("up", "--accept-guest-changes")
	p.read("ran")
	p.in("web", "rm /project/.githooks/pre-commit")
	p.edit(step, "# more")
}

func tryOwners(p *project) {
	p.write("site/index.php", "one")
	p.edit("# more", `
  folder "/root/src" {
    host   = "made"
    create = true
    owner  = "late"
  }
  folder "/var/www/html" {
    host = "site"
    type = "two-way"
  }
  provision "shell" { inline = "useradd late; chown -R www-data: /var/www/html" }
  # more`)
	p.must("up")
	p.write("site/index.php", "two")
	p.write("made/file", "")
	p.must("up")
	equal(p.t, p.in("web", "cat /var/www/html/index.php; sudo stat -c ' %U:%G' /var/www/html/index.php /root/src /root/src/file | xargs"),
		"twowww-data:www-data late:late late:late")
}

func tryFewSessions(p *project) {
	p.behindTheBack("echo MaxSessions 1 | sudo tee /etc/ssh/sshd_config.d/00-few.conf; sudo systemctl reload ssh")
	watch := p.command(binary, "watch")
	said := p.background(watch)
	p.await(said, "(?s)(watching /.*){3}")
	p.wantLive("web", "src")
	p.plainSSH("web", "sudo rm /etc/ssh/sshd_config.d/00-few.conf; sudo systemctl reload ssh")
	check(p.t, watch.Process.Signal(os.Interrupt))
	_ = watch.Wait()
	p.wantLive("web", "src")
}

func tryRunOut(p *project) {
	q := newProject(p.t, p.user, "bookworm.qcow2", "machine \"web\" {\n folder \"/project\" {\n host = \".\"\n type = \"mount\"\n }\n}\n")
	q.write("out/main.c", "old")
	run := q.command(binary, "run", "--out", "out", "-c", "echo started; read go; echo new | tee out/made elsewhere")
	input, err := run.StdinPipe()
	check(p.t, err)
	q.await(q.background(run), "^started")
	q.write("out/main.c", "edited")
	check(p.t, input.Close())
	check(p.t, run.Wait())
	equal(p.t, q.read("out/main.c")+" "+q.read("out/made")+q.tool("ls"), "edited new\nDevfile.hcl\nout")
}

func tryUnsyncedRestore(p *project) {
	p.must("snapshot", "save", "clean")
	p.behindTheBack("echo unsynced >notes")
	p.must("snapshot", "restore", "clean")
	equal(p.t, p.read("src/notes"), "unsynced\n")
	p.wantLive("web", "src")
}

func tryRenamedBlock(p *project) {
	p.behindTheBack("echo draft >draft")
	p.edit(`"/project"`, `"/app"`)
	p.must("rebuild", "-f")
	equal(p.t, p.in("web", "cat /app/draft"), "draft")
}

func TestLongOnlyDiscardGivesUpAnUnreachableGuest(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", liveMachine)
	p.write("src/file", "")
	p.must("up")
	p.behindTheBack("echo work >work; " + quickBoots)
	p.finish(p.command("ssh", "-F", "../ssh_config", "web", "sudo systemctl stop ssh; sudo pkill sshd"))
	has(t, p.exits(1, "rebuild", "-f"), "cannot be saved", "--discard")
	p.must("halt", "-f")
	has(t, p.must("rebuild", "-f"), "runs once more")
	equal(t, p.read("src/work"), "work\n")
	p.behindTheBack("true")
	p.finish(p.command("ssh", "-F", "../ssh_config", "web", "sudo systemctl stop ssh; sudo pkill sshd"))
	has(t, p.must("destroy", "-f", "--discard"), "discarded")
}

// hardening takes away Python, makes uutils the usual tools, and removes the agent so that it is installed under those terms.
const hardening = `
  cache = true
  provision "file" {
    source      = "/usr/bin/coreutils"
    destination = "/usr/local/bin/coreutils"
  }
  provision "file" {
    source      = "/usr/bin/busybox"
    destination = "/usr/local/bin/httpd"
  }
  provision "shell" {
    inline = <<-EOT
      chmod 755 /usr/local/bin/*
      rm -r /usr/bin/python3* /usr/local/lib/devbox
      for dir in /tmp /var/tmp /dev/shm; do mount --bind $dir $dir; mount -o remount,bind,noexec $dir; done
      for tool in cat chmod mkdir mv rm stat sync uname wc; do ln -s coreutils /usr/local/bin/$tool; done
      echo made >/project/by-a-step
    EOT
  }
`

func TestLongTheAgentNeedsNothingOfAGuest(t *testing.T) {
	t.Parallel()
	p := defaultProject(t, tester, "selinux.qcow2", strings.Replace(liveMachine, "# more", hardening, 1))
	p.write("src/\xff not text", "")
	has(t, p.must("up"), "checkpoint saved")
	check(t, os.Remove(p.path("src/by-a-step")))
	again := p.must("rebuild", "-f")
	has(t, again, "restored checkpoint")
	lacks(t, again, "note:|boots")
	equal(t, p.read("src/by-a-step"), "made\n")
	equal(t, p.in("web", "cat /sys/fs/selinux/enforce; command -v python3; readlink $(command -v stat); ls /project | wc -l"), "1coreutils\n2")
	p.checkClock("web")
	p.wantLive("web", "src")
	p.wantAutoPort("web", "httpd -f -p 127.0.0.1:4700")
	p.destroyAll()
}

func TestLongFoldersWithoutSudo(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", liveMachine)
	p.write("src/file", "")
	p.must("up")
	p.behindTheBack("echo work >work; sudo rm -r /usr/local/lib/devbox /etc/sudoers.d")
	p.must("sync")
	equal(t, p.read("src/work"), "work\n")
	p.wantLive("web", "src")
}
