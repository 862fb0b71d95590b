package machine

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"devbox/internal/folder"
	"devbox/internal/ui"
)

// syncReport tells the user what syncs did. It gives each warning once.
type syncReport struct {
	said []string
	// leftBehind means that a change stayed on one side. OnlyInGuest means that the guest has anything that the host lacks.
	leftBehind, onlyInGuest bool
}

func (r *syncReport) counts(slot Slot, s folder.Sync, result folder.Result) {
	if result.Copied+result.Deleted > 0 {
		slot.Task.Sayf("synced %s: %d copied, %d deleted", s.Guest, result.Copied, result.Deleted)
	}
	if result.Fetched+result.DeletedOnHost > 0 {
		slot.Task.Sayf("synced %s to the host: %d copied, %d deleted", s.Guest, result.Fetched, result.DeletedOnHost)
	}
}

func (r *syncReport) warnings(slot Slot, s folder.Sync, result folder.Result) {
	r.leftBehind = r.leftBehind || !result.InStep()
	r.onlyInGuest = r.onlyInGuest || r.leftBehind || result.HasHeld
	warnOf := func(names []string, format string, args ...any) {
		text := fmt.Sprintf(format, append([]any{s.Guest, ui.Printable(ui.List(names))}, args...)...)
		if len(names) > 0 && !slices.Contains(r.said, text) {
			r.said = append(r.said, text)
			slot.Task.Warnf("%s", text)
		}
	}
	if s.TwoWay {
		warnOf(result.Skipped, "conflict in %s, changed on both sides and left on both: %s "+
			"(`devbox sync -f %s` makes the host's win, and `devbox cp` fetches the guest's)", slot.Name)
	} else {
		warnOf(result.Skipped, "changed in the guest, so left alone in %s: %s (`devbox sync -f %s` overwrites)", slot.Name)
	}
	refused := map[string][]string{}
	for _, refusal := range result.Refused {
		refused[refusal.Why] = append(refused[refusal.Why], refusal.Name)
	}
	for _, why := range slices.Sorted(maps.Keys(refused)) {
		warnOf(refused[why], "not synced in %s: %s (%s)", why)
	}
	warnOf(result.Held, "this guest is new or restored, so what only it has in %s stays there: %s (`devbox cp` fetches it)")
	warnOf(result.Rescued, "what only the guest had in %s is saved on the host: %s, in %s", result.RescuedTo)
}

// explainSync says what can be done about a mass deletion.
func (s Slot) explainSync(one folder.Sync, err error) error {
	if _, stopped := errors.AsType[*folder.MassDeletion](err); !stopped {
		return err
	}
	return ui.Errorf("%w", err).WithHint("`devbox sync -f %s` copies them to the guest again. "+
		"To delete them from %s too, run `devbox sync %[1]s` in a terminal, which asks.", s.Name, one.Host)
}
