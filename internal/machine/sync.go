package machine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"devbox/internal/devfile"
	"devbox/internal/folder"
	"devbox/internal/guest"
	"devbox/internal/ui"
)

func (v *vm) syncs(force bool) (syncs []folder.Sync) {
	for _, f := range v.config.Folders {
		if !f.Mount {
			syncs = append(syncs, folder.Sync{Host: f.Host, Guest: f.Guest, Exclude: f.Exclude, Force: force, CacheDir: v.record.Path("sync")})
		}
	}
	return syncs
}

// stillMounted reports a folder that the Devfile now copies, but that is the host's own until the next reload.
func (v *vm) stillMounted(s folder.Sync) bool {
	for _, mount := range v.record.Spec.Mounts {
		if mount.Guest == s.Guest {
			return true
		}
	}
	return false
}

func (v *vm) syncFolders(ctx context.Context, force bool) error {
	for _, s := range slices.DeleteFunc(v.syncs(force), v.stillMounted) {
		err := v.overShared(ctx, "syncing "+s.Guest, func(ctx context.Context, r guest.Runner) error {
			result, err := s.Run(ctx, r)
			v.reportSync(s, result)
			return err
		})
		if err != nil {
			return fmt.Errorf("folder %s: %w", s.Guest, err)
		}
	}
	return nil
}

func (v *vm) reportSync(s folder.Sync, result folder.Result) {
	if result.Copied+result.Deleted > 0 {
		v.task.Sayf("synced %s: %d copied, %d deleted", s.Guest, result.Copied, result.Deleted)
	}
	if len(result.Skipped) > 0 {
		v.task.Warnf("changed in the guest, so left alone in %s: %s (`devbox sync -f %s` overwrites)", s.Guest, ui.Printable(list(result.Skipped)), v.name)
	}
}

// Sync copies the selected machines' folders. With watch it goes on until ctx ends.
func (p *Project) Sync(ctx context.Context, selectors []string, force, watch bool) error {
	copies := func(m *devfile.Machine) bool { return len(m.Folders) > len(m.Mounts()) }
	names, err := p.selectDeclared(selectors, func(m *devfile.Machine) bool { return p.exists(m) && copies(m) })
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(p.File.Machines, copies) {
		return ui.Errorf("the Devfile has no folder of type sync").WithHint(`add one to a machine: folder "/project" { host = "." }.`)
	}
	if err := p.requireCreated(names); err != nil {
		return err
	}
	p.UI.Align(names...)
	b := p.batch(names)
	defer b.logOut()
	if watch {
		b.parallel = len(names)
		return b.each(ctx, func(v *vm, ctx context.Context) error { return v.watchFolders(ctx, force) })
	}
	return b.each(ctx, func(v *vm, ctx context.Context) error {
		if err := v.reach(ctx); err != nil {
			return err
		}
		if err := v.syncFolders(ctx, force); err != nil {
			return err
		}
		v.task.Finish("in sync", "")
		return nil
	})
}

// watchFolders outlasts a reboot of the guest.
func (v *vm) watchFolders(ctx context.Context, force bool) error {
	for {
		if err := v.reach(ctx); err != nil {
			return err
		}
		conn, err := v.login(ctx)
		if err != nil {
			return err
		}
		watchers, watching := errgroup.WithContext(ctx)
		for _, s := range slices.DeleteFunc(v.syncs(force), v.stillMounted) {
			watchers.Go(func() error {
				first := true
				return s.Watch(watching, conn, func(result folder.Result) {
					if v.reportSync(s, result); first {
						v.task.Sayf("watching %s; Ctrl-C ends it", s.Host)
					}
					first = false
				})
			})
		}
		if err := watchers.Wait(); !errors.Is(err, guest.ErrLost) {
			return err
		}
		v.task.Warnf("the connection was lost; connecting again")
		v.logOut()
		if err := guest.Sleep(ctx, time.Second); err != nil {
			return err
		}
		v.read()
	}
}
