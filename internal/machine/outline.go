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
	if fetch {
		_, err = state.EnsureKey(s.Home.InsecureKeyPath())
		err = cmp.Or(err, d.fetchBox(ctx))
	} else {
		err = useStoredBox(d)
	}
	if err != nil {
		return Outline{}, err
	}
	return Outline{firstBootInputs(d), d.record, d.store()}, nil
}

func useStoredBox(d *draft) error {
	lock, err := d.declared.LockFile()
	if err != nil {
		return err
	}
	image, stored := d.slot.Boxes.Stored(d.declared.Box, lock)
	if !stored {
		return ErrBoxUnknown
	}
	return d.useBox(image)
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
	lent, _ := os.ReadFile(d.slot.Home.InsecureKeyPath())
	in.Add("the login", r.Login.User, strconv.FormatBool(r.Login.Own), strconv.FormatBool(r.Login.Vagrant), string(key), string(lent), config.SSH.Password)
	in.Add("devbox's own set-up", guest.Setup{User: r.Login.User}.FirstBoot(), guest.CheckpointScript(r.Login.User), guest.TemplateScript(r.Login.User))
	// The guest sees neither its ports nor what its box is called, nor where its mounts are.
	spec.Ports, spec.Box, spec.Checksum, spec.Mounts = nil, "", "", nil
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
