package machine

import (
	"context"
	"maps"

	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// settle is the one place that deals with an interrupted operation. It clears litter away, and never finishes what
// would discard work: the user may have used the machine since. It leaves the machine inspected, or gives ErrNotCreated.
func settle(ctx context.Context, m *Machine) error {
	if err := removeScratch(ctx, m); err != nil {
		return err
	}
	interrupted := m.record.Operation.Name
	if interrupted != state.Create {
		if err := m.inspect(ctx); err != nil {
			return err
		}
	}
	if interrupted == state.Create || interrupted == state.Destroy && m.isGone() {
		m.task.Sayf("clearing away what an interrupted command left")
		if err := m.remove(ctx); err != nil {
			return err
		}
		return m.slot.notCreated()
	}
	if m.isGone() {
		return m.slot.notCreated()
	}
	if hasDeadSnapshots(m) {
		// This also waits for a save that is still under way.
		warn(m.task, deleteDeadSnapshots(ctx, m))
		if err := m.inspect(ctx); err != nil {
			return err
		}
	}
	switch interrupted {
	case state.Destroy:
		m.task.Warnf("a destroy was interrupted before it removed a disk, so the machine stays")
	case state.Restore:
		keepAfterRestore(m)
	case state.Pause:
		if m.now == provider.Suspended {
			warn(m.task, powerOn(ctx, m))
		}
		if m.CanBeSaved() { // half a checkpoint may be left
			warn(m.task, m.store().Sweep(ctx))
		}
	default:
		return nil // create goes on with a warm-up
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return m.end()
}

// keepAfterRestore accepts the disk in whichever state it is. Only what is true of both counts as done.
func keepAfterRestore(m *Machine) {
	r := m.record
	m.task.Warnf("the restore of snapshot %s was interrupted, and may or may not have taken place", r.Operation.Subject)
	var then state.Contents
	if saved := r.Snapshot(r.Operation.Subject); saved != nil {
		then = saved.Contents
	}
	before := len(r.Steps)
	maps.DeleteFunc(r.Steps, func(key, digest string) bool { return then.Steps[key] != digest })
	r.Provisioned = r.Provisioned && len(r.Steps) == before
	if r.Setup != then.Setup {
		r.Setup = ""
	}
	r.Todo.SetClock = true
}

// unfinishedRestore tells a command that settles nothing that the machine's state is in doubt.
func unfinishedRestore(r *state.Machine) error {
	if r.Operation.Name != state.Restore {
		return nil
	}
	return ui.Errorf("the restore of snapshot %s has not finished, so the machine may or may not have gone back", r.Operation.Subject).
		WithHint("`devbox snapshot restore %s %s` does it again, and any other command keeps the machine as it is.", r.Operation.Subject, r.Name)
}
