package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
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
func (m *Machine) CanBeSaved() bool { return m.saver() != nil }

// HadFirstBoot is false of a machine that was restored from a warm image or a checkpoint.
func HadFirstBoot(m *Machine) bool { return m.record.InstanceID == "" }

func (m *Machine) saver() provider.ImageSaver {
	saver, _ := m.hv.Provider.(provider.ImageSaver)
	return saver
}

func (m *Machine) store() checkpoint.Store {
	return checkpoint.NewStore(m.slot.Home, m.record.Provider, m.record.Endpoint, m.saver(), m.task).For(m.slot.Shared, fenceOf(m.record))
}

// Saving is a machine, and the checkpoint to make of it. That has its chain and its user, and SaveCheckpoints adds the rest.
type Saving struct {
	Running    *Running
	Checkpoint *checkpoint.Checkpoint
	// Since is the machine's last checkpoint, if that was saved with More.
	Since *checkpoint.Checkpoint
	// More means that another may follow. If none does, EndCheckpoints is due.
	More bool

	keys     guest.Keys
	prepared guest.Prepared
}

// SaveCheckpoints saves machines as they all are at one moment, and lets them go on.
// Seal then completes their chains, or says why they are of no use.
func SaveCheckpoints(ctx context.Context, machines []*Saving, seal func() error) error {
	start := time.Now()
	each := func(work func(*Saving, context.Context) error) error {
		var all errgroup.Group
		for _, s := range machines {
			all.Go(func() error { return work(s, ctx) })
		}
		return all.Wait()
	}
	release, err := machines[0].Running.store().HoldSweeps(ctx)
	if err != nil {
		return err
	}
	defer release()
	var unsaved error
	for _, work := range []func(*Saving, context.Context) error{(*Saving).prepare, (*Saving).pause, (*Saving).saveImage} {
		if unsaved == nil {
			unsaved = each(work)
		}
	}
	if err := cmp.Or(context.Cause(ctx), each((*Saving).goOn)); err != nil {
		return err
	}
	if unsaved == nil {
		unsaved = seal()
	}
	if unsaved == nil {
		unsaved = keepAll(machines, time.Since(start))
	}
	release()
	trimmed := map[Place]bool{}
	for _, s := range machines {
		if at := PlaceOf(s.Running.record); !trimmed[at] {
			trimmed[at] = true
			warn(s.Running.task, s.Running.store().Trim(ctx))
		}
	}
	if unsaved != nil {
		return cmp.Or(context.Cause(ctx), fmt.Errorf("%w: %w", ErrNotSaved, unsaved))
	}
	return nil
}

// whyNoMemory returns what limits a machine's checkpoints to its disks, as far as the record tells, or "".
func whyNoMemory(r *state.Machine) string {
	asksDHCP := func(nic state.NIC) bool { return !nic.Address.IsValid() && !nic.Unconfigured }
	switch {
	case len(r.Spec.Mounts) > 0:
		return "it has a mount"
	case slices.ContainsFunc(r.Spec.NICs, asksDHCP):
		return "it must ask DHCP for its address"
	case r.Login.WindowsShell != "":
		return "it runs Windows"
	}
	return ""
}

// lendingKeys are those of a machine that is saved, and goes on.
func lendingKeys(m *Machine) (guest.Keys, error) {
	if m.record.Login.SharedKey != "" {
		return guest.Keys{}, nil
	}
	lent, lentErr := lentKey(m, m.slot.Project.IsPush())
	own, ownErr := state.EnsureKey(m.record.KeyPath())
	return guest.Keys{Lent: lent.Public, Saved: own.Public, Own: own.Public}, cmp.Or(lentErr, ownErr)
}

// lentKey is what a saved guest accepts for a first login. A shareable one that has a seed needs none. One that has
// no seed takes a key that is as secret as the login which its box brings.
func lentKey(m *Machine, shareable bool) (state.Key, error) {
	switch {
	case !shareable:
		return state.EnsureKey(m.slot.Home.InsecureKeyPath())
	case !m.record.Login.Own:
		return state.Key{}, nil
	}
	boxKey, _ := os.ReadFile(boxKeyPath(m.record)) // few boxes have one
	ownKey, _ := os.ReadFile(m.slot.Settings.PrivateKey)
	return state.DeriveKey(fmt.Sprintf("%q", []string{m.record.BoxDigest, string(boxKey), string(ownKey)}))
}

func (s *Saving) prepare(ctx context.Context) (err error) {
	m, r, c := s.Running, s.Running.record, s.Checkpoint
	if err := m.RequireRunning(); err != nil { // the step may have shut it down
		return err
	}
	stopCompanion(ctx, m.Machine)
	if s.keys, err = lendingKeys(m.Machine); err != nil {
		return err
	}
	pins, err := os.ReadFile(r.KnownHostsPath())
	if err != nil {
		return err
	}
	c.Box, c.InstanceID, c.WhyNoMemory, c.Fence = r.BoxDigest, m.instanceID(), whyNoMemory(r), fenceOf(r)
	c.Identity = checkpoint.Identity{
		Ancestor: cmp.Or(r.Ancestor, r.Stamp), KnownHosts: string(pins), LoginKey: s.keys.Own, LentKey: s.keys.Lent,
		PublishedKeys: r.Login.PublishedKeys, WindowsShell: r.Login.WindowsShell, Setup: r.Setup,
	}
	if c.Source = m.source; m.slot.Project.IsPush() {
		if r.Login.WindowsShell != "" {
			return errors.New("a Windows guest cannot be shared")
		}
		pinned, err := guest.Pinned(r.KnownHostsPath())
		if err != nil {
			return err
		}
		c.Source, c.Shareable, c.Identity.PublishedKeys = m.slot.Shared.URL, true, slices.Concat(r.Login.PublishedKeys, pinned)
	}
	if c.Fingerprint, err = m.saver().Fingerprint(ctx, m.value()); err != nil {
		return err
	}
	pausePackageJobs(ctx, m)
	r.Todo.ReturnLogin, r.Todo.EndTracking = true, r.Todo.EndTracking || s.More
	if err := r.Save(); err != nil {
		return err
	}
	err = m.overShared(ctx, "preparing the guest to be saved", func(ctx context.Context, conn guest.Runner) (err error) {
		s.prepared, err = guest.PrepareCheckpoint(ctx, conn, r.Login.User, s.keys, c.WhyNoMemory == "")
		return err
	})
	if c.Identity.KeyCopied = s.prepared.KeyCopied; !s.prepared.Waiting {
		c.WhyNoMemory = cmp.Or(c.WhyNoMemory, "the guest lacks sudo or a hardware clock")
	}
	return err
}

func (s *Saving) pause(ctx context.Context) error {
	m := s.Running
	m.record.Todo.SetClock = true
	if err := m.begin(state.Pause, ""); err != nil {
		return err
	}
	return m.saver().Pause(ctx, m.value())
}

func (s *Saving) saveImage(ctx context.Context) (err error) {
	m, how := s.Running, provider.Saving{Memory: s.Checkpoint.WhyNoMemory == "", Track: s.More}
	if s.Since != nil {
		how.Since = &s.Since.Image
	}
	if s.Checkpoint.Image, err = m.saver().SaveImage(ctx, m.value(), how); err == nil {
		m.record.Todo.EndTracking = s.More
	}
	return err
}

// goOn undoes prepare and pause, however far those came.
func (s *Saving) goOn(ctx context.Context) error {
	m, todo := s.Running, &s.Running.record.Todo
	if !todo.ReturnLogin {
		return nil
	}
	if err := m.hv.Start(ctx, m.value()); err != nil {
		return err
	}
	err := m.overShared(ctx, "setting the clock", func(ctx context.Context, conn guest.Runner) error {
		if s.prepared.Waiting && guest.WakeSaved(ctx, conn, s.keys) == nil {
			todo.ReturnLogin = false
			return nil
		}
		if err := guest.ReturnLogin(ctx, conn, s.keys); err != nil {
			return err
		}
		todo.ReturnLogin = false
		return guest.SetClock(ctx, conn)
	})
	if _, refused := errors.AsType[*guest.ExitError](err); refused { // a step may have taken sudo away
		warn(m.task, err)
	} else if err != nil {
		return err
	}
	todo.SetClock = false
	return m.end()
}

// EndCheckpoints clears away what the saving of checkpoints has left in a machine, also if that was cut short.
func EndCheckpoints(ctx context.Context, r *Running) error {
	todo := &r.record.Todo
	if !todo.ReturnLogin && !todo.EndTracking {
		return nil
	}
	if todo.ReturnLogin {
		keys, err := lendingKeys(r.Machine)
		if err == nil {
			err = r.overShared(ctx, "checking the login", func(ctx context.Context, conn guest.Runner) error { return guest.ReturnLogin(ctx, conn, keys) })
		}
		if err != nil {
			return err
		}
		todo.ReturnLogin = false
	}
	// It only costs the next checkpoint its size, so a failure waits for the next start.
	todo.EndTracking = todo.EndTracking && r.CanBeSaved() && r.saver().EndTracking(ctx, r.value()) != nil
	return r.record.Save()
}

func keepAll(machines []*Saving, took time.Duration) error {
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
		if err := s.Running.store().Keep(s.Checkpoint); err != nil {
			return err
		}
	}
	return nil
}
