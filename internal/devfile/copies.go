package devfile

import (
	"slices"
	"strconv"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// machineCopy is one of the machines that a block makes.
type machineCopy struct {
	suffix    string
	variables map[string]cty.Value // count or each
}

var unknownCopy = machineCopy{variables: map[string]cty.Value{
	"count": cty.ObjectVal(map[string]cty.Value{"index": cty.DynamicVal, "number": cty.DynamicVal}),
	"each":  cty.ObjectVal(map[string]cty.Value{"key": cty.DynamicVal, "value": cty.DynamicVal}),
}}

func newCopy(key, object string, fields map[string]cty.Value) machineCopy {
	return machineCopy{"-" + key, map[string]cty.Value{object: cty.ObjectVal(fields)}}
}

// copiesOf returns nil, as opposed to an empty list, if a fault hides how many there are.
func copiesOf(head *Block) (copies []machineCopy, repeats bool) {
	switch {
	case head.Has("count") && head.Has("for_each"):
		head.Faultf("for_each", "a machine takes count or for_each, not both")
	case head.Has("count"):
		if count := head.Int("count", -1, 0, maxMachines); count >= 0 {
			copies = make([]machineCopy, count)
		}
		for i := range int64(len(copies)) {
			copies[i] = newCopy(strconv.FormatInt(i+1, 10), "count", map[string]cty.Value{"index": cty.NumberIntVal(i), "number": cty.NumberIntVal(i + 1)})
		}
	case head.Has("for_each"):
		copies = eachCopy(head)
	case head.misspelt("count") != "" || head.misspelt("for_each") != "":
	default:
		return []machineCopy{{}}, false
	}
	return copies, true
}

func eachCopy(head *Block) (copies []machineCopy) {
	collection, ok := head.marked("for_each")
	if !ok {
		return nil
	}
	keyed := isMap(collection)
	if collection.IsMarked() || !keyed && collection.ContainsMarked() {
		head.Faultf("for_each", "for_each names the machines, so its keys cannot come from a sensitive variable").
			WithHint("write a map with plain keys; its values may be sensitive.")
		return nil
	}
	if !keyed {
		var err error
		if collection, err = convert.Convert(collection, cty.List(cty.String)); err != nil || slices.ContainsFunc(collection.AsValueSlice(), cty.Value.IsNull) {
			head.Faultf("for_each", "for_each must be a map, or a list or set of strings")
			return nil
		}
	}
	copies = []machineCopy{}
	for key, value := range collection.Elements() {
		if !keyed {
			key = value
		}
		copies = append(copies, newCopy(key.AsString(), "each", map[string]cty.Value{"key": key, "value": value}))
	}
	return copies
}
