package ops

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"devbox/internal/build"
	"devbox/internal/checkpoint"
	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/provision"
	"devbox/internal/state"
	"devbox/internal/workspace"
)

// chain is the part of a new machine's provisioning that checkpoints can stand in for. It is read before the machine
// is made and before its folders are synced, and a checkpoint is saved only of steps that are still as they were then.
type chain struct {
	machine.Outline
	user checkpoint.User
	// links has the first boot and the machine's own steps, which own counts. A lab's link and the top-level steps may follow.
	links build.Chain
	own   int
	// steps has the step of each link that has one.
	steps []step
	// complete means that none of the machine's own steps ends the chain.
	complete bool
	// parents digests the machines that it depends on. They are inputs of its first step.
	parents state.StepInputs
	now     *build.Present
	// saved is the checkpoints with the same first boot, whether or not they match further. The best come first.
	saved []*checkpoint.Checkpoint
	// reasons says why no checkpoint stands in for a step.
	reasons map[*devfile.Provisioner]string
}

// forecast reads chains for machines that do not exist yet.
type forecast struct {
	p       *workspace.Project
	records map[string]*state.Machine
	// coming are the machines that the command creates. They are left out of records.
	coming []string
	// real means that the command is no plan. It may download boxes, and its machines do come.
	real bool
	// ansible is asked once for all the machines, and only if a checkpoint has a playbook.
	ansible func() build.Ansible
}

func newForecast(p *workspace.Project, records map[string]*state.Machine, coming []string, isReal bool) forecast {
	records = maps.Clone(records)
	maps.DeleteFunc(records, func(name string, _ *state.Machine) bool { return slices.Contains(coming, name) })
	ansible := sync.OnceValue(func() build.Ansible { return provision.ProbeAnsible(p.File.Dir) })
	return forecast{p, records, coming, isReal, ansible}
}

var errSensitiveBoot = errors.New("its cloud_init is given a sensitive value, which a checkpoint would keep")

// ownChain reads a machine's first boot and its own steps.
func (f forecast) ownChain(ctx context.Context, slot machine.Slot) (*chain, error) {
	config := f.p.Declared(slot.Name)
	outline, err := slot.Outline(ctx, f.p.Declaration(slot.Name), f.real)
	if err != nil {
		return nil, err
	}
	if config.Block.IsSensitive("cloud_init") {
		return nil, errSensitiveBoot
	}
	c := &chain{
		Outline: outline, user: userOf(f.p, slot.Name), steps: []step{{}}, parents: f.parents(config),
		reasons: map[*devfile.Provisioner]string{},
	}
	addAddresses(f.p, outline.Inputs, f.records, func(nic state.NIC) bool {
		return slices.ContainsFunc(outline.Record.Spec.NICs, func(own state.NIC) bool { return own.Network == nic.Network })
	})
	c.links = build.Chain{{Kind: build.FirstBoot, Title: build.FirstBoot, Inputs: outline.Inputs}}
	c.complete = f.extend([]*chain{c}, config.Provisioners, config)
	if c.own = len(c.links); c.own > 1 {
		maps.Copy(c.links[1].Inputs, c.parents)
	}
	c.now = &build.Present{Dir: f.p.File.Dir, Ansible: f.ansible, Machine: f.machineDigest}
	if c.own > 1 || len(f.p.File.Provisioners) > 0 || len(config.Mounts()) > 0 {
		if c.now.Views, err = machine.OpenViews(ctx, slot, outline.Record); err != nil {
			return nil, err
		}
	}
	c.listSaved(slot)
	return c, nil
}

func (c *chain) listSaved(slot machine.Slot) {
	related, err := c.Store.Related(c.links)
	if err != nil {
		slot.Task.Warnf("its checkpoints cannot be read: %v", err)
	}
	c.saved = slices.DeleteFunc(checkpoint.For(c.user, related), func(s *checkpoint.Checkpoint) bool {
		return !s.Shareable && (slot.Project.IsPush() || s.Identity.LentKey != "" && s.Identity.LentKey != c.LentKey)
	})
}

func userOf(p *workspace.Project, name string) checkpoint.User {
	user := checkpoint.User{Dir: p.Origin, Machine: name}
	if p.Record != nil && p.Record.Run != nil {
		user.Run = true
	} else if p.Record != nil {
		user.Project = p.Record.ID
	}
	return user
}

// parents digests what the Devfile says of each machine that one depends on, also through others.
func (f forecast) parents(m *devfile.Machine) state.StepInputs {
	inputs := state.StepInputs{}
	if f.p.Record != nil && f.p.Record.Run != nil && !f.p.Record.IsPush() {
		return inputs
	}
	for _, name := range f.p.WithDependencies([]string{m.Name}) {
		parent := f.p.Declared(name)
		if parent == m {
			continue
		}
		inputs.Add("machine "+name, parent.Box, parent.Hostname, parent.CloudInit.Digest())
		for _, s := range stepsOf(f.p, parent.Provisioners, ownSteps, f.scope(nil).For(parent)) {
			if s.source.Run.AtUp() {
				inputs.Add("machine "+name, linkInputs(f.p, s, f.records).Digest())
			}
		}
	}
	return inputs
}

// coming is the digest of a machine that the command has yet to make.
const coming = "coming"

// machineDigest tells one machine from its successor, and from itself after other steps.
func (f forecast) machineDigest(name string) string {
	r := f.records[name]
	if f.real {
		r, _ = f.p.Slot(name).Record()
	}
	in := state.StepInputs{}
	if !r.Exists() {
		return map[bool]string{true: coming}[slices.Contains(f.coming, name)]
	}
	for key, entry := range r.Steps {
		if strings.HasPrefix(key, ownSteps) {
			in[key] = entry
		}
	}
	in.Add("stamp", r.Stamp.String())
	return in.Digest()
}

// addAddresses adds the names and fixed addresses of the machines, on the nics that it is told to.
func addAddresses(p *workspace.Project, to state.StepInputs, records map[string]*state.Machine, include func(state.NIC) bool) {
	for _, n := range p.Neighbours(records) {
		for _, nic := range n.Nics {
			if include(nic) {
				to.Add("the address of "+n.Name, n.Hostname, nic.Network, nic.Address.String(), strings.Join(n.Aliases, " "))
			}
		}
	}
}

// addShared joins the chains of a whole lab, and extends them with the top-level steps.
func (f forecast) addShared(chains []*chain) {
	lab, names := state.StepInputs{}, []string{}
	for _, c := range chains {
		lab.Add("the set-up of "+c.user.Machine, c.links.Key())
		names = append(names, c.user.Machine)
	}
	for _, c := range chains {
		c.links, c.steps, c.now.Lab = append(c.links, build.Link{Kind: build.Lab, Title: "all machines", Inputs: lab}), append(c.steps, step{}), names
	}
	f.extend(chains, f.p.File.Provisioners, nil)
}

// extend adds steps up to the first that ends a chain, and reports whether none did. Self is nil for the top-level ones.
func (f forecast) extend(chains []*chain, provisioners []*devfile.Provisioner, self *devfile.Machine) bool {
	scope, prefix := f.scope(chains), sharedSteps
	if self != nil {
		scope, prefix = scope.For(self), ownSteps
	}
	for _, s := range stepsOf(f.p, provisioners, prefix, scope) {
		if !s.source.Run.AtUp() {
			continue
		}
		if s.source.Run == devfile.Always || !s.source.Cache {
			return false
		}
		inputs, why := linkInputs(f.p, s, f.records), "it cannot be read before the machine exists"
		if inputs != nil {
			why = cmp.Or(s.whyNotShared(f.p), s.whyNotCached(self))
		}
		for _, c := range chains {
			if why != "" {
				c.reasons[s.source] = "not cached: " + why
				continue
			}
			c.links = append(c.links, build.Link{Kind: s.source.Kind, Title: s.title, Inputs: maps.Clone(inputs)})
			c.steps = append(c.steps, s)
		}
		if why != "" {
			return false
		}
	}
	return true
}

// linkInputs reads all that is known to decide a step, as it is now. It returns nil if that cannot be read.
func linkInputs(p *workspace.Project, s step, records map[string]*state.Machine) state.StepInputs {
	if s.Key == "" {
		return nil
	}
	inputs, err := s.watcher.Everything(p.File)
	if err != nil {
		return nil
	}
	if provision.SeesAllMachines(s.work) {
		addAddresses(p, inputs, records, func(state.NIC) bool { return true })
	}
	return inputs
}

// scope is `machines` as it will be. What differs for each new machine is made up anew each time, so that a step
// that uses it matches no checkpoint.
func (f forecast) scope(chains []*chain) devfile.Scope {
	return f.p.File.Scope(func(m *devfile.Machine) devfile.Facts {
		facts := f.p.Facts(m, f.records[m.Name])
		if !slices.Contains(f.coming, m.Name) {
			return facts
		}
		unknown := state.NewID()
		facts.Created, facts.ID = true, unknown
		if !m.SSH.Enabled {
			return facts
		}
		facts.SSH = &devfile.SSHFacts{Host: unknown, Port: -1, User: "user of " + m.Name + m.SSH.User, PrivateKey: unknown, KnownHosts: unknown}
		for _, c := range chains {
			if c.Record.Name == m.Name {
				facts.SSH.User = c.Record.Login.User
			}
		}
		return facts
	})
}

// whyNotTogether says what keeps these machines from being saved as a lab, or returns "".
// A machine that is not saved with them would keep what the steps did to it, or lose it, on its own.
func (f forecast) whyNotTogether(names []string) string {
	for _, name := range f.p.Names() {
		m, r := f.p.Declared(name), f.records[name]
		switch {
		case r.Exists() && !r.Login.Disabled:
			return name + " is not created by the same command"
		case slices.Contains(names, name) && m.SSH.Enabled && !m.Cache:
			return name + " lacks cache = true"
		}
	}
	return ""
}

// needsLab is false if there is nothing to save or restore beyond each machine's own checkpoints.
func (f forecast) needsLab(chains []*chain) bool {
	return len(f.p.File.Provisioners) > 0 || len(chains) > 1 && len(f.p.File.Networks) > 0 &&
		slices.ContainsFunc(chains, func(c *chain) bool { return c.own > 1 && !c.hasWholeMatch() })
}

func (c *chain) hasWholeMatch() bool {
	sets := matches([]*chain{c}, false)
	return len(sets) > 0 && len(sets[0][0].Chain) == c.own
}

// matching returns the checkpoints that the machine can start from.
func (c *chain) matching() []*checkpoint.Checkpoint {
	return slices.DeleteFunc(slices.Clone(c.saved), func(s *checkpoint.Checkpoint) bool {
		if c.links.Common(s.Chain) < len(s.Chain) {
			return true
		}
		n, _ := c.links.Follows(s.Chain, c.now)
		return n < len(s.Chain)
	})
}

// matches returns the sets of checkpoints, one for each chain, that the machines can start from, the longest first.
// OfLab picks those that fit only others which were saved at the same moment.
func matches(chains []*chain, ofLab bool) (sets [][]*checkpoint.Checkpoint) {
	matching := make([][]*checkpoint.Checkpoint, len(chains))
	for i, c := range chains {
		matching[i] = c.matching()
	}
	for _, first := range matching[0] {
		var set []*checkpoint.Checkpoint
		for _, all := range matching {
			if at := slices.IndexFunc(all, func(c *checkpoint.Checkpoint) bool { return c.Moment == first.Moment }); at >= 0 {
				set = append(set, all[at])
			}
		}
		if len(set) == len(chains) && first.Chain.IsOfLab() == ofLab {
			sets = append(sets, set)
		}
	}
	slices.SortStableFunc(sets, func(a, b []*checkpoint.Checkpoint) int {
		return cmp.Or(len(b[0].Chain)-len(a[0].Chain), cmp.Compare(min(b[0].MemoryBytes, 1), min(a[0].MemoryBytes, 1)))
	})
	return sets
}

// departure finds the link at which the chain leaves the checkpoint that it follows longest, and says how.
// The reason is "" if it leaves none, and only goes further.
func (c *chain) departure(home state.Home) (at int, reason string) {
	near := c.saved
	if len(near) == 0 {
		all, _ := checkpoint.All(home) // it is only for a message
		near = slices.DeleteFunc(all, func(s *checkpoint.Checkpoint) bool {
			return c.links.Common(s.Chain) > 0 || !slices.ContainsFunc(s.Users, func(u checkpoint.User) bool {
				return u.Dir == c.user.Dir && u.Machine == c.user.Machine && u.Run == c.user.Run
			})
		})
	}
	for _, s := range near {
		if n, why := c.links.Follows(s.Chain, c.now); n > at || n == at && reason == "" {
			at, reason = n, why
		}
	}
	if at > 0 && at < len(c.steps) && c.steps[at].source == nil { // the lab's link
		at++
	}
	if at >= len(c.links) {
		return at, ""
	}
	return at, reason
}
