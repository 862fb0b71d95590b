package folder

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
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

var edits = []string{
	`echo one >f`,
	`echo two >f.tmp; mv f.tmp f`,
	`mkdir -p a/b/c; echo one >a/b/c/f`,
	`echo two >a/b/c/f`,
	`mv a moved`,
	`echo three >moved/b/c/f`,
	`rm -r moved; mkdir -p moved/b`,
	`echo four >moved/b/f; chmod 700 moved`,
	`rm f; mkdir f; echo five >f/g`,
	`rm -r moved f; ln -s f moved`,
}

func (r *rig) followEdits() {
	for _, edit := range edits {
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

func TestWatchStartsNoShellForASave(t *testing.T) {
	r := newRig(t, "dash")
	r.Exclude = []string{"*.log"}
	r.onHost(`mkdir d; echo one >d/f; echo one >g`)
	reports := r.startWatch(fsnotify.NewWatcher)
	r.inGuest(`echo own >g`)
	r.runs.Store(0)
	r.onHost(`echo noise >x.log; echo two >../f; mv ../f d/f`)
	if got := r.next(reports); got.Copied != 1 || r.runs.Load() != 0 {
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

// withoutPython leaves the guest no way to send events.
func (r *rig) withoutPython() { must(r.t, os.Symlink("/bin/false", r.base+"/stubs/python3")) }

func TestWatchFollowsTheGuest(t *testing.T) {
	for name, prepare := range map[string]func(*rig){"events": func(*rig) {}, "polling": (*rig).withoutPython} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "dash")
			prepare(r)
			r.twoWay(`echo keep >keep`)
			r.startWatch(fsnotify.NewWatcher)
			for _, edit := range edits {
				r.inGuest(strings.TrimSuffix(edit, "; chmod 700 moved")) // A folder's mode goes one way only.
				r.awaitMirror()
			}
			r.onHost(`rm moved`)
			r.followEdits()
		})
	}
}

func TestWatchIsIdleWhileNothingChanges(t *testing.T) {
	r := newRig(t, "dash")
	r.Exclude = []string{"*.log"}
	r.twoWay(smallTree)
	reports := r.startWatch(fsnotify.NewWatcher)
	r.inGuest(`echo own >d/f`)
	if got := summary(r.next(reports)); got != "fetched 1" {
		t.Fatalf("got %s", got)
	}
	for start := time.Now(); ; {
		r.sent.Store(0)
		must(t, os.WriteFile(r.Guest+"/a.log", nil, 0o644))
		time.Sleep(2 * guestPollInterval)
		if r.sent.Load() == 0 {
			break
		}
		if time.Since(start) > patience {
			t.Fatal("the watch does not come to rest")
		}
	}
}

func TestWatchStopsAtASlowMassDeletion(t *testing.T) {
	r := newRig(t, "dash")
	r.twoWay(`for i in $(seq 30); do echo $i >$i; done`)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var deleting sync.WaitGroup
	start := sync.OnceFunc(func() {
		deleting.Go(func() {
			for i := range 30 {
				_ = os.Remove(fmt.Sprint(r.Guest, "/", i+1))
				time.Sleep(settleTime / 10 * time.Duration(1+i%4/3*15))
			}
		})
	})
	var stopped error
	_ = r.Watch(ctx, r, func(_ Result, err error) {
		if start(); err != nil {
			stopped = err
			cancel()
		}
	})
	deleting.Wait()
	wantError(t, stopped, "gone from the guest")
	if left := len(holds(r.Host)); left < 15 {
		t.Errorf("the host has %d files left", left)
	}
}
