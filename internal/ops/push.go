package ops

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"devbox/internal/build"
	"devbox/internal/checkpoint"
	"devbox/internal/devfile"
	"devbox/internal/folder"
	"devbox/internal/state"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// Push provisions throw-away copies of machines from the files that git tracks, and publishes their warm images and
// checkpoints. It stops before any step that could put something private in them. With noCache it replaces what is there.
func Push(ctx context.Context, project *workspace.Project, selectors []string, noCache bool) error {
	names, err := project.SelectDeclared(selectors, func(m *devfile.Machine) bool { return m.Autostart })
	if err != nil {
		return err
	}
	if project.Shared == nil {
		return workspace.UsageError{Err: ui.Errorf("the project has no shared cache").
			WithHint(`add shared_cache { url = "oci://HOST/NAME" } to the Devfile, or set %s.`, devfile.SharedCacheVariable)}
	}
	if names = project.WithDependencies(names); len(names) == 0 {
		project.UI.Sayf("No machine is selected. `devbox status` lists them.")
		return nil
	}
	task := project.UI.Task("cache")
	if _, err := clearDeadRuns(ctx, project.Host); err != nil && ctx.Err() == nil {
		task.Warnf("an earlier run's machine stays for now: %v", err)
	}
	record, release, err := project.Home.NewRun(project.File.Project, state.Run{Origin: project.File.Dir, Push: true})
	if err != nil {
		return err
	}
	defer release()
	p := project.WithRecord(record, map[string]*state.Machine{})
	defer func() { endRun(ctx, p, "cache") }()
	mirrored, err := openMirror(ctx, project, record)
	if err != nil {
		return err
	}
	p = mirrored
	for _, name := range names {
		if err := checkShareable(p, p.Declared(name)); err != nil {
			return workspace.WithMachineName(name, err)
		}
	}
	if err := p.Shared.CheckWritable(ctx); err != nil {
		return ui.Errorf("the shared cache: %w", err)
	}
	var built *batch
	failure := launch(ctx, p, names, UpOptions{NoCache: noCache}, func(b *batch) {
		built = b.each(ctx, addressChecker(nil)).each(ctx, checkNew)
	})
	if built == nil || ctx.Err() != nil {
		return failure
	}
	// What was saved before a step failed is as good as any.
	if err := publish(ctx, built, noCache); err != nil {
		return ui.Join(failure, ui.Errorf("the shared cache: %w", err))
	}
	if failure != nil {
		return ui.Errorf("%w", failure).WithHint("fix the cause, and push again. The copies had only the files that git tracks.")
	}
	task.Finish("pushed "+ui.Bytes(p.Shared.Sent()), "")
	return nil
}

// openMirror reads the project again in a copy of the files that git tracks, which goes with the run's record.
func openMirror(ctx context.Context, project *workspace.Project, record *state.Project) (*workspace.Project, error) {
	dir, err := filepath.EvalSymlinks(record.Dir)
	if err != nil {
		return nil, err
	}
	options := project.Options
	options.Mirror = filepath.Join(dir, "files")
	if err := folder.CopyTracked(ctx, project.File.Dir, options.Mirror); err != nil {
		return nil, err
	}
	if _, err := os.Stat(filepath.Join(options.Mirror+project.File.Dir, devfile.Name)); err != nil {
		return nil, ui.Errorf("git does not track %s", devfile.Name).WithHint("run `git add` on it, and on the files that its steps use.")
	}
	p, err := project.OpenAs(options.Mirror+project.File.Dir, record, options)
	if err != nil {
		return nil, err
	}
	if p.Faults != nil {
		project.UI.Sayf("A push reads only the files that git tracks, and takes all other values for sensitive.")
		return nil, p.Faults
	}
	// These may be set in a file of this user's own.
	p.Configs, p.Shared = project.Configs, project.Shared
	p.File.Exports = nil
	for _, m := range p.File.Machines {
		m.Cache = m.Cache || !m.CacheSet
		for i := range m.Ports {
			m.Ports[i].Host = 0
		}
		for i, f := range m.Folders {
			if m.Folders[i].Host, err = mirrorFolder(p.File, f.Host); err != nil {
				return nil, err
			}
		}
	}
	return p, nil
}

// mirrorFolder returns the folder in the mirror that stands for one. It is empty if git tracks nothing there.
func mirrorFolder(file *devfile.File, host string) (string, error) {
	if target, err := filepath.EvalSymlinks(host); err == nil {
		host = target
	}
	if file.IsPrivate(host) {
		host = file.Mirror() + host
	}
	if err := os.MkdirAll(host, 0o777); err != nil || !file.IsPrivate(host) {
		return host, err
	}
	return "", ui.Errorf("a folder's host leads out of the files that git tracks").WithHint("name that folder without a symlink.")
}

// checkShareable refuses a machine whose first boot would already hold something private.
func checkShareable(p *workspace.Project, m *devfile.Machine) error {
	switch {
	case !p.Choices[m.Name].Kind.Can.ShareImages:
		return ui.Errorf("the %s provider keeps no checkpoints", p.Choices[m.Name].Kind.Name).WithHint("name the machines to push.")
	case !m.SSH.InsertKey:
		return m.SSH.Block.Faultf("insert_key", "a machine that keeps your key cannot be pushed").WithHint("remove insert_key.")
	case m.Block.IsSensitive("cloud_init"):
		return m.Block.Faultf("cloud_init", "cloud_init holds a sensitive value, or one that is in no file that git tracks").
			WithHint("give that value to a last step instead. A push stops before it.")
	case m.SSH.Block.IsSensitive("password"):
		return m.SSH.Block.Faultf("password", "a machine with a sensitive password cannot be pushed").WithHint("give its box a key instead.")
	}
	return nil
}

// endsPush reports whether a push stops before a step, since no checkpoint would follow, and says why.
func (q sequence) endsPush(s step) bool {
	if !q.p.Record.IsPush() || !slices.ContainsFunc(q.members, func(m *member) bool { return m.progress == nil }) {
		return false
	}
	why := "no checkpoint can follow it"
	for _, m := range q.members {
		why = cmp.Or(strings.TrimPrefix(m.reasons[s.source], "not cached: "), why)
	}
	q.task.Sayf("stopping before %s: %s", s.title, why)
	return true
}

// publish sends what the machines have started from and been saved as, and the hints that lead there.
func publish(ctx context.Context, b *batch, replace bool) error {
	p := b.p
	var sets [][]checkpoint.Saved
	for _, m := range b.members {
		outline, err := m.Outline(ctx, p.Declaration(m.Name), false)
		if err != nil {
			continue // it has failed for the same cause
		}
		if warm := outline.WarmImage(); warm != nil {
			m.used = slices.Insert(m.used, 0, checkpoint.Saved{Checkpoint: warm, Store: outline.Store})
		}
		sets = addToSets(sets, m.used)
		lock, err := p.LockFile()
		if key := p.Boxes.Key(p.BoxRef(p.Declared(m.Name)), lock); key != "" && err == nil {
			err = p.Shared.PublishBox(ctx, key, *outline.Wanted.Box)
		}
		if err != nil {
			return err
		}
	}
	lab := b.where(func(m *member) bool { return p.Declared(m.Name).SSH.Enabled })
	for _, set := range sets {
		if set[0].Chain.IsOfLab() && len(set) < len(lab.members) {
			continue
		}
		if err := p.Shared.Publish(ctx, set, replace && !set[0].IsWarmImage()); err != nil {
			return err
		}
	}
	if len(p.Record.Subnets) == 0 {
		return nil
	}
	return p.Shared.PublishSubnets(ctx, layoutOf(p.File), p.Record.Subnets)
}

// addToSets puts each checkpoint with those that were saved at the same moment. It leaves out those that no other computer could use.
func addToSets(sets [][]checkpoint.Saved, saved []checkpoint.Saved) [][]checkpoint.Saved {
	ofOneMachine := func(r build.Read) bool { return r.Source == build.FromMachine && r.Digest != "" && r.Digest != coming }
	for _, c := range saved {
		at := slices.IndexFunc(sets, func(set []checkpoint.Saved) bool { return set[0].Moment == c.Moment })
		switch {
		case !c.Chain.IsOfLab() && (at >= 0 || slices.ContainsFunc(c.Chain.Reads(), ofOneMachine)), !c.Exists():
		case at < 0:
			sets = append(sets, []checkpoint.Saved{c})
		default:
			sets[at] = append(sets[at], c)
		}
	}
	return sets
}
