package guest

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"time"
)

func checkpointScript(user string) *script {
	return agentScript(user, "package-jobs", "checkpoint").
		call("pause_package_jobs").
		call("prepare_checkpoint", user).
		call("sync")
}

// CheckpointScript is all that PrepareCheckpoint runs. A checkpoint that was prepared by another is outdated.
func CheckpointScript(user string) string { return checkpointScript(user).String() }

// PrepareCheckpoint flushes the guest's disks, and readies it to be restored as it runs. It reports whether it could
// do the second, which takes a hardware clock and a way to become root. If so, the guest must be woken after it is saved.
func PrepareCheckpoint(ctx context.Context, r Runner, user string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, scriptLimit)
	defer cancel()
	var said string
	err := withAgent(ctx, r, user, func() (err error) {
		said, err = checkpointScript(user).output(ctx, r, true)
		return err
	})
	if isRefusal(err) {
		return false, Flush(ctx, r)
	}
	return strings.TrimSpace(said) == "waiting", err
}

// WakeSaved is SetClock for a prepared guest that goes on after its checkpoint.
func WakeSaved(ctx context.Context, r Runner) error { return wake(ctx, r, "saved") }

// WakeRestored gives a guest that was restored from a checkpoint's memory the time, and randomness of its own.
func WakeRestored(ctx context.Context, r Runner) error { return wake(ctx, r, "restored") }

func wake(ctx context.Context, r Runner, as string) error {
	now := strconv.FormatInt(time.Now().Unix(), 10)
	return newScript("checkpoint").call("wake_guest", as, now, rand.Text()+rand.Text()).run(ctx, r, false, "waking the guest")
}
