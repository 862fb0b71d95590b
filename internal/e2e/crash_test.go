//go:build guests

package e2e

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
)

// killAt runs devbox, and kills it just after its nth change has reached libvirt. It reports false if there were fewer.
func (p *project) killAt(n int32, args ...string) bool {
	p.t.Helper()
	r := newRelay(p)
	cmd, started := r.command(p, args...), make(chan struct{})
	var count atomic.Int32
	r.onChange = func() {
		if <-started; count.Add(1) == n {
			_ = cmd.Process.Kill()
		}
	}
	output := p.background(cmd)
	close(started)
	if err := cmd.Wait(); err != nil && count.Load() < n {
		p.t.Fatalf("devbox %s: %v\n%s", strings.Join(args, " "), err, output())
	}
	return count.Load() >= n
}

// atEveryStep kills a command at each of its steps in turn. Before sets the scene, and after looks at it.
func (p *project) atEveryStep(before, after func(), args ...string) {
	p.t.Helper()
	step := int32(1)
	for ; ; step++ {
		if before(); !p.killAt(step, args...) {
			break
		}
		p.t.Logf("%s: killed at step %d", args, step)
		after()
	}
	if step == 1 {
		p.t.Fatalf("%s changed nothing", args)
	}
}

func nothing() {}

func TestLongKillWarmUp(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", `machine "web" {}`)
	p.must("up")
	p.atEveryStep(p.destroyAll, func() {
		has(t, p.must("up"), "ready|already running")
		equal(t, p.in("web", "hostname"), "web")
	}, "up")
	p.destroyAll()
}

func TestLongKillWhileMemoryIsSavedOrRestored(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", `machine "web" {}`)
	p.must("up")
	p.in("web", "echo kept > data")
	intact := func(again ...string) func() {
		return func() {
			p.must(again...)
			p.must("up")
			equal(t, p.in("web", "cat data"), "kept")
		}
	}
	p.atEveryStep(nothing, intact("snapshot", "save", "-f", "s"), "snapshot", "save", "-f", "s")
	p.atEveryStep(func() { p.in("web", "rm data") }, intact("snapshot", "restore", "s"), "snapshot", "restore", "s")
	p.atEveryStep(func() { p.must("resume") }, intact("suspend"), "suspend")
	p.atEveryStep(func() { p.must("suspend") }, intact("resume"), "resume")
	p.checkClock("web")
	p.destroyAll()
}

// With SSH disabled a machine is ready once started, so every step of a full boot's commands can be tried quickly.
func TestLongKillColdCommands(t *testing.T) {
	p := blankProject(t, tester, `disk "data" { size = 1 }`)
	up := func() {
		p.must("up")
		equal(t, p.status("web").State, "running")
	}
	up()
	p.atEveryStep(p.destroyAll, up, "up")
	p.atEveryStep(p.destroyAll, p.destroyAll, "up")
	p.atEveryStep(up, p.destroyAll, "destroy", "-f")
	p.atEveryStep(up, func() { p.must("rebuild", "-f") }, "rebuild", "-f")
	p.atEveryStep(up, func() {
		p.must("halt", "-f")
		equal(t, p.status("web").State, "stopped")
	}, "halt", "-f")

	id, size := *p.status("web").ID, 1
	p.atEveryStep(func() {
		p.must("halt", "-f")
		p.edit(fmt.Sprint("size = ", size), fmt.Sprint("size = ", size+1))
		size++
	}, func() {
		p.must("halt", "-f") // this guest has no system to ask
		p.must("reload")
		has(t, p.must("plan"), "No changes")
		equal(t, *p.status("web").ID, id)
	}, "reload")
	p.destroyAll()
}

// The steps here are those that come before a boot. The soak test kills at later moments too.
func TestLongKillBeforeALongBoot(t *testing.T) {
	t.Parallel()
	const templateSteps, packageSteps = 9, 8
	// A box that nobody else uses, in a home of its own: its upload and its template are steps too.
	p := newProject(t, tester, "bookworm.qcow2", `machine "web" { box = "./blank.img" }`)
	p.blankDisk()
	home := p.tempDir()
	p.env = []string{"DEVBOX_HOME=" + home}
	for step := int32(1); step <= templateSteps; step++ {
		equal(t, p.killAt(step, "up"), true)
		p.destroyAll()
		p.must("box", "prune", "-f")
		installation := p.tool("sed", "-n", `s/.*"id": "\(.*\)"/\1/p`, home+"/installation.json")
		lacks(t, p.virsh("vol-list", "devbox"), installation)
	}

	p = newProject(t, tester, "bookworm.qcow2", `machine "web" {}`)
	p.must("up")
	p.in("web", "echo kept > /dev/shm/data")
	for step := int32(1); step <= packageSteps; step++ {
		equal(t, p.killAt(step, "package", "web", "never"), true)
	}
	p.must("up")
	equal(t, p.in("web", "cat /dev/shm/data"), "kept")
	p.destroyAll()
}

// killDuring kills devbox while a call of it is on its way to libvirt. Deliver lets the call arrive.
func (p *project) killDuring(call string, args ...string) (deliver func()) {
	p.t.Helper()
	r, held, release := newRelay(p), make(chan struct{}, 1), make(chan struct{})
	r.beforeChange = func(made string) {
		if made == call {
			held <- struct{}{}
			<-release
		}
	}
	cmd := r.command(p, args...)
	p.background(cmd)
	eventually(p.t, call, func() bool { return len(held) > 0 })
	check(p.t, cmd.Process.Kill())
	return func() { close(release) }
}

// A busy libvirt may carry out a killed command's call only when the next command is well under way.
func TestCallsThatOutliveTheirCommand(t *testing.T) {
	waitsFor := func(p *project, deliver func(), args ...string) {
		t.Helper()
		next := p.command(binary, args...)
		said := p.background(next)
		eventually(t, "the wait", func() bool { return strings.Contains(said(), "waiting for libvirt to finish earlier work") })
		deliver()
		check(t, next.Wait())
	}
	p := blankProject(t, tester, "")
	waitsFor(p, p.killDuring("domain define", "up"), "destroy", "-f")
	equal(t, p.leftovers(), "")

	// The domain of a reload exists already, so its being there proves nothing.
	p.must("up")
	p.must("halt", "-f")
	waitsFor(p, p.killDuring("domain define", "reload"), "destroy", "-f")
	equal(t, p.leftovers(), "")

	p.must("up")
	p.must("halt", "-f")
	p.must("snapshot", "save", "s")
	p.virsh("undefine", "--snapshots-metadata", *p.status("web").ID)
	waitsFor(p, p.killDuring("domain define", "up"), "up")
	p.must("snapshot", "restore", "s")
	p.destroyAll()

	if tester.session() { // it defines no networks
		return
	}
	p.edit("ssh { enabled = false }", "warm_start = false\nnic \"lab\" {}")
	p.write("Devfile.local.hcl", `network "lab" {}`)
	waitsFor(p, p.killDuring("network define", "up"), "destroy", "-f")
	equal(t, p.leftovers(), "")
}

func TestFrozenDaemon(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", `machine "web" {}`)
	p.must("up")
	r := newRelay(p)
	r.frozen = make(chan struct{}, 9)
	halt := r.command(p, "halt")
	p.background(halt)
	<-r.frozen

	// While that command holds the machine, status does not wait, and another command says whom it waits for.
	equal(t, p.status("web").State, "running")
	waiting := p.command(binary, "up")
	said := p.background(waiting)
	eventually(t, "the lock's holder", func() bool { return strings.Contains(said(), "waiting for another devbox command, process") })
	has(t, p.finish(r.command(p, "status")), `web +unknown`)

	check(t, halt.Process.Signal(os.Interrupt))
	_ = halt.Wait()
	equal(t, halt.ProcessState.ExitCode(), 130)
	check(t, waiting.Wait())
	p.destroyAll()
}
