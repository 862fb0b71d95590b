package machine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"devbox/internal/folder"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

func snapshotterOf(m *Machine) (provider.Snapshotter, error) {
	return ability[provider.Snapshotter](m, "take snapshots")
}

// SaveSnapshot saves the machine as it is. With replace, one of that name goes once the new one is whole.
func SaveSnapshot(ctx context.Context, m *Machine, name string, replace bool) error {
	r := m.record
	snapshotter, err := snapshotterOf(m)
	if err := cmp.Or(err, requireSettledDisk(m)); err != nil {
		return err
	}
	if !r.WasReady {
		return neverReady(r.Name)
	}
	if r.Snapshot(name) != nil && !replace {
		return ui.Errorf("it already has a snapshot %q", name).WithHint("choose another name, or replace it with -f.")
	}
	if m.now == provider.Running && m.slot.hasFolders(r, false) {
		// What the snapshot holds of a two-way folder is then on the host too, and a restore has nothing to rescue.
		_, err := syncIfAlive(ctx, m, folder.Request{})
		warn(m.task, err)
	}
	saved := state.Snapshot{
		Name: name, ID: name + "-" + state.NewID(), Created: time.Now().UTC(),
		Running: m.now == provider.Running, StepRunning: r.Todo.EndStep, Contents: r.Contents,
	}
	saved.Contents.Steps = maps.Clone(r.Steps)
	r.Snapshots = append(r.Snapshots, saved)
	if saved.Running {
		stopCompanion(ctx, m)
		retireShared(ctx, m) // or its end in the guest would come back with every restore
		r.Operation.Name = state.Pause
	}
	if err := r.Save(); err != nil {
		return err
	}
	if err := snapshotter.SaveSnapshot(ctx, m.value(), saved); err != nil {
		if ctx.Err() == nil {
			_ = settle(ctx, m) // if this fails too, the next command tries again
		}
		return err
	}
	if old := r.Snapshot(name); old != nil {
		old.Complete = false
	}
	r.Snapshots[len(r.Snapshots)-1].Complete = true
	if err := m.end(); err != nil {
		return err
	}
	warn(m.task, deleteDeadSnapshots(ctx, m))
	m.task.Finish("snapshot saved", "devbox snapshot restore "+name+" "+r.Name)
	return nil
}

// RestoreSnapshot takes the machine back to a snapshot, and leaves it ready. Discard is as for SaveWork.
func RestoreSnapshot(ctx context.Context, m *Machine, name string, discard bool) error {
	r := m.record
	snapshotter, saved, err := findSnapshot(m, name)
	if err != nil {
		return err
	}
	if err := requireFencedSnapshot(m, saved); err != nil {
		return err
	}
	if err := m.slot.unsaved(ctx, saveWork(ctx, m), discard); err != nil {
		return err
	}
	stopCompanion(ctx, m)
	if err := pairingsOf(r).SetRestored(true); err != nil {
		return err
	}
	if err := m.begin(state.Restore, name); err != nil {
		return err
	}
	m.changed = true
	m.closeShared(ctx)
	err = snapshotter.RestoreSnapshot(ctx, m.value(), *saved)
	if errors.Is(err, provider.ErrUntouched) {
		return ui.Join(err, m.end(), pairingsOf(r).SetRestored(false))
	}
	if err != nil {
		return err // the operation stays, since the disk may be in either state
	}
	r.Contents = saved.Contents
	r.Steps = maps.Clone(r.Steps)
	r.Todo.SetClock, r.Todo.EndStep = saved.Running, saved.StepRunning
	if err := m.end(); err != nil {
		return err
	}
	if err := m.inspect(ctx); err != nil {
		return err
	}
	return Resume(ctx, m)
}

// DeleteSnapshot removes a snapshot, and leaves the machine as it is.
func DeleteSnapshot(ctx context.Context, m *Machine, name string) error {
	_, saved, err := findSnapshot(m, name)
	if err != nil {
		return err
	}
	saved.Complete = false
	if err := m.record.Save(); err != nil {
		return err
	}
	if err := deleteDeadSnapshots(ctx, m); err != nil {
		return err
	}
	m.task.Finish("snapshot deleted", "")
	return nil
}

func findSnapshot(m *Machine, name string) (provider.Snapshotter, *state.Snapshot, error) {
	snapshotter, err := snapshotterOf(m)
	saved := m.record.Snapshot(name)
	if err == nil && saved == nil {
		err = NoSnapshot(name, m.record)
	}
	return snapshotter, saved, err
}

// NoSnapshot is the error for a name that none of these machines has.
func NoSnapshot(name string, records ...*state.Machine) error {
	var known []string
	for _, r := range records {
		for _, s := range r.Snapshots {
			if s.Complete {
				known = append(known, s.Name)
			}
		}
	}
	return ui.Errorf("there is no snapshot %q%s", name, ui.DidYouMean(name, known)).WithHint("`devbox snapshot list` shows them.")
}

func isDead(s state.Snapshot) bool { return !s.Complete }

func hasDeadSnapshots(m *Machine) bool { return slices.ContainsFunc(m.record.Snapshots, isDead) }

// deleteDeadSnapshots frees the room of those that were replaced, deleted or never finished.
func deleteDeadSnapshots(ctx context.Context, m *Machine) error {
	snapshotter, err := snapshotterOf(m)
	if err != nil {
		return err
	}
	for r := m.record; hasDeadSnapshots(m); {
		at := slices.IndexFunc(r.Snapshots, isDead)
		if err := snapshotter.DeleteSnapshot(ctx, m.value(), r.Snapshots[at]); err != nil {
			return ui.Errorf("an old copy of snapshot %s could not be deleted, so a later command will try again: %w", r.Snapshots[at].Name, err)
		}
		r.Snapshots = slices.Delete(r.Snapshots, at, at+1)
		if err := r.Save(); err != nil {
			return err
		}
	}
	return nil
}
