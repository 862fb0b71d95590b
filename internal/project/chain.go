package project

import (
	"context"
	"maps"
	"slices"
	"time"

	"devbox/internal/checkpoint"
	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/provision"
	"devbox/internal/state"
)

// chain is the part of a new machine's provisioning that checkpoints can stand in for. It is read before the machine
// is made and before its folders are synced, and a checkpoint is saved only of steps that are still as they were then.
type chain struct {
	machine.Outline
	owner checkpoint.Owner
	// links has the first boot, the machine's own steps, and then the top-level ones. Own counts all but those.
	links checkpoint.Chain
	own   int
	// steps has the step of each link. That of the first boot is empty.
	steps []step
	// complete means that none of the machine's own steps ends the chain.
	complete bool
	// lab is what the top-level steps' links depend on beside their own inputs: all the machines that they are for.
	lab state.StepInputs
	// saved is all the machine's checkpoints, whether or not they match.
	saved []*checkpoint.Checkpoint
	// reasons says why no checkpoint stands in for a step.
	reasons map[*devfile.Provisioner]string

	// done counts the links that the machine has been through.
	done int
	// unsaved is how long it took to come this far from the last checkpoint.
	unsaved time.Duration
}

const firstBoot = "first boot"

// forecast reads chains for machines that do not exist yet.
type forecast struct {
	p       *Project
	records map[string]*state.Machine
	// coming are the machines that the command creates. They are left out of records.
	coming []string
	// fetch allows boxes to be downloaded.
	fetch bool
}

func (p *Project) forecast(records map[string]*state.Machine, coming []string, fetch bool) forecast {
	records = maps.Clone(records)
	maps.DeleteFunc(records, func(name string, _ *state.Machine) bool { return slices.Contains(coming, name) })
	return forecast{p, records, coming, fetch}
}

// ownChain reads a machine's first boot and its own steps.
func (f forecast) ownChain(ctx context.Context, slot machine.Slot) (*chain, error) {
	config := f.p.declared(slot.Name)
	outline, err := slot.Outline(ctx, f.p.declaration(slot.Name), f.fetch)
	if err != nil {
		return nil, err
	}
	c := &chain{Outline: outline, owner: f.p.owner(slot.Name), steps: []step{{}}, reasons: map[*devfile.Provisioner]string{}}
	f.p.addAddresses(outline.Inputs, f.records, func(nic state.NIC) bool {
		return slices.ContainsFunc(outline.Record.Spec.NICs, func(own state.NIC) bool { return own.Network == nic.Network })
	})
	c.links = checkpoint.Chain{{Title: firstBoot, Inputs: outline.Inputs}}
	c.complete = f.extend([]*chain{c}, config.Provisioners, config)
	c.own = len(c.links)
	if c.saved, err = outline.Store.Owned(c.owner); err != nil {
		slot.Task.Warnf("its checkpoints cannot be read: %v", err)
	}
	c.overlookAddedFolders(config)
	return c, nil
}

// overlookAddedFolders lets a run use the real machine's checkpoints, though it has a folder that the Devfile lacks.
// That is synced after the restore. The run's own checkpoints hold its files, and so never match the real machine.
func (c *chain) overlookAddedFolders(config *devfile.Machine) {
	for _, f := range config.Folders {
		name := machine.FolderInput(f)
		for _, s := range c.saved {
			if had := s.Chain[0].Inputs; f.Block == nil && had != nil && had[name] == "" {
				had[name] = c.Inputs[name]
			}
		}
	}
}

func (p *Project) owner(name string) checkpoint.Owner {
	return checkpoint.Owner{Dir: p.File.Dir, Machine: name}
}

// addAddresses adds the names and fixed addresses of the machines, on the nics that it is told to.
func (p *Project) addAddresses(to state.StepInputs, records map[string]*state.Machine, include func(state.NIC) bool) {
	for _, n := range p.neighbours(records) {
		for _, nic := range n.nics {
			if include(nic) {
				to.Add("the address of "+n.name, n.hostname, nic.Network, nic.Address.String())
			}
		}
	}
}

// addShared extends the chains of a whole lab with the top-level steps.
func (f forecast) addShared(chains []*chain) {
	lab := state.StepInputs{}
	for _, c := range chains {
		lab.Add("the set-up of "+c.owner.Machine, c.links.Digest())
	}
	for _, c := range chains {
		c.lab = lab
	}
	f.extend(chains, f.p.File.Provisioners, nil)
}

// extend adds steps up to the first that ends a chain, and reports whether none did. Self is nil for the top-level ones.
func (f forecast) extend(chains []*chain, provisioners []*devfile.Provisioner, self *devfile.Machine) bool {
	scope, prefix := f.scope(chains), sharedSteps
	if self != nil {
		scope, prefix = scope.For(self), ownSteps
	}
	for _, s := range f.p.stepsOf(provisioners, prefix, scope) {
		if s.source.Run == devfile.Manual {
			continue
		}
		if s.source.Run == devfile.Always || !s.source.Cache {
			return false
		}
		inputs, why := state.StepInputs(nil), "it cannot be read before the machine exists"
		if s.Key != "" {
			if inputs = f.p.linkInputs(s, f.records, chains[0].lab); inputs != nil {
				why = provision.WhyNotCached(s.work, self)
			}
		}
		for _, c := range chains {
			if why != "" {
				c.reasons[s.source] = "not cached: " + why
				continue
			}
			c.links = append(c.links, checkpoint.Link{Kind: s.source.Kind, Title: s.title, Inputs: inputs})
			c.steps = append(c.steps, s)
		}
		if why != "" {
			return false
		}
	}
	return true
}

// linkInputs reads all that decides a step, as it is now. It returns nil if that cannot be read.
func (p *Project) linkInputs(s step, records map[string]*state.Machine, lab state.StepInputs) state.StepInputs {
	inputs, err := s.watcher.Everything(p.File)
	if err != nil {
		return nil
	}
	if provision.SeesAllMachines(s.work) {
		p.addAddresses(inputs, records, func(state.NIC) bool { return true })
	}
	for name, digest := range lab {
		inputs.Add(name, digest)
	}
	return inputs
}

// scope is `machines` as it will be. What only a hypervisor can tell is made up anew each time, so that a step
// that uses it matches no checkpoint.
func (f forecast) scope(chains []*chain) devfile.Scope {
	return f.p.File.Scope(func(m *devfile.Machine) devfile.Facts {
		facts := f.p.facts(m, f.records[m.Name])
		if !slices.Contains(f.coming, m.Name) {
			return facts
		}
		unknown := state.NewID()
		facts.Created, facts.ID = true, unknown
		if !m.SSH.Enabled {
			return facts
		}
		facts.SSH = &devfile.SSHFacts{Host: unknown, Port: -1, User: unknown, PrivateKey: unknown, KnownHosts: unknown}
		for _, c := range chains {
			if r := c.Record; r.Name == m.Name {
				facts.SSH.User, facts.SSH.PrivateKey, facts.SSH.KnownHosts = r.Login.User, r.KeyPath(), r.KnownHostsPath()
			}
		}
		return facts
	})
}

// whyNotTogether says what keeps the top-level steps out of these machines' checkpoints, or returns "".
// A machine that is not saved with them would keep what the steps did to it, or lose it, on its own.
func (f forecast) whyNotTogether(names []string) string {
	for _, name := range f.p.Names() {
		m, r := f.p.declared(name), f.records[name]
		switch {
		case r.Exists() && !r.Login.Disabled:
			return name + " is not created by the same command"
		case slices.Contains(names, name) && m.SSH.Enabled && !m.Cache:
			return name + " lacks cache = true"
		}
	}
	return ""
}

// matches returns the sets of checkpoints, one for each chain, that the machines can start from, the longest first.
// Shared picks those after top-level steps, which fit only others that were saved at the same moment.
func matches(chains []*chain, shared bool) (sets [][]*checkpoint.Checkpoint) {
	first, matching := chains[0], make([]map[int]*checkpoint.Checkpoint, len(chains))
	for i, c := range chains {
		matching[i] = c.links.Matching(c.saved)
	}
	most, least := 0, 1-first.own // as counted from the end of a machine's own links
	if shared {
		most, least = len(first.links)-first.own, 1
	}
	for beyond := most; beyond >= least; beyond-- {
		var set []*checkpoint.Checkpoint
		for i, c := range chains {
			if found := matching[i][c.own+beyond]; found != nil && (set == nil || found.Moment == set[0].Moment) {
				set = append(set, found)
			}
		}
		if len(set) == len(chains) {
			sets = append(sets, set)
		}
	}
	return sets
}

// explain notes which step rules out the checkpoint that comes nearest. It returns the reason if the first boot does.
func (c *chain) explain() string {
	at, reason := c.links.Departure(c.saved)
	if at == 0 || reason == "" {
		return reason
	}
	c.reasons[c.steps[at].source] = reason
	return ""
}
