package project

import (
	"context"
	"os"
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
func (p *Project) Copy(ctx context.Context, c Copying) error {
	to, toPath, toGuest := splitRemote(c.Destination)
	var hostPaths []string
	for _, source := range c.Sources {
		if _, _, fromGuest := splitRemote(source); fromGuest == toGuest {
			return UsageError{ui.Errorf("exactly one side must be in a machine").
				WithHint("write it as MACHINE:PATH. Start a local path that has a colon with ./")}
		}
		hostPaths = append(hostPaths, c.Local(source))
	}
	if !toGuest {
		return p.download(ctx, c)
	}
	if c.KeepNewer {
		return UsageError{ui.Errorf("--update is only for a copy from a machine").WithHint("`devbox sync` does not overwrite what a guest has changed.")}
	}
	return p.copyWith(ctx, to, func(ctx context.Context, conn guest.Runner) error {
		return folder.UploadAll(ctx, conn, hostPaths, toPath)
	})
}

func (p *Project) copyWith(ctx context.Context, selector string, transfer func(context.Context, guest.Runner) error) error {
	return p.withOne(selector, func(s machine.Slot) error {
		return p.inRunning(ctx, s, func(r *machine.Running) error { return r.InGuest(ctx, "copying", transfer) })
	})
}

// download goes on after a source that fails, as cp does.
func (p *Project) download(ctx context.Context, c Copying) error {
	destination := c.Local(c.Destination)
	if info, err := os.Stat(destination); len(c.Sources) > 1 && (err != nil || !info.IsDir()) {
		return folder.NoFolderForSeveral(c.Destination)
	}
	var names []string
	guestPaths := map[string][]string{}
	for _, source := range c.Sources {
		selector, guestPath, _ := splitRemote(source)
		name, err := p.one(selector)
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
		saveIn := filepath.Join(p.File.Dir, state.LocalDir, "overwritten", time.Now().Format("2006-01-02T15.04.05")+"-"+state.NewID())
		newer := &folder.Newer{Keep: c.KeepNewer, SaveIn: saveIn, Base: p.File.Dir}
		failures = append(failures, p.copyWith(ctx, name, func(ctx context.Context, conn guest.Runner) error {
			var failures []error
			for _, guestPath := range guestPaths[name] {
				failures = append(failures, folder.Download(ctx, conn, guestPath, destination, newer))
			}
			return ui.Join(failures...)
		}))
		reportNewer(p.UI.Task(name), newer)
	}
	return ui.Join(failures...)
}

func reportNewer(task *ui.Task, newer *folder.Newer) {
	switch files := ui.Printable(ui.List(newer.Found)); {
	case len(newer.Found) == 0:
	case newer.Keep:
		task.Sayf("newer on this computer, so left alone: %s", files)
	default:
		task.Warnf("overwrote what was newer on this computer: %s. A copy is in %s; `cp --update` leaves such files alone",
			files, newer.SaveIn)
	}
}

func splitRemote(argument string) (machineName, path string, remote bool) {
	machineName, path, found := strings.Cut(argument, ":")
	if !found || machineName != "" && !devfile.ValidName(machineName) {
		return "", argument, false
	}
	return machineName, path, true
}
