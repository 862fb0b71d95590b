package machine

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"devbox/internal/companion"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/ui"
)

// Watching says what Watch does beside keeping the two-way folders in step.
type Watching struct {
	companion.Settings
	// Foreground is for a user's watch. It takes the one-way folders too, and outlasts the machine's stops.
	Foreground bool
	// Force is as for Sync.
	Force bool
	// Moved is as for Reach. Disconnect drops the connection to a hypervisor that has failed, so that it is made anew.
	Moved      func()
	Disconnect func(Place)

	blocks *borrowedPorts
}

const (
	// silenceLimit is how soon a guest that was paused, restored or cut off counts as gone.
	silenceLimit = 20 * time.Second
	// The pause between two looks at a machine that is away grows from the first to the second.
	shortestPause, longestPause = 300 * time.Millisecond, 3 * time.Second
	// refusedPause keeps failed logins from adding up to a ban.
	refusedPause = 30 * time.Second
)

// errStopped marks the reasons for which a companion in the background ends.
var errStopped = errors.New("it does not run")

// Watch is the machine's companion, until ctx ends. In the background it ends when the machine stops, but
// outwaits a pause. In the foreground it waits for the machine, though a watch of folders alone ends when that is destroyed.
func Watch(ctx context.Context, s Slot, w Watching) error {
	release, err := becomeCompanion(ctx, s, w)
	if release == nil {
		return err
	}
	defer release()
	w.blocks = &borrowedPorts{}
	defer w.blocks.giveBack()
	var said string
	var existed, wasGone bool
	for since := time.Now(); ; {
		waited := time.Since(since)
		reached, err := watchOnce(ctx, s, w, min(3*time.Second+waited/4, silenceLimit))
		if errors.Is(err, errLetGo) || !reached && !errors.Is(err, guest.ErrSilent) {
			w.blocks.giveBack()
		}
		gone := errors.Is(err, ErrNotCreated)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case !w.Foreground && (gone || errors.Is(err, errStopped)):
			return nil
		case errors.Is(err, errNoWatch), gone && wasGone && existed && !w.Ports: // one look may have met a rebuild
			return err
		}
		existed, wasGone = existed || reached, gone
		reason := "waiting: " + withHint(ui.LastLines(ui.Printable(err.Error()), 1), err)
		if reached {
			since, waited, reason = time.Now(), 0, "the connection was lost"
		}
		if reason != said && !errors.Is(err, errLetGo) || reached {
			said = reason
			s.Task.Sayf("%s", reason)
		}
		pause := min(shortestPause+waited/20, longestPause)
		if errors.Is(err, guest.ErrRefused) || errors.Is(err, guest.ErrHostKey) {
			pause = min(longestPause+waited/4, refusedPause)
		}
		if err := guest.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// becomeCompanion lets a watch take over from the background. If there is another, release is nil.
func becomeCompanion(ctx context.Context, s Slot, w Watching) (release func(), err error) {
	place := s.companionPlace(nil)
	for range 10 { // a command that only looks whether there is one holds the lock for a moment
		if w.Foreground {
			place.Stop(ctx)
		}
		if release, err = place.Alive.Try(); release != nil || err != nil {
			return release, err
		}
		if err := guest.Sleep(ctx, 10*time.Millisecond); err != nil {
			return nil, err
		}
	}
	if w.Foreground {
		return nil, ui.Errorf("another `devbox watch` is watching it").WithHint("use that one, or end it.")
	}
	return nil, nil
}

var errNoWatch = errors.New("devbox cannot watch a Windows guest")

func watchOnce(ctx context.Context, s Slot, w Watching, patience time.Duration) (reached bool, err error) {
	r, err := reachIfFree(ctx, s, w)
	if err != nil {
		return false, err
	}
	defer r.Close()
	if r.record.Login.WindowsShell != "" {
		return false, ui.Errorf("%w", errNoWatch).WithHint("`devbox ssh -L PORT %s` forwards a port.", s.Name)
	}
	return keepConnected(ctx, r, w, patience)
}

var errBusy = errors.New("another devbox command is working on it")

// reachIfFree keeps out of a guest that is being made, restored or provisioned: nothing of a watch belongs in a checkpoint.
func reachIfFree(ctx context.Context, s Slot, w Watching) (*Running, error) {
	record, err := s.Record()
	if err != nil {
		// A rebuild leaves no record for a while.
		if w.Foreground && s.Project.Lock().IsHeld() {
			return nil, errBusy
		}
		return nil, err
	}
	if s.Project.MachineLock(s.Name).IsHeld() {
		return nil, errBusy
	}
	m, err := s.Peek(ctx)
	if err != nil && !errors.Is(err, ErrNotCreated) {
		w.Disconnect(PlaceOf(record))
		if !w.Foreground && requireLogin(record) == nil {
			// The guest may be there all the same, as when the hypervisor's password was given with --var.
			return &Running{Machine: &Machine{slot: s, task: s.Task, record: record}}, nil
		}
	}
	if err != nil {
		return nil, err
	}
	if err := m.RequireRunning(); err != nil && !w.Foreground && m.State() != provider.Suspended {
		return nil, errStopped
	} else if err != nil {
		return nil, err
	}
	return s.Reach(ctx, w.Moved)
}

func withHint(text string, err error) string {
	if hint := ui.HintOf(err); hint != "" {
		return fmt.Sprintf("%s (%s)", text, strings.TrimSuffix(ui.Printable(hint), "."))
	}
	return text
}
