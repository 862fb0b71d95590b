// Package lazy puts off work that few commands need. Compiling every pattern at the start would be a fifth of `status`.
package lazy

import (
	"os"
	"regexp"
	"strings"
	"sync"
)

// Regexp compiles a pattern when it is first used. A test compiles it at once, and so finds one that is not valid.
func Regexp(pattern string) func() *regexp.Regexp {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
	if strings.HasSuffix(os.Args[0], ".test") {
		compiled()
	}
	return compiled
}
