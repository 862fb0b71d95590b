package provision

import (
	"context"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/guest"
	"devbox/internal/ui"
)

// ByHand makes the programs that a user runs in a project reach its machines, by whatever names and addresses the
// project has for them.
type ByHand struct {
	Machines Machines
	// Dir is where the program runs. Scratch is a private folder that lasts as long as it does.
	Dir, Scratch string
	Task         *ui.Task
}

// AnsiblePrograms are those that take an inventory.
var AnsiblePrograms = []string{"ansible", "ansible-playbook", "ansible-console", "ansible-inventory"}

const (
	systemInventory = "/etc/ansible/hosts"
	vagrantUser     = "vagrant"
)

// Ansible returns the arguments and the environment for one of AnsiblePrograms.
func (h ByHand) Ansible(ctx context.Context, arguments []string) (adapted, env []string, err error) {
	run := Run{Dir: h.Dir, Task: h.Task, ownInventory: true}
	for _, host := range h.Machines.Hosts {
		run.Machines = append(run.Machines, host.Name)
	}
	p := process{dir: h.Dir, env: ansibleEnvironment(ctx, run, "")}
	own, arguments := splitOptions(arguments, inventoryFlags)
	if len(own) == 0 {
		own = configuredPaths(ctx, p, "", "ANSIBLE_INVENTORY", ",", "DEFAULT_HOST_LIST")
	}
	// The inventory that Vagrant wrote had every machine, and is out of date now.
	theirs := slices.DeleteFunc(slices.Clone(own), func(path string) bool { return strings.Contains(path, ".vagrant/provisioners") })
	withAll := len(own) == 0 || len(theirs) < len(own)
	if _, err := os.Stat(systemInventory); err == nil && len(own) == 0 {
		theirs = []string{systemInventory}
	}
	listed, setsConnection := listHosts(ctx, p, theirs, "")
	machines := h.Machines
	machines.Hosts = slices.Clone(machines.Hosts)
	for i, host := range machines.Hosts {
		// An imported machine has the users that the project expects. Any other has only its own.
		if host.Target.User == vagrantUser {
			machines.Hosts[i].anyUser, machines.Hosts[i].Options = true, without(host.Options, "PreferredAuthentications")
		}
	}
	if names := machines.namesIn(listed); !withAll {
		// No machine may slip into a play for other hosts, such as those of production.
		machines.Hosts = slices.DeleteFunc(machines.Hosts, func(host InventoryHost) bool { return names[host.Name] == nil })
		if len(machines.Hosts) == 0 {
			machines.Groups = nil
		}
	}
	hosts, err := machines.adapt(listed, setsConnection)
	if err != nil {
		return nil, nil, err
	}
	path, err := privateFile(h.Scratch, "inventory-*.yml", hosts.inventory)
	for _, source := range append(theirs, path) {
		adapted = append(adapted, "--inventory="+source)
	}
	return append(adapted, arguments...), p.env, err
}

// SSH returns the arguments for OpenSSH's ssh. Those for a host that is no machine stay as they are.
func (h ByHand) SSH(ctx context.Context, arguments []string) ([]string, error) {
	query := exec.CommandContext(ctx, "ssh", append([]string{"-G"}, arguments...)...)
	query.Dir = h.Dir
	resolved, _ := query.Output() // ssh itself explains arguments that are wrong
	var to destination
	var login string
	for line := range strings.Lines(string(resolved)) {
		switch name, value, _ := strings.Cut(strings.TrimSpace(line), " "); name {
		case "host":
			to.name = value
		case "hostname":
			to.address = value
		case "port":
			to.port, _ = strconv.Atoi(value)
		case "identityfile":
			to.keys += value + "\n"
		case "user":
			login = value
		}
	}
	name := h.Machines.machineAt(to)
	if name == "" {
		return arguments, nil
	}
	at := slices.IndexFunc(h.Machines.Hosts, func(host InventoryHost) bool { return host.Name == name })
	if at < 0 {
		return nil, ui.Errorf("%s is machine %s, which is not created or has no SSH", to.address, name).WithHint("run `devbox up %s`.", name)
	}
	host := h.Machines.Hosts[at]
	options := append(slices.Clone(host.Options), guest.Option{Name: "ControlPath", Value: host.ControlPath})
	if len(host.Target.Proxy) == 0 {
		options = append(options, guest.Option{Name: "ProxyCommand", Value: "none"})
	}
	if login != host.Target.User && login != vagrantUser && namesUser(arguments, login) {
		// Another account, which a step has made, has keys or a password of its own.
		options = append(without(options, "User", "PreferredAuthentications"), usualKeys()...)
	}
	// OpenSSH keeps the first value of each option.
	return append(guest.Flags(options), withoutVagrantsKeys(arguments)...), nil
}

// namesUser tells a login that was asked for from OpenSSH's default, which is the user's own name.
func namesUser(arguments []string, login string) bool {
	own, err := user.Current()
	return err != nil || login != own.Username || slices.ContainsFunc(arguments, func(word string) bool {
		return strings.HasPrefix(word, login+"@") || strings.HasPrefix(word, "-l") || strings.HasPrefix(word, "User=")
	})
}

// withoutVagrantsKeys spares the user a warning that such a file is missing.
func withoutVagrantsKeys(arguments []string) []string {
	for i := range len(arguments) - 1 {
		if key := arguments[i+1]; arguments[i] == "-i" && strings.Contains(filepath.Dir(key), ".vagrant") {
			return slices.Concat(arguments[:i], withoutVagrantsKeys(arguments[i+2:]))
		}
	}
	return arguments
}
