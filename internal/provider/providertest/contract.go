package providertest

import (
	"context"
	"errors"
	"slices"
	"testing"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/state"
)

// Run takes one machine through its whole life, and checks the promises of
// package provider on the way. A guest boots twice. Each step builds on the
// last, so the first that fails ends the run.
func Run(t *testing.T, subject Subject) {
	f := Open(t, subject)
	if len(f.File.Machines) == 0 {
		t.Fatal("the Devfile has no machine")
	}
	c := f.Prepare(t, f.File.Machines[0].Name)
	s := &suite{Fixture: f, subject: subject, c: c, p: f.Provider}
	_, suspends := s.p.(provider.Suspender)
	_, snapshots := s.p.(provider.Snapshotter)
	_, updates := s.p.(provider.Updater)
	_, diagnoses := s.Config.(provider.Doctor)

	for _, step := range []struct {
		name    string
		applies bool
		run     func(*testing.T)
	}{
		{"nothing exists at first", true, s.wantGone},
		{"check changes nothing", true, s.check},
		{"create", true, s.create},
		{"dial returns a way in", true, s.dial},
		{"list shows only this installation", true, s.list},
		{"other stamps do not reach it", true, s.strangers},
		{"a cancelled context changes nothing", true, s.cancelled},
		{"start leaves a running machine running", true, s.start},
		{"suspend and resume", suspends, s.suspend},
		{"snapshot of a running machine", snapshots, s.snapshotRunning},
		{"stop", true, s.stop},
		{"snapshot of a stopped machine", snapshots, s.snapshotStopped},
		{"update", updates, s.update},
		{"start again", true, s.startAgain},
		{"force discards saved memory", true, s.pullPlug},
		{"doctor reports its checks", diagnoses, s.doctor},
		{"destroy needs only the stamp", true, s.destroy},
	} {
		if step.applies && !t.Run(step.name, step.run) {
			return
		}
	}
}

type suite struct {
	*Fixture
	subject Subject
	c       *Case
	p       provider.Provider
}

func wantState(t *testing.T, p provider.Provider, m provider.Machine, want provider.State) {
	t.Helper()
	if got, err := p.Inspect(t.Context(), m); err != nil || got != want {
		t.Fatalf("Inspect = %q, %v; want %q", got, err, want)
	}
}

// twice checks that a call can be repeated, and leads to the same state.
func (s *suite) twice(t *testing.T, want provider.State, call func(context.Context, provider.Machine) error) {
	t.Helper()
	for attempt := range 2 {
		if err := call(t.Context(), s.c.Machine); err != nil {
			t.Fatalf("call %d: %v", attempt+1, err)
		}
		wantState(t, s.p, s.c.Machine, want)
	}
}

// listed returns the entries of List that bear the machine's stamp.
func (s *suite) listed(t *testing.T, p provider.Provider) []provider.Owned {
	t.Helper()
	owned, err := p.List(t.Context())
	must(t, err)
	return slices.DeleteFunc(owned, func(o provider.Owned) bool { return o.Stamp != s.c.Machine.Stamp })
}

func (s *suite) wantGone(t *testing.T) {
	t.Helper()
	wantState(t, s.p, s.c.Machine, provider.NotCreated)
	if found := s.listed(t, s.p); len(found) > 0 {
		t.Fatalf("List has %v", found)
	}
	if s.subject.Left != nil {
		if left := s.subject.Left(t, s.c.Machine.Stamp); len(left) > 0 {
			t.Fatalf("the hypervisor has %q", left)
		}
	}
}

func (s *suite) check(t *testing.T) {
	must(t, s.Check(t.Context(), s.c))
	s.wantGone(t)
}

func (s *suite) create(t *testing.T) {
	must(t, s.TryCreate(t.Context(), s.c))
	if s.c.Machine.HypervisorID == "" {
		t.Error("Create returned no HypervisorID")
	}
	wantState(t, s.p, s.c.Machine, provider.Running)
	wantState(t, s.p, s.Bare(s.c.Machine.Name, s.c.Machine.Stamp), provider.Running)
}

func (s *suite) dial(t *testing.T) {
	t.Helper()
	for range 2 {
		must(t, s.Dial(t.Context(), s.c))
		if access := s.c.Machine.Access; s.c.Blueprint.Config.SSH.Enabled && (access.Host == "" || access.Port == 0) {
			t.Fatalf("Dial returned no way in: %+v", access)
		}
	}
	if s.subject.Ready != nil {
		s.subject.Ready(t, s.c)
	}
	s.c.Machine.WasReady = true
}

func (s *suite) list(t *testing.T) {
	if found := s.listed(t, s.p); len(found) != 1 || found[0].Name != s.c.Machine.Name {
		t.Errorf("List has %v for the stamp; want %s, once", found, s.c.Machine.Name)
	}
	env := s.Env
	env.Installation = state.NewID()
	if owned, err := s.Connect(t, env).List(t.Context()); err != nil || len(owned) > 0 {
		t.Errorf("another installation's List = %v, %v; want nothing", owned, err)
	}
}

func (s *suite) strangers(t *testing.T) {
	ours := s.c.Machine.Stamp
	for _, stamp := range []state.Stamp{
		{Installation: state.NewID(), Project: ours.Project, Machine: ours.Machine},
		{Installation: ours.Installation, Project: state.NewID(), Machine: ours.Machine},
		{Installation: ours.Installation, Project: ours.Project, Machine: state.NewID()},
	} {
		// A hypervisor may reuse ids, so a stale record can name somebody else's machine.
		stranger := s.Bare(s.c.Machine.Name, stamp)
		stranger.HypervisorID = s.c.Machine.HypervisorID
		wantState(t, s.p, stranger, provider.NotCreated)
		_ = s.p.Stop(t.Context(), stranger, true) // it may succeed or not, but must stop nothing
		must(t, s.p.Destroy(t.Context(), stranger))
		wantState(t, s.p, s.c.Machine, provider.Running)
	}
}

func (s *suite) cancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	got, inspectErr := s.p.Inspect(ctx, s.c.Machine)
	if got == provider.NotCreated {
		t.Errorf("Inspect says %q without an answer from the hypervisor", got)
	}
	_, listErr := s.p.List(ctx)
	for name, err := range map[string]error{
		"Inspect": inspectErr, "List": listErr, "Stop": s.p.Stop(ctx, s.c.Machine, true), "Destroy": s.p.Destroy(ctx, s.c.Machine),
	} {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("%s = %v; want the context's error", name, err)
		}
	}
	wantState(t, s.p, s.c.Machine, provider.Running)
}

func (s *suite) start(t *testing.T) { s.twice(t, provider.Running, s.p.Start) }

func (s *suite) startAgain(t *testing.T) {
	s.start(t)
	s.dial(t)
}

func (s *suite) suspend(t *testing.T) {
	s.twice(t, provider.Suspended, s.p.(provider.Suspender).Suspend)
	s.startAgain(t)
}

func (s *suite) snapshotRunning(t *testing.T) {
	// The name is legal for devbox, but not for every hypervisor.
	s.snapshot(t, "1", provider.Running, func() {
		if suspender, ok := s.p.(provider.Suspender); ok {
			must(t, suspender.Suspend(t.Context(), s.c.Machine))
		}
	})
	s.dial(t)
}

func (s *suite) snapshotStopped(t *testing.T) {
	s.snapshot(t, "Before_update-2", provider.Stopped, func() {})
}

// save lists the snapshot before it exists, as the workflow does.
func (s *suite) save(t *testing.T, name string, running bool) state.Snapshot {
	t.Helper()
	m := &s.c.Machine
	saved := state.Snapshot{Name: name, ID: name + "-" + state.NewID(), Running: running, Contents: state.Contents{Spec: m.Spec}}
	m.Snapshots = []state.Snapshot{saved}
	must(t, s.p.(provider.Snapshotter).SaveSnapshot(t.Context(), *m, saved))
	saved.Complete = true
	m.Snapshots = []state.Snapshot{saved}
	return saved
}

// snapshot saves, lets the machine drift, restores and deletes.
func (s *suite) snapshot(t *testing.T, name string, want provider.State, drift func()) {
	t.Helper()
	p := s.p.(provider.Snapshotter)
	saved := s.save(t, name, want == provider.Running)
	wantState(t, s.p, s.c.Machine, want)
	drift()
	s.twice(t, want, func(ctx context.Context, m provider.Machine) error { return p.RestoreSnapshot(ctx, m, saved) })
	s.twice(t, want, func(ctx context.Context, m provider.Machine) error { return p.DeleteSnapshot(ctx, m, saved) })
	if err := p.RestoreSnapshot(t.Context(), s.c.Machine, saved); !errors.Is(err, provider.ErrUntouched) {
		t.Errorf("restoring a deleted snapshot = %v; want ErrUntouched", err)
	}
	s.c.Machine.Snapshots = nil
	wantState(t, s.p, s.c.Machine, want)
}

func (s *suite) stop(t *testing.T) {
	s.twice(t, provider.Stopped, func(ctx context.Context, m provider.Machine) error {
		ctx, cancel := context.WithTimeout(ctx, m.BootTimeout)
		defer cancel()
		return s.p.Stop(ctx, m, s.subject.NoShutdown)
	})
	if len(s.listed(t, s.p)) != 1 {
		t.Error("List lacks the stopped machine")
	}
}

func (s *suite) update(t *testing.T) {
	want := s.c.Machine.Spec
	want.CPUs = 2
	if want.Memory != 0 {
		want.Memory += 64 * devfile.MiB
	}
	want.Disks = append(slices.Clone(want.Disks), state.Disk{Name: "contract", Size: devfile.GiB})
	// The second call still has the old Spec, as after a command that was killed before it saved the new one.
	s.twice(t, provider.Stopped, func(ctx context.Context, m provider.Machine) (err error) {
		s.c.Machine.Placement, err = s.p.(provider.Updater).Update(ctx, m, want, s.c.Blueprint.Options)
		return err
	})
	if s.c.Machine.HypervisorID == "" {
		t.Error("Update returned no HypervisorID")
	}
	s.c.Machine.Spec = want
}

func (s *suite) pullPlug(t *testing.T) {
	if suspender, ok := s.p.(provider.Suspender); ok {
		must(t, suspender.Suspend(t.Context(), s.c.Machine))
	}
	s.twice(t, provider.Stopped, func(ctx context.Context, m provider.Machine) error { return s.p.Stop(ctx, m, true) })
}

func (s *suite) doctor(t *testing.T) {
	findings := s.Config.(provider.Doctor).Diagnose(t.Context(), s.Env)
	if len(findings) == 0 {
		t.Error("Diagnose checked nothing")
	}
	for _, f := range findings {
		if f.Check == "" || f.Severity == "" || f.Severity == provider.Failure && f.Fix == "" {
			t.Errorf("incomplete finding: %+v", f)
		}
	}
}

func (s *suite) destroy(t *testing.T) {
	if _, ok := s.p.(provider.Snapshotter); ok {
		s.save(t, "left-behind", false)
	}
	later := s.Connect(t, s.Env)
	for range 2 {
		must(t, later.Destroy(t.Context(), s.Bare("", s.c.Machine.Stamp)))
		s.wantGone(t)
	}
}
