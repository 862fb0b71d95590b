package vagrantfile

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"devbox/internal/lazy"
)

// secrets keeps what came from outside the project out of the Devfile. Before anything is converted, each such text
// in the recording is replaced by a mark. A mark is written as the expression that reads the text again, so the text
// itself reaches the Devfile only where the converter asks for it, with reveal.
type secrets struct {
	// public is the text of the project's own files that were read. What stands there is no secret.
	public, lowerPublic string
	known               []*secret // the longest first, once sorted
	marked              []*secret // by the number in the mark
	// suspect is the input to blame for a word that the project's files cannot explain, such as a password's hash.
	suspect *input
	// variables stand for the secrets that no expression can read again.
	variables []*block
}

type secret struct {
	text       string
	expression string // empty: it needs a variable
	from       *input
	whole      bool // it is all of an environment variable
	mark       string
}

// Marks are made of Unicode's noncharacters, which no text has, and hold nothing that a shell or a path would split.
const markStart, markEnd = "\ufdd0", "\ufdd1"

var (
	markPattern = lazy.Regexp(markStart + `\d+` + markEnd)
	// cutMark also finds a mark that was shortened.
	cutMark = lazy.Regexp(markStart + `\d*` + markEnd + `?`)
)

// The least lengths at which a text is taken for a secret wherever it stands.
const (
	minWhole  = 3
	minNumber = 4
	minPiece  = 6
	minInWord = 8 // a shorter one must stand between other characters than letters and digits
)

func (s *secrets) learn(text, expression string, from *input, least int) *secret {
	if _, err := strconv.Atoi(text); err == nil {
		least = max(least, minNumber)
	}
	one := &secret{text: text, expression: expression, from: from}
	if len(strings.TrimSpace(text)) >= least {
		s.known = append(s.known, one)
	}
	return one
}

var (
	quotedText = lazy.Regexp(`"([^"\n]+)"|'([^'\n]+)'`)
	assignment = lazy.Regexp(`(?m)^[ \t]*(?:export )?([\w.-]+)[ \t]*[=:][ \t]*["']?([^"'\r\n]*[^"'\s])`)
	shellSigns = lazy.Regexp(`[^A-Za-z0-9_\-.,:+/@\n]`)
)

// learnForms learns a text, and what Vagrantfiles commonly make of one. An empty expression makes each a variable.
func (s *secrets) learnForms(text, expression string, from *input) {
	form := func(text, format string, least int) {
		if expression == "" {
			format = ""
		}
		s.learn(text, strings.ReplaceAll(format, "\x00", expression), from, least)
	}
	trimmed := strings.TrimSpace(text)
	s.learn(text, expression, from, minWhole).whole = from.Kind == inputEnv
	form(trimmed, "trimspace(\x00)", minWhole)
	form(strings.ToUpper(trimmed), "upper(trimspace(\x00))", minPiece)
	form(strings.ToLower(trimmed), "lower(trimspace(\x00))", minPiece)
	form(url.QueryEscape(text), "urlencode(\x00)", minPiece)
	form(base64.StdEncoding.EncodeToString([]byte(text)), "base64encode(\x00)", minPiece)
	form(base64.StdEncoding.EncodeToString([]byte(trimmed)), "base64encode(trimspace(\x00))", minPiece)
	form(strconv.Quote(text), "jsonencode(\x00)", minPiece+2)
	form(shellSigns().ReplaceAllString(trimmed, `\$0`),
		"replace(trimspace(\x00), "+quoteLiteral("/"+shellSigns().String()+"/")+`, "\\$0")`, minPiece)
	for _, separator := range []string{"\n", " ", ",", ":", "@"} {
		if separator != "\n" && strings.Contains(trimmed, "\n") {
			break
		}
		for i, piece := range strings.Split(text, separator) {
			form(strings.TrimSpace(piece), fmt.Sprintf("trimspace(split(%q, \x00)[%d])", separator, i), minPiece)
		}
	}
}

// learnValues learns the values in a file of settings, whatever its language.
func (s *secrets) learnValues(text, expression string, from *input) {
	s.learnYAML(text, expression, from, false)
	for _, found := range assignment().FindAllStringSubmatch(text, -1) {
		pattern := strings.Replace(assignment().String(), `([\w.-]+)`, regexp.QuoteMeta(found[1]), 1)
		s.learn(found[2], fmt.Sprintf("regex(%s, %s)[0]", quoteLiteral(pattern), expression), from, minNumber)
	}
	for _, found := range quotedText().FindAllStringSubmatch(text, -1) {
		s.learn(found[1]+found[2], "", from, minNumber)
	}
}

var secretName = lazy.Regexp(`(?i)pass|secret|token|credential|private|(^|[^a-z])(key|pwd?)($|[^a-z])|api_?key`)

// learnYAML learns the values of a YAML or JSON document: all, or those whose keys speak of secrets.
// It returns the rest of the text.
func (s *secrets) learnYAML(text, expression string, from *input, byName bool) string {
	var document yaml.Node
	if yaml.Unmarshal([]byte(text), &document) != nil || len(document.Content) == 0 {
		return text
	}
	var walk func(n *yaml.Node, path string, wanted bool)
	walk = func(n *yaml.Node, path string, wanted bool) {
		for i, child := range n.Content {
			switch {
			case n.Kind == yaml.SequenceNode:
				walk(child, fmt.Sprintf("%s[%d]", path, i), wanted)
			case i%2 == 1:
				key := n.Content[i-1].Value
				walk(child, path+"["+quoteLiteral(key)+"]", !byName || child.Tag == "!!str" && secretName().MatchString(key))
			}
		}
		if n.Kind == yaml.ScalarNode && wanted && n.Tag != "!!bool" && n.Tag != "!!null" && len(n.Value) >= minNumber {
			s.learn(n.Value, path, from, minNumber)
			text = strings.Replace(text, n.Value, "", 1)
		}
	}
	if top := document.Content[0]; top.Kind != yaml.ScalarNode {
		walk(top, "yamldecode("+expression+")", !byName)
	}
	return text
}

// settle is called when all is learnt. Of equal texts, the first to be learnt stays.
func (s *secrets) settle() {
	s.lowerPublic = strings.ToLower(s.public)
	seen := map[string]bool{}
	s.known = slices.DeleteFunc(s.known, func(one *secret) bool {
		again := seen[one.text]
		seen[one.text] = true
		return again || !one.whole && strings.Contains(s.public, one.text)
	})
	slices.SortStableFunc(s.known, func(a, b *secret) int { return cmp.Compare(len(b.text), len(a.text)) })
}

func (s *secrets) markOf(one *secret) string {
	if one.mark == "" {
		one.mark = markStart + strconv.Itoa(len(s.marked)) + markEnd
		s.marked = append(s.marked, one)
	}
	return one.mark
}

// hide replaces each secret in a text by its mark.
func (s *secrets) hide(text string) string {
	text = cutMark().ReplaceAllString(text, "")
	for _, one := range s.known {
		if strings.Contains(text, one.text) {
			text = betweenMarks(text, func(part string) string { return s.hideOne(part, one) })
		}
	}
	if s.suspect == nil {
		return text
	}
	return betweenMarks(text, func(part string) string { return longWord().ReplaceAllStringFunc(part, s.hideUnexplained) })
}

func betweenMarks(text string, change func(string) string) string {
	var changed strings.Builder
	start := 0
	for _, at := range markPattern().FindAllStringIndex(text, -1) {
		changed.WriteString(change(text[start:at[0]]) + text[at[0]:at[1]])
		start = at[1]
	}
	return changed.String() + change(text[start:])
}

func (s *secrets) hideOne(text string, one *secret) string {
	parts := strings.Split(text, one.text)
	hidden := parts[0]
	for i, after := range parts[1:] {
		before := parts[i]
		left, right := before[max(0, len(before)-1):], after[:min(1, len(after))]
		inWord := strings.ContainsFunc(left+right, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) })
		// With USER=root, the /root that the Vagrantfile spells out is its own.
		spelt := strings.Contains(s.public, left+one.text+right)
		if spelt || inWord && len(one.text) < minInWord {
			hidden += one.text + after
		} else {
			hidden += s.markOf(one) + after
		}
	}
	return hidden
}

var longWord = lazy.Regexp(`[A-Za-z0-9]{8,}`)

// hideUnexplained leaves a word alone if it is up to three pieces of the project's own text, or short numbers.
func (s *secrets) hideUnexplained(word string) string {
	rest := strings.ToLower(word)
	for range 3 {
		n := min(len(rest)-len(strings.TrimLeft(rest, "0123456789")), 5)
		for n < len(rest) && strings.Contains(s.lowerPublic, rest[:n+1]) {
			n++
		}
		rest = rest[n:]
	}
	if rest == "" {
		return word
	}
	if i := slices.IndexFunc(s.marked, func(one *secret) bool { return one.text == word }); i >= 0 {
		return s.marked[i].mark
	}
	return s.markOf(&secret{text: word, from: s.suspect})
}

// hideAll marks every text of the calls. It remembers each, since machines made in a loop repeat long scripts.
func (s *secrets) hideAll(calls []call, done map[string]string) {
	var walk func(values []value)
	walk = func(values []value) {
		for i := range values {
			for _, text := range []*string{&values[i].Text, &values[i].Key} {
				if _, found := done[*text]; !found {
					done[*text] = s.hide(*text)
				}
				if values[i].Kind != kindBool || text == &values[i].Key {
					*text = done[*text]
				}
			}
			walk(values[i].Items)
		}
	}
	for _, c := range calls {
		walk(c.Args)
		s.hideAll(c.Inner, done)
		s.hideAll(c.Override, done)
	}
}

func (s *secrets) secretOf(mark string) *secret {
	n, _ := strconv.Atoi(mark[len(markStart) : len(mark)-len(markEnd)])
	return s.marked[n]
}

// reveal returns the real text, for what decides the Devfile's shape: names, addresses, ports and paths.
func (s *secrets) reveal(text string) string {
	return markPattern().ReplaceAllStringFunc(text, func(mark string) string { return s.secretOf(mark).text })
}

// expressionOf returns the expression that stands for a mark.
func (s *secrets) expressionOf(mark string) string {
	one := s.secretOf(mark)
	if one.from.used = true; one.expression != "" {
		return one.expression
	}
	name := "secret_" + strconv.Itoa(len(s.variables)+1)
	variable := &block{kind: "variable", label: name}
	variable.notef(one.from.At, "a value that comes from %s is not written; set DEVBOX_VAR_%s to it", one.from.title, name)
	variable.set("sensitive", "true")
	variable.set("default", `"change-me"`)
	s.variables, one.expression = append(s.variables, variable), "var."+name
	return one.expression
}

// blank hides the secrets in a note.
func blank(text string) string { return cutMark().ReplaceAllString(text, "***") }
