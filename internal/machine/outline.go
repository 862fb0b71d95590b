package machine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"

	"devbox/internal/checkpoint"
	"devbox/internal/guest"
	"devbox/internal/state"
)

var (
	// ErrNoCheckpoints means that a machine's provider cannot save it.
	ErrNoCheckpoints = errors.New("keeps no checkpoints")
	// ErrBoxUnknown means that it would take a download to tell which image a box is.
	ErrBoxUnknown = errors.New("its box has not been fetched")
)

// Outline is what a machine would be if it were created now, before any step.
type Outline struct {
	// Inputs are all that its first boot depends on.
	Inputs state.StepInputs
	// Record is not saved.
	Record *state.Machine
	Store  checkpoint.Store
	// LentKey is the public key that its own checkpoints must accept.
	LentKey string
	// Wanted and Warm are set if there is a shared cache. Wanted lacks its chain, and Warm is nil if it cannot start warm.
	Wanted checkpoint.Wanted
	Warm   *checkpoint.Wanted
	// LacksBox means that the box is known only from the shared cache.
	LacksBox bool
}

// IsNew reports whether Up would create the machine. The caller holds its lock.
func (s Slot) IsNew(ctx context.Context) (bool, error) {
	m, err := s.Open(ctx)
	if errors.Is(err, ErrNotCreated) {
		return true, nil
	}
	return err == nil && m.isWarmingUp(), err
}

// Outline changes nothing unless it may fetch the box.
func (s Slot) Outline(ctx context.Context, declared Declared, fetch bool) (Outline, error) {
	d, err := s.draft(ctx, declared)
	if err != nil {
		return Outline{}, err
	}
	if !d.CanBeSaved() || !declared.Options.NeedsBox() {
		return Outline{}, fmt.Errorf("the %s provider %w", d.record.Provider, ErrNoCheckpoints)
	}
	o := Outline{Record: d.record, Store: d.store()}
	if fetch {
		_, err = state.EnsureKey(s.Home.InsecureKeyPath())
		err = cmp.Or(err, d.fetchBox(ctx))
	} else {
		o.LacksBox, err = useKnownBox(ctx, d)
	}
	if err != nil {
		return Outline{}, err
	}
	if lent, err := guest.ReadKey(s.Home.InsecureKeyPath()); err == nil {
		o.LentKey = state.PublicText(lent.PublicKey())
	}
	if o.Inputs = firstBootInputs(d); s.Shared == nil {
		return o, nil
	}
	o.Wanted = checkpoint.Wanted{Store: o.Store, Machine: d.value(), Box: d.image}
	if o.Wanted.Fingerprint, err = d.saver().Fingerprint(ctx, d.value()); err != nil || whyCold(d) != "" {
		return o, err
	}
	fingerprint, err := d.saver().Fingerprint(ctx, d.template())
	o.Warm = new(wantedWarm(d, fingerprint))
	return o, err
}

// WarmImage returns the one that the machine would start from, if that is on its hypervisor. It needs a shared cache.
func (o Outline) WarmImage() *checkpoint.Checkpoint {
	if o.Warm == nil {
		return nil
	}
	saved, _ := o.Store.Related(o.Warm.Chain) // then there is none
	for _, c := range saved {
		if c.Fingerprint == o.Warm.Fingerprint && c.Memory != "" {
			return c
		}
	}
	return nil
}

func useKnownBox(ctx context.Context, d *draft) (lacking bool, err error) {
	lock, err := d.declared.LockFile()
	if err != nil {
		return false, err
	}
	if image, stored := d.slot.Boxes.Stored(d.declared.Box, lock); stored {
		return false, d.useBox(image)
	}
	if key := d.slot.Boxes.Key(d.declared.Box, lock); key != "" {
		if image, known := d.slot.Shared.Box(ctx, key); known {
			return true, d.useBox(image)
		}
	}
	return true, ErrBoxUnknown
}

// firstBootInputs has each name as the Devfile does, so that a user can be told which has changed.
func firstBootInputs(d *draft) state.StepInputs {
	r, config, in := d.record, d.declared.Config, state.StepInputs{}
	spec := r.Spec
	in.Add("box", d.image.Digest)
	for _, disk := range d.image.Extra {
		in.Add("box", disk.Digest)
	}
	in.Add("name", r.Name)
	in.Add("arch", spec.Arch)
	in.Add("firmware", r.Firmware)
	in.Add("cpus", strconv.Itoa(spec.CPUs))
	in.Add("memory", asJSON(spec.Memory))
	in.Add("disk_size", asJSON(spec.DiskSize))
	in.Add("hostname", spec.Hostname)
	in.Add("aliases", config.Aliases...)
	in.Add("cloud_init", spec.CloudInit)
	in.Add("warm_start", strconv.FormatBool(config.WarmStart))
	for _, nic := range spec.NICs {
		in.Add("nic "+nic.Network, asJSON(nic))
		if nic.Mode == state.Bridge { // two copies would have one MAC there
			in.Add("nic "+nic.Network, d.slot.Dir)
		}
	}
	for _, disk := range spec.Disks {
		in.Add("disk "+disk.Name, asJSON(disk))
	}
	for _, f := range config.Folders {
		in.Add("folder "+f.Guest, strconv.FormatBool(f.Mount), strconv.FormatBool(f.GitIgnore), asJSON(f.Exclude), f.Owner, f.Group)
	}
	for _, setting := range spec.Settings {
		in.Add(setting.Name, setting.Value)
	}
	key, _ := os.ReadFile(cmp.Or(r.Login.SharedKey, config.SSH.PrivateKey)) // most machines name none
	in.Add("the login", r.Login.User, strconv.FormatBool(r.Login.Own), strconv.FormatBool(r.Login.Vagrant), string(key), config.SSH.Password)
	in.Add("devbox's own set-up", guest.Setup{User: r.Login.User}.FirstBoot(), guest.CheckpointScript(r.Login.User), guest.TemplateScript(r.Login.User))
	// The guest sees neither its ports nor what its box is called, nor where its mounts are.
	spec.Ports, spec.Box, spec.Checksum, spec.Mounts = nil, "", "", nil
	spec.Fenced = false // a checkpoint says which fences it serves
	for _, m := range r.Spec.Mounts {
		in.Add("folder "+m.Guest, strconv.Itoa(ownerOf(m.Host)))
	}
	in.Add(state.AllElse, asJSON(spec))
	return in
}

func asJSON[T any](value T) string {
	text, _ := json.Marshal(value) // plain values
	return string(text)
}
