package devfile

import (
	"errors"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/function"
)

func templateFileFunc(dir string, files *filesRead, outer *hcl.EvalContext) function.Function {
	return newFunc(anyType, []cty.Type{cty.String, anyType}, false, func(args []cty.Value) (cty.Value, error) {
		path := args[0].AsString()
		return files.use(dir, path, func(text string, err error) (cty.Value, error) {
			if err != nil {
				return cty.NilVal, err
			}
			return render(path, text, args[1], outer)
		})
	})
}

func templateStringFunc(outer *hcl.EvalContext) function.Function {
	return newFunc(cty.String, []cty.Type{cty.String, anyType}, false, func(args []cty.Value) (cty.Value, error) {
		value, err := render("template", args[0].AsString(), args[1], outer)
		if err != nil {
			return cty.NilVal, err
		}
		return convert.Convert(value, cty.String)
	})
}

// render evaluates a template, under the same limits as the Devfile itself. Faults call it name.
func render(name, text string, variables cty.Value, outer *hcl.EvalContext) (cty.Value, error) {
	if !isMap(variables) {
		return cty.NilVal, errors.New("the template's variables must be a map")
	}
	tokens, diagnostics := hclsyntax.LexTemplate([]byte(text), name, hcl.InitialPos)
	if diagnostics = checkDepth(tokens, diagnostics); diagnostics != nil {
		return cty.NilVal, diagnostics
	}
	template, diagnostics := hclsyntax.ParseTemplate([]byte(text), name, hcl.InitialPos)
	if diagnostics.HasErrors() {
		return cty.NilVal, diagnostics
	}
	addMeters(template)
	meterOf(outer).charge(len(tokens))
	scope := outer.NewChild()
	scope.Variables = variables.AsValueMap()
	value, diagnostics := template.Value(scope)
	if diagnostics.HasErrors() {
		return cty.NilVal, diagnostics
	}
	return value, nil
}
