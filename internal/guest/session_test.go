package guest

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"devbox/internal/ui"
)

func (g realGuest) attach(ctx context.Context, s Session, input string) (stdout, stderr string, err error) {
	var out, errOut strings.Builder
	err = master{target: g.target, socket: "none"}.Attach(ctx, s, ui.New(strings.NewReader(input), &out, &errOut))
	return out.String(), errOut.String(), err
}

func TestSessionsStartInTheWorkdirOrNotAtAll(t *testing.T) {
	for _, shell := range []string{"bash", "dash", "zsh", "fish", "tcsh"} {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			g := startSSHD(t, shell)
			const name = `-it's "$HOME" *`
			dir := filepath.Join(g.Home, name)
			must(t, os.Mkdir(dir, 0o700))
			for _, s := range []Session{{Command: "pwd", Workdir: dir}, {Command: "pwd", Workdir: "~/" + name}, {Workdir: name}} {
				if out, said, err := g.attach(t.Context(), s, "pwd\n"); err != nil || !strings.Contains(out, dir+"\n") {
					t.Errorf("%+v: %v\n%s%s", s, err, out, said)
				}
			}
			for _, s := range []Session{{Command: "true\ntouch ran", Workdir: "gone"}, {Workdir: "gone"}} {
				_, said, err := g.attach(t.Context(), s, "touch ran\n")
				if _, missing := os.Stat(g.Home + "/ran"); missing == nil || err == nil || !strings.Contains(said, "gone") {
					t.Errorf("%+v: %v\n%s", s, err, said)
				}
			}
		})
	}
}

func TestAPersonGetsAShellWithoutItsWorkdir(t *testing.T) {
	g := startSSHD(t, "dash")
	out, said, err := g.attach(t.Context(), Session{Terminal: true, Workdir: "/gone"}, "pwd; exit 4\n")
	if statusOf(err) != 4 || !strings.Contains(out, "starts in the home folder") || !strings.Contains(out, g.Home) {
		t.Errorf("%v\n%s%s", err, out, said)
	}
}

func TestATerminalCanBeForced(t *testing.T) {
	if out, said, err := startSSHD(t, "sh").attach(t.Context(), Session{Command: "tty", Terminal: true}, ""); err != nil || !strings.HasPrefix(out, "/dev/pts/") {
		t.Errorf("%v\n%s%s", err, out, said)
	}
}

func TestForwardsLastAsLongAsTheSession(t *testing.T) {
	g := startSSHD(t, "sh")
	port := serveTCP(t, func(conn *net.TCPConn) { _, _ = io.WriteString(conn, "hello") }).Port()
	dir, err := os.MkdirTemp("", "f") // short, for a socket
	must(t, err)
	defer func() { _ = os.RemoveAll(dir) }()
	s := Session{
		Local: []string{fmt.Sprintf("%s/l:127.0.0.1:%d", dir, port)}, Remote: []string{fmt.Sprintf("%s/r:127.0.0.1:%d", dir, port)},
		Command: fmt.Sprintf("nc -dU %s/l; nc -dU %[1]s/r", dir),
	}
	if out, said, err := g.attach(t.Context(), s, ""); err != nil || out != "hellohello" {
		t.Errorf("%v\n%s%s", err, out, said)
	}
	busy := Session{Local: []string{fmt.Sprintf("127.0.0.1:%d:127.0.0.1:%[1]d", port)}, Command: "echo ran"}
	if out, said, err := g.attach(t.Context(), busy, ""); statusOf(err) != sshFailed || out != "" || !strings.Contains(said, "in use") {
		t.Errorf("a busy port: %v\n%s%s", err, out, said)
	}
}

func TestParseForwards(t *testing.T) {
	long := []string{"1:db:2", "*:1:10.0.0.1:2", "[::1]:1:[::1]:2", "1:/run/a.sock", "/tmp/a:/run/b"}
	got, err := ParseForwards("-L", append([]string{"3000", "8080:80"}, long...))
	if err != nil || !slices.Equal(got, append([]string{"3000:localhost:3000", "8080:localhost:80"}, long...)) {
		t.Errorf("got %q, %v", got, err)
	}
	for _, bad := range []string{"", "0", "65536", "1:70000", "web", "1:db", "-oProxyCommand=x", "1:a b:2", "1:db:2\n"} {
		if _, err := ParseForwards("-L", []string{bad}); err == nil {
			t.Errorf("%q passed", bad)
		}
	}
}

func TestASignalGivesItsUsualStatus(t *testing.T) {
	for _, shell := range []string{"sh", "bash"} {
		g := startSSHD(t, shell)
		must(t, os.WriteFile(g.Home+"/crash", []byte("kill -$1 $$"), 0o600))
		for command, want := range map[string]int{
			"sh crash SEGV": 139, "exec sh crash KILL": 137, "true && sh crash INT": 130, "kill -KILL $$": 137, "exit 7": 7, "exit 1$#": 10,
		} {
			if out, said, err := g.attach(t.Context(), Session{Command: command}, ""); statusOf(err) != want {
				t.Errorf("%s, %s: %v\n%s%s", shell, command, err, out, said)
			}
		}
	}
}
