// Package cli parses the command line, calls a workflow and prints its result.
package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/machine"
	"devbox/internal/ops"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// Program is what the binary is made of.
type Program struct {
	Version   string
	FindHome  func() (state.Home, error)
	Providers []provider.Kind // the first is the default
	Guests    guest.Transport
	UI        *ui.UI
	// Path is the program's own, by which it starts machines' companions.
	Path string
	// Root, if set, is the only folder that is searched for projects.
	Root string
}

// The exit statuses.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitChanges     = 3
	ExitInterrupted = 130
	exitUnreachable = 255
)

// Run runs one command line, without the program's name, and returns the exit status.
func (p Program) Run(ctx context.Context, arguments []string) int {
	c := &command{Program: p}
	err := c.run(ctx, arguments)
	if c.opened != nil {
		c.opened.Close()
	}
	return p.exit(ctx, err)
}

// exit is the one place where errors become statuses.
func (p Program) exit(ctx context.Context, err error) int {
	if err == nil {
		return 0
	}
	if ctx.Err() != nil {
		p.UI.Sayf("Interrupted. It is safe to run the command again.")
		return ExitInterrupted
	}
	if passed, ok := err.(*guest.ExitError); ok { //nolint:errorlint // Only the status of the user's own command comes bare.
		return passed.Status
	}
	if errors.Is(err, errChanges) {
		return exitChanges
	}
	if failed, ok := errors.AsType[notRun](err); ok {
		p.UI.Report(failed.error)
		return exitUnreachable
	}
	p.UI.Report(err)
	_, usage := errors.AsType[workspace.UsageError](err)
	_, fault := errors.AsType[*devfile.Fault](err)
	_, unreachable := errors.AsType[machine.UnreachableError](err)
	switch {
	case usage || fault:
		return exitUsage
	case unreachable:
		return exitUnreachable
	}
	return exitFailed
}

func usage(err error) error { return workspace.UsageError{Err: err} }

// command is one run of the program. What it needs is opened on first use, so that help needs nothing.
type command struct {
	Program
	rest   []string // what follows "--"
	opened *workspace.Host
}

func (c *command) app() *cli.App {
	app := &cli.App{
		Name: "devbox", HelpName: "devbox", Usage: "real virtual machines from one file in your project",
		UsageText: "devbox COMMAND [FLAGS] [MACHINE...]",
		Description: "Write a Devfile.hcl with `devbox init`, then run `devbox up` and `devbox ssh`.\n" +
			selectorNote + " None means all.\n`devbox COMMAND --help` shows a command's flags, and examples.",
		Reader: c.UI.In, Writer: c.UI.Out, ErrWriter: c.UI.Err,
		HideHelp: true, HideVersion: true, DisableSliceFlagSeparator: true,
		ExitErrHandler: func(*cli.Context, error) {},
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "C", Usage: "run as if started in `DIR`"},
			&cli.StringSliceFlag{Name: "var", Usage: "set a Devfile variable, as `NAME=VALUE`", KeepSpace: true},
			switchFlag("debug", "", "show each step, with its time"),
		},
		Before: func(ctx *cli.Context) error {
			if ctx.Bool("debug") {
				c.UI.EnableDebug()
			}
			return nil
		},
		OnUsageError: usageError,
	}
	for _, family := range []struct {
		title    string
		commands []*cli.Command
	}{
		{"Everyday", append(c.lifecycleCommands(), c.runCommand())}, {"Guest", c.guestCommands()},
		{"Information", append(c.informationCommands(), c.egressCommands()...)},
		{"Snapshots and boxes", slices.Concat(c.snapshotCommands(), c.boxCommands(), []*cli.Command{c.cacheCommand()})},
		{"Set-up", append(c.projectCommands(), c.shellCommands()...)},
	} {
		for _, sub := range family.commands {
			sub.Category = family.title
			app.Commands = append(app.Commands, sub)
		}
	}
	return app
}

func usageError(ctx *cli.Context, err error, _ bool) error {
	return usage(ui.Errorf("%w", err).WithHint("`%s --help` shows the flags.", ctx.Command.HelpName))
}

// spec describes a command.
type spec struct {
	name, arguments, summary, example string
	least, most                       int // how many arguments; most below zero is any number
	flags                             []cli.Flag
	passes                            bool // it takes words after "--"
	run                               cli.ActionFunc
}

const machines = "[MACHINE...]"

func (c *command) define(s spec) *cli.Command {
	return &cli.Command{
		Name: s.name, ArgsUsage: s.arguments, Usage: s.summary, Flags: s.flags, Args: s.arguments != "",
		Description: s.example, HideHelp: true, OnUsageError: usageError,
		Action: func(ctx *cli.Context) error {
			if n := ctx.NArg(); n < s.least || s.most >= 0 && n > s.most || len(c.rest) > 0 && !s.passes {
				return usage(ui.Errorf("usage: %s", strings.TrimSpace(ctx.Command.HelpName+" "+s.arguments)).WithHint("for example, %s", strings.Split(s.example, "\n")[0]))
			}
			return s.run(ctx)
		},
	}
}

// group is a command that has only subcommands.
func group(name, summary string, subcommands ...*cli.Command) *cli.Command {
	var examples []string
	for _, sub := range subcommands {
		examples = append(examples, topic{Command: sub}.examples()[0])
	}
	return &cli.Command{Name: name, Usage: summary, Description: strings.Join(examples, "\n"), Subcommands: subcommands, HideHelp: true}
}

func switchFlag(name, short, help string) cli.Flag {
	flag := &cli.BoolFlag{Name: name, Usage: help}
	if short != "" {
		flag.Aliases = []string{short}
	}
	return flag
}

func jsonFlag() cli.Flag { return switchFlag("json", "", "print JSON") }

func (c *command) host() (*workspace.Host, error) {
	if c.opened == nil {
		home, err := c.FindHome()
		if err != nil {
			return nil, err
		}
		c.opened = workspace.NewHost(home, c.UI, c.Providers, c.Guests)
		c.opened.Root = cmp.Or(c.Root, c.opened.Root)
		c.opened.Program = c.Path
	}
	return c.opened, nil
}

// workDir is the folder that the command runs in, with links resolved so that one project has one path.
func workDir(ctx *cli.Context) (string, error) {
	dir, err := filepath.Abs(ctx.String("C"))
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if info, statErr := os.Stat(dir); err != nil || statErr != nil || !info.IsDir() {
		return "", usage(ui.Errorf("there is no folder %q to run in", ctx.String("C")))
	}
	return dir, nil
}

// localPath is a path from the command line, which -C applies to. It is not cleaned: a trailing slash has a meaning.
func localPath(ctx *cli.Context, path string) string {
	if dir := ctx.String("C"); dir != "" && path != "" && !filepath.IsAbs(path) {
		return dir + "/" + path
	}
	return path
}

func (c *command) project(ctx *cli.Context) (*workspace.Project, error) {
	dir, err := workDir(ctx)
	if err != nil {
		return nil, err
	}
	return c.projectAbove(ctx, dir)
}

// projectAbove opens the project that a folder is in.
func (c *command) projectAbove(ctx *cli.Context, dir string) (*workspace.Project, error) {
	options := workspace.OpenOptions{Vars: map[string]string{}, Provider: ctx.String("provider")}
	for _, pair := range ctx.StringSlice("var") {
		name, value, found := strings.Cut(pair, "=")
		if !found {
			return nil, usage(ui.Errorf("--var takes NAME=VALUE"))
		}
		options.Vars[name] = value
	}
	dir, err := devfile.Find(dir)
	if err != nil {
		return nil, err
	}
	host, err := c.host()
	if err != nil {
		return nil, err
	}
	return host.Open(dir, options)
}

// inProject is an action that needs the project.
func (c *command) inProject(run func(*cli.Context, *workspace.Project) error) cli.ActionFunc {
	return func(ctx *cli.Context) error {
		p, err := c.project(ctx)
		if err != nil {
			return err
		}
		return run(ctx, p)
	}
}

// onHost is an action that works from any folder.
func (c *command) onHost(run func(*cli.Context, *workspace.Host) error) cli.ActionFunc {
	return func(ctx *cli.Context) error {
		host, err := c.host()
		if err != nil {
			return err
		}
		return run(ctx, host)
	}
}

// confirm asks, unless -f is given.
func (c *command) confirm(ctx *cli.Context) ops.Confirm {
	return func(question string) error {
		if ctx.Bool("force") {
			return nil
		}
		yes, err := c.UI.Confirm(ctx.Context, question)
		switch {
		case errors.Is(err, ui.ErrNoTerminal):
			return usage(ui.Errorf("%s asks first, and %w", ctx.Command.HelpName, err).WithHint("pass -f to go ahead."))
		case err == nil && !yes:
			return errors.New("nothing was changed")
		}
		return err
	}
}

func discardFlag() cli.Flag {
	return switchFlag("discard", "", "go on even if a guest's unsynced files cannot be saved")
}

func (c *command) loss(ctx *cli.Context) ops.Loss {
	return ops.Loss{Confirm: c.confirm(ctx), Discard: ctx.Bool("discard"), Accept: ctx.Bool(ops.AcceptFlag)}
}

func (c *command) print(text string) error {
	_, err := io.WriteString(c.UI.Out, text)
	return err
}

// printJSON prints a list as the only field of an object, so that others can join it later.
func printJSON[T any](u *ui.UI, field string, list []T) error {
	encoder := json.NewEncoder(u.Out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(map[string][]T{field: append([]T{}, list...)})
}
