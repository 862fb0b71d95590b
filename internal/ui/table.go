package ui

import (
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"golang.org/x/term"
)

// Table prints rows in columns on standard output.
func (u *UI) Table(header []string, rows [][]string) error {
	return printTable(u.Out, math.MaxInt, header, rows)
}

// ProseTable is a Table whose last column holds sentences. On a terminal they are folded within that column.
func (u *UI) ProseTable(header []string, rows [][]string) error {
	if f, ok := u.Out.(*os.File); ok {
		if width, _, err := term.GetSize(int(f.Fd())); err == nil {
			return printTable(u.Out, width, header, rows)
		}
	}
	return u.Table(header, rows)
}

// minFolded is the narrowest column that still reads better than the terminal's own wrapping.
const minFolded = 30

var oneLine = strings.NewReplacer("\t", " ", "\n", " ")

func printTable(out io.Writer, width int, header []string, rows [][]string) error {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	var last []string
	for _, row := range append([][]string{header}, rows...) {
		for _, cell := range row[:len(row)-1] {
			_, _ = fmt.Fprint(w, oneLine.Replace(Printable(cell)), "\t")
		}
		_, _ = fmt.Fprintln(w)
		last = append(last, oneLine.Replace(Printable(row[len(row)-1])))
	}
	_ = w.Flush()
	starts := strings.Split(text.String(), "\n")
	for i, cell := range last {
		indent := utf8.RuneCountInString(starts[i])
		if room := width - indent; room >= minFolded && utf8.RuneCountInString(cell) > room {
			cell = strings.Join(fold(cell, room), "\n"+strings.Repeat(" ", indent))
		}
		if _, err := fmt.Fprintln(out, strings.TrimRight(starts[i]+cell, " ")); err != nil {
			return err
		}
	}
	return nil
}

// unbroken is a word, or a command, which must stay on one line to be copied.
var unbroken = regexp.MustCompile("`[^`]*`\\S*|sudo [^(]*[^( ]|\\S+")

func fold(text string, width int) (lines []string) {
	for _, word := range unbroken.FindAllString(text, -1) {
		if n := len(lines) - 1; n >= 0 && utf8.RuneCountInString(lines[n]+word) < width {
			lines[n] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}
