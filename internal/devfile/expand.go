package devfile

import (
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// expand turns syntax into a Block whose expressions see scope, with its dynamic blocks spelt out.
func (l *loader) expand(syntax *hclsyntax.Block, scope *hcl.EvalContext) *Block {
	b := l.attributesOf(syntax, scope)
	for _, child := range syntax.Body.Blocks {
		for _, made := range l.instances(child, scope) {
			b.children = append(b.children, l.expand(made.syntax, made.scope))
		}
	}
	l.dropRepeats(b)
	return b
}

// attributesOf is expand without the nested blocks.
func (l *loader) attributesOf(syntax *hclsyntax.Block, scope *hcl.EvalContext) *Block {
	b := &Block{Type: syntax.Type, Range: syntax.DefRange(), labels: len(syntax.Labels), attributes: map[string]*attribute{}}
	if b.labels > 0 {
		b.Label = syntax.Labels[0]
	}
	for name, a := range syntax.Body.Attributes {
		b.attributes[name] = &attribute{expr: a.Expr, scope: scope, at: a.SrcRange}
	}
	return b
}

// scoped is a block as written, and the scope that it is to be read in.
type scoped struct {
	syntax *hclsyntax.Block
	scope  *hcl.EvalContext
}

// instances returns a plain block as it is, and a dynamic one once for each element.
func (l *loader) instances(syntax *hclsyntax.Block, scope *hcl.EvalContext) []scoped {
	if l.blocks++; l.blocks >= maxBlocks {
		if l.blocks == maxBlocks {
			l.overLimit = &Fault{Range: syntax.DefRange(), Message: fmt.Sprintf("the Devfile makes more than the limit of %d blocks", maxBlocks)}
		}
		return nil
	}
	if syntax.Type != "dynamic" {
		return []scoped{{syntax, scope}}
	}
	content := syntax.Body.Blocks
	if len(syntax.Labels) != 1 || len(content) != 1 || content[0].Type != "content" {
		l.addf(syntax.DefRange(), "", "a dynamic block takes a block type as its label, for_each, and one content block")
		return nil
	}
	if slices.Contains([]string{"dynamic", "variable", "locals"}, syntax.Labels[0]) {
		l.addf(syntax.DefRange(), "", "a %s block cannot be dynamic", syntax.Labels[0])
		return nil
	}
	b := l.root.open(l.attributesOf(syntax, scope))
	b.Require("for_each")
	b.ask("labels")
	b.ask("iterator")
	iterator := b.Label
	if a := b.attributes["iterator"]; a != nil {
		if iterator = hcl.ExprAsKeyword(a.expr); iterator == "" {
			b.Faultf("iterator", "iterator must be a bare name")
			return nil
		}
	}
	collection, ok := b.marked("for_each")
	if !ok {
		return nil
	}
	collection, marks := collection.Unmark()
	if !collection.CanIterateElements() {
		b.Faultf("for_each", "for_each must be a map, a list or a set")
		return nil
	}
	var made []scoped
	for key, value := range collection.Elements() {
		inner := with(scope, iterator, map[string]cty.Value{"key": key.WithMarks(marks), "value": value.WithMarks(marks)})
		labelled := l.attributesOf(syntax, inner)
		labelled.report = l.report
		block := *content[0]
		block.Type, block.Labels, block.TypeRange = b.Label, labelled.Strings("labels"), syntax.TypeRange
		if _, known := labelled.typed("labels", cty.List(cty.String), stringList); known || !labelled.Has("labels") {
			made = append(made, l.instances(&block, inner)...)
		}
	}
	return made
}

// with returns a scope that adds one object to another.
func with(scope *hcl.EvalContext, name string, fields map[string]cty.Value) *hcl.EvalContext {
	inner := scope.NewChild()
	inner.Variables = map[string]cty.Value{name: cty.ObjectVal(fields)}
	return inner
}

// identity is what makes two blocks the same one. A provisioner with no name has none.
func (l *loader) identity(b *Block) string {
	switch b.Type {
	case "provision":
	case "folder", "export":
		return b.Type + ` "` + path.Clean(b.Label) + `"`
	case "group":
		return b.Type + ` "` + groupName(b.Label) + `"`
	default:
		return b.title()
	}
	if a := b.attributes["name"]; a != nil {
		if name, _ := l.compute(a.expr, a.scope); name.IsKnown() && !name.IsNull() && name.Type() == cty.String && !name.IsMarked() {
			return `the provisioner named "` + name.AsString() + `"`
		}
	}
	return ""
}

func (l *loader) dropRepeats(b *Block) {
	first := map[string]*Block{}
	b.children = slices.DeleteFunc(b.children, func(child *Block) bool {
		id := l.identity(child)
		if earlier := first[id]; earlier != nil && id != "" {
			l.repeated(child.Range, id, earlier.Range)
			return true
		}
		first[id] = child
		return false
	})
}

func (l *loader) repeated(at hcl.Range, what string, earlier hcl.Range) {
	l.addf(at, "", "%s is already declared on line %d", what, earlier.Start.Line).WithHint("rename or remove one of them.")
}

// displaces names the inherited attribute that makes no sense once another is set.
var displaces = map[string]string{
	"box": "box_checksum", "inline": "script", "script": "inline", "source": "content", "content": "source",
	"count": "for_each", "for_each": "count",
}

// merge is the one rule for overrides: attributes replace, vars merge by key,
// blocks merge by identity, and the rest are appended. It changes neither argument.
func (l *loader) merge(base, over *Block) *Block {
	if base == nil || base.Type == "provision" && base.Label != over.Label {
		return over
	}
	merged := *over
	merged.attributes = maps.Clone(base.attributes)
	for name := range over.attributes {
		delete(merged.attributes, displaces[name])
	}
	for name, a := range over.attributes {
		if name == "vars" {
			a = &attribute{expr: a.expr, scope: a.scope, at: a.at, under: base.attributes[name]}
		}
		merged.attributes[name] = a
	}
	merged.children = slices.Clone(base.children)
	position := map[string]int{}
	for i, child := range base.children {
		position[l.identity(child)] = i
	}
	for _, child := range over.children {
		id := l.identity(child)
		if i, found := position[id]; found && id != "" {
			merged.children[i] = l.merge(merged.children[i], child)
		} else {
			merged.children = append(merged.children, child)
		}
	}
	return &merged
}
