package tree

import (
	"iter"
	"strings"
)

// Index holds a value for each name of a folder, by the folder that holds it. The top folder is ".".
type Index[T comparable] map[string]map[string]T

// Split returns the folder that holds a name, and the name's last part.
func Split(name string) (dir, base string) {
	at := strings.LastIndexByte(name, '/')
	if at < 0 {
		return ".", name
	}
	return name[:at], name[at+1:]
}

// Parent returns the folder that holds a name.
func Parent(name string) string {
	dir, _ := Split(name)
	return dir
}

// Join is the reverse of Split.
func Join(dir, base string) string {
	if dir == "." {
		return base
	}
	return dir + "/" + base
}

// Within reports whether a name is dir, or is below it.
func Within(name, dir string) bool {
	return dir == "." || strings.HasPrefix(name, dir) && (len(name) == len(dir) || name[len(dir)] == '/')
}

// Covers reports whether a set has a name, or a folder above it.
func Covers(set map[string]bool, name string) bool {
	for len(set) > 0 {
		if set[name] || name == "." {
			return set[name]
		}
		name = Parent(name)
	}
	return false
}

// Get returns the zero value for a name that the index lacks.
func (x Index[T]) Get(name string) T {
	dir, base := Split(name)
	return x[dir][base]
}

// Set takes the zero value as a removal of that one name.
func (x Index[T]) Set(name string, value T) {
	var zero T
	dir, base := Split(name)
	children := x[dir]
	if value == zero {
		delete(children, base)
		if len(children) == 0 {
			delete(x, dir)
		}
		return
	}
	if children == nil {
		children = map[string]T{}
		x[strings.Clone(dir)] = children
	}
	children[strings.Clone(base)] = value // the clone lets go of the whole name
}

// All yields every name, in no order. Names may be removed meanwhile.
func (x Index[T]) All() iter.Seq2[string, T] {
	return func(yield func(string, T) bool) {
		for dir, children := range x {
			for base, value := range children {
				if !yield(Join(dir, base), value) {
					return
				}
			}
		}
	}
}

// Below yields what a folder holds at any depth. Names may be removed meanwhile.
func (x Index[T]) Below(dir string) iter.Seq2[string, T] {
	return func(yield func(string, T) bool) { x.walk(dir, yield) }
}

func (x Index[T]) walk(dir string, yield func(string, T) bool) bool {
	for base, value := range x[dir] {
		if name := Join(dir, base); !yield(name, value) || !x.walk(name, yield) {
			return false
		}
	}
	return true
}

// Len counts the names.
func (x Index[T]) Len() (count int) {
	for _, children := range x {
		count += len(children)
	}
	return count
}
