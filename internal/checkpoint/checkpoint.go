// Package checkpoint knows which saved guests exist on a hypervisor, and which of them to evict.
// A warm image is such a guest: a box that has booted, and has no identity yet.
package checkpoint

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Checkpoint is the record of a saved guest. It is written last, so it marks the image as whole.
type Checkpoint struct {
	state.Versioned
	// Key digests all that devbox put into the guest, and Fingerprint all that the hypervisor did.
	Key         string `json:"key"`
	Fingerprint string `json:"fingerprint,omitempty"`
	Box         string `json:"box,omitempty"` // its digest
	// Unusable, if set, is why even a new image failed. There is none then, and none is made for retryAfter.
	Unusable   string `json:"unusable,omitempty"`
	InstanceID string `json:"instance_id,omitempty"`
	provider.Image

	path string
	used time.Time // the file's own time
}

const retryAfter = 24 * time.Hour

// Store is the checkpoints of one hypervisor.
type Store struct {
	home  state.Home
	scope string
	saver provider.ImageSaver
	task  *ui.Task
}

// NewStore reads nothing yet.
func NewStore(home state.Home, providerName, endpoint string, saver provider.ImageSaver, task *ui.Task) Store {
	return Store{home, fmt.Sprintf("%s-%.6x", providerName, sha256.Sum256([]byte(endpoint))), saver, task}
}

// Lock is held while the checkpoint of a key is looked for, made, restored or evicted.
func (s Store) Lock(key string) state.Lock { return s.home.Lock(s.scope + "-warm-" + key) }

// savingLock is shared while an image exists that has no record yet, and taken alone by a sweep.
func (s Store) savingLock() state.Lock { return s.home.Lock("checkpoints") }

func (s Store) path(key string) string {
	return filepath.Join(s.home.Cache, s.scope, "warm-"+key+".json")
}

// Find returns the checkpoint of a key, which may be Unusable, or nil. It forgets one that is outdated or damaged.
func (s Store) Find(ctx context.Context, key, fingerprint string) (*Checkpoint, error) {
	c, err := read(s.path(key))
	switch {
	case c == nil || err != nil:
		return nil, err
	case c.Fingerprint != fingerprint, c.Unusable != "" && time.Since(c.used) > retryAfter:
		return nil, c.forget()
	case c.Unusable != "":
		return c, nil
	}
	whole, err := s.saver.HasImage(ctx, c.Image)
	if err != nil {
		return nil, err
	}
	if !whole {
		s.task.Warnf("the warm image is missing or damaged")
		return nil, c.forget()
	}
	_ = os.Chtimes(c.path, time.Time{}, time.Now()) // it only decides what is evicted first
	return c, nil
}

// Save ends a running template, and completes and records c as its checkpoint.
func (s Store) Save(ctx context.Context, template provider.Machine, c *Checkpoint) error {
	release, err := s.savingLock().Share(ctx, s.task)
	if err != nil {
		return err
	}
	defer release()
	if c.Image, err = s.saver.SaveImage(ctx, template); err != nil {
		return err
	}
	c.path = s.path(c.Key)
	return state.Write(c.path, c)
}

// Discard drops a checkpoint that did not work. With a reason, later machines are spared the attempt for a while.
func (s Store) Discard(ctx context.Context, c *Checkpoint, reason string) error {
	release, err := s.Lock(c.Key).Acquire(ctx, s.task)
	if err != nil {
		return err
	}
	defer release()
	current, err := read(s.path(c.Key))
	switch {
	case err != nil:
		return err
	case current != nil && current.Memory != c.Memory:
		return nil // another machine has replaced it meanwhile
	case reason != "":
		return state.Write(s.path(c.Key), &Checkpoint{Key: c.Key, Fingerprint: c.Fingerprint, Box: c.Box, Unusable: reason})
	}
	return c.forget()
}

// read returns nil for a record that is missing or damaged.
func read(path string) (*Checkpoint, error) {
	c := &Checkpoint{path: path}
	info, err := os.Stat(path)
	if err == nil {
		c.used = info.ModTime()
		err = state.Read(path, c)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, state.ErrDamaged) {
		return nil, nil
	}
	return c, err
}

const everyScope = "*"

// list returns a scope's checkpoints, the most recently used first.
func list(home state.Home, scope string) ([]*Checkpoint, error) {
	names, _ := fs.Glob(os.DirFS(home.Cache), scope+"/warm-*.json") // the pattern is valid
	var all []*Checkpoint
	for _, name := range names {
		c, err := read(filepath.Join(home.Cache, name))
		if err != nil {
			return nil, err
		}
		if c != nil {
			all = append(all, c)
		}
	}
	slices.SortFunc(all, func(a, b *Checkpoint) int { return b.used.Compare(a.used) })
	return all, nil
}

// forget drops the record. The next sweep takes the image.
func (c *Checkpoint) forget() error {
	if err := os.Remove(c.path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
