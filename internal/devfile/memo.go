package devfile

import (
	"reflect"
	"slices"
	"sync"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// A Scope carries a memo, so that a loop over `machines` that is the same for every machine is worked out once.
// It maps an expression to its value, or to cty.NilVal if that differs between machines.
const memoName = "(the memo)"

var memoType = cty.Capsule("memo", reflect.TypeFor[sync.Map]())

func newMemo() cty.Value { return cty.CapsuleVal(memoType, new(sync.Map)) }

// memoized is expr.Value, through the scope's memo if it has one.
func memoized(expr hcl.Expression, scope *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	switch expr.(type) {
	case *hclsyntax.ForExpr, *hclsyntax.FunctionCallExpr, *hclsyntax.TemplateJoinExpr:
	default:
		return expr.Value(scope)
	}
	late := definer(scope, memoName)
	if late == nil {
		return expr.Value(scope)
	}
	memo, _ := late.Variables[memoName].EncapsulatedValue().(*sync.Map)
	entry, seen := memo.Load(expr)
	if value, _ := entry.(cty.Value); value.Type() != cty.NilType {
		return value, nil
	}
	value, diagnostics := expr.Value(scope)
	switch {
	case seen || diagnostics.HasErrors() || meterOf(scope).spent:
	case slices.ContainsFunc(expr.Variables(), func(reference hcl.Traversal) bool {
		at := definer(scope, reference.RootName())
		global := at != nil && at.Parent() == nil // var, local or path
		return !global && (at != late || reference.RootName() == "self")
	}):
		memo.Store(expr, cty.NilVal)
	default:
		memo.Store(expr, value)
	}
	return value, diagnostics
}

// definer returns the innermost scope that has the variable, or nil.
func definer(scope *hcl.EvalContext, name string) *hcl.EvalContext {
	for ; scope != nil; scope = scope.Parent() {
		if _, found := scope.Variables[name]; found {
			break
		}
	}
	return scope
}
