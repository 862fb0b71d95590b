package machine

import (
	"fmt"
	"testing"

	"devbox/internal/ui"
)

func TestAMachinesHintNeverActsOnTheOthers(t *testing.T) {
	for hint, want := range map[string]string{
		"`devbox halt -f` ends it, or run `devbox rebuild`.": "`devbox halt -f web` ends it, or run `devbox rebuild web`.",
		"`devbox snapshot delete s` forgets it.":             "`devbox snapshot delete s web` forgets it.",
		"run `devbox destroy web`; 100% `devbox doctor`.":    "run `devbox destroy web`; 100% `devbox doctor`.",
		"": "",
	} {
		err := (&vm{name: "web"}).blame(fmt.Errorf("step: %w", ui.Errorf("fault").WithHint("%s", hint)))
		if got := ui.HintOf(err); got != want || err.Error() != "web: step: fault" {
			t.Errorf("%q with hint %q, want %q", err, got, want)
		}
	}
}
