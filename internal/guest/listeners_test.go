package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"devbox/internal/state"
)

// localShell is a guest that has one kind of shell, and lets nobody be root.
type localShell struct{ shell, path string }

func (l localShell) Run(ctx context.Context, c Command) error {
	if c.Root {
		return &ExitError{Status: 1}
	}
	command := exec.CommandContext(ctx, l.shell, "-c", c.Script)
	command.Env, command.Stdin, command.Stdout, command.Stderr = []string{"PATH=" + l.path}, c.Stdin, c.Stdout, os.Stderr
	return command.Run()
}

// busyBox returns a folder that holds only its programs.
func busyBox(t *testing.T) string {
	dir := t.TempDir()
	must(t, exec.Command("busybox", "--install", "-s", dir).Run())
	return dir
}

// procTree stands in for a guest's /proc.
type procTree struct {
	t   *testing.T
	dir string
}

func (p procTree) write(name, text string) {
	must(p.t, state.WriteFile(filepath.Join(p.dir, name), []byte(text), 0o600))
}

// table takes "ADDRESS STATE USER INODE" for each row.
func (p procTree) table(name string, rows ...string) {
	text := "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode\n"
	for i, row := range rows {
		f := strings.Fields(row)
		text += fmt.Sprintf("%4d: %s 00000000:0000 %s 00000000:00000000 00:00000000 00000000 %5s        0 %s 1 0000000000000000 100 0 0 10 0\n",
			i, f[0], f[1], f[2], f[3])
	}
	p.write("net/"+name, text)
}

func (p procTree) process(pid, name string, inodes ...string) {
	p.write(pid+"/comm", name+"\n")
	must(p.t, os.MkdirAll(filepath.Join(p.dir, pid, "fd"), 0o700))
	for _, inode := range inodes {
		must(p.t, os.Symlink("socket:["+inode+"]", filepath.Join(p.dir, pid, "fd", inode)))
	}
}

func TestListenersAreSeenToComeAndGo(t *testing.T) {
	busy := busyBox(t)
	for name, guest := range map[string]localShell{"dash": {"dash", "/usr/bin"}, "bash": {"bash", "/usr/bin"}, "BusyBox": {busy + "/sh", busy}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proc := procTree{t, t.TempDir()}
			proc.process("1", "systemd", "11")
			proc.process("20", "sshd", "11")
			proc.process("30", "npm run\x1b[2J", "12", "13")
			proc.table("tcp", "00000000:0016 0A 0 11", "0F02000A:0016 01 0 99")
			proc.write("net/sockstat", "sockets: used 1\nTCP: inuse 1\n")
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			seen, ended := make(chan string), make(chan error)
			go func() {
				ended <- watchListeners(ctx, guest, proc.dir, func(all []Listener) {
					var text []string
					for _, l := range all {
						text = append(text, fmt.Sprint(l.Address, " ", l.User, " ", l.Program))
					}
					seen <- strings.Join(text, "; ")
				})
			}()
			next := func(want string) {
				t.Helper()
				select {
				case got := <-seen:
					if got != want {
						t.Fatalf("got %q, want %q", got, want)
					}
				case err := <-ended:
					t.Fatal(err)
				}
			}
			next("0.0.0.0:22 0 sshd")
			proc.table("tcp6", "00000000000000000000000001000000:0BB8 0A 1000 12", "0000000000000000FFFF00000100007F:1F90 0A 1000 13",
				"00000000000000000000000000000000:0050 0A 33 14")
			proc.write("net/sockstat6", "TCP6: inuse 3\n")
			next("0.0.0.0:22 0 sshd; [::1]:3000 1000 npm_run__2J; 127.0.0.1:8080 1000 npm_run__2J; [::]:80 33 ")
			proc.table("tcp6") // with the counts as they were
			next("0.0.0.0:22 0 sshd")
			stop()
			if err := <-ended; !errors.Is(err, context.Canceled) {
				t.Error(err)
			}
		})
	}
}

// babbler prints the same for ever, whatever it is asked.
type babbler string

func (b babbler) Run(_ context.Context, c Command) error {
	go func() { _, _ = io.Copy(io.Discard, c.Stdin) }()
	for {
		if _, err := io.WriteString(c.Stdout, string(b)); err != nil {
			return err
		}
	}
}

func TestAHostileListOfPortsIsRefused(t *testing.T) {
	for _, text := range []string{"\x1b[2J\n", "0100007F:0000,0,1\n", "0100007F:10000,0,1\n", "0100007F:0050,0,$(x)\n", strings.Repeat("0100007F:0050,0,1 ", 999)} {
		err := WatchListeners(t.Context(), babbler(text), func(all []Listener) { t.Errorf("%.40q gave %v", text, all) })
		if err == nil || !strings.Contains(err.Error(), "list of ports") || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("%.40q: %v", text, err)
		}
	}
}
