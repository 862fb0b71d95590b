package folder

import (
	"strings"

	"devbox/internal/tree"
	"devbox/internal/ui"
)

// CheckExcludes reports the first pattern that is not in .dockerignore syntax.
func CheckExcludes(patterns []string) error {
	if _, err := tree.NewFilter(patterns); err != nil {
		return ui.Errorf("%w", err).WithHint(`use .dockerignore syntax, such as "**/*.log"; write \[ for a plain bracket.`)
	}
	return nil
}

// Literal returns the exclude pattern that matches one relative path, and nothing else.
func Literal(name string) string {
	pattern := strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`).Replace(name)
	if name[0] == '!' || name[0] == '#' {
		return `\` + pattern
	}
	return pattern
}
