package devfile

import (
	"maps"
	"slices"
	"sync"
)

// filesRead notes the files that a Devfile's functions read.
type filesRead struct {
	mu    sync.Mutex
	paths map[string]bool
}

func (f *filesRead) text(dir, path string) (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.paths == nil {
		f.paths = map[string]bool{}
	}
	f.paths[resolve(dir, path)] = true
	return readText(dir, path)
}

// FilesRead lists those that file and templatefile have read so far.
func (f *File) FilesRead() []string {
	read := f.root.report.files
	read.mu.Lock()
	defer read.mu.Unlock()
	return slices.Sorted(maps.Keys(read.paths))
}
