package ui

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
)

const (
	// quietFor is how long a wait may last before it is worth a word.
	quietFor = time.Second
	// repeatEvery is the longest silence on a pipe.
	repeatEvery = 15 * time.Second
	lookEvery   = 250 * time.Millisecond
)

// Wait shows that something slow is going on: a live row on a terminal, and on
// a pipe a line whenever the subject changes or the silence grows long. A wait
// that ends within a second shows nothing.
type Wait struct {
	task    *Task
	start   time.Time
	what    atomic.Pointer[string]
	current atomic.Int64
	total   atomic.Int64
	stop    chan struct{}
	stopped sync.WaitGroup
	once    sync.Once
}

// Wait starts showing what, such as "waiting for SSH". The caller must call End.
func (t *Task) Wait(what string) *Wait { return t.wait(what, quietFor) }

// Busy is Wait for a step that has been announced and prints its own output. It shows only once the step takes long.
func (t *Task) Busy(what string) *Wait { return t.wait(what, repeatEvery) }

func (t *Task) wait(what string, delay time.Duration) *Wait {
	w := &Wait{task: t, start: time.Now(), stop: make(chan struct{})}
	w.Set(what)
	w.stopped.Go(func() {
		select {
		case <-w.stop:
		case <-time.After(delay):
			if t.ui.live {
				w.keepRow()
			} else {
				w.showLines()
			}
		}
	})
	return w
}

// Set changes what is being waited for.
func (w *Wait) Set(what string) {
	u := w.task.ui
	u.mu.Lock()
	defer u.mu.Unlock()
	w.what.Store(new(u.concealed(what)))
}

// Bytes turns the wait into a progress bar at current of total bytes. A total
// of zero or less is unknown.
func (w *Wait) Bytes(current, total int64) {
	w.current.Store(current)
	w.total.Store(total)
}

// Write counts p as progress, so that a Wait can stand in an io.TeeReader.
func (w *Wait) Write(p []byte) (int, error) {
	w.current.Add(int64(len(p)))
	return len(p), nil
}

// End removes the wait from the screen. It may be called more than once.
func (w *Wait) End() {
	w.once.Do(func() { close(w.stop) })
	w.stopped.Wait()
}

func (w *Wait) detail() string {
	current, total := w.current.Load(), w.total.Load()
	switch {
	case total > 0:
		return fmt.Sprintf("%d%% of %s", min(current, total)*100/total, Bytes(total))
	case current > 0:
		return Bytes(current)
	}
	return time.Since(w.start).Round(time.Second).String()
}

func (w *Wait) showLines() {
	var said string
	var saidAt time.Time
	for {
		if what := *w.what.Load(); what != said || time.Since(saidAt) >= repeatEvery {
			w.task.Sayf("%s (%s)", what, w.detail())
			said, saidAt = what, time.Now()
		}
		if !w.goesOn() {
			return
		}
	}
}

// goesOn pauses, and reports whether the wait has yet to end.
func (w *Wait) goesOn() bool {
	select {
	case <-w.stop:
		return false
	case <-time.After(lookEvery):
		return true
	}
}

// keepRow shows the row whenever rows are not hidden.
func (w *Wait) keepRow() {
	for w.showRow(); w.goesOn(); {
		w.showRow()
	}
}

func (w *Wait) showRow() {
	u := w.task.ui
	u.mu.Lock()
	if u.rowsHidden.Load() > 0 {
		u.mu.Unlock()
		return
	}
	if u.rowCount++; u.rows == nil {
		u.rows = mpb.New(mpb.WithOutput(u.Err))
	}
	prefix := w.task.prefix()
	row, err := u.rows.Add(0, mpb.BarFillerFunc(w.fill), mpb.BarRemoveOnComplete(),
		mpb.PrependDecorators(decor.Any(func(decor.Statistics) string {
			return fmt.Sprintf("%s%s (%s)", prefix, *w.what.Load(), w.detail())
		})))
	u.mu.Unlock()

	for shown := true; shown; {
		shown = w.goesOn() && u.rowsHidden.Load() == 0
	}

	u.mu.Lock()
	defer u.mu.Unlock()
	if err == nil {
		row.Abort(true)
	}
	if u.rowCount--; u.rowCount == 0 {
		u.rows.Wait()
		u.rows = nil
	}
}

func (w *Wait) fill(out io.Writer, s decor.Statistics) error {
	total, width := w.total.Load(), int64(min(s.AvailableWidth-3, 30))
	if total <= 0 || width <= 0 {
		return nil
	}
	done := min(w.current.Load(), total) * width / total
	_, err := fmt.Fprintf(out, "[%s%s]", strings.Repeat("=", int(done)), strings.Repeat(" ", int(width-done)))
	return err
}
