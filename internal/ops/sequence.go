package ops

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"devbox/internal/devfile"
	"devbox/internal/generate"
	"devbox/internal/guest"
	"devbox/internal/machine"
	"devbox/internal/provision"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// sequence is one list of provisioners, and the ready machines that it is for.
type sequence struct {
	*batch
	provisioners []*devfile.Provisioner
	// self is the machine whose own provisioners these are, or nil for the top-level ones.
	self    *devfile.Machine
	task    *ui.Task
	options Provisioning
}

func (q sequence) prefix() string {
	if q.self != nil {
		return ownSteps
	}
	return sharedSteps
}

func (q sequence) run(ctx context.Context) error {
	var steps []step
	var keys []string
	// unsynced is the last step that has run, until the folders have been synced.
	var unsynced *devfile.Provisioner
	for _, provisioner := range q.provisioners {
		may, regardless := q.options.mayRun(provisioner)
		if may && unsynced != nil && !q.stayInOneGuest(unsynced, provisioner) {
			if err := q.syncFolders(ctx); err != nil {
				return err
			}
			unsynced = nil
		}
		// Read just before it runs: it may use what an earlier step wrote.
		s, err := q.read(provisioner, keys)
		if err != nil && may && !q.p.Record.IsPush() {
			return err
		}
		steps = append(steps, s)
		keys = append(keys, s.Key)
		due := q.where(func(m *member) bool { return regardless || s.pendingOn(m.ready.Record()) })
		if err := q.keepDone(s); err != nil {
			return err
		}
		if may && len(due.members) > 0 {
			if q.beforeStep(ctx, s); q.endsPush(s) {
				return nil
			}
			start := time.Now()
			unsynced = provisioner
			if err := q.runStep(ctx, s, due, keys); err != nil {
				for _, m := range due.members {
					m.TellRefusals(ctx, start)
				}
				return err
			}
			if err := q.afterStep(ctx, s, time.Since(start)); err != nil {
				return err
			}
		}
	}
	// A step that could not be read may be any of those on record, so none is forgotten then.
	obsolete := func(key string) bool {
		return strings.HasPrefix(key, q.prefix()) && !slices.Contains(keys, key) && !slices.Contains(keys, "")
	}
	for _, m := range q.members {
		if err := m.ready.FinishProvisioning(q.provisioned(m, steps), obsolete); err != nil {
			return err
		}
	}
	if unsynced == nil {
		return nil
	}
	return q.syncFolders(ctx)
}

// stayInOneGuest reports whether a step finds the files of the one before it with no sync between them.
func (q sequence) stayInOneGuest(first, second *devfile.Provisioner) bool {
	return len(q.members) == 1 && (first.Kind == "shell" || first.Kind == "file") && second.Kind == "shell"
}

// syncFolders hands on what a step has written in two-way folders: to the host, and from there to the other machines.
func (q sequence) syncFolders(ctx context.Context) error {
	sync := func(ctx context.Context, m *member) error {
		// The step may have made the user or group that a one-way folder waits for.
		hasOwner := func(f devfile.Folder) bool { return f.Owner != "" || f.Group != "" }
		return m.sync(ctx, slices.ContainsFunc(m.Settings.Folders, hasOwner))
	}
	if q.self != nil {
		return sync(ctx, q.members[0])
	}
	if q.each(ctx, sync); len(q.members) > 1 {
		q.each(ctx, sync)
	}
	return q.result(ctx)
}

// keepDone gives a step that is done its inputs of today, so that the next change counts even if the earlier ones are not known.
func (q sequence) keepDone(s step) error {
	for _, m := range q.members {
		if s.source.Run != devfile.Once || s.pendingOn(m.ready.Record()) {
			continue
		}
		if err := m.ready.KeepStep(s.asDone(m.ready.Record())); err != nil {
			return err
		}
	}
	return nil
}

// provisioned reports whether no step at all is pending on a machine, once this sequence has run.
func (q sequence) provisioned(m *member, steps []step) bool {
	r := m.ready.Record()
	done := !slices.ContainsFunc(steps, func(s step) bool { return s.pendingOn(r) })
	if q.self == nil {
		return m.ownStepsDone && done
	}
	m.ownStepsDone = done
	return done && (r.Provisioned || len(q.p.File.Provisioners) == 0 || r.Login.Disabled)
}

func (q sequence) read(provisioner *devfile.Provisioner, keys []string) (step, error) {
	records, err := workspace.ReadRecords(q.p.Record)
	if err != nil {
		return step{source: provisioner}, err
	}
	scope := q.p.Scope(records)
	if q.self != nil {
		scope = scope.For(q.self)
	}
	return readStep(q.p, provisioner, q.prefix(), scope, keys)
}

// runStep runs a guest step in each machine that it is due on, and a host step once for the whole sequence.
func (q sequence) runStep(ctx context.Context, s step, due *batch, keys []string) error {
	for _, pattern := range s.files.Unmatched {
		q.task.Warnf("the inputs of %s name no file with %q", s.title, pattern)
	}
	switch work := s.work.(type) {
	case provision.GuestStep:
		inGuest := func(ctx context.Context, m *member) error {
			reason := cmp.Or(m.reasons[s.source], s.reasonOn(m.ready.Record(), keys))
			return s.announce(m.Task, m.Name, reason, func() error { return m.ready.RunGuestStep(ctx, s.Step, work) })
		}
		if q.self != nil {
			return inGuest(ctx, due.members[0])
		}
		return due.each(ctx, inGuest).result(ctx)
	case provision.HostStep:
		reason := ""
		for _, m := range due.members {
			reason = cmp.Or(reason, m.reasons[s.source])
		}
		return q.runOnHost(ctx, s, work, cmp.Or(reason, s.reasonOn(due.members[0].ready.Record(), keys)))
	}
	return fmt.Errorf("provisioner %s cannot run", s.title)
}

func (q sequence) runOnHost(ctx context.Context, s step, work provision.HostStep, reason string) error {
	release, err := q.p.Record.HostStepLock().Share(ctx, q.task)
	if err != nil {
		return err
	}
	defer release()
	if err := q.checkGuestChanges(ctx, s); err != nil {
		return err
	}
	records, err := workspace.ReadRecords(q.p.Record)
	if err != nil {
		return err
	}
	run := provision.Run{
		Dir: q.p.File.Dir, Inventory: generate.InventoryPath(q.p), Arguments: q.options.Arguments,
		Own: q.self != nil, Task: q.task, Color: q.p.UI.Color(), Notes: s.notes,
		Cached:   slices.ContainsFunc(q.members, func(m *member) bool { return m.progress != nil }),
		Everyone: len(q.members) == len(generate.Reachable(records, q.p.Names()))+len(generate.WinRMHosts(q.p, records)),
	}
	if run.All, err = generate.AnsibleMachines(q.p, records); err != nil {
		return err
	}
	var machines []*machine.Running
	for _, m := range q.members {
		run.Machines = append(run.Machines, m.Name)
		machines = append(machines, m.ready)
	}
	s.Partial = provision.IsPartial(run.Arguments)
	selector := ""
	if q.self != nil {
		selector = q.self.Name
	}
	return s.announce(q.task, selector, reason, func() error {
		return machine.RunHostStep(ctx, machines, s.asRun(), func() error {
			defer machine.WatchReboots(ctx, machines...)()
			return s.watcher.Around(s.notes, func() error { return work.Run(ctx, run) })
		})
	})
}

// announce says that the step runs, and how it ended. Selector is what to name in a command that runs it again.
func (s step) announce(task *ui.Task, selector, reason string, run func() error) error {
	if reason != "" {
		reason = " (" + reason + ")"
	}
	task.Sayf("provisioning: %s%s", s.title, reason)
	start, busy := time.Now(), task.Busy("still running "+s.title)
	err := run()
	busy.End()
	switch {
	case err != nil:
		return s.failure(err, selector)
	case s.Partial:
		task.Took("ran in part: "+s.title, start)
	default:
		task.Took("provisioned: "+s.title, start)
	}
	return nil
}

// failure says how to go on. A cause that has a hint of its own, such as a slow reboot, keeps it.
func (s step) failure(cause error, selector string) error {
	again := "devbox up"
	switch s.source.Run {
	case devfile.Manual:
		again = strings.TrimSpace("devbox provision --only " + guest.Quote(s.source.Name) + " " + selector)
	case devfile.BeforeHalt:
		again = strings.TrimSpace("devbox halt " + selector)
	case devfile.BeforeDestroy:
		again = strings.TrimSpace("devbox destroy " + selector)
	}
	hint := cmp.Or(ui.HintOf(cause), "the machine is kept. Fix the provisioner; `"+again+"` runs it again.")
	return ui.Errorf("provisioner %q failed: %w", s.title, cause).WithHint("%s", hint)
}
