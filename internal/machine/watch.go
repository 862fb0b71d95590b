package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"devbox/internal/forward"
	"devbox/internal/guest"
	"devbox/internal/ui"
)

// Watching says what Watch does beside keeping the folders in step.
type Watching struct {
	// Force is as for SyncFolders.
	Force bool
	// Ports forwards what the guest listens on, but never from a Reserved port of this computer.
	Ports    bool
	Reserved []int
	// Moved is as for Reach. Disconnect drops the connection to a hypervisor that has failed, so that it is made anew.
	Moved      func()
	Disconnect func(Place)
}

const (
	// silenceLimit is how soon a guest that was paused, restored or cut off counts as gone.
	silenceLimit = 20 * time.Second
	// The pause between two looks at a machine that is away grows from the first to the second.
	shortestPause, longestPause = 300 * time.Millisecond, 3 * time.Second
	// refusedPause keeps failed logins from adding up to a ban.
	refusedPause = 30 * time.Second
)

// Watch keeps the folders in step and forwards the guest's ports, until ctx ends. It waits whenever the machine is away,
// but a watch of folders alone ends when its machine is destroyed.
func (s Slot) Watch(ctx context.Context, w Watching) error {
	if w.Ports {
		release, err := s.Home.Lock("watch-" + s.Project.ID + "-" + s.Name).Try()
		if release == nil {
			return cmp.Or(err, error(ui.Errorf("another `devbox watch` is watching it").WithHint("use that one, or end it.")))
		}
		defer release()
	}
	for existed := false; ; existed = true {
		r, err := s.awaitRunning(ctx, w, existed)
		if err != nil {
			return err
		}
		err = r.watch(ctx, w)
		r.Close()
		if !errors.Is(err, guest.ErrLost) {
			return err
		}
		s.Task.Sayf("the connection was lost")
		if err := guest.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
}

// awaitRunning returns the machine with a login. It says why it waits, each time that the reason changes.
func (s Slot) awaitRunning(ctx context.Context, w Watching, existed bool) (*Running, error) {
	var said string
	var wasGone bool
	for start := time.Now(); ; {
		waited := time.Since(start)
		r, err := s.reachIfFree(ctx, w)
		if err == nil {
			target := guest.TargetOf(r.record)
			target.SilenceLimit = silenceLimit
			if r.conn, err = s.Guests.Dial(ctx, target, min(3*time.Second+waited/4, silenceLimit)); err == nil {
				return r, nil
			}
		}
		// One look may have met a rebuild that had just begun.
		gone := errors.Is(err, ErrNotCreated)
		if gone && wasGone && existed && !w.Ports {
			return nil, err
		}
		wasGone = gone
		if reason := ui.LastLines(err.Error(), 1); reason != said && ctx.Err() == nil {
			said = reason
			s.Task.Sayf("waiting: %s", withHint(reason, err))
		}
		pause := min(shortestPause+waited/20, longestPause)
		if errors.Is(err, guest.ErrRefused) || errors.Is(err, guest.ErrHostKey) {
			pause = min(longestPause+waited/4, refusedPause)
		}
		if err := guest.Sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

var errBusy = errors.New("another devbox command is working on it")

// reachIfFree keeps out of a guest that is being made, restored or provisioned: nothing of a watch belongs in a checkpoint.
func (s Slot) reachIfFree(ctx context.Context, w Watching) (*Running, error) {
	record, err := s.Record()
	if err != nil {
		// A rebuild leaves no record for a while. The machine's own lock would bring a destroyed project's folder back.
		release, lockErr := s.Project.Lock().Try()
		if release == nil {
			return nil, cmp.Or(lockErr, errBusy)
		}
		release()
		return nil, err
	}
	release, err := s.tryLock(ctx)
	if release == nil {
		return nil, cmp.Or(err, errBusy)
	}
	release()
	m, err := s.Peek(ctx)
	if err != nil {
		if !errors.Is(err, ErrNotCreated) {
			w.Disconnect(PlaceOf(record))
		}
		return nil, err
	}
	if err := m.RequireRunning(); err != nil {
		return nil, err
	}
	return s.Reach(ctx, w.Moved)
}

// watch returns guest.ErrLost when the connection ends.
func (r *Running) watch(ctx context.Context, w Watching) error {
	if r.record.Login.WindowsShell != "" {
		return ui.Errorf("devbox cannot watch a Windows guest").WithHint("`devbox ssh -L PORT %s` forwards a port.", r.slot.Name)
	}
	shared, err := r.slot.Guests.Shared(r.record)
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	var parts sync.WaitGroup
	persist := func(work func() error) {
		parts.Go(func() {
			if err := r.retry(ctx, work); err != nil {
				end(err)
			}
		})
	}
	persist(func() error { return r.WatchFolders(ctx, r.slot.Settings.Folders, w.Force) })
	if w.Ports {
		tunnel := guest.Tunnel{Conn: r.conn, Shared: shared}
		ports := &forward.Ports{Task: r.task, Carry: tunnel.Carry, Declared: r.slot.localPorts, Reserved: w.Reserved}
		persist(func() error { return r.watchPorts(ctx, ports) })
	}
	select {
	case <-ctx.Done():
	case <-guest.Lost(r.conn):
		end(guest.ErrLost)
	}
	parts.Wait()
	return context.Cause(ctx)
}

func (r *Running) watchPorts(ctx context.Context, ports *forward.Ports) error {
	defer ports.Close()
	var announce sync.Once
	err := guest.WatchListeners(ctx, r.conn, func(listeners []guest.Listener) {
		announce.Do(func() { r.task.Sayf("watching for ports; Ctrl-C ends it") })
		ports.Update(ctx, listeners)
	})
	return fmt.Errorf("watching for ports: %w", err)
}

// retry repeats work that fails, so that a folder's trouble does not take the ports along, nor the reverse.
func (r *Running) retry(ctx context.Context, work func() error) error {
	var said string
	for pause := time.Second; ; pause = min(2*pause, refusedPause) {
		err := work()
		if err == nil || errors.Is(err, guest.ErrLost) {
			return err
		}
		// A guest that shuts down ends its commands first. That is not worth a word.
		if ended := guest.Sleep(ctx, pause); ended != nil {
			return ended
		}
		if reason := ui.Printable(err.Error()); reason != said {
			said = reason
			r.task.Warnf("%s; trying again", withHint(reason, err))
		}
	}
}

func withHint(text string, err error) string {
	if hint := ui.HintOf(err); hint != "" {
		return fmt.Sprintf("%s (%s)", text, strings.TrimSuffix(ui.Printable(hint), "."))
	}
	return text
}
