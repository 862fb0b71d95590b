package checkpoint

import (
	"context"
	"os"
	"slices"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

const (
	limitVariable = "DEVBOX_WARM_CACHE"
	defaultLimit  = 4 * devfile.GiB
)

// Limit is the room for saved memory on each hypervisor.
func Limit() (int64, error) {
	text := os.Getenv(limitVariable)
	if text == "" {
		return defaultLimit, nil
	}
	limit, err := devfile.ParseSize(text, devfile.GiB)
	if err != nil {
		return 0, ui.Errorf("%s: %w", limitVariable, err).WithHint("set it to a size such as 8GiB.")
	}
	return limit, nil
}

// Trim evicts the least recently used checkpoints over the Limit, but for those that are locked.
func (s Store) Trim(ctx context.Context) error {
	room, err := Limit()
	if err != nil {
		return err
	}
	all, err := list(s.home, s.scope)
	if err != nil {
		return err
	}
	for _, c := range all {
		room -= c.MemoryBytes
		if room >= 0 || c.MemoryBytes == 0 {
			continue
		}
		release, err := s.Lock(c.Key).Try()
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
	all, err := list(s.home, everyScope) // another endpoint may lead to the same storage
	if err != nil {
		return err
	}
	var keep []provider.Image
	for _, c := range all {
		keep = append(keep, c.Image)
	}
	return s.saver.SweepImages(ctx, keep)
}

// ForgetOtherBoxes drops the checkpoints of every box whose digest is not in keep.
func ForgetOtherBoxes(home state.Home, keep []string) error {
	all, err := list(home, everyScope)
	for _, c := range all {
		if !slices.Contains(keep, c.Box) {
			if err := c.forget(); err != nil {
				return err
			}
		}
	}
	return err
}
