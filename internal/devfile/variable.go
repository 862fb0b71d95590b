package devfile

import (
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"devbox/internal/ui"
)

// VariablePrefix starts the name under which the environment sets a variable.
const VariablePrefix = "DEVBOX_VAR_"

// variables puts `var` in scope. A faulty one is unknown, so that it causes no further faults.
func (l *loader) variables(bodies []*hclsyntax.Body) {
	blocks := map[string]*Block{}
	for _, body := range bodies {
		declared := map[string]hcl.Range{}
		for _, syntax := range body.Blocks {
			if syntax.Type == "variable" && l.firstOfItsName(syntax, declared) {
				blocks[syntax.Labels[0]] = l.merge(blocks[syntax.Labels[0]], l.expand(syntax, l.scope))
			}
		}
	}
	names := slices.Sorted(maps.Keys(blocks))
	values := map[string]cty.Value{}
	for _, name := range names {
		b := l.root.open(blocks[name])
		b.subject = b.title()
		_, givenBy := l.givenValue(name)
		sensitive := b.Bool("sensitive", false) || l.Mirror != "" && givenBy != "" && secretName(name)
		values[name] = l.variable(b, sensitive)
		l.secrets.noteValue(name, values[name])
		if sensitive {
			values[name] = values[name].Mark(sensitiveMark{})
			l.secrets.noteSensitive(values[name])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.Vars)) {
		if blocks[name] == nil {
			l.addf(hcl.Range{}, "", "--var sets %q, which the Devfile does not declare%s", name, ui.DidYouMean(name, names))
		}
	}
	l.scope.Variables["var"] = cty.ObjectVal(values)
}

func (l *loader) variable(b *Block, sensitive bool) cty.Value {
	for name, a := range b.attributes {
		if name != "type" && sensitive {
			l.secrets.places = append(l.secrets.places, a.at)
		}
	}
	if !hclsyntax.ValidIdentifier(b.Label) {
		b.Faultf("", "%q is not a valid variable name", b.Label).WithHint("use letters, digits, _ and -, starting with a letter.")
	}
	b.String("description", "")
	b.ask("type")
	b.ask("default")
	want, typed := cty.DynamicPseudoType, b.attributes["type"]
	var optional *typeexpr.Defaults
	if typed != nil {
		var diagnostics hcl.Diagnostics
		if want, optional, diagnostics = typeexpr.TypeConstraintWithDefaults(typed.expr); l.addDiagnostics(b.subject, diagnostics) {
			return cty.DynamicVal
		}
	}

	value, origin := cty.DynamicVal, "default"
	if a := b.attributes["default"]; a != nil {
		if value, _ = b.evaluate(a); value == cty.NilVal {
			return cty.DynamicVal
		}
	}
	if text, from := l.givenValue(b.Label); from != "" {
		shape := want
		if typed == nil {
			shape = value.Type() // with no type, the default shows what is meant
		}
		if value, origin = l.parseGiven(text, shape, typed != nil), from; !value.IsKnown() {
			b.Faultf("", "the value from %s cannot be read as %s", origin, shape.FriendlyName()).
				WithHint(`write it as in a Devfile, such as --var '%s=["a", "b"]'.`, b.Label)
			return value
		}
		if shape.IsPrimitiveType() {
			want = shape
		}
	} else if b.attributes["default"] == nil {
		if b.lacks("default") {
			b.Faultf("", "it has no value").WithHint("give it a default, pass --var %s=VALUE, or set %s%s.", b.Label, VariablePrefix, b.Label)
		}
		return value
	}

	if optional != nil && !value.IsNull() {
		value = optional.Apply(value)
	}
	converted, err := convert.Convert(value, want)
	if err != nil {
		b.Faultf(origin, "the value from %s does not fit: %v", origin, err).sensitive = sensitive
		return cty.DynamicVal
	}
	return converted
}

func (l *loader) givenValue(name string) (text, origin string) {
	if text, found := l.Vars[name]; found {
		return text, "--var"
	}
	if text, found := os.LookupEnv(VariablePrefix + name); found {
		return text, VariablePrefix + name
	}
	return "", ""
}

// parseGiven reads a value from outside the Devfile: as it stands for a plain type, and as an expression otherwise.
// Under type = any, what is no expression is a string.
func (l *loader) parseGiven(text string, shape cty.Type, declared bool) cty.Value {
	if shape.IsPrimitiveType() || shape == anyType && !declared {
		return cty.StringVal(text)
	}
	if checkDepth(hclsyntax.LexExpression([]byte(text), "", hcl.InitialPos)) != nil {
		return cty.DynamicVal
	}
	expr, diagnostics := hclsyntax.ParseExpression([]byte(text), "", hcl.InitialPos)
	if !diagnostics.HasErrors() {
		addMeters(expr)
		if value, diagnostics := l.compute(expr, &hcl.EvalContext{}); !diagnostics.HasErrors() {
			return value
		}
	}
	if shape == anyType {
		return cty.StringVal(text)
	}
	return cty.DynamicVal
}

// locals puts `local` in scope, evaluating each after those that it uses.
func (l *loader) locals(bodies []*hclsyntax.Body) {
	written := map[string]*hclsyntax.Attribute{}
	for _, body := range bodies {
		for _, syntax := range body.Blocks {
			if syntax.Type != "locals" {
				continue
			}
			if len(syntax.Labels)+len(syntax.Body.Blocks) > 0 {
				l.addf(syntax.DefRange(), "", "a locals block takes no label, and holds only NAME = VALUE lines")
			}
			for name, a := range syntax.Body.Attributes {
				if earlier := written[name]; earlier != nil && earlier.SrcRange.Filename == a.SrcRange.Filename {
					l.repeated(a.SrcRange, "local."+name, earlier.SrcRange)
				}
				written[name] = a
			}
		}
	}

	names := slices.Sorted(maps.Keys(written))
	values := map[string]cty.Value{}
	begun := map[string]bool{}
	var visit func(name string, chain []string) cty.Value
	visit = func(name string, chain []string) cty.Value {
		a := written[name]
		if value, done := values[name]; done {
			return value
		}
		if begun[name] {
			l.addf(a.SrcRange, "", "locals form a cycle: %s", strings.Join(slices.Concat(chain[slices.Index(chain, name):], []string{name}), " -> "))
			return cty.DynamicVal
		}
		begun[name] = true
		used := map[string]cty.Value{}
		for _, reference := range a.Expr.Variables() {
			if other := secondName(reference); reference.RootName() == "local" && other != "" {
				if written[other] != nil {
					used[other] = visit(other, append(chain, name))
				} else {
					used[other] = cty.DynamicVal
					l.addf(reference.SourceRange(), "", "local.%s is not declared%s", other, ui.DidYouMean(other, names))
				}
			}
		}
		value, _ := l.root.evaluate(&attribute{expr: a.Expr, scope: with(l.scope, "local", used)})
		if values[name] = value; value == cty.NilVal {
			values[name] = cty.DynamicVal
		}
		l.secrets.noteValue(name, values[name])
		return values[name]
	}
	for _, name := range names {
		visit(name, nil)
	}
	l.scope.Variables["local"] = cty.ObjectVal(values)
}

// secondName is the b of a.b or a["b"].
func secondName(reference hcl.Traversal) string {
	if len(reference) > 1 {
		switch step := reference[1].(type) {
		case hcl.TraverseAttr:
			return step.Name
		case hcl.TraverseIndex:
			if step.Key.Type() == cty.String {
				return step.Key.AsString()
			}
		}
	}
	return ""
}

// outOfScope explains the names that exist only in some places.
var outOfScope = map[string]string{
	"machines": "only provisioner values and exports can use machines",
	"self":     "only the values of a machine's provisioners can use self",
	"count":    "only a machine with count can use count",
	"each":     "only a machine with for_each can use each",
}

// explainReferences rewrites HCL's general words for a missing name into specific ones.
func explainReferences(diagnostics hcl.Diagnostics, expr hcl.Expression, scope *hcl.EvalContext) {
	if len(diagnostics) == 0 {
		return
	}
	references := expr.Variables()
	for _, d := range diagnostics {
		for _, reference := range references {
			if d.Subject == nil || !reference.SourceRange().Overlaps(*d.Subject) {
				continue
			}
			root, second := reference.RootName(), secondName(reference)
			object, missing := hcl.Traversal{reference[0]}.TraverseAbs(scope)
			switch {
			case missing.HasErrors() && outOfScope[root] != "":
				d.Summary, d.Detail = outOfScope[root], ""
			case second != "" && object.Type().IsObjectType() && !object.Type().HasAttribute(second):
				known := slices.Sorted(maps.Keys(object.Type().AttributeTypes()))
				d.Summary, d.Detail = root+"."+second+" is not declared"+ui.DidYouMean(second, known), ""
			}
		}
	}
}
