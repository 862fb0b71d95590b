package devfile

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"devbox/internal/ui"
)

// Fault is something wrong in a Devfile.
type Fault struct {
	Message string
	Range   hcl.Range
	Hint    string

	subject string // the machine or block concerned
	source  string // the line at Range
}

// WithHint says how to mend the fault.
func (f *Fault) WithHint(format string, args ...any) *Fault {
	f.Hint = fmt.Sprintf(format, args...)
	return f
}

func (f *Fault) Error() string {
	if f.subject == "" {
		return f.Message
	}
	return f.subject + ": " + f.Message
}

// Unwrap gives the form in which the fault is printed, with its source line.
func (f *Fault) Unwrap() error {
	err := ui.Errorf("%s", f.Error())
	err.Hint = f.Hint
	if line := f.Range.Start.Line; line > 0 {
		err.Detail = fmt.Sprintf("on %s line %d:\n%4d: %s", filepath.Base(f.Range.Filename), line, line, f.source)
	}
	return err
}

// sources holds the lines of each file read, by path.
type sources map[string][]string

var secretValue = regexp.MustCompile(`(?i)((?:passw|token|secret|product_key)\w*"?\s*[=:]\s*).*|(://)[^/@\s]+:[^/@\s]+(@)`)

const maxShownLine = 160

// line returns a source line as it may be shown: short, and with no secret.
func (s sources) line(at hcl.Range) string {
	lines := s[at.Filename]
	if at.Start.Line < 1 || at.Start.Line > len(lines) {
		return ""
	}
	line := []rune(secretValue.ReplaceAllString(lines[at.Start.Line-1], "$1$2…$3"))
	if len(line) > maxShownLine {
		line = append(line[:maxShownLine], '…')
	}
	return string(line)
}

// report collects faults, so that decoding can go on after one.
type report struct {
	sources sources
	faults  []*Fault
	// opened is the blocks being decoded. Whatever nobody asks them for is unknown.
	opened []*Block
}

func (r *report) addf(at hcl.Range, subject, format string, args ...any) *Fault {
	f := &Fault{Message: fmt.Sprintf(format, args...), Range: at, subject: subject, source: r.sources.line(at)}
	r.faults = append(r.faults, f)
	return f
}

// addDiagnostics reports whether there were any errors.
func (r *report) addDiagnostics(subject string, diagnostics hcl.Diagnostics) bool {
	for _, d := range diagnostics {
		var at hcl.Range
		if d.Subject != nil {
			at = *d.Subject
		}
		r.addf(at, subject, "%s", strings.TrimSuffix(d.Summary+": "+d.Detail, ": "))
	}
	return diagnostics.HasErrors()
}

const maxFaults = 100

// err returns the faults in the order of their lines. One that repeats for many machines is given once.
func (r *report) err() error {
	for _, b := range r.opened {
		b.reportUnknown()
	}
	r.opened = nil
	slices.SortStableFunc(r.faults, func(a, b *Fault) int {
		return cmp.Or(cmp.Compare(a.Range.Filename, b.Range.Filename), cmp.Compare(a.Range.Start.Line, b.Range.Start.Line))
	})
	var errs []error
	seen := map[string]bool{}
	for _, f := range r.faults {
		key := f.Range.String() + f.Message
		if seen[key] {
			continue
		}
		if seen[key] = true; len(errs) == maxFaults {
			return ui.Join(append(errs, &Fault{Message: fmt.Sprintf("only the first %d faults are shown", maxFaults)})...)
		}
		errs = append(errs, f)
	}
	return ui.Join(errs...)
}
