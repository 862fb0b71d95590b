package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"golang.org/x/sync/errgroup"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/provision"
	"devbox/internal/state"
)

// Step is a provisioner, as a record knows it.
type Step struct {
	Key, Digest string
	// Inputs returns what else decides the step on a machine, or nil if that is not tracked.
	Inputs func(machine string) state.StepInputs
	// Partial marks a dry run, or one of only some of its work. That leaves the step as done or as pending as it was.
	Partial bool
}

// RunGuestStep runs a step in the guest, and records it.
func (r *Running) RunGuestStep(ctx context.Context, step Step, work provision.GuestStep) error {
	if _, err := r.login(ctx); err != nil {
		return err
	}
	r.record.Todo.EndStep = true
	if err := beginStep(ctx, r, step); err != nil {
		return err
	}
	err := runThroughReboot(ctx, r, work)
	if _, failed := errors.AsType[*guest.ExitError](err); failed && ctx.Err() == nil {
		warn(r.task, checkLogin(ctx, r))
	}
	r.record.Todo.EndStep = ctx.Err() != nil || errors.Is(err, guest.ErrLost)
	return finishStep(ctx, r, step, err)
}

// RunHostStep runs a step once for all these machines, and records it in each.
func RunHostStep(ctx context.Context, machines []*Running, step Step, work func() error) error {
	err := onEach(machines, func(r *Running) error {
		r.record.Todo.EndStep = true
		return beginStep(ctx, r, step)
	})
	if err != nil {
		return err
	}
	// The flush needs a login from before the step, which may change sshd. Without one it tries again itself.
	var loggingIn sync.WaitGroup
	for _, r := range machines {
		if shared, err := r.slot.Guests.Shared(r.record); err == nil && r.conn == nil {
			loggingIn.Go(func() { _ = shared.Open(ctx) })
		}
	}
	outcome := work()
	loggingIn.Wait()
	return onEach(machines, func(r *Running) error {
		if r.record.Todo.EndStep = ctx.Err() != nil; r.record.Todo.EndStep {
			brief, cancel := guest.TimeToEnd(ctx)
			defer cancel()
			_ = endAnsible(brief, r) // the next command makes sure
		}
		return finishStep(ctx, r, step, outcome)
	})
}

// onEach returns the first error, once all have finished.
func onEach(machines []*Running, work func(*Running) error) error {
	var all errgroup.Group
	for _, r := range machines {
		all.Go(func() error { return work(r) })
	}
	return all.Wait()
}

func pausePackageJobs(ctx context.Context, r *Running) {
	if !r.packageJobsPaused {
		warn(r.task, r.overShared(ctx, "waiting for the guest's own package updates", guest.PausePackageJobs))
		r.packageJobsPaused = true
	}
}

func beginStep(ctx context.Context, r *Running, step Step) error {
	pausePackageJobs(ctx, r)
	r.changed = true
	if !step.Partial {
		r.record.Provisioned = false
		delete(r.record.Steps, step.Key)
	}
	return cmp.Or(context.Cause(ctx), r.record.Save())
}

// finishStep records a step as done once it has succeeded, and its effects are on the guest's disk.
func finishStep(ctx context.Context, r *Running, step Step, outcome error) error {
	if outcome == nil {
		outcome = secureStep(ctx, r)
	}
	// The step may have changed the user's groups, shell or limits, which only a new login sees.
	r.Close()
	retireShared(ctx, r.Machine)
	if outcome == nil && !step.Partial {
		return cmp.Or(r.KeepStep(step), r.record.Save())
	}
	if errors.Is(outcome, guest.ErrLost) && r.inspect(ctx) == nil && r.now == provider.OutOfSpace {
		outcome = r.outOfSpace()
	}
	_ = r.record.Save() // the record that stands is right, only more careful
	return outcome
}

// secureStep outwaits a reboot that the step has asked for, and puts its work on the disk. It may have shut the guest down.
func secureStep(ctx context.Context, r *Running) error {
	err := checkLogin(ctx, r)
	if err == nil {
		err = r.flush(ctx)
	}
	if err == nil || r.inspect(ctx) == nil && r.now == provider.Stopped {
		return nil
	}
	return fmt.Errorf("it ran, but its work may not be on the disk: %w", err)
}

func (r *Running) flush(ctx context.Context) error {
	const what = "flushing the disk"
	err := r.overShared(ctx, what, guest.Flush)
	if _, killed := errors.AsType[*guest.ExitError](err); killed || errors.Is(err, guest.ErrLost) {
		r.Close()
		err = r.InGuest(ctx, what, guest.Flush)
	}
	return err
}

func stepMark(r *Running) string { return "devbox-step-" + r.record.Stamp.Machine }

// endEarlierStep makes sure that no step runs twice at once, even after devbox was killed.
func endEarlierStep(ctx context.Context, r *Running) error {
	if !r.record.Todo.EndStep {
		return nil
	}
	err := r.overShared(ctx, "ending an interrupted provisioner", func(ctx context.Context, conn guest.Runner) error {
		return cmp.Or(guest.EndMarked(ctx, conn, stepMark(r)), endAnsible(ctx, r))
	})
	r.record.Todo.EndStep = err != nil
	return err
}

func endAnsible(ctx context.Context, r *Running) error {
	shared, err := r.slot.Guests.Shared(r.record)
	if err != nil {
		return err
	}
	return shared.EndAnsible(ctx)
}

// KeepStep notes a step as done with its inputs as they are now. FinishProvisioning saves that.
func (r *Running) KeepStep(step Step) error {
	inputs := step.Inputs(r.slot.Name)
	if r.record.Steps[step.Key] == state.StepEntry(step.Digest, inputs) {
		return nil
	}
	return r.record.SetStep(step.Key, step.Digest, inputs)
}

// FinishProvisioning records whether any step is still pending, and forgets those that the Devfile no longer has.
func (r *Running) FinishProvisioning(provisioned bool, obsolete func(key string) bool) error {
	maps.DeleteFunc(r.record.Steps, func(key, _ string) bool { return obsolete(key) })
	r.record.Provisioned = provisioned
	if err := r.record.Save(); err != nil {
		return err
	}
	r.record.SweepInputs()
	return nil
}
