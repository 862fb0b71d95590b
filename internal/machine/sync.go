package machine

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"devbox/internal/devfile"
	"devbox/internal/folder"
	"devbox/internal/guest"
	"devbox/internal/state"
	"devbox/internal/ui"
)

func syncDir(record *state.Machine) string { return record.Path("sync") }

// syncs leaves out a folder that the Devfile now copies, but that is the host's own until the next reload.
func (s Slot) syncs(record *state.Machine, folders []devfile.Folder, force bool) (syncs []folder.Sync) {
	var guestPaths []string
	for _, m := range record.Spec.Mounts {
		guestPaths = append(guestPaths, m.Guest)
	}
	mounted := slices.Clone(guestPaths)
	for _, f := range folders {
		guestPaths = append(guestPaths, f.Guest)
	}
	for _, f := range folders {
		if f.Mount || slices.Contains(mounted, f.Guest) {
			continue
		}
		one := folder.Sync{
			Host: f.Host, Guest: f.Guest, Exclude: slices.Clone(f.Exclude), GitIgnore: f.GitIgnore, Force: force, CacheDir: syncDir(record),
			TwoWay: f.TwoWay, Project: s.Project.Dir, Private: []string{s.Home.Data, s.Home.Cache, s.Home.Config},
			RescueDir: filepath.Join(s.Home.Data, "rescued", s.Project.Name, s.Name),
		}
		// What another folder block puts inside this one belongs to another host folder.
		for _, other := range guestPaths {
			if inner, nested := strings.CutPrefix(other, f.Guest+"/"); nested && f.TwoWay {
				one.Exclude = append(one.Exclude, folder.Literal(inner))
			}
		}
		syncs = append(syncs, one)
	}
	return syncs
}

func onlyTwoWay(syncs []folder.Sync) []folder.Sync {
	return slices.DeleteFunc(syncs, func(s folder.Sync) bool { return !s.TwoWay })
}

// SyncFolders carries what has changed. With force the host's version wins where the guest has its own.
func (r *Running) SyncFolders(ctx context.Context, folders []devfile.Folder, force bool) error {
	var twoWay []string
	for _, f := range folders {
		if f.TwoWay {
			twoWay = append(twoWay, f.Guest)
		}
	}
	pairs, err := folder.ReadPairs(syncDir(r.record))
	if err := errors.Join(err, pairs.Keep(twoWay)); err != nil {
		return err
	}
	return r.syncEach(ctx, r.slot.syncs(r.record, folders, force))
}

// SyncTwoWay is SyncFolders for the two-way folders alone, after work in the guest.
func (r *Running) SyncTwoWay(ctx context.Context, folders []devfile.Folder) error {
	return r.syncEach(ctx, onlyTwoWay(r.slot.syncs(r.record, folders, false)))
}

// InStep reports whether this command's syncs have left no change behind.
func (m *Machine) InStep() bool { return !m.synced.leftBehind }

// syncEach goes on after a folder that fails, unless the guest is out of reach.
func (r *Running) syncEach(ctx context.Context, syncs []folder.Sync) error {
	var errs []error
	for _, s := range syncs {
		reached := false
		err := r.slot.syncAsking(ctx, s, func(s folder.Sync) error {
			return r.overShared(ctx, "syncing "+s.Guest, func(ctx context.Context, conn guest.Runner) error {
				reached = true
				result, err := s.Run(ctx, conn)
				r.synced.counts(r.slot, s, result)
				r.synced.warnings(r.slot, s, result)
				return err
			})
		})
		errs = append(errs, err)
		if !reached || ctx.Err() != nil || errors.Is(err, guest.ErrLost) {
			break
		}
	}
	return ui.Join(errs...)
}

// syncAsking runs a sync. At a mass deletion it asks, if there is a terminal, and runs it again on a yes.
func (s Slot) syncAsking(ctx context.Context, one folder.Sync, run func(folder.Sync) error) error {
	err := run(one)
	if mass, stopped := errors.AsType[*folder.MassDeletion](err); stopped {
		question := fmt.Sprintf("%d of the %d files in %s are gone from the guest. Delete them from %s too?",
			mass.Files, mass.Of, one.Guest, one.Host)
		if yes, _ := s.Task.Confirm(ctx, question); yes { // No terminal is a no.
			one.MayDelete = mass.Files
			err = run(one)
		}
	}
	return s.explainSync(one, err)
}

// foldersPerLogin keeps within the ten sessions that sshd allows a connection. A watched folder takes two.
const foldersPerLogin = 3

// WatchFolders is SyncFolders whenever a file changes, until ctx ends or the connection is lost.
func (r *Running) WatchFolders(ctx context.Context, folders []devfile.Folder, force bool) error {
	conn, err := r.login(ctx)
	if err != nil {
		return err
	}
	var conns []guest.Conn
	syncs := r.slot.syncs(r.record, folders, force)
	for i := range syncs {
		if i > 0 && i%foldersPerLogin == 0 {
			if conn, err = r.slot.Guests.Dial(ctx, guest.TargetOf(r.record), loginLimit); err != nil {
				return err
			}
			defer conn.Close()
		}
		conns = append(conns, conn)
	}
	watchers, watching := errgroup.WithContext(ctx)
	for i, s := range syncs {
		watchers.Go(func() error {
			first := true
			return s.Watch(watching, conns[i], func(result folder.Result, err error) {
				var report syncReport
				report.counts(r.slot, s, result)
				report.warnings(r.slot, s, result)
				warn(r.task, r.slot.explainSync(s, err))
				if first {
					r.task.Sayf("watching %s; Ctrl-C ends it", s.Host)
				}
				first = false
			})
		})
	}
	return watchers.Wait()
}
