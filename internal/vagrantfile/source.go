package vagrantfile

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/lazy"
)

// source is one value that the Vagrantfile took from outside its own text, and that a trial can replace.
type source struct {
	from *input
	text string
	// variable names it if it is in the environment. Unset means that it was not there, so that it gave nothing.
	variable string
	unset    bool
	// secret means that its name or its place says so. A public one is a file of the project, which may be copied.
	secret, public bool
	// replace changes a plan so that another text stands for the value.
	// It returns what each expression that reads the value then gives, the widest first.
	replace func(text string, p *plan) []reading
}

// reading is an expression and its value. With no expression, nothing in a Devfile gives that value.
type reading struct{ expression, text string }

var (
	secretName = lazy.Regexp(`(?i)pass|secret|token|credential|private|(^|[^a-z])(key|pwd?|pin)($|[^a-z])|api_?key`)
	secretFile = lazy.Regexp(`(?i)^\.env|\.(env|pem|key|pub)$|^id_|secret|passw|token|credential`)
	catCommand = lazy.Regexp(`^cat +([\w~/.-]+)$`)
	// aboutTheComputer finds the commands whose output is no secret, and which a Devfile cannot ask for.
	aboutTheComputer = lazy.Regexp(`^\s*(uname|arch|hostname|date|timedatectl|ip|route|netstat|which|command -v|VBoxManage|git (rev-parse|describe|branch))\b`)
	userCommand      = lazy.Regexp(`^(whoami|id -un|id -u -n|logname)$`)
)

// sourcesOf returns the values in an input that may end up in the Devfile.
func (c *converter) sourcesOf(in *input) (sources []source) {
	switch in.Kind {
	case inputEnv:
		return envSources(in, in.Name)
	case inputEnvironment:
		for _, pair := range os.Environ() {
			name, _, _ := strings.Cut(pair, "=")
			sources = append(sources, envSources(in, name)...)
		}
	case inputFile:
		return c.fileSources(in, in.Name, func(text string, p *plan) { c.replaceFile(in.Name, text, p) })
	case inputCommand, inputRandom:
		return c.answerSources(in)
	}
	return sources
}

func envSources(in *input, name string) []source {
	if name == "HOME" || name == "PWD" { // see markFolders
		return nil
	}
	text, set := os.LookupEnv(name)
	return []source{{
		from: in, text: text, variable: name, unset: !set, secret: secretName().MatchString(name),
		replace: func(text string, p *plan) []reading {
			p.Env[name] = &text
			return []reading{{hole, text}}
		},
	}}
}

func (c *converter) answerSources(in *input) []source {
	answer := func(text string, p *plan) {
		at := slices.IndexFunc(p.Answers, func(other input) bool { return other.Value == in.Value })
		p.Answers[at].Value = &text
	}
	if found := catCommand().FindStringSubmatch(in.Name); found != nil {
		return c.fileSources(in, c.absolute(found[1]), answer)
	}
	if in.Kind == inputCommand && (strings.Trim(*in.Value, "0123456789. \n") == "" || aboutTheComputer().MatchString(in.Name)) {
		return nil
	}
	return []source{{from: in, text: *in.Value, secret: true, replace: func(text string, p *plan) []reading {
		if answer(text, p); userCommand().MatchString(in.Name) {
			return []reading{{`env("USER")`, strings.TrimSpace(text)}}
		}
		return []reading{{"", text}}
	}}}
}

func (c *converter) replaceFile(path, text string, p *plan) {
	p.Files[path] = text
	if _, loads := p.Dotenvs[path]; loads {
		p.Dotenvs = maps.Clone(p.Dotenvs)
		p.Dotenvs[path], _ = devfile.ParseDotenv(text) // the real text has been checked
	}
}

// isPublic reports whether a file is the project's, and has no secret's name.
func (c *converter) isPublic(path string) bool {
	return c.inRepository(path) && !secretFile().MatchString(filepath.Base(path))
}

// fileSources returns a file's values, and its whole text. Of the project's own file, only secrets count as values.
func (c *converter) fileSources(in *input, path string, give func(text string, p *plan)) (sources []source) {
	text, name, public := readText(path), quoteLiteral(c.portable(path)), c.isPublic(path)
	if text == "" || strings.HasPrefix(path, "/proc/") || strings.HasPrefix(path, "/sys/") {
		return nil
	}
	valuesIn, structured := formatOf(path)
	rest := text
	for i, v := range valuesIn(text, name) {
		secret := secretName().MatchString(v.key)
		if public && (!secret || !structured || v.text == "") {
			continue
		}
		rest = strings.Replace(rest, v.text, "", 1)
		sources = append(sources, source{from: in, text: text[v.start:v.end], secret: secret, replace: func(other string, p *plan) []reading {
			changed := text[:v.start] + other + text[v.end:]
			give(changed, p)
			readings := []reading{{"file(" + name + ")", changed}, {v.expression, ""}}
			if now := valuesIn(changed, name); i < len(now) {
				readings[1].text = now[i].text
			}
			return readings
		}})
	}
	if public {
		c.public += rest + "\n"
	}
	// A script that is read whole stays in its file.
	if public && len(text) >= shortValue || !public && (!structured || len(sources) == 0) {
		sources = append(sources, source{from: in, text: text, secret: !public, public: public, replace: func(other string, p *plan) []reading {
			give(other, p)
			return []reading{{"file(" + name + ")", other}}
		}})
	}
	return sources
}

var number = lazy.Regexp(`^\d{1,9}$`)

// oddEnding shows whether a text is escaped, split or changed in case on its way.
const oddEnding = " $'zZ"

// substitutes returns sets of texts to try in the source's place. A trial that fails drops out of its set.
// They have the value's own shape where that is known, since the Vagrantfile may check it.
func (s source) substitutes() [][]string {
	words := []string{"Qxa", "Rzb", "Swc" + oddEnding}
	switch n, _ := strconv.Atoi(s.text); {
	case s.public:
		return [][]string{{s.text + "\n", s.text + "\n\n"}}
	case s.variable != "" && s.text == "":
		return [][]string{words, {"7", "8", "97"}}
	case number().MatchString(s.text) && s.text == strconv.Itoa(n):
		return [][]string{{strconv.Itoa(n + 1), strconv.Itoa(n + 2), s.text + "7"}}
	case s.variable != "":
		return [][]string{{shifted(s.text, 1), shifted(s.text, 2), shifted(s.text, 3) + oddEnding}}
	}
	return [][]string{{shifted(s.text, 1), shifted(s.text, 2)}}
}

// shiftable finds letters and numbers, and before them the escapes and references that must stay as they are.
var shiftable = lazy.Regexp(`\\.|\$\{?[A-Z_]+|[A-Za-z]|\d+`)

// shifted changes each letter, and the last digit of each number. An address stays one, and so does a hex string.
func shifted(text string, by byte) string {
	changed := shiftable().ReplaceAllStringFunc(text, func(found string) string {
		head, last := found[:len(found)-1], found[len(found)-1]
		for _, span := range []string{"af", "gz", "AF", "GZ", "04", "59"} {
			if first := span[0]; found[0] != '\\' && found[0] != '$' && last >= first && last <= span[1] {
				return head + string(first+(last-first+by)%(span[1]-first+1))
			}
		}
		return found
	})
	if changed == text {
		return text + string('a'+by)
	}
	return changed
}
