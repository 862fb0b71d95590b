package folder

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"
)

const patience = time.Minute

// startWatch returns after the first sync, with the later reports.
func (r *rig) startWatch(open func() (*fsnotify.Watcher, error)) <-chan Result {
	ctx, cancel := context.WithCancel(context.Background())
	reports, ended := make(chan Result, 1000), make(chan error, 1)
	go func() {
		ended <- r.watch(ctx, r, func(result Result, _ error) { reports <- result }, &watcher{open: open})
	}()
	r.t.Cleanup(func() {
		cancel()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			r.t.Errorf("the watch ended with %v", err)
		}
	})
	r.next(reports)
	return reports
}

func (r *rig) next(reports <-chan Result) Result {
	r.t.Helper()
	select {
	case result := <-reports:
		return result
	case <-time.After(patience):
		r.t.Fatal("the watch reported nothing")
		return Result{}
	}
}

func (r *rig) awaitMirror() {
	r.t.Helper()
	for start := time.Now(); describe(r.Host, false) != describe(r.Guest, false); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > patience {
			r.wantMirror()
		}
	}
}

func (r *rig) followEdits() {
	for _, edit := range []string{
		`echo one >f`,
		`echo two >f.tmp; mv f.tmp f`,
		`mkdir -p a/b/c; echo one >a/b/c/f`,
		`echo two >a/b/c/f`,
		`mv a moved`,
		`echo three >moved/b/c/f`,
		`rm -r moved; mkdir -p moved/b`,
		`echo four >moved/b/f; chmod 700 moved`,
		`rm -r moved f; ln -s f moved`,
	} {
		r.onHost(edit)
		r.awaitMirror()
	}
}

func TestWatch(t *testing.T) {
	onEachGuest(t, func(_ *testing.T, r *rig) {
		r.startWatch(fsnotify.NewWatcher)
		r.followEdits()
	})
}

func TestWatchPollsWithoutInotify(t *testing.T) {
	r := newRig(t, "dash")
	r.startWatch(func() (*fsnotify.Watcher, error) { return nil, syscall.EMFILE })
	r.followEdits()
}

func TestWatchPollsWhenAWatchIsRefused(t *testing.T) {
	r := newRig(t, "dash")
	r.startWatch(func() (*fsnotify.Watcher, error) {
		notify, err := fsnotify.NewWatcher()
		return notify, errors.Join(err, notify.Close())
	})
	r.onHost(`echo one >f`)
	r.awaitMirror()
}

func TestWatchRecoversFromOverflow(t *testing.T) {
	r := newRig(t, "dash")
	opened := make(chan *fsnotify.Watcher, 2)
	r.startWatch(func() (*fsnotify.Watcher, error) {
		notify, err := fsnotify.NewWatcher()
		opened <- notify
		return notify, err
	})
	notify := <-opened
	must(t, notify.Remove(r.Host))
	r.onHost(`echo missed >f`)
	notify.Errors <- fsnotify.ErrEventOverflow
	r.awaitMirror()
}

func TestWatchTakesOneRunForASave(t *testing.T) {
	r := newRig(t, "dash")
	r.Exclude = []string{"*.log"}
	r.onHost(`mkdir d; echo one >d/f; echo one >g`)
	reports := r.startWatch(fsnotify.NewWatcher)
	r.inGuest(`echo own >g`)
	r.runs.Store(0)
	r.onHost(`echo noise >x.log; echo two >../f; mv ../f d/f`)
	if got := r.next(reports); got.Copied != 1 || r.runs.Load() != 1 {
		t.Errorf("got %+v in %d runs", got, r.runs.Load())
	}
	r.onHost(`echo two >g`)
	if got := r.next(reports); !slices.Equal(got.Skipped, []string{"g"}) {
		t.Errorf("got %+v", got)
	}
}

func TestWatchNoticesARestoredSnapshot(t *testing.T) {
	r := newRig(t, "dash")
	r.onHost(`echo one >f`)
	reports := r.startWatch(fsnotify.NewWatcher)
	r.onHost(`cp -a ../home ../snapshot; echo two >../f; mv ../f f`)
	r.next(reports)
	r.onHost(`rm -r ../home; mv ../snapshot ../home; echo one >g`)
	r.awaitMirror()
}

func TestWatchEndsWhenTheFolderGoes(t *testing.T) {
	r := newRig(t, "dash")
	r.onHost(`echo one >f`)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	wantError(t, r.Watch(ctx, r, func(Result, error) { r.onHost(`mv "$PWD" ../away`) }), "no folder")
	wantFile(t, r.Guest+"/f", "one")
}
