package project

import (
	"cmp"
	"context"
	"errors"
	"path"
	"path/filepath"
	"strings"
	"time"

	"devbox/internal/devfile"
	"devbox/internal/folder"
	"devbox/internal/guest"
	"devbox/internal/machine"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// RunOptions are the command line of run.
type RunOptions struct {
	// Here is the folder that devbox was started in.
	Here    string
	Session guest.Session
	// Out holds the paths to bring back.
	Out []string

	// Box, CPUs and Memory beat the Devfile, unless they are zero.
	Box    string
	CPUs   int
	Memory int64

	Keep, NoCache bool
}

// RemovalLimit is how long a run may take to remove its machine.
const RemovalLimit = 2 * time.Minute

// RunBox is Run for a plain machine of options.Box. It reads no Devfile.
func (h *Host) RunBox(ctx context.Context, options RunOptions) error {
	p, err := h.openBox(options.Here, options.Box)
	if err != nil {
		return err
	}
	return p.run(ctx, p.File.Machines[0], state.Run{Keep: options.Keep}, options)
}

// Run runs a command in a throw-away copy of a machine. A status other than zero gives a *guest.ExitError.
// The project can do nothing else afterwards.
func (p *Project) Run(ctx context.Context, selector string, options RunOptions) error {
	if p.Faults != nil {
		return p.Faults
	}
	name, err := p.one(selector)
	if err != nil {
		return err
	}
	if _, err := p.selectDeclared([]string{name}, nil); err != nil {
		return err
	}
	run := state.Run{Origin: p.File.Dir, Keep: options.Keep}
	return p.run(ctx, p.declared(name), run, options)
}

func (p *Project) run(ctx context.Context, m *devfile.Machine, run state.Run, options RunOptions) error {
	if err := p.makeThrowAway(m, options); err != nil {
		return withMachineName(m.Name, err)
	}
	if _, err := p.clearDeadRuns(ctx); err != nil && ctx.Err() == nil {
		p.UI.Task(m.Name).Warnf("an earlier run's machine stays for now: %v", err)
	}
	record, release, err := p.Home.NewRun(p.File.Project, run)
	if err != nil {
		return err
	}
	defer release()
	// From here on, every workflow sees the run's record, and so cannot reach the project's real machines.
	p.record, p.existing = record, map[string]*state.Machine{}
	defer p.endRun(ctx, m.Name)

	if run.Keep {
		if err := state.WriteFile(filepath.Join(record.Dir, devfile.Name), []byte(keptDevfile), 0o600); err != nil {
			return err
		}
	}
	start := time.Now()
	err = p.launch(ctx, []string{m.Name}, UpOptions{NoCache: options.NoCache}, func(b *batch) { b.each(ctx, p.checkNew) })
	if err != nil {
		return p.withRunHint(m.Name, err)
	}
	return p.runCommand(ctx, m, options, start)
}

const keptDevfile = "# This folder leads to a machine that `devbox run --keep` has left. It goes when that is destroyed.\n"

// withRunHint replaces the hint about a machine that has started, which names commands for a project's real one.
func (p *Project) withRunHint(name string, err error) error {
	record, _ := p.slot(name).Record()
	if !record.Exists() {
		return err
	}
	hint := "fix the cause, and run it again. With --keep the machine stays, so that you can look inside."
	if p.record.Run.Keep {
		hint = "`" + p.keptCommand("logs") + "` prints the machine's console."
	}
	return ui.Errorf("%w", err).WithHint("%s", hint)
}

// runCommand runs the user's command in the machine, which is ready, and brings its results back.
func (p *Project) runCommand(ctx context.Context, m *devfile.Machine, options RunOptions, start time.Time) error {
	slot, session := p.slot(m.Name), options.Session
	session.Workdir, session.Terminal = workdirFor(m, options.Here), p.UI.Interactive() && p.UI.OutIsTerminal()
	outcome := slot.SSH(ctx, session, p.UI, func() {})
	_, exited := outcome.(*guest.ExitError) //nolint:errorlint // Only the status of the user's own command comes bare.
	if outcome != nil && !exited || ctx.Err() != nil {
		return withMachineName(m.Name, cmp.Or(ctx.Err(), outcome))
	}
	if len(options.Out) == 0 {
		return outcome
	}
	err := withMachineName(m.Name, p.inRunning(ctx, slot, func(r *machine.Running) error {
		var errs []error
		for _, out := range options.Out {
			collection := collectionOf(out, session.Workdir, options.Here)
			collection.Since = start
			errs = append(errs, r.Collect(ctx, collection))
		}
		return ui.Join(errs...)
	}))
	if err != nil && exited && ctx.Err() == nil {
		p.UI.Report(err) // the command's own failure is the likely cause, and decides the status
		return outcome
	}
	return cmp.Or(err, outcome)
}

// CheckOut refuses a path that --out cannot bring back, before anything boots.
func CheckOut(out string) error {
	if !path.IsAbs(out) && !filepath.IsLocal(out) || path.Clean(out) == "/" {
		return ui.Errorf("--out %q is not inside the folder that the command runs in", out).
			WithHint("name a file or folder there, or give its absolute path in the guest.")
	}
	return folder.CheckCollectable(out)
}

// collectionOf gives a path under workdir the same place under here. Any other comes back under its last name.
func collectionOf(out, workdir, here string) folder.Collection {
	source := path.Clean(out)
	if !path.IsAbs(source) {
		return folder.Collection{Guest: path.Join(workdir, source), Root: here, Name: source}
	}
	name, inside := strings.CutPrefix(source+"/", workdir+"/")
	if !inside {
		name = path.Base(source)
	}
	return folder.Collection{Guest: source, Root: here, Name: path.Clean(name)}
}

// endRun removes the machine, also after a signal, or says how to reach one that is kept.
func (p *Project) endRun(ctx context.Context, name string) {
	task := p.UI.Task(name)
	if record, _ := p.slot(name).Record(); p.record.Run.Keep && record.Exists() {
		task.Sayf("kept; to log in:  %s", p.keptCommand("ssh"))
		task.Sayf("to remove it:     %s", p.keptCommand("destroy -f"))
		return
	}
	slow := errors.New("the hypervisor does not answer")
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), RemovalLimit, slow)
	defer cancel()
	if err := p.removeRun(ctx); err != nil {
		task.Warnf("the machine could not be removed: %v; the next `devbox run` or `devbox prune` tries again", err)
	}
}

func (p *Project) keptCommand(command string) string {
	return "devbox -C " + guest.Quote(p.record.Dir) + " " + command
}

// removeRun destroys a run's machine, if it has one, and its record. The caller holds its RunLock.
func (p *Project) removeRun(ctx context.Context) error {
	names, err := p.record.MachineNames()
	if err != nil || len(names) == 0 {
		return cmp.Or(err, p.record.Tidy())
	}
	return p.change(ctx, names, func(b *batch) error { return b.each(ctx, p.destroyer(true)).result(ctx) })
}
