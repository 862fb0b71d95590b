package machine

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"devbox/internal/devfile"
	"devbox/internal/folder"
	"devbox/internal/guest"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// syncs leaves out a folder that the Devfile now copies, but that is the host's own until the next reload.
func (r *Running) syncs(folders []devfile.Folder, force bool) (syncs []folder.Sync) {
	for _, f := range folders {
		mounted := slices.ContainsFunc(r.record.Spec.Mounts, func(m state.Mount) bool { return m.Guest == f.Guest })
		if !f.Mount && !mounted {
			syncs = append(syncs, folder.Sync{Host: f.Host, Guest: f.Guest, Exclude: f.Exclude, GitIgnore: f.GitIgnore, Force: force, CacheDir: r.record.Path("sync")})
		}
	}
	return syncs
}

// SyncFolders copies what has changed. With force it overwrites what the guest has changed.
func (r *Running) SyncFolders(ctx context.Context, folders []devfile.Folder, force bool) error {
	for _, s := range r.syncs(folders, force) {
		err := r.overShared(ctx, "syncing "+s.Guest, func(ctx context.Context, conn guest.Runner) error {
			result, err := s.Run(ctx, conn)
			r.reportSync(s, result)
			return err
		})
		if err != nil {
			return fmt.Errorf("folder %s: %w", s.Guest, err)
		}
	}
	return nil
}

// WatchFolders is SyncFolders whenever a file changes, until ctx ends or the connection is lost.
func (r *Running) WatchFolders(ctx context.Context, folders []devfile.Folder, force bool) error {
	conn, err := r.login(ctx)
	if err != nil {
		return err
	}
	watchers, watching := errgroup.WithContext(ctx)
	for _, s := range r.syncs(folders, force) {
		watchers.Go(func() error {
			first := true
			return s.Watch(watching, conn, func(result folder.Result) {
				r.reportSync(s, result)
				if first {
					r.task.Sayf("watching %s; Ctrl-C ends it", s.Host)
				}
				first = false
			})
		})
	}
	return watchers.Wait()
}

func (r *Running) reportSync(s folder.Sync, result folder.Result) {
	if result.Copied+result.Deleted > 0 {
		r.task.Sayf("synced %s: %d copied, %d deleted", s.Guest, result.Copied, result.Deleted)
	}
	if len(result.Skipped) > 0 {
		r.task.Warnf("changed in the guest, so left alone in %s: %s (`devbox sync -f %s` overwrites)",
			s.Guest, ui.Printable(ui.List(result.Skipped)), r.slot.Name)
	}
}

// WithFolders runs a session of `ssh`, and returns its error.
func (s Slot) WithFolders(_ context.Context, _ guest.Runner, _ []devfile.Folder, _ bool, session func() error) error {
	return session()
}
