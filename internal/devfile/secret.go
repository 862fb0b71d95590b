package devfile

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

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
	places       []hcl.Range // attributes
	anySensitive bool        // a file has that word
	allDefaults  bool        // every variable's default counts as a secret

	mu       sync.Mutex
	values   map[string]bool // true for a sensitive one, false for one that only has a secret's name
	settings map[setting]bool
}

func (s *secrets) named(attribute string) bool {
	return secretName(attribute) || s.allDefaults && attribute == "default"
}

// notePlaces finds the attributes that have a secret's name, or belong to a variable that has.
func (s *secrets) notePlaces(body *hclsyntax.Body, inSecret bool) {
	for name, a := range body.Attributes {
		if s.named(name) || inSecret && name != "type" {
			s.places = append(s.places, a.SrcRange)
		}
	}
	for _, b := range body.Blocks {
		if b.Body != nil {
			s.notePlaces(b.Body, b.Type == "variable" && slices.ContainsFunc(b.Labels, secretName))
		}
	}
}

// minSecret keeps a placeholder such as "x" from being cut out of every word.
const minSecret = 4

// noteValue keeps the value of a variable, a local or an environment variable out of messages, wherever it is used.
func (s *secrets) noteValue(name string, v cty.Value) {
	if v.Type() == cty.String && v.IsKnown() && !v.IsNull() && !v.IsMarked() && secretName(name) {
		s.note(v.AsString(), false)
	}
}

func (s *secrets) note(text string, sensitive bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	quoted := strconv.Quote(text)
	for _, form := range []string{text, strings.TrimSpace(text), quoted[1 : len(quoted)-1]} {
		if len(form) >= minSecret {
			s.values[form] = s.values[form] || sensitive
		}
	}
}

func (s *secrets) covers(at hcl.Range) bool {
	return slices.ContainsFunc(s.places, func(place hcl.Range) bool {
		return place.Filename == at.Filename && place.Start.Line <= at.Start.Line && at.Start.Line <= place.End.Line
	})
}

// hide cuts out the sensitive values, and with byName those that only have a secret's name too.
func (s *secrets) hide(text string, byName bool) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var found []string
	for value, sensitive := range s.values {
		if (sensitive || byName) && strings.Contains(text, value) {
			found = append(found, value)
		}
	}
	slices.SortFunc(found, func(a, b string) int { return len(b) - len(a) }) // one may hold another
	for _, value := range found {
		text = strings.ReplaceAll(text, value, hidden)
	}
	return text
}

func (s *secrets) hideInLine(line string, at hcl.Range) string {
	for _, place := range s.places {
		if place.Filename == at.Filename && place.Start.Line < at.Start.Line && at.Start.Line <= place.End.Line {
			return hidden
		}
	}
	line = hideInURLs(line)
	for _, match := range assignment.FindAllStringSubmatchIndex(line, -1) {
		if s.named(line[match[2]:match[3]]) && match[1] < len(line) {
			return line[:match[1]] + hidden
		}
	}
	if name, _, found := strings.Cut(line, "="); found && s.covers(at) {
		return name + "= " + hidden
	}
	return line
}
