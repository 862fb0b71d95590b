// Package folder carries files between the host and a guest. It keeps a guest's folder in step with a host's, one way
// or both, and copies paths in either direction.
//
// Each side is a tree.Tree, the guest's through its agent. A Pairing names the two, and its base says what each held
// when they last agreed. Reconcile compares the three and returns a plan, and a pass carries that out.
package folder

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"devbox/internal/state"
	"devbox/internal/tree"
)

// Spec is what a folder block asks for.
type Spec struct {
	Host    string   `json:"host"`  // absolute
	Guest   string   `json:"guest"` // absolute
	Exclude []string `json:"exclude,omitempty"`
	// Inner holds the names at which other folder blocks lie inside this one.
	Inner     []string `json:"inner,omitempty"`
	GitIgnore bool     `json:"gitignore,omitempty"`
	TwoWay    bool     `json:"two_way,omitempty"`
	Owner     string   `json:"owner,omitempty"`
	Group     string   `json:"group,omitempty"`
}

func (s Spec) sameFilter(other Spec) bool {
	return slices.Equal(s.Exclude, other.Exclude) && slices.Equal(s.Inner, other.Inner) && s.GitIgnore == other.GitIgnore
}

func (s Spec) equal(other Spec) bool {
	return s.Host == other.Host && s.Guest == other.Guest && s.TwoWay == other.TwoWay && s.sameFilter(other) &&
		s.Owner == other.Owner && s.Group == other.Group
}

// Pairing is what the host stores of one folder of one machine, beside its base.
type Pairing struct {
	state.Versioned
	Spec
	// HostInode tells a host folder that has moved from another one.
	HostInode uint64 `json:"host_inode,omitempty"`
	// OwnedBy is who has been given the files in the guest.
	OwnedBy *tree.Owner `json:"owned_by,omitempty"`
	// Ignored holds the host's names that git has ignored. Only the host can take one out, by changing a .gitignore.
	Ignored []string `json:"ignored,omitempty"`
	// Restored means that the guest's disk has gone back in time since the last sync.
	Restored bool `json:"restored,omitempty"`
	// UndoDeletions means that what the guest lacks is copied again, until one sync has ended.
	UndoDeletions bool `json:"undo_deletions,omitempty"`
	// HeldDeletions means that a MassDeletion waits for the user.
	HeldDeletions bool `json:"held_deletions,omitempty"`
	// AtRest means that the machine was stopped with nothing that only the guest has.
	AtRest bool `json:"at_rest,omitempty"`
	// Left is what the last sync could not carry.
	Left []Problem `json:"left,omitempty"`
	// OldIDs is set until a folder of the second release has been synced. Its guest has one of them.
	OldIDs []string `json:"old_ids,omitempty"`
}

// keyOf is what a folder's files are named after, on both sides.
func keyOf(guestPath string) string {
	sum := sha256.Sum256([]byte(guestPath))
	return hex.EncodeToString(sum[:12])
}

// Store is a folder of the host that holds one machine's pairings.
type Store string

func (s Store) path(prefix, guestPath, ending string) string {
	return filepath.Join(string(s), prefix+keyOf(guestPath)+ending)
}

func (s Store) pairingPath(guestPath string) string { return s.path("folder-", guestPath, ".json") }

func (s Store) basePath(guestPath string) string { return s.path("base-", guestPath, "") }

// Pairings needs no lock.
func (s Store) Pairings() (pairings []*Pairing, err error) {
	names, _ := fs.Glob(os.DirFS(string(s)), "folder-*.json") // the pattern is valid
	for _, name := range names {
		var p Pairing
		switch err := state.Read(filepath.Join(string(s), name), &p); {
		case err == nil:
			pairings = append(pairings, &p)
		case !errors.Is(err, state.ErrDamaged) && !errors.Is(err, fs.ErrNotExist): // a damaged one is made anew
			return nil, err
		}
	}
	return s.addOldPairs(pairings)
}

func find(pairings []*Pairing, guestPath string) *Pairing {
	if at := slices.IndexFunc(pairings, func(p *Pairing) bool { return p.Guest == guestPath }); at >= 0 {
		return pairings[at]
	}
	return nil
}

func (s Store) save(p *Pairing) error { return state.Write(s.pairingPath(p.Guest), p) }

func (s Store) remove(guestPath string) error {
	return errors.Join(s.removeOld(guestPath), removeFile(s.basePath(guestPath)), removeFile(s.pairingPath(guestPath)))
}

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (s Store) change(edit func(*Pairing)) error {
	pairings, err := s.Pairings()
	for _, p := range pairings {
		edit(p)
		err = errors.Join(err, s.save(p))
	}
	return err
}

// Wake comes before the machine starts: from then on it may have work that the host lacks.
func (s Store) Wake() error { return s.change(func(p *Pairing) { p.AtRest = false }) }

// SetRestored says whether the guest's disk goes back in time. If so, it has no say over the host at its next sync.
func (s Store) SetRestored(restored bool) error {
	return s.change(func(p *Pairing) { p.Restored, p.AtRest = restored, p.AtRest && !restored })
}

// Unsaved returns the folders in which a guest that is not running may have work that the host lacks.
func (s Store) Unsaved(declared []Spec) (guestPaths []string, err error) {
	pairings, err := s.Pairings()
	for _, p := range pairings {
		if p.TwoWay && !p.AtRest {
			guestPaths = append(guestPaths, p.Guest)
		}
	}
	for _, spec := range declared {
		p := find(pairings, spec.Guest)
		if spec.TwoWay && (p != nil && !p.TwoWay || p == nil && s.wasSyncedBefore(spec.Guest)) {
			guestPaths = append(guestPaths, spec.Guest)
		}
	}
	return guestPaths, err
}
