package checkpoint

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/ui"
)

// LimitVariable sets the Limit.
const LimitVariable = "DEVBOX_WARM_CACHE"

// defaultLimit holds two checkpoints each of three machines with 2 GiB of memory, and their warm image.
const defaultLimit = 20 * devfile.GiB

// Limit is the room for warm images and checkpoints on each hypervisor.
func Limit() (int64, error) {
	text := os.Getenv(LimitVariable)
	if text == "" {
		return defaultLimit, nil
	}
	limit, err := devfile.ParseSize(text, devfile.GiB)
	if err != nil {
		return 0, ui.Errorf("%s: %w", LimitVariable, err).WithHint("set it to a size such as 40GiB.")
	}
	return limit, nil
}

// Trim evicts the least recently used checkpoints over the Limit, but for those that are locked.
func (s Store) Trim(ctx context.Context) error {
	room, err := Limit()
	if err != nil {
		return err
	}
	all, err := list(s.home, s.scope, "")
	if err != nil {
		return err
	}
	over, counted := map[*Checkpoint]bool{}, map[string]int64{}
	for _, c := range all {
		// A layer takes its room for as long as a later one is built on it.
		for _, volumes := range []map[string]int64{c.Volumes(), c.Layers} {
			for name, size := range volumes {
				room, counted[name] = room-size+counted[name], size
			}
		}
		over[c] = room < 0 && c.Size() > 0
	}
	for _, c := range withTheirMoments(all, func(c *Checkpoint) bool { return over[c] }) {
		release, err := c.lock(s.home).Try()
		if release != nil {
			err = c.forget()
			release()
		}
		if err != nil {
			return err
		}
	}
	return s.Sweep(ctx)
}

// Sweep removes the images that have no record. While one is being saved, it leaves that to a later command.
func (s Store) Sweep(ctx context.Context) error {
	release, err := s.savingLock().Try()
	if release == nil {
		return err
	}
	defer release()
	all, err := All(s.home) // another endpoint may lead to the same storage
	if err != nil {
		return err
	}
	var keep []provider.Image
	for _, c := range all {
		keep = append(keep, c.Image)
	}
	s.removeLitter(all)
	s.forgetVolumes(keep)
	return s.saver.SweepImages(ctx, keep)
}

// removeLitter removes the reads that have no record, and the records that earlier releases have left, with their private keys.
func (s Store) removeLitter(all []*Checkpoint) {
	for _, pattern := range []string{"warm-*.json", "checkpoint-*.json", recordPrefix + "*" + readsSuffix} {
		names, _ := fs.Glob(os.DirFS(s.home.Cache), s.scope+"/"+pattern) // the pattern is valid
		for _, name := range names {
			if path := filepath.Join(s.home.Cache, name); !slices.ContainsFunc(all, func(c *Checkpoint) bool { return c.readsPath() == path }) {
				_ = os.Remove(path) // the next sweep tries again
			}
		}
	}
}
