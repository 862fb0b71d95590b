package devfile

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"devbox/internal/ui"
)

// value evaluates an attribute. It is not ok if it is missing, null, faulty or not yet known.
func (b *Block) value(name string) (cty.Value, bool) {
	value, ok := b.marked(name)
	if !ok || !b.results[b.attributes[name]].sensitive {
		return value, ok
	}
	// In a mirror, much counts as sensitive that is not. The real Devfile has passed this check.
	if (name == "name" || name == "project" || name == "labels") && b.report.files.mirror == "" {
		b.Faultf(name, "%s cannot come from a sensitive variable, since names are shown everywhere", name)
		return cty.NilVal, false
	}
	b.report.secrets.noteSetting(b, name)
	value, _ = value.UnmarkDeep()
	return value, true
}

// marked is value with the marks of sensitive variables left on, for a value that goes into a scope.
func (b *Block) marked(name string) (cty.Value, bool) {
	b.ask(name)
	return b.evaluate(b.attributes[name])
}

func (b *Block) evaluate(a *attribute) (cty.Value, bool) {
	if a == nil {
		return cty.NilVal, false
	}
	r := b.compute(a)
	if b.report.addDiagnostics(b.subject, r.diagnostics) {
		return cty.NilVal, false
	}
	return r.value, r.value.IsWhollyKnown() && !r.value.IsNull()
}

func (b *Block) typed(name string, want cty.Type, description string) (cty.Value, bool) {
	value, ok := b.value(name)
	if !ok {
		return value, false
	}
	value, err := convert.Convert(value, want)
	if err != nil || want.IsCollectionType() && slices.ContainsFunc(value.AsValueSlice(), cty.Value.IsNull) {
		b.Faultf(name, "%s must be %s", name, description)
		return value, false
	}
	return value, true
}

// String returns a text.
func (b *Block) String(name, fallback string) string {
	if value, ok := b.typed(name, cty.String, "a string"); ok {
		return value.AsString()
	}
	return fallback
}

// Bool returns true or false.
func (b *Block) Bool(name string, fallback bool) bool {
	if value, ok := b.typed(name, cty.Bool, "true or false"); ok {
		return value.True()
	}
	return fallback
}

// Int returns a whole number from least to most. The fallback may lie outside.
func (b *Block) Int(name string, fallback, least, most int) int {
	value, ok := b.typed(name, cty.Number, "a number")
	if !ok {
		return fallback
	}
	n, accuracy := value.AsBigFloat().Int64()
	if accuracy != big.Exact || n < int64(least) || n > int64(most) {
		b.Faultf(name, "%s must be a whole number from %d to %d", name, least, most)
		return fallback
	}
	return int(n)
}

// Choice returns one of the allowed words.
func (b *Block) Choice(name, fallback string, allowed ...string) string {
	word := b.String(name, fallback)
	if word != fallback && !slices.Contains(allowed, word) {
		b.Faultf(name, "%s cannot be %q%s", name, word, ui.DidYouMean(word, allowed)).WithHint("use one of: %s.", strings.Join(allowed, ", "))
		return fallback
	}
	return word
}

const stringList = `a list of strings, such as ["a", "b"]`

// Strings returns a list of texts.
func (b *Block) Strings(name string) []string {
	value, ok := b.typed(name, cty.List(cty.String), stringList)
	if !ok {
		return nil
	}
	var list []string
	for _, element := range value.AsValueSlice() {
		list = append(list, element.AsString())
	}
	return list
}

// Lines returns a text that may also be written as a list of lines.
func (b *Block) Lines(name string) string {
	value, ok := b.value(name)
	switch {
	case !ok:
		return ""
	case value.CanIterateElements():
		return strings.Join(b.Strings(name), "\n")
	}
	return b.String(name, "")
}

// StringMap returns a map of texts.
func (b *Block) StringMap(name string) map[string]string {
	value, ok := b.typed(name, cty.Map(cty.String), `a map of strings, such as { KEY = "value" }`)
	if !ok {
		return nil
	}
	texts := map[string]string{}
	for key, element := range value.AsValueMap() {
		texts[key] = element.AsString()
	}
	return texts
}

// Vars is a map of values of any shape, each as JSON.
type Vars map[string]json.RawMessage

// Vars returns a map of values, merged by key with those that the attribute overrides.
func (b *Block) Vars(name string) Vars {
	b.ask(name)
	return b.vars(name, b.attributes[name])
}

func (b *Block) vars(name string, a *attribute) Vars {
	if a == nil {
		return nil
	}
	merged := b.vars(name, a.under)
	value, ok := b.evaluate(a)
	if !ok {
		return merged
	}
	own := Vars{}
	if text, err := toJSON(value); err != nil || json.Unmarshal(text, &own) != nil {
		b.report.addf(a.at, b.subject, "%s must be a map, such as { key = \"value\" }", name)
		return merged
	}
	if merged == nil {
		return own
	}
	maps.Copy(merged, own)
	return merged
}

func toJSON(value cty.Value) ([]byte, error) {
	value, _ = value.UnmarkDeep()
	return ctyjson.SimpleJSONValue{Value: value}.MarshalJSON()
}

// Size returns a number of bytes, or zero. A bare number counts in units of bare.
func (b *Block) Size(name string, bare int64) int64 {
	value, ok := b.typed(name, cty.String, `a size, such as "2GiB"`)
	if !ok {
		return 0
	}
	size, err := ParseSize(value.AsString(), bare)
	if err != nil {
		b.Faultf(name, "%s: %v", name, err).WithHint(`write a size such as "512MiB" or "1.5GiB".`)
	}
	return size
}

func (b *Block) duration(name string, fallback time.Duration) time.Duration {
	text := b.String(name, fallback.String())
	d, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
	if err != nil || d <= 0 {
		b.Faultf(name, "%s: %q is not a length of time", name, text).WithHint(`give a unit, as in "90s" or "10m".`)
		return fallback
	}
	return d
}

// Path returns the absolute path of a file or folder that must exist, or "".
func (b *Block) Path(name string) string {
	value, ok := b.typed(name, cty.String, "a path")
	if !ok {
		return ""
	}
	path := b.report.files.mirror.find(resolve(b.dir, value.AsString()))
	switch info, err := os.Stat(path); {
	case value.AsString() == "":
		b.Faultf(name, "%s is empty", name)
	case errors.Is(err, fs.ErrPermission):
		b.Faultf(name, "%s: %v", name, err)
	case err != nil:
		var near []string
		entries, _ := os.ReadDir(filepath.Dir(path))
		for _, entry := range entries {
			near = append(near, entry.Name())
		}
		b.Faultf(name, "%s %q does not exist%s", name, value.AsString(), ui.DidYouMean(filepath.Base(path), near)).
			WithHint("a relative path starts at %s.", b.dir)
	case !info.Mode().IsRegular() && !info.IsDir():
		b.Faultf(name, "%s %q is a pipe, a socket or a device, not a regular file", name, value.AsString())
	default:
		return path
	}
	return ""
}

// File is Path for something that must not be a folder.
func (b *Block) File(name string) string {
	path := b.Path(name)
	if isFolder(path) {
		b.Faultf(name, "%s is a folder, not a file", name)
		return ""
	}
	return path
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// resolve makes a path absolute, from dir or from the user's home.
func resolve(dir, path string) string {
	if home, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		return filepath.Join(home, path[1:])
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}
