package machine

import (
	"cmp"
	"context"
	"errors"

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
	key          state.Key
	keys         guest.Keys
	// hostKey is set for a copy of a shareable checkpoint, whose own host keys are no secret.
	hostKey state.Key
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
	r.Login.PublishedKeys, d.source = was.PublishedKeys, from.Source
	r.Todo = state.Todo{}
	restoring := &Restoring{draft: d, from: from}
	if r.Login.SharedKey != "" {
		return restoring, nil
	}
	lent, lentErr := lentKey(d.Machine, from.Shareable)
	if restoring.key, err = state.NewKey(); err == nil && from.Shareable {
		restoring.hostKey, err = state.NewHostKey()
	}
	if err := cmp.Or(lentErr, err); err != nil {
		return nil, err
	}
	restoring.keys = guest.Keys{Lent: lent.Public, Saved: was.LoginKey, Own: restoring.key.Public}
	// The lent key stands in for the machine's own, until the guest has that.
	return restoring, state.WriteFile(r.KeyPath(), []byte(cmp.Or(lent.Private, restoring.key.Private)), 0o600)
}

// isHandedOver is true of a guest that finds its keys in its seed.
func (r *Restoring) isHandedOver() bool { return r.from.Shareable && r.keys.Lent == "" }

// prepareLogin completes the blueprint, and pins the host keys that the guest will first answer with.
func (r *Restoring) prepareLogin(blueprint *provider.Blueprint) (err error) {
	pins := r.draft.record.KnownHostsPath()
	switch {
	case r.isHandedOver():
		handover := guest.Handover{Saved: r.keys.Saved, Own: r.keys.Own, HostKey: r.hostKey}
		blueprint.Seed.BootScript = handover.Script()
		blueprint.Identity, err = handover.Message()
		return cmp.Or(err, guest.Pin(pins, r.hostKey.Public))
	case r.from.Shareable:
		return guest.Pin(pins, r.from.Identity.PublishedKeys...)
	}
	return state.WriteFile(pins, []byte(r.from.Identity.KnownHosts), 0o600)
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
	if err := r.prepareLogin(&blueprint); err != nil {
		return err
	}
	fingerprint, err := d.saver().Fingerprint(ctx, d.value())
	if err != nil {
		return err
	}
	release, err := d.store().Lock(r.from.Chain).Acquire(ctx, d.task)
	if err != nil {
		return err
	}
	defer release()
	image, reason, err := d.store().Open(ctx, r.from, fingerprint)
	if err != nil {
		return err
	}
	if r.WhyBooted = reason; r.memoryFailed {
		image, r.WhyBooted = image.WithoutMemory(), "its memory could not be restored"
	}
	d.record.Placement, err = d.saver().RestoreImage(ctx, d.value(), blueprint, image)
	release()
	if r.mayBootAfter(ctx, err) {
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
	wake := guest.WakeRestored
	if r.WhyBooted != "" {
		if err := awaitGuest(ctx, running); err != nil {
			return err
		}
		wake = guest.ReturnLogin
	} else if r.isHandedOver() {
		if err := awaitIdentity(ctx, d.Machine); err != nil {
			return err
		}
	}
	return running.overShared(ctx, "waking the guest", func(ctx context.Context, conn guest.Runner) error {
		if err := wake(ctx, conn, r.keys); err != nil {
			return err
		}
		return r.replaceKnownKeys(ctx, conn)
	})
}

// replaceKnownKeys follows a first login with the lent key.
func (r *Restoring) replaceKnownKeys(ctx context.Context, conn guest.Runner) error {
	if r.from.Identity.KeyCopied {
		if err := guest.ReplaceKeyCopies(ctx, conn, r.keys); err != nil {
			return err
		}
	}
	if !r.from.Shareable || r.isHandedOver() {
		return nil
	}
	if err := guest.AddHostKey(ctx, conn, r.hostKey); err != nil {
		return err
	}
	return guest.Pin(r.draft.record.KnownHostsPath(), r.hostKey.Public)
}

// LacksMemory reports whether it has booted from a shared checkpoint, and would be spared that by one of its own.
func (r *Restoring) LacksMemory() bool {
	return r.from.Shareable && r.WhyBooted != "" && whyNoMemory(r.draft.record) == ""
}

// Keep makes it a machine like any other, on which these steps are done.
func (r *Restoring) Keep(steps []Step) error {
	d := r.draft
	if r.key.Private != "" {
		if err := state.WriteFile(d.record.KeyPath(), []byte(r.key.Private), 0o600); err != nil {
			return err
		}
	}
	for guestPath, uses := range r.from.Chain.Uses() {
		if err := pairingsOf(d.record).SetUses(guestPath, uses); err != nil {
			return err
		}
	}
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
	return makeReady(ctx, r.draft.Machine, func(_ context.Context, running *Running) error {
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
