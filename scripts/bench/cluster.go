package main

import "fmt"

const (
	devboxSubnet  = "10.77.1"
	vagrantSubnet = "10.77.2"

	vagrantCluster = `  (1..3).each do |n|
    config.vm.define("node-#{n}") { |node| node.vm.network "private_network", ip: "` + vagrantSubnet + `.1#{n}" }
  end`
)

func devboxCluster(machines int) string {
	return fmt.Sprintf(`network "lab" { cidr = "%s.0/24" }
machine "node" {
  count = %d
  nic "lab" { ip = "%[1]s.1${count.number}" }
}`, devboxSubnet, machines)
}

func (b *bench) cluster() []row {
	ours, theirs := timings("devbox up, three machines"), timings("vagrant up, three machines")
	for range b.runs {
		b.raiseOurs(3, ours)
		// A failure takes minutes, and has settled the row.
		if theirs.failed {
			continue
		}
		if project, err := b.vagrant(vagrantCluster); b.ok("Vagrant's project", err) {
			b.raise(project, 3, vagrantSubnet, theirs)
		}
	}
	return []row{{"Three new machines with fixed addresses, until all answer", ours, "Vagrant", theirs, timesFaster(30)}}
}

// ten needs 10 GiB of memory.
func (b *bench) ten() []row {
	three, ten := timings("devbox up, three machines"), timings("devbox up, ten machines")
	for range b.runs {
		b.raiseOurs(3, three)
		b.raiseOurs(10, ten)
	}
	return []row{
		{"Ten new machines with fixed addresses, until all answer", ten, "three machines", three, goal{}},
		{"The same, for each machine", ten.dividedBy(10), "three machines", three.dividedBy(3), timesFaster(1)},
	}
}

func (b *bench) raiseOurs(machines int, s *series) {
	if project, err := b.usedDevbox(devboxCluster(machines)); b.ok("devbox's project", err) {
		b.raise(project, machines, devboxSubnet, s)
	}
}

// raise times `up`, and a command in each machine that finds its address.
func (b *bench) raise(project tool, machines int, subnet string, s *series) {
	defer b.clear(project)
	steps := []func() error{project.upPrepared}
	for n := 1; n <= machines; n++ {
		steps = append(steps, project.step("ssh", fmt.Sprintf("node-%d", n), "-c", fmt.Sprintf("ip -4 -o address | grep -F %s.1%d/", subnet, n)))
	}
	b.time(s, inOrder(steps...))
}
