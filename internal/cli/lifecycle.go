package cli

import (
	"strconv"

	"github.com/urfave/cli/v2"

	"devbox/internal/ops"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

func upFlags(more ...cli.Flag) []cli.Flag {
	usual := strconv.Itoa(ops.DefaultParallel)
	return append(more,
		switchFlag("provision", "", "run the provisioners again"),
		switchFlag("no-provision", "", "run no provisioner"),
		acceptFlag(),
		&cli.StringFlag{Name: "parallel", Usage: "work on at most `N` machines at once (default " + usual + ")", Value: usual})
}

func withUpOptions(usual ops.ProvisionMode, run func(*cli.Context, *workspace.Project, ops.UpOptions) error) func(*cli.Context, *workspace.Project) error {
	return func(ctx *cli.Context, p *workspace.Project) error {
		parallel, err := strconv.Atoi(ctx.String("parallel"))
		options := ops.UpOptions{Parallel: parallel, NoCache: ctx.Bool("no-cache"), Provision: ops.Provisioning{Mode: usual}}
		options.Provision.Accept = ctx.Bool(ops.AcceptFlag)
		switch again, none := ctx.Bool("provision"), ctx.Bool("no-provision"); {
		case err != nil || parallel < 1:
			return usage(ui.Errorf("--parallel must be a number, 1 or more"))
		case again && none:
			return usage(ui.Errorf("--provision and --no-provision exclude each other"))
		case again:
			options.Provision.Mode = ops.Again
		case none:
			options.Provision.Mode = ops.None
		}
		return run(ctx, p, options)
	}
}

func acceptFlag() cli.Flag {
	return switchFlag(ops.AcceptFlag, "", "run local scripts that a guest has changed")
}

func noCache() cli.Flag {
	return switchFlag("no-cache", "", "provision afresh, and replace the checkpoints")
}

func dontAsk() cli.Flag { return switchFlag("force", "f", "do not ask") }

func (c *command) lifecycleCommands() []*cli.Command {
	return []*cli.Command{
		c.define(spec{
			name: "up", arguments: machines, most: -1, summary: "create, start or resume machines, and provision them",
			example: "devbox up\ndevbox up web 'node-*' --parallel 2",
			flags:   upFlags(&cli.StringFlag{Name: "provider", Usage: "create new machines on `PROVIDER`"}, noCache()),
			run: c.inProject(withUpOptions(ops.Pending, func(ctx *cli.Context, p *workspace.Project, options ops.UpOptions) error {
				return ops.Up(ctx.Context, p, ctx.Args().Slice(), options)
			})),
		}),
		c.define(spec{
			name: "provision", arguments: machines + " [-- ARGS...]", most: -1, passes: true, summary: "run provisioners again; words after -- go to Ansible",
			example: "devbox provision\ndevbox provision web --only site -- --tags nginx",
			flags:   []cli.Flag{&cli.StringSliceFlag{Name: "only", Usage: "run only the provisioner called `NAME`"}, acceptFlag()},
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				return ops.Provision(ctx.Context, p, ctx.Args().Slice(), ops.Provisioning{
					Mode: ops.Again, Only: ctx.StringSlice("only"), Arguments: c.rest, Accept: ctx.Bool(ops.AcceptFlag),
				})
			}),
		}),
		c.define(spec{
			name: "halt", arguments: machines, most: -1, summary: "shut machines down", example: "devbox halt web",
			flags: []cli.Flag{switchFlag("force", "f", "pull the plug"), acceptFlag()},
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				return ops.Halt(ctx.Context, p, ctx.Args().Slice(), ctx.Bool("force"), ctx.Bool(ops.AcceptFlag))
			}),
		}),
		c.define(spec{
			name: "reload", arguments: machines, most: -1, summary: "restart machines with the Devfile's changes", example: "devbox reload web",
			flags: upFlags(),
			run: c.inProject(withUpOptions(ops.AlwaysOnly, func(ctx *cli.Context, p *workspace.Project, options ops.UpOptions) error {
				return ops.Reload(ctx.Context, p, ctx.Args().Slice(), options)
			})),
		}),
		c.define(spec{
			name: "suspend", arguments: machines, most: -1, summary: "save machines' memory and stop them", example: "devbox suspend",
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				return ops.Suspend(ctx.Context, p, ctx.Args().Slice())
			}),
		}),
		c.define(spec{
			name: "resume", arguments: machines, most: -1, summary: "wake suspended machines", example: "devbox resume",
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				return ops.Resume(ctx.Context, p, ctx.Args().Slice())
			}),
		}),
		c.define(spec{
			name: "rebuild", arguments: machines, most: -1, summary: "destroy machines and create them anew", example: "devbox rebuild web -f",
			flags: upFlags(dontAsk(), discardFlag(), noCache()),
			run: c.inProject(withUpOptions(ops.Pending, func(ctx *cli.Context, p *workspace.Project, options ops.UpOptions) error {
				return ops.Rebuild(ctx.Context, p, ctx.Args().Slice(), options, c.loss(ctx))
			})),
		}),
		c.define(spec{
			name: "destroy", arguments: machines, most: -1, summary: "remove machines and their disks", example: "devbox destroy web -f",
			flags: []cli.Flag{dontAsk(), discardFlag(), acceptFlag()},
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				return ops.Destroy(ctx.Context, p, ctx.Args().Slice(), c.loss(ctx))
			}),
		}),
	}
}
