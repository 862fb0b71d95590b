// Package folder carries files between the host and a guest: it keeps a guest
// folder in step with a host folder, one way or both, and copies paths in either direction.
//
// A guest needs only sh, tar and the small utilities of coreutils or BusyBox.
// It may be emulated, so decisions are made on the host, and no process is
// started there for each file.
package folder

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"devbox/internal/guest"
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

// attempts is how often Run tries while files change under it.
const attempts = 3

// Sync copies a host folder to a guest folder. With TwoWay the guest's changes come back.
type Sync struct {
	Host      string   // absolute
	Guest     string   // absolute
	Exclude   []string // in .dockerignore syntax
	GitIgnore bool     // also leave out what git ignores
	Force     bool     // overwrite what was changed in the guest; with TwoWay, only if it cannot come to the host
	// CacheDir is a host folder private to the machine, made when missing. Without its contents the guest counts as new.
	CacheDir string

	TwoWay bool // The rest applies only with it.
	// Last means that the guest is about to be destroyed. Nothing is sent, and all that only the guest has is rescued.
	Last bool
	// MayDelete is the size of a MassDeletion that the user has agreed to.
	MayDelete int
	// Project is the Devfile's folder, and Private lists more host paths that the guest may not write.
	Project string
	Private []string
	// RescueDir is where a folder is made for guest files that would otherwise be lost.
	RescueDir string
}

// Result is what a sync did. It counts files and symlinks, not folders. Names are relative, and sorted.
type Result struct {
	Copied, Deleted        int      // in the guest
	Fetched, DeletedOnHost int      // on the host
	Skipped                []string // the guest's own work that stood in the way
	Refused                []Refusal
	Held                   []string // found in a new or restored guest, and left there
	HasHeld                bool     // the guest has such files, found now or earlier
	Rescued                []string // saved in RescuedTo
	RescuedTo              string
}

// Refusal is a change that was not carried, though it is no conflict.
type Refusal struct{ Name, Why string }

// InStep reports whether no change was left on one side.
func (r Result) InStep() bool { return len(r.Skipped)+len(r.Refused) == 0 }

// isNews reports whether a result says more than an earlier one has.
func (r Result) isNews(earlier Result) bool {
	leftAsBefore := slices.Equal(r.Skipped, earlier.Skipped) && slices.Equal(r.Refused, earlier.Refused)
	return r.Copied+r.Deleted+r.Fetched+r.DeletedOnHost+len(r.Held)+len(r.Rescued) > 0 || !r.InStep() && !leftAsBefore
}

// Run sends what changed on the host, and deletes its own copies of what was deleted there.
// What was deleted in the guest is sent again, unless TwoWay carries that change to the host.
func (s Sync) Run(ctx context.Context, r guest.Runner) (Result, error) {
	sy, err := s.start(r)
	if err != nil {
		return Result{}, err
	}
	for attempt := 1; ; attempt++ {
		if err = sy.pass(ctx, everything()); !errors.Is(err, errChanging) || attempt == attempts {
			return sy.takeResult(), err
		}
	}
}

// syncer holds what is known from one pass to the next.
type syncer struct {
	Sync
	runner guest.Runner
	tree   *tree
	record *record
	cache  cache
	// keepShell leaves the guest's shell open between passes, since starting one is much of a small pass.
	keepShell bool
	shell     *shell
	// result adds up the passes since takeResult.
	result Result

	// The rest is for TwoWay.
	guard guard
	// deletions is nil outside of Watch.
	deletions *deletionLog
	// guestFolders, if set, is told of the folders that a pass has found in the guest.
	guestFolders func(names []string)
}

func (s Sync) start(r guest.Runner) (*syncer, error) {
	if s.Guest = path.Clean(s.Guest); !path.IsAbs(s.Guest) || s.Guest == "/" {
		return nil, ui.Errorf("cannot sync to %q in the guest", s.Guest).WithHint("name a folder by its absolute path, such as /project.")
	}
	patterns := s.Exclude
	if s.TwoWay {
		patterns = slices.Concat(patterns, guestsOwn)
	}
	filter, err := newFilter(patterns)
	if err != nil {
		return nil, err
	}
	root, err := hostFolder(s.Host)
	if err != nil {
		return nil, err
	}
	sy := &syncer{Sync: s, runner: r, tree: &tree{root: root, filter: filter, askGit: s.GitIgnore}}
	sy.cache.path = filepath.Join(s.CacheDir, "sync-"+recordName(s.Guest))
	if s.TwoWay {
		sy.tree.draft = draftPrefix + recordName(sy.cache.path)
		sy.guard = newGuard(root, s.Project, s.Private)
	}
	return sy, nil
}

func (s *syncer) takeResult() Result {
	result := s.result
	s.result = Result{}
	for _, names := range []*[]string{&result.Skipped, &result.Held, &result.Rescued} {
		slices.Sort(*names)
		*names = slices.Compact(*names)
	}
	slices.SortFunc(result.Refused, func(a, b Refusal) int { return strings.Compare(a.Name, b.Name) })
	result.Refused = slices.Compact(result.Refused)
	return result
}

// dirty holds, for each side, the names at and below which something may have changed.
type dirty struct{ host, guest map[string]bool }

func everything() dirty { return dirty{map[string]bool{".": true}, map[string]bool{".": true}} }

// pass brings the dirty names up to date. It takes at most one Run, but for what root has to do.
func (s *syncer) pass(ctx context.Context, d dirty) error {
	unlock, err := s.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	// The host is read under the lock, since another command's pass may write to it.
	readHost := sync.OnceValues(func() ([]string, error) { return s.tree.refreshAll(ctx, d.host, d.guest) })
	if d.guest["."] {
		go readHost() //nolint:errcheck // It gets a head start while the guest's shell starts.
	} else if changed, err := readHost(); err != nil || len(changed)+len(d.guest) == 0 {
		return err
	}
	if s.shell == nil {
		s.shell = openShell(ctx, s.runner, s.Guest)
	}
	if err = s.talk(s.shell, d.guest, readHost); err == nil && s.keepShell {
		err = s.shell.do("rest")
	}
	if err != nil || !s.keepShell {
		err = s.closeShell(err)
	}
	if _, hostErr := readHost(); hostErr != nil || err != nil {
		s.record = nil
		return cmp.Or(hostErr, s.explain(err))
	}
	return s.cache.save(s.record)
}

func (s *syncer) closeShell(err error) error {
	if s.shell != nil {
		err = s.shell.close(err)
		s.shell = nil
	}
	return err
}

// talk is a pass's conversation with the guest.
func (s *syncer) talk(sh *shell, inGuest map[string]bool, readHost func() ([]string, error)) error {
	cached := sync.OnceValue(s.cache.read)
	if s.record == nil {
		cached() // while the guest's shell starts
	}
	hello, err := s.greet(sh)
	if err != nil {
		return err
	}
	// If the guest is not as this process left it, anything may differ.
	outdated := s.record == nil || hello.token == "" || s.record.token != hello.token
	if outdated {
		if err := s.load(sh, hello.token, cached()); err != nil {
			return err
		}
	}
	pairing, err := s.loadPairing(hello)
	if err != nil {
		return err
	}
	if (outdated || pairing.isNew) && !inGuest["."] {
		return errPartial
	}
	p := &plan{syncer: s, pairing: pairing}
	hostErr := make(chan error)
	go func() { // while the guest lists its side
		changed, err := readHost()
		if err == nil {
			p.findSuspects(changed, inGuest["."])
		}
		hostErr <- err
	}()
	var changedInGuest []string
	if s.TwoWay {
		changedInGuest, err = p.changedInGuest(sh, inGuest)
	}
	if err = cmp.Or(<-hostErr, err); err != nil {
		return err
	}
	if !s.TwoWay && inGuest["."] {
		if changedInGuest, err = p.missingInGuest(sh); err != nil {
			return err
		}
	}
	return p.carryOut(sh, slices.AppendSeq(changedInGuest, maps.Keys(p.suspects)), inGuest["."])
}

// errPartial means that a pass which looks only at dirty names has to be followed by one that looks at all.
var errPartial = errors.New("the guest is not as the last pass left it")

// greeting is what sync.sh says of the guest's state.
type greeting struct {
	token string // names the record's content
	pair  string // see pairing
}

// greet reads the greeting, and has root make the folder if the SSH user cannot.
func (s *syncer) greet(sh *shell) (greeting, error) {
	var output []byte
	var err error
	if sh.used {
		output, err = sh.ask("greet")
	} else {
		output, err = whole(sh.output())
	}
	sh.used = true
	if owner, denied := strings.CutPrefix(lastLine(output), "denied "); denied && err == nil {
		if err = s.claim(sh, owner); err == nil {
			output, err = sh.ask("greet")
		}
	}
	if err != nil {
		return greeting{}, err
	}
	said, ready := strings.CutPrefix(lastLine(output), "ready ")
	if !ready {
		return greeting{}, ui.Errorf("the SSH user cannot write there").
			WithHint("let that user enter the folders above it, or choose another path.")
	}
	f := strings.Split(said+"::", ":")
	sh.gzip = f[1] == "gzip"
	return greeting{token: f[0], pair: f[2]}, nil
}

// lastLine leaves out what a login script may have printed first.
func lastLine(output []byte) string { return string(output[bytes.LastIndexByte(output, '\n')+1:]) }

func (s *syncer) explain(err error) error {
	if _, ok := errors.AsType[*guest.ExitError](err); ok {
		return ui.Errorf("folder %s: %w", s.Guest, err).WithHint("check that the guest has room, and that the SSH user may write there.")
	}
	if errors.Is(err, fs.ErrPermission) {
		return unreadable(err)
	}
	return fmt.Errorf("folder %s: %w", s.Guest, err)
}

// carryOut deals with the names that may differ. All means that there are no others.
func (p *plan) carryOut(sh *shell, names []string, all bool) (err error) {
	if len(names) > 0 || p.pairing.isNew {
		names = withParents(names)
		if err := p.inspect(sh, names); err != nil {
			return err
		}
		if p.TwoWay {
			if names, err = p.gather(sh, names, all); err != nil || p.Last {
				return err
			}
		}
		p.decide(names)
		if err := p.clear(sh); err != nil {
			return err
		}
	}
	if err := p.deliver(sh); err != nil {
		return err
	}
	p.result.HasHeld = len(p.record.held) > 0
	return p.pairing.finish(sh)
}

// claim makes the guest's folder as root, for an owner given as uid:gid.
func (s *syncer) claim(sh *shell, owner string) error {
	err := sh.beside(guest.Command{Script: claimScript, Args: []string{s.Guest, owner}, Root: true})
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

// lock keeps two commands from syncing one folder at the same moment.
func (s *syncer) lock(ctx context.Context) (unlock func(), err error) {
	if err := os.MkdirAll(s.CacheDir, 0o700); err != nil {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, lockLimit)
	defer cancel()
	file := flock.New(s.cache.path + ".lock")
	if _, err := file.TryLockContext(limited, lockPoll); err != nil {
		if ctx.Err() == nil && limited.Err() != nil {
			return nil, ui.Errorf("another command has been syncing %s for %s", s.Guest, lockLimit).WithHint("let it finish, or end it.")
		}
		return nil, err
	}
	return func() { _ = file.Unlock() }, nil
}

// load gets the record that the guest's token names, from the cache if it is there.
func (s *syncer) load(sh *shell, token string, cached cachedRecord) (err error) {
	if s.record, err = cached(token); s.record != nil || err != nil {
		return err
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
