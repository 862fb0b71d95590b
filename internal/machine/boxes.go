package machine

import (
	"context"
	"slices"

	"devbox/internal/box"
	"devbox/internal/provider"
)

// BoxUsers names the machines of every project that are built on a box.
func (h *Host) BoxUsers(digest string) (users []string) {
	projects, _ := h.Home.Projects()
	for _, project := range projects {
		records, _ := readRecords(project)
		for name, r := range records {
			if r != nil && r.BoxDigest == digest {
				users = append(users, name+"."+project.Name)
			}
		}
	}
	slices.Sort(users)
	return users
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
	if projects = append(projects, plain); here != nil {
		projects = append(projects, here)
	}
	asked := map[place]bool{}
	for _, p := range projects {
		for _, at := range p.places() {
			if asked[at] {
				continue
			}
			asked[at] = true
			hv, err := p.connect(ctx, at)
			if pruner, ok := hv.(provider.Pruner); ok && err == nil {
				err = pruner.PruneBoxes(ctx, keep)
			}
			if err != nil {
				h.UI.Task(at.provider).Warnf("copies of boxes stay at %s: %v", at.endpoint, err)
			}
		}
	}
	return ctx.Err()
}

// places lists the hypervisors that the project uses.
func (p *Project) places() (places []place) {
	for _, kind := range p.kindsInUse() {
		if at, err := p.newPlace(kind.Name); err == nil {
			places = append(places, at)
		}
	}
	for _, r := range p.existing {
		if r != nil {
			places = append(places, placeOf(r))
		}
	}
	return places
}
