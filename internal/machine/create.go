package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"devbox/internal/box"
	"devbox/internal/checkpoint"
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

// Declared is a machine as the Devfile describes it.
type Declared struct {
	Config  *devfile.Machine
	Kind    provider.Kind
	Options provider.Options
	// Spec has the addresses that the project has assigned.
	Spec state.Spec
	// Place is where it would be made.
	Place    func() (Place, error)
	Box      box.Ref
	LockFile func() (*box.LockFile, error)
	// Provisioned means that the Devfile has steps for it.
	Provisioned bool
	// Mounter is nil if the provider cannot tell how it mounts a folder.
	Mounter provider.Mounter
}

// BringsLogin reports whether a guest has a login of its own, whatever its box is, and gets none from a seed.
func BringsLogin(m *devfile.Machine, options provider.Options) bool {
	unseeded, ok := options.(provider.Unseeded)
	return ok && unseeded.OwnLogin() || m.SSH.PrivateKey != "" || m.SSH.Password != ""
}

// draft is a machine that is being made. Its record is not saved at first.
type draft struct {
	*Machine
	declared Declared
	image    *box.Image // nil if it needs no box, or has not fetched it yet
}

func (s Slot) draft(ctx context.Context, d Declared) (*draft, error) {
	at, err := d.Place()
	if err != nil {
		return nil, err
	}
	r, ssh := s.Project.NewMachine(s.Name), d.Config.SSH
	r.Provider, r.Endpoint = at.Provider, at.Endpoint
	r.Spec, r.Firmware = d.Spec, d.Config.Firmware
	r.Login = state.Login{Disabled: !ssh.Enabled, User: cmp.Or(ssh.User, defaultUser), Own: BringsLogin(d.Config, d.Options)}
	if !ssh.InsertKey {
		r.Login.SharedKey = cmp.Or(ssh.PrivateKey, s.Home.InsecureKeyPath())
	}
	m, err := s.connect(ctx, r)
	if err != nil {
		return nil, err
	}
	takeAllowList(m)
	m.changed = true
	return &draft{Machine: m, declared: d}, nil
}

// CheckNew asks whether the machine could be created, before its box is downloaded.
func (s Slot) CheckNew(ctx context.Context, declared Declared) error {
	d, err := s.draft(ctx, declared)
	if err != nil {
		return err
	}
	return d.check(ctx, false)
}

// CheckReplacement finds all that could stop the new machine, while the old one still exists.
func (s Slot) CheckReplacement(ctx context.Context, declared Declared) error {
	d, err := s.draft(ctx, declared)
	if err != nil {
		return err
	}
	if err := d.fetchBox(ctx); err != nil {
		return err
	}
	old, err := s.Record()
	if err != nil {
		return d.check(ctx, false)
	}
	_, differences := Compare(declared, old)
	return d.check(ctx, len(differences) > 0 || PlaceOf(old) != PlaceOf(d.record) || old.BoxDigest != d.record.BoxDigest)
}

func (d *draft) check(ctx context.Context, thorough bool) error {
	if _, err := checkpoint.Limit(); err != nil {
		return err
	}
	if err := checkMountsOfNew(d.slot, d.declared); err != nil {
		return err
	}
	return d.hv.Check(ctx, d.value(), provider.Blueprint{Config: d.declared.Config, Options: d.declared.Options, Image: d.image, Thorough: thorough})
}

// fetchBox gets the machine's box, if it needs one, and notes what follows from it.
func (d *draft) fetchBox(ctx context.Context) error {
	if !d.declared.Options.NeedsBox() {
		return nil
	}
	lock, err := d.declared.LockFile()
	if err != nil {
		return err
	}
	image, err := d.slot.Boxes.Get(ctx, d.task, d.declared.Box, lock)
	if err != nil {
		return err
	}
	return d.useBox(image)
}

func (d *draft) useBox(image box.Image) error {
	r, config := d.record, d.declared.Config
	if r.Spec.DiskSize == 0 && image.Format != box.OVA {
		r.Spec.DiskSize = max(provider.DefaultDiskSize, image.VirtualSize)
	}
	if r.Spec.DiskSize < image.VirtualSize {
		return config.Block.Faultf("disk_size", "disk_size %s is smaller than box %s (%s)",
			ui.Bytes(r.Spec.DiskSize), box.Public(config.Box), ui.Bytes(image.VirtualSize)).
			WithHint("set disk_size to %dGiB or more, or leave it out.", (image.VirtualSize+devfile.GiB-1)/devfile.GiB)
	}
	d.image = &image
	r.BoxDigest, r.Firmware = image.Digest, cmp.Or(r.Firmware, image.Firmware)
	if image.Vagrant {
		r.Login.Own, r.Login.Vagrant = true, true
		r.Login.User = cmp.Or(config.SSH.User, vagrantLogin)
	}
	r.Todo.GrowRoot = r.Login.Own && !r.Login.Disabled && r.Spec.DiskSize > image.VirtualSize
	return nil
}

// recordedDraft has its box, and has taken the slot.
func (s Slot) recordedDraft(ctx context.Context, declared Declared) (*draft, error) {
	d, err := s.draft(ctx, declared)
	if err != nil {
		return nil, err
	}
	// The box may be pruned until a record names it.
	release, err := s.Boxes.Hold(ctx, s.Task)
	if err != nil {
		return nil, err
	}
	defer release()
	if err := d.fetchBox(ctx); err != nil {
		return nil, err
	}
	if err := d.takeSlot(ctx); err != nil || d.image == nil || d.image.LoginKey == "" {
		return d, err
	}
	return d, state.WriteFile(boxKeyPath(d.record), []byte(d.image.LoginKey), 0o600)
}

// create makes the machine, and returns when it is ready. One that never started is cleared away.
// One that did stays, with its log, and the next command goes on waiting for it.
func (s Slot) create(ctx context.Context, declared Declared) (*Running, error) {
	d, err := s.recordedDraft(ctx, declared)
	if err != nil {
		return nil, err
	}
	running, err := d.boot(ctx)
	if err != nil && ctx.Err() == nil && !d.record.Exists() {
		if err := d.remove(ctx); err != nil {
			s.Task.Warnf("`devbox destroy %s` removes what is left: %v", s.Name, err)
		}
	}
	return running, err
}

// takeSlot saves the record. An earlier one is of a machine that is gone, or of a warm-up, which may still be of use.
func (d *draft) takeSlot(ctx context.Context) error {
	earlier, err := d.slot.load(ctx)
	if errors.Is(err, ErrNotCreated) {
		return d.record.Save()
	}
	if err != nil {
		return err
	}
	if err := earlier.inspect(ctx); err != nil {
		return err
	}
	switch {
	case continueWarmUp(d, earlier):
		return d.record.Save()
	case earlier.isWarmingUp():
	case earlier.isGone():
		d.task.Warnf("the machine and its disks were removed outside devbox, so it is created anew")
	default:
		return ui.Errorf("the machine exists on the hypervisor after all").WithHint("run `devbox up %s`.", d.slot.Name)
	}
	if err := earlier.remove(ctx); err != nil {
		return err
	}
	return d.record.Save()
}

// bootCold makes the machine from its box, and gives it a first boot of its own.
func (d *draft) bootCold(ctx context.Context) (*Running, error) {
	blueprint, err := d.blueprint()
	if err != nil {
		return nil, err
	}
	if d.record.Placement, err = d.hv.Create(ctx, d.value(), blueprint); err != nil {
		return nil, err
	}
	if err := d.end(); err != nil {
		return nil, err
	}
	d.now = provider.Running
	return d.Start(ctx)
}

// blueprint makes the keys, and pins the host key before the guest first boots.
func (d *draft) blueprint() (provider.Blueprint, error) {
	r, config := d.record, d.declared.Config
	b := provider.Blueprint{
		Config: config, Options: d.declared.Options, Image: d.image,
		Seed: cloudinit.Seed{InstanceID: d.instanceID(), Hostname: r.Spec.Hostname, Extra: config.CloudInit},
	}
	for _, note := range config.CloudInit.Notes() {
		d.task.Warnf("cloud_init: %s", note)
	}
	if r.Spec.Fenced {
		b.Seed.BootScript = guest.FenceScript()
	}
	if r.Login.Own {
		return b, nil
	}
	setup, err := setupOf(d.Machine)
	if err != nil {
		return b, err
	}
	insecure, err := state.EnsureKey(d.slot.insecureKeyPath())
	if err != nil {
		return b, fmt.Errorf("the insecure key: %w", err)
	}
	b.Seed.User, b.Seed.AuthorizedKey, b.Seed.Script = r.Login.User, insecure.Public, setup.FirstBoot()
	if b.Seed.HostKey, err = state.EnsureKey(r.HostKeyPath()); err != nil {
		return b, err
	}
	return b, guest.Pin(r.KnownHostsPath(), b.Seed.HostKey.Public)
}

func (m *Machine) instanceID() string {
	return cmp.Or(m.record.InstanceID, "devbox-"+m.record.Stamp.String())
}
