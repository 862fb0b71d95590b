package cli

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v2"

	"devbox/internal/checkpoint"
	"devbox/internal/ops"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

func (c *command) cacheCommand() *cli.Command {
	return group("cache", "manage warm images and checkpoints",
		c.define(spec{
			name: "list", summary: "show the warm images and checkpoints of all your projects", example: "devbox cache list",
			flags: []cli.Flag{jsonFlag()}, run: c.onHost(c.listCache),
		}),
		c.define(spec{
			name: "push", arguments: machines, most: -1, summary: "build checkpoints from tracked files, for the shared cache",
			example: "devbox cache push\ndevbox cache push web --no-cache",
			flags:   []cli.Flag{switchFlag("no-cache", "", "run every provisioner, and replace what is there")},
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				return ops.Push(ctx.Context, p, ctx.Args().Slice(), ctx.Bool("no-cache"))
			}),
		}),
		c.define(spec{
			name: "clear", arguments: machines, most: -1, summary: "remove this project's checkpoints", example: "devbox cache clear web\ndevbox cache clear --all",
			flags: []cli.Flag{switchFlag("all", "", "remove those of every project, and the warm images")}, run: c.clearCache,
		}),
	)
}

func (c *command) listCache(ctx *cli.Context, host *workspace.Host) error {
	list, err := ops.Cache(host)
	if err != nil {
		return err
	}
	if ctx.Bool("json") {
		return printJSON(c.UI, "cache", list)
	}
	limit, err := checkpoint.Limit()
	if err != nil {
		return err
	}
	var rows [][]string
	var size int64
	for _, entry := range list {
		folder, machine, holds := "-", "-", "warm image of "+shorten(entry.Box)
		if entry.Kind == ops.Checkpoint {
			folder, machine, holds = filepath.Base(entry.Dir), entry.Machine, cmp.Or(strings.Join(entry.Steps, ", "), "first boot")
			for _, dir := range entry.Dirs[1:] {
				folder += ", " + filepath.Base(dir)
			}
		}
		if !entry.Memory {
			holds += " (disk alone)"
		}
		rows = append(rows, []string{folder, machine, ui.Bytes(entry.Size), ui.Ago(entry.Made), holds})
		size += entry.Size
	}
	if err := c.table("The cache is empty.", []string{"FOLDER", "MACHINE", "SIZE", "MADE", "HOLDS"}, rows); err != nil || len(rows) == 0 {
		return err
	}
	c.UI.Sayf("%s in all. %s allows %s on each hypervisor.", ui.Bytes(size), checkpoint.LimitVariable, ui.Bytes(limit))
	return nil
}

func (c *command) clearCache(ctx *cli.Context) error {
	if !ctx.Bool("all") {
		return c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
			return ops.ClearCache(ctx.Context, p, ctx.Args().Slice())
		})(ctx)
	}
	if ctx.Args().Present() {
		return usage(ui.Errorf("--all takes no machine").WithHint("leave out --all or the machine's name."))
	}
	return c.onHost(func(ctx *cli.Context, host *workspace.Host) error {
		here, _ := c.project(ctx) // outside a project there is none
		return ops.ClearWholeCache(ctx.Context, host, here)
	})(ctx)
}
