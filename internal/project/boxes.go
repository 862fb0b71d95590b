package project

import (
	"cmp"
	"context"
	"slices"

	"devbox/internal/box"
	"devbox/internal/checkpoint"
	"devbox/internal/machine"
	"devbox/internal/provider"
	"devbox/internal/ui"
)

// BoxUsers names the machines of every project that are built on a box. A record that cannot be read may be one of them.
func (h *Host) BoxUsers(digest string) (users []string, err error) {
	projects, err := h.Home.AllProjects()
	errs := []error{err}
	for _, project := range projects {
		names, err := project.MachineNames()
		errs = append(errs, err)
		for _, name := range names {
			r, err := project.Machine(name)
			errs = append(errs, err)
			if r != nil && r.BoxDigest == digest {
				users = append(users, name+"."+cmp.Or(project.Name, project.ID))
			}
		}
	}
	slices.Sort(users)
	if err := cmp.Or(errs...); err != nil {
		return users, ui.Errorf("it is not known which boxes are in use: %w", err).
			WithHint("%s", cmp.Or(ui.HintOf(err), "make that file readable again, or destroy its machine."))
	}
	return users, nil
}

// BoxRefs returns each box that the Devfile needs, once, and the lock file that pins them.
func (p *Project) BoxRefs() (refs []box.Ref, lock *box.LockFile, err error) {
	if p.Faults != nil {
		return nil, nil, p.Faults
	}
	for _, m := range p.File.Machines {
		if ref := p.boxRef(m); p.choices[m.Name].options.NeedsBox() && !slices.Contains(refs, ref) {
			refs = append(refs, ref)
		}
	}
	lock, err = p.lockFile()
	return refs, lock, err
}

// PruneCopies removes from the hypervisors their copies of boxes that the store no longer has.
// It asks the default one, those that machines are on, and that of here, which may be nil.
func (h *Host) PruneCopies(ctx context.Context, here *Project) error {
	entries, err := h.Boxes.List()
	if err != nil {
		return err
	}
	var keep []string
	for _, entry := range entries {
		keep = append(keep, entry.Digest)
	}
	projects, err := h.projects()
	if err != nil {
		return err
	}
	plain, err := h.withoutDevfile()
	if err != nil {
		return err
	}
	projects = append(projects, plain)
	if here != nil {
		projects = append(projects, here)
	}
	if err := checkpoint.ForgetOtherBoxes(h.Home, keep); err != nil {
		return err
	}
	// One project's credentials may work where another's do not.
	outcomes := map[machine.Place]error{}
	for _, p := range projects {
		for _, at := range p.places() {
			if err, asked := outcomes[at]; !asked || err != nil {
				outcomes[at] = p.pruneCopiesAt(ctx, at, keep)
			}
		}
	}
	for at, err := range outcomes {
		if err != nil {
			h.UI.Task(at.Provider).Warnf("copies of boxes stay at %s: %v", at.Endpoint, err)
		}
	}
	return ctx.Err()
}

func (p *Project) pruneCopiesAt(ctx context.Context, at machine.Place, keep []string) error {
	hv, err := p.connect(ctx, at)
	if saver, ok := hv.Provider.(provider.ImageSaver); ok { // warm images go first, since they are built on boxes
		err = checkpoint.NewStore(p.Home, at.Provider, at.Endpoint, saver, p.UI.Task(at.Provider)).Sweep(ctx)
	}
	if pruner, ok := hv.Provider.(provider.Pruner); ok && err == nil {
		err = pruner.PruneBoxes(ctx, keep)
	}
	return err
}
