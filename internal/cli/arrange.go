package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"devbox/internal/ui"
)

// parsed is a command line sorted into its parts.
type parsed struct {
	global, path, flags, arguments, rest []string

	command *cli.Command // nil until one is named
	help    bool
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

func dashed(name string) string {
	if len(name) == 1 {
		return "-" + name
	}
	return "--" + name
}

func flagNames(flags []cli.Flag) (names []string) {
	for _, flag := range flags {
		names = append(names, dashed(flag.Names()[0]))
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

func (p *parsed) helpHint() string {
	return "`" + strings.Join(slices.Concat([]string{"devbox"}, p.path, []string{"--help"}), " ") + "` lists them."
}

func (p *parsed) unknownFlag(app *cli.App, word string) error {
	word, _, _ = strings.Cut(word, "=")
	if hint := vagrantCommands[word]; hint != "" {
		return ui.Errorf("unknown flag %s", word).WithHint("%s", hint)
	}
	suggestion, hint := "", p.helpHint()
	if name := strings.TrimLeft(word, "-"); len(name) > 1 { // a single letter is near to too much
		suggestion = guess("--"+name, append(flagNames(slices.Concat(p.ownFlags(), app.Flags)), "--help"))
	}
	if p.command != nil && strings.Contains(p.command.ArgsUsage, "[--") {
		hint += " Put -- before words that are to be passed on."
	}
	return ui.Errorf("unknown flag %s%s", word, suggestion).WithHint("%s", hint)
}

// parse lets flags stand anywhere, which urfave/cli does not.
func parse(app *cli.App, words []string) (p parsed, err error) {
	for ; len(words) > 0; words = words[1:] {
		word, choices := words[0], p.subcommands(app)
		switch {
		case word == "--":
			p.rest = words[1:]
			return p, nil
		case word == "-h" || word == "--help" || word == "help" && len(choices) > 0:
			p.help = true
		case word == "--version" && p.command == nil:
			return parse(app, []string{"version"})
		case len(word) > 1 && word[0] == '-':
			name, _, hasValue := strings.Cut(strings.TrimLeft(word, "-"), "=")
			flag, into := findFlag(p.ownFlags(), name), &p.flags
			if flag == nil {
				flag, into = findFlag(app.Flags, name), &p.global
			}
			if flag == nil {
				return p, p.unknownFlag(app, word)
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
				return p, p.unknownCommand(word, commandNames(choices))
			}
			p.command, p.path = choices[at], append(p.path, word)
		default:
			p.arguments = append(p.arguments, word)
		}
	}
	return p, nil
}

// run answers a call for help itself, and gives any other command line to urfave/cli in the order that it needs.
func (c *command) run(ctx context.Context, words []string) error {
	app := c.app()
	p, err := parse(app, words)
	switch choices := p.subcommands(app); {
	case err != nil:
		return usage(err)
	case p.command == nil:
		return c.print(appHelp(app))
	case p.help:
		return c.print(topic{p.command, strings.Join(p.path, " ")}.help(app))
	case len(choices) > 0:
		return usage(ui.Errorf("%s needs one of: %s", p.command.Name, strings.Join(commandNames(choices), ", ")))
	}
	c.rest = p.rest
	return app.RunContext(ctx, slices.Concat([]string{app.Name}, p.global, p.path, p.flags, p.arguments))
}
