package guest

import (
	"context"
	"errors"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"devbox/internal/state"
)

const (
	testUser     = "dev"
	testPassword = "correct horse"
	// patience is never used up by a test that passes.
	patience = time.Minute
)

// server is an SSH server on loopback that runs commands in this computer's sh.
type server struct {
	// target logs in to it, with its host key pinned.
	target  Target
	hostKey state.Key
	// refusals is how many more logins with the right key it turns down.
	refusals atomic.Int32

	mu    sync.Mutex
	links []net.Conn
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newKey(t *testing.T, path string) state.Key {
	t.Helper()
	key, err := state.EnsureKey(path)
	must(t, err)
	return key
}

// serve keeps the client's files in dir.
func serve(t *testing.T, dir string) *server {
	t.Helper()
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	must(t, err)
	s := &server{hostKey: newKey(t, filepath.Join(dir, "host_key")), target: Target{
		Host: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).Port, User: testUser,
		Keys: []string{filepath.Join(dir, "private_key")}, KnownHosts: filepath.Join(dir, "known_hosts"),
	}}
	authorized, refused := newKey(t, s.target.Keys[0]).Public, errors.New("refused")
	must(t, Pin(s.target.KnownHosts, s.hostKey.Public))
	config := &ssh.ServerConfig{
		PublicKeyCallback: func(c ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
			if c.User() != testUser || state.PublicText(key) != authorized || s.refusals.Add(-1) >= 0 {
				return nil, refused
			}
			return nil, nil
		},
		PasswordCallback: func(c ssh.ConnMetadata, password []byte) (*ssh.Permissions, error) {
			if c.User() != testUser || string(password) != testPassword {
				return nil, refused
			}
			return nil, nil
		},
	}
	signer, err := ssh.ParsePrivateKey([]byte(s.hostKey.Private))
	must(t, err)
	config.AddHostKey(signer)
	t.Cleanup(func() {
		listener.Close()
		s.drop()
	})
	go func() {
		for link, err := listener.Accept(); err == nil; link, err = listener.Accept() {
			s.mu.Lock()
			s.links = append(s.links, link)
			s.mu.Unlock()
			go converse(t.Context(), link, config)
		}
	}()
	return s
}

// drop cuts every connection, as a guest's reboot does.
func (s *server) drop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, link := range s.links {
		link.Close()
	}
}

func (s *server) login(t *testing.T) Conn {
	t.Helper()
	conn, err := SSH{}.Dial(t.Context(), s.target, patience)
	must(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func converse(ctx context.Context, link net.Conn, config *ssh.ServerConfig) {
	_, channels, requests, err := ssh.NewServerConn(link, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for offer := range channels {
		if channel, requests, err := offer.Accept(); err == nil {
			go answer(ctx, channel, requests)
		}
	}
}

func answer(ctx context.Context, channel ssh.Channel, requests <-chan *ssh.Request) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for request := range requests {
		var payload struct{ Line string }
		isCommand := request.Type == "exec" && ssh.Unmarshal(request.Payload, &payload) == nil
		_ = request.Reply(isCommand, nil)
		if isCommand {
			go execute(ctx, channel, payload.Line)
		}
	}
}

func execute(ctx context.Context, channel ssh.Channel, line string) {
	defer channel.Close()
	command := exec.CommandContext(ctx, "sh", "-c", line)
	command.Stdout, command.Stderr = channel, channel.Stderr()
	stdin, err := command.StdinPipe()
	if err != nil || command.Start() != nil {
		return
	}
	go func() {
		_, _ = io.Copy(stdin, channel)
		stdin.Close()
	}()
	_ = command.Wait()
	_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(command.ProcessState.ExitCode())}))
}

// silent is a target whose port accepts and never speaks, like a forward to a guest that is still booting.
func silent(t *testing.T) Target {
	t.Helper()
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	target := serve(t, t.TempDir()).target
	target.Port = listener.Addr().(*net.TCPAddr).Port
	return target
}
