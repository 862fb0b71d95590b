package ui

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

// Task prints the progress of one machine or box, with its name before each line.
type Task struct {
	ui    *UI
	name  string
	start time.Time
}

// Task starts a task's clock.
func (u *UI) Task(name string) *Task { return &Task{ui: u, name: name, start: time.Now()} }

// prefix is the task's column. The caller holds the UI's lock.
func (t *Task) prefix() string { return fmt.Sprintf("%-*s  ", t.ui.nameWidth, t.name) }

// Sayf prints one line.
func (t *Task) Sayf(format string, args ...any) {
	t.ui.mu.Lock()
	defer t.ui.mu.Unlock()
	t.ui.println(t.ui.paint(bold, t.prefix()) + fmt.Sprintf(format, args...))
}

// Warnf prints something that the user should know but that stops nothing.
func (t *Task) Warnf(format string, args ...any) {
	t.Sayf("%s %s", t.ui.paint(yellow, "note:"), fmt.Sprintf(format, args...))
}

// Debugf prints under --debug, with the task's age. Never pass it a credential.
func (t *Task) Debugf(format string, args ...any) {
	t.ui.mu.Lock()
	debug := t.ui.debug
	t.ui.mu.Unlock()
	if debug {
		t.Sayf("%s", t.ui.paint(faint, fmt.Sprintf("debug %7.3fs %s", time.Since(t.start).Seconds(), fmt.Sprintf(format, args...))))
	}
}

// Took prints a finished step and the time since it began.
func (t *Task) Took(what string, since time.Time) { t.Sayf("%s", timed(what, since)) }

// Finish prints the task's last line: its outcome, its whole time, and what to do next, if anything.
func (t *Task) Finish(what, next string) {
	t.Sayf("%s", strings.TrimRight(timed(what, t.start)+"   "+next, " "))
}

func timed(what string, since time.Time) string {
	return fmt.Sprintf("%-27s %5.1fs", what, time.Since(since).Seconds())
}

// Output returns a writer that prints a program's output as it comes, line by
// line. Close prints a last line that has no newline.
func (t *Task) Output() io.WriteCloser {
	return &lineWriter{color: t.ui.color, print: func(line string) { t.Sayf("| %s", line) }}
}

// Results is Output for what the user has asked to see, which goes to Out.
func (t *Task) Results() io.WriteCloser {
	return &lineWriter{color: t.ui.color && t.ui.OutIsTerminal(), print: func(line string) {
		t.ui.mu.Lock()
		defer t.ui.mu.Unlock()
		_, _ = fmt.Fprintf(t.ui.Out, "%s| %s\n", t.prefix(), line)
	}}
}

// maxLine bounds what is held back while waiting for a newline.
const maxLine = 64 << 10

type lineWriter struct {
	print   func(line string)
	color   bool
	mu      sync.Mutex
	pending []byte
	afterCR bool
}

func (w *lineWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range p {
		switch {
		case c == '\n' && w.afterCR:
		case c == '\r' && len(w.pending) == 0:
			continue
		case c == '\n' || c == '\r':
			w.flush()
		default:
			if w.pending = append(w.pending, c); len(w.pending) >= maxLine {
				w.flush()
			}
		}
		w.afterCR = c == '\r'
	}
	return len(p), nil
}

func (w *lineWriter) flush() {
	line := printable(string(bytes.TrimRight(w.pending, " ")), w.color)
	if strings.Contains(line, "\x1b") {
		line += "\x1b[0m" // a colour left on would spread to other tasks' lines
	}
	w.print(line)
	w.pending = w.pending[:0]
}

func (w *lineWriter) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.pending) > 0 {
		w.flush()
	}
	return nil
}
