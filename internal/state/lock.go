package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"devbox/internal/ui"
)

const (
	lockPoll = 20 * time.Millisecond
	// lockLimit outlasts any download or provisioning that is still getting somewhere.
	lockLimit = 2 * time.Hour
)

// Lock is a named lock between processes and between goroutines. The kernel
// frees it when its holder dies, so none is ever stale.
type Lock struct {
	path    string
	purpose string
}

// For says what the holder is about to do, such as "web to make the warm image", for those who then wait.
func (l Lock) For(purpose string) Lock { return Lock{l.path, purpose} }

// Lock names a lock. The name must be usable as a file name.
func (h Home) Lock(name string) Lock { return Lock{path: filepath.Join(h.Data, "locks", name)} }

// Acquire waits for the lock, telling task who holds it. Release may be called more than once.
func (l Lock) Acquire(ctx context.Context, task *ui.Task) (release func(), err error) {
	return l.wait(ctx, task, (*flock.Flock).TryLock)
}

// Share is Acquire for holders that exclude only those who Acquire.
func (l Lock) Share(ctx context.Context, task *ui.Task) (release func(), err error) {
	return l.wait(ctx, task, (*flock.Flock).TryRLock)
}

// Try takes the lock if it is free. If it is not, release is nil.
func (l Lock) Try() (release func(), err error) { return l.try((*flock.Flock).TryLock) }

// TryShare is Try for a holder that excludes only those who Acquire.
func (l Lock) TryShare() (release func(), err error) { return l.try((*flock.Flock).TryRLock) }

// TryFile is Try for a lock that a child process takes over. It is held until every copy of the file is closed.
func (l Lock) TryFile() (*os.File, error) {
	file, err := os.OpenFile(l.path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, file.Close()
	} else if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// IsHeld reports whether anyone holds or shares the lock. It makes no file.
func (l Lock) IsHeld() bool { return !l.isFree(unix.LOCK_EX) }

// Holder returns the id of the process that has acquired the lock, below zero if that is not known, or zero if none has.
func (l Lock) Holder() int {
	if l.isFree(unix.LOCK_SH) {
		return 0
	}
	data, _ := os.ReadFile(l.path)
	pid := -1
	_, _ = fmt.Sscan(string(data), &pid) // it may be being written
	return pid
}

func (l Lock) isFree(how int) bool {
	file, err := os.Open(l.path)
	if err != nil {
		return true
	}
	defer func() { _, _ = unix.Flock(int(file.Fd()), unix.LOCK_UN), file.Close() }()
	return !errors.Is(unix.Flock(int(file.Fd()), how|unix.LOCK_NB), unix.EWOULDBLOCK)
}

func (l Lock) wait(ctx context.Context, task *ui.Task, take func(*flock.Flock) (bool, error)) (func(), error) {
	if release, err := l.try(take); release != nil || err != nil {
		return release, err
	}
	wait := task.Wait("waiting for " + l.holder())
	defer wait.End()
	for start := time.Now(); time.Since(start) < lockLimit; wait.Set("waiting for " + l.holder()) {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(lockPoll):
		}
		if release, err := l.try(take); release != nil || err != nil {
			return release, err
		}
	}
	return nil, ui.Errorf("%s has held a lock for %s", l.holder(), lockLimit).WithHint("let that command finish, or end it.")
}

func (l Lock) try(take func(*flock.Flock) (bool, error)) (func(), error) {
	if err := os.MkdirAll(filepath.Dir(l.path), 0o700); err != nil {
		return nil, err
	}
	file := flock.New(l.path)
	if got, err := take(file); !got {
		return nil, err
	}
	// The command line is not noted: it may hold a secret in --var.
	_ = os.WriteFile(l.path, fmt.Appendf(nil, "%d %s\n", os.Getpid(), l.purpose), 0o600)
	return func() { _ = file.Unlock() }, nil
}

func (l Lock) holder() string {
	data, _ := os.ReadFile(l.path)
	pid, purpose, _ := strings.Cut(strings.TrimSpace(string(data)), " ")
	switch pid {
	case "":
		return "another devbox command"
	case fmt.Sprint(os.Getpid()):
		return cmp.Or(purpose, "another machine of this command")
	default:
		return "another devbox command, process " + pid
	}
}
