package machine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// eachWithSnapshots is changeEach for the snapshot commands. With no selector it takes the machines that wanted accepts.
func (p *Project) eachWithSnapshots(ctx context.Context, selectors []string, wanted func(*state.Machine) bool, none error,
	work func(*vm, context.Context, provider.State) error,
) error {
	if len(selectors) == 0 {
		selectors = slices.DeleteFunc(p.Names(), func(name string) bool { return !p.existing[name].Exists() || !wanted(p.existing[name]) })
		if len(selectors) == 0 {
			return cmp.Or(p.Faults, none)
		}
	}
	return p.changeEach(ctx, selectors, func(v *vm, ctx context.Context) error {
		now, err := v.recover(ctx)
		if err != nil {
			return err
		}
		if now == provider.NotCreated {
			return v.notCreated()
		}
		return work(v, ctx, now)
	})
}

func snapshotIndex(r *state.Machine, name string) int {
	return slices.IndexFunc(r.Snapshots, func(s state.Snapshot) bool { return s.Name == name })
}

func (p *Project) noSnapshot(name string) error {
	var known []string
	for _, s := range p.Snapshots(p.Names()) {
		known = append(known, s.Name)
	}
	return ui.Errorf("there is no snapshot %q%s", name, ui.DidYouMean(name, slices.DeleteFunc(known, func(k string) bool { return k == name }))).
		WithHint("`devbox snapshot list` shows them.")
}

// SaveSnapshot saves the machines as they are. With replace it takes the place of one of that name.
func (p *Project) SaveSnapshot(ctx context.Context, name string, selectors []string, replace bool) error {
	if !devfile.ValidName(name) {
		return UsageError{ui.Errorf("%q is not a valid snapshot name", name).WithHint(devfile.NameRule)}
	}
	return p.eachWithSnapshots(ctx, selectors, func(*state.Machine) bool { return true }, p.requireCreated(nil),
		func(v *vm, ctx context.Context, now provider.State) error {
			return v.saveSnapshot(ctx, name, now, replace)
		})
}

func (v *vm) saveSnapshot(ctx context.Context, name string, now provider.State, replace bool) error {
	r := v.record
	snapshotter, err := capability[provider.Snapshotter](v, "take snapshots")
	switch at := snapshotIndex(r, name); {
	case err != nil:
		return err
	case r.Phase != state.Ready:
		return ui.Errorf("it has never been ready").WithHint("run `devbox up %s` first.", v.name)
	case now == provider.Suspended && (at < 0 || r.Snapshots[at].Complete):
		return v.suspendedDisk()
	case at >= 0 && r.Snapshots[at].Complete && !replace:
		return ui.Errorf("it already has a snapshot %q", name).WithHint("choose another name, or replace it with -f.")
	case at >= 0 && r.Snapshots[at].Complete && now == provider.Running && (!r.Snapshots[at].Running || len(r.Spec.Mounts) > 0):
		// Not every running machine can be saved, and that would show only once the old snapshot is gone.
		return ui.Errorf("snapshot %q cannot be replaced safely while it runs", name).WithHint("halt it first, or delete the snapshot yourself.")
	case at >= 0:
		// An interrupted save may still have the machine paused; deleting waits for that.
		if err := v.deleteSnapshot(ctx, name); err != nil {
			return err
		}
		if now, err = v.inspect(ctx); err != nil {
			return err
		}
	}
	if now == provider.Suspended {
		return v.suspendedDisk()
	}
	if shared, err := guest.SharedOf(r); err == nil {
		shared.Retire(ctx) // or its end in the guest would come back with every restore
	}
	contents := r.Contents
	contents.Steps = maps.Clone(r.Steps)
	r.Snapshots = append(r.Snapshots, state.Snapshot{Name: name, Created: time.Now().UTC(), Running: now == provider.Running, Contents: contents})
	if err := r.Save(); err != nil {
		return err
	}
	if err := snapshotter.SaveSnapshot(ctx, v.machine(), name); err != nil {
		if ctx.Err() == nil {
			_ = v.deleteSnapshot(ctx, name) // if this fails too, the record still marks it as incomplete
		}
		return err
	}
	r.Snapshots[len(r.Snapshots)-1].Complete = true
	if err := r.Save(); err != nil {
		return err
	}
	v.task.Finish("snapshot saved", "devbox snapshot restore "+name+" "+v.name)
	return nil
}

// RestoreSnapshot takes the machines back to a snapshot, and leaves them ready.
func (p *Project) RestoreSnapshot(ctx context.Context, name string, selectors []string) error {
	return p.eachWithSnapshots(ctx, selectors, func(r *state.Machine) bool { return snapshotIndex(r, name) >= 0 }, p.noSnapshot(name),
		func(v *vm, ctx context.Context, _ provider.State) error {
			if err := v.revert(ctx, name); err != nil {
				return err
			}
			now, err := v.inspect(ctx)
			if err != nil {
				return err
			}
			return v.wake(ctx, now)
		})
}

// revert restores the disk and, only once that has succeeded, what the record says of it.
func (v *vm) revert(ctx context.Context, name string) error {
	r := v.record
	snapshotter, err := capability[provider.Snapshotter](v, "take snapshots")
	if err != nil {
		return err
	}
	at := snapshotIndex(r, name)
	if at < 0 || !r.Snapshots[at].Complete {
		return v.p.noSnapshot(name)
	}
	saved := r.Snapshots[at]
	v.changed, r.Unfinished.Restore = true, name
	if err := r.Save(); err != nil {
		return err
	}
	v.hangUp(ctx)
	err = snapshotter.RestoreSnapshot(ctx, v.machine(), saved)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	r.Unfinished.Restore = ""
	if err == nil {
		r.Contents, r.Unfinished.Clock = saved.Contents, saved.Running
		r.Steps = maps.Clone(r.Steps)
	} else if !errors.Is(err, provider.ErrUntouched) {
		// The disk may be in either state, so nothing counts as done on it.
		r.Steps, r.Setup, r.Provisioned = nil, "", false
	}
	return ui.Join(err, r.Save())
}

// DeleteSnapshot removes a snapshot, and leaves the machines as they are.
func (p *Project) DeleteSnapshot(ctx context.Context, name string, selectors []string) error {
	return p.eachWithSnapshots(ctx, selectors, func(r *state.Machine) bool { return snapshotIndex(r, name) >= 0 }, p.noSnapshot(name),
		func(v *vm, ctx context.Context, _ provider.State) error {
			if err := v.deleteSnapshot(ctx, name); err != nil {
				return err
			}
			v.task.Finish("snapshot deleted", "")
			return nil
		})
}

func (v *vm) deleteSnapshot(ctx context.Context, name string) error {
	r := v.record
	snapshotter, err := capability[provider.Snapshotter](v, "take snapshots")
	if err != nil {
		return err
	}
	at := snapshotIndex(r, name)
	if at < 0 {
		return v.p.noSnapshot(name)
	}
	r.Snapshots[at].Complete = false
	if err := r.Save(); err != nil {
		return err
	}
	if err := snapshotter.DeleteSnapshot(ctx, v.machine(), name); err != nil {
		return err
	}
	r.Snapshots = slices.Delete(r.Snapshots, at, at+1)
	return r.Save()
}

// Snapshot is a line of `snapshot list`.
type Snapshot struct {
	Machine string    `json:"machine"`
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	Memory  bool      `json:"memory"`
}

// Snapshots lists those of the named machines, oldest first.
func (p *Project) Snapshots(names []string) []Snapshot {
	all := []Snapshot{}
	for _, name := range names {
		if r := p.existing[name]; r != nil {
			for _, s := range r.Snapshots {
				if s.Complete {
					all = append(all, Snapshot{name, s.Name, s.Created, s.Running})
				}
			}
		}
	}
	return all
}
