package machine

import (
	"context"
	"slices"
	"time"

	"devbox/internal/companion"
	"devbox/internal/folder"
	"devbox/internal/forward"
	"devbox/internal/guest"
	"devbox/internal/state"
)

// This file is what commands do with a machine's companion.

func (s Slot) companionPlace(record *state.Machine) companion.Place {
	place := companion.Place{Alive: s.Home.Lock("companion-" + s.Project.ID + "-" + s.Name)}
	if record != nil {
		place.Dir, place.Folders = record.Path(""), record.FoldersLock()
	}
	return place
}

// stopCompanion returns once the port blocks are the hypervisor's again. A watch gives them back in its own time.
func stopCompanion(ctx context.Context, m *Machine) {
	for start := time.Now(); m.slot.Project != nil && time.Since(start) < describeLimit; {
		m.slot.companionPlace(m.record).Stop(ctx)
		if m.record.PortsLock().Holder() == 0 || guest.Sleep(ctx, 20*time.Millisecond) != nil {
			return
		}
	}
}

func wantsCompanion(s Slot, record *state.Machine) bool {
	if !record.Exists() || !record.WasReady || requireLogin(record) != nil || record.Login.WindowsShell != "" || s.Project.Run != nil {
		return false
	}
	return s.Settings.Companion.Ports || len(relayable(record)) > 0 || s.hasFolders(record, false)
}

// describeLimit is how long a companion that is still logging in may take to answer.
const describeLimit = 10 * time.Second

func describeCompanion(ctx context.Context, s Slot, record *state.Machine) (companion.Description, error) {
	ctx, cancel := context.WithTimeout(ctx, describeLimit)
	defer cancel()
	return s.companionPlace(record).Describe(ctx)
}

// StopOutdatedCompanion ends one that does not do what the Devfile now says, and so frees the ports that it holds.
func StopOutdatedCompanion(ctx context.Context, s Slot) {
	record, _ := s.Record()
	if record == nil || s.Settings.Undeclared || s.companionPlace(record).Alive.Holder() == 0 {
		return
	}
	running, err := describeCompanion(ctx, s, record)
	if err == nil && !running.Foreground && (!wantsCompanion(s, record) || !running.Equal(s.Settings.Companion)) {
		s.companionPlace(record).Stop(ctx)
	}
}

// StartCompanion gives a running machine one if it needs one, unless a command is working on it and will do so itself.
func StartCompanion(ctx context.Context, s Slot) {
	record, _ := s.Record()
	if s.Program == "" || !wantsCompanion(s, record) || s.Project.MachineLock(s.Name).Holder() != 0 {
		return
	}
	if err := s.companionPlace(record).Start(ctx, s.Program, s.Project.ID, s.Name, s.Settings.Companion); err != nil {
		s.Task.Warnf("its folders and ports are not live, since devbox cannot start itself in the background: %v", err)
	}
}

// RenewCompanion ends a command that has held the machine's lock.
func RenewCompanion(ctx context.Context, s Slot) {
	StopOutdatedCompanion(ctx, s)
	if record, _ := s.Record(); s.Program == "" || !wantsCompanion(s, record) || s.companionPlace(record).Alive.Holder() != 0 {
		return
	}
	if m, err := s.Peek(ctx); err == nil && m.RequireRunning() == nil {
		StartCompanion(ctx, s)
	}
}

// Sharing is the state of a machine's two-way folders, and of the ports that its companion forwards.
type Sharing struct {
	Live bool
	// Connecting means that the companion is there, and has yet to reach the guest.
	Connecting bool
	Folders    []*folder.Pairing
	Forwards   []forward.Forward
}

// SharingOf changes nothing.
func SharingOf(ctx context.Context, m *Machine) (sharing Sharing, err error) {
	if m.RequireRunning() == nil && m.slot.companionPlace(m.record).Alive.Holder() != 0 {
		running, err := describeCompanion(ctx, m.slot, m.record)
		sharing.Live, sharing.Forwards = err == nil, running.Forwards
		sharing.Connecting = err != nil && ctx.Err() != nil
	}
	sharing.Folders, err = pairingsOf(m.record).Pairings()
	sharing.Folders = slices.DeleteFunc(sharing.Folders, func(p *folder.Pairing) bool { return !p.TwoWay })
	return sharing, err
}
