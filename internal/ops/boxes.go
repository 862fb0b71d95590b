package ops

import (
	"cmp"
	"context"
	"slices"

	"devbox/internal/box"
	"devbox/internal/checkpoint"
	"devbox/internal/machine"
	"devbox/internal/provider"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// BoxUsers names the machines of every project that are built on a box. A record that cannot be read may be one of them.
func BoxUsers(h *workspace.Host, digest string) (users []string, err error) {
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
func BoxRefs(p *workspace.Project) (refs []box.Ref, lock *box.LockFile, err error) {
	if p.Faults != nil {
		return nil, nil, p.Faults
	}
	for _, m := range p.File.Machines {
		if ref := p.BoxRef(m); p.Choices[m.Name].Options.NeedsBox() && !slices.Contains(refs, ref) {
			refs = append(refs, ref)
		}
	}
	lock, err = p.LockFile()
	return refs, lock, err
}

// PruneCopies removes from the hypervisors their copies of boxes that the store no longer has.
// Their warm images and checkpoints go too. Here may be nil.
func PruneCopies(ctx context.Context, h *workspace.Host, here *workspace.Project) error {
	entries, err := h.Boxes.List()
	if err != nil {
		return err
	}
	var keep []string
	for _, entry := range entries {
		keep = append(keep, entry.Digest)
	}
	forgotten, err := checkpoint.Forget(h.Home, func(c *checkpoint.Checkpoint) bool { return !slices.Contains(keep, c.Box) })
	if err != nil {
		return err
	}
	return atEachPlace(ctx, h, here, forgotten, "copies of boxes", func(ctx context.Context, p *workspace.Project, at machine.Place) error {
		return pruneCopiesAt(ctx, p, at, keep)
	})
}

func pruneCopiesAt(ctx context.Context, p *workspace.Project, at machine.Place, keep []string) error {
	if err := sweepAt(ctx, p, at); err != nil { // images go first, since they are built on boxes
		return err
	}
	hv, err := p.Connect(ctx, at)
	if pruner, ok := hv.Provider.(provider.Pruner); ok {
		return pruner.PruneBoxes(ctx, keep)
	}
	return err
}
