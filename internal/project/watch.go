package project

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
	"devbox/internal/guest"
	"devbox/internal/machine"
	"devbox/internal/ui"
)

// WatchOptions tell `watch` from `sync --watch`.
type WatchOptions struct {
	Ports, Force bool
	// Reopen reads the Devfile again.
	Reopen func() (*Project, error)
}

// devfileEvery is how often a watch looks for an edit of the Devfile.
const devfileEvery = 500 * time.Millisecond

// Watch keeps the machines' folders in step and forwards their ports, until ctx ends. It follows the Devfile.
func (p *Project) Watch(ctx context.Context, selectors []string, options WatchOptions) error {
	if err := p.checkWatch(selectors, options); err != nil {
		return err
	}
	for {
		watching, stop := context.WithCancel(ctx)
		edited := make(chan *Project, 1)
		go func() {
			edited <- p.awaitEdit(watching, options.Reopen)
			stop()
		}()
		err := p.watch(watching, selectors, options)
		stop()
		next := <-edited
		if next == nil {
			// The machines' own companions take over again.
			brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			p.renewCompanions(brief, p.recorded(p.Names()))
			return err
		}
		p.UI.Sayf("The Devfile has changed.")
		p.Close()
		// Once its last machine is destroyed a project has no record. Its next machine brings back the same.
		next.record = cmp.Or(next.record, p.record)
		p = next
	}
}

// checkWatch refuses to begin with nothing to watch.
func (p *Project) checkWatch(selectors []string, options WatchOptions) error {
	if !options.Ports {
		if _, err := p.selectWithCopies(selectors); err != nil {
			return err
		}
	}
	names, err := p.selectCreated(selectors, p.exists)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(names, func(name string) bool { return p.declared(name).SSH.Enabled }) {
		return ui.Errorf("SSH is disabled for %s, so there is nothing to watch", ui.List(names))
	}
	if !slices.ContainsFunc(names, func(name string) bool { return p.existing[name].Exists() }) {
		return errNoMachine
	}
	return nil
}

func (p *Project) watch(ctx context.Context, selectors []string, options WatchOptions) error {
	names, err := p.selectDeclared(selectors, func(*devfile.Machine) bool { return true })
	if err != nil {
		return err
	}
	if err := p.createFolders(names); err != nil {
		return err
	}
	b := p.batch(slices.DeleteFunc(names, func(name string) bool {
		m := p.declared(name)
		return !m.SSH.Enabled || !options.Ports && len(m.Folders) == len(m.Mounts())
	}))
	b.parallel = len(b.members)
	w := machine.Watching{
		Settings: companion.Settings{Ports: options.Ports, Reserved: p.reservedPorts()}, Foreground: true, Force: options.Force,
		Moved: func() { p.generateOrWarn(ctx) }, Disconnect: p.disconnect,
	}
	return b.each(ctx, func(ctx context.Context, m *member) error {
		w := w
		w.Ports = w.Ports || m.Settings.Companion.Ports // it stands in for the companion
		err := m.Watch(ctx, w)
		if ctx.Err() == nil && len(b.members) > 1 {
			m.Task.Warnf("%v", err) // the others may go on for hours
		}
		return err
	}).result(ctx)
}

// reservedPorts are those of this computer that the Devfile's port blocks need.
func (p *Project) reservedPorts() (reserved []int) {
	for _, m := range p.File.Machines {
		for _, port := range m.Ports {
			if port.Host != 0 && port.Protocol == "tcp" && !machine.IsRemote(p.existing[m.Name]) {
				reserved = append(reserved, port.Host)
			}
		}
	}
	return reserved
}

// awaitEdit returns the project anew once the Devfile asks a watch for something else, or nil when ctx ends.
func (p *Project) awaitEdit(ctx context.Context, reopen func() (*Project, error)) *Project {
	for seen := ""; guest.Sleep(ctx, devfileEvery) == nil; {
		now := p.devfileVersion()
		if now == seen {
			continue
		}
		seen = now
		switch next, err := reopen(); {
		case err != nil || next.Faults != nil:
			p.UI.Sayf("The Devfile has an error, which `devbox validate` shows. The watch goes on as before.")
		case next.watched() != p.watched():
			return next
		}
	}
	return nil
}

func (p *Project) devfileVersion() (version string) {
	for _, name := range []string{devfile.Name, devfile.LocalName} {
		if info, err := os.Stat(filepath.Join(p.File.Dir, name)); err == nil {
			version += fmt.Sprintln(name, info.ModTime(), info.Size())
		}
	}
	return version
}

// watched describes all of the Devfile that a watch depends on.
func (p *Project) watched() string {
	var text strings.Builder
	fmt.Fprintln(&text, p.reservedPorts())
	for _, m := range p.File.Machines {
		fmt.Fprintln(&text, m.Name, m.Groups, m.SSH.Enabled, m.AutoPorts)
		for _, f := range m.Folders {
			f.Block = nil
			fmt.Fprintf(&text, "%#v\n", f)
		}
	}
	return text.String()
}
