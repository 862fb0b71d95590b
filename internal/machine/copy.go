package machine

import (
	"context"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/folder"
	"devbox/internal/guest"
	"devbox/internal/ui"
)

// Copy copies a file or a folder. One side is MACHINE:PATH; the name may be left out. Local resolves the other side.
func (p *Project) Copy(ctx context.Context, source, destination string, local func(path string) string) error {
	from, fromPath, fromGuest := splitRemote(source)
	to, toPath, toGuest := splitRemote(destination)
	if fromGuest == toGuest {
		return UsageError{ui.Errorf("exactly one side must be in a machine").WithHint("write it as MACHINE:PATH. Start a local path that has a colon with ./")}
	}
	name, err := p.one(from + to)
	if err != nil {
		return err
	}
	v := p.vm(name)
	defer v.logOut()
	if err := v.reach(ctx); err != nil {
		return v.blame(err)
	}
	return v.blame(v.inGuest(ctx, "copying", func(ctx context.Context, r guest.Runner) error {
		if fromGuest {
			return folder.Download(ctx, r, fromPath, local(toPath))
		}
		return folder.Upload(ctx, r, local(fromPath), toPath)
	}))
}

func splitRemote(argument string) (machine, path string, remote bool) {
	machine, path, found := strings.Cut(argument, ":")
	if !found || machine != "" && !devfile.ValidName(machine) {
		return "", argument, false
	}
	return machine, path, true
}
