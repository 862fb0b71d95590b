package guest

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// anyWord leans towards what shells treat specially. No argument can hold NUL.
var anyWord = rapid.OneOf(
	rapid.StringOf(rapid.RuneFrom([]rune("'\"\\`$!*?[]{}()<>|&;#~%^=,:@+-./ \t\r\naé"))),
	rapid.String().Filter(func(s string) bool { return !strings.ContainsRune(s, 0) }),
)

func TestWordsSurviveEveryLoginShell(t *testing.T) {
	for _, shell := range [][]string{{"sh"}, {"bash"}, {"fish", "--no-config"}} {
		t.Run(shell[0], func(t *testing.T) {
			home := t.TempDir()
			rapid.Check(t, func(t *rapid.T) {
				words := rapid.SliceOfN(anyWord, 1, 20).Draw(t, "words")
				// The login shell reads a whole command line, in which the script is a word too.
				line := Command{Script: `printf '%s\0' "$@"`, Args: words}.Line()
				command := exec.Command(shell[0], append(slices.Clone(shell[1:]), "-c", line)...)
				command.Dir, command.Env = home, []string{"HOME=" + home, "PATH=/usr/bin:/bin", "LC_ALL=C.UTF-8"}
				out, err := command.Output()
				if want := strings.Join(words, "\x00") + "\x00"; err != nil || string(out) != want {
					t.Fatalf("%s\ngave %q (%v), want %q", line, out, err, want)
				}
			})
		})
	}
}

func TestRunCarriesArgumentsAndStreams(t *testing.T) {
	conn := serve(t, t.TempDir()).login(t)
	var stdout, stderr strings.Builder
	must(t, conn.Run(t.Context(), Command{
		Script: `cat; printf '<%s>' "$@" >&2`, Args: []string{"a b", "", "$(id)"},
		Stdin: strings.NewReader("input"), Stdout: &stdout, Stderr: &stderr,
	}))
	if stdout.String() != "input" || stderr.String() != "<a b><><$(id)>" {
		t.Errorf("got %q and %q", &stdout, &stderr)
	}

	stdout.Reset()
	must(t, conn.Run(t.Context(), Command{Args: []string{"-e"}, Stdin: strings.NewReader(`printf %s "$1"`), Stdout: &stdout}))
	if stdout.String() != "-e" {
		t.Errorf("a script on standard input printed %q", &stdout)
	}
}

func TestRunReportsTheStatusAndTheLastComplaints(t *testing.T) {
	conn := serve(t, t.TempDir()).login(t)
	err := conn.Run(t.Context(), Command{Script: "seq 50000 >&2; exit 7"})
	exit, ok := errors.AsType[*ExitError](err)
	if !ok || *exit != (ExitError{7, "49996\n49997\n49998\n49999\n50000"}) {
		t.Errorf("got %#v", err)
	}
}

// onOutput is a writer that acts once a command is known to be running.
type onOutput func()

func (act onOutput) Write(p []byte) (int, error) {
	act()
	return len(p), nil
}

const endless = "echo running; exec sleep 600"

func TestRunOnALostConnection(t *testing.T) {
	s := serve(t, t.TempDir())
	conn := s.login(t)
	if err := conn.Run(t.Context(), Command{Script: endless, Stdout: onOutput(s.drop)}); !errors.Is(err, ErrLost) {
		t.Errorf("during a command: got %v", err)
	}
	if err := conn.Run(t.Context(), Command{Script: "true"}); !errors.Is(err, ErrLost) {
		t.Errorf("before a command: got %v", err)
	}
}

func TestAnInterruptedRunLeavesTheConnectionUsable(t *testing.T) {
	conn := serve(t, t.TempDir()).login(t)
	ctx, cancel := context.WithCancelCause(t.Context())
	cause := errors.New("enough")
	if err := conn.Run(ctx, Command{Script: endless, Stdout: onOutput(func() { cancel(cause) })}); !errors.Is(err, cause) {
		t.Errorf("got %v", err)
	}
	must(t, conn.Run(t.Context(), Command{Script: "true"}))
}
