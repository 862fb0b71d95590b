package provision

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"os/exec"
	"slices"
	"strings"

	"devbox/internal/devfile"
)

// A project's own inventory knows the machines by names and addresses of its own, at which they cannot be reached or
// verified. So for that run devbox writes an inventory that gives each of those hosts its machine's connection.

// Machines is all that a Devfile has for Ansible.
type Machines struct {
	Hosts  []InventoryHost
	Groups []*devfile.Group
	// Aliases holds the names and addresses of each machine, also of one that is not created.
	Aliases map[string][]string
}

// listedHosts maps an inventory's hosts to their own variables.
type listedHosts map[string]devfile.Vars

// listHosts asks Ansible. It returns nothing for an inventory that is wrong, which ansible-playbook then explains.
func (a *ansible) listHosts(ctx context.Context, p process, sources []string) (hosts listedHosts, setsConnection bool) {
	if len(sources) == 0 {
		return nil, false
	}
	arguments := []string{"--list", "--export"}
	for _, source := range sources {
		arguments = append(arguments, "--inventory="+source)
	}
	if a.vaultPasswordFile != "" {
		arguments = append(arguments, "--vault-password-file="+a.vaultPasswordFile)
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

// addressOf is where the inventory would have Ansible connect.
func (l listedHosts) addressOf(name string) string {
	var host, olderHost string
	_ = json.Unmarshal(l[name]["ansible_host"], &host)
	_ = json.Unmarshal(l[name]["ansible_ssh_host"], &olderHost)
	return cmp.Or(olderHost, host, name)
}

// namesIn returns the inventory's names for each machine that it lists. An address says more than a name does.
func (m Machines) namesIn(listed listedHosts) map[string][]string {
	machineAt := map[string]string{}
	for _, machine := range slices.Sorted(maps.Keys(m.Aliases)) {
		for _, alias := range m.Aliases[machine] {
			machineAt[strings.ToLower(alias)] = machine
		}
	}
	for machine := range m.Aliases {
		machineAt[strings.ToLower(machine)] = machine
	}
	delete(machineAt, "localhost")
	names := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(listed)) {
		if machine := cmp.Or(machineAt[strings.ToLower(listed.addressOf(name))], machineAt[strings.ToLower(name)]); machine != "" {
			names[machine] = append(names[machine], name)
		}
	}
	return names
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
