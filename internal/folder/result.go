package folder

import (
	"cmp"
	"errors"
	"slices"

	"devbox/internal/tree"
	"devbox/internal/ui"
)

// Result is what syncs did in one folder. It counts files and symlinks, but not git's own. Names are relative.
type Result struct {
	Spec
	Copied, Deleted        int // in the guest
	Fetched, DeletedOnHost int // on the host
	// OnHost is each change that was made there, git's own too.
	OnHost []tree.Item
	// ReplacedIn is where the host's former versions are.
	ReplacedIn string
	// Left is all that differs now, in the order of its names.
	Left []Problem
	Mass *MassDeletion
	// Held was found in a new or restored guest, and stays there.
	Held []string
	// Rescued is saved in RescuedTo.
	Rescued   []string
	RescuedTo string
	// KeptRefs name the guest's commits, in repositories where the host's have won.
	KeptRefs []string
	// Unknown is an owner or group that the guest lacks.
	Unknown string
	// Postponed means that a later pass has more to do.
	Postponed bool
	// Failure and its hint say why the sync stopped.
	Failure, Hint string

	changedIgnores bool
}

func (r *Result) count(to Direction, c tree.Change) {
	copied, deleted := &r.Copied, &r.Deleted
	if to == ToHost {
		copied, deleted = &r.Fetched, &r.DeletedOnHost
	}
	switch {
	case r.TwoWay && gitNameOf(c.Name, nil).dir != "":
	case c.New.HasContent():
		*copied++
	case c.Old.HasContent():
		*deleted++
	}
}

// fail keeps an error as text, so that a Result can travel between processes.
func (r *Result) fail(err error) {
	if err != nil {
		r.Failure, r.Hint = err.Error(), ui.HintOf(err)
	}
}

// Err is the Failure, or else the mass deletion, or nil.
func (r Result) Err() error {
	switch {
	case r.Failure != "" && r.Hint != "":
		return ui.Errorf("folder %s: %s", r.Guest, r.Failure).WithHint("%s", r.Hint)
	case r.Failure != "":
		return errors.New("folder " + r.Guest + ": " + r.Failure)
	case r.Mass != nil:
		return ui.Errorf("folder %s: %w", r.Guest, r.Mass)
	}
	return nil
}

// InStep reports whether no change was left behind.
func (r Result) InStep() bool {
	return r.Err() == nil && !slices.ContainsFunc(r.Left, func(p Problem) bool { return !p.IsNote() })
}

// addNews adds what an earlier result has that the user must not miss.
func (r *Result) addNews(earlier Result) {
	const most = 1000
	join := func(a, b []string) []string { return slices.Concat(a[:min(len(a), most)], b) }
	r.Held, r.Rescued, r.KeptRefs = join(earlier.Held, r.Held), join(earlier.Rescued, r.Rescued), join(earlier.KeptRefs, r.KeptRefs)
	if earlier.RescuedTo != "" && r.RescuedTo != "" {
		r.RescuedTo = tree.Parent(r.RescuedTo)
	}
	r.RescuedTo = cmp.Or(r.RescuedTo, earlier.RescuedTo)
	if earlier.DeletedOnHost > 0 {
		r.DeletedOnHost += earlier.DeletedOnHost
		r.ReplacedIn = tree.Parent(earlier.ReplacedIn)
	}
}
