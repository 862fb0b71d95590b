package machine

import (
	"context"
	"errors"
	"time"

	"devbox/internal/build"
	"devbox/internal/checkpoint"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// boot makes the machine in the fastest way that works, and returns when it is ready.
func (d *draft) boot(ctx context.Context) (*Running, error) {
	if !d.CanBeSaved() {
		return d.bootCold(ctx)
	}
	if reason := whyCold(d); reason != "" {
		return d.fullBoot(ctx, reason)
	}
	w := &warmStart{draft: d, chain: warmChain(d)}
	err := w.restore(ctx)
	if cold, ok := errors.AsType[coldError](err); ok && ctx.Err() == nil {
		return w.fallBack(ctx, cold)
	}
	if err != nil {
		return nil, err
	}
	if w.fresh {
		warn(d.task, w.store().Trim(ctx))
	}
	return makeReady(ctx, d.Machine, func(_ context.Context, r *Running) error {
		r.packageJobsPaused = true // it has come with the identity
		return nil
	})
}

// whyCold returns what rules a warm start out, or "".
func whyCold(d *draft) string {
	switch c := d.declared.Config; {
	case !c.WarmStart:
		return "warm_start is false"
	case !c.CloudInit.Empty():
		return "its own cloud_init must run at a first boot"
	case len(c.Mounts()) > 0:
		return "a mount cannot be added to a saved guest"
	case !c.SSH.Enabled:
		return "a warm start needs SSH"
	case d.record.Login.Own:
		return "the box brings its own login"
	case d.image == nil:
		return "it is not made from a box"
	case len(d.image.Extra) > 0:
		return "the box has several disks"
	}
	return ""
}

func (d *draft) fullBoot(ctx context.Context, reason string) (*Running, error) {
	d.task.Sayf("full boot (%s)", reason)
	return d.bootCold(ctx)
}

// startOver removes all that the hypervisor has of the draft.
func (d *draft) startOver(ctx context.Context) error {
	r := d.record
	if err := d.begin(state.Create, ""); err != nil {
		return err
	}
	d.closeShared(ctx)
	if err := d.hv.Destroy(ctx, d.value()); err != nil {
		return err
	}
	r.Placement, r.Todo = state.Placement{}, state.Todo{}
	return nil
}

// coldError means that a machine cannot start warm, though a full boot may well work.
type coldError struct{ error }

// warmStart makes a machine from its box's warm image.
type warmStart struct {
	*draft
	chain build.Chain

	// tried is the image that is being made or restored. Fresh means that this machine made or fetched it.
	tried *checkpoint.Checkpoint
	fresh bool
}

// restore returns once the machine runs under its own identity.
func (w *warmStart) restore(ctx context.Context) error {
	// Machines that start together wait here for one boot, and then restore in turn.
	release, err := w.store().Lock(w.chain).For(w.slot.Name+" to finish with the warm image").Acquire(ctx, w.task)
	if err != nil {
		return err
	}
	defer release()
	if err := w.findOrMakeImage(ctx); err != nil {
		return err
	}
	endTurn, err := w.awaitTurn(ctx)
	if err != nil {
		return err
	}
	defer endTurn()
	start := time.Now()
	blueprint, identity, err := w.identity()
	if err != nil {
		return err
	}
	if blueprint.Identity, err = identity.Message(); err != nil {
		w.tried = nil
		return coldError{err}
	}
	r := w.record
	r.Placement, err = w.saver().RestoreImage(ctx, w.value(), blueprint, w.tried.Image)
	release()
	if err == nil {
		w.task.Took("restored from warm image", start)
		err = awaitIdentity(ctx, w.Machine)
	}
	if errors.Is(err, provider.ErrNoSpace) { // the image is not to blame, and a full boot needs more room
		return err
	}
	if err != nil {
		return coldError{ui.Errorf("a warm start failed: %s", ui.LastLines(err.Error(), 1))}
	}
	w.now = provider.Running
	r.Login.Secured, r.Setup = true, identity.Setup.Digest()
	r.InstanceID, w.source = w.tried.InstanceID, w.tried.Source
	r.Todo.GrowRoot = r.Spec.DiskSize > w.templateSpec().DiskSize
	return w.end()
}

// awaitTurn limits how many guests wake at once. Far more than the host has cores would all be late, and miss identityLimit.
func (w *warmStart) awaitTurn(ctx context.Context) (end func(), err error) {
	defer w.task.Wait("waiting for other machines to start").End()
	select {
	case w.slot.Waking <- struct{}{}:
		return func() { <-w.slot.Waking }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (w *warmStart) findOrMakeImage(ctx context.Context) error {
	fingerprint, err := w.saver().Fingerprint(ctx, w.template())
	if err != nil {
		return err
	}
	saved, err := w.store().Related(w.chain)
	if err != nil {
		return coldError{err}
	}
	mayFetch := w.slot.Shared.IsUsable()
	for _, found := range saved {
		if found.Unusable != "" && found.Source != "" {
			mayFetch = false
			continue
		}
		if found.Fingerprint == fingerprint && found.Unusable != "" {
			return coldError{errors.New("a warm start failed earlier: " + found.Unusable)}
		}
		if found.Fingerprint == fingerprint {
			image, _, err := w.store().Open(ctx, found, fingerprint)
			if err != nil && !errors.Is(err, checkpoint.ErrDamaged) {
				return coldError{err}
			}
			if image.Memory != "" {
				if w.tried = found; w.isWarmingUp() { // another machine was quicker
					return w.startOver(ctx)
				}
				return nil
			}
			w.task.Warnf("the warm image is missing or damaged")
		}
		if err := w.store().Discard(found, ""); err != nil {
			return coldError{err}
		}
	}
	if mayFetch && !w.isWarmingUp() && w.fetchImage(ctx, fingerprint) {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return w.makeImage(ctx)
}

// wantedWarm is what the draft would look for in a shared cache.
func wantedWarm(d *draft, fingerprint string) checkpoint.Wanted {
	return checkpoint.Wanted{Store: d.store(), Machine: d.template(), Box: d.image, Fingerprint: fingerprint, Chain: warmChain(d)}
}

func (w *warmStart) fetchImage(ctx context.Context, fingerprint string) bool {
	offer := w.slot.Shared.Find(ctx, []checkpoint.Wanted{wantedWarm(w.draft, fingerprint)}, 1)
	if offer == nil {
		return false
	}
	fetched := w.slot.Shared.Fetch(ctx, offer, func(*checkpoint.Checkpoint) {})
	if fetched != nil {
		w.tried, w.fresh = fetched[0], true
	}
	return fetched != nil
}

// fallBack gives the machine a full boot. Only if that works was the image at fault, and not the machine or the host.
func (w *warmStart) fallBack(ctx context.Context, cause coldError) (*Running, error) {
	if err := w.startOver(ctx); err != nil {
		return nil, err
	}
	running, err := w.fullBoot(ctx, cause.Error())
	if err != nil || w.tried == nil {
		return running, err
	}
	reason := ""
	if w.fresh {
		reason = cause.Error()
	}
	warn(w.task, w.store().Discard(w.tried, reason))
	warn(w.task, w.store().Sweep(ctx))
	return running, nil
}

func (w *warmStart) identity() (provider.Blueprint, guest.Identity, error) {
	blueprint, err := w.blueprint()
	if err != nil {
		return blueprint, guest.Identity{}, err
	}
	setup, err := setupOf(w.Machine)
	if err != nil {
		return blueprint, guest.Identity{}, err
	}
	spec := w.record.Spec
	key, err := state.EnsureKey(w.record.KeyPath())
	identity := guest.Identity{
		Hostname: spec.Hostname, HostKey: blueprint.Seed.HostKey, Key: key.Public, Retired: w.tried.Identity.LoginKey,
		Devices: len(spec.NICs)+len(spec.Disks) > 0, Setup: setup,
		UUID: w.record.Stamp.UUID().String(), Provisioned: w.declared.Provisioned,
	}
	for _, f := range w.declared.Config.Folders {
		if !f.TwoWay && f.Owner == "" && f.Group == "" {
			identity.Folders = append(identity.Folders, f.Guest)
		}
	}
	// Under another instance id, cloud-init would undo the identity at the next boot.
	blueprint.Seed.InstanceID, blueprint.Seed.AuthorizedKey = w.tried.InstanceID, key.Public
	return blueprint, identity, err
}

// identityLimit is far above what a restored guest needs, even on a crowded host.
const identityLimit = 2 * time.Minute

// awaitIdentity leaves its login open as the shared one, for the user's first command.
func awaitIdentity(ctx context.Context, m *Machine) error {
	if err := m.dial(ctx); err != nil && !errors.Is(err, provider.ErrPort) { // makeReady reports that
		return err
	}
	shared, err := m.slot.Guests.Shared(m.record)
	if err != nil {
		return err
	}
	login := shared.Open
	if _, err := guest.FindOpenSSH(); err != nil {
		login = func(ctx context.Context) error {
			conn, err := m.slot.Guests.Dial(ctx, guest.TargetOf(m.record), 10*time.Second)
			if err == nil {
				conn.Close()
			}
			return err
		}
	}
	defer m.task.Wait("waiting for the guest to take its new SSH keys").End()
	ctx, cancel := context.WithTimeoutCause(ctx, identityLimit, errors.New("the restored guest does not answer"))
	defer cancel()
	return guest.AwaitIdentity(ctx, login, func(ctx context.Context) (string, error) { return consoleText(ctx, m) })
}
