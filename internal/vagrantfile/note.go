package vagrantfile

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"devbox/internal/ui"
)

// Place is a line of the Vagrantfile, or of a file that it loads.
type Place struct {
	File string `json:"file"`
	Line int    `json:"line"`
}

func (p Place) String() string { return fmt.Sprintf("%s line %d", p.File, p.Line) }

// from names the file as it is seen from dir. Of a file elsewhere it keeps only the name.
func (p Place) from(dir string) Place {
	name, err := filepath.Rel(dir, p.File)
	if err != nil || !filepath.IsLocal(name) {
		name = filepath.Base(p.File)
	}
	return Place{name, p.Line}
}

// Note is something that the Devfile does not say as the Vagrantfile did.
type Note struct {
	At   Place
	Text string
}

func (n Note) String() string { return n.At.String() + ": " + n.Text }

func notef(at Place, format string, args ...any) Note { return Note{at, fmt.Sprintf(format, args...)} }

// union returns the notes of both lists, each once.
func union(a, b []Note) []Note {
	all := slices.Clone(a)
	for _, note := range b {
		if !slices.Contains(all, note) {
			all = append(all, note)
		}
	}
	return all
}

// inOrder sorts notes by their lines, and drops repeats.
func inOrder(notes []Note) []Note {
	return slices.Compact(slices.SortedFunc(slices.Values(notes), func(a, b Note) int {
		return cmp.Or(cmp.Compare(a.At.File, b.At.File), cmp.Compare(a.At.Line, b.At.Line), cmp.Compare(a.Text, b.Text))
	}))
}

// shorten makes one line of a text, with at most limit characters before its ellipsis.
func shorten(text string, limit int) string {
	line := []rune(strings.Join(strings.Fields(ui.Printable(text)), " "))
	if len(line) <= limit {
		return string(line)
	}
	return string(line[:limit]) + "…"
}

// wrap breaks a line between words.
func wrap(text string, width int) []string {
	var lines []string
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+1+len(word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}

// text returns the line itself, or "".
func (p Place) text() string {
	if lines := strings.Split(readText(p.File), "\n"); p.Line >= 1 && p.Line <= len(lines) {
		return strings.TrimSpace(lines[p.Line-1])
	}
	return ""
}
