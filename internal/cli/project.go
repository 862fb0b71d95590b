package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/urfave/cli/v2"
	"github.com/zclconf/go-cty/cty"

	"devbox/internal/devfile"
	"devbox/internal/ops"
	"devbox/internal/provider"
	"devbox/internal/ui"
	"devbox/internal/workspace"
	"devbox/templates"
)

func (c *command) projectCommands() []*cli.Command {
	return []*cli.Command{
		c.define(spec{name: "init", arguments: "[BOX]", most: 1, summary: "write a starter Devfile.hcl", example: "devbox init ubuntu/24.04", run: c.onHost(c.initProject)}),
		c.importCommand(),
		c.define(spec{
			name: "validate", summary: "check the Devfile", example: "devbox validate --var workers=3",
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				if _, _, err := ops.BoxRefs(p); err != nil { // which also reads the lock file
					return err
				}
				if err := ops.CheckMounts(ctx.Context, p, p.Names(), false); err != nil {
					return err
				}
				_, err := fmt.Fprintf(c.UI.Out, "The Devfile is valid: %s.\n", count(len(p.File.Machines), "machine"))
				return err
			}),
		}),
		c.define(spec{
			name: "doctor", arguments: "[BOX]", most: 1, summary: "check this computer, and print the fixes",
			example: "devbox doctor\ndevbox doctor --boot ubuntu/24.04",
			flags:   []cli.Flag{jsonFlag(), switchFlag("boot", "", "take a real box through a machine's whole life")}, run: c.onHost(c.doctor),
		}),
		c.define(spec{
			name: "prune", summary: "remove machines whose project folder is gone", example: "devbox prune\ndevbox prune --running -f",
			flags: []cli.Flag{dontAsk(), discardFlag(), switchFlag("running", "", "also remove those that are running")},
			run: c.onHost(func(ctx *cli.Context, host *workspace.Host) error {
				return ops.Prune(ctx.Context, host, ops.Pruning{Loss: c.loss(ctx), Running: ctx.Bool("running")})
			}),
		}),
		c.define(spec{
			name: "version", summary: "print the version", example: "devbox version",
			run: func(*cli.Context) error {
				_, err := fmt.Fprintf(c.UI.Out, "devbox %s (%s, %s/%s)\n", c.Version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
				return err
			},
		}),
	}
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func (c *command) initProject(ctx *cli.Context, host *workspace.Host) error {
	ref, err := boxRef(ctx, ctx.Args().First(), runtime.GOARCH)
	if err != nil {
		return err
	}
	starter, _ := hclwrite.ParseConfig([]byte(templates.Starter), devfile.Name, hcl.InitialPos) // a test validates it
	if ref.Source != "" {
		if err := host.Boxes.Check(ref); err != nil {
			return usage(err)
		}
		starter.Body().Blocks()[0].Body().SetAttributeValue("box", cty.StringVal(ref.Source))
	}
	if err := createFile(filepath.Join(ref.Dir, devfile.Name), starter.Bytes()); err != nil {
		return err
	}
	c.UI.Sayf("Wrote %s. Next: devbox up", devfile.Name)
	if devfile.VagrantfileIn(ref.Dir) != "" {
		c.UI.Sayf("There is a Vagrantfile here. To start from that instead, remove %s and run `devbox import`.", devfile.Name)
	}
	return nil
}

// trialBox is what `doctor --boot` tries unless it is told another.
const trialBox = "debian/13"

func (c *command) examine(ctx *cli.Context, host *workspace.Host) ([]provider.Finding, error) {
	if !ctx.Bool("boot") {
		if ctx.Args().Present() {
			return nil, usage(ui.Errorf("doctor takes a box only with --boot"))
		}
		here, _ := c.project(ctx) // outside a project there is none
		return ops.Doctor(ctx.Context, host, here)
	}
	ref, err := boxRef(ctx, cmp.Or(ctx.Args().First(), trialBox), runtime.GOARCH)
	if err != nil {
		return nil, err
	}
	findings, err := ops.TryBox(ctx.Context, host, ref)
	return append([]provider.Finding{{Check: "devbox", Severity: provider.OK, Detail: c.Version}}, findings...), err
}

func (c *command) doctor(ctx *cli.Context, host *workspace.Host) error {
	findings, err := c.examine(ctx, host)
	if err != nil {
		return err
	}
	if ctx.Bool("json") {
		err = printJSON(c.UI, "checks", findings)
	} else {
		var rows [][]string
		for _, f := range findings {
			if rows = append(rows, []string{f.Check, string(f.Severity), ui.Printable(f.Detail)}); f.Fix != "" {
				rows = append(rows, []string{"", "fix", f.Fix})
			}
		}
		err = c.UI.ProseTable([]string{"CHECK", "RESULT", ""}, rows)
	}
	if failed := len(slices.DeleteFunc(findings, func(f provider.Finding) bool { return f.Severity != provider.Failure })); failed > 0 {
		return errors.New(count(failed, "check") + " failed")
	}
	return err
}
