package checkpoint

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// This file has what only the checkpoints of one machine need, and no warm image does.

// Identity is who a saved machine was. One that is restored from it is the same to its neighbours and to devbox.
type Identity struct {
	// Ancestor is the stamp that its MACs follow from.
	Ancestor state.Stamp `json:"ancestor"`
	// Files holds its private keys and pinned host keys, by their names in the machine's folder.
	Files        map[string]string `json:"files"`
	WindowsShell string            `json:"windows_shell,omitempty"`
	Setup        string            `json:"setup"`
}

// Owned returns a machine's checkpoints, the most recently used first.
func (s Store) Owned(owner Owner) ([]*Checkpoint, error) {
	all, err := list(s.home, s.scope, ownedPrefix+owner.digest())
	return slices.DeleteFunc(all, func(c *Checkpoint) bool { return c.Owner != owner || len(c.Chain) == 0 }), err
}

// HoldSweeps keeps images that have no record yet, until release.
func (s Store) HoldSweeps(ctx context.Context) (release func(), err error) {
	return s.savingLock().Share(ctx, s.task)
}

// Keep records a machine's checkpoint whose image is whole, in the place of any with its key.
func (s Store) Keep(ctx context.Context, c *Checkpoint) error {
	c.Key = c.Chain.key(c.Owner)
	release, err := s.lockOf(c).Acquire(ctx, s.task)
	if err != nil {
		return err
	}
	defer release()
	return s.write(c)
}

// Use calls restore with the checkpoint's image, while no other command can restore or evict it.
// The image lacks its memory if that is damaged or was saved on other hardware, and the reason says which.
func (s Store) Use(ctx context.Context, c *Checkpoint, fingerprint string, restore func(image provider.Image, reason string) error) error {
	release, err := s.lockOf(c).Acquire(ctx, s.task)
	if err != nil {
		return err
	}
	defer release()
	current, err := read(c.path)
	if err != nil {
		return err
	}
	if current == nil || current.Disk != c.Disk {
		return errors.New("another command has just removed or replaced it")
	}
	image, reason := current.Image, current.WhyNoMemory
	whole, err := s.saver.HasImage(ctx, image)
	switch {
	case err != nil:
		return err
	case image.Memory == "":
	case current.Fingerprint != fingerprint:
		image, reason = image.WithoutMemory(), "the hypervisor or its CPU has changed"
	case !whole:
		image, reason = image.WithoutMemory(), "its memory is missing or damaged"
	}
	if !whole {
		if whole, err = s.saver.HasImage(ctx, image.WithoutMemory()); err != nil {
			return err
		}
	}
	if !whole {
		return ui.Join(errors.New("its disk is missing or damaged"), c.forget())
	}
	return restore(image, reason)
}

// DropMemory keeps only the disks of a checkpoint whose memory did not work.
func (s Store) DropMemory(ctx context.Context, c *Checkpoint, reason string) error {
	return s.ifCurrent(ctx, c, func(current *Checkpoint) error {
		if current == nil {
			return nil
		}
		current.Image, current.WhyNoMemory = current.WithoutMemory(), reason
		return state.Write(current.path, current)
	})
}

// Follow gives a project the checkpoints that it made in a folder that is no longer there.
func Follow(home state.Home, project *state.Project) error {
	all, err := All(home)
	for _, c := range all {
		if c.IsWarmImage() || c.Project != project.ID || c.Owner.Dir == project.Dir || !c.Owner.IsGone() {
			continue
		}
		moved := *c
		moved.Owner.Dir = project.Dir
		moved.Key = moved.Chain.key(moved.Owner)
		if err := state.Write(filepath.Join(filepath.Dir(c.path), moved.fileName()), &moved); err != nil {
			return err
		}
		if err := c.forget(); err != nil {
			return err
		}
	}
	return err
}

// Forget drops the checkpoints that unwanted picks, on every hypervisor. The next sweep takes their images.
func Forget(home state.Home, unwanted func(*Checkpoint) bool) (forgotten []*Checkpoint, err error) {
	all, err := All(home)
	if err != nil {
		return nil, err
	}
	forgotten = withTheirMoments(all, unwanted)
	for _, c := range forgotten {
		if err := c.forget(); err != nil {
			return nil, err
		}
	}
	return forgotten, nil
}

// withTheirMoments adds to those that are picked the ones that were saved with them, which are of no use alone.
func withTheirMoments(all []*Checkpoint, picks func(*Checkpoint) bool) []*Checkpoint {
	picked := slices.DeleteFunc(slices.Clone(all), func(c *Checkpoint) bool { return !picks(c) })
	return slices.DeleteFunc(slices.Clone(all), func(c *Checkpoint) bool {
		return !slices.ContainsFunc(picked, func(p *Checkpoint) bool { return p == c || p.Moment != "" && p.Moment == c.Moment })
	})
}
