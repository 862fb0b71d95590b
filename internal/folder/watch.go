package folder

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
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
	// settleTime is the pause before a pass is repeated because files were changing under it.
	settleTime = 500 * time.Millisecond
)

// Watch syncs once and then after every change, until a sync fails or ctx ends, when it returns ctx's
// error. It reports the first sync, and each later one that did or left something. A *MassDeletion
// is reported once, and stops the syncs only for as long as it lasts.
func (s Sync) Watch(ctx context.Context, r guest.Runner, report func(Result, error)) error {
	return s.watch(ctx, r, report, &watcher{open: fsnotify.NewWatcher})
}

func (s Sync) watch(ctx context.Context, r guest.Runner, report func(Result, error), w *watcher) error {
	sy, err := s.start(r)
	if err != nil {
		return err
	}
	w.root, sy.tree.entering = sy.tree.root, w.add
	w.restart()
	defer w.stop()
	sy.keepShell = true
	defer func() { _ = sy.closeShell(ctx.Err()) }()
	var guestSide *guestWatcher
	if s.TwoWay {
		guestSide = watchGuest(ctx, r, sy.Guest, sy.tree.filter)
		defer guestSide.stop()
		sy.guestFolders, sy.deletions = guestSide.add, &deletionLog{}
	}
	var reported Result
	synced, stopped := false, false
	for d := everything(); ; {
		maps.Copy(d.host, w.take())
		maps.Copy(d.guest, guestSide.take())
		began := time.Now()
		err := sy.pass(ctx, d)
		_, massDeletion := errors.AsType[*MassDeletion](err)
		switch {
		case errors.Is(err, errPartial):
			d = everything()
			continue
		case errors.Is(err, errDeleting), errors.Is(err, errChanging), errors.Is(err, errShrank):
			d = everything()
			if err := guest.Sleep(ctx, settleTime); err != nil {
				return err
			}
			continue
		case massDeletion:
			if !stopped {
				report(sy.takeResult(), err)
			}
			d, stopped = everything(), true
		case err != nil:
			return err
		default:
			if result := sy.takeResult(); !synced || result.isNews(reported) {
				reported = result
				report(result, nil)
			}
			d, synced, stopped = dirty{map[string]bool{}, map[string]bool{}}, true, false
		}
		if err := w.wait(ctx, guestSide.changes(time.Since(began))); err != nil {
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
	return dirty
}

// wait returns when there is something to take, here or from the guest's watcher.
func (w *watcher) wait(ctx context.Context, inGuest <-chan struct{}) error {
	if w.notify == nil {
		w.dirty["."] = true
		select {
		case <-ctx.Done():
		case <-inGuest:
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
		case <-inGuest:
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
