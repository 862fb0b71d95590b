package cli

import (
	"cmp"
	"os"

	"github.com/urfave/cli/v2"

	"devbox/internal/companion"
	"devbox/internal/guest"
	"devbox/internal/ops"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

func (c *command) guestCommands() []*cli.Command {
	return []*cli.Command{
		c.define(spec{
			name: "ssh", arguments: "[MACHINE] [-- ARGV...]", most: 1, passes: true, summary: "open a shell, or run a command",
			example: "devbox ssh web -c 'ls /etc | wc -l'\ndevbox ssh -- touch 'a name with spaces'\ndevbox ssh\n" +
				"devbox ssh 'node-*' -c uptime\ndevbox ssh -L 8080:80",
			flags: []cli.Flag{
				&cli.StringFlag{Name: "command", Aliases: []string{"c"}, Usage: "run `TEXT` in the guest's shell"},
				&cli.StringFlag{Name: "workdir", Usage: "start in the guest's folder `DIR`"},
				envFlag(),
				&cli.StringSliceFlag{Name: "L", Usage: "forward this computer's `PORT[:TO]` into the guest"},
				&cli.StringSliceFlag{Name: "R", Usage: "forward the guest's `PORT[:TO]` to this computer"},
				switchFlag("t", "", "give the command a terminal, even in a pipe"),
			},
			run: c.inProject(c.ssh),
		}),
		c.define(spec{
			name: "exec", arguments: "[-- ARGV...]", passes: true, summary: "run Ansible, ssh or a script here, so that it reaches the machines",
			example: "devbox exec -- ansible-playbook -i hosts.ini site.yml\ndevbox exec -- ssh vagrant@192.168.56.4\ndevbox exec -- bash",
			run:     c.exec,
		}),
		c.define(spec{
			name: "cp", arguments: "SOURCE... DESTINATION", least: 2, most: -1, summary: "copy files or folders to or from a machine",
			example: "devbox cp app.tar notes.txt web:/tmp/\ndevbox cp web:/var/log/nginx logs",
			flags:   []cli.Flag{switchFlag("update", "u", "leave alone the files that are newer on this computer")},
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				paths := ctx.Args().Slice()
				return ops.Copy(ctx.Context, p, ops.Copying{
					Sources: paths[:len(paths)-1], Destination: paths[len(paths)-1], KeepNewer: ctx.Bool("update"),
					Local: func(path string) string { return localPath(ctx, path) },
				})
			}),
		}),
		c.define(spec{
			name: "sync", arguments: machines, most: -1, summary: "carry changed files between this computer and machines",
			example: "devbox sync\ndevbox sync --watch",
			flags: []cli.Flag{
				switchFlag("watch", "w", "go on, whenever a file changes"),
				switchFlag("force", "f", "where both sides changed a file, make the host's win"),
			},
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				if ctx.Bool("watch") {
					return c.watch(ctx, p, ops.WatchOptions{Force: ctx.Bool("force")})
				}
				return ops.Sync(ctx.Context, p, ctx.Args().Slice(), ctx.Bool("force"))
			}),
		}),
		c.define(spec{
			name: "watch", arguments: machines, most: -1, summary: "sync folders and forward guests' ports, until Ctrl-C",
			example: "devbox watch\ndevbox watch web",
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				return c.watch(ctx, p, ops.WatchOptions{Ports: true})
			}),
		}),
		c.companionCommand(),
		c.define(spec{
			name: "console", arguments: "[MACHINE]", most: 1, summary: "attach to the serial console; Ctrl-] leaves", example: "devbox console web",
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				return ops.Console(ctx.Context, p, ctx.Args().First())
			}),
		}),
		c.define(spec{
			name: "logs", arguments: "[MACHINE]", most: 1, summary: "print the serial console's output", example: "devbox logs web --follow",
			flags: []cli.Flag{switchFlag("follow", "f", "go on until the machine stops")},
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				return ops.Logs(ctx.Context, p, ctx.Args().First(), ctx.Bool("follow"))
			}),
		}),
	}
}

func (c *command) companionCommand() *cli.Command {
	command := c.define(spec{
		name: companion.Command, arguments: "PROJECT-ID MACHINE", least: 2, most: 2, summary: "keep a machine's folders live; devbox starts it",
		example: "devbox up",
		flags: []cli.Flag{
			switchFlag("ports", "", "forward the guest's ports"),
			&cli.IntSliceFlag{Name: "reserved", Usage: "never listen on `PORT`"},
		},
		run: c.onHost(func(ctx *cli.Context, host *workspace.Host) error {
			settings := companion.Settings{Ports: ctx.Bool("ports"), Reserved: ctx.IntSlice("reserved")}
			return ops.Accompany(ctx.Context, host, ctx.Args().Get(0), ctx.Args().Get(1), settings)
		}),
	})
	command.Hidden = true
	return command
}

func (c *command) watch(ctx *cli.Context, p *workspace.Project, options ops.WatchOptions) error {
	options.Reopen = func() (*workspace.Project, error) { return c.project(ctx) }
	return ops.Watch(ctx.Context, p, ctx.Args().Slice(), options)
}

func (c *command) ssh(ctx *cli.Context, p *workspace.Project) error {
	session, err := c.session(ctx)
	if err != nil {
		return usage(err)
	}
	session.Terminal, session.Workdir = ctx.Bool("t"), ctx.String("workdir")
	if ctx.IsSet("workdir") && session.Workdir == "" {
		return usage(ui.Errorf("--workdir is empty").WithHint("name a folder of the guest; '~' is the home folder."))
	}
	if session.Local, err = guest.ParseForwards("-L", ctx.StringSlice("L")); err != nil {
		return usage(err)
	}
	if session.Remote, err = guest.ParseForwards("-R", ctx.StringSlice("R")); err != nil {
		return usage(err)
	}
	here, err := workDir(ctx)
	if err != nil {
		return err
	}
	return ops.SSH(ctx.Context, p, ctx.Args().First(), session, here)
}

func (c *command) exec(ctx *cli.Context) error {
	if len(c.rest) == 0 {
		return usage(ui.Errorf("there is no program to run").WithHint("put it after --, as in `-- ansible all -m ping`; `-- bash` opens a shell."))
	}
	here, err := workDir(ctx)
	if err != nil {
		return err
	}
	from := here
	if !ctx.IsSet("C") {
		from = cmp.Or(os.Getenv(ops.ProjectVariable), here)
	}
	p, err := c.projectAbove(ctx, from)
	if err != nil {
		return err
	}
	return ops.Exec(ctx.Context, p, ops.Execution{Argv: c.rest, Dir: here, Vars: ctx.StringSlice("var")})
}
