package guest

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"
)

// SetClock steps the guest's clock, which stands still while the guest is saved.
func SetClock(ctx context.Context, r Runner) error {
	return newScript("clock", "package-jobs").
		call("pause_package_jobs").
		call("set_clock", strconv.FormatInt(time.Now().Unix(), 10)).
		notOnWindows().
		run(ctx, r, true, "setting the clock")
}

// clockGrain is how far behind a clock may seem that was set to a whole second, and is read in whole seconds.
const clockGrain = 2 * time.Second

// ClockLag returns by how much at least the guest's clock is behind, or zero. A slow answer never makes it seem so.
func ClockLag(ctx context.Context, r Runner) (time.Duration, error) {
	asked := time.Now().Truncate(time.Second)
	out, err := newScript().call("date", "+%s").notOnWindows().output(ctx, r, false)
	seconds, unreadable := strconv.ParseInt(strings.TrimSpace(out), 10, 64)
	if lag := asked.Sub(time.Unix(seconds, 0)); err == nil && unreadable == nil && lag > clockGrain {
		return lag, nil
	}
	return 0, err
}

// PausePackageJobs keeps the guest's own package updates from starting for an hour, and waits for any that runs.
// A reboot ends the pause. A guest that does not let the user be root is left as it is.
func PausePackageJobs(ctx context.Context, r Runner) error {
	err := newScript("package-jobs").
		call("pause_package_jobs").
		call("await_package_jobs").
		notOnWindows().
		run(ctx, r, true, "waiting for the guest's own package updates")
	if _, refused := errors.AsType[*ExitError](err); refused {
		return nil
	}
	return err
}

// GrowRoot extends the root partition and file system to the end of the disk.
func GrowRoot(ctx context.Context, r Runner) error {
	return newScript("grow").call("grow_root").run(ctx, r, true, "growing the root file system")
}

// Flush writes the guest's caches to disk.
func Flush(ctx context.Context, r Runner) error {
	return newScript().call("sync").onWindows(flushWindows).run(ctx, r, false, "flushing the disk")
}

// PowerOff asks the guest's own init to shut down.
func PowerOff(ctx context.Context, r Runner) error { return power(ctx, r, "poweroff", "/s") }

func power(ctx context.Context, r Runner, command, windowsFlag string) error {
	if err := newScript().call(command).onWindows(shutDownWindows(windowsFlag)).run(ctx, r, true, command); !errors.Is(err, ErrLost) {
		if exit, ok := errors.AsType[*ExitError](err); !ok || exit.Status < 128 { // the shutdown may kill its own messenger
			return err
		}
	}
	return nil
}

// Reboot asks the guest's own init to restart.
func Reboot(ctx context.Context, r Runner) error { return power(ctx, r, "reboot", "/r") }

// BootID differs after every boot.
func BootID(ctx context.Context, r Runner) (string, error) {
	id, err := newScript().call("cat", "/proc/sys/kernel/random/boot_id").onWindows(bootIDWindows("")).output(ctx, r, false)
	return strings.TrimSpace(id), err
}
