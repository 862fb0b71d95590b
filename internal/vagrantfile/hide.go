package vagrantfile

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode"

	"devbox/internal/lazy"
)

// hider puts marks in the recording, in the place of all that came from outside the project.
type hider struct {
	*marks
	*trials
	dir string
	// public is the text of the project's own files that were read. What stands there is no secret.
	public string
	leaves leaves
	spans  map[string][]span // by leaf
	// needles are looked for by their text, where no trial has accounted for them. Each then needs a variable.
	needles []origin
	// suspect is a secret that no trial could replace, and so may be in any long word.
	suspect *input
	// folders stands for the input of markFolders.
	folders input
}

func (h *hider) isPublic(text string) bool { return strings.Contains(h.public, text) }

// The least lengths at which a text counts as found.
const (
	minSecret = 3
	minOther  = 6
	minInWord = 8 // a shorter one must stand between other characters than letters and digits
)

// follow finds where a source has ended up.
func (h *hider) follow(s source) {
	scratch := plan{Env: map[string]*string{}, Files: map[string]string{}, Answers: slices.Clone(h.real.Answers)}
	readings := s.replace(s.text, &scratch)
	h.addNeedles(s, readings[len(readings)-1].text)
	sets := h.try(s, h.leaves)
	if sets == nil && s.secret && !s.unset {
		h.suspect = s.from
	}
	var without leaves
	if s.variable != "" && !s.unset && len(sets) > 0 && sets[0] != nil {
		without = h.run(func(p *plan) { p.Env[s.variable] = nil })
	}
	for path, real := range h.leaves {
		var found []span
		for _, set := range sets {
			c := comparison{source: s, readings: readings, real: real.text(), public: h.isPublic}
			for _, t := range set {
				if other, has := t.leaves[path]; has {
					c.trials, c.texts = append(c.trials, t), append(c.texts, other.text())
				}
			}
			if found = c.spans(textWithout(without, path)); found != nil || len(c.texts) > 1 && !allEqual(c.texts) {
				break
			}
		}
		h.spans[path] = append(h.spans[path], found...)
	}
}

// textWithout is empty for a setting that is made only if the variable is set, and nil if the Vagrantfile insists on that.
func textWithout(without leaves, path string) *string {
	if without == nil {
		return nil
	}
	if found, has := without[path]; has {
		return new(found.text())
	}
	return new("")
}

func (h *hider) addNeedles(s source, text string) {
	least := minOther
	if s.secret && !strings.Contains(strings.TrimSpace(text), "\n") {
		least = minSecret
	}
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); len(line) >= least && !s.public && !h.isPublic(line) && (s.secret || !number().MatchString(line)) {
			h.needles = append(h.needles, origin{text: line, from: s.from})
		}
	}
}

// markAll changes the leaves. Machines that are made in a loop repeat long scripts, so plain texts are remembered.
func (h *hider) markAll() {
	slices.SortStableFunc(h.needles, func(a, b origin) int { return cmp.Compare(len(b.text), len(a.text)) })
	done := map[string]string{}
	for _, path := range slices.Sorted(maps.Keys(h.leaves)) {
		l, spans := h.leaves[path], h.spans[path]
		marked, known := done[l.text()]
		if len(spans) > 0 {
			slices.SortStableFunc(spans, func(a, b span) int { return h.order(path, a, b) })
			marked = h.mark(path, l.text(), 0, len(l.text()), spans)
		} else if !known {
			marked = h.hide(l.text())
			done[l.text()] = marked
		}
		switch {
		case l.isKey:
			l.Key = marked
		case l.isNil():
			l.unset = marked
		case marked != l.Text:
			l.real, l.Text = new(l.Text), marked
		}
	}
}

// order puts a span before those that follow it, and before those that it holds.
func (h *hider) order(path string, a, b span) int {
	if a.start != b.start {
		return cmp.Compare(a.start, b.start)
	}
	if a.variable != "" && b.variable != "" && (a.unset || b.unset) {
		if atA, atB := h.together(path, a.variable, b.variable); atA != atB {
			return cmp.Compare(uint(atA), uint(atB)) // one that the other has replaced comes last
		}
	}
	rank := func(s span) int {
		return slices.Index([]bool{s.start == s.end, s.unset, s.expression == "", true}, true)
	}
	return cmp.Or(cmp.Compare(min(rank(a), 1), min(rank(b), 1)), cmp.Compare(b.end, a.end), cmp.Compare(rank(a), rank(b)))
}

// holds reports whether a span is a part of the one before it, such as its default.
func (h *hider) holds(path string, outer, inner span) bool {
	if inner.start == inner.end && inner.end <= outer.end && outer.unset && inner.variable != "" {
		atOuter, atInner := h.together(path, outer.variable, inner.variable)
		return atOuter >= 0 && atInner < 0
	}
	return inner.start < outer.end
}

// mark returns a part of a text with a mark for each of the spans, which are in order.
func (h *hider) mark(path, text string, from, to int, spans []span) (marked string) {
	for len(spans) > 0 {
		s, n := spans[0], 1
		for ; n < len(spans) && h.holds(path, s, spans[n]); n++ {
			if end := spans[n].end; end > s.end { // two sources are mixed there
				s = span{start: s.start, end: end, origin: origin{text: text[s.start:end], from: s.from}}
			}
		}
		if s.unset {
			s.fallback = h.mark(path, text, s.start, s.end, spans[1:n])
		}
		marked += h.hide(text[from:s.start]) + h.markOf(s.origin)
		from, spans = s.end, spans[n:]
	}
	return marked + h.hide(text[from:to])
}

var longWord = lazy.Regexp(`[A-Za-z0-9]{16,}`)

// hide marks what no trial has accounted for in a text.
func (h *hider) hide(text string) string {
	text = h.markFolders(cutMark().ReplaceAllString(text, ""))
	for _, needle := range h.needles {
		text = h.markText(text, needle)
	}
	if h.suspect == nil {
		return text
	}
	return longWord().ReplaceAllStringFunc(text, func(word string) string {
		if h.isPublic(word) {
			return word
		}
		return h.markOf(origin{text: word, from: h.suspect})
	})
}

// markFolders marks the paths of the project and of the user's home, which a trial cannot change.
func (h *hider) markFolders(text string) string {
	text = h.markText(text, origin{text: h.dir, expression: "path.root", from: &h.folders})
	if home, err := os.UserHomeDir(); err == nil && len(home) >= minSecret {
		text = h.markText(text, origin{text: home, expression: `env("HOME")`, from: &h.folders})
	}
	return text
}

func (h *hider) markText(text string, o origin) string {
	parts := strings.Split(text, o.text)
	marked := parts[0]
	for i, after := range parts[1:] {
		left, right := parts[i][max(0, len(parts[i])-1):], after[:min(1, len(after))]
		inWord := strings.ContainsFunc(left+right, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) })
		inMark := strings.LastIndex(marked, markStart) > strings.LastIndex(marked, markEnd)
		// With HOME=/root, the /root that the Vagrantfile spells out is its own.
		if inMark || h.isPublic(left+o.text+right) || inWord && len(o.text) < minInWord {
			marked += o.text + after
		} else {
			marked += h.markOf(o) + after
		}
	}
	return marked
}
