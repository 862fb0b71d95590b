package machine

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/provision"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// step is a provisioner with its values read.
type step struct {
	*devfile.Provisioner
	provision.Step
	title  string
	key    string // in the record
	digest string
}

// The prefixes of steps' keys.
const (
	ownSteps    = "machine/"
	sharedSteps = "project/"
)

// readStep evaluates a provisioner. Keys holds those of the steps before it.
func readStep(p *devfile.Provisioner, prefix string, scope devfile.Scope, keys []string) (s step, err error) {
	s = step{Provisioner: p, title: cmp.Or(p.Name, p.Kind)}
	if err := p.Read(scope, func(b *devfile.Block) { s.Step = provision.Decode(b) }); err != nil {
		return s, err
	}
	if s.digest, err = provision.Digest(s.Step); err != nil {
		return s, err
	}
	// One with no name is known by its content, so that adding a step before it does not run it again.
	s.key = prefix + cmp.Or(p.Name, p.Kind+":"+s.digest)
	for slices.Contains(keys, s.key) {
		s.key += "+"
	}
	return s, nil
}

func (s step) pendingOn(r *state.Machine) bool {
	return s.Run == devfile.Once && r.Steps[s.key] != s.digest
}

// sequence is one list of provisioners, and the machines that it is for.
type sequence struct {
	*batch
	provisioners []*devfile.Provisioner
	prefix       string
	self         *devfile.Machine
	task         *ui.Task
}

func (q sequence) run(ctx context.Context, options Provisioning) error {
	var keys []string
	left := map[*vm]bool{} // has a step that is still pending
	for _, provisioner := range q.provisioners {
		may, regardless := options.mayRun(provisioner)
		// Read just before it runs: it may use what an earlier step wrote.
		s, err := q.read(provisioner, keys)
		if err != nil && may {
			return err
		}
		keys = append(keys, s.key)
		due := slices.DeleteFunc(slices.Clone(q.vms), func(v *vm) bool { return !regardless && !s.pendingOn(v.record) })
		if !may {
			for _, v := range due {
				left[v] = true
			}
		} else if err := q.runStep(ctx, s, due, options); err != nil {
			return err
		}
	}
	for _, v := range q.vms {
		r := v.record
		maps.DeleteFunc(r.Steps, func(key, _ string) bool { return strings.HasPrefix(key, q.prefix) && !slices.Contains(keys, key) })
		if q.prefix == ownSteps {
			v.ownStepsDone = !left[v]
			r.Provisioned = v.ownStepsDone && (r.Provisioned || len(q.p.File.Provisioners) == 0 || r.Login.Disabled)
		} else {
			r.Provisioned = v.ownStepsDone && !left[v]
		}
		if err := r.Save(); err != nil {
			return err
		}
	}
	return nil
}

func (q sequence) read(provisioner *devfile.Provisioner, keys []string) (step, error) {
	records, err := readRecords(q.p.record)
	if err != nil {
		return step{}, err
	}
	scope := q.p.scope(records)
	if q.self != nil {
		scope = scope.For(q.self)
	}
	return readStep(provisioner, q.prefix, scope, keys)
}

// runStep runs a guest step in each machine that it is due on, and a host step once for the whole sequence.
func (q sequence) runStep(ctx context.Context, s step, due []*vm, options Provisioning) error {
	if len(due) == 0 {
		return nil
	}
	switch work := s.Step.(type) {
	case provision.GuestStep:
		if q.self != nil {
			return due[0].runGuestStep(ctx, s, work)
		}
		return (&batch{p: q.p, vms: due, parallel: q.parallel}).each(ctx, func(v *vm, ctx context.Context) error { return v.runGuestStep(ctx, s, work) })
	case provision.HostStep:
		records, err := readRecords(q.p.record)
		if err != nil {
			return err
		}
		run := provision.Run{
			Dir: q.p.File.Dir, Inventory: filepath.Join(state.LocalDir, inventoryName), Arguments: options.Arguments,
			Own: q.self != nil, Everyone: len(q.vms) == len(reachable(records, q.p.Names())), Task: q.task, Color: q.p.UI.Color(),
		}
		for _, v := range q.vms {
			run.Machines = append(run.Machines, v.name)
		}
		return s.track(ctx, q.task, q.vms, func() error { return work.Run(ctx, run) })
	}
	return fmt.Errorf("provisioner %s cannot run", s.title)
}

func (v *vm) runGuestStep(ctx context.Context, s step, work provision.GuestStep) error {
	return s.track(ctx, v.task, []*vm{v}, func() error {
		conn, err := v.login(ctx)
		if err != nil {
			return err
		}
		return work.RunIn(ctx, provision.Guest{Runner: conn, User: v.record.Login.User, Task: v.task, Reboot: v.reboot})
	})
}

// track records a step as pending before it runs, and as done only after it has succeeded.
func (s step) track(ctx context.Context, task *ui.Task, vms []*vm, run func() error) error {
	for _, v := range vms {
		v.changed, v.record.Provisioned = true, false
		delete(v.record.Steps, s.key)
		if err := v.record.Save(); err != nil {
			return err
		}
	}
	task.Sayf("provisioning: %s", s.title)
	start, busy := time.Now(), task.Busy("still running "+s.title)
	err := run()
	busy.End()
	for _, v := range vms {
		// The step may have changed the user's groups, shell or limits, which only a new login sees.
		v.logOut()
		if shared, err := guest.SharedOf(v.record); err == nil {
			shared.Retire(ctx)
		}
	}
	if err != nil {
		return s.failure(err)
	}
	task.Took("provisioned: "+s.title, start)
	for _, v := range vms {
		if v.record.Steps == nil {
			v.record.Steps = map[string]string{}
		}
		v.record.Steps[s.key] = s.digest
		if err := v.record.Save(); err != nil {
			return err
		}
	}
	return nil
}

// failure says how to go on. A cause that has a hint of its own, such as a slow reboot, keeps it.
func (s step) failure(cause error) error {
	again := "devbox up"
	if s.Run == devfile.Manual {
		again = "devbox provision --only " + guest.Quote(s.Name)
	}
	hint := cmp.Or(ui.HintOf(cause), "the machine is kept. Mend the provisioner; `"+again+"` runs it again.")
	return ui.Errorf("provisioner %q failed: %w", s.title, cause).WithHint("%s", hint)
}
