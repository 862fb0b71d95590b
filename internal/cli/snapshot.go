package cli

import (
	"time"

	"devbox/internal/ops"
	"devbox/internal/workspace"

	"github.com/urfave/cli/v2"
)

func (c *command) snapshotCommands() []*cli.Command {
	const named = "NAME " + machines
	return []*cli.Command{group("snapshot", "save and restore states of machines",
		c.define(spec{
			name: "save", arguments: named, least: 1, most: -1, summary: "save the disks, and a running machine's memory",
			example: "devbox snapshot save clean", flags: []cli.Flag{switchFlag("force", "f", "replace a snapshot of that name")},
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				return ops.SaveSnapshot(ctx.Context, p, ctx.Args().First(), ctx.Args().Tail(), ctx.Bool("force"))
			}),
		}),
		c.define(spec{
			name: "restore", arguments: named, least: 1, most: -1, summary: "go back to a snapshot", example: "devbox snapshot restore clean web",
			flags: []cli.Flag{discardFlag()},
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				return ops.RestoreSnapshot(ctx.Context, p, ctx.Args().First(), ctx.Args().Tail(), ctx.Bool("discard"))
			}),
		}),
		c.define(spec{
			name: "push", arguments: machines, most: -1, summary: "save a snapshot with no name of your own", example: "devbox snapshot push",
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				return ops.PushSnapshot(ctx.Context, p, ctx.Args().Slice())
			}),
		}),
		c.define(spec{
			name: "pop", arguments: machines, most: -1, summary: "go back to the last pushed snapshot, and remove it", example: "devbox snapshot pop",
			flags: []cli.Flag{switchFlag("no-delete", "", "keep the snapshot"), discardFlag()},
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				return ops.PopSnapshot(ctx.Context, p, ctx.Args().Slice(), ctx.Bool("no-delete"), ctx.Bool("discard"))
			}),
		}),
		c.define(spec{
			name: "delete", arguments: named, least: 1, most: -1, summary: "remove a snapshot", example: "devbox snapshot delete clean",
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				return ops.DeleteSnapshot(ctx.Context, p, ctx.Args().First(), ctx.Args().Tail())
			}),
		}),
		c.define(spec{
			name: "list", arguments: machines, most: -1, summary: "show the snapshots", example: "devbox snapshot list",
			flags: []cli.Flag{jsonFlag()}, run: c.inProject(c.listSnapshots),
		}),
	)}
}

func (c *command) listSnapshots(ctx *cli.Context, p *workspace.Project) error {
	names, err := p.Select(ctx.Args().Slice())
	if err != nil {
		return err
	}
	snapshots := ops.Snapshots(p, names)
	if ctx.Bool("json") {
		return printJSON(c.UI, "snapshots", snapshots)
	}
	var rows [][]string
	for _, s := range snapshots {
		holds := "disks"
		if s.Memory {
			holds = "disks and memory"
		}
		rows = append(rows, []string{s.Machine, s.Name, s.Created.Local().Format(time.DateTime), holds})
	}
	return c.table("There are no snapshots.", []string{"MACHINE", "SNAPSHOT", "SAVED", "HOLDS"}, rows)
}
