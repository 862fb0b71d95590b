package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"devbox/internal/checkpoint"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// ErrNotSaved marks a checkpoint that could not be made, of machines that are as well as before.
var ErrNotSaved = errors.New("no checkpoint is saved")

// CanBeSaved reports whether the machine's provider keeps checkpoints.
func (m *Machine) CanBeSaved() bool {
	_, saves := m.hv.Provider.(provider.ImageSaver)
	return saves
}

// HadFirstBoot is false of a machine that was restored from a warm image or a checkpoint.
func (m *Machine) HadFirstBoot() bool { return m.record.InstanceID == "" }

// Saving is a machine, and the checkpoint to make of it. That has its Owner and its Chain, and SaveCheckpoints adds the rest.
type Saving struct {
	*Running
	Checkpoint *checkpoint.Checkpoint
	// waiting means that the guest is prepared for a restore, and must be woken.
	waiting bool
}

// SaveCheckpoints saves machines as they all are at one moment, and lets them go on.
func SaveCheckpoints(ctx context.Context, machines []*Saving) error {
	start := time.Now()
	each := func(work func(*Saving, context.Context) error) error {
		var all errgroup.Group
		for _, s := range machines {
			all.Go(func() error { return work(s, ctx) })
		}
		return all.Wait()
	}
	release, err := machines[0].store().HoldSweeps(ctx)
	if err != nil {
		return err
	}
	defer release()
	unsaved := each((*Saving).prepare)
	if unsaved == nil {
		unsaved = each((*Saving).pause)
	}
	if unsaved == nil {
		unsaved = each((*Saving).copyImage)
	}
	if err := cmp.Or(context.Cause(ctx), each((*Saving).goOn)); err != nil {
		return err
	}
	if unsaved == nil {
		unsaved = keepAll(ctx, machines, time.Since(start))
	}
	release()
	trimmed := map[Place]bool{}
	for _, s := range machines {
		if at := PlaceOf(s.record); !trimmed[at] {
			trimmed[at] = true
			warn(s.task, s.store().Trim(ctx))
		}
	}
	if unsaved != nil {
		return cmp.Or(context.Cause(ctx), fmt.Errorf("%w: %w", ErrNotSaved, unsaved))
	}
	return nil
}

func (m *Machine) saver() provider.ImageSaver {
	saver, _ := m.hv.Provider.(provider.ImageSaver) // its Outline has made sure
	return saver
}

func (m *Machine) store() checkpoint.Store { return m.checkpoints(m.saver()) }

// whyNoMemory returns what limits the machine's checkpoints to its disks, as far as the record tells, or "".
func (m *Machine) whyNoMemory() string {
	asksDHCP := func(nic state.NIC) bool { return !nic.Address.IsValid() && !nic.Unconfigured }
	switch spec := m.record.Spec; {
	case len(spec.Mounts) > 0:
		return "it has a mount"
	case slices.ContainsFunc(spec.NICs, asksDHCP):
		return "it must ask DHCP for its address"
	case m.record.Login.WindowsShell != "":
		return "it runs Windows"
	}
	return ""
}

// keyFiles are those that hold the machine's side of its login.
func keyFiles(r *state.Machine) []string {
	files := []string{r.HostKeyPath(), r.KnownHostsPath()}
	if r.Login.SharedKey == "" {
		files = append(files, r.KeyPath())
	}
	return files
}

func (s *Saving) prepare(ctx context.Context) (err error) {
	r, c := s.record, s.Checkpoint
	if err := s.RequireRunning(); err != nil { // the step may have shut it down
		return err
	}
	s.stopCompanion(ctx)
	c.Box, c.InstanceID = r.BoxDigest, s.instanceID()
	c.Identity = checkpoint.Identity{
		Ancestor: cmp.Or(r.Ancestor, r.Stamp), Files: map[string]string{}, WindowsShell: r.Login.WindowsShell, Setup: r.Setup,
	}
	for _, path := range keyFiles(r) {
		if text, err := os.ReadFile(path); err == nil {
			c.Identity.Files[filepath.Base(path)] = string(text)
		} else if !errors.Is(err, fs.ErrNotExist) { // a box that brings its login brings its host key
			return err
		}
	}
	if c.Fingerprint, err = s.saver().Fingerprint(ctx, s.value()); err != nil {
		return err
	}
	s.pausePackageJobs(ctx)
	if c.WhyNoMemory = s.whyNoMemory(); c.WhyNoMemory != "" {
		return s.flush(ctx)
	}
	return s.overShared(ctx, "preparing the guest to be saved", func(ctx context.Context, conn guest.Runner) (err error) {
		if s.waiting, err = guest.PrepareCheckpoint(ctx, conn, r.Login.User); !s.waiting {
			c.WhyNoMemory = "the guest lacks sudo or a hardware clock"
		}
		return err
	})
}

func (s *Saving) pause(ctx context.Context) error {
	s.record.Todo.SetClock = true
	if err := s.begin(state.Pause, ""); err != nil {
		return err
	}
	return s.saver().Pause(ctx, s.value())
}

func (s *Saving) copyImage(ctx context.Context) (err error) {
	s.Checkpoint.Image, err = s.saver().CopyImage(ctx, s.value(), s.Checkpoint.WhyNoMemory == "")
	return err
}

// goOn undoes prepare and pause, however far those came.
func (s *Saving) goOn(ctx context.Context) error {
	if s.record.Operation.Name != state.Pause && !s.waiting {
		return nil
	}
	if err := s.hv.Start(ctx, s.value()); err != nil {
		return err
	}
	setClock := guest.SetClock
	if s.waiting {
		setClock = guest.WakeSaved
	}
	err := s.overShared(ctx, "setting the clock", setClock)
	if _, refused := errors.AsType[*guest.ExitError](err); refused { // a step may have taken sudo away
		warn(s.task, err)
	} else if err != nil {
		return err
	}
	s.record.Todo.SetClock = false
	return s.end()
}

func keepAll(ctx context.Context, machines []*Saving, took time.Duration) error {
	limit, err := checkpoint.Limit()
	if err != nil {
		return err
	}
	var size int64
	for _, s := range machines {
		size += s.Checkpoint.Size()
	}
	if size > limit {
		return ui.Errorf("it takes %s, and the cache may hold %s", ui.Bytes(size), ui.Bytes(limit)).WithHint("raise %s.", checkpoint.LimitVariable)
	}
	moment := state.NewID()
	for _, s := range machines {
		s.Checkpoint.Moment, s.Checkpoint.SaveTime = moment, took
		if err := s.store().Keep(ctx, s.Checkpoint); err != nil {
			return err
		}
	}
	return nil
}
