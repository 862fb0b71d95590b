package guest

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A checkpoint's record holds no private key. So a guest accepts a lent key while it is saved, with which a restored
// one is logged in to once, to give it a key of its own.

// Keys are the public keys of that exchange. They are empty for a machine that keeps a shared key.
type Keys struct {
	Lent string
	// Saved is the key of the machine that was saved, and Own that of the one that runs now.
	Saved, Own string
}

func (k Keys) lend(s *script, user string) *script {
	if k.Lent == "" {
		return s
	}
	return s.line("lend_login " + home(user) + " " + Words(k.Lent, keyText(k.Saved)))
}

const ownKeyFiles, allKeyFiles = `"$HOME"/.ssh/authorized_keys*`, `/root/.ssh/authorized_keys* /home/*/.ssh/authorized_keys*`

func (k Keys) takeBack(s *script, files string) *script {
	if k.Lent == "" {
		return s
	}
	return s.line("return_login " + Words(keyText(k.Saved), keyText(k.Own)) + " " + files).call("sync")
}

// Prepared is what came of readying a guest for a checkpoint.
type Prepared struct {
	// Waiting means that it can be restored as it runs, and must be woken after it is saved.
	Waiting bool
	// KeyCopied means that other users accept the machine's key too.
	KeyCopied bool
}

func checkpointScript(user string, keys Keys) *script {
	return keys.lend(agentScript(user, "login", "package-jobs", "checkpoint"), user).
		call("pause_package_jobs").
		call("prepare_checkpoint", user).
		call("sync")
}

// CheckpointScript is all that PrepareCheckpoint runs, keys apart. A checkpoint that was prepared by another is outdated.
func CheckpointScript(user string) string { return checkpointScript(user, Keys{}).String() }

// PrepareCheckpoint lends the key, and flushes the guest's disks. With memory it also readies the guest to be restored
// as it runs, which takes a hardware clock and a way to become root.
func PrepareCheckpoint(ctx context.Context, r Runner, user string, keys Keys, memory bool) (Prepared, error) {
	ctx, cancel := context.WithTimeout(ctx, scriptLimit)
	defer cancel()
	var said string
	var err error
	if memory {
		err = withAgent(ctx, r, user, func() (err error) {
			said, err = checkpointScript(user, keys).output(ctx, r, true)
			return err
		})
	}
	if !memory || isRefusal(err) {
		if said, err = lendAlone(ctx, r, user, keys); err == nil {
			err = Flush(ctx, r)
		}
	}
	words := strings.Fields(said)
	return Prepared{Waiting: slices.Contains(words, "waiting"), KeyCopied: slices.Contains(words, "copied")}, err
}

func lendAlone(ctx context.Context, r Runner, user string, keys Keys) (said string, err error) {
	if keys.Lent == "" {
		return "", nil
	}
	s := keys.lend(newScript("login"), user).onWindows(PowerShell{Library: "login", Script: Call("Grant-Key", keys.Lent, keyText(keys.Lent))})
	if said, err = s.output(ctx, r, true); isRefusal(err) {
		return s.output(ctx, r, false)
	}
	return said, err
}

// ReturnLogin leaves the logged-in user with the machine's own key, and without the lent one.
func ReturnLogin(ctx context.Context, r Runner, keys Keys) error {
	if keys.Lent == "" {
		return nil
	}
	onWindows := Call("Grant-Key", keys.Own, keyText(keys.Own), keyText(keys.Saved), keyText(keys.Lent))
	return keys.takeBack(newScript("login"), ownKeyFiles).onWindows(PowerShell{Library: "login", Script: onWindows}).
		run(ctx, r, false, "installing the machine's key")
}

// ReplaceKeyCopies gives the machine's own key to the users who have the saved one.
func ReplaceKeyCopies(ctx context.Context, r Runner, keys Keys) error {
	return keys.takeBack(newScript("login"), allKeyFiles).run(ctx, r, true, "installing the machine's key for other users")
}

// WakeSaved is SetClock and ReturnLogin for a waiting guest that goes on after its checkpoint.
func WakeSaved(ctx context.Context, r Runner, keys Keys) error { return wake(ctx, r, "saved", keys) }

// WakeRestored is that for a guest that was restored from a checkpoint's memory. It also gets randomness of its own.
func WakeRestored(ctx context.Context, r Runner, keys Keys) error {
	return wake(ctx, r, "restored", keys)
}

func wake(ctx context.Context, r Runner, as string, keys Keys) error {
	now := strconv.FormatInt(time.Now().Unix(), 10)
	s := newScript("login", "checkpoint").call("wake_guest", as, now, rand.Text()+rand.Text())
	return keys.takeBack(s, ownKeyFiles).run(ctx, r, false, "waking the guest")
}
