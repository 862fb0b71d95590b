package folder

import (
	"context"
	"time"

	"devbox/internal/agent"
)

const (
	// settleTime lets an editor finish a save.
	settleTime = 5 * time.Millisecond
	// After burst passes in a row, each waits for busyPause, so that a build's many writes share few passes.
	burst, busyPause = 4, 200 * time.Millisecond
	// A pass follows by itself after soon if the last has more to do, and after later if it has left something.
	soon, later = 500 * time.Millisecond, 30 * time.Second
)

// Live syncs whenever either side changes, until ctx or the agent ends. The first pass follows the request's Specs.
// If heard is set, a user reads what report is given. Otherwise the next Sync repeats what matters.
func (s *Set) Live(ctx context.Context, r Request, heard bool, report func(Result)) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var ended time.Time
	for inARow := 0; ; ended = time.Now() {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.agent.Done():
			return s.agent.Err()
		case <-s.wake:
		case <-s.agent.Notices(agent.FilesChanged):
		case <-timer.C:
		}
		pause := settleTime
		if inARow++; time.Since(ended) > busyPause {
			inARow = 0
		} else if inARow > burst {
			pause = busyPause
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
		results, err := s.syncInBackground(ctx, r, heard)
		if err != nil {
			return err
		}
		r.Declared = false
		timer.Stop()
		var next time.Duration
		for _, result := range results {
			report(result)
			if result.Postponed {
				next = soon
			} else if next == 0 && !result.InStep() {
				next = later
			}
		}
		if next != 0 {
			timer.Reset(next)
		}
	}
}

func (s *Set) syncInBackground(ctx context.Context, r Request, heard bool) ([]Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select { // this pass sees to it
	case <-s.wake:
	default:
	}
	results, err := s.syncAll(ctx, r, true, heard)
	for _, result := range results {
		if !heard {
			result.addNews(s.news[result.Guest])
			s.news[result.Guest] = result
		}
	}
	return results, err
}
