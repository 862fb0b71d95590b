package machine

import (
	"context"

	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Prune destroys the stopped machines of projects whose folder is gone, and whatever
// bears this installation's stamp on the default hypervisor but has no record.
func (h *Host) Prune(ctx context.Context, confirm Confirm) error {
	leftovers, err := h.findLeftovers(ctx)
	if err != nil {
		return err
	}
	var rows [][]string
	doomed := 0
	for _, l := range leftovers {
		fate := "left alone, since it is " + string(l.state)
		if l.removable() {
			fate, doomed = "to be destroyed", doomed+1
		}
		rows = append(rows, []string{l.project.record.Dir, l.name, fate})
	}
	if len(rows) > 0 {
		if err := h.UI.Table([]string{"MISSING FOLDER", "MACHINE", ""}, rows); err != nil {
			return err
		}
	}
	if doomed == 0 {
		h.UI.Sayf("Nothing to prune.")
		return nil
	}
	if err := confirm("A missing folder may be a drive that is not mounted. Destroy these machines, with their disks?"); err != nil {
		return err
	}
	var errs []error
	for _, l := range leftovers {
		if l.removable() {
			errs = append(errs, l.remove(ctx))
		}
	}
	return ui.Join(errs...)
}

// leftover is a machine that no project folder leads to.
type leftover struct {
	project *Project
	name    string
	state   provider.State
	stray   *state.Machine // stands in for the record, if there is none
}

func (l leftover) removable() bool { return l.state != provider.Running && l.state != provider.Unknown }

func (l leftover) remove(ctx context.Context) error {
	if l.stray != nil {
		v := &vm{p: l.project, name: l.name, task: l.project.UI.Task(l.name), record: l.stray}
		if err := v.connect(ctx); err != nil {
			return err
		}
		return v.blame(ui.Join(v.hv.Destroy(ctx, v.machine()), v.releaseNetworks(ctx)))
	}
	return l.project.change(ctx, []string{l.name}, func(b *batch) error {
		// The question may have been open for a long time.
		if current, err := l.project.record.Current(); err != nil || !current.Gone() {
			return err
		}
		if now, err := b.vms[0].inspect(ctx); err != nil || now == provider.Running {
			return err
		}
		return b.destroy(ctx)
	})
}

func (h *Host) findLeftovers(ctx context.Context) (leftovers []leftover, err error) {
	projects, err := h.projects()
	if err != nil {
		return nil, err
	}
	for _, p := range projects {
		if !p.record.Gone() {
			continue
		}
		for _, status := range p.statuses(ctx, p.Names()) {
			leftovers = append(leftovers, leftover{project: p, name: status.Name, state: status.State})
		}
	}
	strays, err := h.findStrays(ctx)
	if err != nil {
		h.UI.Sayf("Machines with no record were not looked for: %v", err)
	}
	return append(leftovers, strays...), ctx.Err()
}

func (h *Host) findStrays(ctx context.Context) (strays []leftover, err error) {
	p, at, hv, err := h.defaultHypervisor(ctx)
	if err != nil {
		return nil, err
	}
	// Listed before the records are read: a record is saved before its machine is made.
	owned, err := hv.List(ctx)
	if err != nil {
		return nil, err
	}
	for _, o := range owned {
		if h.Home.MayRecord(o.Stamp) {
			continue
		}
		record := &state.Machine{Name: o.Name, Stamp: o.Stamp, Provider: at.provider, Endpoint: at.endpoint}
		now, _ := hv.Inspect(ctx, &provider.Machine{Machine: record, Task: h.UI.Task(o.Name)})
		name := o.Name
		if name == "" {
			name = "disks of " + o.Stamp.String()
		}
		strays = append(strays, leftover{project: p, name: name, state: now, stray: record})
	}
	return strays, nil
}

// defaultHypervisor is where a project with no provider block puts its machines. The Project stands in for one.
func (h *Host) defaultHypervisor(ctx context.Context) (*Project, place, provider.Provider, error) {
	p, err := h.withoutDevfile()
	if err != nil {
		return nil, place{}, nil, err
	}
	at, err := p.newPlace(h.kinds[0].Name)
	if err != nil {
		return nil, at, nil, err
	}
	hv, err := p.connect(ctx, at)
	return p, at, hv, err
}
