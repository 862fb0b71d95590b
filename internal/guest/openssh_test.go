package guest

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"devbox/internal/ui"
)

var awkwardNames = []string{"plain", "two words", `it's "quoted"`, "100%d %h", "café 開発", `back\slash`, "a#b=c", "$HOME"}

func TestOpenSSHReadsAwkwardPaths(t *testing.T) {
	for _, name := range awkwardNames {
		t.Run(name, func(t *testing.T) {
			target := serve(t, filepath.Join(t.TempDir(), name)).target
			config := filepath.Join(t.TempDir(), "config")
			must(t, os.WriteFile(config, []byte(HostBlock([]string{"web", "web.shop"}, target.Options())), 0o600))

			out, err := exec.Command("ssh", "-F", config, "-G", "web.shop").CombinedOutput()
			must(t, err)
			for _, want := range []string{"port " + strconv.Itoa(target.Port), "user " + testUser, "userknownhostsfile " + target.KnownHosts} {
				if !strings.Contains("\n"+string(out), "\n"+want+"\n") {
					t.Errorf("no line %q in:\n%s", want, out)
				}
			}

			// Only a login shows how ssh expands the key's path.
			if out, err := exec.Command("ssh", "-F", config, "web", "echo in").CombinedOutput(); err != nil || string(out) != "in\n" {
				t.Errorf("through the configuration: %v: %s", err, out)
			}
			if out, err := session(t, target, "echo in"); err != nil || out != "in\n" {
				t.Errorf("through flags: %v: %s", err, out)
			}
		})
	}
}

func session(t *testing.T, target Target, command string) (string, error) {
	var out strings.Builder
	err := master{target: target, socket: "none"}.Attach(t.Context(), Session{Command: command}, ui.New(strings.NewReader(""), &out, &out))
	return out.String(), err
}

func statusOf(err error) int {
	if exit, ok := errors.AsType[*ExitError](err); ok {
		return exit.Status
	}
	return -1
}

func TestSessionStatus(t *testing.T) {
	target := serve(t, t.TempDir()).target
	if out, err := session(t, target, "exit 42"); statusOf(err) != 42 {
		t.Errorf("got %v: %s", err, out)
	}
	must(t, Pin(target.KnownHosts, newKey(t, filepath.Join(t.TempDir(), "other")).Public))
	if out, err := session(t, target, "true"); statusOf(err) != 255 || !strings.Contains(out, "Host key verification failed") {
		t.Errorf("with another key pinned: got %v: %s", err, out)
	}
}

func TestOpenSSHRunsAnAwkwardProxy(t *testing.T) {
	s := serve(t, t.TempDir())
	proxied := silent(t)
	proxied.Keys, proxied.KnownHosts = s.target.Keys, s.target.KnownHosts
	proxied.Proxy = []string{"sh", "-c", `[ "$0" = '%h "x"' ] && exec nc 127.0.0.1 "$1"`, `%h "x"`, strconv.Itoa(s.target.Port)}
	if out, err := session(t, proxied, "echo in"); err != nil || out != "in\n" {
		t.Errorf("got %v: %s", err, out)
	}
}

func TestSharedRun(t *testing.T) {
	dir := t.TempDir()
	shared := master{target: serve(t, dir).target, socket: filepath.Join(dir, "s"), lock: filepath.Join(dir, "lock")}
	must(t, shared.Open(t.Context()))
	defer shared.Close(t.Context())

	// The command ends while its input stays open.
	input, feed := io.Pipe()
	defer feed.Close()
	go func() { _, _ = io.WriteString(feed, "word\n") }()
	var out strings.Builder
	err := shared.Run(t.Context(), Command{Script: `read -r line; echo "$line"; exit 3`, Stdin: input, Stdout: &out})
	if statusOf(err) != 3 || out.String() != "word\n" {
		t.Errorf("got %q, %v", out.String(), err)
	}

	shared.Close(t.Context())
	if err := shared.Run(t.Context(), Command{Script: "true"}); !errors.Is(err, ErrLost) {
		t.Errorf("once closed: got %v", err)
	}
}
