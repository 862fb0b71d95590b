// Package workspace loads a project: its Devfile, its records, and the connections to its hypervisors.
// A Project does not change once it is open. Package ops has what commands do with one.
package workspace

import (
	"cmp"
	"os"
	"slices"
	"sync"

	"devbox/internal/box"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Host is this user's devbox: all that lies outside any one project.
type Host struct {
	Home  state.Home
	UI    *ui.UI
	Boxes *box.Store
	// Program is as in a machine.Env.
	Program string
	// Root is the folder below which this user's projects may be.
	Root   string
	guests guest.Transport
	Kinds  []provider.Kind

	mu        sync.Mutex
	connected []provider.Provider
}

// NewHost connects to nothing yet. The first kind is the default provider.
func NewHost(home state.Home, u *ui.UI, kinds []provider.Kind, guests guest.Transport) *Host {
	return &Host{Home: home, UI: u, Boxes: box.NewStore(home), Root: "/", Kinds: kinds, guests: guests}
}

// ProviderNames lists the providers.
func (h *Host) ProviderNames() []string {
	names := make([]string, len(h.Kinds))
	for i, kind := range h.Kinds {
		names[i] = kind.Name
	}
	return names
}

func (h *Host) kind(name string) (provider.Kind, error) {
	at := slices.Index(h.ProviderNames(), name)
	if at < 0 {
		return provider.Kind{}, ui.Errorf("this devbox has no provider %q%s", name, ui.DidYouMean(name, h.ProviderNames()))
	}
	return h.Kinds[at], nil
}

// ProviderEnv is what a provider needs of this user.
func (h *Host) ProviderEnv(name string) (provider.Env, error) {
	installation, err := h.Home.Installation()
	return provider.Env{Home: h.Home, Installation: installation, Task: h.UI.Task(name)}, err
}

// Close ends the connections to hypervisors.
func (h *Host) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, hv := range h.connected {
		_ = hv.Close()
	}
	h.connected = nil
}

// Projects opens every project of this user. One whose folder is gone has Faults, and providers set by the environment.
func (h *Host) Projects() (projects []*Project, err error) {
	records, err := h.Home.Projects()
	for _, record := range records {
		p, err := h.Reopen(record)
		if err != nil {
			return nil, err
		}
		projects = append(projects, p)
	}
	return projects, err
}

// Reopen opens a project from its record.
func (h *Host) Reopen(record *state.Project) (*Project, error) {
	dir := record.Dir
	if record.Run != nil {
		dir = cmp.Or(record.Run.Origin, os.DevNull)
	} else if record.Gone() {
		dir = os.DevNull // another project's Devfile may be there now
	}
	return h.OpenAs(dir, record, OpenOptions{})
}

// WithoutDevfile is a project of no machines, for commands that need only the providers' defaults.
func (h *Host) WithoutDevfile() (*Project, error) { return h.OpenAs(os.DevNull, nil, OpenOptions{}) }

// UsageError is a command line that asks for something that makes no sense.
type UsageError struct{ Err error }

func (e UsageError) Error() string { return e.Err.Error() }
func (e UsageError) Unwrap() error { return e.Err }
