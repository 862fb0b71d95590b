//go:build guests

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestScripts runs testdata/*.txtar as the tester. Each gets a Devfile.local.hcl that makes its machines small bookworm guests.
// They run beside each other. Were this test parallel too, they would queue behind all others and end the run on one core.
func TestScripts(t *testing.T) {
	if !asTester(t) {
		return
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, tester.env()...)
			env.Defer(func() {
				cmd := exec.Command(binary, "-C", env.WorkDir, "destroy", "-f")
				cmd.Env = tester.env()
				_ = cmd.Run() // for a script that failed before its own destroy
			})
			return os.WriteFile(filepath.Join(env.WorkDir, "Devfile.local.hcl"), fmt.Appendf(nil, small, "bookworm.qcow2"), 0o644)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"status": exitStatus},
	})
}

// exitStatus is `status N PROGRAM ARGS...`: exec that requires an exit status.
func exitStatus(ts *testscript.TestScript, _ bool, args []string) {
	got := 0
	if exit, ok := errors.AsType[*exec.ExitError](ts.Exec(args[1], args[2:]...)); ok {
		got = exit.ExitCode()
	}
	if strconv.Itoa(got) != args[0] {
		ts.Fatalf("%s: status %d, want %s", strings.Join(args[1:], " "), got, args[0])
	}
}
