package cli

import (
	"github.com/urfave/cli/v2"

	"devbox/internal/guest"
	"devbox/internal/project"
	"devbox/internal/ui"
)

func (c *command) guestCommands() []*cli.Command {
	return []*cli.Command{
		c.define(spec{
			name: "ssh", arguments: "[MACHINE] [-- ARGV...]", most: 1, passes: true, summary: "open a shell, or run a command",
			example: "devbox ssh web -c 'ls /etc | wc -l'\ndevbox ssh -- touch 'a name with spaces'\ndevbox ssh",
			flags:   []cli.Flag{&cli.StringFlag{Name: "command", Aliases: []string{"c"}, Usage: "run `TEXT` in the guest's shell"}},
			run:     c.inProject(c.ssh),
		}),
		c.define(spec{
			name: "cp", arguments: "SOURCE DESTINATION", least: 2, most: 2, summary: "copy a file or folder to or from a machine",
			example: "devbox cp app.tar web:/tmp/\ndevbox cp web:/var/log/nginx logs",
			run: c.inProject(func(ctx *cli.Context, p *project.Project) error {
				return p.Copy(ctx.Context, ctx.Args().Get(0), ctx.Args().Get(1), func(path string) string { return localPath(ctx, path) })
			}),
		}),
		c.define(spec{
			name: "sync", arguments: machines, most: -1, summary: "copy changed files to the machines' folders", example: "devbox sync --watch",
			flags: []cli.Flag{switchFlag("watch", "w", "go on, whenever a file changes"), switchFlag("force", "f", "overwrite files that the guest changed")},
			run: c.inProject(func(ctx *cli.Context, p *project.Project) error {
				return p.Sync(ctx.Context, ctx.Args().Slice(), ctx.Bool("force"), ctx.Bool("watch"))
			}),
		}),
		c.define(spec{
			name: "console", arguments: "[MACHINE]", most: 1, summary: "attach to the serial console; Ctrl-] leaves", example: "devbox console web",
			run: c.inProject(func(ctx *cli.Context, p *project.Project) error { return p.Console(ctx.Context, ctx.Args().First()) }),
		}),
		c.define(spec{
			name: "logs", arguments: "[MACHINE]", most: 1, summary: "print the serial console's output", example: "devbox logs web --follow",
			flags: []cli.Flag{switchFlag("follow", "f", "go on until the machine stops")},
			run: c.inProject(func(ctx *cli.Context, p *project.Project) error {
				return p.Logs(ctx.Context, ctx.Args().First(), ctx.Bool("follow"))
			}),
		}),
	}
}

func (c *command) ssh(ctx *cli.Context, p *project.Project) error {
	text := ctx.String("command")
	switch {
	case ctx.IsSet("command") && len(c.rest) > 0:
		return usage(ui.Errorf("give either -c or a command after --"))
	case ctx.IsSet("command") && text == "":
		text = ":"
	case len(c.rest) > 0:
		text = guest.Words(c.rest...)
	}
	// A terminal would mangle output that is piped on.
	return p.SSH(ctx.Context, ctx.Args().First(), guest.Session{Command: text, Argv: c.rest, Terminal: c.UI.Interactive() && c.UI.OutIsTerminal()})
}
