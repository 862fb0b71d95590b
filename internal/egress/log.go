package egress

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"devbox/internal/state"
)

// MostRequests bounds a log. The one that was asked for longest ago makes room.
const MostRequests = 1000

// Lag is how far the file of a log with so many requests may be behind. It grows, so that a flood spares the disk.
func Lag(requests int) time.Duration { return 100 * time.Millisecond * time.Duration(1+requests/100) }

// Request is something that a guest has asked for, any number of times.
type Request struct {
	// Host is a name if the guest has looked the address up.
	Host string `json:"host"`
	// Port is zero for a lookup. Protocol is tcp, udp or dns.
	Port     uint16 `json:"port"`
	Protocol string `json:"protocol"`
	Allowed  bool   `json:"allowed"`
	// Reason says why it was refused, if that is not just the list. Entry would allow it, unless that is empty.
	Reason string `json:"reason,omitempty"`
	Entry  string `json:"entry,omitempty"`

	Count int       `json:"count"`
	Last  time.Time `json:"last"`
}

// Title is the host, with its port.
func (r Request) Title() string {
	title := rule{name: r.Host, port: r.Port}.String()
	if r.Protocol == "udp" {
		title += "/udp"
	}
	return title
}

type logFile struct {
	state.Versioned
	Requests []Request `json:"requests"`
}

// LogPath is a machine's log.
func LogPath(m *state.Machine) string { return m.Path("egress.json") }

// ReadLog returns the requests, the latest last.
func ReadLog(path string) ([]Request, error) {
	var file logFile
	err := state.Read(path, &file)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return file.Requests, err
}

// Log collects requests for a file. Any goroutine may add to it.
type Log struct {
	path    string
	changed chan struct{}

	mu       sync.Mutex
	requests []Request
}

// OpenLog goes on from what the file has, if that can be read.
func OpenLog(path string) *Log {
	requests, _ := ReadLog(path)
	return &Log{path: path, changed: make(chan struct{}, 1), requests: requests}
}

// Add counts a request.
func (l *Log) Add(r Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	at := slices.IndexFunc(l.requests, func(old Request) bool {
		return old.Host == r.Host && old.Port == r.Port && old.Protocol == r.Protocol && old.Allowed == r.Allowed
	})
	if at >= 0 {
		r.Count = l.requests[at].Count
	}
	if at >= 0 || len(l.requests) >= MostRequests {
		l.requests = slices.Delete(l.requests, max(at, 0), max(at, 0)+1)
	}
	r.Count, r.Last = r.Count+1, time.Now().UTC()
	l.requests = append(l.requests, r)
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// Keep writes the file after each change, until ctx ends.
func (l *Log) Keep(ctx context.Context) {
	for {
		select {
		case <-l.changed:
			time.Sleep(Lag(l.write()))
		case <-ctx.Done():
			if len(l.changed) > 0 {
				l.write()
			}
			return
		}
	}
}

func (l *Log) write() (requests int) {
	l.mu.Lock()
	file := logFile{Requests: slices.Clone(l.requests)}
	l.mu.Unlock()
	if _, err := os.Stat(filepath.Dir(l.path)); err == nil { // the machine may have been destroyed
		_ = state.Write(l.path, &file) // the next change tries again
	}
	return len(file.Requests)
}
