package project

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"devbox/internal/checkpoint"
	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/provision"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// afterStep moves the machines along their chains, and saves a checkpoint where one is worth its time.
func (q sequence) afterStep(ctx context.Context, s step, took time.Duration) error {
	onChain := len(q.members) > 0
	for _, m := range q.members {
		if s.source.Run == devfile.Once && s.source.Cache && provision.WhyNotCached(s.work, q.self) == "" {
			m.uncached += took
		}
		onChain = onChain && m.chain.isNext(s)
	}
	if onChain {
		if change := q.changeSinceForecast(s); change != "" {
			q.task.Warnf("no checkpoint is saved from %s on: %s", s.title, change)
			onChain = false
		}
	}
	due := false
	for _, m := range q.members {
		if !onChain {
			m.chain = nil
		} else if m.chain.advance(took) {
			due = true
		}
	}
	if !due {
		return nil
	}
	return q.saveCheckpoint(ctx, q.task)
}

func (c *chain) isNext(s step) bool {
	return c != nil && c.done < len(c.links) && c.steps[c.done].source == s.source
}

// changeSinceForecast says how a step that has run differs from its link, or returns "".
// If it does, there is no telling which of the two the guest has had.
func (q sequence) changeSinceForecast(s step) string {
	c := q.members[0].chain
	lab := c.lab
	if q.self != nil {
		lab = nil
	}
	records, err := readRecords(q.p.record)
	before, now := c.links[c.done].Inputs, q.p.linkInputs(s, records, lab)
	switch {
	case err != nil || now == nil:
		return "its files cannot be read again"
	case maps.Equal(before, now):
		return ""
	}
	return now.Describe(before, now.ChangedSince(before)) + " while the machine was being made"
}

const (
	// usualSaveTime stands in until a checkpoint of the machine has been saved.
	usualSaveTime = 3 * time.Second
	// mostUnsaved bounds a run of quick steps with no checkpoint, in save times.
	mostUnsaved = 10
)

// advance reports whether a checkpoint is due. A step that is quicker than saving gets none, but for the last two:
// so a full match runs nothing, and an edit to the last step runs only that.
func (c *chain) advance(took time.Duration) bool {
	c.done++
	c.unsaved += took
	saveTime := usualSaveTime
	if len(c.saved) > 0 {
		saveTime = c.saved[0].SaveTime
	}
	return c.done == c.own || c.done >= len(c.links)-1 || took > saveTime || c.unsaved > mostUnsaved*saveTime
}

// saveCheckpoint saves the machines together, as far as they have come. If it cannot, they go on without.
func (b *batch) saveCheckpoint(ctx context.Context, task *ui.Task) error {
	start := time.Now()
	var machines []*machine.Saving
	for _, m := range b.members {
		c := m.chain
		saved := &checkpoint.Checkpoint{Owner: c.owner, Project: b.p.record.ID, Chain: c.links[:c.done], Subnets: b.p.record.Subnets}
		machines = append(machines, &machine.Saving{Running: m.ready, Checkpoint: saved})
	}
	err := machine.SaveCheckpoints(ctx, machines)
	if errors.Is(err, machine.ErrNotSaved) {
		for _, m := range b.members {
			m.chain = nil
		}
		task.Warnf("%s", strings.TrimSuffix(err.Error()+"; "+ui.HintOf(err), "; "))
		return nil
	}
	if err != nil {
		return err
	}
	for i, m := range b.members {
		m.chain.saved, m.chain.unsaved = slices.Insert(m.chain.saved, 0, machines[i].Checkpoint), 0
	}
	links := machines[0].Checkpoint.Chain
	task.Took("checkpoint saved: "+links[len(links)-1].Title, start)
	return nil
}

// slowProvisioning is when the cache is worth a word.
const slowProvisioning = 30 * time.Second

// suggestCache speaks once, and not to a user who has decided.
func (b *batch) suggestCache() {
	for _, m := range b.members {
		if m.uncached > slowProvisioning && !b.p.declared(m.Name).CacheSet && m.ready.CanBeSaved() {
			b.p.UI.Sayf("Provisioning took %s. With `cache = true` in the Devfile, a rebuild restores it in seconds.", m.uncached.Round(time.Second))
			return
		}
	}
}

// rememberedSubnets returns the address plan of the project's latest checkpoint, and the ranges of other projects' ones.
// The project's own record goes with its last machine, and a checkpoint matches only at the addresses that it had.
func (p *Project) rememberedSubnets() (own map[string]*state.Subnet, others []*state.Subnet) {
	all, _ := checkpoint.All(p.Home) // at worst they do not match
	for _, c := range all {
		if c.Owner.Dir != p.File.Dir {
			others = slices.AppendSeq(others, maps.Values(c.Subnets))
		} else if own == nil {
			own = c.Subnets
		}
	}
	return own, others
}
