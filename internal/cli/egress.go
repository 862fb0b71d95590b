package cli

import (
	"strconv"

	"github.com/urfave/cli/v2"

	"devbox/internal/machine"
	"devbox/internal/ops"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

func (c *command) egressCommands() []*cli.Command {
	gateway := c.define(spec{
		name: machine.GatewayCommand, arguments: "PROJECT MACHINE", least: 2, most: 2, example: "devbox up",
		summary: "let a fenced machine reach what is allowed; devbox starts it by itself",
		run: c.onHost(func(ctx *cli.Context, host *workspace.Host) error {
			return ops.ServeGateway(ctx.Context, host, ctx.Args().Get(0), ctx.Args().Get(1))
		}),
	})
	gateway.Hidden = true
	return []*cli.Command{gateway, c.define(spec{
		name: "egress", arguments: machines, most: -1, summary: "show what fenced guests have asked for", example: "devbox egress",
		flags: []cli.Flag{jsonFlag()}, run: c.inProject(c.listRequests),
	})}
}

func (c *command) listRequests(ctx *cli.Context, p *workspace.Project) error {
	requests, fenced, err := ops.Requests(p, ctx.Args().Slice())
	if err != nil {
		return err
	}
	if ctx.Bool("json") {
		return printJSON(c.UI, "requests", requests)
	}
	var rows [][]string
	for _, r := range requests {
		result := "allowed"
		if !r.Allowed {
			result = "refused"
		}
		if r.Reason != "" {
			result += ", since " + r.Reason
		}
		rows = append(rows, []string{r.Machine, r.Title(), strconv.Itoa(r.Count), ui.Ago(r.Last), result, r.Entry})
	}
	empty := "Nothing has been asked for."
	if len(fenced) == 0 {
		empty = "No machine has a fence. An egress block gives it one."
	}
	return c.table(empty, []string{"MACHINE", "ASKED FOR", "TIMES", "LAST", "RESULT", "TO ALLOW"}, rows)
}
