package cloudinit

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Limits that stop aliases which multiply, or which hold themselves.
const (
	maxNodes = 200_000
	maxText  = 16 << 20
	maxDepth = 64
)

// flattener copies YAML without its comments, and with aliases and << keys
// spelt out, so that what is merged into one place shows up in no other.
type flattener struct {
	nodes, text int
	notes       []string
}

func (f *flattener) flatten(n *yaml.Node, depth int) (*yaml.Node, error) {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	f.nodes, f.text = f.nodes+1, f.text+len(n.Value)
	if f.nodes > maxNodes || f.text > maxText || depth > maxDepth {
		return nil, fmt.Errorf("line %d: it is too large or too deeply nested, once its aliases are expanded", n.Line)
	}
	if n.Style == 0 && misplacedSpace().MatchString(n.Value) {
		return nil, noBreakSpace(n.Line) // valid YAML, but not what was meant
	}
	flat := &yaml.Node{Kind: n.Kind, Tag: n.Tag, Value: n.Value, Line: n.Line, Style: safeStyle(n)}
	if isNull(n) && n.Value == "" {
		flat.Value = "null"
	}
	for _, child := range n.Content {
		child, err := f.flatten(child, depth+1)
		if err != nil {
			return nil, err
		}
		flat.Content = append(flat.Content, child)
	}
	if n.Kind == yaml.MappingNode {
		return flat, f.joinKeys(flat)
	}
	return flat, nil
}

// safeStyle avoids the styles in which the YAML library does not write back what it read.
func safeStyle(n *yaml.Node) yaml.Style {
	if n.Style&(yaml.FoldedStyle|yaml.LiteralStyle) == 0 && !strings.ContainsAny(n.Value, "\n\u0085\u2028\u2029") {
		return n.Style &^ yaml.FlowStyle
	}
	if strings.TrimSpace(n.Value[:min(1, len(n.Value))]) == "" || strings.ContainsAny(n.Value, "\u0085\u2028\u2029") {
		return n.Style&yaml.TaggedStyle | yaml.DoubleQuotedStyle
	}
	return n.Style&yaml.TaggedStyle | yaml.LiteralStyle
}

// joinKeys keeps the last of a repeated key, as cloud-init does, and replaces << with the keys that it brings.
func (f *flattener) joinKeys(mapping *yaml.Node) error {
	var own, inherited []*yaml.Node
	present := map[string]bool{}
	places := map[string]int{} // of the values in own
	for pair := range slices.Chunk(mapping.Content, 2) {
		switch key, value := pair[0], pair[1]; {
		case key.Kind != yaml.ScalarNode:
			return fmt.Errorf("line %d: a key must be plain text; put quotes around a value that starts with { or [", key.Line)
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			inherited = append(inherited, value.Content...)
		case key.Tag == "!!merge":
			inherited = append(inherited, value)
		case present[key.Value]:
			own[places[key.Value]] = value
			f.notes = append(f.notes, fmt.Sprintf("line %d: duplicate key %q; only the last one counts", key.Line, key.Value))
		default:
			present[key.Value], own = true, append(own, pair...)
			places[key.Value] = len(own) - 1
		}
	}
	for _, source := range inherited {
		if source.Kind != yaml.MappingNode {
			return fmt.Errorf("line %d: << needs a mapping", source.Line)
		}
		for pair := range slices.Chunk(source.Content, 2) {
			if !present[pair[0].Value] {
				present[pair[0].Value], own = true, append(own, pair...)
			}
		}
	}
	mapping.Content = own
	return nil
}
