package machine

import (
	"context"
	"slices"
	"time"

	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// This file refuses a mount that cannot work, before anything is booted or stopped for it.

const useTwoWay = `use type = "two-way", which works on every host and box`

// driverQuestionLimit bounds a question to a guest whose answer can be done without.
const driverQuestionLimit = 20 * time.Second

// CheckMounts finds a declared mount that the machine does not have yet, and is known not to get. It changes nothing.
// A guest that runs is asked if its box lacks the driver, since it may have another kernel by now. With ask it always is.
func CheckMounts(ctx context.Context, s Slot, d Declared, ask bool) error {
	mounts := d.Config.Mounts()
	if len(mounts) == 0 {
		return nil
	}
	record, _ := s.Record()
	if !record.Exists() || d.Kind.Name != record.Provider {
		return checkMountsOfNew(s, d)
	}
	if len(record.Spec.Mounts) > 0 && record.WasReady {
		return nil
	}
	driver, err := mountDriver(d, record.Endpoint)
	if driver == "" {
		return err
	}
	lacks := boxLacks(s, d, driver)
	if !lacks && !ask {
		return nil
	}
	if missing, answered := askForMissingDrivers(ctx, s); answered {
		lacks = slices.Contains(missing, driver)
	} else if lacks {
		fault := noDriver(d, driver)
		fault.Hint += " If you have installed a kernel that has it, run `devbox resume " + s.Name + "` first, so that devbox can see that."
		return fault
	}
	if lacks {
		return noDriver(d, driver)
	}
	return nil
}

// checkMountsOfNew is CheckMounts for a machine that will be made from its box.
func checkMountsOfNew(s Slot, d Declared) error {
	if len(d.Config.Mounts()) == 0 {
		return nil
	}
	place, err := d.Place()
	if err != nil {
		return nil //nolint:nilerr // Whatever connects reports that.
	}
	driver, err := mountDriver(d, place.Endpoint)
	// A user's cloud_init may install the driver.
	if driver != "" && d.Spec.CloudInit == "" && boxLacks(s, d, driver) {
		return noDriver(d, driver)
	}
	return err
}

// mountDriver returns the file system that the hypervisor offers, or "" if that is not known.
func mountDriver(d Declared, endpoint string) (string, error) {
	if d.Mounter == nil {
		return "", nil
	}
	driver, err := d.Mounter.MountDriver(endpoint)
	if err != nil {
		return "", d.Config.Mounts()[0].Block.Faultf("type", "this computer cannot mount a folder: %v", err).
			WithHint("%s; or run: %s", useTwoWay, ui.HintOf(err))
	}
	return driver, nil
}

func noDriver(d Declared, driver string) *devfile.Fault {
	return d.Config.Mounts()[0].Block.Faultf("type", "this computer mounts a folder through %s, which the guest's kernel lacks", driver).
		WithHint("%s.", useTwoWay)
}

func boxLacks(s Slot, d Declared, driver string) bool {
	lock, err := d.LockFile()
	return err == nil && d.Options.NeedsBox() && slices.Contains(s.Boxes.MissingDrivers(d.Box, lock), driver)
}

func askForMissingDrivers(ctx context.Context, s Slot) (missing []string, answered bool) {
	ctx, cancel := context.WithTimeout(ctx, driverQuestionLimit)
	defer cancel()
	m, err := s.Peek(ctx)
	if err != nil || m.RequireRunning() != nil || requireLogin(m.record) != nil {
		return nil, false
	}
	r := &Running{Machine: m}
	defer r.Close()
	err = r.overShared(ctx, "asking the guest for its drivers", func(ctx context.Context, conn guest.Runner) (err error) {
		missing, err = guest.MissingDrivers(ctx, conn)
		return err
	})
	return missing, err == nil
}

// learnDrivers remembers what a guest's kernel lacks while that is still its box's own.
func learnDrivers(ctx context.Context, s Slot, conn guest.Runner, record *state.Machine) {
	if record.WasReady || record.BoxDigest == "" || record.Spec.CloudInit != "" {
		return
	}
	if missing, err := guest.MissingDrivers(ctx, conn); err == nil && len(missing) > 0 {
		_ = s.Boxes.NoteMissingDrivers(record.BoxDigest, missing) // Without it a mount only fails later.
	}
}
