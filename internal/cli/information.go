package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"devbox/internal/generate"
	"devbox/internal/ops"
	"devbox/internal/provider"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

func (c *command) informationCommands() []*cli.Command {
	return []*cli.Command{
		c.define(spec{
			name: "status", arguments: machines, most: -1, summary: "show this project's machines", example: "devbox status --json",
			flags: []cli.Flag{jsonFlag()}, run: c.inProject(c.status),
		}),
		c.define(spec{
			name: "list", summary: "show the machines of all your projects", example: "devbox list",
			flags: []cli.Flag{jsonFlag()}, run: c.onHost(c.list),
		}),
		c.define(spec{
			name: "plan", arguments: machines, most: -1, summary: "show what up, reload or rebuild would change", example: "devbox plan",
			flags: []cli.Flag{jsonFlag(), switchFlag("exit-code", "", "exit with status 3 if something would change")},
			run:   c.inProject(c.plan),
		}),
		c.define(spec{
			name: "ssh-config", arguments: machines, most: -1, summary: "print OpenSSH's configuration for machines",
			example: "devbox ssh-config > ssh.conf && ssh -F ssh.conf web",
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				text, err := generate.SSHConfig(p, ctx.Args().Slice())
				if err == nil {
					err = c.print(text)
				}
				if err == nil && c.UI.OutIsTerminal() {
					c.UI.Sayf("\nFor all your machines, kept current, start ~/.ssh/config with:\n  Include %q", generate.SSHIncludePath(p.Host))
				}
				return err
			}),
		}),
		c.define(spec{
			name: "inventory", summary: "print the Ansible inventory", example: "devbox inventory > hosts.yml",
			run: c.inProject(func(_ *cli.Context, p *workspace.Project) error {
				text, err := generate.Inventory(p)
				if err == nil {
					_, err = c.UI.Out.Write(text)
				}
				return err
			}),
		}),
	}
}

func (c *command) status(ctx *cli.Context, p *workspace.Project) error {
	statuses, err := ops.StatusOf(ctx.Context, p, ctx.Args().Slice())
	if err != nil {
		return err
	}
	if ctx.Bool("json") {
		err = printJSON(c.UI, "machines", statuses)
	} else {
		var rows [][]string
		for _, s := range statuses {
			var ports []string
			for _, port := range s.Ports {
				ports = append(ports, strings.TrimSuffix(fmt.Sprintf("%d->%d/%s", port.Host, port.Guest, port.Protocol), "/tcp"))
			}
			rows = append(rows, []string{s.Name, stateText(s), s.Provider, shorten(s.Box), cmp.Or(s.Address, "-"), cmp.Or(strings.Join(ports, " "), "-")})
		}
		err = c.UI.Table([]string{"MACHINE", "STATE", "PROVIDER", "BOX", "ADDRESS", "PORTS"}, rows)
		err = cmp.Or(err, c.printFolders(statuses))
	}
	// With an invalid Devfile the existing machines are shown all the same, and then its faults.
	return cmp.Or(err, p.Faults)
}

// printFolders has a line for each two-way folder, and one for each reason why files differ in it.
func (c *command) printFolders(statuses []ops.Status) error {
	var rows [][]string
	for _, s := range statuses {
		for _, f := range s.Folders {
			state := "not live"
			switch {
			case f.Live:
				state = "live"
			case f.Connecting:
				state = "not live yet; connecting to the guest"
			case s.State == provider.Running:
				state = "not live; `devbox sync` starts it again"
			}
			rows = append(rows, []string{s.Name, f.Guest, state})
			if len(f.Conflicts) > 0 {
				rows = append(rows, []string{"", "", "conflict: " + ui.Printable(ui.List(f.Conflicts))})
			}
			byReason := map[string][]string{}
			for _, unsynced := range f.Unsynced {
				byReason[unsynced.Why] = append(byReason[unsynced.Why], unsynced.Name)
			}
			for _, why := range slices.Sorted(maps.Keys(byReason)) {
				rows = append(rows, []string{"", "", ui.Printable("not synced: " + ui.List(byReason[why]) + " (" + why + ")")})
			}
		}
	}
	if len(rows) == 0 {
		return nil
	}
	return cmp.Or(c.print("\n"), c.UI.ProseTable([]string{"MACHINE", "FOLDER", "SYNC"}, rows))
}

func stateText(s ops.Status) string {
	text := strings.ReplaceAll(string(s.State), "_", " ")
	if s.Orphaned {
		text += " (orphaned)"
	}
	if s.Problem != "" {
		text += " (see note)"
	}
	return text
}

// shorten keeps the end of a long path or URL, so that a table fits 80 columns.
func shorten(box string) string {
	const most = 22
	if letters := []rune(box); len(letters) > most {
		return "…" + string(letters[len(letters)-most+1:])
	}
	return cmp.Or(box, "-")
}

func (c *command) list(ctx *cli.Context, host *workspace.Host) error {
	projects, err := ops.List(ctx.Context, host)
	if err != nil {
		return err
	}
	if ctx.Bool("json") {
		return printJSON(c.UI, "projects", projects)
	}
	var rows [][]string
	for _, p := range projects {
		if p.Missing {
			p.Dir += " (missing)"
		}
		for _, s := range p.Machines {
			rows = append(rows, []string{p.Name, s.Name, stateText(s), s.Provider, p.Dir})
		}
	}
	return c.table("You have no machines.", []string{"PROJECT", "MACHINE", "STATE", "PROVIDER", "FOLDER"}, rows)
}

// table prints rows, or says that there are none.
func (c *command) table(empty string, header []string, rows [][]string) error {
	if len(rows) == 0 {
		c.UI.Sayf("%s", empty)
		return nil
	}
	return c.UI.Table(header, rows)
}

func (c *command) plan(ctx *cli.Context, p *workspace.Project) error {
	plans, err := ops.PlansOf(ctx.Context, p, ctx.Args().Slice())
	if err != nil {
		return err
	}
	if ctx.Bool("json") {
		err = printJSON(c.UI, "machines", plans)
	} else {
		err = c.printPlans(plans)
	}
	if err != nil || !ctx.Bool("exit-code") {
		return err
	}
	return verdictOn(plans)
}

// errChanges is no failure, and is not printed.
var errChanges = errors.New("something would change")

// verdictOn never lets a script take a hypervisor that did not answer for one on which all is well.
func verdictOn(plans []ops.Plan) (verdict error) {
	for _, plan := range plans {
		if plan.State == provider.Unknown {
			return ui.Errorf("%s: its state is not known, and so neither is what would change", plan.Name).
				WithHint("`devbox doctor` checks the connection to its hypervisor.")
		}
		if len(plan.Changes) > 0 {
			verdict = errChanges
		}
	}
	return verdict
}

func (c *command) printPlans(plans []ops.Plan) error {
	var rows [][]string
	for _, plan := range plans {
		for _, change := range plan.Changes {
			rows = append(rows, []string{plan.Name, change.Command, change.String()})
		}
		for _, line := range plan.Cache.Lines() {
			rows = append(rows, []string{plan.Name, plan.Cache.Command, line})
		}
	}
	if !slices.ContainsFunc(plans, func(plan ops.Plan) bool { return len(plan.Changes) > 0 }) {
		if err := c.print("No changes.\n"); err != nil || len(rows) == 0 {
			return err
		}
	}
	return c.UI.ProseTable([]string{"MACHINE", "COMMAND", "CHANGE"}, rows)
}
