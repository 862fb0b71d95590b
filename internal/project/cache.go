package project

import (
	"cmp"
	"context"
	"slices"
	"time"

	"devbox/internal/checkpoint"
	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/provider"
	"devbox/internal/ui"
)

// Cached is a warm image or a checkpoint, as `cache list` shows it.
type Cached struct {
	Kind string `json:"kind"`
	// Dir, Machine and Steps are empty for a warm image.
	Dir     string   `json:"dir"`
	Machine string   `json:"machine"`
	Steps   []string `json:"steps"`
	Box     string   `json:"box"`
	// Memory is false of a checkpoint of the disks alone.
	Memory bool      `json:"memory"`
	Size   int64     `json:"size"`
	Made   time.Time `json:"made"`
	Used   time.Time `json:"used"`

	boxDigest string
}

// The kinds of Cached.
const (
	WarmImage  = "warm_image"
	Checkpoint = "checkpoint"
)

// Cache lists the warm images and checkpoints of all projects, by owner. It asks no hypervisor.
func (h *Host) Cache() ([]Cached, error) {
	all, err := checkpoint.All(h.Home)
	if err != nil {
		return nil, err
	}
	boxes, err := h.Boxes.List()
	names := map[string]string{}
	for _, entry := range boxes {
		names[entry.Digest] = entry.Name
	}
	var list []Cached
	for _, c := range all {
		if c.Unusable != "" {
			continue
		}
		kind := Checkpoint
		if c.IsWarmImage() {
			kind = WarmImage
		}
		list = append(list, Cached{
			Kind: kind, Dir: c.Owner.Dir, Machine: c.Owner.Machine, Steps: c.Chain.Steps(), Box: cmp.Or(names[c.Box], c.Box),
			Memory: c.Memory != "", Size: c.Size(), Made: cmp.Or(c.Made, c.Used().UTC()), Used: c.Used().UTC(), boxDigest: c.Box,
		})
	}
	slices.SortStableFunc(list, func(a, b Cached) int {
		return cmp.Or(cmp.Compare(a.Dir, b.Dir), cmp.Compare(a.Machine, b.Machine), a.Made.Compare(b.Made))
	})
	return list, err
}

// CheckpointsOn names the machines that have checkpoints of a box.
func (h *Host) CheckpointsOn(digest string) (machines []string) {
	all, _ := h.Cache() // whoever goes on to remove them is told
	for _, c := range all {
		if name := c.Machine + " in " + c.Dir; c.Kind == Checkpoint && c.boxDigest == digest && !slices.Contains(machines, name) {
			machines = append(machines, name)
		}
	}
	return machines
}

// ClearCache removes the checkpoints of the selected machines. With no selector it takes all that the project has.
func (p *Project) ClearCache(ctx context.Context, selectors []string) error {
	var names []string
	if len(selectors) > 0 {
		var err error
		if names, err = p.Select(selectors); err != nil {
			return err
		}
	}
	return p.clearCache(ctx, p, func(c *checkpoint.Checkpoint) bool {
		return c.Owner.Dir == p.File.Dir && (len(selectors) == 0 || slices.Contains(names, c.Owner.Machine))
	})
}

// ClearWholeCache removes every warm image and checkpoint. Here may be nil.
func (h *Host) ClearWholeCache(ctx context.Context, here *Project) error {
	return h.clearCache(ctx, here, func(*checkpoint.Checkpoint) bool { return true })
}

func (h *Host) clearCache(ctx context.Context, here *Project, unwanted func(*checkpoint.Checkpoint) bool) error {
	forgotten, err := checkpoint.Forget(h.Home, unwanted)
	if err != nil {
		return err
	}
	var size int64
	for _, c := range forgotten {
		size += c.Size()
	}
	if err := h.atEachPlace(ctx, here, forgotten, "files of the cache", sweepAt); err != nil {
		return err
	}
	if size == 0 {
		h.UI.Sayf("Nothing to clear.")
	} else {
		h.UI.Sayf("Cleared %s. A disk that a machine is built on goes with that machine.", ui.Bytes(size))
	}
	return nil
}

// sweepAt removes the images that have no record.
func sweepAt(ctx context.Context, p *Project, at machine.Place) error {
	hv, err := p.connect(ctx, at)
	if saver, ok := hv.Provider.(provider.ImageSaver); ok {
		return checkpoint.NewStore(p.Home, at.Provider, at.Endpoint, saver, p.UI.Task(at.Provider)).Sweep(ctx)
	}
	return err
}

// atEachPlace tidies the default hypervisor, those that machines are on, those of the forgotten checkpoints, and that
// of here, which may be nil. Where it cannot, it says what stays.
func (h *Host) atEachPlace(ctx context.Context, here *Project, forgotten []*checkpoint.Checkpoint, what string,
	tidy func(context.Context, *Project, machine.Place) error,
) error {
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
	// One project's credentials may work where another's do not.
	outcomes := map[machine.Place]error{}
	visit := func(p *Project, at machine.Place) {
		if err, asked := outcomes[at]; !asked || err != nil {
			outcomes[at] = tidy(ctx, p, at)
		}
	}
	for _, p := range projects {
		for _, at := range p.places() {
			visit(p, at)
		}
	}
	for _, c := range forgotten {
		at := machine.Place{Provider: c.Provider, Endpoint: c.Endpoint}
		if _, asked := outcomes[at]; !asked && c.Provider != "" {
			visit(plain, at)
		}
	}
	for at, err := range outcomes {
		if err != nil {
			h.UI.Task(at.Provider).Warnf("%s stay at %s: %v", what, at.Endpoint, err)
		}
	}
	return ctx.Err()
}

// orphanedCheckpoints are those of folders that are gone, one leftover for each machine.
func (h *Host) orphanedCheckpoints() (leftovers []leftover, err error) {
	projects, err := h.Home.Projects()
	for _, record := range projects {
		if !record.Gone() {
			err = cmp.Or(err, checkpoint.Follow(h.Home, record))
		}
	}
	if err != nil {
		return nil, err
	}
	all, err := checkpoint.All(h.Home)
	var owners []checkpoint.Owner
	for _, c := range all {
		if !c.IsWarmImage() && c.Owner.IsGone() && !slices.Contains(owners, c.Owner) {
			owners = append(owners, c.Owner)
		}
	}
	for _, owner := range owners {
		remove := func(ctx context.Context, _ Pruning) error {
			forgotten, err := checkpoint.Forget(h.Home, func(c *checkpoint.Checkpoint) bool { return c.Owner == owner && owner.IsGone() })
			if err != nil || len(forgotten) == 0 {
				return err
			}
			return h.atEachPlace(ctx, nil, forgotten, "files of the cache", sweepAt)
		}
		leftovers = append(leftovers, leftover{owner.Dir, "checkpoints of " + owner.Machine, provider.Stopped, remove})
	}
	return leftovers, err
}

// followMove keeps the project's checkpoints if its folder has been moved or renamed.
func (p *Project) followMove() {
	if !p.usesCache() {
		return
	}
	if err := checkpoint.Follow(p.Home, p.record); err != nil {
		p.UI.Task(p.record.Name).Warnf("its checkpoints cannot be read: %v", err)
	}
}

func (p *Project) usesCache() bool {
	return slices.ContainsFunc(p.File.Machines, func(m *devfile.Machine) bool { return m.Cache })
}
