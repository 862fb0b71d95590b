package ops

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/state"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// ifExists returns the records of the machines that exist, in the project's order.
func ifExists(p *workspace.Project) (records []*state.Machine) {
	for _, name := range p.Names() {
		if r := p.Existing[name]; r.Exists() {
			records = append(records, r)
		}
	}
	return records
}

// SaveSnapshot saves the machines as they are. With replace it takes the place of one of that name.
func SaveSnapshot(ctx context.Context, p *workspace.Project, name string, selectors []string, replace bool) error {
	if !devfile.ValidName(name) {
		return workspace.UsageError{Err: ui.Errorf("%q is not a valid snapshot name", name).WithHint(devfile.NameRule)}
	}
	if len(selectors) == 0 {
		for _, r := range ifExists(p) {
			selectors = append(selectors, r.Name)
		}
	}
	if len(selectors) == 0 {
		return cmp.Or(p.Faults, workspace.ErrNoMachine)
	}
	return changeEach(ctx, p, selectors, opened(func(ctx context.Context, m *machine.Machine) error {
		return machine.SaveSnapshot(ctx, m, name, replace)
	}))
}

// RestoreSnapshot takes the machines back to a snapshot, and leaves them ready.
func RestoreSnapshot(ctx context.Context, p *workspace.Project, name string, selectors []string, discard bool) error {
	return withSnapshot(ctx, p, name, selectors, func(ctx context.Context, m *machine.Machine) error {
		return restoreSnapshot(ctx, p, m, name, discard)
	})
}

func restoreSnapshot(ctx context.Context, p *workspace.Project, m *machine.Machine, name string, discard bool) error {
	if err := checkAddresses(ctx, p, m.Record()); err != nil {
		return err
	}
	return machine.RestoreSnapshot(ctx, m, name, discard)
}

// pushedPrefix and a number name each snapshot of the stack.
const pushedPrefix = "push-"

// topOfStack returns the highest number among the machines' pushed snapshots, or zero.
func topOfStack(records ...*state.Machine) (top int) {
	for _, r := range records {
		for _, s := range r.Snapshots {
			digits, pushed := strings.CutPrefix(s.Name, pushedPrefix)
			if n, err := strconv.Atoi(digits); pushed && err == nil && s.Complete && digits == strconv.Itoa(n) {
				top = max(top, n)
			}
		}
	}
	return top
}

// PushSnapshot saves the machines under the next name of the stack.
func PushSnapshot(ctx context.Context, p *workspace.Project, selectors []string) error {
	return SaveSnapshot(ctx, p, pushedPrefix+strconv.Itoa(topOfStack(ifExists(p)...)+1), selectors, false)
}

var errEmptyStack = ui.Errorf("there is no pushed snapshot").WithHint("`devbox snapshot push` saves one.")

// PopSnapshot takes each machine back to the last snapshot that it has pushed, and deletes that unless keep is set.
func PopSnapshot(ctx context.Context, p *workspace.Project, selectors []string, keep, discard bool) error {
	if len(selectors) == 0 {
		for _, r := range ifExists(p) {
			if topOfStack(r) > 0 {
				selectors = append(selectors, r.Name)
			}
		}
	}
	if len(selectors) == 0 {
		return cmp.Or(p.Faults, error(errEmptyStack))
	}
	return changeEach(ctx, p, selectors, opened(func(ctx context.Context, m *machine.Machine) error {
		top := topOfStack(m.Record())
		if top == 0 {
			return errEmptyStack
		}
		name := pushedPrefix + strconv.Itoa(top)
		if err := restoreSnapshot(ctx, p, m, name, discard); err != nil || keep {
			return err
		}
		return machine.DeleteSnapshot(ctx, m, name)
	}))
}

// DeleteSnapshot removes a snapshot, and leaves the machines as they are.
func DeleteSnapshot(ctx context.Context, p *workspace.Project, name string, selectors []string) error {
	return withSnapshot(ctx, p, name, selectors, func(ctx context.Context, m *machine.Machine) error { return machine.DeleteSnapshot(ctx, m, name) })
}

// withSnapshot takes, if there is no selector, the machines that have the snapshot. It names those that it leaves out.
func withSnapshot(ctx context.Context, p *workspace.Project, name string, selectors []string, do func(context.Context, *machine.Machine) error) error {
	if len(selectors) > 0 {
		return changeEach(ctx, p, selectors, opened(do))
	}
	// A deletion that was cut short still has room to free.
	hasTrace := func(r *state.Machine) bool {
		return slices.ContainsFunc(r.Snapshots, func(s state.Snapshot) bool { return s.Name == name })
	}
	var lacking []string
	for _, machineName := range recorded(p, p.Names()) {
		if r := p.Existing[machineName]; r == nil || hasTrace(r) {
			selectors = append(selectors, machineName)
		} else if r.Exists() {
			lacking = append(lacking, machineName)
		}
	}
	if len(selectors) == 0 {
		return cmp.Or(p.Faults, machine.NoSnapshot(name, ifExists(p)...))
	}
	p.UI.Align(slices.Concat(selectors, lacking)...)
	for _, machineName := range lacking {
		p.UI.Task(machineName).Warnf("it has no snapshot %q, so it stays as it is", name)
	}
	return changeEach(ctx, p, selectors, opened(do))
}

// Snapshot is a line of `snapshot list`.
type Snapshot struct {
	Machine string    `json:"machine"`
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	Memory  bool      `json:"memory"`
}

// Snapshots lists those of the named machines, oldest first.
func Snapshots(p *workspace.Project, names []string) []Snapshot {
	all := []Snapshot{}
	for _, name := range names {
		if r := p.Existing[name]; r != nil {
			for _, s := range r.Snapshots {
				if s.Complete {
					all = append(all, Snapshot{name, s.Name, s.Created, s.Running})
				}
			}
		}
	}
	return all
}
