package project

import (
	"cmp"
	"context"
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
)

const inventoryName = "inventory.yml"

// inventoryPath starts at the Devfile's folder, unless it is a run's, which is kept with that run's record.
func (p *Project) inventoryPath() string {
	if p.record.Run != nil {
		return filepath.Join(p.record.Dir, inventoryName)
	}
	return filepath.Join(state.LocalDir, inventoryName)
}

func (p *Project) generateOrWarn(ctx context.Context) {
	if err := p.generate(ctx); err != nil {
		p.UI.Task(p.record.Name).Warnf("a generated file is out of date: %v", err)
	}
}

// generate rewrites the files that follow the machines: the SSH configuration, the inventory and the exports.
func (p *Project) generate(ctx context.Context) error {
	if p.record.Run != nil {
		_, err := p.writeInventory(p.inventoryPath())
		return err
	}
	release, err := p.Home.Lock("generated").Acquire(ctx, p.UI.Task(p.record.Name))
	if err != nil {
		return err
	}
	defer release()
	if err := p.writeSSHInclude(); err != nil || p.record.Gone() {
		return err
	}
	records, err := p.writeInventory(filepath.Join(p.File.Dir, p.inventoryPath()))
	if err != nil || p.Faults != nil {
		return err
	}
	var errs []error
	scope := p.scope(records)
	for _, export := range p.File.Exports {
		var content string
		err := export.Read(scope, func(b *devfile.Block) { content = export.Content(b) })
		if err == nil {
			err = state.WriteFile(export.Path, []byte(content), 0o644)
		}
		errs = append(errs, err)
	}
	return ui.Join(errs...)
}

// writeInventory returns the records that it has written of.
func (p *Project) writeInventory(path string) (map[string]*state.Machine, error) {
	records, err := readRecords(p.record)
	if err != nil {
		return nil, err
	}
	inventory, err := p.inventory(records)
	if err != nil {
		return nil, err
	}
	// Private, since a machine's vars may be secret.
	return records, state.WriteFile(path, inventory, 0o600)
}

// scope is `machines`, as the records say.
func (p *Project) scope(records map[string]*state.Machine) devfile.Scope {
	return p.File.Scope(func(m *devfile.Machine) devfile.Facts { return p.facts(m, records[m.Name]) })
}

func (p *Project) facts(m *devfile.Machine, r *state.Machine) devfile.Facts {
	if !r.Exists() {
		return devfile.Facts{Addresses: neighbour{nics: p.wantedNICs(m)}.addresses()}
	}
	return devfile.Facts{Created: true, ID: r.HypervisorID, Addresses: neighbourOf(r).addresses(), SSH: sshFacts(r)}
}

// sshFacts returns nil for a machine that cannot be logged in to.
func sshFacts(r *state.Machine) *devfile.SSHFacts {
	if !r.Exists() || r.Login.Disabled || r.Login.Port == 0 {
		return nil
	}
	return &devfile.SSHFacts{Host: r.Login.Host, Port: r.Login.Port, User: r.Login.User, PrivateKey: r.KeyPath(), KnownHosts: r.KnownHostsPath()}
}

// reachable returns the records of those of the named machines that can be logged in to.
func reachable(records map[string]*state.Machine, names []string) (found []*state.Machine) {
	for _, name := range names {
		if sshFacts(records[name]) != nil {
			found = append(found, records[name])
		}
	}
	return found
}

func sshOptions(r *state.Machine) []guest.Option {
	options := guest.TargetOf(r).Options()
	if r.Login.ForwardAgent {
		options = append(options, guest.Option{Name: "ForwardAgent", Value: "yes"})
	}
	return options
}

// Inventory returns the Ansible inventory of every created machine.
func (p *Project) Inventory() ([]byte, error) {
	if p.Faults != nil {
		return nil, p.Faults
	}
	return p.inventory(p.existing)
}

func (p *Project) inventory(records map[string]*state.Machine) ([]byte, error) {
	all, err := p.ansibleMachines(records)
	if err != nil {
		return nil, err
	}
	return provision.Inventory(append(all.Hosts, p.winRMHosts(records)...), all.Groups)
}

// winRMHosts are the Windows machines that have no SSH. They are for the user's own runs of Ansible.
func (p *Project) winRMHosts(records map[string]*state.Machine) (hosts []provision.InventoryHost) {
	for _, m := range p.File.Machines {
		r := records[m.Name]
		windows, ok := p.choices[m.Name].options.(provider.Windows)
		if ok && windows.IsWindows() && r.Exists() && r.Login.Disabled && r.Login.Host != "" {
			target := guest.Target{Host: r.Login.Host, User: cmp.Or(m.SSH.User, "Administrator")}
			hosts = append(hosts, provision.InventoryHost{Name: m.Name, Target: target, Vars: m.Vars, WinRM: true})
		}
	}
	return hosts
}

func (p *Project) ansibleMachines(records map[string]*state.Machine) (provision.Machines, error) {
	all := provision.Machines{Aliases: map[string][]string{}}
	for _, n := range p.neighbours(records) {
		aliases := slices.AppendSeq(n.names(""), maps.Values(n.addresses()))
		for _, nic := range n.nics {
			aliases = append(aliases, n.names(nic.Domain)...)
		}
		all.Aliases[n.name] = aliases
	}
	for _, r := range reachable(records, slices.Sorted(maps.Keys(records))) {
		controlPath, err := guest.AnsibleControlPath(r)
		if err != nil {
			return all, err
		}
		host := provision.InventoryHost{
			Name: r.Name, Target: guest.TargetOf(r), Options: sshOptions(r), ControlPath: controlPath, IP: neighbourOf(r).firstAddress(),
			WindowsShell: r.Login.WindowsShell,
		}
		if m := p.declared(r.Name); m != nil {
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
func (p *Project) SSHConfig(selectors []string) (string, error) {
	names, err := p.Select(selectors)
	if err != nil {
		return "", err
	}
	var blocks []string
	for _, r := range reachable(p.existing, names) {
		blocks = append(blocks, guest.HostBlock([]string{r.Name, r.Name + "." + p.record.Name}, sshOptions(r)))
	}
	if len(blocks) == 0 {
		return "", ui.Errorf("no selected machine is created and has SSH").WithHint("run `devbox up`.")
	}
	return strings.Join(blocks, "\n"), nil
}

// SSHIncludePath is the file that names every machine of this user, for an Include line in ~/.ssh/config.
func (h *Host) SSHIncludePath() string { return filepath.Join(h.Home.Data, "ssh_config") }

func (h *Host) writeSSHInclude() error {
	projects, err := h.Home.Projects()
	if err != nil {
		return err
	}
	projects = slices.DeleteFunc(projects, func(p *state.Project) bool { return p.Run != nil })
	// Of two projects of one name the older keeps it; the other adds its id.
	slices.SortStableFunc(projects, func(a, b *state.Project) int { return a.Created.Compare(b.Created) })
	blocks, taken := []string{"# Written by devbox, whenever machines come, go or move.\n"}, map[string]bool{}
	for _, project := range projects {
		records, err := readRecords(project)
		if err != nil {
			return err
		}
		for _, r := range reachable(records, slices.Sorted(maps.Keys(records))) {
			name := r.Name + "." + project.Name
			if taken[name] {
				name += "-" + project.ID
			}
			taken[name] = true
			blocks = append(blocks, guest.HostBlock([]string{name}, sshOptions(r)))
		}
	}
	return state.WriteFile(h.SSHIncludePath(), []byte(strings.Join(blocks, "\n")), 0o600)
}
