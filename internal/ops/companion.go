package ops

import (
	"context"
	"os"
	"slices"

	"devbox/internal/companion"
	"devbox/internal/machine"
	"devbox/internal/state"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// Accompany is the process that keeps one running machine's folders live in the background. It ends with the machine.
func Accompany(ctx context.Context, h *workspace.Host, projectID, name string, settings companion.Settings) error {
	record, err := recordOf(h, projectID)
	if err != nil {
		return err
	}
	p, err := h.Reopen(record)
	if err != nil {
		return err
	}
	// It must not keep the user from unmounting the folder that it was started in.
	if err := os.Chdir("/"); err != nil {
		return err
	}
	return machine.Watch(ctx, p.Slot(name), machine.Watching{Settings: settings, Moved: func() {}, Disconnect: p.Disconnect})
}

func recordOf(h *workspace.Host, projectID string) (*state.Project, error) {
	records, err := h.Home.Projects()
	at := slices.IndexFunc(records, func(record *state.Project) bool { return record.ID == projectID })
	if at < 0 {
		return nil, ui.Join(ui.Errorf("there is no project %s", projectID), err)
	}
	return records[at], nil
}

// renewCompanions follows a command that has held the machines' locks.
func renewCompanions(ctx context.Context, p *workspace.Project, names []string) {
	newBatch(p, names).each(ctx, func(ctx context.Context, m *member) error {
		machine.RenewCompanion(ctx, m.Slot)
		return nil
	})
}

// stopOutdatedCompanions comes before the ports are checked, since any companion may hold one that a block now wants.
func stopOutdatedCompanions(ctx context.Context, p *workspace.Project) {
	for name := range p.Existing {
		machine.StopOutdatedCompanion(ctx, p.Slot(name))
	}
}

// createFolders makes the host folders that the Devfile asks to be made.
func createFolders(p *workspace.Project, names []string) error {
	for _, name := range names {
		for _, f := range p.Declared(name).Folders {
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
func withAutoPorts(p *workspace.Project, except []string) (names []string) {
	for name := range p.Existing {
		if m := p.Declared(name); m != nil && m.AutoPorts && !slices.Contains(except, name) {
			names = append(names, name)
		}
	}
	return names
}
