package machine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"devbox/internal/build"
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
func templateSeed(d *draft) cloudinit.Seed {
	user := d.record.Login.User
	setup := guest.Setup{User: user, Hosts: []guest.Host{guest.OwnHost(templateHostname)}}
	return cloudinit.Seed{Hostname: templateHostname, User: user, Script: setup.FirstBoot()}
}

// warmChain has all that devbox puts into the saved guest.
func warmChain(d *draft) build.Chain {
	spec, seed, in := d.templateSpec(), templateSeed(d), state.StepInputs{}
	userData, _ := seed.UserData() // only a user's own can be wrong
	in.Add("box", d.image.Digest)
	in.Add("hardware", fmt.Sprintf("%q %q %d %d %d %v", spec.Arch, d.record.Firmware, spec.CPUs, spec.Memory, spec.DiskSize, d.declared.Options.Settings()))
	in.Add("devbox's own set-up", string(userData), guest.TemplateScript(seed.User))
	return build.Chain{{Kind: build.WarmImage, Inputs: in}}
}

// continueWarmUp takes over an earlier command's template, if that still runs and is what the draft would boot.
func continueWarmUp(d *draft, earlier *Machine) bool {
	from, r := earlier.record, d.record
	if !earlier.isWarmingUp() || earlier.now != provider.Running || PlaceOf(from) != PlaceOf(r) {
		return false
	}
	if !d.CanBeSaved() || whyCold(d) != "" || from.Operation.Subject != warmUpSubject(d) {
		return false
	}
	r.Stamp, r.Operation, r.Placement, r.Notes = from.Stamp, from.Operation, from.Placement, from.Notes
	r.Login.Port = from.Login.Port
	return true
}

func warmUpSubject(d *draft) string {
	return warmChain(d).Key() + d.saver().Storage() + fenceOf(d.record)
}

// templateKeyPath holds a login key that nothing else accepts, so that a warm image can be shared.
func templateKeyPath(d *draft) string { return d.record.Path("template_key") }

func templateKnownHosts(d *draft) string { return d.record.Path("template_known_hosts") }

// makeImage boots the template and saves it. If the boot fails or is interrupted, the template stays.
func (w *warmStart) makeImage(ctx context.Context) error {
	start := time.Now()
	if w.isWarmingUp() {
		w.task.Sayf("going on with the full boot that makes this box's warm image")
	} else if err := w.startTemplate(ctx); err != nil {
		return err
	}
	if err := w.dial(ctx); err != nil {
		return err
	}
	target := guest.TargetOf(w.record)
	target.Keys, target.KnownHosts = []string{templateKeyPath(w.draft)}, templateKnownHosts(w.draft)
	conn, err := awaitBoot(ctx, w.Machine, guest.Boot{Target: target, Ready: func(ctx context.Context, r guest.Runner) error {
		_, err := guest.AwaitCloudInit(ctx, r)
		return err
	}})
	if err != nil {
		return err
	}
	defer conn.Close()
	learnDrivers(ctx, w.slot, conn, w.record)

	// The domain type that worked may not be the one that was tried first.
	fingerprint, err := w.saver().Fingerprint(ctx, w.template())
	if err != nil {
		return err
	}
	// From here on the template answers no login, so no later command can go on with it.
	if err := w.begin(state.Create, ""); err != nil {
		return err
	}
	key, err := state.EnsureKey(templateKeyPath(w.draft))
	if err != nil {
		return err
	}
	w.tried = &checkpoint.Checkpoint{
		Chain: w.chain, Moment: state.NewID(), Fingerprint: fingerprint, Box: w.image.Digest, InstanceID: w.instanceID(),
		Identity: checkpoint.Identity{LoginKey: key.Public}, Shareable: true, Fence: fenceOf(w.record),
	}
	w.fresh = true
	wait := w.task.Wait("preparing the guest to be saved")
	err = guest.PrepareTemplate(ctx, conn, target.User)
	wait.End()
	if err == nil {
		err = w.saveTemplate(ctx)
	}
	if errors.Is(err, provider.ErrNoSpace) { // the box is not to blame
		w.tried = nil
	}
	if err != nil {
		return coldError{fmt.Errorf("the warm image could not be saved: %w", err)}
	}
	w.task.Took("warm image saved", start)
	_ = os.Remove(templateKeyPath(w.draft)) // no guest answers to it any more
	defer func(domainType string) { w.record.DomainType = domainType }(w.record.DomainType)
	return w.startOver(ctx)
}

func (w *warmStart) saveTemplate(ctx context.Context) error {
	release, err := w.store().HoldSweeps(ctx)
	if err != nil {
		return err
	}
	defer release()
	if err := w.saver().Pause(ctx, w.template()); err != nil {
		return err
	}
	if w.tried.Image, err = w.saver().SaveImage(ctx, w.template(), provider.Saving{Memory: true}); err != nil {
		return err
	}
	return w.store().Keep(w.tried)
}

func (w *warmStart) startTemplate(ctx context.Context) error {
	w.task.Sayf("full boot (making this box's warm image; later machines start in seconds)")
	key, err := state.EnsureKey(templateKeyPath(w.draft))
	if err != nil {
		return err
	}
	seed := templateSeed(w.draft)
	seed.InstanceID, seed.AuthorizedKey = w.instanceID(), key.Public
	if w.record.Spec.Fenced { // which spares each copy the work
		seed.BootScript = guest.FenceScript()
	}
	if seed.HostKey, err = state.NewKey(); err != nil {
		return err
	}
	if err := guest.Pin(templateKnownHosts(w.draft), seed.HostKey.Public); err != nil {
		return err
	}
	blueprint := provider.Blueprint{Config: w.declared.Config, Options: w.declared.Options, Image: w.image, Seed: seed}
	if w.record.Placement, err = w.hv.Create(ctx, w.template(), blueprint); err != nil {
		return err
	}
	return w.begin(state.WarmUp, warmUpSubject(w.draft))
}
