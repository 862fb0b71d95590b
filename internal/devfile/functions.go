package devfile

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"unicode/utf8"

	"github.com/hashicorp/go-cty-funcs/cidr"
	"github.com/hashicorp/go-cty-funcs/encoding"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/tryfunc"
	ctyyaml "github.com/zclconf/go-cty-yaml"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
)

// functionsIn is what a Devfile in dir can call, under Terraform's names and with its meanings.
func (r *report) functionsIn(dir string) map[string]function.Function {
	all := map[string]function.Function{
		"chomp": stdlib.ChompFunc, "endswith": endsWithFunc, "format": stdlib.FormatFunc, "formatlist": stdlib.FormatListFunc,
		"indent": stdlib.IndentFunc, "join": stdlib.JoinFunc, "lower": stdlib.LowerFunc, "regex": stdlib.RegexFunc,
		"regexall": stdlib.RegexAllFunc, "replace": replaceFunc, "split": stdlib.SplitFunc, "startswith": startsWithFunc,
		"strcontains": strContainsFunc, "strrev": stdlib.ReverseFunc, "substr": stdlib.SubstrFunc, "title": stdlib.TitleFunc,
		"trim": stdlib.TrimFunc, "trimprefix": stdlib.TrimPrefixFunc, "trimspace": stdlib.TrimSpaceFunc,
		"trimsuffix": stdlib.TrimSuffixFunc, "upper": stdlib.UpperFunc,

		"alltrue": allTrueFunc, "anytrue": anyTrueFunc, "chunklist": stdlib.ChunklistFunc, "coalesce": coalesceFunc,
		"coalescelist": stdlib.CoalesceListFunc, "compact": stdlib.CompactFunc, "concat": stdlib.ConcatFunc,
		"contains": stdlib.ContainsFunc, "distinct": stdlib.DistinctFunc, "element": stdlib.ElementFunc,
		"flatten": stdlib.FlattenFunc, "index": indexFunc, "keys": stdlib.KeysFunc, "length": lengthFunc,
		"lookup": lookupFunc, "matchkeys": matchKeysFunc, "merge": stdlib.MergeFunc, "one": oneFunc, "range": stdlib.RangeFunc,
		"reverse": stdlib.ReverseListFunc, "setintersection": stdlib.SetIntersectionFunc, "setproduct": stdlib.SetProductFunc,
		"setsubtract": stdlib.SetSubtractFunc, "setunion": stdlib.SetUnionFunc, "slice": stdlib.SliceFunc,
		"sort": stdlib.SortFunc, "sum": sumFunc, "transpose": transposeFunc, "values": stdlib.ValuesFunc, "zipmap": stdlib.ZipmapFunc,

		"abs": stdlib.AbsoluteFunc, "ceil": stdlib.CeilFunc, "floor": stdlib.FloorFunc, "log": stdlib.LogFunc, "max": stdlib.MaxFunc,
		"min": stdlib.MinFunc, "parseint": stdlib.ParseIntFunc, "pow": stdlib.PowFunc, "signum": stdlib.SignumFunc,

		"base64decode": encoding.Base64DecodeFunc, "base64encode": encoding.Base64EncodeFunc, "base64gzip": base64GzipFunc,
		"csvdecode": stdlib.CSVDecodeFunc, "jsondecode": stdlib.JSONDecodeFunc, "jsonencode": stdlib.JSONEncodeFunc,
		"textdecodebase64": textDecodeFunc, "textencodebase64": textEncodeFunc,
		"urlencode": encoding.URLEncodeFunc, "yamldecode": ctyyaml.YAMLDecodeFunc, "yamlencode": ctyyaml.YAMLEncodeFunc,

		"tobool": stdlib.MakeToFunc(cty.Bool), "tolist": stdlib.MakeToFunc(cty.List(cty.DynamicPseudoType)),
		"tomap": stdlib.MakeToFunc(cty.Map(cty.DynamicPseudoType)), "tonumber": stdlib.MakeToFunc(cty.Number),
		"toset": stdlib.MakeToFunc(cty.Set(cty.DynamicPseudoType)), "tostring": stdlib.MakeToFunc(cty.String),
		"can": tryfunc.CanFunc, "try": tryfunc.TryFunc,

		"cidrhost": cidr.HostFunc, "cidrnetmask": cidr.NetmaskFunc, "cidrsubnet": cidr.SubnetFunc,
		"env": envFunc(r.secrets, r.files), "file": fileFunc(dir, r.files), "fileexists": fileExistsFunc(dir),
		"dotenv": dotenvFunc(dir, r.files, r.secrets),
	}
	for name, estimate := range estimates {
		all[name] = r.meter.prepaid(all[name], estimate)
	}
	inTemplate := &hcl.EvalContext{Functions: maps.Clone(all), Variables: r.meter.variables()} // so a template cannot call itself
	all["templatefile"], all["templatestring"] = templateFileFunc(dir, r.files, inTemplate), templateStringFunc(inTemplate)
	return all
}

// newFunc makes a function of known arguments. The last type repeats if variadic is set.
func newFunc(result cty.Type, parameters []cty.Type, variadic bool, call func([]cty.Value) (cty.Value, error)) function.Function {
	spec := &function.Spec{
		Type: function.StaticReturnType(result),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) { return call(args) },
	}
	for i, t := range parameters {
		if variadic && i == len(parameters)-1 {
			spec.VarParam = &function.Parameter{Name: "value", Type: t, AllowNull: true, AllowDynamicType: true}
		} else {
			spec.Params = append(spec.Params, function.Parameter{Name: fmt.Sprint("#", i+1), Type: t})
		}
	}
	return function.New(spec)
}

func envFunc(s *secrets, files *filesRead) function.Function {
	return newFunc(cty.DynamicPseudoType, []cty.Type{cty.String, cty.DynamicPseudoType}, true, func(args []cty.Value) (cty.Value, error) {
		value, found := os.LookupEnv(args[0].AsString())
		switch {
		case len(args) > 2:
			return cty.NilVal, errors.New("env takes a name and a default")
		case found:
			s.noteValue(args[0].AsString(), cty.StringVal(value))
			return files.mirror.fromOutside(cty.StringVal(value)), nil
		case len(args) == 2:
			return args[1], nil
		}
		return cty.NilVal, fmt.Errorf("%s is not set, and no default is given", args[0].AsString())
	})
}

// readText keeps every byte of UTF-8, as Terraform does.
func readText(path, written string) (string, error) {
	data, err := ReadFile(path)
	if err != nil || utf8.Valid(data) {
		return string(data), err
	}
	text, err := PlainText(data)
	if err != nil || !utf8.ValidString(text) {
		return "", fmt.Errorf("%s is not UTF-8 text; save it as UTF-8", written)
	}
	return text, nil
}

func fileFunc(dir string, files *filesRead) function.Function {
	return newFunc(cty.String, []cty.Type{cty.String}, false, func(args []cty.Value) (cty.Value, error) {
		return files.use(dir, args[0].AsString(), func(text string, err error) (cty.Value, error) { return cty.StringVal(text), err })
	})
}

func fileExistsFunc(dir string) function.Function {
	return newFunc(cty.Bool, []cty.Type{cty.String}, false, func(args []cty.Value) (cty.Value, error) {
		info, err := os.Stat(resolve(dir, args[0].AsString()))
		if errors.Is(err, fs.ErrNotExist) {
			return cty.False, nil
		}
		if err == nil && info.IsDir() {
			err = fmt.Errorf("%s is a folder", args[0].AsString())
		}
		return cty.True, err
	})
}

func isMap(v cty.Value) bool { return v.Type().IsMapType() || v.Type().IsObjectType() }
