package machine

import (
	"context"
	"errors"
	"os"
	"time"

	"devbox/internal/guest"
	"devbox/internal/state"
)

// A guest's clock stands still while the guest is saved or paused, and while this computer sleeps.

const (
	// A command looks at the clock if nothing has for commandClockAge, and a companion after companionClockAge.
	commandClockAge, companionClockAge = 20 * time.Second, time.Minute
	// wakeCheck is how soon a companion notices that this computer has slept.
	wakeCheck = 2 * time.Second
)

// clockPath is a file whose time is that of the last look at the guest's clock.
func clockPath(record *state.Machine) string { return record.Path("clock-checked") }

func noteClockChecked(record *state.Machine) {
	_ = os.WriteFile(clockPath(record), []byte{'\n'}, 0o600) // without it, the clock is only looked at more often
}

// setClock is a step of making a machine ready. A refusal to catch up is only a note.
func setClock(ctx context.Context, r *Running) (err error) {
	switch {
	case r.record.Todo.SetClock:
		if err = r.overShared(ctx, "setting the clock", guest.SetClock); err == nil {
			r.record.Todo.SetClock, r.packageJobsPaused = false, true
		}
	case r.record.WasReady:
		err = r.overShared(ctx, "checking the clock", func(ctx context.Context, conn guest.Runner) error {
			return catchUp(ctx, r.slot, conn, time.Time{})
		})
		if _, refused := errors.AsType[*guest.ExitError](err); refused {
			warn(r.task, err)
			err = nil
		}
	}
	if err == nil {
		noteClockChecked(r.record)
	}
	return err
}

// catchUp sets a clock that is behind. One that is further behind than the last look is old was set so on purpose.
func catchUp(ctx context.Context, s Slot, conn guest.Runner, lastLook time.Time) error {
	lag, err := guest.ClockLag(ctx, conn)
	if err != nil || lag == 0 || lag-commandClockAge > time.Since(lastLook) {
		return err
	}
	if err := guest.SetClock(ctx, conn); err != nil {
		return err
	}
	s.Task.Sayf("set the clock, which was %s behind", lag)
	return nil
}

// checkClock is catchUp unless the last look is younger than age. The caller's own work meets any failure.
func checkClock(ctx context.Context, s Slot, record *state.Machine, age time.Duration, inGuest reach) {
	var lastLook time.Time
	if info, err := os.Stat(clockPath(record)); err == nil {
		lastLook = info.ModTime()
	}
	if !record.WasReady || time.Since(lastLook).Abs() < age {
		return
	}
	err := inGuest(ctx, "checking the clock", func(ctx context.Context, conn guest.Runner) error { return catchUp(ctx, s, conn, lastLook) })
	if _, refused := errors.AsType[*guest.ExitError](err); err == nil || refused {
		noteClockChecked(record)
	}
}

// CheckClock sets the guest's clock if it has stood still since a command last looked.
func CheckClock(ctx context.Context, r *Running) {
	checkClock(ctx, r.slot, r.record, commandClockAge, r.overShared)
}

// keepClock is a companion's part.
func keepClock(ctx context.Context, r *Running) error {
	for {
		if err := guest.Sleep(ctx, wakeCheck); err != nil {
			return err
		}
		checkClock(ctx, r.slot, r.record, companionClockAge, r.InGuest)
	}
}
