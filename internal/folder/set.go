package folder

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"time"

	"devbox/internal/agent"
	"devbox/internal/tree"
	"devbox/internal/ui"
)

// Request asks for a sync of one machine's folders.
type Request struct {
	// Specs replace the stored ones if Declared is set.
	Specs    []Spec
	Declared bool
	// OneWay includes the one-way folders.
	OneWay bool
	// Thorough does not rely on events, and waits a moment for git's locks.
	Thorough bool
	// Force is as in a Policy.
	Force bool
	// MayDelete holds, by a folder's Guest, the size of a MassDeletion that the user has agreed to.
	MayDelete map[string]int
	// Save means that the guest's files are about to be lost. Nothing is sent, and all that only the guest has is rescued.
	Save bool
	// Only limits that rescue to a path of the guest.
	Only string
	// Stopping means that the machine is about to stop.
	Stopping bool
	// Itemize asks for each Result's OnHost.
	Itemize bool
}

// Set is one machine's folders, over one agent. Only one may be open for a Store at a time.
type Set struct {
	Store Store
	Host  Host
	// HoldFetches, if set, says whether passes that no command waits for must leave the host's files alone for now.
	HoldFetches func() bool

	agent *agent.Client
	// notify is set if the folders are live.
	notify func()
	wake   chan struct{}

	mu    sync.Mutex
	pairs map[string]*pair
	// news holds, by a folder's Guest, what no command has been told yet.
	news map[string]Result
	// gitSetFor holds the folders that git in the guest has been told of.
	gitSetFor []string
}

// Open looks at nothing yet. The folders of a live Set are watched, and Live keeps them in step.
func (s *Set) Open(client *agent.Client, live bool) {
	s.agent, s.pairs, s.news, s.wake = client, map[string]*pair{}, map[string]Result{}, make(chan struct{}, 1)
	if live {
		s.notify = func() {
			select {
			case s.wake <- struct{}{}:
			default:
			}
		}
	}
}

// Close waits for a pass to end, and leaves the agent to its caller.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.pairs {
		p.host.Close()
	}
	clear(s.pairs)
}

func (s *Set) isHoldingFetches() bool { return s.HoldFetches != nil && s.HoldFetches() }

// Sync returns a result for each folder, and an error only if the agent has ended or the pairings cannot be read.
// The problems in it count as said from now on.
func (s *Set) Sync(ctx context.Context, r Request) ([]Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	results, err := s.syncAll(ctx, r, false, true)
	for i, result := range results {
		results[i].addNews(s.news[result.Guest])
		delete(s.news, result.Guest)
		if result.Postponed && s.notify != nil {
			s.notify()
		}
	}
	return results, err
}

// longSync is one after which a live Set gives memory back.
const longSync = 500 * time.Millisecond

func (s *Set) syncAll(ctx context.Context, r Request, background, heard bool) (results []Result, err error) {
	defer func(start time.Time) {
		if s.notify != nil && time.Since(start) > longSync {
			go debug.FreeOSMemory()
		}
	}(time.Now())
	pairings, err := s.Store.Pairings()
	if err == nil && r.Declared {
		pairings, results, err = s.follow(ctx, pairings, r)
	}
	if err != nil {
		return results, err
	}
	// A folder comes before those inside it.
	slices.SortFunc(pairings, func(a, b *Pairing) int { return len(a.Guest) - len(b.Guest) })
	var twoWay []Spec
	for _, pairing := range pairings {
		if pairing.TwoWay {
			twoWay = append(twoWay, pairing.Spec)
		}
		if pairing.TwoWay || r.OneWay && !r.Save {
			results = append(results, s.syncOne(ctx, pairing, r, background, heard))
		}
		if err := cmp.Or(context.Cause(ctx), s.agent.Err()); err != nil {
			return nil, err
		}
	}
	s.setGit(ctx, twoWay)
	return results, nil
}

func (s *Set) setGit(ctx context.Context, specs []Spec) {
	var paths []string
	for _, spec := range specs {
		paths = append(paths, spec.Guest)
	}
	if len(paths) > 0 && !slices.Equal(paths, s.gitSetFor) {
		s.gitSetFor = paths
		_ = s.agent.SetGit(guestGitSettings(ctx, specs, s.Host.Anonymous)) // without them, git itself says what it lacks
	}
}

func (s *Set) syncOne(ctx context.Context, pairing *Pairing, r Request, background, heard bool) Result {
	result := Result{Spec: pairing.Spec}
	if p := s.pairs[pairing.Guest]; p != nil && p.guest.Unknown != "" && r.Thorough {
		s.closePair(pairing.Guest) // a step may have made that user
	}
	err := s.pass(ctx, pairing, r, background, heard, &result)
	if p := s.pairs[pairing.Guest]; errors.Is(err, tree.Exchanged) || p != nil && result.changedIgnores && p.GitIgnore {
		if p != nil && err == nil {
			pairing, p.Ignored = p.Pairing, nil
		}
		s.closePair(pairing.Guest)
		err = s.pass(ctx, pairing, r, background, heard, &result)
	}
	if _, inGuest := errors.AsType[agent.GuestError](err); inGuest {
		err = ui.Errorf("in the guest: %w", err).WithHint("check that it has room, in the folder and in the SSH user's home.")
	}
	if !r.Save || !errors.Is(err, errUnusable) || pairing.OwnedBy != nil {
		result.fail(err)
	}
	if result.Failure != "" && pairing.OwnedBy != nil && cmp.Or(ctx.Err(), s.agent.Err()) == nil {
		s.noteFailure(pairing.Guest, result.Failure)
	}
	if p := s.pairs[pairing.Guest]; p != nil && (err != nil || p.hostIsMissing) {
		s.closePair(pairing.Guest)
	}
	return result
}

// noteFailure lets `status` show it. The next pass that works takes it away.
func (s *Set) noteFailure(guestPath, failure string) {
	pairings, _ := s.Store.Pairings()
	if stored := find(pairings, guestPath); stored != nil {
		stored.Left = slices.DeleteFunc(stored.Left, func(p Problem) bool { return p.Name == "." })
		stored.Left = append(stored.Left, Problem{Name: ".", Why: failure})
		_ = s.Store.save(stored) // the command reports the failure itself
	}
}

func (s *Set) pass(ctx context.Context, pairing *Pairing, r Request, background, heard bool, result *Result) (err error) {
	p := s.pairs[pairing.Guest]
	if p == nil {
		if p, err = s.open(ctx, pairing, r.Save); err != nil {
			return err
		}
		s.pairs[pairing.Guest], result.Unknown = p, p.guest.Unknown
	}
	one := &pass{pair: p, Request: r, ctx: ctx, result: result, background: background, isFirst: p.base.mark.ID == ""}
	if err := one.run(); err != nil {
		return err
	}
	result.Postponed = result.Postponed || one.again
	said := map[Problem]bool{}
	for _, problem := range p.Left {
		said[Problem{Name: problem.Name, Why: problem.Why}] = problem.Said
	}
	var stored []Problem
	result.Left = nil
	for _, name := range slices.Sorted(maps.Keys(one.left)) {
		problem := Problem{Name: name, Why: one.left[name]}
		passing := problem.Why == string(tree.Changed) || problem.Why == whyGitLock
		if problem.Why == whyDeleted || passing && background {
			continue
		}
		problem.Said = said[problem]
		result.Left = append(result.Left, problem)
		problem.Said = problem.Said || heard
		stored = append(stored, problem)
	}
	if result.Mass != nil {
		stored = append(stored, Problem{Name: ".", Why: result.Mass.Error()})
	}
	if !r.Save {
		p.Left = stored
	}
	return s.Store.save(p.Pairing)
}

func (s *Set) closePair(guestPath string) {
	if p := s.pairs[guestPath]; p != nil {
		p.close()
		delete(s.pairs, guestPath)
	}
}

// follow brings the stored pairings in line with the Devfile. Before a two-way folder ends, or loses sight of any
// names, it saves the guest's work under the old terms.
func (s *Set) follow(ctx context.Context, stored []*Pairing, r Request) (now []*Pairing, results []Result, err error) {
	for _, old := range stored {
		at := slices.IndexFunc(r.Specs, func(spec Spec) bool { return spec.Guest == old.Guest })
		var spec Spec
		if at >= 0 {
			spec = r.Specs[at]
		}
		if spec.equal(old.Spec) {
			now = append(now, old)
			continue
		}
		s.closePair(old.Guest)
		sameHost := spec.Host == old.Host || old.HostInode != 0 && inodeOf(spec.Host) == old.HostInode
		if sameHost {
			old.Host = spec.Host
		}
		if ends := !sameHost || !spec.TwoWay; old.TwoWay && (ends || !spec.sameFilter(old.Spec)) {
			result := s.syncOne(ctx, old, Request{Save: true, Thorough: true}, false, true)
			s.closePair(old.Guest)
			if err := cmp.Or(context.Cause(ctx), s.agent.Err()); err != nil {
				return nil, results, err
			}
			stays := ends && !result.InStep()
			if stays && result.Failure == "" {
				result.fail(ui.Errorf("its block has changed, but not all of the guest's work in it can be saved first").
					WithHint("remove the cause that the note names, and run the command again."))
			}
			if results = append(results, result); stays {
				continue
			}
		}
		if at < 0 {
			err = errors.Join(err, s.Store.remove(old.Guest))
			continue
		}
		if !spec.sameFilter(old.Spec) {
			old.Ignored = nil
		}
		old.Restored = old.Restored || !sameHost
		old.UndoDeletions = old.UndoDeletions || spec.TwoWay && !old.TwoWay
		old.Spec = spec
		now, err = append(now, old), errors.Join(err, s.Store.save(old))
	}
	for _, spec := range r.Specs {
		if find(stored, spec.Guest) == nil {
			now = append(now, &Pairing{Spec: spec})
		}
	}
	return now, results, err
}

func inodeOf(path string) uint64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Sys().(*syscall.Stat_t).Ino
}
