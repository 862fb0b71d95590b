package cli

import (
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"devbox/internal/ops"
	"devbox/internal/ui"
	"devbox/internal/workspace"
	"devbox/templates"
)

var shells = []string{"bash", "zsh", "fish"}

func (c *command) shellCommands() []*cli.Command {
	complete := c.define(spec{name: "__complete", passes: true, run: func(ctx *cli.Context) error {
		for _, word := range c.complete(ctx) {
			_, _ = fmt.Fprintln(c.UI.Out, word)
		}
		return nil
	}})
	man := c.define(spec{name: "man", summary: "print the manual page", example: "devbox man", run: func(*cli.Context) error {
		return c.print(manual(c.app(), c.Version))
	}})
	complete.Hidden, man.Hidden = true, true
	return []*cli.Command{complete, man, c.define(spec{
		name: "completion", arguments: "SHELL", least: 1, most: 1, summary: "print the completion script for bash, zsh or fish",
		example: "source <(devbox completion bash)",
		run: func(ctx *cli.Context) error {
			script, ok := templates.Completion(ctx.Args().First())
			if !ok {
				return usage(ui.Errorf("there is no completion for %q%s", ctx.Args().First(), ui.DidYouMean(ctx.Args().First(), shells)).WithHint("use bash, zsh or fish."))
			}
			return c.print(script)
		},
	})}
}

// complete returns what the last of the typed words could become. It changes nothing, and asks no hypervisor.
func (c *command) complete(ctx *cli.Context) []string {
	if len(c.rest) == 0 {
		return nil
	}
	app, typed := c.app(), c.rest[len(c.rest)-1]
	line, err := parse(app, c.rest[:len(c.rest)-1])
	var candidates []string
	switch {
	case line.wanting != nil:
		candidates = c.candidates(ctx, line, "--"+line.wanting.Names()[0])
	case err != nil || line.rest != nil:
	case strings.HasPrefix(typed, "-"):
		candidates = append(flagNames(slices.Concat(line.ownFlags(), app.Flags)), "--help")
	case len(line.subcommands(app)) > 0:
		candidates = commandNames(line.subcommands(app))
	default:
		candidates = c.candidates(ctx, line, placeholder(line))
	}
	return slices.DeleteFunc(candidates, func(word string) bool {
		// After a colon bash starts a new word, and would add the machine's name a second time.
		return !strings.HasPrefix(word, typed) || slices.Contains(line.arguments, word) || strings.HasSuffix(typed, ":")
	})
}

// placeholder is the word in the command's usage that the next argument stands for.
func placeholder(line parsed) string {
	words := strings.Fields(strings.Split(line.command.ArgsUsage, " [--")[0])
	at := len(line.arguments)
	if at >= len(words) {
		if at = slices.IndexFunc(words, func(word string) bool { return strings.Contains(word, "...") }); at < 0 {
			return ""
		}
	}
	switch word, command := strings.Trim(words[at], "[]."), strings.Join(line.path, " "); {
	case word == "NAME" && (command == "snapshot restore" || command == "snapshot delete"):
		return "SNAPSHOT"
	case command == "cp":
		return "MACHINE:"
	default:
		return word
	}
}

func (c *command) candidates(ctx *cli.Context, line parsed, kind string) []string {
	host, err := c.host()
	if err != nil {
		return nil
	}
	switch kind {
	case "SHELL":
		return slices.Clone(shells)
	case "--arch":
		return []string{"amd64", "arm64"}
	case "--provider":
		return host.ProviderNames()
	case "BOX", "--box":
		return host.Boxes.Names()
	}
	// The project is the one that the typed -C and --var lead to.
	app, globals := c.app(), flag.NewFlagSet("", flag.ContinueOnError)
	globals.SetOutput(io.Discard)
	for _, f := range app.Flags {
		_ = f.Apply(globals)
	}
	_ = globals.Parse(line.global)
	if rest, found := strings.CutPrefix(globals.Lookup("C").Value.String(), "~/"); found { // no shell has expanded it yet
		_ = globals.Set("C", filepath.Join(os.Getenv("HOME"), rest))
	}
	typed := cli.NewContext(app, globals, nil)
	typed.Context = ctx.Context
	p, err := c.project(typed)
	if err != nil {
		return nil
	}
	return projectCandidates(p, kind)
}

func projectCandidates(p *workspace.Project, kind string) (words []string) {
	switch kind {
	case "MACHINE":
		words = append(p.Names(), p.File.GroupNames()...)
	case "MACHINE:":
		for _, name := range p.Names() {
			words = append(words, name+":")
		}
	case "SNAPSHOT":
		for _, s := range ops.Snapshots(p, p.Names()) {
			words = append(words, s.Name)
		}
	case "--only":
		words = ops.ProvisionerNames(p)
	}
	slices.Sort(words)
	return slices.Compact(words)
}
