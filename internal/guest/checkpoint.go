package guest

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"strings"
	"time"

	"devbox/templates"
)

func checkpointScript(memory bool) *script {
	s := newScript("package-jobs", "checkpoint").call("pause_package_jobs").call("await_package_jobs")
	if memory {
		s.call("prepare_checkpoint", templates.AwaitWake)
	}
	return s.call("sync").onWindows(flushWindows)
}

// CheckpointScript is all that PrepareCheckpoint runs. A checkpoint that was prepared by another is outdated.
func CheckpointScript() string { return checkpointScript(true).String() }

// PrepareCheckpoint flushes the guest's disks. With memory it also readies the guest to be restored as it runs, and
// reports whether it could: that takes Python, and a way to become root.
func PrepareCheckpoint(ctx context.Context, r Runner, memory bool) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, scriptLimit)
	defer cancel()
	said, err := checkpointScript(memory).output(ctx, r, true)
	if _, refused := errors.AsType[*ExitError](err); refused {
		return false, Flush(ctx, r)
	}
	return strings.TrimSpace(said) == "waiting", err
}

func wakeScript() *script {
	return newScript("clock", "package-jobs", "checkpoint").
		call("pause_package_jobs").
		call("set_clock", strconv.FormatInt(time.Now().Unix(), 10)).
		notOnWindows()
}

// WakeSaved is SetClock for a guest that goes on after its checkpoint.
func WakeSaved(ctx context.Context, r Runner) error {
	return wakeScript().call("wake_saved").run(ctx, r, true, "setting the clock")
}

// WakeRestored gives a guest that was restored from a checkpoint's memory the time, and randomness of its own.
func WakeRestored(ctx context.Context, r Runner, networked bool) error {
	s := wakeScript().call("wake_restored", rand.Text()+rand.Text())
	if networked {
		s.call("forget_neighbours")
	}
	return s.run(ctx, r, true, "waking the guest")
}
