// Package lazy puts off work that few commands need. Compiling every pattern at the start would be a fifth of `status`.
package lazy

import (
	"regexp"
	"sync"
)

// Regexp compiles a pattern when it is first used. A test in cmd/devbox finds one that is not valid.
func Regexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
