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

// ten needs 10 GiB of memory.
func (b *bench) ten() []row {
	three, ten := timings("devbox up, three machines"), timings("devbox up, ten machines")
	for range b.runs {
		b.raise(3, three)
		b.raise(10, ten)
	}
	return []row{
		{"Ten new machines with fixed addresses, until all answer", ten, "three machines", three, goal{}},
		{"The same, for each machine", ten.dividedBy(10), "three machines", three.dividedBy(3), timesFaster(1)},
	}
}

// raise times `up` of so many bare machines, until all answer.
func (b *bench) raise(machines int, s *series) {
	if project, err := b.usedDevbox(devboxCluster(machines)); b.ok("devbox's project", err) {
		b.time(s, inOrder(project.upPrepared, project.findAddresses(machines, devboxSubnet)))
		b.clear(project)
	}
}

// findAddresses is a step that runs a command in each machine, which must find the machine's fixed address.
func (t tool) findAddresses(machines int, subnet string) func() error {
	var steps []func() error
	for n := 1; n <= machines; n++ {
		steps = append(steps, t.step("ssh", fmt.Sprintf("node-%d", n), "-c", fmt.Sprintf("ip -4 -o address | grep -F %s.1%d/", subnet, n)))
	}
	return inOrder(steps...)
}
