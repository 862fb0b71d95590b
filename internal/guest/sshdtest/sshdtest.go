// Package sshdtest runs OpenSSH's real sshd on loopback, for the user who runs the test, with a home folder of its own.
package sshdtest

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"devbox/internal/state"
)

// Server is an sshd, and what logs in to it.
type Server struct {
	Port            int
	User, Home      string
	Key, KnownHosts string // paths
	PublicKey       string
}

// Start serves until the test ends. Shell stands in for the login shell. Settings are lines of sshd_config.
func Start(t *testing.T, shell string, settings ...string) Server {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	me, err := user.Current()
	must(err)
	shell, err = exec.LookPath(shell)
	must(err)
	if os.Getuid() == 0 {
		must(os.MkdirAll("/run/sshd", 0o755)) // sshd's empty folder, which its service would make
	}
	dir := t.TempDir()
	s := Server{User: me.Username, Home: t.TempDir(), Key: filepath.Join(dir, "key"), KnownHosts: filepath.Join(dir, "known_hosts")}
	key, err := state.EnsureKey(s.Key)
	must(err)
	hostKey, err := state.EnsureKey(filepath.Join(dir, "host_key"))
	must(err)
	s.PublicKey = key.Public
	config := filepath.Join(dir, "sshd_config")
	settings = append(settings,
		"HostKey "+filepath.Join(dir, "host_key"), "StrictModes no", "UsePAM no", "PermitUserRC no",
		"PasswordAuthentication no", "KbdInteractiveAuthentication no",
		fmt.Sprintf("AuthorizedKeysFile %s/.ssh/authorized_keys %[1]s/.ssh/authorized_keys2", s.Home),
		fmt.Sprintf("SetEnv HOME=%s SHELL=%s PATH=%[1]s/bin:/usr/bin:/bin", s.Home, shell),
		`ForceCommand cd && exec "$SHELL" -c "$SSH_ORIGINAL_COMMAND"`)
	for path, text := range map[string]string{
		config: strings.Join(settings, "\n"), s.KnownHosts: "* " + hostKey.Public, s.Home + "/.ssh/authorized_keys": key.Public,
	} {
		must(state.WriteFile(path, []byte(text+"\n"), 0o600))
	}

	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(err)
	t.Cleanup(func() { _ = listener.Close() })
	s.Port = int(listener.Addr().(*net.TCPAddr).AddrPort().Port())
	go func() {
		for link, err := listener.AcceptTCP(); err == nil; link, err = listener.AcceptTCP() {
			socket, _ := link.File() // without one, the test's login fails
			command := exec.CommandContext(t.Context(), "/usr/sbin/sshd", "-i", "-f", config)
			command.Stdin, command.Stdout = socket, socket
			if command.Start() == nil {
				go func() { _ = command.Wait() }()
			}
			_, _ = socket.Close(), link.Close()
		}
	}()
	return s
}
