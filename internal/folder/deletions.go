package folder

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"devbox/internal/tree"
)

// Deletions are a mass deletion from manyDeleted files on, or from someDeleted if they are more than half of all.
const (
	manyDeleted = 500
	someDeleted = 10
	// deletionWindow is how long a live folder goes on counting a deletion that it has carried.
	deletionWindow = time.Minute
)

// MassDeletion is so much gone from a guest that it is not deleted on the host unasked.
type MassDeletion struct{ Files, Of int }

func (m *MassDeletion) Error() string {
	return fmt.Sprintf("%d of its %d files are gone from the guest, and are not deleted on the host", m.Files, m.Of)
}

// deletionLog has a time for each file that was deleted on the host. Carried a few at a time, they would never be many.
type deletionLog []time.Time

func (l *deletionLog) recent() int {
	*l = slices.DeleteFunc(*l, func(at time.Time) bool { return time.Since(at) > deletionWindow })
	return len(*l)
}

func (l *deletionLog) add(files int) {
	*l = append(*l, slices.Repeat([]time.Time{time.Now()}, files)...)
}

// measureDeletion counts the files that a plan deletes on the host, and says whether they are a mass deletion.
// Renamed files do not count, nor those of a repository in which git has just checked something out.
// Those that were held stay so, whatever the guest has been given or has made since.
func measureDeletion(s State, plan Plan, recent int, held bool) (lost int, mass *MassDeletion) {
	type look struct{ size, time int64 }
	arrived, checkedOut := map[look]int{}, map[string]bool{}
	for _, c := range plan.ToHost {
		if c.Op == tree.Put && c.New.HasContent() {
			arrived[look{c.New.Size, c.New.Time}]++
		}
	}
	for _, move := range plan.Moves {
		if move.To == ToHost && slices.ContainsFunc(move.Changes, func(c tree.Change) bool { return strings.HasSuffix(c.Name, "/HEAD") }) {
			worktree, _, _ := strings.Cut("./"+move.Dir, "/.git")
			checkedOut[strings.TrimPrefix(worktree, "./")] = true
		}
	}
	isCounted := func(name string) bool { return gitNameOf(name, s.Host).dir == "" }
	for _, c := range plan.ToHost {
		if c.Op != tree.Put || c.New.Kind != tree.Absent || !c.Old.HasContent() || !isCounted(c.Name) || tree.Covers(checkedOut, c.Name) {
			continue
		}
		was := s.Base.Get(c.Name).Guest
		if arrived[look{was.Size, was.Time}]--; arrived[look{was.Size, was.Time}] < 0 {
			lost++
		}
	}
	if lost == 0 {
		return 0, nil
	}
	// `rm -r *` leaves the names that start with a dot.
	emptied := lost > 1
	for name := range s.Guest["."] {
		emptied = emptied && strings.HasPrefix(name, ".")
	}
	emptied = emptied || held && lost > 1
	if count := lost + recent; !emptied && count < someDeleted {
		return lost, nil
	}
	files := 0
	for name, r := range s.Base.All() {
		if r.Host.HasContent() && isCounted(name) {
			files++
		}
	}
	if count := lost + recent; emptied || count >= manyDeleted || 2*count > files+recent {
		return lost, &MassDeletion{Files: lost, Of: files}
	}
	return lost, nil
}
