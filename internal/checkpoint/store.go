package checkpoint

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"devbox/internal/build"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

const retryAfter = 24 * time.Hour

// Store is the checkpoints of one hypervisor.
type Store struct {
	home                   state.Home
	providerName, endpoint string
	scope                  string
	saver                  provider.ImageSaver
	task                   *ui.Task
	// source is the URL of the shared cache that the project trusts, if any.
	source string
	fence  string
}

// NewStore reads nothing yet.
func NewStore(home state.Home, providerName, endpoint string, saver provider.ImageSaver, task *ui.Task) Store {
	return Store{home, providerName, endpoint, fmt.Sprintf("%s-%.6x", providerName, sha256.Sum256([]byte(endpoint))), saver, task, "", ""}
}

// For is the store as one machine sees it. Its project's shared cache may be nil, and its fence is as in a Checkpoint.
func (s Store) For(shared *Shared, fence string) Store {
	if s.fence = fence; shared != nil {
		s.source = shared.URL
	}
	return s
}

// serves reports whether an image that was made behind a fence, or behind none, can stand in for this machine's work.
// A warm image has asked for nothing, but lacks the routes of an open network.
func (s Store) serves(fence string, isWarmImage bool) bool {
	return fence == "" || fence == s.fence || isWarmImage && s.fence != ""
}

// Lock is held around Open and the restore that follows, and while a warm image is looked for and made.
func (s Store) Lock(chain build.Chain) state.Lock { return rootLock(s.home, chain) }

// BuildLock is held while the steps of a chain run, so that another command waits for their checkpoint.
func (s Store) BuildLock(chain build.Chain) state.Lock {
	return s.home.Lock(s.scope + "-build-" + chain.Key())
}

// savingLock is shared while an image exists that has no record yet, and taken alone by a sweep.
func (s Store) savingLock() state.Lock { return s.home.Lock("checkpoints") }

// HoldSweeps keeps images that have no record yet, until release.
func (s Store) HoldSweeps(ctx context.Context) (release func(), err error) {
	return s.savingLock().Share(ctx, s.task)
}

// Related returns those that start as the chain does, and are where new machines go, the most recently used first.
func (s Store) Related(chain build.Chain) ([]*Checkpoint, error) {
	all, err := list(s.home, s.scope, rootOf(chain))
	return slices.DeleteFunc(all, func(c *Checkpoint) bool {
		if c.Source != "" && c.Source != s.source || !s.serves(c.Fence, c.IsWarmImage()) {
			return true
		}
		if c.Unusable != "" {
			return time.Since(c.Made) > retryAfter && c.forget() == nil
		}
		return c.Pool != s.saver.Storage() || !c.loadReads()
	}), err
}

// Keep records a checkpoint whose image is whole. The caller holds off sweeps.
func (s Store) Keep(c *Checkpoint) error {
	c.path = filepath.Join(s.home.Cache, s.scope, recordPrefix+rootOf(c.Chain)+"-"+c.Moment+recordSuffix)
	c.Provider, c.Endpoint, c.Made = s.providerName, s.endpoint, cmp.Or(c.Made, time.Now().UTC())
	if err := c.writeReads(); err != nil {
		return err
	}
	return state.Write(c.path, c)
}

// Open returns what can be restored of a checkpoint. The image lacks its memory if that is damaged or was saved on
// other hardware, and the reason says which.
func (s Store) Open(ctx context.Context, c *Checkpoint, fingerprint string) (image provider.Image, reason string, err error) {
	current, err := read(c.path)
	if err != nil {
		return image, "", err
	}
	if current == nil {
		return image, "", errors.New("another command has just removed it")
	}
	image, reason = current.Image, current.WhyNoMemory
	whole, err := s.saver.HasImage(ctx, image)
	switch {
	case err != nil:
		return image, "", err
	case image.Memory == "":
	case current.Fingerprint != fingerprint:
		image, reason = image.WithoutMemory(), "the hypervisor or its CPU has changed"
	case !whole:
		image, reason = image.WithoutMemory(), "its memory is missing or damaged"
	}
	if !whole {
		if whole, err = s.saver.HasImage(ctx, image.WithoutMemory()); err != nil {
			return image, "", err
		}
	}
	if !whole {
		return image, "", ui.Join(ErrDamaged, c.forget())
	}
	c.Touch()
	return image, reason, nil
}

// ErrDamaged is Open's error for a checkpoint that it has had to forget.
var ErrDamaged = errors.New("its disk is missing or damaged")

// Discard drops a checkpoint that did not work. With a reason, later machines are spared the attempt for a while.
func (s Store) Discard(c *Checkpoint, reason string) error {
	if c.path != "" {
		if err := c.forget(); err != nil {
			return err
		}
	}
	if reason == "" {
		return nil
	}
	return s.Keep(&Checkpoint{
		Chain: c.Chain, Fingerprint: c.Fingerprint, Box: c.Box, Source: c.Source, Fence: s.fence, Unusable: reason, Moment: "unusable",
	})
}

// DropMemory keeps only the disks of a checkpoint whose memory did not work.
func (s Store) DropMemory(ctx context.Context, c *Checkpoint, reason string) error {
	return c.update(ctx, s.home, s.task, func(current *Checkpoint) {
		current.Image, current.WhyNoMemory = current.WithoutMemory(), reason
	})
}

// update changes a record as it is now, if it is still there.
func (c *Checkpoint) update(ctx context.Context, home state.Home, task *ui.Task, change func(current *Checkpoint)) error {
	release, err := c.lock(home).Acquire(ctx, task)
	if err != nil {
		return err
	}
	defer release()
	current, err := read(c.path)
	if current == nil || err != nil {
		return err
	}
	change(current)
	c.Users, c.Doubters = current.Users, current.Doubters
	if len(current.Users) == 0 && !current.IsWarmImage() {
		return c.forget()
	}
	return state.Write(c.path, current)
}
