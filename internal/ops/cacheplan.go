package ops

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"devbox/internal/build"
	"devbox/internal/checkpoint"
	"devbox/internal/devfile"
	"devbox/internal/ipam"
	"devbox/internal/machine"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
	"devbox/internal/workspace"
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
	// byReads means that the step is as before, and would read something else.
	byReads bool
}

// Lines says it in words.
func (c *CachePlan) Lines() (lines []string) {
	if c == nil {
		return nil
	}
	if c.Made != nil {
		lines = append(lines, "restore checkpoint: "+cmp.Or(strings.Join(c.Steps, ", "), build.FirstBoot)+" (made "+ui.Ago(*c.Made)+")")
	}
	switch {
	case c.Next != "":
		lines = append(lines, "run provisioner "+c.Next+" ("+c.Reason+")")
	case c.Reason != "":
		lines = append(lines, "no checkpoint matches ("+c.Reason+")")
	}
	return lines
}

// addCachePlans tells of the machines that up would create, and of those that a rebuild would make otherwise.
// It is silent on whatever it cannot tell without changing something.
func addCachePlans(ctx context.Context, p *workspace.Project, selectors []string, plans []Plan) {
	if !usesCache(p) {
		return
	}
	p = p.WithRecord(recordWithAddresses(ctx, p), p.Existing)
	for _, command := range []string{machine.Up, machine.Rebuild} {
		concerned := func(plan Plan) bool { return (plan.State == provider.NotCreated) == (command == machine.Up) }
		if !slices.ContainsFunc(plans, concerned) {
			continue
		}
		names, _ := p.SelectDeclared(selectors, func(m *devfile.Machine) bool { return m.Autostart || command == machine.Rebuild && p.Exists(m) })
		if command == machine.Up {
			names = slices.DeleteFunc(p.WithDependencies(names), func(name string) bool {
				at := slices.IndexFunc(plans, func(plan Plan) bool { return plan.Name == name })
				return p.Existing[name].Exists() && (at < 0 || plans[at].State != provider.NotCreated)
			})
		}
		found := newForecast(p, p.Existing, names, false).cachePlans(ctx, command)
		for i, plan := range plans {
			changes := slices.ContainsFunc(plan.Changes, func(d machine.Difference) bool { return d.What != "start" && d.What != "resume" })
			if cache := found[plan.Name]; concerned(plan) && cache != nil && (changes || cache.byReads) {
				plans[i].Cache = cache
			}
		}
	}
}

// recordWithAddresses is the project's record as it would be once up had assigned them, if no range has been taken meanwhile.
func recordWithAddresses(ctx context.Context, p *workspace.Project) *state.Project {
	var record state.Project
	if p.Record != nil {
		record = *p.Record
	}
	if len(record.Subnets) == 0 {
		record.Subnets, _ = rememberedSubnets(p)
	}
	record.Subnets, _ = ipam.Plan{
		File: p.File, Records: p.Existing, Previous: record.Subnets, Elsewhere: addressesElsewhere(ctx, p),
	}.Make() // up reports a fault
	return &record
}

func (f forecast) cachePlans(ctx context.Context, command string) map[string]*CachePlan {
	var chains []*chain
	together := f.whyNotTogether(f.coming) == ""
	for _, name := range f.coming {
		m := f.p.Declared(name)
		if !m.Cache || !m.SSH.Enabled {
			continue
		}
		c, err := f.ownChain(ctx, f.p.Slot(name))
		if together = together && err == nil && c.complete; err == nil {
			chains = append(chains, c)
		}
	}
	var ofLab [][]*checkpoint.Checkpoint
	if together && len(chains) > 0 && f.needsLab(chains) {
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
		at, reason := c.departure(f.p.Home)
		if plan.Reason = f.p.File.Hide(reason); reason != "" && at > 0 {
			plan.Next = c.steps[at].title
			plan.byReads = slices.ContainsFunc(c.saved, func(s *checkpoint.Checkpoint) bool { return c.links.Common(s.Chain) > at })
		}
		if len(plan.Lines()) > 0 {
			plans[c.user.Machine] = plan
		}
	}
	return plans
}
