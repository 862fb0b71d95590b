package provision

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/lazy"
)

// A project's own inventory knows the machines by names and addresses of its own, at which they cannot be reached or
// verified. So for that run devbox writes an inventory that gives each of those hosts its machine's connection.

// Machines is all that a Devfile has for Ansible.
type Machines struct {
	Hosts  []InventoryHost
	Groups []*devfile.Group
	// Aliases holds the names and addresses of each machine, also of one that is not created.
	Aliases map[string][]string
	// SSHPorts names the machine that each port of this computer led to under Vagrant.
	SSHPorts map[int]string
}

// listedHosts maps an inventory's hosts to their own variables.
type listedHosts map[string]devfile.Vars

// listHosts asks Ansible. It returns nothing for an inventory that is wrong, which ansible-playbook then explains.
func listHosts(ctx context.Context, p process, sources []string, vaultPasswordFile string) (hosts listedHosts, setsConnection bool) {
	if len(sources) == 0 {
		return nil, false
	}
	arguments := []string{"--list", "--export"}
	for _, source := range sources {
		arguments = append(arguments, "--inventory="+source)
	}
	if vaultPasswordFile != "" {
		arguments = append(arguments, "--vault-password-file="+vaultPasswordFile)
	}
	// The second time without host_vars, which may need a vault's password.
	for _, more := range [][]string{nil, {"ANSIBLE_VARS_ENABLED=,"}} {
		command := exec.CommandContext(ctx, "ansible-inventory", arguments...)
		command.Dir, command.Env = p.dir, slices.Concat(p.env, more, []string{"ANSIBLE_ASK_VAULT_PASS=false"})
		text, err := command.Output()
		var groups map[string]struct {
			Hosts    []string
			Hostvars listedHosts
		}
		if err != nil || json.Unmarshal(text, &groups) != nil {
			continue
		}
		hosts = listedHosts{}
		for _, group := range groups {
			for _, name := range group.Hosts {
				hosts[name] = groups["_meta"].Hostvars[name]
			}
		}
		return hosts, bytes.Contains(text, []byte(`"ansible_connection"`))
	}
	return nil, false
}

// text returns the first of a host's variables that is set.
func (l listedHosts) text(host string, variables ...string) string {
	for _, variable := range variables {
		if text := string(l[host][variable]); text != "" {
			_ = json.Unmarshal(l[host][variable], &text) // a number stays as it is
			return text
		}
	}
	return ""
}

// addressOf is where the inventory would have Ansible connect.
func (l listedHosts) addressOf(name string) string {
	return cmp.Or(l.text(name, "ansible_ssh_host", "ansible_host"), name)
}

// namesIn returns the inventory's names for each machine that it lists.
func (m Machines) namesIn(listed listedHosts) map[string][]string {
	names := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(listed)) {
		port, _ := strconv.Atoi(listed.text(name, "ansible_ssh_port", "ansible_port"))
		key := listed.text(name, "ansible_ssh_private_key_file", "ansible_private_key_file")
		if machine := m.machineAt(destination{name, listed.addressOf(name), port, key}); machine != "" {
			names[machine] = append(names[machine], name)
		}
	}
	return names
}

// destination is a host as an inventory or a command line has it.
type destination struct {
	name, address string
	port          int
	keys          string // the paths of its private keys
}

var (
	thisComputer = lazy.Regexp(`^(localhost|127\.0\.0\.1|::1)$`)
	vagrantsKey  = lazy.Regexp(`\.vagrant/machines/([^/]+)/`)
)

// machineAt returns the machine that a destination means, or "". An address says more than a name does.
func (m Machines) machineAt(d destination) string {
	if !thisComputer().MatchString(d.address) {
		return cmp.Or(m.named(d.address), m.named(d.name))
	}
	if key := vagrantsKey().FindStringSubmatch(d.keys); key != nil && d.port != 0 && d.port != 22 {
		return cmp.Or(m.named(key[1]), m.named(d.name), m.SSHPorts[d.port])
	}
	return cmp.Or(m.named(d.name), m.SSHPorts[d.port])
}

func (m Machines) named(name string) (found string) {
	isName := func(other string) bool { return strings.EqualFold(other, name) && name != "localhost" }
	for _, machine := range slices.Sorted(maps.Keys(m.Aliases)) {
		if isName(machine) {
			return machine
		}
		if slices.ContainsFunc(m.Aliases[machine], isName) {
			found = machine
		}
	}
	return found
}

// adapted is the machines as a project's own inventory knows them.
type adapted struct {
	inventory []byte
	// names has the hosts that each machine is, and absent those whose machines are not created.
	names  map[string][]string
	absent []string
}

// adapt makes an inventory to follow the project's own. Each machine that is listed there appears only under that name.
func (m Machines) adapt(listed listedHosts, forceSSH bool) (adapted, error) {
	theirs := m.namesIn(listed)
	result := adapted{names: map[string][]string{}}
	var hosts []InventoryHost
	var groups []*devfile.Group
	for _, machine := range m.Hosts {
		names := theirs[machine.Name]
		delete(theirs, machine.Name)
		if _, taken := listed[machine.Name]; len(names) == 0 && !taken {
			names = []string{machine.Name}
		}
		result.names[machine.Name] = names
		for _, name := range names {
			host := machine
			host.Name, host.forceSSH = name, forceSSH
			host.keepAddress = listed.addressOf(name) != machine.Name
			host.Vars = maps.Clone(machine.Vars)
			maps.DeleteFunc(host.Vars, func(variable string, _ json.RawMessage) bool { return listed[name][variable] != nil })
			hosts = append(hosts, host)
		}
		// A play may still name the machine.
		_, taken := listed[machine.Name]
		isGroup := slices.ContainsFunc(m.Groups, func(g *devfile.Group) bool { return g.Name == machine.Name })
		if !slices.Contains(names, machine.Name) && !taken && !isGroup {
			groups = append(groups, &devfile.Group{Name: machine.Name, Machines: names})
		}
	}
	for _, g := range m.Groups {
		renamed := *g
		renamed.Machines = result.hostsOf(g.Machines)
		groups = append(groups, &renamed)
	}
	for _, machine := range slices.Sorted(maps.Keys(theirs)) {
		result.absent = append(result.absent, theirs[machine]...)
	}
	var err error
	result.inventory, err = Inventory(hosts, groups)
	return result, err
}

func (a adapted) hostsOf(machines []string) (hosts []string) {
	for _, machine := range machines {
		if names, known := a.names[machine]; known {
			hosts = append(hosts, names...)
		} else {
			hosts = append(hosts, machine)
		}
	}
	return hosts
}
