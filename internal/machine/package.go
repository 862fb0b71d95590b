package machine

import (
	"cmp"
	"context"
	"io"
	"os"

	"devbox/internal/box"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// PackageOptions are the flags of `package`.
type PackageOptions struct {
	Output  string
	Replace bool
}

// Package makes a box of a machine. It copies the disk, boots the copy to free it of its identity, and stores that.
func (p *Project) Package(ctx context.Context, selector, boxName string, options PackageOptions) error {
	name, err := p.one(selector)
	if err != nil {
		return err
	}
	if err := p.Boxes.CheckNewName(boxName, options.Replace); err != nil {
		return err
	}
	if _, err := os.Lstat(options.Output); err == nil && !options.Replace {
		return ui.Errorf("%s already exists", options.Output).WithHint("choose another file, or replace it with -f.")
	}
	return p.changeEach(ctx, []string{name}, func(v *vm, ctx context.Context) error {
		image, err := v.packageAs(ctx, boxName, options.Replace)
		if err == nil && options.Output != "" {
			err = p.Boxes.WriteArchive(ctx, v.task, image, options.Output)
		}
		if err == nil {
			v.task.Finish("packaged", `box = "`+boxName+`"`)
		}
		return err
	})
}

// scratch is the copy of the machine that package works on. The machine's own lock covers it.
func (v *vm) scratch() *vm {
	scratch := &vm{p: v.p, name: v.name + scratchSuffix, task: v.task}
	scratch.read()
	return scratch
}

// removeScratch clears away the copy that an interrupted package left.
func (v *vm) removeScratch(ctx context.Context) error {
	if scratch := v.scratch(); scratch.record != nil {
		return scratch.remove(ctx)
	}
	return nil
}

func (v *vm) packageAs(ctx context.Context, boxName string, replace bool) (image box.Image, err error) {
	now, err := v.recover(ctx)
	if err != nil {
		return image, err
	}
	if now == provider.NotCreated {
		return image, v.notCreated()
	}
	exporter, err := capability[provider.Exporter](v, "package a machine")
	if err = cmp.Or(err, v.requireLogin()); err != nil {
		return image, err
	}
	scratch, err := v.newScratch()
	if err != nil {
		return image, err
	}
	defer func() {
		if ctx.Err() == nil {
			err = ui.Join(err, scratch.remove(ctx))
		}
	}()
	if err := v.whileStill(ctx, now, func() error { return exporter.Copy(ctx, v.machine(), scratch.machine()) }); err != nil {
		return image, err
	}
	if err := scratch.scrub(ctx); err != nil {
		return image, err
	}
	if login := v.record.Login; login.Own && login.User != vagrantLogin {
		v.task.Warnf("machines made from this box need ssh { user = %q }", login.User)
	}
	meta := box.Meta{Firmware: v.record.Firmware, Arch: v.record.Spec.Arch, Vagrant: v.record.Login.Own}
	return v.p.Boxes.Import(ctx, v.task, boxName, meta, replace, func(w io.Writer) error { return exporter.Export(ctx, scratch.machine(), w) })
}

// newScratch records a machine that has the same login and hardware, and is on no network.
func (v *vm) newScratch() (*vm, error) {
	scratch := v.scratch()
	from, r := v.record, v.p.record.NewMachine(scratch.name)
	r.Provider, r.Endpoint, r.Firmware, r.Spec, r.Login = from.Provider, from.Endpoint, from.Firmware, from.Spec, from.Login
	r.Spec.NICs, r.Spec.Ports, r.Spec.Mounts, r.Spec.Disks = nil, nil, nil, nil
	r.Login.Port, r.Login.SharedKey = 0, from.KeyPath()
	scratch.record, scratch.hv = r, v.hv
	pins, err := os.ReadFile(from.KnownHostsPath())
	if err != nil {
		return nil, err
	}
	return scratch, cmp.Or(r.Save(), state.WriteFile(r.KnownHostsPath(), pins, 0o600))
}

// whileStill runs work while nothing writes to the machine's disk, and then puts the machine back as it was.
func (v *vm) whileStill(ctx context.Context, now provider.State, work func() error) error {
	r := v.record
	if now == provider.Suspended && !r.Unfinished.Restart {
		return v.suspendedDisk()
	}
	if now == provider.Stopped && !r.Unfinished.Restart {
		return work()
	}
	if err := v.start(ctx, now); err != nil { // after an interrupted attempt
		return err
	}
	if err := v.becomeReady(ctx); err != nil {
		return err
	}
	if err := v.inGuest(ctx, "flushing the disk", guest.Flush); err != nil {
		return err
	}
	r.Unfinished.Restart = true
	err := r.Save()
	if err == nil && len(r.Spec.Mounts) > 0 {
		v.task.Warnf("a machine with a mount cannot be suspended, so it is restarted")
		v.hangUp(ctx)
		err, now = v.shutDown(ctx), provider.Stopped
	} else if err == nil {
		err, now = v.suspend(ctx), provider.Suspended
	}
	if err != nil {
		return err
	}
	failure := work()
	if err = v.start(ctx, now); err == nil {
		err = v.becomeReady(ctx)
	}
	return ui.Join(failure, err)
}

// scrub boots the scratch machine, removes its identity, and waits until it is off.
func (v *vm) scrub(ctx context.Context) error {
	v.task.Sayf("booting a copy, to remove its identity and keys")
	if err := v.hv.Start(ctx, v.machine()); err != nil {
		return err
	}
	if err := v.dial(ctx); err != nil {
		return err
	}
	err := v.awaitBoot(ctx, func(ctx context.Context, conn *guest.Conn) error {
		if result, err := guest.AwaitCloudInit(ctx, conn); !result.Ran {
			return err
		}
		return nil
	})
	if err != nil {
		return err
	}
	err = v.inGuest(ctx, "removing the identity", func(ctx context.Context, r guest.Runner) error {
		return guest.Scrub(ctx, r, v.record.Login.User, v.record.Login.Own)
	})
	if err != nil {
		return err
	}
	return v.shutDown(ctx)
}
