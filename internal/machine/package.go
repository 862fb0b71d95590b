package machine

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"devbox/internal/box"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// scratchSuffix names the copy that Package works on. No machine's own name has a dot, and the machine's lock covers both.
const scratchSuffix = ".package"

// IsScratch reports whether a record is that of such a copy.
func IsScratch(name string) bool { return strings.HasSuffix(name, scratchSuffix) }

func scratchSlot(m *Machine) Slot {
	s := m.slot
	s.Name += scratchSuffix
	return s
}

func removeScratch(ctx context.Context, m *Machine) error {
	scratch, err := scratchSlot(m).load(ctx)
	if errors.Is(err, ErrNotCreated) {
		return nil
	}
	if err != nil {
		return err
	}
	return scratch.remove(ctx)
}

// Package makes a box of the machine. It copies the disk, boots the copy to free it of its identity, and stores that.
func Package(ctx context.Context, m *Machine, boxName string, replace bool) (image box.Image, err error) {
	exporter, err := ability[provider.Exporter](m, "package a machine")
	if err := cmp.Or(err, requireLogin(m.record), requireSettledDisk(m)); err != nil {
		return image, err
	}
	defer func() {
		if ctx.Err() == nil {
			err = ui.Join(err, removeScratch(ctx, m))
		}
	}()
	scratch, err := newScratch(m)
	if err != nil {
		return image, err
	}
	if err := whileStill(ctx, m, func() error { return exporter.Copy(ctx, m.value(), scratch.value()) }); err != nil {
		return image, err
	}
	shared, err := copiedFolders(m)
	if err != nil {
		return image, err
	}
	login := m.record.Login
	var key state.Key
	if login.Own { // such a box has no cloud-init to bring it a key
		if key, err = state.EnsureKey(boxKeyPath(scratch.record)); err != nil {
			return image, err
		}
	}
	if err := removeIdentity(ctx, scratch, shared, key.Public); err != nil {
		return image, err
	}
	if login.Own && login.User != vagrantLogin {
		m.task.Warnf("machines made from this box need ssh { user = %q }", login.User)
	}
	meta := box.Meta{Firmware: m.record.Firmware, Arch: m.record.Spec.Arch, Vagrant: login.Own, LoginKey: key.Private}
	return m.slot.Boxes.Import(ctx, m.task, boxName, meta, replace, func(w io.Writer) error { return exporter.Export(ctx, scratch.value(), w) })
}

// copiedFolders returns the guest's folders that hold files of this computer.
func copiedFolders(m *Machine) (paths []string, err error) {
	pairings, err := pairingsOf(m.record).Pairings()
	for _, p := range pairings {
		paths = append(paths, p.Guest)
	}
	for _, spec := range m.slot.specs(m.record) {
		paths = append(paths, spec.Guest)
	}
	return slices.Compact(slices.Sorted(slices.Values(paths))), err
}

// newScratch records a machine that has the same login and hardware, and is on no network.
func newScratch(m *Machine) (*Machine, error) {
	slot, from := scratchSlot(m), m.record
	r := slot.Project.NewMachine(slot.Name)
	r.Provider, r.Endpoint, r.DomainType = from.Provider, from.Endpoint, from.DomainType
	r.Firmware, r.Spec, r.Login = from.Firmware, from.Spec, from.Login
	r.Spec.NICs, r.Spec.Ports, r.Spec.Mounts, r.Spec.Disks = nil, nil, nil, nil
	r.Login.Port, r.Login.SharedKey = 0, from.KeyPath()
	pins, err := os.ReadFile(from.KnownHostsPath())
	if err != nil {
		return nil, err
	}
	scratch := &Machine{slot: slot, task: m.task, record: r, hv: m.hv}
	return scratch, cmp.Or(r.Save(), state.WriteFile(r.KnownHostsPath(), pins, 0o600))
}

// whileStill runs work while nothing writes to the machine's disk, and then puts the machine back as it was.
func whileStill(ctx context.Context, m *Machine, work func() error) error {
	if m.State() == provider.Stopped {
		return work()
	}
	r, err := m.Start(ctx)
	if err != nil {
		return err
	}
	err = r.InGuest(ctx, "flushing the disk", guest.Flush)
	r.Close()
	if err != nil {
		return err
	}
	if err := m.begin(state.Pause, ""); err != nil {
		return err
	}
	if len(m.record.Spec.Mounts) > 0 {
		m.task.Warnf("a machine with a mount cannot be suspended, so it is restarted")
		err = Halt(ctx, m, false)
	} else {
		err = saveMemory(ctx, m)
	}
	if err != nil {
		return err
	}
	failure := work()
	if r, err = m.Start(ctx); err != nil {
		return ui.Join(failure, err)
	}
	r.Close()
	return ui.Join(failure, m.end())
}

// removeIdentity boots the scratch machine, cleans it as guest.Scrub does, and waits until it is off.
func removeIdentity(ctx context.Context, m *Machine, shared []string, public string) error {
	m.task.Sayf("booting a copy, to remove its identity and keys")
	if err := m.hv.Start(ctx, m.value()); err != nil {
		return err
	}
	if err := m.dial(ctx); err != nil {
		return err
	}
	conn, err := awaitBoot(ctx, m, guest.Boot{Target: guest.TargetOf(m.record), Ready: func(ctx context.Context, conn guest.Runner) error {
		if result, err := guest.AwaitCloudInit(ctx, conn); !result.Ran {
			return err
		}
		return nil
	}})
	if err != nil { // its hint names the copy, which is about to go
		return ui.Errorf("the copy did not boot: %w", err).
			WithHint("check with `devbox reload %s` that the machine itself does.", strings.TrimSuffix(m.slot.Name, scratchSuffix))
	}
	defer conn.Close()
	wait := m.task.Wait("removing the machine's keys and id")
	err = guest.Scrub(ctx, conn, m.record.Login.User, public, shared)
	wait.End()
	if err != nil {
		return err
	}
	return shutDown(ctx, m)
}
