// Package folder carries files between the host and a guest: it keeps a guest
// folder in step with a host folder, and copies paths in either direction.
//
// A guest needs only sh, tar and the small utilities of coreutils or BusyBox.
// It may be emulated, so decisions are made on the host, and no process is
// started there for each file.
package folder

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"devbox/internal/guest"
	"devbox/internal/state"
	"devbox/internal/ui"
)

//go:embed claim.sh
var claimScript string

// Exit statuses of claim.sh.
const (
	claimNotFolder = 64
	claimNotEmpty  = 65
)

const (
	lockPoll  = 20 * time.Millisecond
	lockLimit = time.Hour
)

// Sync copies a host folder to a guest folder, one way.
type Sync struct {
	Host      string   // absolute
	Guest     string   // absolute
	Exclude   []string // in .dockerignore syntax
	GitIgnore bool     // also leave out what git ignores
	Force     bool     // overwrite what was changed in the guest
	CacheDir  string   // a host folder private to the machine; made when missing, and safe to delete
}

// Result is what a sync did. It counts files and symlinks, not folders.
type Result struct {
	Copied, Deleted int
	Skipped         []string // the guest's own work that stood in the way: relative paths, sorted
}

// Run sends what changed on the host, restores what was deleted in the guest,
// and deletes its own copies of what was deleted on the host.
func (s Sync) Run(ctx context.Context, r guest.Runner) (Result, error) {
	sy, err := s.start(r)
	if err != nil {
		return Result{}, err
	}
	if _, err := sy.tree.refresh(ctx, "."); err != nil {
		return Result{}, err
	}
	result, err := sy.pass(ctx, nil)
	if err != nil {
		return result, err
	}
	return result, sy.saveCache()
}

// syncer holds what is known from one pass to the next.
type syncer struct {
	Sync
	runner guest.Runner
	tree   *tree
	record *record
	cached string // the token of the record in CacheDir
	user   string // the SSH user's id, once it was needed
}

func (s Sync) start(r guest.Runner) (*syncer, error) {
	if s.Guest = path.Clean(s.Guest); !path.IsAbs(s.Guest) || s.Guest == "/" {
		return nil, ui.Errorf("cannot sync to %q in the guest", s.Guest).WithHint("name a folder by its absolute path, such as /project.")
	}
	filter, err := newFilter(s.Exclude)
	if err != nil {
		return nil, err
	}
	root, err := hostFolder(s.Host)
	if err != nil {
		return nil, err
	}
	return &syncer{Sync: s, runner: r, tree: &tree{root: root, filter: filter, askGit: s.GitIgnore}}, nil
}

// pass brings the changed names, or all if there are none, up to date. It
// takes one Run, unless root has to make the folder.
func (s *syncer) pass(ctx context.Context, changed []string) (Result, error) {
	unlock, err := s.lock(ctx)
	if err != nil {
		return Result{}, err
	}
	defer unlock()
	p := &plan{syncer: s}
	var deniedTo string
	talk := func(sh *shell) error {
		output, err := sh.answer()
		if err != nil {
			return err
		}
		// A login script may have printed something first.
		greeting := string(output[strings.LastIndexByte(string(output), '\n')+1:])
		if owner, denied := strings.CutPrefix(greeting, "denied "); denied {
			deniedTo = owner
			return ui.Errorf("the SSH user cannot write there").WithHint("let that user enter the folders above it, or choose another path.")
		}
		return p.carryOut(sh, strings.TrimPrefix(greeting, "ready "), changed)
	}
	if err = converse(ctx, s.runner, s.Guest, talk); deniedTo != "" {
		if err = s.claim(ctx, deniedTo); err == nil {
			changed = nil
			err = converse(ctx, s.runner, s.Guest, talk)
		}
	}
	if err != nil {
		s.record = nil
		return Result{}, s.explain(err)
	}
	slices.Sort(p.result.Skipped)
	return p.result, nil
}

func (s *syncer) explain(err error) error {
	if _, ok := errors.AsType[*guest.ExitError](err); ok {
		return ui.Errorf("folder %s: %w", s.Guest, err).WithHint("check that the guest has room, and that the SSH user may write there.")
	}
	if errors.Is(err, fs.ErrPermission) {
		return unreadable(err)
	}
	return fmt.Errorf("folder %s: %w", s.Guest, err)
}

func (p *plan) carryOut(sh *shell, token string, changed []string) (err error) {
	if p.record == nil || token == "" || p.record.token != token {
		// The guest is not as this process left it, so anything may differ.
		changed = nil
		if err := p.load(sh, token); err != nil {
			return err
		}
	}
	var names []string
	if len(changed) > 0 {
		names = slices.DeleteFunc(slices.Clone(changed), func(name string) bool { return !p.suspect(name) })
	} else if names, err = p.allSuspects(sh); err != nil {
		return err
	}
	if len(names) == 0 {
		return p.deliver(sh)
	}
	if p.user == "" {
		id, err := sh.ask("id -u")
		if err != nil {
			return err
		}
		p.user = strings.TrimSpace(string(id))
	}
	names = withParents(names)
	if err := p.inspect(sh, names); err != nil {
		return err
	}
	p.decide(names)
	if err := p.clear(sh); err != nil {
		return err
	}
	return p.deliver(sh)
}

// claim makes the guest's folder as root, for an owner given as uid:gid.
func (s *syncer) claim(ctx context.Context, owner string) error {
	err := s.runner.Run(ctx, guest.Command{Script: claimScript, Args: []string{s.Guest, owner}, Root: true})
	if exit, ok := errors.AsType[*guest.ExitError](err); ok {
		switch exit.Status {
		case claimNotFolder:
			return ui.Errorf("it is a file in the guest").WithHint("remove it there, or choose another path.")
		case claimNotEmpty:
			return ui.Errorf("it holds files, and the SSH user cannot write there").WithHint("chown it in the guest, or choose another path.")
		}
	}
	return err
}

func (s *syncer) cachePath() string { return filepath.Join(s.CacheDir, "sync-"+recordName(s.Guest)) }

// lock keeps two commands from syncing one folder at the same moment.
func (s *syncer) lock(ctx context.Context) (unlock func(), err error) {
	if err := os.MkdirAll(s.CacheDir, 0o700); err != nil {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, lockLimit)
	defer cancel()
	file := flock.New(s.cachePath() + ".lock")
	if _, err := file.TryLockContext(limited, lockPoll); err != nil {
		if ctx.Err() == nil && limited.Err() != nil {
			return nil, ui.Errorf("another command has been syncing %s for %s", s.Guest, lockLimit).WithHint("let it finish, or end it.")
		}
		return nil, err
	}
	return func() { _ = file.Unlock() }, nil
}

// load gets the record that the guest's token names, from the cache if it is there.
func (s *syncer) load(sh *shell, token string) error {
	if text, err := os.ReadFile(s.cachePath()); err == nil && token != "" {
		if s.record, err = parseRecord(s.cachePath(), string(text)); err != nil {
			return err
		}
		if s.cached = s.record.token; s.cached == token {
			return nil
		}
	}
	text, err := sh.ask(`[ ! -e "$state/record" ] || cat "$state/record"`)
	if err != nil {
		return err
	}
	if s.record, err = parseRecord("the guest's record of it", string(text)); err != nil {
		return err
	}
	s.record.token = token
	return nil
}

func (s *syncer) saveCache() error {
	if s.record == nil || s.record.token == "" || s.record.token == s.cached {
		return nil
	}
	s.cached = s.record.token
	return state.WriteFile(s.cachePath(), fmt.Appendf(s.record.encode(), "cached %d %s\n", s.record.lines, s.cached), 0o600)
}
