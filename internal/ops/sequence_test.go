package ops

import (
	"errors"
	"strings"
	"testing"

	"devbox/internal/devfile"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

func TestAFailedProvisionerSaysWhatWillHelp(t *testing.T) {
	exit := errors.New("exit status 3")
	for _, c := range []struct {
		name  string
		run   devfile.RunWhen
		cause error
		want  string
	}{
		{"seed", devfile.Once, exit, "`devbox up` runs it again."},
		{"seed", devfile.Manual, exit, "`devbox provision --only seed web` runs it again."},
		{"test data", devfile.Manual, exit, "`devbox provision --only 'test data' web` runs it again."},
		{"seed", devfile.Once, ui.Errorf("not ready").WithHint("raise boot_timeout."), "raise boot_timeout."},
	} {
		err := step{source: &devfile.Provisioner{Name: c.name, Run: c.run}}.failure(c.cause, "web")
		if got := ui.HintOf(workspace.WithMachineName("web", err)); !strings.HasSuffix(got, c.want) {
			t.Errorf("hint %q, want it to end in %q", got, c.want)
		}
	}
}
