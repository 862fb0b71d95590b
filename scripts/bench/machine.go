package main

import "fmt"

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
		b.time(l.restore, inOrder(project.step("snapshot", "restore", "saved"), command))
		// So that destroy is timed on a plain machine.
		b.ok("snapshot delete", project.run("snapshot", "delete", "saved"))
	}
	b.time(l.destroy, project.destroy)
}

// machine lets the tools take turns, so that a drift in the host's speed touches both.
func (b *bench) machine() []row {
	ours, theirs := newLife("devbox"), newLife("vagrant")
	for range b.runs {
		if project, err := b.usedDevbox(oneMachine); b.ok("devbox's project", err) {
			b.live(project, ours)
		}
		if project, err := b.vagrant(""); b.ok("Vagrant's project", err) {
			b.live(project, theirs)
		}
	}
	rows := []row{
		{"New machine, box used before, until a command has run", ours.up, "Vagrant", theirs.up, timesFaster(12)},
		{"`ssh -c true`, repeated", ours.ssh, "Vagrant", theirs.ssh, timesFaster(10)},
		{"`status`", ours.status, "Vagrant", theirs.status, timesFaster(30)},
		{"`validate`", ours.validate, "Vagrant", theirs.validate, timesFaster(30)},
		{"`destroy`", ours.destroy, "Vagrant", theirs.destroy, timesFaster(3)},
		{"Snapshot restore, until a command has run", ours.restore, "Vagrant", theirs.restore, timesFaster(2)},
	}
	if b.firstUse != nil {
		rows = append(rows, row{firstUseStep, b.firstUse, "Vagrant", theirs.up, goal{}})
	}
	return rows
}

const (
	devboxSubnet  = "10.77.1"
	vagrantSubnet = "10.77.2"

	devboxCluster = `network "lab" { cidr = "` + devboxSubnet + `.0/24" }
machine "node" {
  count = 3
  nic "lab" { ip = "` + devboxSubnet + `.1${count.number}" }
}`
	vagrantCluster = `  (1..3).each do |n|
    config.vm.define("node-#{n}") { |node| node.vm.network "private_network", ip: "` + vagrantSubnet + `.1#{n}" }
  end`
)

func (b *bench) cluster() []row {
	ours, theirs := timings("devbox up, three machines"), timings("vagrant up, three machines")
	for range b.runs {
		if project, err := b.usedDevbox(devboxCluster); b.ok("devbox's project", err) {
			b.raise(project, devboxSubnet, ours)
		}
		// A failure takes minutes, and has settled the row.
		if theirs.failed {
			continue
		}
		if project, err := b.vagrant(vagrantCluster); b.ok("Vagrant's project", err) {
			b.raise(project, vagrantSubnet, theirs)
		}
	}
	return []row{{"Three new machines with fixed addresses, until all answer", ours, "Vagrant", theirs, timesFaster(8)}}
}

// raise times `up`, and a command in each machine that finds its address.
func (b *bench) raise(project tool, subnet string, s *series) {
	defer b.clear(project)
	steps := []func() error{project.upPrepared}
	for n := 1; n <= 3; n++ {
		steps = append(steps, project.step("ssh", fmt.Sprintf("node-%d", n), "-c", fmt.Sprintf("ip -4 -o address | grep -F %s.1%d/", subnet, n)))
	}
	b.time(s, inOrder(steps...))
}
