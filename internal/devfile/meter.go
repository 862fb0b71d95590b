package devfile

import (
	"encoding/json"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"go.yaml.in/yaml/v3"
)

// Work is counted in values handled, not in time, so that a Devfile is valid on every computer or on none.
const (
	maxExpressionWork = 1_000_000
	maxFileWork       = 30_000_000
	bytesPerValue     = 16
	// maxExponent keeps out numbers that take minutes to write in decimal.
	maxExponent = 4096
)

// meter stops expressions that would run for too long. HCL has no hook for that, so
// addMeters puts a metered node wherever work can multiply, and the scope carries the meter.
type meter struct {
	expression, file int
	// spent is final: from then on every value is unknown, and try() cannot hide it.
	spent bool
}

// meterName cannot be written in an expression.
const meterName = "(the meter)"

var meterType = cty.Capsule("meter", reflect.TypeFor[meter]())

func (m *meter) variables() map[string]cty.Value {
	return map[string]cty.Value{meterName: cty.CapsuleVal(meterType, m)}
}

func meterOf(scope *hcl.EvalContext) *meter {
	m, _ := definer(scope, meterName).Variables[meterName].EncapsulatedValue().(*meter)
	return m
}

func (m *meter) charge(work int) {
	m.expression += work
	m.file += work
	m.spent = m.spent || m.expression > maxExpressionWork || m.file > maxFileWork
}

// weigh charges for a value and all that it holds.
func (m *meter) weigh(v cty.Value) {
	m.charge(1)
	v, _ = v.Unmark()
	switch t := v.Type(); {
	case !v.IsKnown() || v.IsNull():
	case t == cty.String:
		m.charge(len(v.AsString()) / bytesPerValue)
	case t == cty.Number:
		if exponent := v.AsBigFloat().MantExp(nil); max(exponent, -exponent) > maxExponent {
			m.spent = true
		}
	case v.CanIterateElements():
		if t.IsTupleType() {
			m.charge(t.Length() * t.Length() / 256) // cty converts a tuple by comparing each pair of its types
		}
		for it := v.ElementIterator(); !m.spent && it.Next(); {
			_, element := it.Element()
			m.weigh(element)
		}
	}
}

// metered is an expression whose value is charged for.
type metered struct {
	// Embedding parentheses keeps the inner expression visible to HCL's walks.
	*hclsyntax.ParenthesesExpr
	looped bool // only its length counts: the loop's body pays for what it uses
}

func (e metered) Value(scope *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	m := meterOf(scope)
	if m.spent {
		return cty.DynamicVal, nil
	}
	value, diagnostics := memoized(e.Expression, scope)
	if plain, _ := value.Unmark(); e.looped && plain.IsKnown() && !plain.IsNull() && plain.CanIterateElements() {
		m.charge(2 * plain.LengthInt())
	} else {
		m.weigh(value)
	}
	if m.spent {
		return cty.DynamicVal, nil
	}
	return value, diagnostics
}

func addMeters(root hclsyntax.Node) {
	wrap := func(e *hclsyntax.Expression, looped bool) {
		*e = metered{&hclsyntax.ParenthesesExpr{Expression: *e, SrcRange: (*e).Range()}, looped}
	}
	_ = hclsyntax.VisitAll(root, func(node hclsyntax.Node) hcl.Diagnostics {
		switch e := node.(type) {
		case *hclsyntax.ForExpr:
			wrap(&e.CollExpr, true)
			wrap(&e.ValExpr, false)
		case *hclsyntax.FunctionCallExpr:
			for i := range e.Args {
				wrap(&e.Args[i], false)
			}
		case *hclsyntax.TemplateExpr:
			for i := 0; i < len(e.Parts) && !e.IsStringLiteral(); i++ {
				wrap(&e.Parts[i], false)
			}
		case *hclsyntax.ConditionalExpr:
			wrap(&e.TrueResult, false)
			wrap(&e.FalseResult, false)
		case *hclsyntax.BinaryOpExpr:
			wrap(&e.LHS, false)
			wrap(&e.RHS, false)
		}
		return nil
	})
}

// prepaid charges before a call whose work can be far greater than its arguments.
func (m *meter) prepaid(f function.Function, estimate func([]cty.Value) float64) function.Function {
	return function.New(&function.Spec{
		Params: f.Params(), VarParam: f.VarParam(), Type: function.StaticReturnType(anyType),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			plain, _ := cty.TupleVal(args).UnmarkDeep()
			if m.charge(int(min(estimate(plain.AsValueSlice()), maxFileWork))); m.spent {
				return cty.DynamicVal, nil
			}
			return f.Call(args)
		},
	})
}

// extent is a string's length, a collection's, or a number's size.
func extent(v cty.Value) float64 {
	switch {
	case !v.IsKnown() || v.IsNull():
	case v.Type() == cty.String:
		return float64(len(v.AsString()))
	case v.Type() == cty.Number:
		n, _ := v.AsBigFloat().Float64()
		return min(max(n, 0), maxFileWork*bytesPerValue)
	case v.CanIterateElements():
		return float64(v.LengthInt())
	}
	return 0
}

// estimates gives the work of each function that multiplies.
var estimates = map[string]func(args []cty.Value) float64{
	"setproduct": func(args []cty.Value) float64 {
		work := float64(4 * len(args))
		for _, arg := range args {
			work = min(work*extent(arg), maxFileWork)
		}
		return work
	},
	"distinct":  func(args []cty.Value) float64 { return extent(args[0]) * extent(args[0]) / 8 },
	"matchkeys": func(args []cty.Value) float64 { return extent(args[1]) * extent(args[2]) / 8 },
	"indent":    func(args []cty.Value) float64 { return extent(args[0]) * occurrences(args[1], "\n") / bytesPerValue },
	"join":      func(args []cty.Value) float64 { return extent(args[0]) * elements(args[1:]) / bytesPerValue },
	"replace": func(args []cty.Value) float64 {
		if isPattern(args[1].AsString()) {
			return extent(args[0]) * extent(args[2]) / 256 // a guess: few patterns match everywhere
		}
		return occurrences(args[0], args[1].AsString()) * extent(args[2]) / bytesPerValue
	},
	"format":     func(args []cty.Value) float64 { return formatted(args[0]) / bytesPerValue },
	"formatlist": func(args []cty.Value) float64 { return formatted(args[0]) * elements(args[1:]) / bytesPerValue },
	"jsondecode": func(args []cty.Value) float64 { return jsonNesting(args[0].AsString()) },
	"yamldecode": func(args []cty.Value) float64 {
		var document yaml.Node
		err := yaml.Unmarshal([]byte(args[0].AsString()), &document)
		if err != nil && strings.Contains(err.Error(), "exceeded max depth") { // yamldecode reports any other error
			return maxFileWork
		}
		return yamlNodes(&document, 0, map[*yaml.Node]float64{})
	},
}

// jsonNesting adds up how far each token lies beyond the limit on nesting: cty reads it again at each level.
func jsonNesting(text string) (work float64) {
	decoder, depth := json.NewDecoder(strings.NewReader(text)), 0
	for token, err := decoder.Token(); err == nil && work <= maxExpressionWork; token, err = decoder.Token() {
		switch token {
		case json.Delim('['), json.Delim('{'):
			depth++
		case json.Delim(']'), json.Delim('}'):
			depth--
		}
		work += float64(max(0, depth-maxNesting))
	}
	return work
}

func occurrences(text cty.Value, part string) float64 {
	return float64(1 + strings.Count(text.AsString(), part))
}

func elements(lists []cty.Value) float64 {
	total := 1.0
	for _, list := range lists {
		if !list.Type().IsPrimitiveType() {
			total += extent(list)
		}
	}
	return total
}

var verbWidth = regexp.MustCompile(`%[-+# 0]*(\d*)\.?(\d*)`)

// formatted is the length of a format string with its padding.
func formatted(format cty.Value) float64 {
	length := extent(format)
	for _, verb := range verbWidth.FindAllStringSubmatch(format.AsString(), -1) {
		width, _ := strconv.ParseFloat(verb[1], 64)
		precision, _ := strconv.ParseFloat(verb[2], 64)
		length += width + precision
	}
	return length
}

// yamlNodes counts a document's nodes with its aliases spelt out. One beyond the limit on nesting counts for more.
func yamlNodes(n *yaml.Node, depth int, counted map[*yaml.Node]float64) float64 {
	if n.Alias != nil {
		return counted[n.Alias]
	}
	count := float64(max(1, depth-maxNesting))
	for _, child := range n.Content {
		count += yamlNodes(child, depth+1, counted)
	}
	counted[n] = count
	return count
}
