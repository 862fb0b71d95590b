package ops

import (
	"context"
	"slices"

	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/provider"
	"devbox/internal/workspace"
)

// Plan is what would change in one machine.
type Plan struct {
	Name    string               `json:"name"`
	State   provider.State       `json:"state"`
	Changes []machine.Difference `json:"changes"`
	Cache   *CachePlan           `json:"cache,omitempty"`
}

// PlansOf compares the selected machines with the Devfile, and changes nothing.
func PlansOf(ctx context.Context, p *workspace.Project, selectors []string) ([]Plan, error) {
	if p.Faults != nil {
		return nil, p.Faults
	}
	statuses, err := StatusOf(ctx, p, selectors)
	if err != nil {
		return nil, err
	}
	for _, status := range statuses {
		if err := CheckMounts(ctx, p, []string{status.Name}, true); err != nil {
			return nil, err
		}
		if p.Declared(status.Name) != nil {
			if err := checkDeclaredAddresses(ctx, p, status.Name, true); err != nil {
				return nil, workspace.WithMachineName(status.Name, err)
			}
		}
	}
	scope := p.Scope(p.Existing)
	shared := stepsOf(p, p.File.Provisioners, sharedSteps, scope)
	plans := make([]Plan, len(statuses))
	for i, status := range statuses {
		plans[i] = Plan{Name: status.Name, State: status.State, Changes: changesOf(p, status, scope, shared)}
	}
	addCachePlans(ctx, p, selectors, plans)
	return plans, nil
}

func changesOf(p *workspace.Project, status Status, scope devfile.Scope, shared []step) []machine.Difference {
	m, r := p.Declared(status.Name), p.Existing[status.Name]
	changes := []machine.Difference{}
	switch {
	case m == nil:
		return append(changes, machine.Difference{What: "orphaned: the Devfile no longer names it", Command: machine.Destroy})
	case status.State == provider.NotCreated:
		return append(changes, machine.Difference{What: "create", Command: machine.Up})
	case r == nil:
		return changes
	case status.State == provider.Stopped:
		changes = append(changes, machine.Difference{What: "start", Command: machine.Up})
	case status.State == provider.Suspended:
		changes = append(changes, machine.Difference{What: "resume", Command: machine.Up})
	}
	_, differences := machine.Compare(p.Declaration(m.Name), r)
	changes = append(changes, differences...)
	if r.Login.Disabled {
		return changes
	}
	steps := slices.Concat(stepsOf(p, m.Provisioners, ownSteps, scope.For(m)), shared)
	var keys []string
	for _, s := range steps {
		keys = append(keys, s.Key)
	}
	for _, s := range steps {
		if s.pendingOn(r) {
			reason := p.File.Hide(s.reasonOn(r, keys))
			changes = append(changes, machine.Difference{What: "run provisioner " + s.title, Reason: reason, Command: machine.Up})
		}
	}
	return changes
}

// stepsOf reads what it can: a step that needs machines yet to come has no key.
func stepsOf(p *workspace.Project, provisioners []*devfile.Provisioner, prefix string, scope devfile.Scope) (steps []step) {
	var keys []string
	for _, provisioner := range provisioners {
		s, _ := readStep(p, provisioner, prefix, scope, keys)
		steps = append(steps, s)
		keys = append(keys, s.Key)
	}
	return steps
}
