package ops

import (
	"cmp"
	"context"
	"maps"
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
	// Fetch is nil unless the checkpoint, or else a warm image, would come from the shared cache.
	Fetch *Fetch `json:"fetch,omitempty"`
	// byReads means that the step is as before, and would read something else.
	byReads bool
}

// Fetch is what would be downloaded from the shared cache.
type Fetch struct {
	Bytes int64 `json:"bytes"`
	// Memory is false if the machine would boot from the disks.
	Memory bool `json:"memory"`
	// Box means that the box must be fetched first, and is taken to be the one that was pushed.
	Box bool `json:"box"`
}

func (f *Fetch) line(what string) string {
	if f.Box {
		what = "the box, and " + what
	}
	if !f.Memory {
		what += " without its memory"
	}
	return "fetch " + what + " from the shared cache (" + ui.Bytes(f.Bytes) + ")"
}

// Lines says it in words.
func (c *CachePlan) Lines() (lines []string) {
	if c == nil {
		return nil
	}
	if c.Fetch != nil && c.Made == nil {
		lines = append(lines, c.Fetch.line("the warm image"))
	} else if c.Fetch != nil {
		lines = append(lines, c.Fetch.line("the checkpoint"))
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
	if !usesCache(p) && p.Shared == nil {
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
		record.Subnets, _ = rememberedSubnets(ctx, p)
	}
	record.Subnets, _ = ipam.Plan{
		File: p.File, Records: p.Existing, Previous: record.Subnets, Elsewhere: addressesElsewhere(ctx, p),
	}.Make() // up reports a fault
	return &record
}

func (f forecast) cachePlans(ctx context.Context, command string) map[string]*CachePlan {
	var chains []*chain
	plans := map[string]*CachePlan{}
	together := f.whyNotTogether(f.coming) == ""
	for _, name := range f.coming {
		m := f.p.Declared(name)
		if !m.SSH.Enabled || !m.Cache && f.p.Shared == nil {
			continue
		}
		c, err := f.ownChain(ctx, f.p.Slot(name))
		together = together && err == nil && c.complete
		if err != nil {
			continue
		}
		if plans[name] = (&CachePlan{Command: command, Steps: []string{}}); m.Cache {
			chains = append(chains, c)
		} else {
			f.planWarmImage(ctx, c, plans[name])
		}
	}
	restoresLab := false
	if together && len(chains) > 0 && f.needsLab(chains) {
		f.addShared(chains)
		restoresLab = f.planRestore(ctx, chains, true, plans)
	}
	for _, c := range chains {
		plan := plans[c.user.Machine]
		if !restoresLab && !f.planRestore(ctx, []*chain{c}, false, plans) {
			f.planWarmImage(ctx, c, plan)
		}
		at, reason := c.departure(f.p.Home)
		if plan.Reason = f.p.File.Hide(reason); reason != "" && at > 0 {
			plan.Next = c.steps[at].title
			plan.byReads = slices.ContainsFunc(c.saved, func(s *checkpoint.Checkpoint) bool { return c.links.Common(s.Chain) > at })
		}
	}
	maps.DeleteFunc(plans, func(_ string, plan *CachePlan) bool { return len(plan.Lines()) == 0 })
	return plans
}

// planRestore notes the checkpoints that the machines would start from, and reports whether there are any.
func (f forecast) planRestore(ctx context.Context, chains []*chain, ofLab bool, plans map[string]*CachePlan) bool {
	offer, sets := findLonger(ctx, f.p, chains, ofLab), matches(chains, ofLab)
	if offer == nil && len(sets) == 0 {
		return false
	}
	for i, c := range chains {
		plan := plans[c.user.Machine]
		if offer != nil {
			plan.Fetch = &Fetch{offer.Size(ctx, i), offer.HasMemory(i), c.LacksBox}
			c.saved = slices.Insert(c.saved, 0, &checkpoint.Checkpoint{Chain: offer.Chain(i), Made: offer.Made()})
		}
		from := c.saved[0]
		if offer == nil {
			from = sets[0][i]
		}
		plan.Steps, plan.Made = c.links[:len(from.Chain)].Steps(), &from.Made
	}
	return true
}

func (f forecast) planWarmImage(ctx context.Context, c *chain, plan *CachePlan) {
	if c.Warm == nil || c.WarmImage() != nil {
		return
	}
	if offer := f.p.Shared.Find(ctx, []checkpoint.Wanted{*c.Warm}, 1); offer != nil {
		plan.Fetch = &Fetch{offer.Size(ctx, 0), true, c.LacksBox}
	}
}
