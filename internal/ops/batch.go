package ops

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"devbox/internal/generate"
	"devbox/internal/machine"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// DefaultParallel is how many machines are worked on at once when --parallel is not given.
const DefaultParallel = 10

// batch is the machines of one command. Each fails alone, and is then left out of all further work.
type batch struct {
	p        *workspace.Project
	members  []*member
	parallel int
}

// member is one machine of a batch.
type member struct {
	machine.Slot
	p         *workspace.Project
	dependsOn []string
	failure   error
	// ready is set once the command has started it. OwnStepsDone means that none of its own provisioners is pending.
	ready        *machine.Running
	ownStepsDone bool
	memberCache
}

// work is what a command does to one machine.
type work func(context.Context, *member) error

// newBatch takes no locks.
func newBatch(p *workspace.Project, names []string) *batch {
	p.UI.Align(names...)
	b := &batch{p: p, parallel: DefaultParallel}
	for _, name := range names {
		m := &member{Slot: p.Slot(name), p: p}
		if config := p.Declared(name); config != nil {
			m.dependsOn = config.DependsOn
		}
		b.members = append(b.members, m)
	}
	return b
}

// change locks the named machines, runs a command, and leaves the generated files current whatever came of it.
func change(ctx context.Context, p *workspace.Project, names []string, command func(*batch) error) error {
	p, release, err := p.Claim(ctx)
	if err != nil {
		return err
	}
	err = whileLocked(ctx, p, names, command)
	if ctx.Err() == nil {
		generate.WriteOrWarn(ctx, p)
		renewCompanions(ctx, p, slices.Concat(names, withAutoPorts(p, names)))
	}
	release()
	return ui.Join(err, p.Record.Tidy())
}

func whileLocked(ctx context.Context, p *workspace.Project, names []string, command func(*batch) error) error {
	p.UI.Align(names...)
	// Every command locks in the same order, so no two can wait for each other.
	for _, name := range slices.Sorted(slices.Values(names)) {
		release, err := p.Record.MachineLock(name).Acquire(ctx, p.UI.Task(name))
		if err != nil {
			return err
		}
		defer release()
	}
	b := newBatch(p, names)
	defer func() {
		for _, m := range b.members {
			if m.ready != nil {
				m.ready.Close()
			}
		}
	}()
	return command(b)
}

// changeSelected is change for the selected machines. It leaves a folder that never had a machine untouched.
func changeSelected(ctx context.Context, p *workspace.Project, selectors []string, command func(*batch) error) error {
	names, err := p.Select(selectors)
	if err != nil {
		return err
	}
	if p.Record == nil {
		return command(newBatch(p, names))
	}
	return change(ctx, p, names, command)
}

// changeEach is changeSelected for a command that treats each machine alone.
func changeEach(ctx context.Context, p *workspace.Project, selectors []string, do work) error {
	return changeSelected(ctx, p, selectors, func(b *batch) error { return b.each(ctx, do).result(ctx) })
}

// each works on the machines in parallel.
func (b *batch) each(ctx context.Context, do work) *batch {
	b.run(ctx, do, func(*member) []string { return nil })
	return b
}

// inOrder is each, but a machine waits for those that it depends on, and fails if they have.
func (b *batch) inOrder(ctx context.Context, do work) *batch {
	b.run(ctx, do, func(m *member) []string { return m.dependsOn })
	return b
}

// failDependents spares a machine the next step if it could not be started anyway.
func (b *batch) failDependents(ctx context.Context) *batch {
	return b.inOrder(ctx, func(context.Context, *member) error { return nil })
}

func (b *batch) run(ctx context.Context, do work, waitsFor func(*member) []string) {
	byName, done := map[string]*member{}, map[string]chan struct{}{}
	for _, m := range b.members {
		byName[m.Name], done[m.Name] = m, make(chan struct{})
	}
	turns := make(chan struct{}, b.parallel)
	var all sync.WaitGroup
	for _, m := range b.members {
		all.Go(func() {
			defer close(done[m.Name])
			for _, name := range waitsFor(m) {
				if byName[name] == nil {
					continue
				}
				<-done[name]
				if m.failure == nil && byName[name].failure != nil {
					m.failure = fmt.Errorf("not started, because %s failed", name)
				}
			}
			turns <- struct{}{}
			defer func() { <-turns }()
			if m.failure == nil && ctx.Err() == nil {
				m.failure = do(ctx, m)
			}
		})
	}
	all.Wait()
}

// result is every machine's failure.
func (b *batch) result(ctx context.Context) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	var failed []string
	var errs []error
	for _, m := range b.members {
		if m.failure != nil {
			failed = append(failed, m.Name)
			errs = append(errs, workspace.WithMachineName(m.Name, m.failure))
		}
	}
	if len(failed) > 0 && len(b.members) > 1 {
		slices.Sort(failed)
		b.p.UI.Sayf("%d of %d machines failed: %s", len(failed), len(b.members), ui.List(failed))
	}
	return ui.Join(errs...)
}

// where narrows the batch. The members are shared, with their failures.
func (b *batch) where(keep func(*member) bool) *batch {
	part := *b
	part.members = slices.DeleteFunc(slices.Clone(b.members), func(m *member) bool { return !keep(m) })
	return &part
}
