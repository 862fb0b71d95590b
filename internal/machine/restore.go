package machine

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"

	"devbox/internal/checkpoint"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Restoring is a new machine that is being made from a checkpoint. The steps are Load, Wake, Keep and MakeReady, so
// that several machines can take each together. Until Keep the machine is litter, which Abandon or a later command removes.
type Restoring struct {
	draft *draft
	from  *checkpoint.Checkpoint
	// WhyBooted says why it is made from the disks alone. It is empty if it has the memory too.
	WhyBooted string
	// memoryFailed is true once the memory has been tried in vain.
	memoryFailed bool
	conn         guest.Conn
}

// Restore records the machine, and gives it the checkpoint's identity.
func (s Slot) Restore(ctx context.Context, declared Declared, from *checkpoint.Checkpoint) (*Restoring, error) {
	d, err := s.recordedDraft(ctx, declared)
	if err != nil {
		return nil, err
	}
	if d.isWarmingUp() {
		if err := d.startOver(ctx); err != nil {
			return nil, err
		}
	}
	r, was := d.record, from.Identity
	r.Ancestor, r.InstanceID, r.Setup = was.Ancestor, from.InstanceID, was.Setup
	r.Login.Secured, r.Login.WindowsShell = true, was.WindowsShell
	r.Todo = state.Todo{}
	for _, path := range keyFiles(r) {
		if text, kept := was.Files[filepath.Base(path)]; kept {
			if err := state.WriteFile(path, []byte(text), 0o600); err != nil {
				return nil, err
			}
		}
	}
	return &Restoring{draft: d, from: from}, nil
}

// Load makes the machine. One that has its memory is left paused.
func (r *Restoring) Load(ctx context.Context) error {
	d := r.draft
	if d.record.BoxDigest != r.from.Box {
		return errors.New("the box has just changed")
	}
	blueprint, err := d.blueprint()
	if err != nil {
		return err
	}
	blueprint.Paused = true
	// The blueprint pins only the seeded host key, and a step may have made others.
	pins := d.record.KnownHostsPath()
	if err := state.WriteFile(pins, []byte(r.from.Identity.Files[filepath.Base(pins)]), 0o600); err != nil {
		return err
	}
	fingerprint, err := d.saver().Fingerprint(ctx, d.value())
	if err != nil {
		return err
	}
	tried := false
	err = d.store().Use(ctx, r.from, fingerprint, func(image provider.Image, reason string) (err error) {
		if r.memoryFailed {
			image, reason = image.WithoutMemory(), "its memory could not be restored"
		}
		tried, r.WhyBooted = true, reason
		d.record.Placement, err = d.saver().RestoreImage(ctx, d.value(), blueprint, image)
		return err
	})
	if tried && r.mayBootAfter(ctx, err) {
		return r.loadDisks(ctx, err)
	}
	return err
}

// mayBootAfter reports whether an error may be the memory's fault.
func (r *Restoring) mayBootAfter(ctx context.Context, err error) bool {
	return err != nil && ctx.Err() == nil && r.WhyBooted == "" && !errors.Is(err, provider.ErrNoSpace)
}

func (r *Restoring) loadDisks(ctx context.Context, cause error) error {
	r.draft.task.Warnf("the checkpoint's memory cannot be restored, so the machine boots from its disk: %s", ui.LastLines(cause.Error(), 1))
	r.memoryFailed = true
	if err := r.draft.startOver(ctx); err != nil {
		return err
	}
	return r.Load(ctx)
}

// Wake returns when the guest runs and can be logged in to, with the right time and randomness of its own.
func (r *Restoring) Wake(ctx context.Context) error {
	err := r.wake(ctx)
	if r.mayBootAfter(ctx, err) {
		if err = r.loadDisks(ctx, err); err == nil {
			err = r.wake(ctx)
		}
	}
	if err == nil && r.memoryFailed { // only now is it known that the memory was at fault, and not the host
		warn(r.draft.task, r.draft.store().DropMemory(ctx, r.from, r.WhyBooted))
	}
	return err
}

func (r *Restoring) wake(ctx context.Context) error {
	d := r.draft
	if err := d.hv.Start(ctx, d.value()); err != nil {
		return err
	}
	d.now = provider.Running
	if err := d.dial(ctx); err != nil && !errors.Is(err, provider.ErrPort) { // MakeReady reports that
		return err
	}
	running := &Running{Machine: d.Machine}
	defer func() { r.conn = running.conn }()
	if r.WhyBooted != "" {
		return running.awaitGuest(ctx)
	}
	return running.overShared(ctx, "waking the guest", guest.WakeRestored)
}

// Keep makes it a machine like any other, on which these steps are done.
func (r *Restoring) Keep(steps []Step) error {
	d := r.draft
	for _, step := range steps {
		if err := d.record.SetStep(step.Key, step.Digest, step.Inputs(d.slot.Name)); err != nil {
			return err
		}
	}
	// Its first boot is long past. After a kill here, the next command has only to log in.
	d.record.WasReady = true
	return d.end()
}

// MakeReady ends what Keep has begun.
func (r *Restoring) MakeReady(ctx context.Context) (*Running, error) {
	return r.draft.makeReady(ctx, func(running *Running, _ context.Context) error {
		running.conn, running.packageJobsPaused = r.conn, r.WhyBooted == ""
		return nil
	})
}

// Abandon removes the machine.
func (r *Restoring) Abandon(ctx context.Context) error {
	if r.conn != nil {
		r.conn.Close()
	}
	return cmp.Or(context.Cause(ctx), r.draft.remove(ctx))
}
