package devfile

import (
	"regexp"
	"strings"
)

var (
	// shellVariable is a shell's ${NAME}, ${1} or ${NAME:-default}, which HCL takes for its own.
	shellVariable = regexp.MustCompile(`(?:^|[^$])(\$\{[#!]?(?:\w+|[@*?#])(?:(?:[:#%/^,=+?-]|\[[@*]\])[^{}]*)?\})`)
	// curlVariable is one like curl's %{http_code}.
	curlVariable = regexp.MustCompile(`(?:^|[^%])(%\{\w+\})`)
)

// shellHint returns the hint for an error of HCL's that lies in a shell's variable, or "". Column counts from 1.
func shellHint(line string, column int) string {
	offset := len(string([]rune(line)[:max(0, min(column-1, len([]rune(line))))]))
	for _, pattern := range []*regexp.Regexp{shellVariable, curlVariable} {
		for start := 0; ; {
			at := pattern.FindStringSubmatchIndex(line[start:])
			if at == nil {
				break
			}
			from, to := start+at[2], start+at[3]
			if found := line[from:to]; from <= offset && offset < to {
				// A default may be a secret, so only a bare name is shown.
				if strings.ContainsAny(found, ":=-+?/") {
					found = found[:1] + "{…}"
				}
				return "HCL reads " + found + " itself. To leave it to the shell, write " + found[:1] + found + "."
			}
			start = to
		}
	}
	return ""
}
