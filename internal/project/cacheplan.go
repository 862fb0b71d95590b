package project

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"devbox/internal/checkpoint"
	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// CachePlan is where a machine would start from, if it were created now.
type CachePlan struct {
	// Command is the one that would create it: up, or else rebuild.
	Command string `json:"command"`
	// Steps and Made are the checkpoint's. Made is nil if none matches.
	Steps []string   `json:"steps"`
	Made  *time.Time `json:"made"`
	// Next is the step that no checkpoint can stand in for, and Reason says why. Next is empty if the first boot differs.
	Next   string `json:"next,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// Lines says it in words.
func (c *CachePlan) Lines() (lines []string) {
	if c == nil {
		return nil
	}
	if c.Made != nil {
		lines = append(lines, "restore checkpoint: "+cmp.Or(strings.Join(c.Steps, ", "), firstBoot)+" (made "+ui.Ago(*c.Made)+")")
	}
	switch {
	case c.Next != "":
		lines = append(lines, "run provisioner "+c.Next+" ("+c.Reason+")")
	case c.Reason != "":
		lines = append(lines, "no checkpoint matches ("+c.Reason+")")
	}
	return lines
}

// addCachePlans tells of the machines that up would create, and of those that have a change that a rebuild would apply.
// It is silent on whatever it cannot tell without changing something.
func (p *Project) addCachePlans(ctx context.Context, selectors []string, plans []Plan) {
	if !p.usesCache() {
		return
	}
	defer func(stored *state.Project) { p.record = stored }(p.record)
	p.record = p.recordWithAddresses()
	for _, command := range []string{machine.Up, machine.Rebuild} {
		concerned := func(plan Plan) bool {
			if plan.State == provider.NotCreated {
				return command == machine.Up
			}
			return command == machine.Rebuild && slices.ContainsFunc(plan.Changes, func(d machine.Difference) bool {
				return d.What != "start" && d.What != "resume"
			})
		}
		if !slices.ContainsFunc(plans, concerned) {
			continue
		}
		names, _ := p.selectDeclared(selectors, func(m *devfile.Machine) bool { return m.Autostart || command == machine.Rebuild && p.exists(m) })
		if command == machine.Up {
			names = slices.DeleteFunc(p.withDependencies(names), func(name string) bool {
				at := slices.IndexFunc(plans, func(plan Plan) bool { return plan.Name == name })
				return p.existing[name].Exists() && (at < 0 || plans[at].State != provider.NotCreated)
			})
		}
		found := p.forecast(p.existing, names, false).cachePlans(ctx, command)
		for i, plan := range plans {
			if concerned(plan) {
				plans[i].Cache = found[plan.Name]
			}
		}
	}
}

// recordWithAddresses is the project's record as it would be once up had assigned them, if no range has been taken meanwhile.
func (p *Project) recordWithAddresses() *state.Project {
	var record state.Project
	if p.record != nil {
		record = *p.record
	}
	if len(record.Subnets) == 0 {
		record.Subnets, _ = p.rememberedSubnets()
	}
	record.Subnets, _ = addressPlan{file: p.File, records: p.existing, previous: record.Subnets}.make() // up reports a fault
	return &record
}

func (f forecast) cachePlans(ctx context.Context, command string) map[string]*CachePlan {
	var chains []*chain
	together := f.whyNotTogether(f.coming) == ""
	for _, name := range f.coming {
		m := f.p.declared(name)
		if !m.Cache || !m.SSH.Enabled {
			continue
		}
		c, err := f.ownChain(ctx, f.p.slot(name))
		if together = together && err == nil && c.complete; err == nil {
			chains = append(chains, c)
		}
	}
	var ofLab [][]*checkpoint.Checkpoint
	if together && len(chains) > 0 {
		f.addShared(chains)
		ofLab = matches(chains, true)
	}
	plans := map[string]*CachePlan{}
	for i, c := range chains {
		var from *checkpoint.Checkpoint
		if len(ofLab) > 0 {
			from = ofLab[0][i]
		} else if own := matches([]*chain{c}, false); len(own) > 0 {
			from = own[0][0]
		}
		plan := &CachePlan{Command: command, Steps: []string{}}
		if from != nil {
			plan.Steps, plan.Made = c.links[:len(from.Chain)].Steps(), &from.Made
		}
		at, reason := c.links.Departure(c.saved)
		if plan.Reason = f.p.File.Hide(reason); reason != "" && at > 0 {
			plan.Next = c.steps[at].title
		}
		if len(plan.Lines()) > 0 {
			plans[c.owner.Machine] = plan
		}
	}
	return plans
}
