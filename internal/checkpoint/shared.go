package checkpoint

import (
	"context"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"time"

	"devbox/internal/registry"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Shared is a team's cache, for the length of one command. A failure to read it is said once, and it is then left alone.
type Shared struct {
	URL string

	repo   *registry.Repository
	ui     *ui.UI
	failed atomic.Bool
	// lookLimit bounds one look into the cache, with its login.
	lookLimit time.Duration
	// A download that brings less than leastProgress in a progressPeriod is slower than provisioning.
	progressPeriod time.Duration
}

// OpenShared connects to nothing. The URL is a registry's address, or a folder's absolute path.
func OpenShared(home state.Home, u *ui.UI, url string) (*Shared, error) {
	s := &Shared{URL: url, ui: u, lookLimit: 10 * time.Second, progressPeriod: 15 * time.Second}
	if filepath.IsAbs(url) {
		var err error
		s.repo, err = registry.OpenFolder(home, url)
		return s, err
	}
	address, err := registry.ParseAddress(url)
	if err != nil {
		return nil, err
	}
	if address.Reference != "" {
		return nil, ui.Errorf("a shared cache is a whole repository, so it takes no tag").WithHint("leave out what follows the name.")
	}
	s.repo = registry.Open(home, address)
	return s, nil
}

// IsUsable is false of a nil cache too.
func (s *Shared) IsUsable() bool { return s != nil && !s.failed.Load() }

// Sent counts the bytes that have been uploaded.
func (s *Shared) Sent() int64 { return s.repo.Sent() }

// giveUp does nothing after an interruption.
func (s *Shared) giveUp(ctx context.Context, cause error) {
	if ctx.Err() != nil || s.failed.Swap(true) {
		return
	}
	text := ui.LastLines(cause.Error(), 1)
	if hint := ui.HintOf(cause); hint != "" {
		text += "; " + hint
	}
	s.ui.Task("cache").Warnf("going on without the shared cache: %s", ui.Printable(text))
}

// look runs a lookup under lookLimit.
func (s *Shared) look(ctx context.Context, lookup func(context.Context) error) {
	if !s.IsUsable() {
		return
	}
	brief, cancel := context.WithTimeoutCause(ctx, s.lookLimit, fmt.Errorf("it has not answered within %s", s.lookLimit))
	defer cancel()
	if err := lookup(brief); err != nil {
		s.giveUp(ctx, err)
	}
}

const leastProgress = 8 << 20

// unlessSlow returns a context that ends if blobs are due for a whole period, and too little of them comes.
func (s *Shared) unlessSlow(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		ticks := time.NewTicker(time.Second)
		defer ticks.Stop()
		since, before := time.Now(), int64(0)
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticks.C:
			}
			if now, waiting := s.repo.Received(); !waiting || now-before >= leastProgress {
				since, before = time.Now(), now
			} else if time.Since(since) > s.progressPeriod {
				cancel(fmt.Errorf("it sends less than %s in %s", ui.Bytes(leastProgress), s.progressPeriod))
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
