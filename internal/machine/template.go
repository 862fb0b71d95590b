package machine

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"devbox/internal/checkpoint"
	"devbox/internal/cloudinit"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
)

// The first machine of a box boots as a template: with no identity, to be saved as the box's warm image.

const templateHostname = "devbox"

// templateSpec leaves out what a restored copy can be given, so that one image serves many machines.
func (d *draft) templateSpec() state.Spec {
	spec := d.record.Spec
	spec.DiskSize = min(spec.DiskSize, max(provider.DefaultDiskSize, d.image.VirtualSize))
	spec.NICs, spec.Disks, spec.Ports = nil, nil, nil
	return spec
}

func (d *draft) template() provider.Machine {
	template := d.value()
	template.Spec = d.templateSpec()
	return template
}

// templateSeed lacks its keys and its instance id.
func (d *draft) templateSeed() cloudinit.Seed {
	user := d.record.Login.User
	setup := guest.Setup{User: user, Hosts: []guest.Host{guest.OwnHost(templateHostname)}}
	return cloudinit.Seed{Hostname: templateHostname, User: user, Script: setup.FirstBoot()}
}

// templateKey digests all that devbox puts into the saved guest.
func (d *draft) templateKey(saver provider.ImageSaver) string {
	spec, seed := d.templateSpec(), d.templateSeed()
	insecure, _ := state.EnsureKey(d.slot.Home.InsecureKeyPath()) // the blueprint reports a key that cannot be had
	seed.AuthorizedKey = insecure.Public
	userData, _ := seed.UserData() // only a user's own can be wrong
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %d %d %d %v %q %q",
		saver.Storage(), d.image.Digest, spec.Arch, d.record.Firmware, spec.CPUs, spec.Memory, spec.DiskSize,
		d.declared.Options.Settings(), userData, guest.TemplateScript(seed.User)))
	return fmt.Sprintf("%.12x", sum)
}

// continueWarmUp takes over an earlier command's template, if that still runs and is what the draft would boot.
func (d *draft) continueWarmUp(earlier *Machine) bool {
	from, r := earlier.record, d.record
	if !earlier.isWarmingUp() || earlier.now != provider.Running || PlaceOf(from) != PlaceOf(r) {
		return false
	}
	saver, saves := d.hv.Provider.(provider.ImageSaver)
	if !saves || d.whyCold() != "" || from.Operation.Subject != d.templateKey(saver) {
		return false
	}
	r.Stamp, r.Operation, r.Placement, r.Notes = from.Stamp, from.Operation, from.Placement, from.Notes
	r.Login.Port = from.Login.Port
	return true
}

func (d *draft) templateKnownHosts() string { return d.record.Path("template_known_hosts") }

// makeImage boots the template and saves it. If the boot fails or is interrupted, the template stays.
func (w *warmStart) makeImage(ctx context.Context, key string) error {
	start := time.Now()
	if w.isWarmingUp() {
		w.task.Sayf("going on with the full boot that makes this box's warm image")
	} else if err := w.startTemplate(ctx, key); err != nil {
		return err
	}
	if err := w.dial(ctx); err != nil {
		return err
	}
	target := guest.TargetOf(w.record)
	target.Keys, target.KnownHosts = []string{w.slot.Home.InsecureKeyPath()}, w.templateKnownHosts()
	conn, err := w.awaitBoot(ctx, guest.Boot{Target: target, Ready: func(ctx context.Context, r guest.Runner) error {
		_, err := guest.AwaitCloudInit(ctx, r)
		return err
	}})
	if err != nil {
		return err
	}
	defer conn.Close()
	w.slot.learnDrivers(ctx, conn, w.record)

	// The domain type that worked may not be the one that was tried first.
	fingerprint, err := w.saver.Fingerprint(ctx, w.template())
	if err != nil {
		return err
	}
	// From here on the template answers no login, so no later command can go on with it.
	if err := w.begin(state.Create, ""); err != nil {
		return err
	}
	w.tried = &checkpoint.Checkpoint{Key: key, Fingerprint: fingerprint, Box: w.image.Digest, InstanceID: w.instanceID()}
	w.fresh = true
	wait := w.task.Wait("preparing the guest to be saved")
	err = guest.PrepareTemplate(ctx, conn, target.User)
	wait.End()
	if err == nil {
		err = w.store.Save(ctx, w.template(), w.tried)
	}
	if errors.Is(err, provider.ErrNoSpace) { // the box is not to blame
		w.tried = nil
	}
	if err != nil {
		return coldError{fmt.Errorf("the warm image could not be saved: %w", err)}
	}
	w.task.Took("warm image saved", start)
	return nil
}

func (w *warmStart) startTemplate(ctx context.Context, key string) error {
	w.task.Sayf("full boot (making this box's warm image; later machines start in seconds)")
	insecure, err := state.EnsureKey(w.slot.Home.InsecureKeyPath())
	if err != nil {
		return err
	}
	seed := w.templateSeed()
	seed.InstanceID, seed.AuthorizedKey = w.instanceID(), insecure.Public
	if seed.HostKey, err = state.NewKey(); err != nil {
		return err
	}
	if err := guest.Pin(w.templateKnownHosts(), seed.HostKey.Public); err != nil {
		return err
	}
	blueprint := provider.Blueprint{Config: w.declared.Config, Options: w.declared.Options, Image: w.image, Seed: seed, Template: true}
	if w.record.Placement, err = w.hv.Create(ctx, w.template(), blueprint); err != nil {
		return err
	}
	return w.begin(state.WarmUp, key)
}
