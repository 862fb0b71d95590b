package cli

import (
	"strconv"

	"github.com/urfave/cli/v2"

	"devbox/internal/project"
	"devbox/internal/ui"
)

func upFlags(more ...cli.Flag) []cli.Flag {
	usual := strconv.Itoa(project.DefaultParallel)
	return append(more,
		switchFlag("provision", "", "run the provisioners again"),
		switchFlag("no-provision", "", "run no provisioner"),
		acceptFlag(),
		&cli.StringFlag{Name: "parallel", Usage: "work on at most `N` machines at once (default " + usual + ")", Value: usual})
}

func withUpOptions(usual project.ProvisionMode, run func(*cli.Context, *project.Project, project.UpOptions) error) func(*cli.Context, *project.Project) error {
	return func(ctx *cli.Context, p *project.Project) error {
		parallel, err := strconv.Atoi(ctx.String("parallel"))
		options := project.UpOptions{Parallel: parallel, NoCache: ctx.Bool("no-cache"), Provision: project.Provisioning{Mode: usual}}
		options.Provision.Accept = ctx.Bool(project.AcceptFlag)
		switch again, none := ctx.Bool("provision"), ctx.Bool("no-provision"); {
		case err != nil || parallel < 1:
			return usage(ui.Errorf("--parallel must be a number, 1 or more"))
		case again && none:
			return usage(ui.Errorf("--provision and --no-provision exclude each other"))
		case again:
			options.Provision.Mode = project.Again
		case none:
			options.Provision.Mode = project.None
		}
		return run(ctx, p, options)
	}
}

func acceptFlag() cli.Flag {
	return switchFlag(project.AcceptFlag, "", "run local scripts that a guest has changed")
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
			run: c.inProject(withUpOptions(project.Pending, func(ctx *cli.Context, p *project.Project, options project.UpOptions) error {
				return p.Up(ctx.Context, ctx.Args().Slice(), options)
			})),
		}),
		c.define(spec{
			name: "provision", arguments: machines + " [-- ARGS...]", most: -1, passes: true, summary: "run provisioners again; words after -- go to Ansible",
			example: "devbox provision\ndevbox provision web --only site -- --tags nginx",
			flags:   []cli.Flag{&cli.StringSliceFlag{Name: "only", Usage: "run only the provisioner called `NAME`"}, acceptFlag()},
			run: c.inProject(func(ctx *cli.Context, p *project.Project) error {
				return p.Provision(ctx.Context, ctx.Args().Slice(), project.Provisioning{
					Mode: project.Again, Only: ctx.StringSlice("only"), Arguments: c.rest, Accept: ctx.Bool(project.AcceptFlag),
				})
			}),
		}),
		c.define(spec{
			name: "halt", arguments: machines, most: -1, summary: "shut machines down", example: "devbox halt web",
			flags: []cli.Flag{switchFlag("force", "f", "pull the plug")},
			run: c.inProject(func(ctx *cli.Context, p *project.Project) error {
				return p.Halt(ctx.Context, ctx.Args().Slice(), ctx.Bool("force"))
			}),
		}),
		c.define(spec{
			name: "reload", arguments: machines, most: -1, summary: "restart machines with the Devfile's changes", example: "devbox reload web",
			flags: upFlags(),
			run: c.inProject(withUpOptions(project.AlwaysOnly, func(ctx *cli.Context, p *project.Project, options project.UpOptions) error {
				return p.Reload(ctx.Context, ctx.Args().Slice(), options)
			})),
		}),
		c.define(spec{
			name: "suspend", arguments: machines, most: -1, summary: "save machines' memory and stop them", example: "devbox suspend",
			run: c.inProject(func(ctx *cli.Context, p *project.Project) error { return p.Suspend(ctx.Context, ctx.Args().Slice()) }),
		}),
		c.define(spec{
			name: "resume", arguments: machines, most: -1, summary: "wake suspended machines", example: "devbox resume",
			run: c.inProject(func(ctx *cli.Context, p *project.Project) error { return p.Resume(ctx.Context, ctx.Args().Slice()) }),
		}),
		c.define(spec{
			name: "rebuild", arguments: machines, most: -1, summary: "destroy machines and create them anew", example: "devbox rebuild web -f",
			flags: upFlags(dontAsk(), discardFlag(), noCache()),
			run: c.inProject(withUpOptions(project.Pending, func(ctx *cli.Context, p *project.Project, options project.UpOptions) error {
				return p.Rebuild(ctx.Context, ctx.Args().Slice(), options, c.loss(ctx))
			})),
		}),
		c.define(spec{
			name: "destroy", arguments: machines, most: -1, summary: "remove machines and their disks", example: "devbox destroy web -f",
			flags: []cli.Flag{dontAsk(), discardFlag()},
			run: c.inProject(func(ctx *cli.Context, p *project.Project) error {
				return p.Destroy(ctx.Context, ctx.Args().Slice(), c.loss(ctx))
			}),
		}),
	}
}
