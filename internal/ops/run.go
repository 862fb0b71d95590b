package ops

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
	"devbox/internal/workspace"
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

	// Allow adds entries to the machine's fence, and gives it one if it has none. Offline replaces it with one that allows nothing.
	Allow   []string
	Offline bool
	// Timeout, unless it is zero, bounds the command.
	Timeout time.Duration

	Keep, NoCache bool
}

// RemovalLimit is how long a run may take to remove its machine.
const RemovalLimit = 2 * time.Minute

// RunBox is Run for a plain machine of options.Box. It reads no Devfile.
func RunBox(ctx context.Context, h *workspace.Host, options RunOptions) error {
	p, err := openBox(h, options.Here, options.Box)
	if err != nil {
		return err
	}
	return runIn(ctx, p, p.File.Machines[0], state.Run{Keep: options.Keep}, options)
}

// Run runs a command in a throw-away copy of a machine. A status other than zero gives a *guest.ExitError.
// It changes the Devfile as it was read, which is of no other use afterwards.
func Run(ctx context.Context, p *workspace.Project, selector string, options RunOptions) error {
	if p.Faults != nil {
		return p.Faults
	}
	name, err := p.SelectOne(selector)
	if err != nil {
		return err
	}
	if _, err := p.SelectDeclared([]string{name}, nil); err != nil {
		return err
	}
	run := state.Run{Origin: p.File.Dir, Keep: options.Keep}
	return runIn(ctx, p, p.Declared(name), run, options)
}

func runIn(ctx context.Context, p *workspace.Project, m *devfile.Machine, run state.Run, options RunOptions) error {
	if err := makeThrowAway(p, m, options); err != nil {
		return workspace.WithMachineName(m.Name, err)
	}
	if _, err := clearDeadRuns(ctx, p.Host); err != nil && ctx.Err() == nil {
		p.UI.Task(m.Name).Warnf("an earlier run's machine stays for now: %v", err)
	}
	record, release, err := p.Home.NewRun(p.File.Project, run)
	if err != nil {
		return err
	}
	defer release()
	// From here on, every workflow sees the run's record, and so cannot reach the project's real machines.
	p = p.WithRecord(record, map[string]*state.Machine{})
	defer endRun(ctx, p, m.Name)

	if run.Keep {
		if err := state.WriteFile(filepath.Join(record.Dir, devfile.Name), []byte(keptDevfile), 0o600); err != nil {
			return err
		}
	}
	start := time.Now()
	folders, late := m.Folders, canWaitForSteps(p, m)
	if late {
		m.Folders = nil
	}
	err = launch(ctx, p, []string{m.Name}, UpOptions{NoCache: options.NoCache}, func(b *batch) { b.each(ctx, checkNew) })
	if m.Folders = folders; err == nil && late {
		err = workspace.WithMachineName(m.Name, inRunning(ctx, p, p.Slot(m.Name), func(r *machine.Running) error {
			_, err := r.SyncFolders(ctx, true)
			return err
		}))
	}
	if err != nil {
		return withRunHint(p, m.Name, err)
	}
	return runCommand(ctx, p, m, options, start)
}

const keptDevfile = "# This folder leads to a machine that `devbox run --keep` has left. It goes when that is destroyed.\n"

// withRunHint replaces the hint about a machine that has started, which names commands for a project's real one.
func withRunHint(p *workspace.Project, name string, err error) error {
	record, _ := p.Slot(name).Record()
	if !record.Exists() {
		return err
	}
	hint := "fix the cause, and run it again. With --keep the machine stays, so that you can look inside."
	if p.Record.Run.Keep {
		hint = "`" + keptCommand(p, "logs") + "` prints the machine's console."
	}
	return ui.Errorf("%w", err).WithHint("%s", hint)
}

// runCommand runs the user's command in the machine, which is ready, and brings its results back.
func runCommand(ctx context.Context, p *workspace.Project, m *devfile.Machine, options RunOptions, start time.Time) error {
	slot, session := p.Slot(m.Name), options.Session
	session.Workdir, session.Terminal = workdirFor(m, options.Here), p.UI.Interactive() && p.UI.OutIsTerminal()
	session.Shell = m.SSH.Shell
	began := time.Now()
	outcome := runWithin(ctx, slot, options.Timeout, func(ctx context.Context) error { return machine.SSH(ctx, slot, session, p.UI, func() {}) })
	_, exited := outcome.(*guest.ExitError) //nolint:errorlint // Only the status of the user's own command comes bare.
	if outcome != nil && !exited || ctx.Err() != nil {
		return workspace.WithMachineName(m.Name, cmp.Or(ctx.Err(), outcome))
	}
	if exited {
		slot.TellRefusals(ctx, began)
	}
	if len(options.Out) == 0 {
		return outcome
	}
	err := workspace.WithMachineName(m.Name, inRunning(ctx, p, slot, func(r *machine.Running) error {
		var errs []error
		for _, out := range options.Out {
			collection := collectionOf(out, session.Workdir, options.Here)
			collection.Since = start
			errs = append(errs, machine.Collect(ctx, r, collection))
		}
		return ui.Join(errs...)
	}))
	if err != nil && exited && ctx.Err() == nil {
		p.UI.Report(err) // the command's own failure is the likely cause, and decides the status
		return outcome
	}
	return cmp.Or(err, outcome)
}

// timedOut is the status that timeout(1) has for it.
const timedOut = 124

func runWithin(ctx context.Context, slot machine.Slot, limit time.Duration, command func(context.Context) error) error {
	if limit == 0 {
		return command(ctx)
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := command(limited)
	if err == nil || limited.Err() == nil || ctx.Err() != nil {
		return err
	}
	slot.Task.Warnf("the command has not ended within %s", limit)
	return &guest.ExitError{Status: timedOut}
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
func endRun(ctx context.Context, p *workspace.Project, name string) {
	task := p.UI.Task(name)
	if record, _ := p.Slot(name).Record(); p.Record.Run.Keep && record.Exists() {
		task.Sayf("kept; to log in:  %s", keptCommand(p, "ssh"))
		task.Sayf("to remove it:     %s", keptCommand(p, "destroy -f"))
		return
	}
	slow := errors.New("the hypervisor does not answer")
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), RemovalLimit, slow)
	defer cancel()
	if err := removeRun(ctx, p); err != nil {
		task.Warnf("the machine could not be removed: %v; the next `devbox run` or `devbox prune` tries again", err)
	}
}

func keptCommand(p *workspace.Project, command string) string {
	return "devbox -C " + guest.Quote(p.Record.Dir) + " " + command
}

// removeRun destroys a run's machine, if it has one, and its record. The caller holds its RunLock.
func removeRun(ctx context.Context, p *workspace.Project) error {
	names, err := p.Record.MachineNames()
	if err != nil || len(names) == 0 {
		return cmp.Or(err, p.Record.Tidy())
	}
	return change(ctx, p, names, func(b *batch) error { return b.each(ctx, destroyer(p, true)).result(ctx) })
}
