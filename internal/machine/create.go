package machine

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"devbox/internal/box"
	"devbox/internal/cloudinit"
	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

const (
	defaultUser = "devbox"
	// vagrantLogin is the customary user and password of a Vagrant box.
	vagrantLogin = "vagrant"
)

// preflight checks a machine that is about to be created, so that its faults show before any machine is.
func (v *vm) preflight(ctx context.Context) error {
	if v.unreadable != nil || v.record.Exists() {
		if override := v.p.override; override != "" && v.record != nil && override != v.record.Provider {
			return UsageError{ui.Errorf("it already exists on %s", v.record.Provider).WithHint("destroy it first, or leave --provider out.")}
		}
		return nil
	}
	if _, err := v.recover(ctx); err != nil {
		return err
	}
	return v.checkNew(ctx)
}

// checkNew asks the provider whether it could make the machine as the Devfile now describes it.
func (v *vm) checkNew(ctx context.Context) error {
	draft, err := v.draft(ctx)
	if err != nil {
		return err
	}
	// The ports that the project's machines hold now are theirs to give up.
	config := *v.config
	config.Ports = slices.DeleteFunc(slices.Clone(config.Ports), func(port devfile.Port) bool { return v.record != nil && v.p.holdsPort(port.Host) })
	return draft.hv.Check(ctx, draft.machine(), &provider.Blueprint{Config: &config, Options: v.p.choices[v.name].options})
}

func (p *Project) holdsPort(host int) bool {
	for _, r := range p.existing {
		if r != nil && slices.ContainsFunc(r.Spec.Ports, func(port state.Port) bool { return r.HostPorts[port.Name] == host }) {
			return true
		}
	}
	return false
}

// draft is the machine with a new record that is not yet saved.
func (v *vm) draft(ctx context.Context) (*vm, error) {
	at, err := v.p.newPlace(v.p.choices[v.name].kind.Name)
	if err != nil {
		return nil, err
	}
	draft := &vm{p: v.p, name: v.name, config: v.config, task: v.task, record: v.p.record.NewMachine(v.name), changed: true}
	draft.record.Provider, draft.record.Endpoint = at.provider, at.endpoint
	draft.record.Spec, draft.record.Firmware = v.p.wanted(v.config), v.config.Firmware
	return draft, draft.connect(ctx)
}

// create makes the machine and starts it. After a failure nothing of it is left.
func (v *vm) create(ctx context.Context) error {
	if v.record != nil {
		v.task.Warnf("the machine and its disks were removed outside devbox, so it is created anew")
		if err := v.remove(ctx); err != nil {
			return err
		}
	}
	draft, err := v.draft(ctx)
	if err != nil {
		return err
	}
	release, err := v.p.Boxes.Hold(ctx, v.task)
	if err != nil {
		return err
	}
	defer release()
	image, err := v.fetchBox(ctx, &draft.record.Spec)
	if err != nil {
		return err
	}
	*v = *draft
	v.describeGuest(image)
	if err := v.record.Save(); err != nil {
		return err
	}
	release()

	blueprint, err := v.blueprint(image)
	if err == nil {
		err = v.hv.Create(ctx, v.machine(), blueprint)
	}
	if err != nil {
		return v.abandon(ctx, err)
	}
	v.record.Phase = state.Booting
	return v.record.Save()
}

// abandon clears away a failed creation. After an interruption that is left to the next command.
func (v *vm) abandon(ctx context.Context, cause error) error {
	if ctx.Err() == nil {
		if err := v.remove(ctx); err != nil {
			v.task.Warnf("`devbox destroy %s` removes what is left: %v", v.name, err)
		}
	}
	return cause
}

// fetchBox returns the machine's box, or nil if it needs none, and settles the disk's size in spec.
func (v *vm) fetchBox(ctx context.Context, spec *state.Spec) (*box.Image, error) {
	if !v.p.choices[v.name].options.NeedsBox() {
		return nil, nil
	}
	lock, err := v.p.lockFile()
	if err != nil {
		return nil, err
	}
	image, err := v.p.Boxes.Get(ctx, v.task, v.p.boxRef(v.config), lock)
	switch {
	case err != nil:
		return nil, err
	case spec.DiskSize == 0 && image.Format != box.OVA:
		spec.DiskSize = max(provider.DefaultDiskSize, image.VirtualSize)
	case spec.DiskSize < image.VirtualSize:
		need := ui.Bytes(image.VirtualSize)
		return nil, v.config.Block.Faultf("disk_size", "disk_size %s is smaller than box %s (%s)", ui.Bytes(spec.DiskSize), box.Public(v.config.Box), need).
			WithHint("set disk_size to %dGiB or more, or leave it out.", (image.VirtualSize+devfile.GiB-1)/devfile.GiB)
	}
	return &image, nil
}

// describeGuest fills in what the record must say of the box and the login.
func (v *vm) describeGuest(image *box.Image) {
	r, ssh := v.record, v.config.SSH
	r.Login = state.Login{
		Disabled: !ssh.Enabled, User: cmp.Or(ssh.User, defaultUser), ForwardAgent: ssh.ForwardAgent,
		Own: bringsLogin(v.config, v.p.choices[v.name].options, image),
	}
	if image != nil {
		r.BoxDigest, r.Firmware = image.Digest, cmp.Or(r.Firmware, image.Firmware)
		r.Unfinished.Grow = r.Login.Own && ssh.Enabled && r.Spec.DiskSize > image.VirtualSize
		if r.Login.Vagrant = image.Vagrant; image.Vagrant {
			r.Login.User = cmp.Or(ssh.User, vagrantLogin)
		}
	}
	if !ssh.InsertKey {
		r.Login.SharedKey = cmp.Or(ssh.PrivateKey, v.p.Home.InsecureKeyPath())
	}
}

// blueprint makes the keys, and pins the host key before the guest first boots.
func (v *vm) blueprint(image *box.Image) (*provider.Blueprint, error) {
	r := v.record
	setup, err := v.setup()
	if err != nil {
		return nil, err
	}
	bp := &provider.Blueprint{
		Config: v.config, Options: v.p.choices[v.name].options, Image: image, Setup: setup,
		Seed: cloudinit.Seed{InstanceID: "devbox-" + r.Stamp.String(), Hostname: r.Spec.Hostname, Extra: v.config.CloudInit},
	}
	if r.Login.Own {
		return bp, nil
	}
	insecure, err := state.EnsureKey(v.p.Home.InsecureKeyPath())
	if err != nil {
		return nil, fmt.Errorf("the insecure key: %w", err)
	}
	bp.Seed.User, bp.Seed.AuthorizedKey, bp.Seed.Script = r.Login.User, insecure.Public, setup.FirstBoot()
	if bp.Seed.HostKey, err = state.EnsureKey(r.HostKeyPath()); err != nil {
		return nil, err
	}
	return bp, guest.Pin(r.KnownHostsPath(), bp.Seed.HostKey.Public)
}
