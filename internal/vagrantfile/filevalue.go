package vagrantfile

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"devbox/internal/devfile"
	"devbox/internal/lazy"
)

// fileValue is one value in a file of settings. Start and end are where it, or its first line, is written.
type fileValue struct {
	reading
	key        string
	start, end int
}

var dotenvName = lazy.Regexp(`^\.env|\.env$`)

// formatOf returns the function that finds a file's values, given its text and its path as a Devfile writes it.
// In a structured file it finds them all.
func formatOf(path string) (valuesIn func(text, name string) []fileValue, structured bool) {
	switch ending := filepath.Ext(path); {
	case ending == ".yml" || ending == ".yaml" || ending == ".json":
		return yamlValues, true
	case ending == ".rb" || strings.HasPrefix(filepath.Base(path), "Vagrantfile"):
		return rubyValues, false
	case dotenvName().MatchString(filepath.Base(path)):
		return dotenvValues, true
	}
	return assignedValues, false
}

const (
	assignedName  = `([\w.-]+)`
	assignedValue = `["']?([^"'\r\n]*[^"'\s]|)`
)

var assignment = lazy.Regexp(`(?m)^\x{feff}?[ \t]*(?:export )?` + assignedName + `[ \t]*[=:][ \t]*` + assignedValue)

func assignedValues(text, name string) (values []fileValue) {
	for _, at := range assignment().FindAllStringSubmatchIndex(text, -1) {
		key := text[at[2]:at[3]]
		pattern := strings.Replace(assignment().String(), assignedName, regexp.QuoteMeta(key), 1)
		expression := fmt.Sprintf("regex(%s, file(%s))[0]", quoteLiteral(pattern), name)
		if slices.ContainsFunc(values, func(earlier fileValue) bool { return earlier.key == key }) {
			expression = "" // the pattern finds the first
		}
		values = append(values, fileValue{reading{expression, text[at[4]:at[5]]}, key, at[4], at[5]})
	}
	return values
}

func dotenvValues(text, name string) []fileValue {
	values := assignedValues(text, name)
	if parsed, err := devfile.ParseDotenv(text); err == nil {
		for i, v := range values {
			values[i].reading = reading{"dotenv(" + name + ")[" + quoteLiteral(v.key) + "]", parsed[v.key]}
		}
	}
	return values
}

var rubyString = lazy.Regexp(`(?:(\w+)["']?\s*(?:=>|=|:)\s*)?["']([^"'\n]+)["']`)

// rubyValues finds the strings. A Devfile cannot read them again.
func rubyValues(text, _ string) (values []fileValue) {
	for _, at := range rubyString().FindAllStringSubmatchIndex(text, -1) {
		values = append(values, fileValue{reading{"", text[at[4]:at[5]]}, text[max(at[2], 0):max(at[3], 0)], at[4], at[5]})
	}
	return values
}

// plainStart is the part of a scalar that is written as it reads.
var plainStart = lazy.Regexp(`[\w.:/@+=-]+`)

// yamlValues reads JSON too. A value with an anchor is found where it is written, and not at each alias.
func yamlValues(text, name string) (values []fileValue) {
	var document yaml.Node
	if yaml.Unmarshal([]byte(text), &document) != nil || len(document.Content) == 0 {
		return nil
	}
	lines, starts := strings.SplitAfter(text, "\n"), []int{0}
	for _, line := range lines {
		starts = append(starts, starts[len(starts)-1]+len(line))
	}
	var walk func(n *yaml.Node, expression, key string)
	walk = func(n *yaml.Node, expression, key string) {
		for i, child := range n.Content {
			if n.Kind == yaml.SequenceNode {
				walk(child, fmt.Sprintf("%s[%d]", expression, i), key)
			} else if i%2 == 1 {
				walk(child, expression+"["+quoteLiteral(n.Content[i-1].Value)+"]", n.Content[i-1].Value)
			}
		}
		if n.Kind != yaml.ScalarNode || n.Tag == "!!bool" || n.Tag == "!!null" || n.Line > len(lines) {
			return
		}
		line := []rune(lines[n.Line-1])
		from := starts[n.Line-1] + len(string(line[:min(n.Column-1, len(line))]))
		if n.Anchor != "" {
			from = min(from+len("&"+n.Anchor), len(text))
		}
		written := plainStart().FindString(n.Value)
		if at := strings.Index(text[from:], written); at >= 0 && written != "" {
			values = append(values, fileValue{reading{expression, n.Value}, key, from + at, from + at + len(written)})
		}
	}
	walk(document.Content[0], "yamldecode(file("+name+"))", "")
	return values
}
