package vagrantfile

import (
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
)

// block is a block of the Devfile that is being made.
type block struct {
	kind, label string
	attributes  []attribute
	blocks      []*block
	notes       []Note // written above it
	omitted     bool   // it has no equivalent, so only its notes are written
}

// attribute has its value as HCL text.
type attribute struct {
	name, value string
	notes       []Note
}

// set replaces or adds an attribute. With no value, only the notes are kept.
func (b *block) set(name, value string, notes ...Note) {
	if value == "" {
		b.note(notes...)
	} else if a := b.attribute(name); a != nil {
		*a = attribute{name, value, notes}
	} else {
		b.attributes = append(b.attributes, attribute{name, value, notes})
	}
}

func (b *block) attribute(name string) *attribute {
	if i := slices.IndexFunc(b.attributes, func(a attribute) bool { return a.name == name }); i >= 0 {
		return &b.attributes[i]
	}
	return nil
}

func (b *block) get(name string) string {
	if a := b.attribute(name); a != nil {
		return a.value
	}
	return ""
}

func (b *block) unset(name string) {
	b.attributes = slices.DeleteFunc(b.attributes, func(a attribute) bool { return a.name == name })
}

func (b *block) note(notes ...Note) { b.notes = union(b.notes, notes) }

func (b *block) notef(at Place, format string, args ...any) { b.note(notef(at, format, args...)) }

// disable keeps a block in the Devfile, switched off.
func (b *block) disable(why Note) { b.set("enabled", "false", why) }

func (b *block) add(kind, label string) *block {
	child := &block{kind: kind, label: label}
	b.blocks = append(b.blocks, child)
	return child
}

func (b *block) child(kind, label string) *block {
	if i := slices.IndexFunc(b.blocks, func(c *block) bool { return c.kind == kind && c.label == label }); i >= 0 {
		return b.blocks[i]
	}
	return nil
}

func (b *block) children(kind string) []*block {
	return slices.DeleteFunc(slices.Clone(b.blocks), func(c *block) bool { return c.kind != kind })
}

func (b *block) remove(child *block) {
	b.blocks = slices.DeleteFunc(b.blocks, func(c *block) bool { return c == child })
}

// equal compares what two blocks do. Their notes count only where there is nothing else.
func (b *block) equal(other *block) bool {
	return b.kind == other.kind && b.label == other.label && b.omitted == other.omitted &&
		(!b.omitted || slices.Equal(b.notes, other.notes)) &&
		slices.EqualFunc(b.attributes, other.attributes, func(x, y attribute) bool { return x.name == y.name && x.value == y.value }) &&
		slices.EqualFunc(b.blocks, other.blocks, (*block).equal)
}

// absorb takes over the notes of a block of the same shape.
func (b *block) absorb(other *block) {
	b.note(other.notes...)
	for i, a := range other.attributes {
		b.attributes[i].notes = union(b.attributes[i].notes, a.notes)
	}
	for i, child := range other.blocks {
		b.blocks[i].absorb(child)
	}
}

// writer turns blocks into text, and collects their notes.
type writer struct {
	strings.Builder
	notes  []Note
	finish func(Note) Note
}

const lineWidth = 118

func (w *writer) comment(notes []Note, depth int) {
	for _, note := range inOrder(notes) {
		note = w.finish(note)
		w.notes = append(w.notes, note)
		start := "# "
		for _, line := range wrap(note.String(), lineWidth-2*depth-4) {
			w.WriteString(start + line + "\n")
			start = "#   "
		}
	}
}

// short reports whether the block fits on one line.
func (b *block) short() bool {
	if b.omitted || len(b.blocks) > 0 || len(b.attributes) > 1 {
		return false
	}
	return !slices.ContainsFunc(b.attributes, func(a attribute) bool {
		return len(a.notes) > 0 || len(a.value) > 70 || strings.Contains(a.value, "\n")
	})
}

func (w *writer) block(b *block, depth int) {
	if w.comment(b.notes, depth); b.omitted {
		return
	}
	w.WriteString(b.kind)
	if b.label != "" {
		w.WriteString(" " + quoteLiteral(b.label))
	}
	switch {
	case b.short() && len(b.attributes) == 0:
		w.WriteString(" {}\n")
	case b.short() && b.kind != "machine" && b.kind != "defaults":
		w.WriteString(" { " + b.attributes[0].name + " = " + b.attributes[0].value + " }\n")
	default:
		w.WriteString(" {\n")
		w.body(b, depth+1)
		w.WriteString("}\n")
	}
}

func (w *writer) body(b *block, depth int) {
	for _, a := range b.attributes {
		w.comment(a.notes, depth)
		w.WriteString(a.name + " = " + a.value + "\n")
	}
	for i, child := range b.blocks {
		together := i > 0 && child.kind == b.blocks[i-1].kind && child.short() && b.blocks[i-1].short() && child.kind != "machine"
		if (i > 0 || len(b.attributes) > 0) && (!together || len(child.notes) > 0) {
			w.WriteString("\n")
		}
		w.block(child, depth)
	}
}

func (w *writer) formatted() []byte { return hclwrite.Format([]byte(w.String())) }

// objectKey quotes a key unless it can stand bare.
func (c *converter) objectKey(key string) string {
	if hclsyntax.ValidIdentifier(key) && !slices.Contains([]string{"for", "null", "true", "false"}, key) {
		return key
	}
	return `"` + c.template(key, escapeQuoted) + `"`
}
