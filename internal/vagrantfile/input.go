package vagrantfile

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/lazy"
)

// input is something that the Vagrantfile took from this computer as it ran.
type input struct {
	Kind    inputKind
	Name    string
	Value   *string
	At      Place
	Machine string // whose block was running, if any

	title string // how a note names it
	used  bool   // the Devfile reads it too
}

type inputKind string

const (
	inputEnv         inputKind = "env"
	inputEnvironment inputKind = "environment" // all of it at once
	inputFile        inputKind = "file"
	inputExists      inputKind = "exists"
	inputListing     inputKind = "listing"
	inputCommand     inputKind = "command"
	inputSkipped     inputKind = "skipped" // a command that the recorder did not run
	inputMissing     inputKind = "missing" // a command that is not installed
	inputStream      inputKind = "stream"  // a pipe or a socket, whose text the recorder does not see
	inputRandom      inputKind = "random"
	inputQuestion    inputKind = "question"
	inputPlugin      inputKind = "plugin"
)

var secretFile = lazy.Regexp(`(?i)^\.env|\.(env|pem|key|pub)$|^id_|secret|passw|token|credential`)

// learnInputs sorts what the Vagrantfile read into the project's own text and secrets.
func (c *converter) learnInputs() {
	for _, path := range c.Code {
		if c.inProject(path) && !secretFile().MatchString(filepath.Base(path)) {
			c.source += readText(path) + "\n"
		} else {
			c.Inputs = append(c.Inputs, input{Kind: inputFile, Name: path, At: c.Start})
		}
	}
	c.public = c.source
	c.learn(c.dir, "path.root", &input{}, minWhole)
	if home, err := os.UserHomeDir(); err == nil {
		c.learn(home, `env("HOME")`, &input{}, minWhole)
	}
	// What the Vagrantfile has put in the environment itself is its own.
	c.Inputs = slices.DeleteFunc(c.Inputs, func(in input) bool {
		return in.Kind == inputEnv && in.Value != nil && *in.Value != os.Getenv(in.Name) ||
			in.Kind == inputFile && slices.Contains(c.Code[:1], in.Name)
	})
	for i := range c.Inputs {
		c.learnInput(&c.Inputs[i])
	}
	c.settle()
	c.hideAll(c.Calls, map[string]string{})
}

func readText(path string) string {
	data, _ := devfile.ReadFile(path) // what cannot be read here was no text for the Vagrantfile either
	return strings.ToValidUTF8(string(data), "\ufffd")
}

var catCommand = lazy.Regexp(`^cat +([\w~/.-]+)$`)

func (c *converter) learnInput(in *input) {
	switch in.title = in.Name; in.Kind {
	case inputEnv:
		in.title = `ENV["` + in.Name + `"]`
		if in.Value != nil {
			c.learnVariable(in.Name, *in.Value, in)
		}
	case inputEnvironment:
		for _, pair := range os.Environ() {
			if name, text, _ := strings.Cut(pair, "="); len(text) >= minPiece {
				c.learnVariable(name, text, in)
			}
		}
	case inputFile:
		in.title = c.portable(in.Name)
		c.learnFile(in.Name, in)
	case inputCommand:
		in.title = "a command's output"
		if found := catCommand().FindStringSubmatch(in.Name); found != nil {
			c.learnFile(c.absolute(found[1]), in)
		} else if in.Value != nil && len(strings.TrimSpace(*in.Value)) >= minInWord && strings.Trim(*in.Value, "0123456789. \n") != "" {
			c.learnForms(strings.TrimSpace(*in.Value), "", in)
		}
	case inputStream:
		c.suspect = in
	case inputRandom:
		c.learnForms(*in.Value, "", in)
	}
}

func (c *converter) learnVariable(name, text string, in *input) {
	expression := "env(" + quoteLiteral(name) + ")"
	for _, read := range c.envReads() {
		if read.variable == name && read.fallback != "" {
			expression = read.expression()
		}
	}
	c.learnForms(text, expression, in)
	if secretName().MatchString(name) && name != "PWD" && text != "" {
		c.suspect = in
	}
}

func (c *converter) learnFile(path string, in *input) {
	text, expression := readText(path), "file("+quoteLiteral(c.portable(path))+")"
	if c.inProject(path) && !secretFile().MatchString(filepath.Base(path)) {
		// A script that is read whole stays in its file. So all of the text is public, but not the text as a whole.
		c.learn(text, expression, in, shortValue)
		c.public += strings.Replace(c.learnYAML(text, expression, in, true), "\n", "\n\n", 1) + "\n"
	} else if text != "" && !strings.HasPrefix(path, "/proc/") {
		c.learnValues(text, expression, in)
		c.learnForms(text, expression, in)
		if !strings.HasSuffix(path, ".pub") {
			c.suspect = in
		}
	}
}

// envRead is `NAME = ENV["VARIABLE"] || FALLBACK` in the source, or the like in a hash.
type envRead struct{ name, variable, fallback string }

const rubyLiteral = `("[^"#\\\n]*"|'[^'\\\n]*'|\d+)`

var envReadPattern = lazy.Regexp(`(?m)([\w$]+)["']?\s*(?:=>|=|:)\s*\(?ENV(?:\[["'](\w+)["']\]|\.fetch\(["'](\w+)["'](?:,\s*` +
	rubyLiteral + `)?\))(?:\s*\|\|\s*` + rubyLiteral + `)?\)?(?:\.to_[is])?[ \t\r]*(?:[,}#;]|$)`)

func (c *converter) envReads() []envRead {
	if c.reads == nil {
		c.reads = []envRead{}
		for _, found := range envReadPattern().FindAllStringSubmatch(c.source, -1) {
			c.reads = append(c.reads, envRead{found[1], found[2] + found[3], found[4] + found[5]})
		}
	}
	return c.reads
}

func (r envRead) fallbackText() string { return strings.Trim(r.fallback, `"'`) }

func (r envRead) expression() string {
	fallback := r.fallback
	if fallback == "" || fallback != r.fallbackText() {
		fallback = quoteLiteral(r.fallbackText())
	}
	return "env(" + quoteLiteral(r.variable) + ", " + fallback + ")"
}

// fromEnvironment returns env(…) for a setting that this part of the source takes straight from a variable, or by way
// of one constant, and otherwise "". It finds those that no text gives away: the variable is unset, or is a small number.
func (c *converter) fromEnvironment(name string, v value, source string) string {
	if v.Kind == kindList || v.Kind == kindMap || markPattern().MatchString(v.Text) {
		return ""
	}
	for _, read := range c.envReads() {
		now, set := os.LookupEnv(read.variable)
		if !set {
			now = read.fallbackText()
		}
		i := slices.IndexFunc(c.Inputs, func(in input) bool { return in.Kind == inputEnv && in.Name == read.variable })
		if now != v.Text || i < 0 {
			continue
		}
		byConstant := regexp.MustCompile(`(?m)\b` + regexp.QuoteMeta(name) + `["']?\s*(=>|=|:)\s*` + regexp.QuoteMeta(read.name) + `[ \t\r]*([,}#;]|$)`)
		if (read.name != name || !strings.Contains(source, read.variable)) && !byConstant.MatchString(source) {
			continue
		}
		if c.Inputs[i].used = true; v.Kind == kindNumber && name != "memory" && name != "cpus" {
			return "tonumber(" + read.expression() + ")"
		}
		return read.expression()
	}
	return ""
}

// inputNote says what became of an input.
func (c *converter) inputNote(in input) Note {
	used := slices.ContainsFunc(c.Inputs, func(other input) bool { return other.used && other.Kind == in.Kind && other.Name == in.Name })
	command := "`" + shorten(c.hide(in.Name), 60) + "`"
	switch {
	case used && (in.Kind == inputEnv || in.Kind == inputEnvironment):
		return notef(in.At, "%s became env(…); whatever else it decided is frozen", in.title)
	case used && in.Kind == inputFile:
		return notef(in.At, "the text of %s is not copied into the Devfile; whatever else it decided is frozen", in.title)
	}
	switch in.Kind {
	case inputEnv:
		if in.Value == nil {
			return notef(in.At, "frozen: %s was not set", in.title)
		}
		return notef(in.At, "frozen: what %s decided", in.title)
	case inputExists:
		if *in.Value == "true" {
			return notef(in.At, "frozen: File.exist? found %s", c.hide(c.portable(in.Name)))
		}
		return notef(in.At, "frozen: File.exist? did not find %s", c.hide(c.portable(in.Name)))
	case inputListing:
		return notef(in.At, "frozen: the list of files in %s", c.hide(c.portable(in.Name)))
	case inputCommand:
		return notef(in.At, "frozen: %s ran at import, and will not run again", command)
	case inputSkipped:
		return notef(in.At, "left out: %s, which import did not run", command)
	case inputMissing:
		return notef(in.At, "frozen: %s is not installed, so its output was empty", command)
	case inputRandom:
		return notef(in.At, "frozen: a Devfile makes no random values")
	case inputQuestion:
		return notef(in.At, "frozen: the question got an empty answer")
	case inputPlugin:
		return notef(in.At, "left out: the plugin's code, which starts with %s", in.Name)
	}
	return notef(in.At, "frozen: what was read from %s", in.title)
}

// wholeFile returns the path of the file that a text is all of, or "".
func (c *converter) wholeFile(text string) string {
	if text == "" || markPattern().FindString(text) != text {
		return ""
	}
	if one := c.secretOf(text); one.from.Kind == inputFile && one.text == readText(one.from.Name) {
		one.from.used = true
		return one.from.Name
	}
	return ""
}
