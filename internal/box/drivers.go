package box

import (
	"path/filepath"

	"devbox/internal/state"
)

// kernelFacts is what a boot has shown of an image's kernel.
type kernelFacts struct {
	state.Versioned
	MissingDrivers []string `json:"missing_drivers"`
}

func (s *Store) kernelFactsPath(digest string) string {
	return filepath.Join(s.home.Cache, "kernels", filepath.Base(digest)+".json")
}

// NoteMissingDrivers remembers the file systems for a mount that an image's kernel lacks.
func (s *Store) NoteMissingDrivers(digest string, missing []string) error {
	return state.Write(s.kernelFactsPath(digest), &kernelFacts{MissingDrivers: missing})
}

// MissingDrivers returns the file systems for a mount that a box is known to lack, from a boot or from the catalog.
// It fetches nothing.
func (s *Store) MissingDrivers(ref Ref, lock *LockFile) []string {
	var facts kernelFacts
	if image, stored := s.Stored(ref, lock); stored && state.Read(s.kernelFactsPath(image.Digest), &facts) == nil {
		return facts.MissingDrivers
	}
	if src, err := s.resolve(ref); err != nil || src.kind != KindCatalog {
		return nil
	}
	all, _ := s.catalog() // It has just been read.
	return all[ref.Source].MissingDrivers
}
