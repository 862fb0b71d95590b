package box

import (
	"cmp"
	"context"

	"devbox/internal/ui"
)

// Get returns a box's image from the store, fetching and verifying it if it is
// not there. A download obeys its pin in lock, and is pinned if it has none.
// lock may be nil.
func (s *Store) Get(ctx context.Context, task *ui.Task, ref Ref, lock *LockFile) (Image, error) {
	src, err := s.resolve(ref)
	if err != nil {
		return Image{}, err
	}
	release, err := s.Hold(ctx, task)
	if err != nil {
		return Image{}, about(src.name, err)
	}
	defer release()
	r, err := s.get(ctx, task, src, lock)
	if err != nil {
		return Image{}, about(src.name, err)
	}
	img := s.image(src.describe(r))
	if err := checkArch(src.name, img.Arch, ref.Arch); err != nil {
		return Image{}, err
	}
	return img, nil
}

// describe adds what the catalog says of the box. It is not stored, as the catalog may be corrected.
func (src source) describe(r record) record {
	if src.kind == KindCatalog {
		r.Meta.Firmware, r.Meta.Arch = cmp.Or(src.firmware, r.Meta.Firmware), cmp.Or(r.Meta.Arch, src.arch)
	}
	return r
}

func (s *Store) get(ctx context.Context, task *ui.Task, src source, lock *LockFile) (record, error) {
	if src.kind == KindAdded {
		if p, _ := lock.find(src.name, src.arch); p != nil && !src.added.Digests.has(p.Digest) {
			task.Warnf("the added box %s hides the one that %s pins", src.name, LockFileName)
		}
		return s.added(ctx, task, src)
	}
	if src.remote() {
		// A pinned box in the store need not wait for another command's download of a newer one.
		r, err := s.storedPin(src, lock)
		if err != nil {
			return record{}, err
		}
		if r != nil {
			return *r, s.saveKnown(ctx, task, *r)
		}
	}
	release, err := s.claim(ctx, task, Public(src.origin))
	if err != nil {
		return record{}, err
	}
	defer release()
	if src.remote() {
		return s.getRemote(ctx, task, src, lock)
	}
	r, err := s.local(ctx, task, src)
	if err != nil {
		return r, err
	}
	return r, s.saveNewest(ctx, task, r)
}

// obeys reports whether p is the last word on the box. It is not once the user has given another checksum.
func (src source) obeys(p *pin) bool {
	if p == nil || !src.explicit {
		return p != nil
	}
	if literal, ok := parseDigest(src.checksum); ok {
		return literal == p.Digest
	}
	return src.checksumFile() == Public(p.Checksums)
}

// own files r, which may have been fetched under another name, under src.
func (src source) own(r record) record {
	r.Kind, r.Name, r.For, r.Origin, r.Stamp, r.Replaced = src.kind, src.name, src.arch, Public(src.origin), "", false
	return r
}

// ownPinned is own for the download that p names. A lock file can name any
// image, so other projects take it for the origin's only if it came from there.
func (src source) ownPinned(r record, p *pin) record {
	if r = src.own(r); !isBuildOf(r.URL, r.Origin) {
		r.Origin = ""
	}
	r.URL, r.Pin, r.Checksums = cmp.Or(r.URL, Public(p.URL)), p.Digest, Public(p.Checksums)
	return r
}

// storedPin returns the box if it is pinned and in the store, else nil.
func (s *Store) storedPin(src source, lock *LockFile) (*record, error) {
	p, err := lock.find(src.name, src.arch)
	if err != nil || !src.obeys(p) {
		return nil, err
	}
	r, err := s.downloadedFor(src, p.Digest)
	if r == nil {
		return nil, err
	}
	return new(src.ownPinned(*r, p)), nil
}

func (s *Store) getRemote(ctx context.Context, task *ui.Task, src source, lock *LockFile) (record, error) {
	p, err := lock.find(src.name, src.arch)
	if err != nil {
		return record{}, err
	}
	if src.obeys(p) {
		r, err := s.pinned(ctx, task, src, p)
		if err != nil {
			return r, err
		}
		return r, s.saveKnown(ctx, task, r)
	}
	r, err := s.recent(ctx, task, src)
	if err != nil {
		return r, err
	}
	if p != nil && !r.Digests.has(p.Digest) {
		task.Warnf("box_checksum names a different image of %s than %s did, so the lock file is updated", src.name, LockFileName)
	}
	return r, s.adopt(ctx, task, r, lock)
}

// adopt makes r the newest version of its box, and pins it.
func (s *Store) adopt(ctx context.Context, task *ui.Task, r record, lock *LockFile) error {
	if err := s.saveNewest(ctx, task, r); err != nil {
		return err
	}
	return lock.set(ctx, task, pin{Name: r.Name, Arch: r.For, URL: r.URL, Digest: r.Pin, Checksums: r.Checksums})
}

// Update asks upstream for the box's current image, fetches it and moves the
// pin to it. Older images stay in the store, so no machine changes.
func (s *Store) Update(ctx context.Context, task *ui.Task, ref Ref, lock *LockFile) (changed bool, err error) {
	src, err := s.resolve(ref)
	if err != nil || src.kind == KindAdded {
		return false, err
	}
	changed, err = s.update(ctx, task, src, lock)
	return changed, about(src.name, err)
}

func (s *Store) update(ctx context.Context, task *ui.Task, src source, lock *LockFile) (bool, error) {
	unhold, err := s.Hold(ctx, task)
	if err != nil {
		return false, err
	}
	defer unhold()
	release, err := s.claim(ctx, task, Public(src.origin))
	if err != nil {
		return false, err
	}
	defer release()

	before, err := s.cached(func(r record) bool {
		return r.Kind == src.kind && r.Name == src.name && (r.For == "" || r.For == src.arch)
	})
	if err != nil {
		return false, err
	}
	if !src.remote() {
		r, err := s.local(ctx, task, src)
		if err != nil {
			return false, err
		}
		return before == nil || !r.supersedes(*before), s.saveNewest(ctx, task, r)
	}
	p, err := lock.find(src.name, src.arch)
	if err != nil {
		return false, err
	}
	r, err := s.latest(ctx, task, src, src.offer())
	if err != nil {
		return false, err
	}
	same := p != nil && r.Digests.has(p.Digest) || lock == nil && before != nil && r.supersedes(*before)
	return !same, s.adopt(ctx, task, r, lock)
}
