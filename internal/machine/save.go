package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"devbox/internal/folder"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/tree"
	"devbox/internal/ui"
)

// This file gets a guest's work in two-way folders to the host, before the machine stops or its disk is lost.

// answerLimit is how long a guest that is about to be stopped or destroyed may take to show that it is alive.
const answerLimit = time.Minute

// syncIfAlive keeps a guest that hangs from holding up the command that would end it.
func syncIfAlive(ctx context.Context, m *Machine, request folder.Request) (synced passes, err error) {
	stopCompanion(ctx, m)
	if err := m.findAccess(ctx); err != nil && !errors.Is(err, provider.ErrPort) {
		return nil, err
	}
	r := &Running{Machine: m}
	defer r.Close()
	brief, cancel := context.WithTimeoutCause(ctx, answerLimit, errors.New("the guest does not answer"))
	defer cancel()
	err = r.overShared(brief, "waiting for the guest", func(ctx context.Context, conn guest.Runner) error {
		return conn.Run(ctx, guest.Command{Script: ":"})
	})
	if err != nil {
		return nil, cmp.Or(context.Cause(brief), err)
	}
	request.Thorough = true
	if request.Save {
		return syncAndTell(ctx, m.slot, m.record, request, r.overShared, everything)
	}
	return syncAndTell(ctx, m.slot, m.record, request, r.overShared, news)
}

// forgetRest takes back the word that a stopped guest has nothing to save, if an interrupted command has left it running.
func forgetRest(m *Machine) error {
	if m.now != provider.Running {
		return nil
	}
	return pairingsOf(m.record).Wake()
}

// syncBeforeStop only warns of a failure, since the guest's disk keeps its changes.
func syncBeforeStop(ctx context.Context, m *Machine) error {
	if m.now != provider.Running || !m.record.WasReady || !m.slot.hasFolders(m.record, false) {
		return nil
	}
	if _, err := syncIfAlive(ctx, m, folder.Request{Stopping: true}); err != nil && ctx.Err() == nil {
		warn(m.task, fmt.Errorf("the guest's changes stay in it: %w", err))
	}
	return context.Cause(ctx)
}

// SaveWork brings to the host all that only the guest has in its two-way folders, or else fails.
// With discard it only warns. A machine that may have such work is started for it.
func (s Slot) SaveWork(ctx context.Context, discard bool) error {
	record, _ := s.Record() // Destroy deals with one that is damaged
	if !record.Exists() || !record.WasReady || !s.hasFolders(record, false) {
		return nil
	}
	m, err := s.Peek(ctx)
	if errors.Is(err, ErrNotCreated) || err == nil && m.record.Operation.Name == state.Destroy && m.now != provider.Running {
		return nil
	}
	if err != nil {
		return s.unsaved(ctx, err, discard)
	}
	return s.unsaved(ctx, saveWork(ctx, m), discard)
}

func (s Slot) unsaved(ctx context.Context, cause error, discard bool) error {
	if cause == nil || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	reason := ui.LastLines(ui.Printable(cause.Error()), 2)
	if discard {
		s.Task.Warnf("changes in its two-way folders that have not reached the host are discarded: %s", reason)
		return nil
	}
	return ui.Errorf("it stays, since its two-way folders may hold work that cannot be saved on the host: %s", reason).
		WithHint("remove that cause and try again; after `devbox halt -f %s`, a guest that hangs is booted afresh for it. "+
			"Or pass --discard to give that work up.", s.Name)
}

func saveWork(ctx context.Context, m *Machine) error {
	if !m.record.WasReady || !m.slot.hasFolders(m.record, false) {
		return nil
	}
	if m.now != provider.Running {
		unsaved, err := pairingsOf(m.record).Unsaved(m.slot.specs(m.record))
		if len(unsaved) == 0 || err != nil {
			return err
		}
		m.task.Sayf("it may have changes that the host lacks, so it runs once more")
		r, err := m.Start(ctx)
		if r != nil {
			r.Close()
		} else if !errors.Is(err, provider.ErrPort) {
			return err
		}
	}
	synced, err := syncIfAlive(ctx, m, folder.Request{Save: true})
	if err == nil && !synced.inStep() {
		return errors.New("some of its files cannot be copied")
	}
	return err
}

// BeforeUpload sees to it that a copy to a path in a two-way folder destroys nothing that only the guest has.
func BeforeUpload(ctx context.Context, r *Running, target string) error {
	pairings, err := pairingsOf(r.record).Pairings()
	overlaps := func(p *folder.Pairing) bool {
		return p.TwoWay && (target == "/" || tree.Within(target, p.Guest) || tree.Within(p.Guest, target))
	}
	if err != nil || !slices.ContainsFunc(pairings, overlaps) {
		return err
	}
	request := folder.Request{Save: true, Only: strings.TrimSuffix(target, "/")}
	synced, err := syncAndTell(ctx, r.slot, r.record, request, r.overShared, warningsBefore)
	if err == nil && !synced.inStep() {
		return ui.Errorf("nothing is copied, since it might overwrite work that cannot be saved on the host")
	}
	return err
}
