package ops

import (
	"context"
	"errors"
	"slices"

	"devbox/internal/devfile"
	"devbox/internal/generate"
	"devbox/internal/machine"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// skipFlags has the flag with which a command goes ahead without its steps.
var skipFlags = map[devfile.RunWhen]string{devfile.BeforeHalt: "-f", devfile.BeforeDestroy: "--discard"}

// runStepsBefore runs the provisioners that come before a halt or a destroy: the top-level ones, then each machine's
// own. All machines still run then. One whose step fails is marked as failed, so the command leaves it alone.
func runStepsBefore(ctx context.Context, b *batch, options Provisioning) {
	p, when := b.p, options.Before
	if !p.File.MayRunBefore(when) && p.Faults != nil {
		return
	}
	isDue := func(step *devfile.Provisioner) bool { return step.Run == when }
	shared := slices.ContainsFunc(p.File.Provisioners, isDue)
	hasOwn := func(m *member) bool {
		return p.Declared(m.Name) != nil && slices.ContainsFunc(p.Declared(m.Name).Provisioners, isDue)
	}
	standing := b.where(func(m *member) bool { return m.failure == nil })
	standing.each(ctx, func(ctx context.Context, m *member) error {
		if p.Faults == nil && !hasOwn(m) && (!shared || p.Declared(m.Name) == nil) {
			return nil
		}
		return startForSteps(ctx, m, when)
	})
	started := standing.where(func(m *member) bool { return m.ready != nil })
	if len(started.members) > 0 {
		_ = generate.WriteAll(ctx, p) // as in provisionOwn
	}
	if shared && len(started.members) > 0 {
		p.UI.Align(p.Record.Name)
		err := sequence{started, p.File.Provisioners, nil, p.UI.Task(p.Record.Name), options}.run(ctx)
		started.each(ctx, func(context.Context, *member) error { return err })
	}
	started.where(hasOwn).each(ctx, func(ctx context.Context, m *member) error {
		config, alone := p.Declared(m.Name), &batch{p: p, members: []*member{m}, parallel: 1}
		return sequence{alone, config.Provisioners, config, m.Task, options}.run(ctx)
	})
	for _, m := range standing.members {
		if m.ready != nil {
			m.ready.Close()
			m.ready = nil
		}
		if m.failure != nil {
			m.failure = ui.Errorf("%w", m.failure).WithHint("%s With %s, no %s step runs.", ui.HintOf(m.failure), skipFlags[when], when)
		}
	}
}

// startForSteps makes the machine ready, unless it has nothing that a step could work on.
func startForSteps(ctx context.Context, m *member, when devfile.RunWhen) error {
	record, _ := m.Record() // the command itself deals with one that is damaged
	if !record.Exists() || !record.WasReady || record.Login.Disabled || record.Operation.Name == state.Destroy {
		return nil
	}
	existing, err := m.Open(ctx)
	switch {
	case errors.Is(err, machine.ErrNotCreated):
		return nil
	case err != nil:
		return err
	case when == devfile.BeforeHalt && existing.State() == provider.Stopped:
		return nil
	case m.p.Faults != nil:
		return ui.Errorf("the Devfile has a %s step, which cannot run while the Devfile has faults", when).
			WithHint("`devbox validate` shows them.")
	}
	if existing.State() != provider.Running {
		if err := checkAddresses(ctx, m.p, record); err != nil {
			return err
		}
	}
	if m.ready, err = existing.Start(ctx); err != nil {
		return err
	}
	return m.sync(ctx, true)
}
