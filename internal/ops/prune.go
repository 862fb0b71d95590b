package ops

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"devbox/internal/machine"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// leftover is a machine that no project folder leads to.
type leftover struct {
	folder, name string
	state        provider.State
	// remove checks again that it may, since the question may have been open for a long time.
	remove func(context.Context, Pruning) error
}

// Pruning is the command line of prune.
type Pruning struct {
	Loss
	// Running takes the machines that run too.
	Running bool
}

func removable(now provider.State, running bool) bool {
	return now != provider.Unknown && (now != provider.Running || running)
}

// Prune destroys the machines of projects whose folder is gone, those that runs have kept, and whatever bears this
// installation's stamp on the default hypervisor but has no record. It leaves those that run, unless told not to.
// Dead runs go in any case, and unasked.
func Prune(ctx context.Context, h *workspace.Host, options Pruning) error {
	cleared, err := clearDeadRuns(ctx, h)
	return ui.Join(err, pruneLeftovers(ctx, h, options, cleared || err != nil))
}

func pruneLeftovers(ctx context.Context, h *workspace.Host, options Pruning, foundRuns bool) error {
	leftovers, err := findLeftovers(ctx, h)
	if err != nil {
		return err
	}
	var rows [][]string
	var doomed []leftover
	for _, l := range leftovers {
		fate := "left alone, since it is " + string(l.state)
		if removable(l.state, options.Running) {
			fate = "to be destroyed"
			doomed = append(doomed, l)
		} else if l.state == provider.Running {
			fate += "; --running takes it too"
		}
		rows = append(rows, []string{l.folder, l.name, fate})
	}
	if len(rows) > 0 {
		if err := h.UI.Table([]string{"MISSING FOLDER", "MACHINE", ""}, rows); err != nil {
			return err
		}
	}
	if len(doomed) == 0 {
		if !foundRuns {
			h.UI.Sayf("Nothing to prune.")
		}
		return nil
	}
	if err := options.Confirm("Destroy these machines, with their disks?"); err != nil {
		return err
	}
	var errs []error
	for _, l := range doomed {
		errs = append(errs, l.remove(ctx, options))
	}
	return ui.Join(errs...)
}

func findLeftovers(ctx context.Context, h *workspace.Host) (leftovers []leftover, err error) {
	projects, err := h.Projects()
	if err != nil {
		return nil, err
	}
	var missing []*state.Project
	for _, p := range projects {
		switch {
		case p.Record.Run != nil:
			leftovers = append(leftovers, keptByRun(ctx, p)...)
		case !p.Record.Gone():
		case !p.Record.DriveIsMounted():
			h.UI.Sayf("%s may be on a drive that is not mounted, and keeps its machines. "+
				"To remove them, make that folder with an empty Devfile.hcl, and run `devbox destroy` in it.", p.Record.Dir)
		default:
			missing = append(missing, p.Record)
		}
	}
	moved, err := findMoved(ctx, h, missing)
	if err != nil {
		return nil, err
	}
	for _, p := range projects {
		if dir := moved[p.Record.ID]; dir != "" {
			h.UI.Sayf("%s has moved to %s, and keeps its machines.", p.Record.Dir, dir)
		} else if slices.Contains(missing, p.Record) {
			leftovers = append(leftovers, asLeftovers(ctx, p, p.Record.Dir)...)
		}
	}
	orphaned, err := orphanedCheckpoints(h)
	if err != nil {
		return nil, err
	}
	strays, err := findStrays(ctx, h)
	if err != nil {
		h.UI.Sayf("Machines with no record were not looked for: %v", err)
	}
	return slices.Concat(leftovers, strays, orphaned), ctx.Err()
}

// findMoved maps the id of each of these projects that still has a folder to where that is.
func findMoved(ctx context.Context, h *workspace.Host, missing []*state.Project) (map[string]string, error) {
	defer h.UI.Task("prune").Wait("searching this computer for projects that have moved").End()
	unknown := slices.DeleteFunc(slices.Clone(missing), func(p *state.Project) bool { return p.MovedTo() != "" })
	moved, err := state.SearchFolders(ctx, h.Root, unknown)
	if err != nil {
		return nil, err
	}
	for _, p := range missing {
		moved[p.ID] = cmp.Or(moved[p.ID], p.MovedTo())
	}
	return moved, nil
}

func asLeftovers(ctx context.Context, p *workspace.Project, folder string) (leftovers []leftover) {
	for _, status := range statusesOf(ctx, p, recorded(p, p.Names())) {
		remove := func(ctx context.Context, options Pruning) error { return pruneMachine(ctx, p, status.Name, options) }
		leftovers = append(leftovers, leftover{folder, status.Name, status.State, remove})
	}
	return leftovers
}

// keptByRun returns the machine that a run has kept, once that command has ended.
func keptByRun(ctx context.Context, p *workspace.Project) []leftover {
	if !p.Record.Run.Keep {
		return nil
	}
	release, _ := p.Record.RunLock().Try()
	if release == nil {
		return nil
	}
	release()
	return asLeftovers(ctx, p, "(run --keep)")
}

// clearDeadRuns removes what killed runs have left, and reports whether there was any.
func clearDeadRuns(ctx context.Context, h *workspace.Host) (cleared bool, err error) {
	records, err := h.Home.Projects()
	errs := []error{err}
	for _, record := range records {
		if record.Run != nil {
			dead, err := clearIfDead(ctx, h, record)
			cleared, errs = cleared || dead, append(errs, err)
		}
	}
	return cleared, ui.Join(errs...)
}

func clearIfDead(ctx context.Context, h *workspace.Host, record *state.Project) (dead bool, err error) {
	release, err := record.RunLock().Try()
	if release == nil {
		return false, err
	}
	defer release()
	machines, err := workspace.ReadRecords(record)
	if err != nil || len(machines) == 0 {
		return false, cmp.Or(err, record.Tidy())
	}
	for _, r := range machines {
		if record.Run.Keep && (r == nil || r.Exists()) {
			return false, nil
		}
	}
	p, err := h.Reopen(record)
	if err != nil {
		return true, err
	}
	h.UI.Sayf("Removing the machine of %s, a run that was killed.", record.Name)
	return true, removeRun(ctx, p)
}

func pruneMachine(ctx context.Context, p *workspace.Project, name string, options Pruning) error {
	return changeEach(ctx, p, []string{name}, func(ctx context.Context, m *member) error {
		if current, err := p.Record.Current(); err != nil || current.Run == nil && (!current.Gone() || !current.DriveIsMounted()) {
			return err
		}
		switch existing, err := m.Peek(ctx); {
		case errors.Is(err, machine.ErrNotCreated):
		case err != nil || !removable(existing.State(), options.Running):
			return err
		}
		return destroyer(p, options.Discard)(ctx, m)
	})
}

func findStrays(ctx context.Context, h *workspace.Host) (leftovers []leftover, err error) {
	p, err := h.WithoutDevfile()
	if err != nil {
		return nil, err
	}
	at, err := p.NewPlace(h.Kinds[0].Name)
	if err != nil {
		return nil, err
	}
	strays, err := p.Env().FindStrays(ctx, at, h.UI)
	if err == nil { // an image with no record is of no use to anyone, so it goes unasked
		err = sweepAt(ctx, p, at)
	}
	for _, stray := range strays {
		name := cmp.Or(stray.Name, "disks of "+stray.Stamp.String())
		remove := func(ctx context.Context, options Pruning) error {
			if !removable(stray.State(ctx), options.Running) {
				return nil
			}
			return workspace.WithMachineName(name, stray.Destroy(ctx))
		}
		leftovers = append(leftovers, leftover{"(no record)", name, stray.State(ctx), remove})
	}
	return leftovers, err
}
