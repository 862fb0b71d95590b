package vagrantfile

import (
	"regexp"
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
	switch {
	case webAddress().MatchString(c.reveal(path.Text)):
		b.set("inline", c.script(download(path.Text)), notef(path.at, "the guest now fetches this script, and needs curl for it"))
	case path.Text != "":
		c.setPath(b, "script", path)
		text = readText(c.absolute(path.Text))
	case strings.TrimSpace(text) != "":
		b.set("inline", c.script(c.goOnAfterFailure(tidyScript(text))))
	case !reboot:
		b.omit(s, "a shell step that does nothing in devbox")
		return
	}
	c.convertArguments(b, s.take("args"))
	c.convertEnv(b, s.take("env"))
	if privileged := s.take("privileged"); privileged.name != "" && !privileged.isTrue() && b.label == "shell" {
		b.set("privileged", "false")
	}
	if reboot {
		b.set("reboot", "true")
	}
	s.takeUsual("keep_color", "binary=false", "reset", "sensitive=false", "abort_on_nonzero=true")
	for _, device := range devices {
		if found := device.pattern.FindString(text); found != "" {
			b.notef(s.at, "this script names %s; here %s", found, device.instead)
		}
	}
}

// devices are those that have other names than under VirtualBox.
var devices = []struct {
	pattern *regexp.Regexp
	instead string
}{
	{regexp.MustCompile(`\benp0s(8|9|10|16)\b`), "the nics are eth1, eth2 and so on"},
	{regexp.MustCompile(`/dev/sd[a-z]`), "the disks are /dev/vda, /dev/vdb and so on"},
}

func download(url string) string {
	return "script=$(mktemp)\ncurl -fsSL " + guest.Quote(url) + " -o \"$script\"\nchmod +x \"$script\"\n\"$script\" \"$@\"\n"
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

func (c *converter) convertArguments(b *block, args setting) {
	var words []string
	if args.Kind == kindList {
		for _, item := range args.Items {
			words = append(words, item.Text)
		}
	} else {
		words = splitWords(args.Text)
	}
	var notes []Note
	if slices.ContainsFunc(words, func(word string) bool { return strings.ContainsAny(word, "$`") }) {
		notes = append(notes, notef(args.at, "the guest's shell no longer expands $ and ` in these arguments"))
	}
	b.set("args", c.quoteAll(words), notes...)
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

func (c *converter) convertEnv(b *block, env setting) {
	var items []string
	for _, item := range env.Items {
		written := c.fromEnvironment(item.Key, value{Kind: kindString, Text: item.Text}, c.source)
		switch {
		case !envName().MatchString(c.reveal(item.Key)):
			b.notef(env.at, "left out: %q, which is not a valid name for an environment variable", item.Key)
			continue
		case written != "":
		case item.Kind == kindList || item.Kind == kindMap:
			written = c.quote(item.String())
		default:
			written = c.quote(item.Text)
		}
		if strings.ContainsAny(item.Text, "$`") {
			b.notef(env.at, "the guest's shell no longer expands $ and ` in %s", item.Key)
		}
		items = append(items, c.objectKey(item.Key)+" = "+written)
	}
	if len(items) > 0 {
		b.set("env", object(items))
	}
}
