//go:build guests

package e2e

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestTerminal(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "bookworm.qcow2", `machine "web" {}`)
	p.must("up")
	// An agent full of other keys does not use up sshd's tries.
	p.tool("ssh-agent", "sh", "-ec", `for i in 1 2 3 4 5 6 7; do ssh-keygen -qt ed25519 -N "" -f key$i; ssh-add -q key$i; done
		devbox ssh-config > config; ssh -F config web true`)
	typeUntil, tmux := p.terminal()
	typeUntil("devbox ssh; echo left $?", "devbox@web:~$")
	typeUntil("stty size", "24 80")
	tmux("resize-window", "-x", "100", "-y", "30")
	typeUntil("while sleep 1; do stty size | grep 100 && break; done", "30 100")
	typeUntil("exit 3", "left 3")
	typeUntil("clear; devbox console; echo detached $?", "Escape character")
	typeUntil("", "login:")
	typeUntil("C-]", "detached 0")
	typeUntil("clear; devbox destroy", "Destroy web, with its disks and snapshots? [y/N]")
	typeUntil("y", "destroyed")
}

// terminal opens a shell in the project, on a screen of 80 by 24.
func (p *project) terminal() (typeUntil func(keys, shown string), tmux func(args ...string) string) {
	t := p.t
	socket := filepath.Join(p.tempDir(), "tmux")
	tmux = func(args ...string) string { return p.tool("tmux", append([]string{"-S", socket}, args...)...) }
	var screen string
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(screen)
		}
	})
	typeUntil = func(keys, shown string) {
		t.Helper()
		tmux("send-keys", keys, "Enter")
		eventually(t, shown, func() bool {
			screen = tmux("capture-pane", "-p")
			return strings.Contains(screen, shown)
		})
	}
	tmux("new-session", "-d", "-x", "80", "-y", "24", "sh")
	t.Cleanup(func() { tmux("kill-server") })
	return typeUntil, tmux
}
