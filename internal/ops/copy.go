package ops

import (
	"context"
	"os"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/folder"
	"devbox/internal/guest"
	"devbox/internal/machine"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// Copying is the command line of cp. Either all the sources or the destination are MACHINE:PATH; the name may be left out.
type Copying struct {
	Sources     []string
	Destination string
	// KeepNewer leaves alone the host's files that are newer than the guest's.
	KeepNewer bool
	// Local resolves a path of the host.
	Local func(path string) string
}

// Copy copies files and folders.
func Copy(ctx context.Context, p *workspace.Project, c Copying) error {
	to, toPath, toGuest := splitRemote(c.Destination)
	var hostPaths []string
	for _, source := range c.Sources {
		if _, _, fromGuest := splitRemote(source); fromGuest == toGuest {
			return workspace.UsageError{Err: ui.Errorf("exactly one side must be in a machine").
				WithHint("write it as MACHINE:PATH. Start a local path that has a colon with ./")}
		}
		hostPaths = append(hostPaths, c.Local(source))
	}
	if !toGuest {
		return download(ctx, p, c)
	}
	if c.KeepNewer {
		return workspace.UsageError{Err: ui.Errorf("--update is only for a copy from a machine").WithHint("`devbox sync` does not overwrite what a guest has changed.")}
	}
	return withOne(p, to, func(s machine.Slot) error {
		return inRunning(ctx, p, s, func(r *machine.Running) error {
			return r.InGuest(ctx, "copying", func(ctx context.Context, conn guest.Runner) error {
				return folder.UploadAll(ctx, conn, hostPaths, toPath, func(target string) error { return machine.BeforeUpload(ctx, r, target) })
			})
		})
	})
}

// download goes on after a source that fails, as cp does.
func download(ctx context.Context, p *workspace.Project, c Copying) error {
	destination := c.Local(c.Destination)
	if info, err := os.Stat(destination); len(c.Sources) > 1 && (err != nil || !info.IsDir()) {
		return folder.NoFolderForSeveral(c.Destination)
	}
	var names []string
	guestPaths := map[string][]string{}
	for _, source := range c.Sources {
		selector, guestPath, _ := splitRemote(source)
		name, err := p.SelectOne(selector)
		if err != nil {
			return err
		}
		if guestPaths[name] == nil {
			names = append(names, name)
		}
		guestPaths[name] = append(guestPaths[name], guestPath)
	}
	var failures []error
	for _, name := range names {
		s := p.Slot(name)
		var copied folder.Copied
		err := inRunning(ctx, p, s, func(r *machine.Running) error {
			return r.InGuest(ctx, "copying", func(ctx context.Context, conn guest.Runner) error {
				var failures []error
				for _, guestPath := range guestPaths[name] {
					failures = append(failures, s.HostSide().Download(ctx, conn, guestPath, destination, c.KeepNewer, &copied))
				}
				return ui.Join(failures...)
			})
		})
		failures = append(failures, workspace.WithMachineName(name, err))
		reportCopy(p, s.Task, copied)
	}
	return ui.Join(failures...)
}

func reportCopy(p *workspace.Project, task *ui.Task, copied folder.Copied) {
	list := func(paths []string) string {
		for i, path := range paths {
			if way, inside := below(p.File.Dir, path); inside {
				paths[i] = way
			}
		}
		return ui.Printable(ui.List(paths))
	}
	if len(copied.Kept) > 0 {
		task.Sayf("newer on this computer, so left alone: %s", list(copied.Kept))
	}
	if len(copied.Replaced) > 0 {
		task.Sayf("overwrote %s; what was there is in %s", list(copied.Replaced), copied.ReplacedIn)
	}
}

func splitRemote(argument string) (machineName, path string, remote bool) {
	machineName, path, found := strings.Cut(argument, ":")
	if !found || machineName != "" && !devfile.ValidName(machineName) {
		return "", argument, false
	}
	return machineName, path, true
}
