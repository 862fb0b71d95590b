package main

import "time"

// quickRepeats is how often each round repeats a command that changes nothing.
const quickRepeats = 3

// life is one tool's timings, from a new machine to its end.
type life struct{ up, ssh, status, validate, restore, destroy *series }

func newLife(tool string) life {
	of := func(step string) *series { return timings(tool + " " + step) }
	return life{of("up"), of("ssh"), of("status"), of("validate"), of("snapshot restore"), of("destroy")}
}

// live is one round. Its one boot serves every step.
func (b *bench) live(project tool, l life) {
	command := project.step("ssh", "-c", "true")
	if !b.time(l.up, inOrder(project.upPrepared, command)) {
		b.clear(project)
		return
	}
	for range quickRepeats {
		b.time(l.ssh, command)
		b.time(l.status, project.step("status"))
		b.time(l.validate, project.step("validate"))
	}
	if err := project.run("snapshot", "save", "saved"); err != nil {
		b.record(l.restore, 0, err)
	} else {
		afterRestore := command
		if project.program == "vagrant" { // its restore can return before a login works
			afterRestore = func() error { return b.retry(time.Minute, 0, command) }
		}
		b.time(l.restore, inOrder(project.step("snapshot", "restore", "saved"), afterRestore))
		// So that destroy is timed on a plain machine.
		b.ok("snapshot delete", project.run("snapshot", "delete", "saved"))
	}
	b.time(l.destroy, project.destroy)
}

// machine lets the tools take turns, so that a drift in the host's speed touches both.
func (b *bench) machine() []row {
	ours, theirs := newLife("devbox"), newLife("vagrant")
	throwAway := timings("devbox run")
	for range b.runs {
		if project, err := b.usedDevbox(oneMachine); b.ok("devbox's project", err) {
			b.time(throwAway, func() error { return project.runPrepared("run", "--", "true") })
			b.live(project, ours)
		}
		if project, err := b.vagrant(""); b.ok("Vagrant's project", err) {
			b.live(project, theirs)
		}
	}
	b.vagrantsMachine = theirs.up
	rows := []row{
		{"New machine, box used before, until a command has run", ours.up, "Vagrant", theirs.up, timesFaster(40)},
		{"`run -- true`, box used before, start to exit", throwAway, "Vagrant's `up`, `ssh` and `destroy`", sum(theirs.up, theirs.destroy), timesFaster(25)},
		{"`ssh -c true`, repeated", ours.ssh, "Vagrant", theirs.ssh, timesFaster(15)},
		{"`status`", ours.status, "Vagrant", theirs.status, timesFaster(30)},
		{"`validate`", ours.validate, "Vagrant", theirs.validate, timesFaster(30)},
		{"`destroy`", ours.destroy, "Vagrant", theirs.destroy, timesFaster(3)},
		{"Snapshot restore, until a command has run", ours.restore, "Vagrant", theirs.restore, timesFaster(5)},
	}
	if b.firstUse != nil {
		rows = append(rows, row{firstUseStep, b.firstUse, "Vagrant", theirs.up, goal{}})
	}
	return rows
}
