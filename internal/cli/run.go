package cli

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"devbox/internal/devfile"
	"devbox/internal/egress"
	"devbox/internal/guest"
	"devbox/internal/ops"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

const runName = "run"

func (c *command) runCommand() *cli.Command {
	return c.define(spec{
		name: runName, arguments: "[MACHINE] [-- ARGV...]", most: 1, passes: true, summary: "run a command in a throw-away machine",
		example: "devbox run --box debian/13 -- make test\ndevbox run web --out dist -c './configure && make dist'\n" +
			"devbox run --box ubuntu/24.04 -- bash",
		flags: []cli.Flag{
			&cli.StringFlag{Name: "command", Aliases: []string{"c"}, Usage: "run `TEXT` in the guest's shell"},
			&cli.StringFlag{Name: "box", Usage: "use `BOX`; with no MACHINE, read no Devfile"},
			&cli.StringSliceFlag{Name: "out", Usage: "bring `PATH` back, also after a failure", KeepSpace: true},
			envFlag(),
			&cli.StringFlag{Name: "cpus", Usage: "give the machine `N` CPUs"},
			&cli.StringFlag{Name: "memory", Usage: "give the machine `SIZE` of memory, such as 4GiB"},
			&cli.StringSliceFlag{Name: "allow", Usage: "let the guest reach only each `ENTRY`, such as github.com"},
			switchFlag("offline", "", "let the guest reach nothing"),
			&cli.StringFlag{Name: "timeout", Usage: "end the command after `DURATION`, with status 124"},
			switchFlag("keep", "", "leave the machine running afterwards"),
			switchFlag("no-cache", "", "run every provisioner, and restore no checkpoint"),
		},
		run: c.throwAway,
	})
}

// TimeToTidy is how long a command line may go on after a signal, to remove what it has made. Only a run and a push need to.
func (p Program) TimeToTidy(arguments []string) time.Duration {
	if line, _ := parse((&command{Program: p}).app(), arguments); slices.Equal(line.path, []string{runName}) || slices.Equal(line.path, []string{"cache", "push"}) {
		return ops.RemovalLimit
	}
	return 0
}

// notRun is a failure of devbox in a run, as opposed to one of the user's command.
type notRun struct{ error }

func (c *command) throwAway(ctx *cli.Context) error {
	options, err := c.runOptions(ctx)
	if err != nil {
		return usage(err)
	}
	if options.Box != "" && ctx.NArg() == 0 {
		err = c.onHost(func(ctx *cli.Context, host *workspace.Host) error { return ops.RunBox(ctx.Context, host, options) })(ctx)
	} else {
		err = c.runInProject(ctx, options)
	}
	if _, passed := err.(*guest.ExitError); passed || err == nil { //nolint:errorlint // As in exit.
		return err
	}
	return notRun{err}
}

func (c *command) runInProject(ctx *cli.Context, options ops.RunOptions) error {
	_, err := devfile.Find(options.Here)
	if fault, missing := errors.AsType[*devfile.Fault](err); missing && ctx.NArg() == 0 {
		fault.Hint = "name a box, as in --box debian/13, or write a Devfile with `devbox init`."
		return fault
	}
	p, err := c.project(ctx)
	if err != nil {
		return err
	}
	return ops.Run(ctx.Context, p, ctx.Args().First(), options)
}

func (c *command) runOptions(ctx *cli.Context) (options ops.RunOptions, err error) {
	options = ops.RunOptions{
		Box: strings.TrimSpace(ctx.String("box")), Out: ctx.StringSlice("out"), Keep: ctx.Bool("keep"), NoCache: ctx.Bool("no-cache"),
	}
	if options.Session, err = c.session(ctx); err != nil {
		return options, err
	}
	if options.Session.Command == "" {
		return options, ui.Errorf("there is no command to run").WithHint("put it after --, as in `-- make test`; `-- bash` opens a shell.")
	}
	if ctx.IsSet("box") && options.Box == "" {
		return options, ui.Errorf("--box is empty").WithHint("`devbox box search` lists the catalog.")
	}
	for _, out := range options.Out {
		if err := ops.CheckOut(out); err != nil {
			return options, err
		}
	}
	if options.CPUs, options.Memory, err = hardware(ctx); err != nil {
		return options, err
	}
	if options.Allow, options.Offline, err = fence(ctx); err != nil {
		return options, err
	}
	if options.Timeout, err = timeout(ctx); err != nil {
		return options, err
	}
	options.Here, err = workDir(ctx)
	return options, err
}

func fence(ctx *cli.Context) (allow []string, offline bool, err error) {
	written := ctx.StringSlice("allow")
	switch offline = ctx.Bool("offline"); {
	case offline && len(written) > 0:
		return nil, false, ui.Errorf("give either --offline or --allow")
	case len(written) > egress.MostEntries:
		return nil, false, ui.Errorf("--allow is given more than the limit of %d times", egress.MostEntries)
	}
	for _, text := range written {
		if strings.Contains(text, ",") {
			return nil, false, ui.Errorf("--allow takes one entry").WithHint("repeat it, as in --allow github.com --allow example.org.")
		}
		entry, err := egress.Normalize(text)
		if err != nil {
			return nil, false, ui.Errorf("--allow: %w", err)
		}
		allow = append(allow, entry)
	}
	return allow, offline, nil
}

// timeout returns zero if the flag is not given. A bare number is seconds, as for timeout(1).
func timeout(ctx *cli.Context) (time.Duration, error) {
	if !ctx.IsSet("timeout") {
		return 0, nil
	}
	text := strings.TrimSpace(ctx.String("timeout"))
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	limit, err := time.ParseDuration(text)
	if err != nil || limit <= 0 {
		return 0, ui.Errorf("--timeout must be a time above zero").WithHint("write one such as 90s, 10m or 1h30m.")
	}
	return limit, nil
}

func envFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "env", Usage: "set `NAME[=VALUE]`; with no value, pass yours on", KeepSpace: true}
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// variables gives a bare name this process's value. As in Docker, one that is not set here stays unset.
func variables(flags []string) (pairs []string, err error) {
	for _, flag := range flags {
		name, value, given := strings.Cut(flag, "=")
		if !variableName.MatchString(name) {
			return nil, ui.Errorf("--env: %q is not the name of a variable", name).WithHint("use letters, digits and _, and no digit first.")
		}
		if !given {
			value, given = os.LookupEnv(name)
		}
		if given {
			pairs = append(pairs, name+"="+value)
		}
	}
	return pairs, nil
}

// hardware returns zero for a flag that is not given.
func hardware(ctx *cli.Context) (cpus int, memory int64, err error) {
	if ctx.IsSet("cpus") {
		if cpus, err = strconv.Atoi(ctx.String("cpus")); err != nil || cpus < 1 || cpus > devfile.MaxCPUs {
			return 0, 0, ui.Errorf("--cpus must be a number from 1 to %d", devfile.MaxCPUs)
		}
	}
	if ctx.IsSet("memory") {
		if memory, err = devfile.ParseSize(ctx.String("memory"), devfile.MiB); err != nil || memory < devfile.MinMemory {
			return 0, 0, ui.Errorf("--memory must be a size of %s or more", ui.Bytes(devfile.MinMemory)).
				WithHint(`write one such as 512MiB or 2GiB; a bare number is MiB.`)
		}
	}
	return cpus, memory, nil
}

// session is the command that -c or the words after -- give.
func (c *command) session(ctx *cli.Context) (guest.Session, error) {
	text := ctx.String("command")
	switch {
	case ctx.IsSet("command") && len(c.rest) > 0:
		return guest.Session{}, ui.Errorf("give either -c or a command after --")
	case ctx.IsSet("command") && text == "":
		text = ":"
	case len(c.rest) > 0:
		text = guest.Words(c.rest...)
	}
	env, err := variables(ctx.StringSlice("env"))
	return guest.Session{Command: text, Argv: c.rest, Env: env}, err
}
