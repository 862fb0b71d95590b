package machine

import (
	"context"
	"errors"
	"regexp"
	"time"

	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// vm is one machine while a command works on it.
type vm struct {
	p      *Project
	name   string
	config *devfile.Machine // nil for an orphan
	task   *ui.Task

	record *state.Machine // nil if there is none
	// unreadable is why a record that exists could not be read.
	unreadable   error
	hv           provider.Provider
	conn         *guest.Conn
	changed      bool // the command did something to it
	ownStepsDone bool // none of its own provisioners is pending
}

func (p *Project) vm(name string) *vm {
	v := &vm{p: p, name: name, config: p.declared(name), task: p.UI.Task(name)}
	v.read()
	return v
}

func (v *vm) read() {
	if v.p.record == nil {
		return
	}
	if v.record, v.unreadable = v.p.record.Machine(v.name); errors.Is(v.unreadable, state.ErrDamaged) {
		v.unreadable = ui.Errorf("%w", v.unreadable).
			WithHint("restore that file from a backup. Its disks are untouched; `devbox destroy %s` removes them.", v.name)
	}
}

// machine is the record as a provider takes it.
func (v *vm) machine() *provider.Machine {
	return &provider.Machine{Machine: v.record, Project: v.p.record.Name, Task: v.task, BootTimeout: v.bootTimeout()}
}

func (v *vm) bootTimeout() time.Duration {
	if v.config == nil {
		return devfile.DefaultBootTimeout
	}
	return v.config.BootTimeout
}

// connect reaches the hypervisor that the record names.
func (v *vm) connect(ctx context.Context) (err error) {
	v.hv, err = v.p.connect(ctx, placeOf(v.record))
	return err
}

// inspect asks the hypervisor, and changes nothing.
func (v *vm) inspect(ctx context.Context) (provider.State, error) {
	switch {
	case v.unreadable != nil:
		return provider.Unknown, v.unreadable
	case v.record == nil || v.record.Phase == state.Creating:
		return provider.NotCreated, nil
	}
	if err := v.connect(ctx); err != nil {
		return provider.Unknown, err
	}
	return v.hv.Inspect(ctx, v.machine())
}

// recover finishes what an interrupted command left, then inspects. The caller holds the machine's lock.
func (v *vm) recover(ctx context.Context) (provider.State, error) {
	if err := v.removeScratch(ctx); err != nil {
		return provider.Unknown, err
	}
	if v.record != nil && !v.record.Exists() {
		v.task.Sayf("clearing away what an interrupted command left")
		if err := v.remove(ctx); err != nil {
			return provider.Unknown, err
		}
	}
	now, err := v.inspect(ctx)
	if err != nil || now == provider.NotCreated || v.record.Unfinished.Restore == "" {
		return now, err
	}
	v.task.Sayf("finishing an interrupted restore")
	if err := v.revert(ctx, v.record.Unfinished.Restore); err != nil {
		return provider.Unknown, err
	}
	return v.inspect(ctx)
}

// requireRunning is the error for a command that needs a running guest, or nil.
func (v *vm) requireRunning(now provider.State) error {
	switch {
	case now == provider.NotCreated || !v.record.Exists():
		return v.notCreated()
	case now == provider.Running:
		return nil
	case v.config == nil:
		return ui.Errorf("it is %s", now).WithHint("run `devbox resume %s`.", v.name)
	}
	return ui.Errorf("it is %s", now).WithHint("run `devbox up %s`.", v.name)
}

func (v *vm) suspendedDisk() error {
	return ui.Errorf("it is suspended, so its disk is not up to date").WithHint("run `devbox resume %s` or `devbox halt %[1]s` first.", v.name)
}

func (v *vm) notCreated() error {
	return ui.Errorf("it is not created").WithHint("run `devbox up %s`.", v.name)
}

// capability returns the hypervisor as one of the optional interfaces, or says that it lacks it.
func capability[T any](v *vm, what string) (T, error) {
	can, ok := v.hv.(T)
	if !ok {
		return can, ui.Errorf("the %s provider cannot %s", v.record.Provider, what)
	}
	return can, nil
}

// bareCommand is a command in a hint that names no machine. Typed like that, it would act on all of them.
var bareCommand = regexp.MustCompile("`(devbox (?:halt(?: -f)?|reload|rebuild|destroy|ssh|logs|console|" +
	"snapshot (?:delete|restore) [^ `]+|provision --only (?:[^ `]+|'[^`]*')))`")

// blame puts the machine's name before an error, and into the commands of its hint.
func (v *vm) blame(err error) error {
	if several, ok := err.(ui.Errors); ok { //nolint:errorlint // Only a bare list is several faults.
		named := make([]error, len(several))
		for i, e := range several {
			named[i] = v.blame(e)
		}
		return ui.Join(named...)
	}
	if _, named := errors.AsType[*devfile.Fault](err); named || err == nil {
		return err
	}
	return ui.Errorf("%s: %w", v.name, err).WithHint("%s", bareCommand.ReplaceAllString(ui.HintOf(err), "`$1 "+v.name+"`"))
}
