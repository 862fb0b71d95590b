package cli

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"devbox/internal/ui"
)

// parsed is a command line sorted into its parts.
type parsed struct {
	global, path, flags, arguments, rest []string

	command *cli.Command // nil until one is named
	// wanting is the flag at the end of the line that still needs its value.
	wanting cli.Flag
}

func (p *parsed) subcommands(app *cli.App) []*cli.Command {
	if p.command == nil {
		return app.Commands
	}
	return p.command.Subcommands
}

func (p *parsed) ownFlags() []cli.Flag {
	if p.command == nil {
		return nil
	}
	return p.command.Flags
}

func findFlag(flags []cli.Flag, name string) cli.Flag {
	for _, flag := range flags {
		if slices.Contains(flag.Names(), name) {
			return flag
		}
	}
	return nil
}

func flagNames(flags []cli.Flag) (names []string) {
	for _, flag := range flags {
		if name := flag.Names()[0]; len(name) == 1 {
			names = append(names, "-"+name)
		} else {
			names = append(names, "--"+name)
		}
	}
	return names
}

func commandNames(commands []*cli.Command) (names []string) {
	for _, command := range commands {
		if !command.Hidden {
			names = append(names, command.Name)
		}
	}
	return names
}

// parse lets flags stand anywhere, which urfave/cli does not.
func parse(app *cli.App, words []string) (p parsed, err error) {
	help := "`devbox --help` lists them."
	for ; len(words) > 0; words = words[1:] {
		word, choices := words[0], p.subcommands(app)
		switch {
		case word == "--":
			p.rest = words[1:]
			return p, nil
		case word == "-h" || word == "--help" || word == "help" && len(choices) > 0:
			p.flags = append(p.flags, "--help")
		case word == "--version" && p.command == nil:
			return parse(app, []string{"version"})
		case len(word) > 1 && word[0] == '-':
			name, _, hasValue := strings.Cut(strings.TrimLeft(word, "-"), "=")
			flag, into := findFlag(p.ownFlags(), name), &p.flags
			if flag == nil {
				flag, into = findFlag(app.Flags, name), &p.global
			}
			if flag == nil {
				known := flagNames(slices.Concat(p.ownFlags(), app.Flags))
				return p, ui.Errorf("unknown flag %s%s", strings.Split(word, "=")[0], ui.DidYouMean("--"+name, known)).WithHint("%s", help)
			}
			*into = append(*into, word)
			if _, isSwitch := flag.(*cli.BoolFlag); isSwitch || hasValue {
				continue
			}
			if len(words) == 1 {
				p.wanting = flag
				return p, ui.Errorf("flag %s needs a value", word)
			}
			words = words[1:]
			*into = append(*into, words[0])
		case len(choices) > 0:
			at := slices.IndexFunc(choices, func(c *cli.Command) bool { return c.HasName(word) })
			if at < 0 {
				return p, ui.Errorf("unknown command %q%s", word, ui.DidYouMean(word, commandNames(choices))).WithHint("%s", help)
			}
			p.command, p.path = choices[at], append(p.path, word)
			help = "`devbox " + strings.Join(p.path, " ") + " --help` lists them."
		default:
			p.arguments = append(p.arguments, word)
		}
	}
	return p, nil
}

// arrange puts a command line in the order that urfave/cli needs.
func (c *command) arrange(app *cli.App, words []string) ([]string, error) {
	p, err := parse(app, words)
	if err != nil {
		return nil, usage(err)
	}
	if choices := p.subcommands(app); p.command != nil && len(choices) > 0 && len(p.flags) == 0 {
		return nil, usage(ui.Errorf("%s needs one of: %s", p.command.Name, strings.Join(commandNames(choices), ", ")))
	}
	if slices.Contains(p.flags, "--help") {
		p.arguments = nil
	}
	c.rest = p.rest
	return slices.Concat([]string{app.Name}, p.global, p.path, p.flags, p.arguments), nil
}
