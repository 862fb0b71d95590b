package folder

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"devbox/internal/state"
)

// pairFile is what the host remembers of a two-way folder.
type pairFile struct {
	state.Versioned
	Host    string   `json:"host"`
	Guest   string   `json:"guest"`
	Exclude []string `json:"exclude,omitempty"`
	// IDs holds the guest's id, or both the old and the new one while that changes.
	IDs []string `json:"ids,omitempty"`
	// Inode is that of the guest's folder, which is another once something is mounted there or unmounted.
	Inode uint64 `json:"inode,omitempty"`
	// WasOneWay lasts until the first two-way pass has ended.
	WasOneWay bool `json:"was_one_way,omitempty"`
	// AtRest means that the machine was stopped with nothing left that only the guest has.
	AtRest bool `json:"at_rest,omitempty"`
}

// pairing tells the guest that the last pass left from one that is new, rebuilt or
// restored. Both sides keep an id, and replace it whenever a pass changes something.
type pairing struct {
	path string // "" for a one-way folder
	file pairFile
	id   string // the guest's
	// isNew means that the guest has another id. It then has no say on the host, until a pass has ended.
	isNew    bool
	advanced bool
}

func pairPath(cacheDir, guest string) string {
	return filepath.Join(cacheDir, "pair-"+recordName(guest)+".json")
}

func (s *syncer) loadPairing(hello greeting) (*pairing, error) {
	path := pairPath(s.CacheDir, s.Guest)
	if !s.TwoWay {
		return &pairing{}, unlessGone(os.Remove(path))
	}
	p := &pairing{path: path, id: hello.pair}
	switch err := state.Read(path, &p.file); {
	case errors.Is(err, fs.ErrNotExist):
		p.file.WasOneWay = s.cache.token != ""
	case errors.Is(err, state.ErrDamaged):
		p.file = pairFile{}
	case err != nil:
		return nil, err
	}
	p.isNew = !p.file.WasOneWay && !slices.Contains(p.file.IDs, p.id)
	p.file.Host, p.file.Guest, p.file.Exclude, p.file.AtRest = s.Host, s.Guest, s.Exclude, false
	return p, p.save()
}

func (p *pairing) save() error { return state.Write(p.path, &p.file) }

// checkFolder takes a guest whose folder has been exchanged for a new one. It reports whether it has been.
func (p *pairing) checkFolder(inode uint64) bool {
	exchanged := p.file.Inode != 0 && p.file.Inode != inode
	p.file.Inode = inode
	return exchanged
}

// distrust has the guest count as new, also if this pass is killed.
func (p *pairing) distrust() error {
	p.isNew, p.file.IDs, p.file.WasOneWay = true, nil, false
	return p.save()
}

// advance comes before a pass changes anything on either side.
func (p *pairing) advance(sh *shell) error {
	if p.path == "" || p.advanced {
		return nil
	}
	next := rand.Text()
	if !p.isNew && !p.file.WasOneWay {
		p.file.IDs = []string{p.id, next}
		if err := p.save(); err != nil {
			return err
		}
	}
	p.id, p.advanced = next, true
	return sh.do("pair " + next)
}

// finish ends a pass.
func (p *pairing) finish(sh *shell) error {
	if !p.advanced && !p.isNew && !p.file.WasOneWay {
		return nil
	}
	if err := p.advance(sh); err != nil {
		return err
	}
	p.file.IDs, p.file.WasOneWay = []string{p.id}, false
	return p.save()
}

// Pairs is the two-way folders that were synced with a CacheDir.
type Pairs struct {
	cacheDir string
	files    []pairFile
}

// ReadPairs passes over a file that is damaged, as a sync does.
func ReadPairs(cacheDir string) (Pairs, error) {
	pairs := Pairs{cacheDir: cacheDir}
	names, _ := fs.Glob(os.DirFS(cacheDir), "pair-*.json") // The pattern is valid.
	for _, name := range names {
		var file pairFile
		if err := state.Read(filepath.Join(cacheDir, name), &file); err == nil {
			pairs.files = append(pairs.files, file)
		} else if !errors.Is(err, state.ErrDamaged) {
			return pairs, err
		}
	}
	return pairs, nil
}

// Syncs returns the folders' Host, Guest and Exclude, as they were at their last sync.
func (p Pairs) Syncs() (syncs []Sync) {
	for _, file := range p.files {
		syncs = append(syncs, Sync{Host: file.Host, Guest: file.Guest, Exclude: file.Exclude})
	}
	return syncs
}

// AtRest reports whether Rest was the last thing to happen to each folder.
func (p Pairs) AtRest() bool {
	return !slices.ContainsFunc(p.files, func(file pairFile) bool { return !file.AtRest })
}

// Rest notes that the guest is being stopped, and has nothing in these folders that the host lacks.
func (p Pairs) Rest() error { return p.write(func(file *pairFile) { file.AtRest = true }) }

// Forget has the guest count as new. It is for when the guest's disk goes back in time.
func (p Pairs) Forget() error {
	caches, _ := fs.Glob(os.DirFS(p.cacheDir), "sync-*") // The pattern is valid.
	for _, name := range caches {
		if filepath.Ext(name) == "" {
			_ = os.Remove(filepath.Join(p.cacheDir, name)) // It would vouch for a folder that has been one-way.
		}
	}
	return p.write(func(file *pairFile) { file.IDs, file.WasOneWay, file.AtRest = nil, false, false })
}

// Remember undoes Forget.
func (p Pairs) Remember() error { return p.write(func(*pairFile) {}) }

// Keep drops the folders whose guest path is not among these.
func (p Pairs) Keep(guestPaths []string) error {
	for _, file := range p.files {
		if !slices.Contains(guestPaths, file.Guest) {
			if err := unlessGone(os.Remove(pairPath(p.cacheDir, file.Guest))); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p Pairs) write(edit func(*pairFile)) error {
	for _, file := range p.files {
		edit(&file)
		if err := state.Write(pairPath(p.cacheDir, file.Guest), &file); err != nil {
			return err
		}
	}
	return nil
}
