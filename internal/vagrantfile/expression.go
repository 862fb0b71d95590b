package vagrantfile

import (
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"devbox/internal/lazy"
)

// quoteLiteral writes a text that holds no marks.
func quoteLiteral(text string) string { return `"` + escapeSigns(escapeQuoted(text)) + `"` }

// escapeQuoted escapes all that a quoted string must, but for the signs that start a template.
func escapeQuoted(text string) string {
	parts := strings.Split(text, "{")
	for i, part := range parts {
		quoted := hclwrite.TokensForValue(cty.StringVal(part)).Bytes()
		parts[i] = string(quoted[1 : len(quoted)-1])
	}
	return strings.Join(parts, "{")
}

var templateSigns = lazy.Regexp(`[$%]+\{`)

// escapeSigns doubles the sign of ${ and %{. HCL has no such escape for a run of signs, as in $${.
func escapeSigns(text string) string {
	return templateSigns().ReplaceAllStringFunc(text, func(found string) string {
		if len(found) == 2 {
			return found[:1] + found
		}
		return `${"` + found[:len(found)-1] + `"}{`
	})
}

var signsAtEnd = lazy.Regexp(`[$%]+$`)

// interpolate joins literal text to the expression that follows it.
func interpolate(literal, expression string) string {
	return signsAtEnd().ReplaceAllString(literal, `$${"$0"}`) + "${" + expression + "}"
}

// template writes a text with the expression of each mark in its place.
func (m *marks) template(text string, escape func(string) string) string {
	return writeTemplate(text, escape, m.expressionOf)
}

func writeTemplate(text string, escape func(string) string, expressionOf func(mark string) string) string {
	var written strings.Builder
	start := 0
	for _, at := range markPattern().FindAllStringIndex(text, -1) {
		written.WriteString(interpolate(escapeSigns(escape(text[start:at[0]])), expressionOf(text[at[0]:at[1]])))
		start = at[1]
	}
	return written.String() + escapeSigns(escape(text[start:]))
}

func (m *marks) quote(text string) string {
	if isMark(text) {
		return m.expressionOf(text)
	}
	return `"` + m.template(text, escapeQuoted) + `"`
}

// quoteAll writes a list of texts, or nothing if there are none.
func (c *converter) quoteAll(texts []string) string {
	if len(texts) == 0 {
		return ""
	}
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = c.quote(text)
	}
	return tuple(quoted)
}

const shortValue = 70

func tuple(items []string) string {
	if line := strings.Join(items, ", "); len(line) <= shortValue && !strings.Contains(line, "\n") {
		return "[" + line + "]"
	}
	return "[\n" + strings.Join(items, ",\n") + ",\n]"
}

// object takes each item as "KEY = VALUE".
func object(items []string) string {
	if len(items) == 0 {
		return "{}"
	}
	if line := strings.Join(items, ", "); len(line) <= shortValue && !strings.Contains(line, "\n") {
		return "{ " + line + " }"
	}
	return "{\n" + strings.Join(items, "\n") + "\n}"
}

// expression writes a value of any shape.
func (c *converter) expression(v value) string {
	var items []string
	switch v.Kind {
	case kindBool:
		return v.Text
	case kindNumber:
		if markPattern().MatchString(v.Text) {
			return "tonumber(" + c.quote(v.Text) + ")"
		}
		return v.Text
	case kindString, kindSymbol, kindPattern:
		return c.quote(v.Text)
	case kindList:
		for _, item := range v.Items {
			items = append(items, c.expression(item))
		}
		return tuple(items)
	case kindMap:
		for _, item := range v.Items {
			items = append(items, c.objectKey(item.Key)+" = "+c.expression(item))
		}
		return object(items)
	}
	if isMark(v.unset) && c.originOf(v.unset).expression == hole {
		return strings.Replace(c.expressionOf(v.unset), `, "")`, ", null)", 1)
	}
	return "null"
}

// script writes the text of a machine's step.
func (c *converter) script(text string) string { return c.textAt(2, text) }

// textAt writes a text for an attribute so many blocks deep: as a heredoc if it has several lines, and if HCL reads
// that back right.
func (c *converter) textAt(depth int, text string) string {
	if !strings.Contains(strings.TrimSuffix(text, "\n"), "\n") {
		return c.quote(strings.TrimSuffix(text, "\n"))
	}
	text = strings.TrimSuffix(text, "\n") + "\n"
	end := "EOT"
	for strings.Contains(text, end) {
		end += "T"
	}
	for _, indent := range []string{strings.Repeat("  ", depth+1), ""} {
		// The trial has each mark as a string, so that it must evaluate to the marked text.
		trial, _ := hclsyntax.ParseExpression([]byte(heredoc(text, indent, end, quoteLiteral)+"\n"), "", hcl.InitialPos)
		if got, faults := trial.Value(nil); !faults.HasErrors() && got.RawEquals(cty.StringVal(text)) && !strings.Contains(text, "\r") {
			return heredoc(text, indent, end, c.expressionOf)
		}
	}
	return c.quote(text)
}

func heredoc(text, indent, end string, expressionOf func(string) string) string {
	var written strings.Builder
	for line := range strings.Lines(text) {
		if strings.TrimSpace(line) != "" {
			written.WriteString(indent)
		}
		written.WriteString(writeTemplate(line, func(literal string) string { return literal }, expressionOf))
	}
	if indent == "" {
		return "<<" + end + "\n" + written.String() + end
	}
	return "<<-" + end + "\n" + written.String() + indent[2:] + end
}
