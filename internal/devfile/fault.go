package devfile

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"

	"devbox/internal/ui"
)

// Fault is something wrong in a Devfile.
type Fault struct {
	Message string
	Range   hcl.Range
	Hint    string

	subject   string // the machine or block concerned
	source    string // the line at Range
	kind      string // the message before it was filled in
	quotes    bool   // the message is HCL's, and may quote a value
	sensitive bool   // what it quotes comes from a sensitive variable
}

// WithHint says how to fix the fault.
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

// report evaluates expressions and collects faults, so that decoding can go on after one.
type report struct {
	sources map[string][]string // the lines of each file read, by path
	secrets *secrets
	faults  []*Fault
	// opened is the blocks being decoded. Whatever nobody asks them for is unknown.
	opened []*Block

	functions map[string]function.Function
	files     *filesRead
	meter     meter
	variables map[string]cty.Value // the meter's
	// overLimit is kept apart from faults, because it stands even in a block that is switched off.
	overLimit *Fault
	// closed is set once the faults have been given out. A later one, found by a hypervisor, goes straight to its finder.
	closed bool
}

func newReport(dir string, s *secrets, files *filesRead) *report {
	r := &report{sources: map[string][]string{}, secrets: s, files: files}
	r.functions, r.variables = r.functionsIn(dir), r.meter.variables()
	return r
}

// compute evaluates an expression within the limits on work, and reports only a breach of those.
func (r *report) compute(expr hcl.Expression, scope *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	if r.meter.spent {
		return cty.DynamicVal, nil
	}
	inner := scope.NewChild()
	inner.Variables, inner.Functions = r.variables, r.functions
	r.meter.expression = 0
	value, diagnostics := memoized(expr, inner)
	if r.meter.weigh(value); r.meter.spent {
		r.overLimit = &Fault{
			Message: "this expression makes too many or too large values", Range: expr.Range(),
			Hint: "look for nested loops, products of long lists, and values that double from one local to the next.",
		}
		return cty.DynamicVal, nil
	}
	return value, diagnostics[:min(len(diagnostics), maxFaults)]
}

func (r *report) addf(at hcl.Range, subject, format string, args ...any) *Fault {
	return r.add(&Fault{Range: at, subject: subject}, format, args...)
}

func (r *report) add(f *Fault, format string, args ...any) *Fault {
	f.Message, f.kind = fmt.Sprintf(format, args...), format
	if r.closed {
		return r.shown(f)
	}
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
		if call, unknown := hcl.DiagnosticExtra[hclsyntax.FunctionCallUnknownDiagExtra](d); unknown {
			// HCL suggests any near name, not the nearest.
			name := call.CalledFunctionName()
			r.addf(at, subject, "unknown function %q%s", name, ui.DidYouMean(name, slices.Sorted(maps.Keys(r.functions))))
			continue
		}
		f := r.addf(at, subject, "%s", strings.TrimSuffix(d.Summary+": "+d.Detail, ": "))
		f.kind, f.quotes = d.Summary, d.Detail != ""
		if lines := r.sources[at.Filename]; at.Start.Line >= 1 && at.Start.Line <= len(lines) {
			f.Hint = shellHint(lines[at.Start.Line-1], at.Start.Column)
		}
	}
	return diagnostics.HasErrors()
}

const maxFaults = 100

// err returns the faults in the order of their lines. One that repeats for many machines is given once.
func (r *report) err() error {
	defer func() { r.closed = true }()
	if r.overLimit != nil {
		return ui.Join(r.shown(r.overLimit)) // the rest was read only in part
	}
	for _, b := range r.opened {
		b.reportUnknown()
	}
	r.opened = nil
	slices.SortStableFunc(r.faults, func(a, b *Fault) int {
		return cmp.Or(cmp.Compare(a.Range.Filename, b.Range.Filename), cmp.Compare(a.Range.Start.Line, b.Range.Start.Line))
	})
	type spot struct {
		at   hcl.Range
		text string
	}
	var errs []error
	said, firstSubject := map[spot]bool{}, map[spot]string{}
	for _, f := range r.faults {
		subject, repeats := firstSubject[spot{f.Range, f.kind}]
		if said[spot{f.Range, f.Message}] || repeats && subject != f.subject && f.Range.Start.Line > 0 {
			continue
		}
		said[spot{f.Range, f.Message}], firstSubject[spot{f.Range, f.kind}] = true, f.subject
		if len(errs) == maxFaults {
			return ui.Join(append(errs, &Fault{Message: fmt.Sprintf("only the first %d faults are shown", maxFaults)})...)
		}
		errs = append(errs, r.shown(f))
	}
	return ui.Join(errs...)
}

const maxShownLine = 160

// shown returns the fault as it may be printed: with its source line, kept short, and with no secret.
func (r *report) shown(fault *Fault) *Fault {
	f := *fault
	if f.sensitive || f.quotes && r.secrets.covers(f.Range) {
		f.Message = quotation.ReplaceAllString(f.Message, hidden)
	}
	f.Message, f.Hint = hideInURLs(r.secrets.hide(f.Message, true)), hideInURLs(r.secrets.hide(f.Hint, true))
	if lines, n := r.sources[f.Range.Filename], f.Range.Start.Line; n >= 1 && n <= len(lines) {
		line := []rune(r.secrets.hide(lines[n-1], false))
		line = []rune(r.secrets.hideInLine(string(line[:min(len(line), 8*maxShownLine)]), f.Range))
		if len(line) > maxShownLine {
			line = append(line[:maxShownLine], '…')
		}
		f.source = string(line)
	}
	return &f
}
