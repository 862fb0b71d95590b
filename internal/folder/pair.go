package folder

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"devbox/internal/agent"
	"devbox/internal/state"
	"devbox/internal/tree"
	"devbox/internal/ui"
)

// pair is a pairing with both its sides open.
type pair struct {
	*Pairing
	set   *Set
	host  *hostFolder
	guest *agent.Folder
	base  *base
	// hostIsMissing means that an empty folder stands in for the host's, so that the guest's work can be rescued.
	hostIsMissing bool

	// scanned is true once both sides have been looked at, and the base fits the guest.
	scanned bool
	// restart means that the two journals may differ.
	restart bool
	// pending holds the names that the next pass looks at.
	pending map[string]bool
	// refused remembers the guest's versions whose content the guard has turned down.
	refused map[string]refusal
	// restUntil keeps a file that is being written from travelling all the time.
	restUntil map[string]time.Time
	deletions deletionLog
}

type refusal struct {
	stamp uint64
	why   string
}

func (p *pair) state() State { return State{p.base.records, p.host.Index(), p.guest.Index()} }

func (p *pair) side(d Direction) side {
	if d == ToHost {
		return p.host
	}
	return p.guest
}

// open is for a sync, or with toSave for a rescue, which needs no folder on the host.
func (s *Set) open(ctx context.Context, pairing *Pairing, toSave bool) (p *pair, err error) {
	p = &pair{Pairing: pairing, set: s, pending: map[string]bool{}, refused: map[string]refusal{}, restUntil: map[string]time.Time{}}
	filter, err := tree.NewFilter(p.Exclude)
	if err != nil {
		return nil, err
	}
	writer := keyOf(s.Store.basePath(p.Guest))
	p.host, err = s.Host.open(p.Host, writer, filter)
	if errors.Is(err, fs.ErrNotExist) && toSave {
		empty := filepath.Join(string(s.Store), "empty")
		p.hostIsMissing = true
		if err = os.MkdirAll(empty, 0o700); err == nil {
			p.host, err = s.Host.open(empty, writer, filter)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ui.Errorf("there is no folder %s on the host", p.Host).WithHint("bring it back, or change the folder block's host.")
	} else if err != nil {
		return nil, err
	}
	if s.notify != nil {
		p.host.Watch(s.notify)
	}
	if err := p.openGuest(ctx, filter); err != nil {
		p.host.Close()
		return nil, err
	}
	return p, nil
}

func (p *pair) openGuest(ctx context.Context, filter *tree.Filter) (err error) {
	ignored, err := ignoredAtTop(ctx, p.Spec, p.host.Path(), p.Ignored)
	if err != nil {
		return err
	}
	p.Ignored = append(p.Ignored, ignored...)
	skip := slices.Concat(p.set.Host.leftOut(p.Spec, p.host.Path()), p.Ignored)
	filter.Skip(skip)
	p.guest, err = p.set.agent.Open(p.Guest, agent.Opening{
		Key: keyOf(p.Guest), Exclude: p.Exclude, Skip: skip, Owner: p.Owner, Group: p.Group, Watch: p.set.notify != nil && p.TwoWay,
	}, filter)
	if err != nil {
		return err
	}
	if err := refusalError(p.guest.Refusal); err != nil {
		return err
	}
	if p.OwnedBy != nil && *p.OwnedBy != p.guest.Owner {
		if err := p.guest.Reown(*p.OwnedBy); err != nil {
			return err
		}
	}
	if p.base, err = p.readHostBase(); err != nil {
		return err
	}
	if !p.hostIsMissing {
		p.HostInode = p.host.Inode()
	}
	p.OwnedBy, p.AtRest = &p.guest.Owner, false
	return p.set.Store.save(p.Pairing)
}

// errUnusable marks a guest's folder that devbox has never put anything in.
var errUnusable = errors.New("it cannot be shared")

func refusalError(refusal agent.Refusal) error {
	switch refusal {
	case 0:
		return nil
	case agent.NotAFolder:
		return ui.Errorf("%w: it is a file in the guest", errUnusable).WithHint("remove it there, or choose another path.")
	case agent.NotTheUsers:
		return ui.Errorf("%w: it holds files, and the SSH user cannot write there", errUnusable).
			WithHint("chown it in the guest, name its owner with the folder's owner attribute, or choose another path.")
	}
	return ui.Errorf("it takes root, and the SSH user has no sudo or doas").
		WithHint("give that back, or choose a path in the user's home, with no owner or group.")
}

// leftOut returns the names that a folder at root does not share, whatever its patterns say.
func (h Host) leftOut(spec Spec, root string) []string {
	names := slices.Clone(spec.Inner)
	// devbox's own data has its keys in it, and changes with each pass.
	for _, private := range h.Private {
		if place := linksAndEnd(private); len(place) > 0 && strings.HasPrefix(place[len(place)-1], root+"/") {
			names = append(names, place[len(place)-1][len(root)+1:])
		}
	}
	if spec.TwoWay {
		names = append(names, "lost+found")
	}
	return names
}

func (p *pair) close() {
	p.host.Close()
	p.guest.Close()
}

func (p *pair) readHostBase() (*base, error) {
	path := p.set.Store.basePath(p.Guest)
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return newBase(), nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return readBase(path, file, math.MaxUint64)
}

// commit stores the base: first in the guest, so that the host never has a step that the guest has not had.
func (p *pair) commit() error {
	if len(p.base.unsaved) == 0 && !p.restart || p.hostIsMissing {
		return nil
	}
	memo, path := p.base.nextBatch(p.restart), p.set.Store.basePath(p.Guest)
	p.restart = true // unless both take it
	if err := p.guest.Remember(memo); err != nil {
		return err
	}
	var err error
	if memo.Restart {
		err = state.WriteFile(path, memo.Data, 0o600)
	} else {
		err = appendFile(path, memo.Data)
	}
	if err == nil {
		p.base.saved(memo)
		p.restart = false
	}
	return err
}

// appendFile does not flush. A base that a power cut has left behind the guest's only makes a sync compare more.
func appendFile(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

// recallPast returns the base that the guest has brought, and which names it has a say over. Both are nil if the
// guest is as the last sync left it.
func (p *pair) recallPast() (then past, hasSay func(name string) bool, err error) {
	theirs, ours := p.guest.Mark, p.base.mark
	isSame := theirs.ID != "" && theirs.ID == ours.ID && !p.Restored && !p.guest.Exchanged
	if isSame && theirs.Step >= ours.Step {
		p.restart, p.base.mark = theirs.Step > ours.Step, theirs
		return past{}, nil, nil
	}
	never := func(string) bool { return false }
	if theirs.ID == "" {
		then, current, err := p.readOldBase()
		if !current || ours.ID != "" || p.Restored || p.guest.Exchanged {
			return then, never, err
		}
		// Those releases kept excluded names in the base, and gave a guest's commits the host's index.
		p.UndoDeletions = true
		return then, func(name string) bool { return !then.held[name] && (!p.TwoWay || gitNameOf(name, nil).dir == "") }, err
	}
	journal, err := p.guest.Recall(agent.BaseCopy)
	if err != nil {
		return past{}, nil, err
	}
	copied, err := readBase("the guest's record of it", bytes.NewReader(journal), theirs.Step)
	if err != nil {
		return past{}, nil, err
	}
	if !isSame {
		return past{records: copied.records}, never, nil
	}
	// It has lost its last steps, as in a power cut. All that those did not touch is as it was.
	records := p.base.records
	return past{records: copied.records}, func(name string) bool { return copied.records.Get(name) == records.Get(name) }, nil
}

// newID begins a history that no earlier disk of the guest has a part in.
func (p *pair) newID() {
	p.base.mark, p.restart = agent.Mark{ID: rand.Text()}, true
}
