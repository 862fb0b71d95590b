package folder

import (
	"strings"
	"sync"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"devbox/internal/ui"
)

// ownFolder holds a project's id, which a copy must not share.
const ownFolder = ".devbox"

// CheckExcludes reports the first pattern that is not in .dockerignore syntax.
func CheckExcludes(patterns []string) error {
	_, err := newFilter(patterns)
	return err
}

// filter decides which names of a host folder are left out.
type filter struct {
	// mu guards the matcher, which compiles each pattern at its first use.
	mu      sync.Mutex
	matcher *patternmatcher.PatternMatcher
	// exceptions holds each ! pattern up to its first wildcard.
	exceptions []string
}

func newFilter(patterns []string) (*filter, error) {
	var f filter
	var all []string
	for _, pattern := range patterns {
		cleaned, err := cleanPattern(pattern)
		if err != nil {
			return nil, ui.Errorf("exclude pattern %q is not valid: %w", pattern, err).
				WithHint(`use .dockerignore syntax, such as "**/*.log"; write \[ for a plain bracket.`)
		}
		all = append(all, cleaned...)
	}
	for _, pattern := range all {
		if text, ok := strings.CutPrefix(pattern, "!"); ok {
			f.exceptions = append(f.exceptions, text[:strings.IndexAny(text+"*", `*?[\`)])
		}
	}
	var err error
	if f.matcher, err = patternmatcher.New(all); err != nil {
		return nil, err
	}
	return &f, nil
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

// excludes reports whether a name is left out, by itself or through a folder above it.
func (f *filter) excludes(name string) bool {
	if top, _, _ := strings.Cut(name, "/"); top == ownFolder || isDraft(name) {
		return true
	}
	if len(f.matcher.Patterns()) == 0 {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	matched, _ := f.matcher.MatchesOrParentMatches(name) // newFilter has tried every pattern.
	return matched
}

// reaches reports whether an exception may bring back something inside an excluded folder.
func (f *filter) reaches(dir string) bool {
	if dir == ownFolder {
		return false
	}
	for _, start := range f.exceptions {
		if strings.HasPrefix(start, dir+"/") || strings.HasPrefix(dir, start) {
			return true
		}
	}
	return false
}

// Literal returns the exclude pattern that matches one relative path, and nothing else.
func Literal(name string) string {
	pattern := strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`).Replace(name)
	if name[0] == '!' || name[0] == '#' {
		return `\` + pattern
	}
	return pattern
}

// findTests returns find's tests for excluded folders. They only save time,
// so a pattern that find might read otherwise is left for the host to apply.
func (f *filter) findTests() string {
	var tests strings.Builder
	prune := func(words ...string) {
		if quoted, ok := inline(words); ok {
			tests.WriteString(quoted + " -o")
		}
	}
	prune("-path", "./"+ownFolder)
	for _, p := range f.matcher.Patterns() {
		pattern := p.String()
		anyDepth, floats := strings.CutPrefix(pattern, "**/")
		switch {
		case p.Exclusion(), strings.ContainsAny(pattern, `?[\`), strings.Contains(anyDepth, "**"):
		case !strings.Contains(pattern, "*"):
			if f.excludes(pattern) && !f.reaches(pattern) {
				prune("-path", "./"+pattern)
			}
		case len(f.exceptions) > 0:
		case floats && !strings.Contains(anyDepth, "/"):
			prune("-name", anyDepth, "!", "-path", ".")
		case floats && !strings.Contains(anyDepth, "*"):
			prune("-path", "*/"+anyDepth)
		case !floats: // In find, * matches a slash too.
			prune("-path", "./"+pattern, "!", "-path", "./*/*"+strings.Repeat("/*", strings.Count(pattern, "/")))
		}
	}
	return strings.TrimSuffix(tests.String(), " -o")
}

// skipping returns arguments that keep find out of the folders that pass some tests.
// With the usual "-type d ... -prune -o", GNU's find would try each pattern on each file first.
func skipping(tests string) string {
	return ` \( ! -type d -o ! \( \(` + tests + ` \) -prune \) \)`
}
