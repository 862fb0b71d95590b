package folder

import (
	"bufio"
	"context"
	_ "embed"
	"io"
	"strings"
	"sync"
	"time"

	"devbox/internal/guest"
)

//go:embed notify.py
var notifyProgram string

// notifyScript finds the Python that cloud-init brings. Enterprise Linux 8 keeps it out of PATH.
const notifyScript = `for python in python3 /usr/libexec/platform-python; do
	command -v "$python" >/dev/null && exec "$python" -IS -c "$1" "$2"
done
exit 1`

// A guest that cannot send events is polled every guestPollInterval, or after guestPollFactor times as long as the last pass took.
const (
	guestPollInterval = time.Second
	guestPollFactor   = 10
	guestPollLimit    = time.Minute
)

// guestWatcher collects the names that may have changed below a guest folder. The nil one never has any.
type guestWatcher struct {
	filter *filter
	input  *io.PipeWriter
	signal chan struct{}
	stop   func()

	mu      sync.Mutex
	dirty   map[string]bool
	polling bool
	timer   *time.Timer
}

func watchGuest(ctx context.Context, r guest.Runner, folder string, f *filter) *guestWatcher {
	ctx, cancel := context.WithCancel(ctx)
	inR, inW := io.Pipe()
	outR, outW := io.Pipe()
	w := &guestWatcher{filter: f, input: inW, signal: make(chan struct{}, 1), dirty: map[string]bool{}}
	var running sync.WaitGroup
	running.Go(func() {
		// If the connection is what failed, the next pass says so.
		_ = r.Run(ctx, guest.Command{Script: notifyScript, Args: []string{notifyProgram, folder}, Stdin: inR, Stdout: outW})
		_, _ = inR.Close(), outW.Close()
	})
	running.Go(func() {
		w.read(outR)
		cancel()
		_, _ = inW.Close(), outR.Close()
		w.mu.Lock()
		w.polling = true
		w.mu.Unlock()
		w.note(".")
	})
	w.stop = func() {
		cancel()
		_, _ = inW.Close(), outR.Close()
		running.Wait()
	}
	return w
}

func (w *guestWatcher) read(output io.Reader) {
	for names := bufio.NewReaderSize(output, 16<<10); ; {
		text, err := names.ReadSlice(0)
		if err != nil {
			return
		}
		name := string(text[:len(text)-1])
		if name == "." || validName(name) && (!w.filter.excludes(name) || w.filter.reaches(name)) {
			w.note(name)
		}
	}
}

func (w *guestWatcher) note(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.dirty) > dirtyLimit {
		name = "."
	}
	w.dirty[name] = true
	select {
	case w.signal <- struct{}{}:
	default:
	}
}

// add asks for the events of some folders. It does not wait, since the guest's Python may still be starting.
func (w *guestWatcher) add(names []string) {
	go io.WriteString(w.input, strings.Join(names, "\x00")+"\x00") //nolint:errcheck // A watcher that has ended is polled for.
}

func (w *guestWatcher) take() map[string]bool {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	dirty := w.dirty
	w.dirty = map[string]bool{}
	select {
	case <-w.signal:
	default:
	}
	if dirty["."] {
		w.timer = nil
	}
	return dirty
}

// changes tells when there is something to take. It is given the time that the last pass took.
func (w *guestWatcher) changes(took time.Duration) <-chan struct{} {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.polling && w.timer == nil {
		w.timer = time.AfterFunc(min(max(guestPollInterval, guestPollFactor*took), guestPollLimit), func() { w.note(".") })
	}
	return w.signal
}
