package box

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
