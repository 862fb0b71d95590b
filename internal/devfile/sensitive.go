package devfile

import (
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// sensitiveMark is put on a sensitive variable's value. HCL passes it on to all that is made from that.
type sensitiveMark struct{}

// Hide cuts out of a text the values of sensitive variables, and those of the attributes made from them.
func (f *File) Hide(text string) string { return f.root.report.secrets.hide(text, false) }

// IsSensitive reports whether any of these attributes has been read, and comes from a sensitive variable. With no name it asks for all.
func (b *Block) IsSensitive(names ...string) bool {
	for name, a := range b.attributes {
		for ; a != nil && (len(names) == 0 || slices.Contains(names, name)); a = a.under {
			if b.results[a].sensitive {
				return true
			}
		}
	}
	return false
}

// HasSensitiveVars reports whether Ansible's inventory holds a sensitive value.
func (f *File) HasSensitiveVars() bool {
	return slices.ContainsFunc(f.Machines, func(m *Machine) bool { return m.Block.IsSensitive("vars") }) ||
		slices.ContainsFunc(f.Groups, func(g *Group) bool { return g.block != nil && g.block.IsSensitive("vars") })
}

// Shown returns the old or new value of a setting as it may be printed. The setting is named as in a plan:
// "hostname", "ssh.user", "port http" or "mount /src".
func (m *Machine) Shown(name, value string) string {
	if !strings.Contains(name, " ") {
		name = name[strings.LastIndex(name, ".")+1:]
	}
	s := m.Block.report.secrets
	s.mu.Lock()
	sensitive := s.settings[setting{m.Name, name}] || s.settings[setting{name: name}]
	s.mu.Unlock()
	if sensitive && value != "" {
		return "(sensitive)"
	}
	return s.hide(value, false)
}

// setting is something that a plan shows of a machine, or of every machine.
type setting struct{ machine, name string }

// noteSetting records that an attribute is sensitive.
func (s *secrets) noteSetting(b *Block, attribute string) {
	at := setting{b.subject, attribute}
	switch b.Type {
	case "nic", "port", "disk":
		at.name = b.Type + " " + b.Label
	case "folder":
		at.name = "mount " + path.Clean(b.Label)
	case "network":
		at = setting{name: "nic " + b.Label}
	case "provider":
		at.machine = ""
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settings[at] = true
}

// noteSensitive records the marked texts and numbers in a value.
func (s *secrets) noteSensitive(value cty.Value) {
	v, marks := value.Unmark()
	switch {
	case !v.IsKnown() || v.IsNull() || v.Type() == cty.Bool:
	case v.CanIterateElements():
		for _, element := range v.Elements() {
			s.noteSensitive(element.WithMarks(marks))
		}
	case value.IsMarked():
		text, _ := convert.Convert(v, cty.String) // every number has a text
		s.note(text.AsString(), true)
	}
}

// hideDetails drops HCL's explanations for an expression that uses a sensitive value: they quote arguments freely.
func hideDetails(diagnostics hcl.Diagnostics, expr hcl.Expression, scope *hcl.EvalContext) {
	if len(diagnostics) == 0 || !slices.ContainsFunc(expr.Variables(), func(reference hcl.Traversal) bool {
		for ; len(reference) > 0; reference = reference[:len(reference)-1] {
			if value, missing := reference.TraverseAbs(scope); !missing.HasErrors() {
				return value.ContainsMarked()
			}
		}
		return false
	}) {
		return
	}
	for _, d := range diagnostics {
		if d.Detail != "" {
			d.Detail = "the details are hidden, because the expression uses a sensitive variable"
		}
	}
}
