package machine

import (
	"fmt"
	"maps"
	"slices"

	"devbox/internal/folder"
	"devbox/internal/ui"
)

// telling is how much the user hears of a sync.
type telling int

const (
	everything     telling = iota
	news                   // but for problems that were said before
	warnings               // news, without the counts
	warningsBefore         // the same, and no question, since another sync follows
)

func (s Slot) tell(result folder.Result, how telling) {
	if result.Copied+result.Deleted > 0 && how < warnings {
		s.Task.Sayf("synced %s: %d copied, %d deleted", result.Guest, result.Copied, result.Deleted)
	}
	if result.Fetched+result.DeletedOnHost > 0 && how < warnings {
		s.Task.Sayf("synced %s to the host: %d copied, %d deleted", result.Guest, result.Fetched, result.DeletedOnHost)
	}
	if result.DeletedOnHost > 0 && result.ReplacedIn != "" && how < warnings {
		s.Task.Sayf("copies of what was deleted on the host are in %s", result.ReplacedIn)
	}
	warnOf := func(names []string, before, after string) {
		if len(names) > 0 {
			s.Task.Warnf("%s in %s: %s %s", before, result.Guest, ui.Printable(ui.List(slices.Sorted(slices.Values(names)))), after)
		}
	}
	left := map[string][]string{}
	for _, problem := range result.Left {
		if !problem.Said || how == everything && !problem.IsNote() {
			left[problem.Why] = append(left[problem.Why], problem.Name)
		}
	}
	for _, why := range slices.Sorted(maps.Keys(left)) {
		switch {
		case why == folder.WhyConflict && result.TwoWay:
			warnOf(left[why], "conflict", fmt.Sprintf("(changed on both sides and left on both; "+
				"`devbox sync -f %s` makes the host's win, and `devbox cp` fetches the guest's)", s.Name))
		case why == folder.WhyConflict:
			warnOf(left[why], "changed in the guest, so left alone", fmt.Sprintf("(`devbox sync -f %s` overwrites)", s.Name))
		default:
			warnOf(left[why], "not synced", "("+ui.Printable(why)+")")
		}
	}
	warnOf(result.Held, "this guest is new or restored, so what only it has stays", "(`devbox cp` fetches it)")
	warnOf(result.Rescued, "saved on the host what only the guest had", "(now in "+result.RescuedTo+")")
	warnOf(result.KeptRefs, "both sides have moved, so the host's branches stay and the guest's commits are kept", "(git merges them by that name)")
	if result.Unknown != "" && (how == everything || result.Copied > 0 && how == news) {
		s.Task.Warnf("the guest has no user or group %s, so %s belongs to the SSH user until a step makes it", result.Unknown, result.Guest)
	}
}

// failureOf also says what can be done about a mass deletion.
func (s Slot) failureOf(result folder.Result) error {
	if err := result.Err(); !isMassDeletion(err) {
		return err
	}
	return ui.Errorf("%w", result.Err()).WithHint("`devbox sync -f %s` copies them to the guest again. "+
		"To delete them from %s too, run `devbox sync %[1]s` in a terminal, which asks.", s.Name, result.Host)
}
