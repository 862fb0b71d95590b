package ops

import (
	"cmp"
	"context"
	"errors"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/generate"
	"devbox/internal/guest"
	"devbox/internal/machine"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// SSH runs a shell or a command on the user's streams. A status other than zero gives a *guest.ExitError.
// Here is the folder that the user stands in. A command can run on several machines.
func SSH(ctx context.Context, p *workspace.Project, selector string, session guest.Session, here string) error {
	attach := func(s machine.Slot, session guest.Session, streams *ui.UI) error {
		if m := p.Declared(s.Name); m != nil {
			session.Workdir = cmp.Or(session.Workdir, workdirFor(m, here))
			if session.Command != "" {
				session.Shell = m.SSH.Shell
			}
		}
		return machine.SSH(ctx, s, session, streams, func() { generate.WriteOrWarn(ctx, p) })
	}
	if selector != "" && session.Command != "" {
		names, err := p.Select([]string{selector})
		if err != nil {
			return err
		}
		if len(names) > 1 && len(session.Local) > 0 {
			return workspace.UsageError{Err: ui.Errorf("-L leads to one machine, and %s means %s", selector, ui.List(names)).WithHint("name one.")}
		}
		if len(names) > 1 {
			return onSeveral(ctx, p, names, func(s machine.Slot, streams *ui.UI) error { return attach(s, session, streams) })
		}
	}
	// A terminal would mangle output that is piped on.
	session.Terminal = session.Terminal || p.UI.Interactive() && p.UI.OutIsTerminal()
	return withOne(p, selector, func(s machine.Slot) error { return attach(s, session, p.UI) })
}

// onSeveral runs a command in all the machines at once, with no input, and with the machine's name before each line.
// Its status is the highest of theirs.
func onSeveral(ctx context.Context, p *workspace.Project, names []string, run func(machine.Slot, *ui.UI) error) error {
	b := newBatch(p, names)
	b.parallel = len(names)
	failures := b.each(ctx, func(_ context.Context, m *member) error {
		stdout, stderr := m.Task.Results(), m.Task.Output()
		defer func() { _, _ = stdout.Close(), stderr.Close() }()
		return run(m.Slot, ui.New(strings.NewReader(""), stdout, stderr))
	}).result(ctx)
	if failures == nil || ctx.Err() != nil {
		return failures
	}
	highest := &guest.ExitError{}
	for _, m := range b.members {
		if exit, ran := errors.AsType[*guest.ExitError](m.failure); ran {
			highest.Status = max(highest.Status, exit.Status)
		} else if m.failure != nil {
			return failures
		}
	}
	p.UI.Report(failures)
	return highest
}

// workdirFor is the machine's workdir. If that is shared with the host, and here is below it there, it is that subfolder.
func workdirFor(m *devfile.Machine, here string) string {
	workdir := m.SSH.Workdir
	isShared := func(f devfile.Folder) bool {
		_, inside := below(f.Guest, workdir)
		return inside
	}
	if !slices.ContainsFunc(m.Folders, isShared) {
		return workdir
	}
	// Of folders inside each other, the innermost has the files.
	folders := slices.SortedFunc(slices.Values(m.Folders), func(a, b devfile.Folder) int { return len(b.Guest) - len(a.Guest) })
	for _, f := range folders {
		host, err := filepath.EvalSymlinks(f.Host)
		if err != nil {
			continue
		}
		subfolder, shared := below(host, here)
		there := path.Join(f.Guest, subfolder)
		if _, inWorkdir := below(workdir, there); shared && inWorkdir {
			return there
		}
	}
	return workdir
}

// below returns the way from a folder to a path, and whether the path is that folder or in it.
func below(folder, target string) (way string, inside bool) {
	way, err := filepath.Rel(folder, target)
	return way, err == nil && filepath.IsLocal(way)
}
