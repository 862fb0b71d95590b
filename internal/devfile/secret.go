package devfile

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agext/levenshtein"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// Faults are pasted into chats and CI logs, so whatever has a secret's name is shown as this.
const hidden = "…"

var (
	secretWord = regexp.MustCompile(`(?i)passw|passphrase|token|secret|credential|(product|api|access)_?key|(^|_)(pass|pw|pwd)$`)
	// assignment is a name and what leads to its value. A forgotten equals sign is a likely fault.
	assignment = regexp.MustCompile(`([A-Za-z_][\w-]*)(?:\\?"?\s*[=:{]\s*|\s+")`)
	urlLogin   = regexp.MustCompile(`://(?:[^/\s"]*:[^\s"]*|[^/\s":]{20,})@`)
	urlQuery   = regexp.MustCompile(`(https?://[^\s"?]*\?)[^\s"]+`)
	quotation  = regexp.MustCompile(`(?s)["'].*["']`)
)

// secretName also knows a misspelt name, since that is when its line is shown.
func secretName(name string) bool {
	return secretWord.MatchString(name) || slices.ContainsFunc([]string{"token", "password", "admin_password", "product_key"}, func(word string) bool {
		return len(name) <= len(word)+2 && levenshtein.Distance(strings.ToLower(name), word, nil) <= 2
	})
}

func hideInURLs(text string) string {
	return urlQuery.ReplaceAllString(urlLogin.ReplaceAllString(text, "://"+hidden+"@"), "${1}"+hidden)
}

// secrets is what a project's faults must not show.
type secrets struct {
	places []hcl.Range // expressions
	values []string
}

// notePlaces finds the expressions that have a secret's name.
func (s *secrets) notePlaces(body *hclsyntax.Body) {
	_ = hclsyntax.VisitAll(body, func(node hclsyntax.Node) hcl.Diagnostics {
		switch n := node.(type) {
		case *hclsyntax.Attribute:
			if secretName(n.Name) {
				s.places = append(s.places, hcl.RangeBetween(n.EqualsRange, n.SrcRange))
			}
		case *hclsyntax.Block:
			if n.Type == "variable" && slices.ContainsFunc(n.Labels, secretName) && n.Body != nil {
				for name, a := range n.Body.Attributes {
					if name != "type" {
						s.places = append(s.places, hcl.RangeBetween(a.EqualsRange, a.SrcRange))
					}
				}
			}
		}
		return nil
	})
}

// minSecret keeps a placeholder such as "x" from being cut out of every word.
const minSecret = 4

// noteValue keeps the value of a variable, a local or an environment variable out of messages, wherever it is used.
func (s *secrets) noteValue(name string, v cty.Value) {
	if v.Type() != cty.String || !v.IsKnown() || v.IsNull() || !secretName(name) {
		return
	}
	if text := v.AsString(); len(text) >= minSecret && !slices.Contains(s.values, text) {
		quoted := strconv.Quote(text)
		s.values = append(s.values, text, quoted[1:len(quoted)-1])
	}
}

func (s *secrets) covers(at hcl.Range) bool {
	return slices.ContainsFunc(s.places, func(place hcl.Range) bool {
		return place.Filename == at.Filename && place.Start.Line <= at.Start.Line && at.Start.Line <= place.End.Line
	})
}

func (s *secrets) hideInMessage(text string) string {
	for _, value := range s.values {
		text = strings.ReplaceAll(text, value, hidden)
	}
	return hideInURLs(text)
}

func (s *secrets) hideInLine(line string, at hcl.Range) string {
	for _, place := range s.places {
		if place.Filename == at.Filename && place.Start.Line < at.Start.Line && at.Start.Line <= place.End.Line {
			return hidden
		}
	}
	line = hideInURLs(line)
	for _, match := range assignment.FindAllStringSubmatchIndex(line, -1) {
		if secretName(line[match[2]:match[3]]) && match[1] < len(line) {
			return line[:match[1]] + hidden
		}
	}
	if name, _, found := strings.Cut(line, "="); found && s.covers(at) {
		return name + "= " + hidden
	}
	return line
}
