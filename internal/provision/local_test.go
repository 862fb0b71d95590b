package provision

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"devbox/internal/ui"
)

// runLocal runs a local step in dir, and returns what it showed.
func runLocal(ctx context.Context, t *testing.T, dir, body string) (output string, err error) {
	t.Helper()
	var shown strings.Builder
	step, _ := valid(t, dir, "local", body).(HostStep)
	err = step.Run(ctx, Run{Dir: dir, Task: ui.New(nil, &shown, &shown).Task("web")})
	for line := range strings.Lines(shown.String()) {
		_, said, _ := strings.Cut(line, "| ")
		output += said
	}
	return output, err
}

func TestLocal(t *testing.T) {
	const fromFile = `script = "bin/hook"`
	for name, test := range map[string]struct{ body, script, want, fails string }{
		"in the Devfile's folder":    {body: `inline = "ls bin"`, want: "hook\n"},
		"arguments and environment":  {body: fromFile + "\nargs = [\"a b\", \"$(id)\"]\nenv = { A = \"it's\" }", script: `printf '<%s>' "$@" "$A"`, want: "<a b><$(id)><it's>\n"},
		"from its own file":          {body: fromFile, script: `ls "$(dirname "$0")"`, want: "hook\n"},
		"CRLF":                       {body: fromFile, script: "#!/bin/sh\r\necho ok\r\n", want: "ok\n"},
		"a shebang":                  {body: fromFile, script: "#!/usr/bin/awk -f\nBEGIN { print 6 * 7 }\n", want: "42\n"},
		"no input, and both streams": {body: `inline = ["cat", "echo 1", "echo 2 >&2", "echo 3"]`, want: "1\n2\n3\n"},
		"inline stops at a failure":  {body: `inline = ["echo one", "(exit 3)", "echo two"]`, want: "one\n", fails: "status 3"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := runLocal(t.Context(), t, files{"bin/hook": test.script}.writeTo(t, t.TempDir()), test.body)
			if got != test.want || (err == nil) != (test.fails == "") || err != nil && !strings.Contains(err.Error(), test.fails) {
				t.Errorf("got %q, %v; want %q, %q", got, err, test.want, test.fails)
			}
		})
	}
}

func TestLocalLeavesItsServerRunning(t *testing.T) {
	dir := t.TempDir()
	for _, pipe := range []string{"request", "reply"} {
		must(t, syscall.Mkfifo(filepath.Join(dir, pipe), 0o600))
	}
	_, err := runLocal(t.Context(), t, dir, `inline = "(trap 'echo $? >reply' EXIT; cat request) &"`)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "request"), []byte("printed after the step has ended\n"), 0o600))
	if status, err := os.ReadFile(filepath.Join(dir, "reply")); string(status) != "0\n" {
		t.Errorf("the server ended with %q, %v", status, err)
	}
}

func TestLocalEndsWhenCancelled(t *testing.T) {
	dir := t.TempDir()
	must(t, syscall.Mkfifo(filepath.Join(dir, "started"), 0o600))
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = os.ReadFile(filepath.Join(dir, "started"))
		cancel()
	}()
	if _, err := runLocal(ctx, t, dir, `inline = ["echo >started", "exec sleep 3600"]`); err == nil {
		t.Error("a cancelled step succeeded")
	}
}

func TestLocalRefusesWhatIsForGuests(t *testing.T) {
	for body, want := range map[string]string{
		"inline = \"true\"\nprivileged = false": "takes no privileged", "reboot = true": "takes no reboot", "": "either inline or script",
	} {
		if _, err := decode(t, t.TempDir(), "local", body); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", body, err, want)
		}
	}
}
