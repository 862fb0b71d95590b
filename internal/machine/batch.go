package machine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"devbox/internal/ui"
)

// DefaultParallel is how many machines are worked on at once when --parallel is not given.
const DefaultParallel = 10

// batch is the machines of one command, all locked.
type batch struct {
	p        *Project
	vms      []*vm
	parallel int
	// ordered makes each machine wait for those that it depends on.
	ordered bool
}

// change locks the named machines, runs work, and leaves the generated files current whatever came of it.
func (p *Project) change(ctx context.Context, names []string, work func(*batch) error) error {
	release, err := p.claim(ctx)
	if err != nil {
		return err
	}
	err = p.locked(ctx, names, work)
	if ctx.Err() == nil {
		if stale := p.generate(ctx); stale != nil {
			p.UI.Task(p.record.Name).Warnf("a generated file is out of date: %v", stale)
		}
	}
	release()
	return ui.Join(err, p.record.Tidy())
}

func (p *Project) locked(ctx context.Context, names []string, work func(*batch) error) error {
	p.UI.Align(names...)
	// Every command locks in the same order, so no two can wait for each other.
	for _, name := range slices.Sorted(slices.Values(names)) {
		release, err := p.record.MachineLock(name).Acquire(ctx, p.UI.Task(name))
		if err != nil {
			return err
		}
		defer release()
	}
	b := p.batch(names)
	defer b.logOut()
	return work(b)
}

// batch takes no locks.
func (p *Project) batch(names []string) *batch {
	b := &batch{p: p, parallel: DefaultParallel}
	for _, name := range names {
		b.vms = append(b.vms, p.vm(name))
	}
	return b
}

func (b *batch) logOut() {
	for _, v := range b.vms {
		v.logOut()
	}
}

// changeEach is change for work that treats each machine alone. It leaves a folder that never had a machine untouched.
func (p *Project) changeEach(ctx context.Context, selectors []string, work func(*vm, context.Context) error) error {
	names, err := p.Select(selectors)
	if err != nil {
		return err
	}
	if p.record == nil {
		return p.batch(names).each(ctx, work)
	}
	return p.change(ctx, names, func(b *batch) error { return b.each(ctx, work) })
}

// each works on the machines in parallel. One's failure stops only those that depend on it.
func (b *batch) each(ctx context.Context, work func(*vm, context.Context) error) error {
	errs := make([]error, len(b.vms))
	done := make([]chan struct{}, len(b.vms))
	index := map[string]int{}
	for i, v := range b.vms {
		done[i], index[v.name] = make(chan struct{}), i
	}
	slots := make(chan struct{}, b.parallel)
	var all sync.WaitGroup
	for i, v := range b.vms {
		all.Go(func() {
			defer close(done[i])
			for _, name := range b.dependencies(v) {
				if at, inBatch := index[name]; inBatch {
					if <-done[at]; errs[at] != nil {
						errs[i] = v.blame(fmt.Errorf("not started, because %s failed", name))
						return
					}
				}
			}
			slots <- struct{}{}
			defer func() { <-slots }()
			if errs[i] = ctx.Err(); errs[i] == nil {
				errs[i] = v.blame(work(v, ctx))
			}
		})
	}
	all.Wait()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	b.summarize(errs)
	return ui.Join(errs...)
}

func (b *batch) dependencies(v *vm) []string {
	if !b.ordered || v.config == nil {
		return nil
	}
	return v.config.DependsOn
}

func (b *batch) summarize(errs []error) {
	failed := map[string]bool{}
	for i, err := range errs {
		if err != nil {
			failed[b.vms[i].name] = true
		}
	}
	if len(failed) > 0 && len(b.vms) > 1 {
		b.p.UI.Sayf("%d of %d machines failed: %s", len(failed), len(b.vms), list(slices.Sorted(maps.Keys(failed))))
	}
}

// only narrows the batch to the named machines.
func (b *batch) only(names []string) *batch {
	part := *b
	part.vms = slices.DeleteFunc(slices.Clone(b.vms), func(v *vm) bool { return !slices.Contains(names, v.name) })
	return &part
}
