package ui

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// screen collects what a UI prints.
type screen struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *screen) want(t *testing.T, want string) {
	t.Helper()
	if got := s.String(); got != want {
		t.Errorf("printed:\n%q\nwant:\n%q", got, want)
	}
}

func piped() (*UI, *screen) {
	s := &screen{}
	return New(strings.NewReader("y\n"), io.Discard, s), s
}

func TestTaskLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u, s := piped()
		u.Align("db", "web-1")
		task := u.Task("db")
		task.Debugf("hidden")
		time.Sleep(time.Second)
		start := time.Now()
		time.Sleep(1500 * time.Millisecond)
		task.Took("booted", start)
		task.Warnf("%d%%", 5)
		u.EnableDebug()
		task.Debugf("shown")
		task.Finish("ready", "devbox ssh db")
		task.Finish("halted", "")
		s.want(t, `db     booted                        1.5s
db     note: 5%
db     debug   2.500s shown
db     ready                         2.5s   devbox ssh db
db     halted                        2.5s
`)
	})
}

func TestOutputIsTheSameHoweverItIsCut(t *testing.T) {
	const text = "café \r\n\r\n10%\r20%\r\n\x1b[31mred\x1b[2J\n\nlast"
	for size := 1; size <= len(text); size++ {
		u, s := piped()
		w := u.Task("a").Output()
		for i := 0; i < len(text); i += size {
			_, _ = io.WriteString(w, text[i:min(i+size, len(text))])
		}
		_ = w.Close()
		s.want(t, "a  | café\na  | \na  | 10%\na  | 20%\na  | red\na  | \na  | last\n")
	}
}

func TestOutputHoldsBackLittle(t *testing.T) {
	u, s := piped()
	_, _ = io.WriteString(u.Task("a").Output(), strings.Repeat("x", maxLine+1))
	s.want(t, "a  | "+strings.Repeat("x", maxLine)+"\n")
}

func TestOutputColourEndsWithItsLine(t *testing.T) {
	u, s := piped()
	u.color = true
	_, _ = io.WriteString(u.Task("a").Output(), "\x1b[31mred\x1b[2J\n")
	s.want(t, "\x1b[1ma  \x1b[0m| \x1b[31mred\x1b[0m\n")
}

func TestTasksDoNotMixTheirLines(t *testing.T) {
	u, s := piped()
	var tasks sync.WaitGroup
	for _, name := range []string{"a", "b", "c"} {
		tasks.Go(func() {
			w := u.Task(name).Output()
			for _, c := range strings.Repeat(name+name+"\n", 100) {
				_, _ = io.WriteString(w, string(c))
			}
		})
	}
	tasks.Wait()
	for _, line := range []string{"a  | aa\n", "b  | bb\n", "c  | cc\n"} {
		if n := strings.Count(s.String(), line); n != 100 {
			t.Errorf("%q stands %d times", line, n)
		}
	}
}

func TestWaitsOnAPipe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u, s := piped()
		task := u.Task("a")
		for _, wait := range []func() (*Wait, time.Duration){
			func() (*Wait, time.Duration) { return task.Wait("quick"), 900 * time.Millisecond },
			func() (*Wait, time.Duration) { return task.Busy("announced"), 14 * time.Second },
		} {
			w, length := wait()
			time.Sleep(length)
			w.End()
		}
		s.want(t, "")

		w := task.Wait("booting")
		time.Sleep(20100 * time.Millisecond)
		_, _ = w.Write(make([]byte, 2048))
		w.Set("copying")
		time.Sleep(time.Second)
		w.Bytes(1<<29, 1<<31)
		time.Sleep(15 * time.Second)
		w.Bytes(1<<32, 1<<31)
		time.Sleep(15 * time.Second)
		w.End()
		w.End()
		time.Sleep(time.Minute)
		s.want(t, "a  booting (1s)\na  booting (16s)\na  copying (2KiB)\na  copying (25% of 2GiB)\na  copying (100% of 2GiB)\n")
	})
}

func TestConfirmNeedsATerminal(t *testing.T) {
	u, s := piped()
	if yes, err := u.Confirm(context.Background(), "Destroy?"); yes || !errors.Is(err, ErrNoTerminal) {
		t.Errorf("Confirm = %v, %v", yes, err)
	}
	s.want(t, "")
}

func TestReport(t *testing.T) {
	inner := Errorf("key: %w", fs.ErrNotExist).WithDetail("one\r\n\x1b[2Jtwo\n").WithHint("inner \x1b[2J100%%")
	for _, c := range []struct {
		err  error
		want string
	}{
		{errors.New("plain\x07 5%"), "Error: plain 5%\n"},
		{fmt.Errorf("web: %w", inner), "Error: web: key: file does not exist\n  one\n  two\nHint: inner 100%\n"},
		{Errorf("web: %w", inner).WithHint("outer"), "Error: web: key: file does not exist\n  one\n  two\nHint: outer\n"},
		{Join(nil, Errorf("a").WithHint("x"), Join(errors.New("b"), errors.New("c"))), "Error: a\nHint: x\nError: b\nError: c\n"},
	} {
		u, s := piped()
		u.Report(c.err)
		s.want(t, c.want)
	}
	if Join(nil, nil) != nil || !errors.Is(Join(io.EOF, inner), fs.ErrNotExist) {
		t.Error("Join must drop nil, and keep the causes")
	}
}

func TestConcealCoversEveryKindOfLine(t *testing.T) {
	var said strings.Builder
	u := New(nil, nil, &said)
	u.EnableDebug()
	u.Conceal(strings.NewReplacer("hunter2", "…").Replace)
	task := u.Task("web")
	task.Debugf("GET /hunter2")
	_, _ = task.Output().Write([]byte("+ login hunter2\n"))
	u.Report(Errorf("no hunter2").WithDetail("hunter2").WithHint("hunter2"))
	if strings.Contains(said.String(), "hunter2") || strings.Count(said.String(), "…") != 5 {
		t.Errorf("got:\n%s", &said)
	}
}
