package project

import (
	"context"
	"os"
	"slices"

	"devbox/internal/companion"
	"devbox/internal/machine"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Accompany is the process that keeps one running machine's folders live in the background. It ends with the machine.
func (h *Host) Accompany(ctx context.Context, projectID, name string, settings companion.Settings) error {
	records, err := h.Home.Projects()
	at := slices.IndexFunc(records, func(record *state.Project) bool { return record.ID == projectID })
	if at < 0 {
		return ui.Join(ui.Errorf("there is no project %s", projectID), err)
	}
	p, err := h.reopen(records[at])
	if err != nil {
		return err
	}
	// It must not keep the user from unmounting the folder that it was started in.
	if err := os.Chdir("/"); err != nil {
		return err
	}
	return p.slot(name).Watch(ctx, machine.Watching{Settings: settings, Moved: func() {}, Disconnect: p.disconnect})
}

// renewCompanions follows a command that has held the machines' locks.
func (p *Project) renewCompanions(ctx context.Context, names []string) {
	p.batch(names).each(ctx, func(ctx context.Context, m *member) error {
		m.RenewCompanion(ctx)
		return nil
	})
}

// stopOutdatedCompanions comes before the ports are checked, since any companion may hold one that a block now wants.
func (p *Project) stopOutdatedCompanions(ctx context.Context) {
	for name := range p.existing {
		p.slot(name).StopOutdatedCompanion(ctx)
	}
}

// createFolders makes the host folders that the Devfile asks to be made.
func (p *Project) createFolders(names []string) error {
	for _, name := range names {
		for _, f := range p.declared(name).Folders {
			if !f.Create {
				continue
			}
			if err := os.MkdirAll(f.Host, 0o777); err != nil {
				return f.Block.Faultf("create", "the host folder cannot be made: %v", err)
			}
		}
	}
	return nil
}

// withAutoPorts lists the machines, other than these, whose companions stopOutdatedCompanions may have ended.
func (p *Project) withAutoPorts(except []string) (names []string) {
	for name := range p.existing {
		if m := p.declared(name); m != nil && m.AutoPorts && !slices.Contains(except, name) {
			names = append(names, name)
		}
	}
	return names
}
