package ops

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"devbox/internal/checkpoint"
	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// Cached is a warm image or a checkpoint, as `cache list` shows it.
type Cached struct {
	Kind string `json:"kind"`
	// Dir and Machine are those of its first user. They and Steps are empty for a warm image.
	Dir     string   `json:"dir"`
	Machine string   `json:"machine"`
	Steps   []string `json:"steps"`
	// Dirs has the folder of each of its users.
	Dirs []string `json:"dirs"`
	Box  string   `json:"box"`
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

// Cache lists the warm images and checkpoints of all projects, by folder. It asks no hypervisor.
func Cache(h *workspace.Host) ([]Cached, error) {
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
		entry := Cached{
			Kind: WarmImage, Steps: c.Chain.Steps(), Dirs: []string{}, Box: cmp.Or(names[c.Box], c.Box),
			Memory: c.Memory != "", Size: c.Size(), Made: c.Made, Used: c.Used().UTC(), boxDigest: c.Box,
		}
		for _, user := range c.Users {
			if !slices.Contains(entry.Dirs, user.Dir) {
				entry.Dirs = append(entry.Dirs, user.Dir)
			}
			entry.Kind, entry.Dir, entry.Machine = Checkpoint, entry.Dirs[0], user.Machine
		}
		list = append(list, entry)
	}
	slices.SortStableFunc(list, func(a, b Cached) int {
		return cmp.Or(cmp.Compare(a.Dir, b.Dir), cmp.Compare(a.Machine, b.Machine), a.Made.Compare(b.Made))
	})
	return list, err
}

// CheckpointsOn names the machines that have checkpoints of a box.
func CheckpointsOn(h *workspace.Host, digest string) (machines []string) {
	all, _ := Cache(h) // whoever goes on to remove them is told
	for _, c := range all {
		if name := c.Machine + " in " + c.Dir; c.Kind == Checkpoint && c.boxDigest == digest && !slices.Contains(machines, name) {
			machines = append(machines, name)
		}
	}
	return machines
}

// ClearCache removes the checkpoints that only the selected machines use. With no selector it takes all that the project has.
func ClearCache(ctx context.Context, p *workspace.Project, selectors []string) error {
	var names []string
	if len(selectors) > 0 {
		var err error
		if names, err = p.Select(selectors); err != nil {
			return err
		}
	}
	forgotten, stay, err := checkpoint.Release(ctx, p.Home, p.UI.Task(p.File.Project), func(u checkpoint.User) bool {
		return u.SharesFolder(userOf(p, "")) && (len(selectors) == 0 || slices.Contains(names, u.Machine))
	})
	if err != nil {
		return err
	}
	if stay > 0 {
		p.UI.Sayf("Other projects use %d of its checkpoints, so those stay. `devbox rebuild --no-cache` provisions afresh.", stay)
	}
	return clearImages(ctx, p.Host, p, forgotten)
}

// ClearWholeCache removes every warm image and checkpoint. Here may be nil.
func ClearWholeCache(ctx context.Context, h *workspace.Host, here *workspace.Project) error {
	forgotten, err := checkpoint.Forget(h.Home, func(*checkpoint.Checkpoint) bool { return true })
	if err != nil {
		return err
	}
	return clearImages(ctx, h, here, forgotten)
}

func clearImages(ctx context.Context, h *workspace.Host, here *workspace.Project, forgotten []*checkpoint.Checkpoint) error {
	var size int64
	for _, c := range forgotten {
		size += c.Size()
	}
	if err := atEachPlace(ctx, h, here, forgotten, "files of the cache", sweepAt); err != nil {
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
func sweepAt(ctx context.Context, p *workspace.Project, at machine.Place) error {
	hv, err := p.Connect(ctx, at)
	if saver, ok := hv.Provider.(provider.ImageSaver); ok {
		return checkpoint.NewStore(p.Home, at.Provider, at.Endpoint, saver, p.UI.Task(at.Provider)).Sweep(ctx)
	}
	return err
}

// atEachPlace tidies the default hypervisor, those that machines are on, those of the forgotten checkpoints, and that
// of here, which may be nil. Where it cannot, it says what stays.
func atEachPlace(ctx context.Context, h *workspace.Host, here *workspace.Project, forgotten []*checkpoint.Checkpoint, what string,
	tidy func(context.Context, *workspace.Project, machine.Place) error,
) error {
	projects, err := h.Projects()
	if err != nil {
		return err
	}
	plain, err := h.WithoutDevfile()
	if err != nil {
		return err
	}
	projects = append(projects, plain)
	if here != nil {
		projects = append(projects, here)
	}
	// One project's credentials may work where another's do not.
	outcomes := map[machine.Place]error{}
	visit := func(p *workspace.Project, at machine.Place) {
		if err, asked := outcomes[at]; !asked || err != nil {
			outcomes[at] = tidy(ctx, p, at)
		}
	}
	for _, p := range projects {
		for _, at := range p.Places() {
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

// orphanedCheckpoints are the uses by folders that are gone, one leftover for each machine.
func orphanedCheckpoints(h *workspace.Host) (leftovers []leftover, err error) {
	projects, err := h.Home.Projects()
	if err != nil {
		return nil, err
	}
	isGone := func(u checkpoint.User) bool {
		return u.HasLeft() && !slices.ContainsFunc(projects, func(p *state.Project) bool { return p.ID == u.Project && !p.Gone() })
	}
	all, err := checkpoint.All(h.Home)
	var gone []checkpoint.User
	for _, c := range all {
		for _, u := range c.Users {
			if plain := (checkpoint.User{Dir: u.Dir, Machine: u.Machine}); isGone(u) && !slices.Contains(gone, plain) {
				gone = append(gone, plain)
			}
		}
	}
	for _, user := range gone {
		remove := func(ctx context.Context, _ Pruning) error {
			forgotten, _, err := checkpoint.Release(ctx, h.Home, h.UI.Task(user.Machine), func(u checkpoint.User) bool {
				return u.Dir == user.Dir && u.Machine == user.Machine && isGone(u)
			})
			if err != nil || len(forgotten) == 0 {
				return err
			}
			return atEachPlace(ctx, h, nil, forgotten, "files of the cache", sweepAt)
		}
		leftovers = append(leftovers, leftover{user.Dir, "checkpoints of " + user.Machine, provider.Stopped, remove})
	}
	return leftovers, err
}

// tellOfCheckpoints says which of them outlive a machine, since they hold all that its steps wrote.
func tellOfCheckpoints(p *workspace.Project, m machine.Slot) {
	all, _ := checkpoint.All(p.Home) // `cache list` says why not
	var titles []string
	var size int64
	for _, c := range slices.Backward(all) {
		if slices.ContainsFunc(c.Users, func(u checkpoint.User) bool { return u.SharesFolder(userOf(p, "")) && u.Machine == m.Name }) {
			if title := c.Chain[len(c.Chain)-1].Title; !slices.Contains(titles, title) {
				titles = append(titles, title)
			}
			size += c.Size()
		}
	}
	if len(titles) > 0 {
		m.Task.Sayf("its checkpoints stay: %s (%s); `devbox cache clear %s` removes them", strings.Join(titles, ", "), ui.Bytes(size), m.Name)
	}
}

func usesCache(p *workspace.Project) bool {
	return slices.ContainsFunc(p.File.Machines, func(m *devfile.Machine) bool { return m.Cache })
}
