// Package ui is how devbox talks to a person: progress, prompts, tables and errors.
//
// Results go to Out. Everything else goes to Err: one calm line per step on a
// pipe, and the same lines plus live rows on a terminal.
package ui

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/vbauerster/mpb/v8"
	"golang.org/x/term"
)

// UI holds the three standard streams. It is safe for concurrent use.
type UI struct {
	In  io.Reader
	Out io.Writer
	Err io.Writer

	live  bool // Err is a terminal that can redraw rows
	color bool

	mu        sync.Mutex
	debug     bool
	hiders    []func(string) string
	nameWidth int
	rows      *mpb.Progress // non-nil while rowCount is above zero
	rowCount  int
	held      *bytes.Buffer // lines that wait for the end of a Dialogue

	rowsHidden atomic.Int32
	turn       chan struct{} // full during a Dialogue
}

// New returns a UI on the given streams.
func New(in io.Reader, out, errOut io.Writer) *UI {
	live := isTerminal(errOut) && os.Getenv("TERM") != "dumb"
	return &UI{In: in, Out: out, Err: errOut, live: live, color: live && os.Getenv("NO_COLOR") == "", turn: make(chan struct{}, 1)}
}

// Discard returns a UI that shows nothing and has no input.
func Discard() *UI { return New(strings.NewReader(""), io.Discard, io.Discard) }

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// Interactive reports whether a person can answer on standard input.
func (u *UI) Interactive() bool {
	f, ok := u.In.(*os.File)
	return ok && isTerminal(f)
}

// OutIsTerminal reports whether results go to a terminal.
func (u *UI) OutIsTerminal() bool { return isTerminal(u.Out) }

// Color reports whether output may be coloured.
func (u *UI) Color() bool { return u.color }

// EnableDebug makes Debugf print.
func (u *UI) EnableDebug() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.debug = true
}

// Conceal passes all that is later printed on Err through hide, which cuts secrets out.
func (u *UI) Conceal(hide func(string) string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.hiders = append(u.hiders, hide)
}

// concealed returns a text without secrets. The caller holds mu.
func (u *UI) concealed(text string) string {
	for _, hide := range u.hiders {
		text = hide(text)
	}
	return text
}

// Align pads task names so that the lines of all these tasks form columns.
func (u *UI) Align(names ...string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, name := range names {
		u.nameWidth = max(u.nameWidth, len(name))
	}
}

// Sayf prints a line of progress that belongs to no task.
func (u *UI) Sayf(format string, args ...any) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.println(fmt.Sprintf(format, args...))
}

// println prints above the live rows. The caller holds mu.
func (u *UI) println(line string) {
	w := u.Err
	if u.rows != nil {
		w = u.rows
	} else if u.held != nil {
		w = u.held
	}
	_, _ = io.WriteString(w, u.concealed(line)+"\n")
}

// ErrNoTerminal means that a question could not be asked.
var ErrNoTerminal = errors.New("there is no terminal to ask on")

// Confirm asks a question whose default answer is no.
func (u *UI) Confirm(ctx context.Context, question string) (bool, error) {
	if !u.Interactive() {
		return false, ErrNoTerminal
	}
	_, _ = fmt.Fprintf(u.Err, "%s [y/N] ", question)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(u.In).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return false, ctx.Err()
	case a := <-answer:
		return a == "y" || a == "yes", nil
	}
}

type style string

const (
	bold   style = "1"
	faint  style = "2"
	red    style = "1;31"
	yellow style = "33"
)

func (u *UI) paint(s style, text string) string {
	if !u.color {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}

// HasTerminal reports whether the process has a controlling terminal, whatever its streams are.
func HasTerminal() bool {
	terminal, err := os.Open("/dev/tty")
	return err == nil && terminal.Close() == nil
}
