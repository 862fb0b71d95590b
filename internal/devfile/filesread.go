package devfile

import (
	"maps"
	"slices"
	"sync"

	"github.com/zclconf/go-cty/cty"
)

// filesRead notes the files that a Devfile's functions read.
type filesRead struct {
	mu     sync.Mutex
	paths  map[string]bool
	mirror mirror
}

// use gives a file's text to a function, and marks what that makes of a private one.
func (f *filesRead) use(dir, path string, derive func(text string, err error) (cty.Value, error)) (cty.Value, error) {
	found := f.mirror.find(resolve(dir, path))
	f.note(found)
	text, unread := readText(found, path)
	value, err := derive(text, unread)
	if err == nil && unread == nil && f.mirror.isOutside(found) {
		value = f.mirror.fromOutside(value)
	}
	return value, err
}

func (f *filesRead) note(path string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.paths == nil {
		f.paths = map[string]bool{}
	}
	f.paths[path] = true
}

// FilesRead lists those that file and templatefile have read so far.
func (f *File) FilesRead() []string {
	read := f.root.report.files
	read.mu.Lock()
	defer read.mu.Unlock()
	return slices.Sorted(maps.Keys(read.paths))
}
