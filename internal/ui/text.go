package ui

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/agext/levenshtein"
)

// Bytes writes a size the way a Devfile does: 512MiB, 1.5GiB.
func Bytes(n int64) string {
	value, unit := float64(n), "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if value < 1024 {
			break
		}
		value, unit = value/1024, next
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + unit
}

// DidYouMean returns `; did you mean "x"?` for the known name nearest to a
// mistyped one, or nothing if none is near.
func DidYouMean(typed string, known []string) string {
	best, bestDistance := "", max(2, len(typed)/3)+1
	for _, name := range known {
		d := levenshtein.Distance(strings.ToLower(typed), strings.ToLower(name), nil)
		if len(typed) > 2 && strings.HasPrefix(name, typed) {
			d = min(d, 2)
		}
		if d < bestDistance && d < len(name) && name != typed {
			best, bestDistance = name, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

var (
	controls = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]P][^\x07\x1b]*(?:\x07|\x1b\\)?|\x1b.?|[\x00-\x08\x0b-\x1f\x7f\x{80}-\x{9f}]`)
	colour   = regexp.MustCompile(`^\x1b\[[0-9;]*m$`)
)

// Printable strips from a guest's or a server's text whatever could drive the user's terminal.
func Printable(text string) string { return printable(text, false) }

func printable(text string, keepColour bool) string {
	return controls.ReplaceAllStringFunc(strings.ToValidUTF8(text, string(unicode.ReplacementChar)), func(c string) string {
		if keepColour && colour.MatchString(c) {
			return c
		}
		return ""
	})
}

// LastLines returns the last n lines of text that are not blank.
func LastLines(text string, n int) string {
	var lines []string
	for line := range strings.Lines(Printable(text)) {
		if line = strings.TrimRight(line, " \t\n"); line != "" {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
