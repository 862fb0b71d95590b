package devfile

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"devbox/internal/ui"
)

// Block is a block of a Devfile, with dynamic blocks expanded and overrides merged in.
//
// Decoding is asking: each getter evaluates one attribute, reports a fault in
// it and returns the default instead, so a decoder needs no error handling.
// Whatever no getter asked for is then reported as unknown.
type Block struct {
	Type  string
	Label string
	Range hcl.Range

	attributes map[string]*attribute
	children   []*Block
	labels     int

	report  *report
	dir     string
	subject string
	late    map[string]cty.Value // `machines` and `self`, once known
	asked   []string
	results map[*attribute]result
}

// result is an attribute's value, which is worked out once.
type result struct {
	value       cty.Value // its sensitive parts are marked
	diagnostics hcl.Diagnostics
	sensitive   bool
}

// attribute is an expression, and the scope in which it was written.
type attribute struct {
	expr  hcl.Expression
	scope *hcl.EvalContext
	at    hcl.Range
	under *attribute // what it overrides, where values merge by key
}

// open returns a copy of child for decoding, as part of b.
func (b *Block) open(child *Block) *Block {
	opened := *child
	opened.report, opened.dir, opened.subject, opened.late = b.report, b.dir, b.subject, b.late
	opened.asked, opened.results = nil, nil
	b.report.opened = append(b.report.opened, &opened)
	return &opened
}

func (b *Block) ask(name string) {
	if !slices.Contains(b.asked, name) {
		b.asked = append(b.asked, name)
	}
}

// Has reports whether the attribute is written, and not null.
func (b *Block) Has(name string) bool {
	b.ask(name)
	a := b.attributes[name]
	if a == nil {
		return false
	}
	r := b.compute(a)
	return r.diagnostics.HasErrors() || !r.value.IsNull()
}

// Require reports a fault for each of these attributes that is missing.
func (b *Block) Require(names ...string) {
	for _, name := range names {
		if b.lacks(name) {
			b.Faultf("", "%s needs %s", b.title(), name)
		}
	}
}

// lacks reports whether an attribute is missing, and not merely misspelt.
func (b *Block) lacks(name string) bool { return !b.Has(name) && b.misspelt(name) == "" }

// misspelt returns an attribute that looks like a slip for name, and will be reported as such.
func (b *Block) misspelt(name string) string {
	for written := range b.attributes {
		if written != name && !strings.HasPrefix(written, name+"_") && !slices.Contains(b.asked, written) && ui.DidYouMean(written, []string{name}) != "" {
			return written
		}
	}
	return ""
}

// Written reports whether the block stands in the Devfile at all.
func (b *Block) Written() bool { return b.labels >= 0 }

// Child returns the nested block of a type that has no label. It is empty, not nil, if there is none.
func (b *Block) Child(blockType string) *Block {
	if found := b.childrenOf(blockType, 0); len(found) > 0 {
		return b.open(found[0])
	}
	return b.open(&Block{Type: blockType, Range: b.Range, labels: -1})
}

// Children returns the nested blocks of a type that has one label.
func (b *Block) Children(blockType string) []*Block {
	children := b.childrenOf(blockType, 1)
	for i, child := range children {
		children[i] = b.open(child)
	}
	return children
}

func (b *Block) childrenOf(blockType string, labels int) []*Block {
	b.ask(blockType + "{}")
	var found []*Block
	for _, child := range b.children {
		switch {
		case child.Type != blockType:
		case child.labels == labels:
			found = append(found, child)
		default:
			b.report.addf(child.Range, b.subject, "%s", wrongLabels(blockType, labels))
		}
	}
	return found
}

func wrongLabels(blockType string, labels int) string {
	if labels == 0 {
		return "a " + blockType + " block takes no label"
	}
	return "a " + blockType + " block takes one label, as in " + blockType + ` "NAME" {}`
}

// enabledChildren leaves out those with enabled = false. They are still decoded, so a slip in them shows.
func enabledChildren[T any](b *Block, blockType string, decode func(*Block) T) []T {
	var values []T
	for _, child := range b.Children(blockType) {
		if child.Bool("enabled", true) {
			values = append(values, decode(child))
		} else {
			child.checkNamesOnly(func(b *Block) { decode(b) })
		}
	}
	return values
}

// checkNamesOnly decodes a block that is switched off, and keeps only the faults of unknown names.
func (b *Block) checkNamesOnly(decode func(*Block)) {
	before := len(b.report.faults)
	decode(b)
	b.report.faults = b.report.faults[:before]
}

// Faultf reports a fault at an attribute, or at the block if that attribute is not written.
func (b *Block) Faultf(name, format string, args ...any) *Fault {
	at := b.Range
	if a := b.attributes[name]; a != nil {
		at = a.at
	}
	sensitive := b.results[b.attributes[name]].sensitive
	return b.report.add(&Fault{Range: at, subject: b.subject, sensitive: sensitive}, format, args...)
}

func (b *Block) title() string {
	if b.Label == "" {
		return b.Type
	}
	return b.Type + ` "` + b.Label + `"`
}

func (b *Block) reportUnknown() {
	known := make([]string, len(b.asked))
	for i, name := range b.asked {
		known[i] = strings.TrimSuffix(name, "{}")
	}
	for _, name := range slices.Sorted(maps.Keys(b.attributes)) {
		switch {
		case slices.Contains(b.asked, name):
		case slices.Contains(known, name):
			b.Faultf(name, "%s is a block, not an attribute", name).WithHint("write it with no equals sign.")
		case vagrantHint(b.Type, name) != "":
			b.Faultf(name, "unknown attribute %q", name).Hint = vagrantHint(b.Type, name)
		default:
			b.Faultf(name, "unknown attribute %q%s", name, ui.DidYouMean(name, known))
		}
	}
	for _, child := range b.children {
		switch {
		case slices.Contains(b.asked, child.Type+"{}"):
		case slices.Contains(known, child.Type):
			b.report.addf(child.Range, b.subject, "%s is an attribute, not a block", child.Type).WithHint("write %s = { … }.", child.Type)
		case vagrantHint(b.Type, child.Type) != "":
			b.report.addf(child.Range, b.subject, "unknown block %q", child.Type).Hint = vagrantHint(b.Type, child.Type)
		default:
			b.report.addf(child.Range, b.subject, "unknown block %q%s", child.Type, ui.DidYouMean(child.Type, known))
		}
	}
}

func (b *Block) compute(a *attribute) result {
	r, done := b.results[a]
	if done {
		return r
	}
	scope := a.scope.NewChild()
	scope.Variables = b.late
	r.value, r.diagnostics = b.report.compute(a.expr, scope)
	explainReferences(r.diagnostics, a.expr, scope)
	hideDetails(r.diagnostics, a.expr, scope)
	if r.sensitive = r.value.ContainsMarked(); r.sensitive {
		b.report.secrets.noteSensitive(r.value)
	}
	if b.results == nil {
		b.results = map[*attribute]result{}
	}
	b.results[a] = r
	return r
}

// Ignore keeps what a block holds from being reported as unknown, when the block itself is the fault.
func (b *Block) Ignore() { b.attributes, b.children = nil, nil }
