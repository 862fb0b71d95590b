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

	"devbox/internal/lazy"
)

// This file compares a text of the real run with the same text in a source's trials, to find the source in it.

// span is a part of a text that comes from a source.
type span struct {
	start, end int
	origin
	unset bool
}

// form is something that Vagrantfiles commonly make of a text, and the expression that makes it of a hole.
type form struct {
	expression string
	apply      func(string) string
}

var shellSigns = lazy.Regexp(`[^A-Za-z0-9_\-.,:+/@\n]`)

func wholeForms() []form {
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	forms := []form{
		{hole, func(text string) string { return text }},
		{"upper(" + hole + ")", strings.ToUpper},
		{"lower(" + hole + ")", strings.ToLower},
		{"urlencode(" + hole + ")", url.QueryEscape},
		{"base64encode(" + hole + ")", encode},
		{"jsonencode(" + hole + ")", strconv.Quote},
		{
			"replace(" + hole + ", " + quoteLiteral("/"+shellSigns().String()+"/") + `, "\\$0")`,
			func(text string) string { return shellSigns().ReplaceAllString(text, `\$0`) },
		},
	}
	for _, f := range forms {
		trimmed := strings.ReplaceAll(f.expression, hole, "trimspace("+hole+")")
		forms = append(forms, form{trimmed, func(text string) string { return f.apply(strings.TrimSpace(text)) }})
	}
	return forms
}

const maxPieces = 50

// pieceForms take the parts between a text's separators.
func pieceForms(text string) (forms []form) {
	for _, separator := range []string{"\n", " ", ",", ":", "@", ".", "/"} {
		count := strings.Count(text, separator)
		for i := 0; count > 0 && i <= min(count, maxPieces); i++ {
			forms = append(forms, form{fmt.Sprintf("trimspace(split(%q, %s)[%d])", separator, hole, i), func(text string) string {
				pieces := strings.Split(text, separator)
				return strings.TrimSpace(pieces[min(i, len(pieces)-1)])
			}})
		}
	}
	return forms
}

// candidate is a form of one of a source's readings.
type candidate struct {
	form
	reading int
}

// comparison is one text in the real run, and in the trials that have it.
type comparison struct {
	source source
	// readings are the real run's.
	readings []reading
	real     string
	trials   []trial
	texts    []string
	// public reports whether the project's own files have a text.
	public func(string) bool
}

// candidates returns those that differ between the trials, the longest first, with their text in each.
func (c comparison) candidates() (all []candidate, texts func(candidate) []string) {
	texts = func(one candidate) (texts []string) {
		for _, t := range c.trials {
			texts = append(texts, one.apply(t.readings[one.reading].text))
		}
		return texts
	}
	for i, r := range c.readings {
		forms := wholeForms()
		if c.source.public {
			forms = forms[:1]
		} else if i == len(c.readings)-1 {
			forms = append(forms, pieceForms(r.text)...)
		}
		for _, f := range forms {
			if one := (candidate{f, i}); !allEqual(texts(one)) {
				all = append(all, one)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b candidate) int { return cmp.Compare(len(texts(b)[0]), len(texts(a)[0])) })
	return all, texts
}

// pattern is the text that all trials share, with a candidate between each two of its literals.
type pattern struct {
	literals []string
	holes    []candidate
}

// pattern returns false if the trials differ in a way that no candidate explains.
func (c comparison) pattern() (p pattern, ok bool) {
	candidates, textsOf := c.candidates()
	texts := make([][]string, len(candidates))
	for i, one := range candidates {
		texts[i] = textsOf(one)
	}
	rests, literal := slices.Clone(c.texts), []byte{}
	for slices.ContainsFunc(rests, func(rest string) bool { return rest != "" }) {
		if i := slices.IndexFunc(texts, func(starts []string) bool { return slices.EqualFunc(rests, starts, strings.HasPrefix) }); i >= 0 {
			p.literals, p.holes, literal = append(p.literals, string(literal)), append(p.holes, candidates[i]), nil
			for j := range rests {
				rests[j] = rests[j][len(texts[i][j]):]
			}
			continue
		}
		if slices.ContainsFunc(rests, func(rest string) bool { return rest == "" || rest[0] != rests[0][0] }) {
			return p, false
		}
		literal = append(literal, rests[0][0])
		for j := range rests {
			rests[j] = rests[j][1:]
		}
	}
	p.literals = append(p.literals, string(literal))
	return p, true
}

// match returns where each hole is in a text, or nil. Fill gives a hole's regular expression.
func (p pattern) match(text string, fill func(candidate) string) []int {
	whole := `(?s)\A` + regexp.QuoteMeta(p.literals[0])
	for i, one := range p.holes {
		whole += "(" + fill(one) + ")" + regexp.QuoteMeta(p.literals[i+1])
	}
	compiled, err := regexp.Compile(whole + `\z`)
	if err != nil || !compiled.MatchString(text) {
		return nil
	}
	return compiled.FindStringSubmatchIndex(text)[2:]
}

func anyText(candidate) string { return ".*?" }

// spans finds the source in the real text. Without is that text when the source's variable is unset, if that is known.
func (c comparison) spans(without *string) []span {
	if len(c.texts) < 2 || allEqual(c.texts) {
		return nil // at most it chooses between texts that are not its own
	}
	p, explained := c.pattern()
	if explained {
		if spans := c.followed(p, without); spans != nil || c.source.unset {
			return spans
		}
	}
	if spans, split := c.byLine(); split {
		return spans
	}
	return c.unfollowed()
}

// followed returns nil unless the pattern gives the real text too.
func (c comparison) followed(p pattern, without *string) (spans []span) {
	s, fill := c.source, anyText
	if !s.unset {
		fill = func(one candidate) string { return regexp.QuoteMeta(one.apply(c.readings[one.reading].text)) }
	}
	at, atWithout := p.match(c.real, fill), []int(nil)
	if without != nil {
		atWithout = p.match(*without, anyText)
	}
	for i := 0; at != nil && i < len(p.holes); i++ {
		one, text := p.holes[i], c.real[at[2*i]:at[2*i+1]]
		o := origin{text: text, from: s.from, variable: s.variable, shown: !s.secret && s.variable != "" && c.public(text)}
		if expression := c.readings[one.reading].expression; expression != "" {
			o.expression = strings.ReplaceAll(one.expression, hole, expression)
		}
		switch {
		case s.unset && one.apply(text) != text:
			return nil // the default cannot be told from what was made of it
		case s.unset:
			o.hasFallback = true
		case atWithout != nil:
			fallback := (*without)[atWithout[2*i]:atWithout[2*i+1]]
			// Whoever has set a password would not want an empty one in its place.
			if c.public(fallback) && one.apply(fallback) == fallback && (fallback != "" || !s.secret) {
				o.fallback, o.hasFallback = fallback, true
			}
		}
		spans = append(spans, span{at[2*i], at[2*i+1], o, s.unset})
	}
	return spans
}

// byLine keeps one line that cannot be followed from making a variable of a whole script.
func (c comparison) byLine() (spans []span, split bool) {
	count := strings.Count(c.real, "\n")
	if count == 0 || slices.ContainsFunc(c.texts, func(text string) bool { return strings.Count(text, "\n") != count }) {
		return nil, false
	}
	var lines [][]string
	for _, text := range c.texts {
		lines = append(lines, strings.Split(text, "\n"))
	}
	offset := 0
	for i, line := range strings.Split(c.real, "\n") {
		c.real, c.texts = line, nil
		for _, of := range lines {
			c.texts = append(c.texts, of[i])
		}
		for _, s := range c.spans(nil) {
			s.start, s.end = s.start+offset, s.end+offset
			spans = append(spans, s)
		}
		offset += len(line) + 1
	}
	return spans, true
}

// unfollowed makes a variable of the words that differ, unless they can stay as they are with nothing given away.
func (c comparison) unfollowed() []span {
	start, end := len(c.real), 0
	for _, text := range c.texts {
		head, tail := 0, 0
		for head < min(len(text), len(c.real)) && text[head] == c.real[head] {
			head++
		}
		for tail < min(len(text), len(c.real))-head && text[len(text)-1-tail] == c.real[len(c.real)-1-tail] {
			tail++
		}
		start, end = min(start, head), max(end, len(c.real)-tail)
	}
	const between = " \t\n\"'"
	start = strings.LastIndexAny(c.real[:start], between+"=") + 1
	end += strings.IndexAny(c.real[end:]+" ", between)
	s, text := c.source, c.real[start:end]
	if s.public || !s.secret && text != "" && (s.unset || number().MatchString(s.text) || c.public(text)) {
		return nil
	}
	return []span{{start: start, end: end, origin: origin{text: text, from: s.from}}}
}
