package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"devbox/internal/devfile"
	"devbox/internal/folder"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// This file has the syncs of two-way folders that other commands do on their way.

// twoWayFolders follows the Devfile. If that is invalid or no longer has the machine, the folders are as at their last sync.
func (s Slot) twoWayFolders(record *state.Machine) ([]folder.Sync, folder.Pairs, error) {
	pairs, err := folder.ReadPairs(syncDir(record))
	if !record.WasReady || requireLogin(record) != nil {
		return nil, pairs, err
	}
	folders := s.Settings.Folders
	if s.Settings.Undeclared {
		for _, last := range pairs.Syncs() {
			folders = append(folders, devfile.Folder{Host: last.Host, Guest: last.Guest, Exclude: last.Exclude, TwoWay: true})
		}
	}
	return onlyTwoWay(s.syncs(record, folders, false)), pairs, err
}

// answerLimit is how long a guest that is about to be stopped or destroyed may take to show that it is alive.
const answerLimit = time.Minute

// syncIfAlive keeps a guest that hangs from holding up the command that would end it.
func (m *Machine) syncIfAlive(ctx context.Context, syncs []folder.Sync) error {
	if err := m.findAccess(ctx); err != nil && !errors.Is(err, provider.ErrPort) {
		return err
	}
	r := &Running{Machine: m}
	defer r.Close()
	brief, cancel := context.WithTimeoutCause(ctx, answerLimit, errors.New("the guest does not answer"))
	defer cancel()
	err := r.overShared(brief, "waiting for the guest", func(ctx context.Context, conn guest.Runner) error {
		return conn.Run(ctx, guest.Command{Script: ":"})
	})
	if err != nil {
		return cmp.Or(context.Cause(brief), err)
	}
	return r.syncEach(ctx, syncs)
}

// syncBeforeStop only warns of a failure, since the guest's disk keeps its changes.
func (m *Machine) syncBeforeStop(ctx context.Context) error {
	syncs, _, err := m.slot.twoWayFolders(m.record)
	if len(syncs) == 0 || m.now != provider.Running {
		return nil
	}
	if err == nil {
		err = m.syncIfAlive(ctx, syncs)
	}
	if err == nil && !m.synced.onlyInGuest {
		var pairs folder.Pairs
		pairs, err = folder.ReadPairs(syncDir(m.record))
		err = errors.Join(err, pairs.Rest())
	}
	if err != nil && ctx.Err() == nil {
		warn(m.task, fmt.Errorf("the guest's changes stay in it: %w", err))
	}
	return context.Cause(ctx)
}

// syncAfterStart only warns of a failure, since the machine does run.
func (r *Running) syncAfterStart(ctx context.Context) {
	syncs, _, err := r.slot.twoWayFolders(r.record)
	if err == nil {
		err = r.syncEach(ctx, syncs)
	}
	warn(r.task, err)
}

// SyncBeforeDestroy brings to the host all that only the guest has in its two-way folders.
// A machine that was stopped without a sync is started for it.
func (s Slot) SyncBeforeDestroy(ctx context.Context) error {
	record, _ := s.Record() // Destroy deals with one that is damaged.
	if !record.Exists() || record.Operation.Name == state.Destroy {
		return nil
	}
	syncs, pairs, err := s.twoWayFolders(record)
	if len(syncs) == 0 || err != nil {
		return err
	}
	m, err := s.Peek(ctx)
	if errors.Is(err, ErrNotCreated) {
		return nil
	} else if err != nil {
		return err
	}
	if m.now != provider.Running {
		if pairs.AtRest() {
			return nil
		}
		if !slices.ContainsFunc(syncs, hasHostFolder) {
			return ui.Errorf("there is no folder %s on the host", syncs[0].Host)
		}
		s.Task.Sayf("it may have changes that the host lacks, so it runs once more")
		r, err := m.Start(ctx)
		if err != nil {
			return err
		}
		r.Close()
	}
	for i := range syncs {
		syncs[i].Last = true
	}
	if err := m.syncIfAlive(ctx, syncs); err != nil || m.InStep() {
		return err
	}
	return ui.Errorf("some of its files cannot be copied")
}

func hasHostFolder(s folder.Sync) bool {
	_, err := os.Stat(s.Host)
	return err == nil
}

// WithFolders runs a session of `ssh` between two syncs of the two-way folders, and returns its error.
// They are kept in step all along in a shell. Their trouble is only warned of, and never while the session runs.
func (s Slot) WithFolders(ctx context.Context, conn guest.Runner, shell bool, session func() error) error {
	record, err := s.Record()
	if err != nil {
		return session()
	}
	syncs, _, err := s.twoWayFolders(record)
	if warn(s.Task, err); len(syncs) == 0 {
		return session()
	}
	var report syncReport
	run := func(one folder.Sync) error {
		defer s.Task.Busy("syncing " + one.Guest).End()
		result, err := one.Run(ctx, conn)
		report.warnings(s, one, result)
		return err
	}
	for _, one := range syncs {
		if err := run(one); ctx.Err() == nil {
			warn(s.Task, s.explainSync(one, err))
		}
	}
	stop := func() []folder.Result { return make([]folder.Result, len(syncs)) }
	if shell {
		stop = watchSilently(ctx, conn, syncs)
	}
	sessionErr := session()
	for i, meanwhile := range stop() {
		report.warnings(s, syncs[i], meanwhile)
		if ctx.Err() != nil {
			continue
		}
		// A command that reboots the guest ends the connection. The next sync carries its changes.
		if err := s.syncAsking(ctx, syncs[i], run); !errors.Is(err, guest.ErrLost) && ctx.Err() == nil {
			warn(s.Task, err)
		}
	}
	return sessionErr
}

// retryPause follows a failure of a watch that no one is told of.
const retryPause = 5 * time.Second

// watchSilently keeps folders in step until stop is called, which returns for each what a later sync would not report again.
func watchSilently(ctx context.Context, conn guest.Runner, syncs []folder.Sync) (stop func() []folder.Result) {
	ctx, cancel := context.WithCancel(ctx)
	results := make([]folder.Result, len(syncs))
	var watchers sync.WaitGroup
	for i, one := range syncs {
		keep := func(result folder.Result, _ error) {
			results[i].Held = append(results[i].Held, result.Held...)
			results[i].Rescued = append(results[i].Rescued, result.Rescued...)
			results[i].RescuedTo = cmp.Or(result.RescuedTo, results[i].RescuedTo)
		}
		watchers.Go(func() {
			for ended := error(nil); ended == nil; ended = guest.Sleep(ctx, retryPause) {
				_ = one.Watch(ctx, conn, keep)
			}
		})
	}
	return func() []folder.Result {
		cancel()
		watchers.Wait()
		return results
	}
}
