package vagrantfile

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"devbox/internal/guest"
	"devbox/internal/lazy"
)

var envName = lazy.Regexp(`^[A-Za-z_][A-Za-z0-9_]*$`)

func (c *converter) convertShell(b *block, s *step) {
	inline, path := s.take("inline"), s.take("path")
	reboot := b.label == "shell" && s.take("reboot").isTrue()
	text := inline.Text
	if file := c.wholeFile(text); file != "" && path.Text == "" {
		path = setting{value: value{Kind: kindString, Text: file}, at: inline.at}
	}
	args, env := s.take("args"), s.take("env")
	// Vagrant starts a guest's script from a shell, which expands its arguments and variables.
	call := ""
	if b.label == "shell" {
		call = c.shellCall(args, &env)
	}
	var more []string
	switch {
	case webAddress().MatchString(c.reveal(path.Text)):
		fetch := "curl -fsSL " + guest.Quote(path.Text)
		b.set("inline", c.script(wrapper(fetch, cmp.Or(call, `"$script" "$@"`))), notef(path.at, "the guest now fetches this script, and needs curl for it"))
	case call != "" && c.exists(path.Text):
		b.set("inline", c.script(wrapper(printScript, call)))
		more = []string{scriptVariable + " = file(" + c.quote(c.portable(path.Text)) + ")"}
	case path.Text != "":
		c.setPath(b, "script", path)
	case call != "" && strings.TrimSpace(text) != "":
		b.set("inline", c.script(wrapper(printScript, call)))
		more = []string{scriptVariable + " = " + c.textAt(3, tidyScript(text))}
	case strings.TrimSpace(text) != "":
		b.set("inline", c.script(c.goOnAfterFailure(tidyScript(text))))
	case !reboot:
		s.set(args, env)
		b.omit(s, "a shell step that does nothing in devbox")
		return
	}
	if call == "" {
		b.set("args", c.quoteAll(argumentWords(args)))
	}
	c.convertEnv(b, env, more...)
	if privileged := s.take("privileged"); privileged.name != "" && !privileged.isTrue() && b.label == "shell" {
		b.set("privileged", "false")
	}
	if reboot {
		b.set("reboot", "true")
	}
	s.takeUsual("keep_color", "binary=false", "reset", "sensitive=false", "abort_on_nonzero=true")
}

const (
	scriptVariable = "SCRIPT_TEXT"
	printScript    = `printf %s "$` + scriptVariable + `" | tr -d '\r'`
)

// wrapper is a script that saves what one command prints as "$script", and then runs another.
func wrapper(prints, call string) string {
	return "script=$(mktemp)\n" + prints + ` >"$script"` + "\nchmod +x \"$script\"\n" + call + "\n"
}

var (
	// expandsInQuotes finds what a shell changes between double quotes, and expandsBare what it changes outside them.
	expandsInQuotes = lazy.Regexp("\\$[\\w{(]|`|\\\\[$`\\\\]")
	expandsBare     = lazy.Regexp("[$`*?~;|&<>(){}#]")
	singleQuoted    = lazy.Regexp(`'[^'"]*'`)
)

// shellCall returns the line with which Vagrant starts "$script", or "" if the shell would change nothing in it.
// It takes the variables that are in that line out of env.
func (c *converter) shellCall(args setting, env *setting) string {
	inQuotes := func(v value) string { return `"` + strings.ReplaceAll(v.orUnset(), `"`, `\"`) + `"` }
	var words []string
	env.Items = slices.DeleteFunc(slices.Clone(env.Items), func(item value) bool {
		expands := expandsInQuotes().MatchString(item.Text) && envName().MatchString(item.Key)
		if expands {
			words = append(words, item.Key+"="+inQuotes(item))
		}
		return expands
	})
	needed := len(words) > 0
	words = append(words, `"$script"`)
	for _, item := range args.Items {
		needed, words = needed || expandsInQuotes().MatchString(item.Text), append(words, inQuotes(item))
	}
	if line := args.orUnset(); args.Kind != kindList && line != "" {
		// A value from outside may be several words, or none.
		splits := slices.ContainsFunc(strings.Fields(line), func(word string) bool { return isMark(word) && len(strings.Fields(c.reveal(word))) != 1 })
		needed, words = needed || splits || expandsBare().MatchString(singleQuoted().ReplaceAllString(line, "")), append(words, line)
	}
	if !needed {
		return ""
	}
	return strings.Join(words, " ")
}

// tidyScript takes away the Vagrantfile's indentation, unless the script has a heredoc, which would notice.
func tidyScript(text string) string {
	text = strings.ReplaceAll(text, "\r\n", "\n")
	if strings.Contains(text, "<<") {
		return strings.TrimRight(text, " \t")
	}
	tidy := dedent(text)
	// Under Vagrant, a #! line that is not the very start of the script is a comment.
	if first, _, _ := strings.Cut(tidy, "\n"); strings.HasPrefix(first, "#!") && !strings.HasPrefix(text, "#!") && !strings.HasSuffix(first, "bash") {
		return "\n" + tidy
	}
	return tidy
}

func dedent(text string) string {
	lines := strings.Split(strings.TrimRightFunc(text, unicode.IsSpace), "\n")
	for len(lines) > 1 && strings.TrimSpace(lines[0]) == "" {
		lines = lines[1:]
	}
	indent := len(text)
	for _, line := range lines {
		if rest := strings.TrimLeft(line, " \t"); rest != "" {
			indent = min(indent, len(line)-len(rest))
		}
	}
	for i, line := range lines {
		lines[i] = line[min(indent, len(line)):]
	}
	return strings.Join(lines, "\n") + "\n"
}

var (
	stopsItself     = lazy.Regexp(`\A(\s*(#.*)?\n)*\s*set -[a-z]*e`)
	severalCommands = lazy.Regexp(`[\n;]|(^|&& *|\|\| *)(source|\.|eval) `)
)

// goOnAfterFailure keeps Vagrant's way with a script that has no #! line. devbox's is to stop at the first failure.
func (c *converter) goOnAfterFailure(text string) string {
	real := c.reveal(text)
	if strings.HasPrefix(real, "#!") || stopsItself().MatchString(real) || !severalCommands().MatchString(strings.TrimSpace(real)) {
		return text
	}
	return "set +e\n" + strings.TrimPrefix(text, "\n")
}

func argumentWords(args setting) (words []string) {
	if args.Kind != kindList {
		return splitWords(args.Text)
	}
	for _, item := range args.Items {
		words = append(words, item.orUnset())
	}
	return words
}

// splitWords splits a line at spaces and removes its quotes, as a shell does.
func splitWords(line string) []string {
	var words []string
	var word []rune
	var quote rune
	inWord, escaped := false, false
	for _, r := range line {
		switch {
		case escaped:
			if quote == '"' && !strings.ContainsRune("\"\\$`", r) {
				word = append(word, '\\')
			}
			word, escaped = append(word, r), false
		case r == '\\' && quote != '\'':
			escaped, inWord = true, true
		case r == quote:
			quote = 0
		case quote == 0 && (r == '"' || r == '\''):
			quote, inWord = r, true
		case quote == 0 && unicode.IsSpace(r):
			if inWord {
				words = append(words, string(word))
			}
			word, inWord = nil, false
		default:
			word, inWord = append(word, r), true
		}
	}
	if inWord {
		words = append(words, string(word))
	}
	return words
}

// convertEnv takes more variables as "NAME = VALUE".
func (c *converter) convertEnv(b *block, env setting, more ...string) {
	var items []string
	for _, item := range env.Items {
		text := item.orUnset()
		if item.Kind == kindList || item.Kind == kindMap {
			text = item.String()
		}
		if envName().MatchString(c.reveal(item.Key)) {
			items = append(items, c.objectKey(item.Key)+" = "+c.quote(text))
		} else {
			b.notef(env.at, "left out: %q, which is not a valid name for an environment variable", item.Key)
		}
	}
	if items = append(items, more...); len(items) > 0 {
		b.set("env", object(items))
	}
}
