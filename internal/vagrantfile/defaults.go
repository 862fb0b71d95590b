package vagrantfile

import "slices"

// takeDefaults moves what the machines share to a defaults block, and returns it, or nil.
func (c *converter) takeDefaults() *block {
	if len(c.machines) < 2 {
		return nil
	}
	defaults := &block{kind: "defaults"}
	c.shareNotes(defaults)
	for _, name := range []string{"box", "cpus", "memory", "disk_size", "firmware", "boot_timeout", "groups", "cloud_init"} {
		c.shareAttribute(defaults, name)
	}
	// Those of defaults come first in a machine, so where order matters only the first ones can move.
	for _, kind := range []string{"nic", "disk", "provision"} {
		for _, child := range c.machines[0].children(kind) {
			if !c.shareBlock(defaults, child, func(m *machine) []*block { return m.children(kind)[:min(1, len(m.children(kind)))] }) {
				break
			}
		}
	}
	for _, kind := range []string{"ssh", libvirt, "port", "folder"} {
		for _, child := range c.machines[0].children(kind) {
			c.shareBlock(defaults, child, func(m *machine) []*block { return m.blocks })
		}
	}
	if len(defaults.attributes)+len(defaults.blocks)+len(defaults.notes) == 0 {
		return nil
	}
	return defaults
}

func (c *converter) shareNotes(defaults *block) {
	for _, note := range slices.Clone(c.machines[0].notes) {
		if slices.ContainsFunc(c.machines, func(m *machine) bool { return !slices.Contains(m.notes, note) }) {
			continue
		}
		defaults.note(note)
		for _, m := range c.machines {
			m.notes = slices.DeleteFunc(m.notes, func(other Note) bool { return other == note })
		}
	}
}

// shareAttribute moves the value that most machines have, provided that the others have one of their own.
func (c *converter) shareAttribute(defaults *block, name string) {
	counts, least := map[string]int{}, len(c.machines)/2+1
	if name == "groups" {
		least = len(c.machines) // a reader would take a machine's own for additions
	}
	for _, m := range c.machines {
		counts[m.get(name)]++
	}
	for _, m := range c.machines {
		if a := m.attribute(name); counts[""] == 0 && counts[a.value] >= least {
			notes := a.notes
			if shared := defaults.attribute(name); shared != nil {
				notes = union(shared.notes, notes)
			}
			defaults.set(name, a.value, notes...)
			m.unset(name)
		}
	}
}

// shareBlock moves a block if every machine has its equal among some candidates, and reports whether it did.
func (c *converter) shareBlock(defaults, shared *block, candidates func(*machine) []*block) bool {
	var equals []*block
	for _, m := range c.machines {
		among := candidates(m)
		i := slices.IndexFunc(among, shared.equal)
		if i < 0 {
			return false
		}
		equals = append(equals, among[i])
	}
	for i, m := range c.machines {
		shared.absorb(equals[i])
		m.remove(equals[i])
	}
	defaults.blocks = append(defaults.blocks, shared)
	return true
}
