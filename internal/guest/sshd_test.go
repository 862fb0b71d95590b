package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"devbox/internal/guest/sshdtest"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// realGuest is OpenSSH's own sshd.
type realGuest struct {
	sshdtest.Server
	t      *testing.T
	target Target
}

func startSSHD(t *testing.T, shell string, settings ...string) realGuest {
	s := sshdtest.Start(t, shell, settings...)
	return realGuest{s, t, Target{
		Machine: "web", Host: "127.0.0.1", Port: s.Port, User: s.User, Keys: []string{s.Key}, KnownHosts: s.KnownHosts,
	}}
}

func (g realGuest) write(name, text string) {
	g.t.Helper()
	must(g.t, state.WriteFile(filepath.Join(g.Home, name), []byte(text+"\n"), 0o700))
}

func (g realGuest) login() Conn {
	g.t.Helper()
	conn, err := SSH{}.Dial(g.t.Context(), g.target, patience)
	must(g.t, err)
	g.t.Cleanup(conn.Close)
	return conn
}

func (g realGuest) job(conn Runner, j Job) (string, error) {
	var out strings.Builder
	j.Interpreter, j.Output = "sh", &out
	err := j.Run(g.t.Context(), conn)
	return out.String(), err
}

func (g realGuest) command(text, input string) (stdout, stderr string, err error) {
	return g.attach(g.t.Context(), Session{Command: text}, input)
}

// onlyOpenSSH is a key exchange that Go's client lacks.
const onlyOpenSSH = "KexAlgorithms sntrup761x25519-sha512@openssh.com"

func TestCommandsGetTheLoginAndNoneOfItsNoise(t *testing.T) {
	for _, shell := range []string{"bash", "dash", "zsh", "fish"} {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			g := startSSHD(t, shell)
			g.write("kit/kit", "#!/bin/sh\necho kit")
			g.write("bin/early", "#!/bin/sh\necho early")
			g.write(".profile", "echo profile; read -r eaten; set -eu -- x; cd /; export PATH=$HOME/kit:/usr/bin:/bin FROM=profile")
			g.write(".bashrc", "echo bashrc")
			g.write(".zshenv", "echo zshenv")
			g.write(".zprofile", "echo zprofile")
			g.write(".config/fish/config.fish", "echo fish")
			const text = `kit; early; pwd; false; echo $FROM; cat; env | grep ^DEVBOX_ | grep -v COMMAND; exit 3`
			want := "kit\nearly\n" + g.Home + "\n"

			if out, said, err := g.command(text, "input\n"); out != want+"profile\ninput\n" || statusOf(err) != 3 {
				t.Errorf("ssh -c: %v\n%s%s", err, out, said)
			}
			conn := g.login()
			if out, err := g.job(conn, Job{Text: text, Env: map[string]string{"FROM": "env"}}); out != want+"env\n" || statusOf(err) != 3 {
				t.Errorf("a job: %v\n%s", err, out)
			}
			var data strings.Builder
			must(t, conn.Run(t.Context(), Command{Script: "cat", Stdin: strings.NewReader("\x00data"), Stdout: &data}))
			if data.String() != "\x00data" {
				t.Errorf("a transfer gave %q", &data)
			}
		})
	}
}

func TestCommandsAndJobsRunUnderCsh(t *testing.T) {
	g := startSSHD(t, "tcsh")
	if out, said, err := g.command("set a = 'it\\!'\necho $a; cat; exit 3", "input\n"); out != "it!\ninput\n" || statusOf(err) != 3 {
		t.Errorf("ssh -c: %v\n%s%s", err, out, said)
	}
	if out, err := g.job(g.login(), Job{Text: "echo ran"}); err != nil || !strings.HasSuffix(out, "ran\n") {
		t.Errorf("a job: %v\n%s", err, out)
	}
}

func TestACommandDoesNotFindItselfAmongTheProcesses(t *testing.T) {
	if out, said, err := startSSHD(t, "bash").command("pgrep -s 0 -af "+state.NewID(), ""); statusOf(err) != 1 {
		t.Errorf("%v\n%s%s", err, out, said)
	}
}

func TestAProfileThatLeavesDoesNotTakeTheCommandAlong(t *testing.T) {
	g := startSSHD(t, "bash")
	conn := g.login()
	for _, profile := range []string{"exec sh", "exit 0"} {
		g.write(".profile", profile)
		if out, said, err := g.command("cat; exit 4", "once\n"); out != "once\n" || statusOf(err) != 4 {
			t.Errorf("%s: ssh -c: %v\n%s%s", profile, err, out, said)
		}
		if out, err := g.job(conn, Job{Text: "echo ran"}); err != nil || !strings.HasSuffix(out, "runs without it\nran\n") {
			t.Errorf("%s: a job: %v\n%s", profile, err, out)
		}
	}
	// Only bash's own quick way does without a second shell.
	dash := startSSHD(t, "dash")
	dash.write(".profile", "exec sh")
	if out, said, err := dash.command("cat", "once\n"); out != "once\n" || err != nil || !strings.Contains(said, "runs without it") {
		t.Errorf("dash: %v\n%s%s", err, out, said)
	}
	g.write(".bashrc", "echo bye; exit 0")
	if _, err := g.job(conn, Job{Text: "true"}); err == nil || !strings.Contains(err.Error(), "ends without running commands") {
		t.Errorf("a script that never ran gave %v", err)
	}
}

func TestTheSystemsEnvironmentFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "environment")
	must(t, os.WriteFile(file, []byte("# A=no\nA=\"one two\"\nexport B='$(id)'\n  C=x=y\nbad name=1\n1=1\nnothing\nPATH=/opt/x\nD=last"), 0o600))
	script := strings.ReplaceAll(newScript("environment").String(), "/etc/environment", file)
	got := runLocally(t, script+`PATH=/bin; read_environment; read_environment; sh -c 'echo "$A|$B|$C|$D|$PATH"'`)
	if got != "one two|$(id)|x=y|last|/opt/x:/bin\n" {
		t.Errorf("got %q", got)
	}
}

func TestAJobEndsAndItsServerLives(t *testing.T) {
	for name, settings := range map[string][]string{"Go": nil, "OpenSSH": {onlyOpenSSH}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := startSSHD(t, "sh", settings...)
			ask, answer := filepath.Join(g.Home, "ask"), filepath.Join(g.Home, "answer")
			must(t, errors.Join(syscall.Mkfifo(ask, 0o600), syscall.Mkfifo(answer, 0o600)))
			conn := g.login()
			out, err := g.job(Marked{conn, "mark-" + state.NewID()}, Job{Text: `
				(cat ask; seq 200000 && seq 200000 >&2; echo "alive $?" >answer) &
				seq 50000; printf last >/dev/stderr`})
			if err != nil || !strings.HasSuffix(out, "\n50000\nlast") {
				t.Fatalf("got %v, and output that ends in %q", err, out[max(0, len(out)-30):])
			}
			conn.Close()
			must(t, os.WriteFile(ask, nil, 0))
			if got := readText(t, answer); got != "alive 0\n" {
				t.Errorf("the server said %q", got)
			}
		})
	}
}

func TestAnInterruptedJobEndsAlone(t *testing.T) {
	g := startSSHD(t, "sh")
	runner := Marked{g.login(), "mark-" + state.NewID()}
	g.write("bin/sudo", "#!/bin/sh\nshift; exec \"$@\"")
	out, err := g.job(runner, Job{Text: "sleep 600 & echo $!"})
	must(t, err)
	var server, script int
	_, err = fmt.Sscan(out, &server)
	must(t, err)
	defer func() { _ = syscall.Kill(server, syscall.SIGKILL) }()

	ctx, cancel := context.WithCancel(t.Context())
	err = Job{Interpreter: "sh", Text: "echo $$ >pid; echo started; exec sleep 600", Output: onOutput(cancel)}.Run(ctx, runner)
	must(t, EndMarked(t.Context(), runner.Runner, runner.Mark))
	_, _ = fmt.Sscan(readText(t, filepath.Join(g.Home, "pid")), &script)
	if err == nil || isAlive(script) || !isAlive(server) {
		t.Errorf("got %v; alive: the script %v, an earlier one's server %v", err, isAlive(script), isAlive(server))
	}
}

func TestEndingAnsibleSparesOtherConnectionsAndEarlierServers(t *testing.T) {
	g := startSSHD(t, "sh")
	g.write("bin/sudo", "#!/bin/sh\nshift; exec \"$@\"")
	shared := master{g.target, filepath.Join(g.Home, "s"), filepath.Join(g.Home, "lock")}
	ansible := master{g.target, shared.socket + "-user", shared.lock}
	must(t, errors.Join(shared.Open(t.Context()), ansible.Open(t.Context())))
	defer shared.Close(t.Context())
	start := func(r Runner, script string) (pid int) {
		ctx, hangUp := context.WithCancel(t.Context())
		_ = r.Run(ctx, Command{Script: "sleep 600 & echo $! >pid; echo started; " + script, Stdout: onOutput(hangUp)})
		_, err := fmt.Sscan(readText(t, filepath.Join(g.Home, "pid")), &pid)
		must(t, err)
		t.Cleanup(func() { _ = syscall.Kill(pid, syscall.SIGKILL) })
		return pid
	}
	server, command, module := start(ansible, "exit"), start(shared, "wait"), start(ansible, "wait")

	must(t, shared.EndAnsible(t.Context()))
	if isAlive(module) || !isAlive(server) || !isAlive(command) {
		t.Errorf("alive: the module %v, an earlier one's server %v, the user's command %v", isAlive(module), isAlive(server), isAlive(command))
	}
}

func TestAJobsEndIsFoundHoweverItsOutputIsCut(t *testing.T) {
	const stream = "a\x1eb\x1eMA\x1e\x1eMARK007later"
	for size := 1; size <= len(stream); size++ {
		var out strings.Builder
		o := &jobOutput{to: &out, mark: []byte("\x1eMARK"), ended: make(chan struct{})}
		_, err := io.CopyBuffer(newOutput(o), io.LimitReader(strings.NewReader("noise"+startMark+stream), 99), make([]byte, size))
		if status, ended := o.finish(); err != nil || !ended || status != 7 || out.String() != "a\x1eb\x1eMA\x1e" {
			t.Errorf("in pieces of %d: %q, status %d, %v", size, &out, status, err)
		}
	}
}

func TestJobsReachTheAgent(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "agent")
	listener, err := net.Listen("unix", socket)
	must(t, err)
	defer listener.Close()
	key, err := ssh.ParseRawPrivateKey([]byte(newKey(t, socket+".key").Private))
	must(t, err)
	ring := agent.NewKeyring()
	must(t, ring.Add(agent.AddedKey{PrivateKey: key, Comment: "throwaway"}))
	go func() {
		for link, err := listener.Accept(); err == nil; link, err = listener.Accept() {
			go func() { _, _ = agent.ServeAgent(ring, link), link.Close() }()
		}
	}()
	t.Setenv("SSH_AUTH_SOCK", socket)
	for _, settings := range [][]string{nil, {onlyOpenSSH}} {
		g := startSSHD(t, "sh", settings...)
		g.write("bin/sudo", "#!/bin/sh\nshift; exec env -u SSH_AUTH_SOCK \"$@\"")
		conn := g.login()
		for _, j := range []Job{{}, {Agent: true}, {Agent: true, Root: true}} {
			j.Text = "ssh-add -l"
			if out, _ := g.job(conn, j); strings.Contains(out, "throwaway") != j.Agent {
				t.Errorf("%v: %+v: %s", settings, j, out)
			}
		}
	}
}

func TestHardenedServers(t *testing.T) {
	for _, setting := range []string{
		onlyOpenSSH, "KexAlgorithms curve25519-sha256@libssh.org", "KexAlgorithms diffie-hellman-group-exchange-sha256",
		"KexAlgorithms diffie-hellman-group16-sha512", "KexAlgorithms ecdh-sha2-nistp521",
		"Ciphers aes256-ctr\nMACs umac-128-etm@openssh.com", "MaxAuthTries 1",
	} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			g := startSSHD(t, "sh", setting)
			if out, err := g.job(g.login(), Job{Text: "echo in; exit 255"}); out != "in\n" || statusOf(err) != 255 {
				t.Errorf("a job: %v: %s", err, out)
			}
			if out, said, err := g.command("echo in", ""); err != nil || out != "in\n" {
				t.Errorf("ssh -c: %v: %s", err, said)
			}
		})
	}
}

func TestAFailedLoginGivesOpenSSHsReason(t *testing.T) {
	for setting, want := range map[string]string{
		"Ciphers aes128-cbc":      "no matching cipher found",
		"PubkeyAuthentication no": "Permission denied",
		"DenyUsers *":             "Permission denied (publickey)",
	} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			g := startSSHD(t, "sh", setting)
			boot := bootOf(g.target)
			boot.Booted = true
			if _, err := boot.Await(t.Context()); err == nil || !strings.Contains(err.Error(), want) || ui.HintOf(err) == "" {
				t.Errorf("devbox's own client: %v", err)
			}
			socket := filepath.Join(os.TempDir(), state.NewID())
			if err := (master{g.target, socket, filepath.Join(g.Home, "lock")}).Open(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("the shared login: %v", err)
			}
		})
	}
}

func TestReplacingAuthorizedKeysLeavesTheSpare(t *testing.T) {
	g := startSSHD(t, "sh")
	conn := g.login()
	for _, damage := range []string{"echo mine >.ssh/authorized_keys", "rm -r .ssh"} {
		must(t, conn.Run(t.Context(), Command{Script: damage}))
		health, err := Checkup(t.Context(), conn, g.PublicKey)
		if err != nil || !health.KeyUnlisted || health.BootID == "" || health.Shutdown != NoShutdown {
			t.Errorf("%s: %+v, %v", damage, health, err)
		}
		must(t, tryDial(t, g.target))
	}

	// A key that is retired goes from both files.
	next := filepath.Join(t.TempDir(), "next")
	must(t, SwapKey(t.Context(), conn, newKey(t, next).Public, []string{g.PublicKey}))
	if err := tryDial(t, g.target); !errors.Is(err, ErrRefused) {
		t.Errorf("the retired key: %v", err)
	}
	g.write(".ssh/authorized_keys", "mine")
	g.target.Keys = []string{next}
	must(t, tryDial(t, g.target))
}
