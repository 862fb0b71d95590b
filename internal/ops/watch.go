package ops

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"devbox/internal/companion"
	"devbox/internal/devfile"
	"devbox/internal/generate"
	"devbox/internal/guest"
	"devbox/internal/machine"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// WatchOptions tell `watch` from `sync --watch`.
type WatchOptions struct {
	Ports, Force bool
	// Reopen reads the Devfile again.
	Reopen func() (*workspace.Project, error)
}

// devfileEvery is how often a watch looks for an edit of the Devfile.
const devfileEvery = 500 * time.Millisecond

// Watch keeps the machines' folders in step and forwards their ports, until ctx ends. It follows the Devfile.
func Watch(ctx context.Context, p *workspace.Project, selectors []string, options WatchOptions) error {
	if err := checkWatch(p, selectors, options); err != nil {
		return err
	}
	for {
		watching, stop := context.WithCancel(ctx)
		edited := make(chan *workspace.Project, 1)
		go func() {
			edited <- awaitEdit(watching, p, options.Reopen)
			stop()
		}()
		err := watchOnce(watching, p, selectors, options)
		stop()
		next := <-edited
		if next == nil {
			// The machines' own companions take over again.
			brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			renewCompanions(brief, p, recorded(p, p.Names()))
			return err
		}
		p.UI.Sayf("The Devfile has changed.")
		p.Close()
		// Once its last machine is destroyed a project has no record. Its next machine brings back the same.
		next.Record = cmp.Or(next.Record, p.Record)
		p = next
	}
}

// checkWatch refuses to begin with nothing to watch.
func checkWatch(p *workspace.Project, selectors []string, options WatchOptions) error {
	if !options.Ports {
		if _, err := selectWithCopies(p, selectors); err != nil {
			return err
		}
	}
	names, err := p.SelectCreated(selectors, p.Exists)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(names, func(name string) bool { return p.Declared(name).SSH.Enabled }) {
		return ui.Errorf("SSH is disabled for %s, so there is nothing to watch", ui.List(names))
	}
	if !slices.ContainsFunc(names, func(name string) bool { return p.Existing[name].Exists() }) {
		return workspace.ErrNoMachine
	}
	return nil
}

func watchOnce(ctx context.Context, p *workspace.Project, selectors []string, options WatchOptions) error {
	names, err := p.SelectDeclared(selectors, func(*devfile.Machine) bool { return true })
	if err != nil {
		return err
	}
	if err := createFolders(p, names); err != nil {
		return err
	}
	b := newBatch(p, slices.DeleteFunc(names, func(name string) bool {
		m := p.Declared(name)
		return !m.SSH.Enabled || !options.Ports && len(m.Folders) == len(m.Mounts())
	}))
	b.parallel = len(b.members)
	w := machine.Watching{
		Settings: companion.Settings{Ports: options.Ports, Reserved: workspace.ReservedPorts(p)}, Foreground: true, Force: options.Force,
		Moved: func() { generate.WriteOrWarn(ctx, p) }, Disconnect: p.Disconnect,
	}
	return b.each(ctx, func(ctx context.Context, m *member) error {
		w := w
		w.Ports = w.Ports || m.Settings.Companion.Ports // it stands in for the companion
		err := machine.Watch(ctx, m.Slot, w)
		if ctx.Err() == nil && len(b.members) > 1 {
			m.Task.Warnf("%v", err) // the others may go on for hours
		}
		return err
	}).result(ctx)
}

// awaitEdit returns the project anew once the Devfile asks a watch for something else, or nil when ctx ends.
func awaitEdit(ctx context.Context, p *workspace.Project, reopen func() (*workspace.Project, error)) *workspace.Project {
	for seen := ""; guest.Sleep(ctx, devfileEvery) == nil; {
		now := devfileVersion(p)
		if now == seen {
			continue
		}
		seen = now
		switch next, err := reopen(); {
		case err != nil || next.Faults != nil:
			p.UI.Sayf("The Devfile has an error, which `devbox validate` shows. The watch goes on as before.")
		case watchedOf(next) != watchedOf(p):
			return next
		}
	}
	return nil
}

func devfileVersion(p *workspace.Project) (version string) {
	for _, name := range []string{devfile.Name, devfile.LocalName} {
		if info, err := os.Stat(filepath.Join(p.File.Dir, name)); err == nil {
			version += fmt.Sprintln(name, info.ModTime(), info.Size())
		}
	}
	return version
}

// watchedOf describes all of the Devfile that a watch depends on.
func watchedOf(p *workspace.Project) string {
	var text strings.Builder
	fmt.Fprintln(&text, workspace.ReservedPorts(p))
	for _, m := range p.File.Machines {
		fmt.Fprintln(&text, m.Name, m.Groups, m.SSH.Enabled, m.AutoPorts)
		for _, f := range m.Folders {
			f.Block = nil
			fmt.Fprintf(&text, "%#v\n", f)
		}
	}
	return text.String()
}
