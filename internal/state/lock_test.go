package state

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"devbox/internal/ui"
)

const holdLockIn = "DEVBOX_TEST_HOLD_LOCK_IN"

// TestMain lets the test binary stand in for another devbox command, which holds a lock until its input ends.
func TestMain(m *testing.M) {
	if dir := os.Getenv(holdLockIn); dir != "" {
		defer must(HomeAt(dir).Lock("a").Try())()
		fmt.Println("held")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	m.Run()
}

// firstLine passes on the first thing that is printed.
type firstLine chan string

func (f firstLine) Write(p []byte) (int, error) {
	select {
	case f <- string(p):
	default:
	}
	return len(p), nil
}

func TestLockNamesItsHolderAndOutlivesNone(t *testing.T) {
	home := HomeAt(t.TempDir())
	holder := exec.CommandContext(t.Context(), must(os.Executable()))
	holder.Env = append(os.Environ(), holdLockIn+"="+home.Data)
	must(holder.StdinPipe())
	held := bufio.NewReader(must(holder.StdoutPipe()))
	check(t, holder.Start())
	must(held.ReadString('\n'))

	said, acquired := make(firstLine, 1), make(chan func())
	go func() { acquired <- must(home.Lock("a").Acquire(t.Context(), ui.New(nil, said, said).Task("web"))) }()
	select {
	case <-acquired:
		t.Fatal("two processes hold the lock")
	case line := <-said:
		if !strings.Contains(line, fmt.Sprintf("waiting for another devbox command, process %d ", holder.Process.Pid)) {
			t.Errorf("said %q", line)
		}
	}
	check(t, holder.Process.Kill())
	_ = holder.Wait()
	(<-acquired)()
}

func TestSharedAndExclusiveLocks(t *testing.T) {
	lock := HomeAt(t.TempDir()).Lock("a")
	first, second := must(lock.Share(t.Context(), quiet())), must(lock.Share(t.Context(), quiet()))
	first()
	first()
	if must(lock.Try()) != nil {
		t.Fatal("a shared lock was taken")
	}
	second()
	defer must(lock.Try())()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := lock.Share(ctx, quiet()); !errors.Is(err, context.Canceled) {
		t.Errorf("sharing a held lock gives %v", err)
	}
}
