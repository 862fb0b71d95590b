package vagrantfile

import (
	"slices"
	"strconv"
	"strings"

	"devbox/internal/lazy"
)

// marks keeps what came from outside the project out of the Devfile. Before anything is converted, each such piece of
// the recording is replaced by a mark. A mark is written as the expression that reads the piece again, so the text
// itself reaches the Devfile only where the converter asks for it, with reveal.
type marks struct {
	origins []*origin // by the number in the mark
	// variables stand for the pieces that no expression can read again.
	variables []*block
	// dotenv is the expression for the .env file that the Vagrantfile loads, if it loads one.
	dotenv string
}

// origin is where a piece of text came from.
type origin struct {
	text string
	from *input
	// expression is empty if it needs a variable. That of an environment variable has a hole for the call of env.
	expression string
	variable   string
	// fallback is what the Vagrantfile takes if that variable is not set. It may hold marks.
	fallback    string
	hasFallback bool
	// shown means that the text is no secret, so a note may have it.
	shown bool
}

const hole = "\x00"

// Marks are made of Unicode's noncharacters, which no text has, and hold nothing that a shell or a path would split.
const markStart, markEnd = "\ufdd0", "\ufdd1"

var (
	markPattern = lazy.Regexp(markStart + `\d+` + markEnd)
	// cutMark also finds a mark that was shortened.
	cutMark = lazy.Regexp(markStart + `\d*` + markEnd + `?`)
)

func (m *marks) markOf(o origin) string {
	at := slices.IndexFunc(m.origins, func(known *origin) bool { return *known == o })
	if at < 0 {
		at, m.origins = len(m.origins), append(m.origins, &o)
	}
	return markStart + strconv.Itoa(at) + markEnd
}

func (m *marks) originOf(mark string) *origin {
	n, _ := strconv.Atoi(mark[len(markStart) : len(mark)-len(markEnd)])
	return m.origins[n]
}

func isMark(text string) bool { return text != "" && markPattern().FindString(text) == text }

// reveal returns the real text, for what decides the Devfile's shape: names, addresses, ports and paths.
func (m *marks) reveal(text string) string {
	return markPattern().ReplaceAllStringFunc(text, func(mark string) string { return m.originOf(mark).text })
}

// blank hides the secrets in a note.
func (m *marks) blank(text string) string {
	return cutMark().ReplaceAllStringFunc(text, func(mark string) string {
		if isMark(mark) && m.originOf(mark).shown {
			return m.originOf(mark).text
		}
		return "***"
	})
}

// expressionOf returns the expression that stands for a mark.
func (m *marks) expressionOf(mark string) string {
	o := m.originOf(mark)
	switch o.from.used = true; {
	case o.expression == "":
		o.expression = "var." + m.declareVariable(o.from)
	case o.variable != "":
		return strings.ReplaceAll(o.expression, hole, m.envCall(o))
	}
	return o.expression
}

func (m *marks) envCall(o *origin) string {
	name := quoteLiteral(o.variable)
	if !o.hasFallback {
		return "env(" + name + ")"
	}
	fallback := m.quote(o.fallback)
	if m.dotenv != "" && !strings.Contains(fallback, m.dotenv) { // the file may get the name later
		fallback = "lookup(" + m.dotenv + ", " + name + ", " + fallback + ")"
	}
	return "env(" + name + ", " + fallback + ")"
}

func (m *marks) declareVariable(from *input) string {
	variable := &block{kind: "variable", label: "secret_" + strconv.Itoa(len(m.variables)+1)}
	variable.notef(from.At, "a value that comes from %s is not written; set DEVBOX_VAR_%s to it", from.title, variable.label)
	variable.set("sensitive", "true")
	m.variables = append(m.variables, variable)
	return variable.label
}

// wholeFile returns the path of the file that a text is all of, or "".
func (m *marks) wholeFile(text string) string {
	if !isMark(text) {
		return ""
	}
	if o := m.originOf(text); o.from.Kind == inputFile && o.text == readText(o.from.Name) {
		o.from.used = true
		return o.from.Name
	}
	return ""
}
