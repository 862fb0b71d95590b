// Package checkpoint knows which saved guests exist on a hypervisor, and which of them to evict.
// A warm image is a box that has booted, and has no identity yet. Any other is one machine, some way into its steps.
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
	// Provider and Endpoint are where it is. The first release noted neither these nor Made.
	Provider string    `json:"provider,omitempty"`
	Endpoint string    `json:"endpoint,omitempty"`
	Made     time.Time `json:"made,omitzero"`

	// A warm image has none of the rest.
	Owner Owner `json:"owner,omitzero"`
	// Project is the id that the owner's project had, by which it is known if its folder moves.
	Project  string   `json:"project,omitempty"`
	Chain    Chain    `json:"chain,omitempty"`
	Identity Identity `json:"identity,omitzero"`
	// Moment is the same for the checkpoints of machines that were saved together.
	Moment   string        `json:"moment,omitempty"`
	SaveTime time.Duration `json:"save_time,omitempty"`
	// WhyNoMemory is set if it holds the disks alone.
	WhyNoMemory string `json:"why_no_memory,omitempty"`
	// Subnets is the project's address plan at the time.
	Subnets map[string]*state.Subnet `json:"subnets,omitempty"`

	path string
	used time.Time // the file's own time
}

// IsWarmImage tells the two kinds apart.
func (c *Checkpoint) IsWarmImage() bool { return c.Owner == Owner{} }

// Used is when it was last saved or restored.
func (c *Checkpoint) Used() time.Time { return c.used }

// Touch puts off its eviction. It does nothing to a nil one.
func (c *Checkpoint) Touch() {
	if c != nil {
		_ = os.Chtimes(c.path, time.Time{}, time.Now()) // it only decides what is evicted first
	}
}

// The starts of the records' file names.
const warmPrefix, ownedPrefix = "warm-", "checkpoint-"

const retryAfter = 24 * time.Hour

// Store is the checkpoints of one hypervisor.
type Store struct {
	home                   state.Home
	providerName, endpoint string
	scope                  string
	saver                  provider.ImageSaver
	task                   *ui.Task
}

// NewStore reads nothing yet.
func NewStore(home state.Home, providerName, endpoint string, saver provider.ImageSaver, task *ui.Task) Store {
	return Store{home, providerName, endpoint, fmt.Sprintf("%s-%.6x", providerName, sha256.Sum256([]byte(endpoint))), saver, task}
}

// Lock is held while the warm image of a key is looked for, made, restored or evicted.
func (s Store) Lock(key string) state.Lock { return s.home.Lock(s.scope + "-warm-" + key) }

// lockOf is Lock for either kind. All the checkpoints of a machine share one.
func (s Store) lockOf(c *Checkpoint) state.Lock {
	if c.IsWarmImage() {
		return s.Lock(c.Key)
	}
	return s.home.Lock(s.scope + "-" + ownedPrefix + c.Owner.digest())
}

// savingLock is shared while an image exists that has no record yet, and taken alone by a sweep.
func (s Store) savingLock() state.Lock { return s.home.Lock("checkpoints") }

func (s Store) path(key string) string { return s.pathOf(&Checkpoint{Key: key}) }

func (s Store) pathOf(c *Checkpoint) string {
	return filepath.Join(s.home.Cache, s.scope, c.fileName())
}

func (c *Checkpoint) fileName() string {
	if c.IsWarmImage() {
		return warmPrefix + c.Key + ".json"
	}
	return ownedPrefix + c.Key + ".json"
}

func (s Store) write(c *Checkpoint) error {
	c.path, c.Provider, c.Endpoint, c.Made = s.pathOf(c), s.providerName, s.endpoint, time.Now().UTC()
	return state.Write(c.path, c)
}

// Find returns the warm image of a key, which may be Unusable, or nil. It forgets one that is outdated or damaged.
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
	c.Touch()
	return c, nil
}

// Save ends a running template, and completes and records c as its checkpoint.
func (s Store) Save(ctx context.Context, template provider.Machine, c *Checkpoint) error {
	release, err := s.HoldSweeps(ctx)
	if err != nil {
		return err
	}
	defer release()
	if c.Image, err = s.saver.SaveImage(ctx, template); err != nil {
		return err
	}
	return s.write(c)
}

// Discard drops a checkpoint that did not work. With a reason, later machines are spared the attempt for a while.
func (s Store) Discard(ctx context.Context, c *Checkpoint, reason string) error {
	return s.ifCurrent(ctx, c, func(*Checkpoint) error {
		if reason == "" {
			return c.forget()
		}
		return s.write(&Checkpoint{Key: c.Key, Fingerprint: c.Fingerprint, Box: c.Box, Unusable: reason})
	})
}

// ifCurrent changes a checkpoint's record under its lock, unless another machine has replaced it meanwhile.
// Current is nil if it has none.
func (s Store) ifCurrent(ctx context.Context, c *Checkpoint, change func(current *Checkpoint) error) error {
	release, err := s.lockOf(c).Acquire(ctx, s.task)
	if err != nil {
		return err
	}
	defer release()
	current, err := read(s.pathOf(c))
	if err != nil || current != nil && current.Disk != c.Disk {
		return err
	}
	return change(current)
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

// All returns the warm images and checkpoints on every hypervisor, the most recently used first.
func All(home state.Home) ([]*Checkpoint, error) {
	return list(home, everyScope, warmPrefix, ownedPrefix)
}

// list returns those of a scope whose file names start so, the most recently used first.
func list(home state.Home, scope string, prefixes ...string) ([]*Checkpoint, error) {
	var names []string
	for _, prefix := range prefixes {
		found, _ := fs.Glob(os.DirFS(home.Cache), scope+"/"+prefix+"*.json") // the pattern is valid
		names = append(names, found...)
	}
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
