package box

import (
	"fmt"
	"os"
	"path/filepath"
)

// Stored returns the image that Get would, if that is known without fetching or verifying anything. It changes nothing.
func (s *Store) Stored(ref Ref, lock *LockFile) (Image, bool) {
	src, err := s.resolve(ref)
	if err != nil {
		return Image{}, false
	}
	var r *record
	switch {
	case src.kind == KindAdded:
		r = &src.added
	case src.remote():
		r, _ = s.storedPin(src, lock)
	default:
		if now, err := stamp(src.origin); err == nil {
			r, _ = s.cached(func(r record) bool { return r.Origin == src.origin && r.Stamp == now })
		}
	}
	if r == nil {
		return Image{}, false
	}
	return s.image(src.describe(*r)), true
}

// Key is the same on computers where ref is likely to give the same image. It is empty if that cannot be told.
func (s *Store) Key(ref Ref, lock *LockFile) string {
	src, err := s.resolve(ref)
	if err != nil {
		return ""
	}
	if p, _ := lock.find(src.name, src.arch); src.remote() && src.obeys(p) {
		return fileKey(string(p.Digest) + " " + src.arch)
	}
	if info, err := os.Stat(src.origin); src.kind == KindPath && err == nil {
		return fileKey(fmt.Sprint(filepath.Base(src.origin), " ", info.Size(), " ", src.arch))
	}
	return ""
}
