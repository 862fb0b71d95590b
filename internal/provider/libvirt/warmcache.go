package libvirt

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"devbox/internal/devfile"
	"devbox/internal/state"
	"devbox/internal/ui"
)

const (
	cacheVariable    = "DEVBOX_WARM_CACHE"
	defaultCacheSize = 4 * devfile.GiB
)

// warmImage is the record of a booted, saved guest. It is written last, so it
// marks both volumes as whole. The disk is a base like any other, and stays
// while machines are built on it; only the memory is a cache.
type warmImage struct {
	state.Versioned
	Key  string `json:"key"`
	Base string `json:"base"`
	// Unusable, if set, is why this box could not start warm. It is tried again after verdictLife.
	Unusable string `json:"unusable,omitempty"`

	Pool       string     `json:"pool"`
	Disk       string     `json:"disk,omitempty"`
	DiskBytes  int64      `json:"disk_bytes,omitempty"`
	Memory     string     `json:"memory,omitempty"`
	Bytes      int64      `json:"memory_bytes,omitempty"`
	Header     saveHeader `json:"header"`
	InstanceID string     `json:"instance_id,omitempty"`
	Console    string     `json:"console,omitempty"`

	path string
	used time.Time // the file's own time
}

func (p *Provider) warmPath(key string) string {
	return filepath.Join(p.env.Home.Cache, p.scope(), "warm-"+key+".json")
}

// warmLock is held while an image is made, restored or evicted.
func (p *Provider) warmLock(key string) state.Lock {
	return p.env.Home.Lock(p.scope() + "-warm-" + key)
}

// readWarm returns nil for a record that is missing or damaged.
func readWarm(path string) (*warmImage, error) {
	w := &warmImage{path: path}
	info, err := os.Stat(path)
	if err == nil {
		w.used, err = info.ModTime(), state.Read(path, w)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, state.ErrDamaged) {
		return nil, nil
	}
	return w, err
}

// everyScope stands for all URIs. A sweep must know them all, because another may lead to the same pool.
const everyScope = scopePrefix + "*"

// warmImages returns a scope's images, the most recently used first.
func (p *Provider) warmImages(scope string) ([]*warmImage, error) {
	names, _ := fs.Glob(os.DirFS(p.env.Home.Cache), scope+"/warm-*.json") // the pattern is valid
	var images []*warmImage
	for _, name := range names {
		w, err := readWarm(filepath.Join(p.env.Home.Cache, name))
		if err != nil {
			return nil, err
		}
		if w != nil {
			images = append(images, w)
		}
	}
	slices.SortFunc(images, func(a, b *warmImage) int { return b.used.Compare(a.used) })
	return images, nil
}

func (w *warmImage) touch() error { return os.Chtimes(w.path, time.Time{}, time.Now()) }

// forget drops the record. The next sweep takes the volumes that nothing needs.
func (w *warmImage) forget() error {
	if err := os.Remove(w.path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// whole reports whether both volumes are as they were left.
func (w *warmImage) whole(p *pool) (bool, error) {
	_, disk, err := p.size(w.Disk)
	if err != nil {
		return false, err
	}
	_, memory, err := p.size(w.Memory)
	return disk == w.DiskBytes && memory == w.Bytes, err
}

// evict removes the memory image. No machine depends on one. The caller holds its warmLock.
func (s *session) evict(w *warmImage) error {
	if err := w.forget(); err != nil || w.Memory == "" {
		return err
	}
	p, err := s.findPool(w.Pool)
	if p == nil {
		return err
	}
	return p.remove(w.Memory)
}

func cacheLimit() (int64, error) {
	text := os.Getenv(cacheVariable)
	if text == "" {
		return defaultCacheSize, nil
	}
	limit, err := devfile.ParseSize(text, devfile.GiB)
	if err != nil {
		return 0, ui.Errorf("%s: %w", cacheVariable, err).WithHint("set it to a size such as 8GiB.")
	}
	return limit, nil
}

// trimCache evicts the least recently used images over the limit, but for those that are locked.
func (s *session) trimCache(limit int64) error {
	images, err := s.warmImages(s.scope())
	for _, w := range images {
		if limit -= w.Bytes; limit >= 0 || w.Bytes == 0 {
			continue
		}
		release, err := s.warmLock(w.Key).Try()
		if release != nil {
			err = s.evict(w)
			release()
		}
		if err != nil {
			return err
		}
	}
	return err
}
