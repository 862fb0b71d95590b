package folder

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Deletions are a mass deletion from manyDeleted files on, or from someDeleted if they are more than half of all.
const (
	manyDeleted = 500
	someDeleted = 10
	// deletionWindow is how long Watch goes on counting a deletion that it has carried.
	deletionWindow = time.Minute
)

// MassDeletion is the error of a two-way sync that changed nothing, since so much is gone from the guest.
type MassDeletion struct{ Files, Of int }

func (m *MassDeletion) Error() string {
	return fmt.Sprintf("%d of its %d files are gone from the guest, so nothing was synced", m.Files, m.Of)
}

// errDeleting means that files may still be being deleted in the guest. Carried a few at a time, they would never be many.
var errDeleting = errors.New("files are being deleted in the guest")

// deletionLog is what Watch knows of deletions in the guest.
type deletionLog struct {
	noticed map[string]bool // by the last pass, which left them
	carried []time.Time     // one for each file
}

// settled reports whether the last pass had noticed all of these deletions.
func (l *deletionLog) settled(names []string) bool {
	if l == nil {
		return true
	}
	before := l.noticed
	l.noticed = setOf(names)
	return !slices.ContainsFunc(names, func(name string) bool { return !before[name] })
}

func (l *deletionLog) recent() int {
	if l == nil {
		return 0
	}
	l.carried = slices.DeleteFunc(l.carried, func(at time.Time) bool { return time.Since(at) > deletionWindow })
	return len(l.carried)
}

func (l *deletionLog) add(files int) {
	if l != nil {
		l.carried = append(l.carried, slices.Repeat([]time.Time{time.Now()}, files)...)
	}
}

// measureDeletion returns the guest's deletions as a MassDeletion, or nil if they are not one. Renamed files do not count.
func (g *gathering) measureDeletion() (*MassDeletion, error) {
	lost := map[string]bool{}
	sizes := map[int64]bool{}
	for _, name := range g.departures {
		if had := g.record.entries[name]; had.kind != directory {
			lost[name], sizes[had.size] = true, true
		}
	}
	if len(lost) == 0 {
		return nil, nil
	}
	// `rm -r *` leaves the names that start with a dot.
	visible := func(name string) bool { return !strings.HasPrefix(name, ".") }
	emptied := slices.ContainsFunc(g.departures, visible) &&
		!slices.ContainsFunc(g.arrivals, func(name string) bool { return visible(name) && g.guest[name].kind != directory })
	files := 0
	for name, had := range g.record.entries {
		if had.kind == directory || strings.HasPrefix(name, ".git/") {
			continue
		}
		files++
		have, looked := g.guest[name]
		present := looked && have.kind != directory || !g.missing[name] && !lost[name]
		if emptied && present && visible(name) && !g.tree.filter.excludes(name) {
			emptied = false
		}
	}
	recent := g.deletions.recent()
	isMass := func() bool {
		count := len(lost) + recent
		return emptied || len(lost) > 0 && (count >= manyDeleted || count >= someDeleted && 2*count > files+recent)
	}
	if isMass() {
		candidates := slices.DeleteFunc(slices.Clone(g.arrivals), func(name string) bool { return !sizes[g.guest[name].size] })
		if err := g.readSums(g.sh, candidates); err != nil {
			return nil, err
		}
		arrived := map[string]int{}
		for _, name := range candidates {
			arrived[g.guest[name].sum]++
		}
		maps.DeleteFunc(lost, func(name string, _ bool) bool {
			sum := g.record.entries[name].sum
			arrived[sum]--
			return arrived[sum] >= 0
		})
	}
	g.lostFiles = len(lost)
	if !isMass() {
		return nil, nil
	}
	return &MassDeletion{Files: len(lost), Of: files}, nil
}
