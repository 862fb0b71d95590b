// Package generate writes what follows from a project's machines: the inventory, the exports and the SSH configuration.
package generate

import (
	"cmp"
	"context"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/provision"
	"devbox/internal/state"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

const inventoryName = "inventory.yml"

// InventoryPath starts at the Devfile's folder, unless it is a run's, which is kept with that run's record.
func InventoryPath(p *workspace.Project) string {
	if p.Record.Run != nil {
		return filepath.Join(p.Record.Dir, inventoryName)
	}
	return filepath.Join(state.LocalDir, inventoryName)
}

func WriteOrWarn(ctx context.Context, p *workspace.Project) {
	if err := WriteAll(ctx, p); err != nil {
		p.UI.Task(p.Record.Name).Warnf("a generated file is out of date: %v", err)
	}
}

// WriteAll rewrites the files that follow the machines: the SSH configuration, the inventory and the exports.
func WriteAll(ctx context.Context, p *workspace.Project) error {
	if p.Record.Run != nil {
		_, err := writeInventory(p, InventoryPath(p))
		return err
	}
	release, err := p.Home.Lock("generated").Acquire(ctx, p.UI.Task(p.Record.Name))
	if err != nil {
		return err
	}
	defer release()
	if err := writeSSHInclude(p.Host); err != nil || p.Record.Gone() {
		return err
	}
	records, err := writeInventory(p, filepath.Join(p.File.Dir, InventoryPath(p)))
	if err != nil || p.Faults != nil {
		return err
	}
	var errs []error
	scope := p.Scope(records)
	for _, export := range p.File.Exports {
		var content string
		mode := fs.FileMode(0o644)
		err := export.Read(scope, func(b *devfile.Block) {
			if content = export.Content(b); b.IsSensitive() {
				mode = 0o600
			}
		})
		if err == nil {
			err = state.WriteFile(export.Path, []byte(content), mode)
		}
		errs = append(errs, err)
	}
	return ui.Join(errs...)
}

// writeInventory returns the records that it has written of.
func writeInventory(p *workspace.Project, path string) (map[string]*state.Machine, error) {
	records, err := workspace.ReadRecords(p.Record)
	if err != nil {
		return nil, err
	}
	inventory, err := inventoryOf(p, records)
	if err != nil {
		return nil, err
	}
	// Private, since a machine's vars may be secret.
	return records, state.WriteFile(path, inventory, 0o600)
}

// Reachable returns the records of those of the named machines that can be logged in to.
func Reachable(records map[string]*state.Machine, names []string) (found []*state.Machine) {
	for _, name := range names {
		if workspace.SSHFacts(records[name]) != nil {
			found = append(found, records[name])
		}
	}
	return found
}

func sshOptions(r *state.Machine) []guest.Option {
	options := guest.TargetOf(r).Options()
	if r.Login.ForwardAgent {
		options = append(options, guest.Option{Name: "ForwardAgent", Value: "yes"})
	} else if r.Spec.Fenced { // whatever the user's own configuration says
		options = append(options, guest.Option{Name: "ForwardAgent", Value: "no"})
	}
	return options
}

// Inventory returns the Ansible inventory of every created machine.
func Inventory(p *workspace.Project) ([]byte, error) {
	if p.Faults != nil {
		return nil, p.Faults
	}
	return inventoryOf(p, p.Existing)
}

func inventoryOf(p *workspace.Project, records map[string]*state.Machine) ([]byte, error) {
	all, err := AnsibleMachines(p, records)
	if err != nil {
		return nil, err
	}
	return provision.Inventory(append(all.Hosts, WinRMHosts(p, records)...), all.Groups)
}

// WinRMHosts are the Windows machines that have no SSH. They are for the user's own runs of Ansible.
func WinRMHosts(p *workspace.Project, records map[string]*state.Machine) (hosts []provision.InventoryHost) {
	for _, m := range p.File.Machines {
		r := records[m.Name]
		windows, ok := p.Choices[m.Name].Options.(provider.Windows)
		if ok && windows.IsWindows() && r.Exists() && r.Login.Disabled && r.Login.Host != "" {
			target := guest.Target{Host: r.Login.Host, User: cmp.Or(m.SSH.User, "Administrator")}
			hosts = append(hosts, provision.InventoryHost{Name: m.Name, Target: target, Vars: m.Vars, WinRM: true})
		}
	}
	return hosts
}

// vagrantPorts returns the machine whose SSH Vagrant would forward each port to. Unless a port block says otherwise,
// that is 2222 for the first machine, and 2200 upward for the others.
func vagrantPorts(machines []*devfile.Machine) map[int]string {
	ports := map[int]string{}
	for i, m := range machines {
		if i == 0 {
			ports[2222] = m.Name
		} else {
			ports[2199+i] = cmp.Or(ports[2199+i], m.Name)
		}
		for _, port := range m.Ports {
			if port.Guest == 22 && port.Host != 0 {
				ports[port.Host] = m.Name
			}
		}
	}
	return ports
}

func AnsibleMachines(p *workspace.Project, records map[string]*state.Machine) (provision.Machines, error) {
	all := provision.Machines{Aliases: map[string][]string{}, SSHPorts: vagrantPorts(p.File.Machines)}
	for _, n := range p.Neighbours(records) {
		aliases := slices.AppendSeq(n.Names(""), maps.Values(n.Addresses()))
		for _, nic := range n.Nics {
			aliases = append(aliases, n.Names(nic.Domain)...)
		}
		all.Aliases[n.Name] = aliases
	}
	for _, r := range Reachable(records, slices.Sorted(maps.Keys(records))) {
		controlPath, err := guest.AnsibleControlPath(r)
		if err != nil {
			return all, err
		}
		host := provision.InventoryHost{
			Name: r.Name, Target: guest.TargetOf(r), Options: sshOptions(r), ControlPath: controlPath, IP: workspace.NeighbourOf(r).FirstAddress(),
			WindowsShell: r.Login.WindowsShell,
		}
		if m := p.Declared(r.Name); m != nil {
			host.Vars = m.Vars
		}
		all.Hosts = append(all.Hosts, host)
	}
	if p.Faults == nil {
		all.Groups = p.File.Groups
	}
	return all, nil
}

// SSHConfig returns OpenSSH's configuration for the selected machines that are created.
func SSHConfig(p *workspace.Project, selectors []string) (string, error) {
	names, err := p.Select(selectors)
	if err != nil {
		return "", err
	}
	var blocks []string
	for _, r := range Reachable(p.Existing, names) {
		blocks = append(blocks, guest.HostBlock([]string{r.Name, r.Name + "." + p.Record.Name}, sshOptions(r)))
	}
	if len(blocks) == 0 {
		return "", ui.Errorf("no selected machine is created and has SSH").WithHint("run `devbox up`.")
	}
	return strings.Join(blocks, "\n"), nil
}

// SSHIncludePath is the file that names every machine of this user, for an Include line in ~/.ssh/config.
func SSHIncludePath(h *workspace.Host) string { return filepath.Join(h.Home.Data, "ssh_config") }

func writeSSHInclude(h *workspace.Host) error {
	projects, err := h.Home.Projects()
	if err != nil {
		return err
	}
	projects = slices.DeleteFunc(projects, func(p *state.Project) bool { return p.Run != nil })
	// Of two projects of one name the older keeps it; the other adds its id.
	slices.SortStableFunc(projects, func(a, b *state.Project) int { return a.Created.Compare(b.Created) })
	blocks, taken := []string{"# Written by devbox, whenever machines come, go or move.\n"}, map[string]bool{}
	for _, project := range projects {
		records, err := workspace.ReadRecords(project)
		if err != nil {
			return err
		}
		for _, r := range Reachable(records, slices.Sorted(maps.Keys(records))) {
			name := r.Name + "." + project.Name
			if taken[name] {
				name += "-" + project.ID
			}
			taken[name] = true
			blocks = append(blocks, guest.HostBlock([]string{name}, sshOptions(r)))
		}
	}
	return state.WriteFile(SSHIncludePath(h), []byte(strings.Join(blocks, "\n")), 0o600)
}
