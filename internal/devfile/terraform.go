package devfile

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
)

// These are the Terraform functions that go-cty lacks, or gives another meaning.

var (
	anyType = cty.DynamicPseudoType
	anyList = cty.List(anyType)

	startsWithFunc  = stringTest(strings.HasPrefix)
	endsWithFunc    = stringTest(strings.HasSuffix)
	strContainsFunc = stringTest(strings.Contains)
)

func stringTest(test func(a, b string) bool) function.Function {
	return newFunc(cty.Bool, []cty.Type{cty.String, cty.String}, false, func(args []cty.Value) (cty.Value, error) {
		return cty.BoolVal(test(args[0].AsString(), args[1].AsString())), nil
	})
}

// wholeFunc is newFunc for a function that looks inside its arguments, and so waits until all of them are known.
func wholeFunc(result cty.Type, parameters []cty.Type, call func([]cty.Value) (cty.Value, error)) function.Function {
	return newFunc(result, parameters, false, func(args []cty.Value) (cty.Value, error) {
		if !cty.TupleVal(args).IsWhollyKnown() {
			return cty.UnknownVal(result), nil
		}
		return call(args)
	})
}

func isPattern(text string) bool { return len(text) > 1 && text[0] == '/' && text[len(text)-1] == '/' }

var replaceFunc = newFunc(cty.String, []cty.Type{cty.String, cty.String, cty.String}, false, func(args []cty.Value) (cty.Value, error) {
	if old := args[1].AsString(); isPattern(old) {
		return stdlib.RegexReplace(args[0], cty.StringVal(old[1:len(old)-1]), args[2])
	}
	return stdlib.Replace(args[0], args[1], args[2])
})

var base64GzipFunc = newFunc(cty.String, []cty.Type{cty.String}, false, func(args []cty.Value) (cty.Value, error) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write([]byte(args[0].AsString()))
	err = errors.Join(err, w.Close())
	return cty.StringVal(base64.StdEncoding.EncodeToString(packed.Bytes())), err
})

var lengthFunc = newFunc(cty.Number, []cty.Type{anyType}, false, func(args []cty.Value) (cty.Value, error) {
	switch v := args[0]; {
	case v.Type() == cty.String:
		return stdlib.Strlen(v)
	case v.CanIterateElements():
		return v.Length(), nil
	}
	return cty.NilVal, errors.New("length needs a string or a collection")
})

var indexFunc = wholeFunc(cty.Number, []cty.Type{anyType, anyType}, func(args []cty.Value) (cty.Value, error) {
	if t := args[0].Type(); !t.IsListType() && !t.IsTupleType() {
		return cty.NilVal, errors.New("index needs a list")
	}
	for position, element := range args[0].Elements() {
		if element.Equals(args[1]).True() {
			return position, nil
		}
	}
	return cty.NilVal, errors.New("the list does not hold that value")
})

var coalesceFunc = newFunc(anyType, []cty.Type{anyType}, true, func(args []cty.Value) (cty.Value, error) {
	list, err := convert.Convert(cty.TupleVal(args), anyList)
	if err != nil {
		return cty.NilVal, errors.New("all arguments must have the same type")
	}
	for _, v := range list.Elements() {
		if !v.IsNull() && !v.RawEquals(cty.StringVal("")) {
			return v, nil
		}
	}
	return cty.NilVal, errors.New("every argument is null or empty")
})

var lookupFunc = newFunc(anyType, []cty.Type{anyType, cty.String, anyType}, true, func(args []cty.Value) (cty.Value, error) {
	if !isMap(args[0]) || len(args) > 3 {
		return cty.NilVal, errors.New("lookup takes a map, a key and a default")
	}
	if value, found := args[0].AsValueMap()[args[1].AsString()]; found {
		return value, nil
	}
	if t := args[0].Type(); len(args) == 3 && t.IsMapType() {
		return convert.Convert(args[2], t.ElementType())
	}
	if len(args) == 3 {
		return args[2], nil
	}
	return cty.NilVal, fmt.Errorf("the map has no key %q", args[1].AsString())
})

var allTrueFunc = wholeFunc(cty.Bool, []cty.Type{cty.List(cty.Bool)}, func(args []cty.Value) (cty.Value, error) {
	return cty.BoolVal(!slices.ContainsFunc(args[0].AsValueSlice(), func(v cty.Value) bool { return !v.RawEquals(cty.True) })), nil
})

var anyTrueFunc = wholeFunc(cty.Bool, []cty.Type{cty.List(cty.Bool)}, func(args []cty.Value) (cty.Value, error) {
	return cty.BoolVal(slices.ContainsFunc(args[0].AsValueSlice(), cty.True.RawEquals)), nil
})

var oneFunc = wholeFunc(anyType, []cty.Type{anyList}, func(args []cty.Value) (cty.Value, error) {
	switch elements := args[0].AsValueSlice(); len(elements) {
	case 0:
		return cty.NullVal(anyType), nil
	case 1:
		return elements[0], nil
	}
	return cty.NilVal, errors.New("the list has more than one element")
})

var sumFunc = wholeFunc(cty.Number, []cty.Type{cty.List(cty.Number)}, func(args []cty.Value) (cty.Value, error) {
	elements := args[0].AsValueSlice()
	if len(elements) == 0 || slices.ContainsFunc(elements, cty.Value.IsNull) {
		return cty.NilVal, errors.New("sum needs at least one number, and no null")
	}
	sum := cty.Zero
	for _, element := range elements {
		sum = sum.Add(element)
	}
	return sum, nil
})

var matchKeysFunc = wholeFunc(anyType, []cty.Type{anyList, anyList, anyList}, func(args []cty.Value) (cty.Value, error) {
	values, keys := args[0].AsValueSlice(), args[1].AsValueSlice()
	if len(values) != len(keys) {
		return cty.NilVal, errors.New("there must be as many keys as values")
	}
	var matched []cty.Value
	wanted := args[2].AsValueSlice()
	for i, key := range keys {
		if slices.ContainsFunc(wanted, key.RawEquals) {
			matched = append(matched, values[i])
		}
	}
	if matched == nil {
		return cty.ListValEmpty(args[0].Type().ElementType()), nil
	}
	return cty.ListVal(matched), nil
})

var listMap = cty.Map(cty.List(cty.String))

var transposeFunc = wholeFunc(listMap, []cty.Type{listMap}, func(args []cty.Value) (cty.Value, error) {
	lists := map[string][]cty.Value{}
	for key, list := range args[0].Elements() {
		if list.IsNull() || slices.ContainsFunc(list.AsValueSlice(), cty.Value.IsNull) {
			return cty.NilVal, errors.New("the map must hold no null")
		}
		for _, element := range list.Elements() {
			lists[element.AsString()] = append(lists[element.AsString()], key)
		}
	}
	swapped := map[string]cty.Value{}
	for key, list := range lists {
		swapped[key] = cty.ListVal(list)
	}
	return convert.Convert(cty.ObjectVal(swapped), listMap)
})
