package ui

import (
	"bytes"
	"context"
	"io"
	"strings"
	"sync"
	"time"
)

// HideRows clears the live rows until show is called, for a program that may ask a question on the terminal.
func (t *Task) HideRows() (show func()) {
	u := t.ui
	u.rowsHidden.Add(1)
	for u.hasRows() {
		time.Sleep(lookEvery / 10)
	}
	return func() { u.rowsHidden.Add(-1) }
}

func (u *UI) hasRows() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.rowCount > 0
}

// Dialogue is Output for a program that asks questions: a line shows before it is complete. One program has the
// terminal at a time, and all other progress is held back until Close.
type Dialogue struct {
	// In is the terminal.
	In io.Reader

	task     *Task
	showRows func()

	mu      sync.Mutex
	pending []byte
	midLine bool
	pause   *time.Timer
}

// promptPause is the silence after which the start of a line is taken for a question.
const promptPause = 50 * time.Millisecond

// Dialogue waits for the terminal. It returns nil if there is none to answer on.
func (t *Task) Dialogue(ctx context.Context) (*Dialogue, error) {
	u := t.ui
	if !u.Interactive() {
		return nil, nil
	}
	select {
	case u.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	d := &Dialogue{In: u.In, task: t, showRows: t.HideRows()}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.held = new(bytes.Buffer)
	return d, nil
}

func (d *Dialogue) Write(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pending = append(d.pending, p...)
	whole := bytes.LastIndexByte(d.pending, '\n') + 1
	d.print(whole)
	if d.pause != nil {
		d.pause.Stop()
	}
	d.pause = time.AfterFunc(promptPause, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.print(len(d.pending))
	})
	return len(p), nil
}

// print shows the first n bytes that are pending. The caller holds mu.
func (d *Dialogue) print(n int) {
	u := d.task.ui
	u.mu.Lock()
	defer u.mu.Unlock()
	for line := range strings.Lines(string(d.pending[:n])) {
		text, ended := strings.CutSuffix(u.concealed(printable(line, u.color)), "\n")
		if !d.midLine {
			text = u.paint(bold, d.task.prefix()) + "| " + text
		}
		if ended {
			text += "\r\n" // the program may have the terminal in raw mode
		}
		_, _ = io.WriteString(u.Err, text)
		d.midLine = !ended
	}
	d.pending = d.pending[n:]
}

// Close gives the terminal back, and prints what was held.
func (d *Dialogue) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.midLine || len(d.pending) > 0 {
		d.pending = append(d.pending, '\n')
	}
	d.print(len(d.pending))
	u := d.task.ui
	u.mu.Lock()
	_, err := u.held.WriteTo(u.Err)
	u.held = nil
	u.mu.Unlock()
	d.showRows()
	<-u.turn
	return err
}
