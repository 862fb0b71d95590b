package libvirt

import (
	"bytes"
	"context"
	"errors"
	"path"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// coldError means that a machine cannot start warm, though a full boot may well work.
type coldError struct{ reason string }

func (e coldError) Error() string { return e.reason }

// whyCold returns what rules a warm start out, or "".
func whyCold(bp *provider.Blueprint) string {
	switch c := bp.Config; {
	case !c.WarmStart:
		return "warm_start is false"
	case !c.CloudInit.Empty():
		return "its own cloud_init must run at a first boot"
	case len(c.Mounts()) > 0:
		return "a mount cannot be added to a saved guest"
	case !c.SSH.Enabled:
		return "a warm start needs SSH"
	case bp.Seed.User == "":
		return "the box brings its own login"
	case len(bp.Image.Extra) > 0:
		return "the box has several disks"
	}
	return ""
}

// createFastest makes the machine from its box's warm image, making that first if need be, or else with a full boot.
func (s *site) createFastest(bp *provider.Blueprint, base *backing, prove proof) error {
	fullBoot := func(reason string) error {
		s.task.Sayf("full boot (%s)", reason)
		return s.createCold(bp, base, prove)
	}
	if reason := whyCold(bp); reason != "" {
		return fullBoot(reason)
	}
	limit, err := cacheLimit()
	if err != nil {
		return err
	}
	t, err := s.template(bp, base)
	if err != nil {
		return err
	}
	w, fresh, err := t.clone(bp, prove)
	cold, failed := errors.AsType[coldError](err)
	switch {
	case err == nil && fresh:
		return s.trimCache(limit)
	case !failed:
		return err
	case w == nil:
		return fullBoot(cold.reason)
	}
	s.m.Unfinished.Grow = false
	if err := s.removeMachine(); err != nil {
		return err
	}
	// If this fails too, the fault lies with the machine or the host, and the image stays.
	if err := fullBoot("a warm start failed: " + cold.reason); err != nil {
		return err
	}
	return s.discard(w, fresh, cold.reason)
}

// discard drops an image that failed. If even a new one did, that is remembered, to spare later machines the detour.
func (s *site) discard(w *warmImage, fresh bool, reason string) error {
	release, err := s.warmLock(w.Key).Acquire(s.ctx, s.task)
	if err != nil {
		return err
	}
	defer release()
	if current, err := readWarm(w.path); err != nil || current != nil && current.Memory != w.Memory {
		return err // another machine has replaced it meanwhile
	}
	if err := s.evict(w); err != nil || !fresh {
		return err
	}
	return state.Write(w.path, &warmImage{Key: w.Key, Base: w.Base, Unusable: reason})
}

// clone restores the template's image as the machine, and gives it its identity.
func (t *template) clone(bp *provider.Blueprint, prove proof) (w *warmImage, fresh bool, err error) {
	key, err := t.key()
	if err != nil {
		return nil, false, err
	}
	// Machines that start together wait here for one boot. And there is one header, so they restore in turn.
	release, err := t.warmLock(key).Acquire(t.ctx, t.task)
	if err != nil {
		return nil, false, err
	}
	defer release()
	if w, err = t.cached(key); err != nil {
		return nil, false, err
	}
	if fresh = w == nil; fresh {
		w = &warmImage{Key: key, Base: path.Base(t.base.path), Pool: t.notes.Pool, path: t.warmPath(key)}
		if err := t.save(w, prove); err != nil {
			return w, fresh, err
		}
		if err := state.Write(w.path, w); err != nil {
			return w, fresh, err
		}
	}
	start := time.Now()
	identity, err := t.identity(bp)
	if err != nil {
		return w, fresh, err
	}
	dom, err := t.restore(w, bp, identity)
	release()
	if err != nil {
		return w, fresh, err
	}
	t.task.Took("restored from warm image", start)
	return w, fresh, t.adopt(dom, identity)
}

// cached returns the usable image for a key, nil if there is none, or a coldError if none can be had.
func (t *template) cached(key string) (*warmImage, error) {
	w, err := readWarm(t.warmPath(key))
	switch {
	case w == nil || err != nil:
		return nil, err
	case w.Unusable != "" && time.Since(w.used) < verdictLife:
		return nil, coldError{"a warm start failed earlier: " + w.Unusable}
	case w.Unusable != "":
		return nil, w.forget()
	}
	if whole, err := w.whole(t.disks); err != nil {
		return nil, err
	} else if !whole {
		t.task.Warnf("the warm image is missing or damaged")
		return nil, t.evict(w)
	}
	return w, w.touch()
}

func (s *site) identity(bp *provider.Blueprint) (guest.Identity, error) {
	key, err := state.EnsureKey(s.m.KeyPath())
	return guest.Identity{
		Hostname: s.m.Spec.Hostname, HostKey: bp.Seed.HostKey, Key: key.Public, Retired: bp.Seed.AuthorizedKey,
		Devices: len(s.m.Spec.NICs)+len(s.m.Spec.Disks) > 0, Setup: bp.Setup,
	}, err
}

func (t *template) restore(w *warmImage, bp *provider.Blueprint, identity guest.Identity) (lv.Domain, error) {
	// Under another instance id, cloud-init would undo the identity at the next boot.
	seed := bp.Seed
	seed.InstanceID, seed.AuthorizedKey = w.InstanceID, identity.Key
	message, err := identity.Message()
	if err != nil {
		return lv.Domain{}, coldError{err.Error()}
	}
	if err := t.makeVolumes(&backing{t.disks.path(w.Disk), "qcow2"}, t.layout.spec.DiskSize, seed, message); err != nil {
		return lv.Domain{}, err
	}
	// Defined first, or the restored domain would be transient.
	dom, err := t.define(t.m.Spec)
	if err != nil {
		return dom, err
	}
	// The template's boot is this guest's boot too.
	if err := t.logs.putBytes(t.volumeName(logVolume), []byte(w.Console)); err != nil {
		return dom, err
	}
	if err := t.furnish(); err != nil {
		return dom, err
	}
	header, err := t.headerFor(w)
	if err == nil {
		err = t.disks.write(w.Memory, bytes.NewReader(header), int64(len(header)))
	}
	if err == nil {
		err = t.showing("restoring the warm image", func() error { return t.lv.DomainRestore(t.disks.path(w.Memory)) })
	}
	if err != nil {
		return dom, coldError{ui.LastLines(err.Error(), 1)}
	}
	if size := t.m.Spec.DiskSize; size > t.layout.spec.DiskSize {
		// A restored guest learns of a larger disk only from a resize while it runs.
		t.m.Unfinished.Grow = true
		return dom, t.lv.DomainBlockResize(dom, "vda", uint64(size), lv.DomainBlockResizeBytes)
	}
	return dom, nil
}

// headerFor rewrites the saved domain as this machine. QEMU accepts devices that the saved guest did not have.
func (t *template) headerFor(w *warmImage) ([]byte, error) {
	var saved libvirtxml.Domain
	if err := saved.Unmarshal(w.Header.XML); err != nil || saved.OS == nil || saved.Devices == nil {
		return nil, errSaveImage
	}
	own, err := t.site.layout(t.m.Spec)
	if err != nil {
		return nil, err
	}
	own.personalize(&saved)
	saved.SecLabel, saved.Devices.Serials[0].Log.Append = nil, "on"
	text, err := saved.Marshal()
	if err != nil {
		return nil, err
	}
	return w.Header.with(text)
}

// adoptLimit is far above what a restored guest needs, even on a crowded host.
const adoptLimit = 2 * time.Minute

// adopt waits for a restored guest to take on its identity. Until it has, the record stays in its creating phase.
func (t *template) adopt(dom lv.Domain, identity guest.Identity) error {
	if err := t.reach(dom); err != nil {
		return err
	}
	shared, err := guest.SharedOf(t.m.Machine)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(t.ctx, adoptLimit, errors.New("the restored guest does not answer"))
	defer cancel()
	err = t.showing("waiting for the guest's own keys", func() error {
		return guest.AwaitIdentity(ctx, guest.TargetOf(t.m.Machine), shared, func() (string, error) { return t.watchLog("", t.volumeName(logVolume)) })
	})
	if err != nil {
		return coldError{err.Error()}
	}
	t.m.Login.Warm, t.m.Login.Secured, t.m.Setup = true, true, identity.Setup.Digest()
	return nil
}
