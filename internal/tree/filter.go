package tree

import (
	"fmt"
	"strings"
	"sync"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
)

const (
	// OwnFolder holds a project's id, which a copy must not share.
	OwnFolder = ".devbox"
	// GuestState is where, below a guest's home, the agent keeps its files.
	GuestState = ".local/state/devbox"
	// draftPrefix starts the name of a file that is still being written.
	draftPrefix = ".devbox-draft-"
)

// Filter decides which names of a folder are left out. It always leaves out devbox's own files.
type Filter struct {
	// mu also guards the matcher, which compiles each pattern at its first use.
	mu      sync.Mutex
	matcher *patternmatcher.PatternMatcher
	// exceptions holds each ! pattern up to its first wildcard.
	exceptions []string
	skipped    map[string]bool
}

// NewFilter takes patterns in .dockerignore syntax.
func NewFilter(patterns []string) (*Filter, error) {
	f := &Filter{skipped: map[string]bool{OwnFolder: true}}
	var all []string
	for _, pattern := range patterns {
		cleaned, err := cleanPattern(pattern)
		if err != nil {
			return nil, fmt.Errorf("exclude pattern %q is not valid: %w", pattern, err)
		}
		all = append(all, cleaned...)
	}
	for _, pattern := range all {
		if text, ok := strings.CutPrefix(pattern, "!"); ok {
			f.exceptions = append(f.exceptions, text[:strings.IndexAny(text+"*", `*?[\`)])
		}
	}
	var err error
	f.matcher, err = patternmatcher.New(all)
	return f, err
}

// cleanPattern reads a pattern as a line of .dockerignore. It tries it too,
// since the matcher finds some faults only on first use.
func cleanPattern(pattern string) ([]string, error) {
	lines, err := ignorefile.ReadAll(strings.NewReader(pattern))
	if err != nil {
		return nil, err
	}
	for _, line := range lines {
		if len(line) > 1 {
			line = strings.TrimPrefix(line, "!")
		}
		if _, err := patternmatcher.MatchesOrParentMatches("x", []string{line}); err != nil {
			return nil, err
		}
	}
	return lines, nil
}

// Skip also leaves out these names, with all below them, whatever the patterns say.
func (f *Filter) Skip(names []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, name := range names {
		f.skipped[name] = true
	}
}

// Excludes reports whether a name is left out, by itself or through a folder above it.
func (f *Filter) Excludes(name string) bool {
	excluded, _ := f.judge(name)
	return excluded
}

// Hides is Excludes, but for a folder in which an exception may bring something back. One that cannot be looked into
// counts too, or what it holds would pass for deleted.
func (f *Filter) Hides(name string, kind Kind) bool {
	excluded, passable := f.judge(name)
	return excluded && (!passable || kind != Dir && kind != Mounted && kind != Unreadable)
}

func (f *Filter) judge(name string) (excluded, passable bool) {
	if f == nil {
		return false, false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if Covers(f.skipped, name) || isOwn(name) {
		return true, false
	}
	if len(f.matcher.Patterns()) == 0 {
		return false, false
	}
	excluded, _ = f.matcher.MatchesOrParentMatches(name) // NewFilter has tried every pattern
	for _, start := range f.exceptions {
		passable = passable || strings.HasPrefix(start, name+"/") || strings.HasPrefix(name, start)
	}
	return excluded, passable
}

func isOwn(name string) bool {
	if !strings.Contains(name, "devbox") {
		return false
	}
	name = "/" + name + "/"
	return strings.Contains(name, "/"+draftPrefix) || strings.Contains(name, "/"+GuestState+"/")
}
