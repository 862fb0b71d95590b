package folder

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"

	"devbox/internal/guest"
)

const (
	// A burst of events, such as an editor's save, is over after quietTime, and cut off after burstLimit.
	quietTime  = 30 * time.Millisecond
	burstLimit = 250 * time.Millisecond
	// pollInterval applies when the kernel has no watches to spare.
	pollInterval = 400 * time.Millisecond
	// dirtyLimit is the number of changed names beyond which all is read again.
	dirtyLimit = 1000
)

// Watch syncs once and then after every change on the host, until a sync fails
// or ctx ends, when it returns ctx's error. It reports the first sync, and each
// later one that copied, deleted or skipped something.
func (s Sync) Watch(ctx context.Context, r guest.Runner, report func(Result)) error {
	return s.watch(ctx, r, report, &watcher{open: fsnotify.NewWatcher})
}

func (s Sync) watch(ctx context.Context, r guest.Runner, report func(Result), w *watcher) error {
	sy, err := s.start(r)
	if err != nil {
		return err
	}
	w.root, sy.tree.entering = sy.tree.root, w.add
	w.restart()
	defer w.stop()
	// The cache only saves time, and rewriting it at every save would cost more.
	defer func() { _ = sy.saveCache() }()
	for synced := false; ; {
		var changed []string
		for name := range w.take() {
			names, err := sy.tree.refresh(ctx, name)
			if err != nil {
				return err
			}
			changed = append(changed, names...)
		}
		if !synced || len(changed) > 0 {
			slices.Sort(changed)
			result, err := sy.pass(ctx, slices.Compact(changed))
			switch {
			case errors.Is(err, errShrank): // Its writer is at work, so an event follows.
			case err != nil:
				return err
			case !synced || result.Copied+result.Deleted+len(result.Skipped) > 0:
				synced = true
				report(result)
			}
		}
		if err := w.wait(ctx); err != nil {
			return err
		}
	}
}

// watcher collects the names that may have changed below a host folder.
type watcher struct {
	open   func() (*fsnotify.Watcher, error)
	root   string
	notify *fsnotify.Watcher // nil while polling
	dirs   map[string]bool   // the watched paths
	dirty  map[string]bool   // relative names
	stale  bool              // the watches must be made anew
}

// restart drops all watches. Reading the whole folder then adds them again.
func (w *watcher) restart() {
	w.stop()
	if notify, err := w.open(); err == nil {
		w.notify = notify
	}
	w.dirs, w.dirty, w.stale = map[string]bool{}, map[string]bool{".": true}, false
}

func (w *watcher) stop() {
	if w.notify != nil {
		_ = w.notify.Close()
		w.notify = nil
	}
}

// add watches a folder. If the kernel refuses, all watches are given back and polling takes over.
func (w *watcher) add(dir string) {
	if w.notify == nil || w.dirs[dir] {
		return
	}
	if err := w.notify.Add(dir); err == nil {
		w.dirs[dir] = true
	} else if !gone(err) {
		w.stop()
	}
}

func (w *watcher) take() map[string]bool {
	if w.stale {
		w.restart()
	}
	dirty := w.dirty
	w.dirty = map[string]bool{}
	if dirty["."] || len(dirty) > dirtyLimit {
		return map[string]bool{".": true}
	}
	return dirty
}

// wait returns when there is something to take.
func (w *watcher) wait(ctx context.Context) error {
	if w.notify == nil {
		w.dirty["."] = true
		select {
		case <-ctx.Done():
		case <-time.After(pollInterval):
		}
		return ctx.Err()
	}
	var quiet, limit <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-quiet:
			return nil
		case <-limit:
			return nil
		case event := <-w.notify.Events:
			w.note(event)
		case <-w.notify.Errors: //nolint:errcheck // The queue overflowed, or events were lost some other way.
			w.stale = true
		}
		if quiet = time.After(quietTime); limit == nil {
			limit = time.After(burstLimit)
		}
	}
}

func (w *watcher) note(event fsnotify.Event) {
	name, err := filepath.Rel(w.root, event.Name)
	// The watches below a moved folder would go on reporting its old path.
	if err != nil || w.dirs[event.Name] && event.Has(fsnotify.Rename|fsnotify.Remove) {
		w.stale = true
		return
	}
	w.dirty[name] = true
}
