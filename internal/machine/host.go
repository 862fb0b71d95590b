// Package machine holds the workflows: up, halt, destroy, snapshot and the rest, each written once for every provider.
package machine

import (
	"context"
	"slices"
	"sync"

	"devbox/internal/box"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Host is this user's devbox: all that lies outside any one project.
type Host struct {
	Home  state.Home
	UI    *ui.UI
	Boxes *box.Store
	kinds []provider.Kind

	mu          sync.Mutex
	connections map[place]*connection
}

// NewHost connects to nothing yet. The first kind is the default provider.
func NewHost(home state.Home, u *ui.UI, kinds []provider.Kind) *Host {
	return &Host{Home: home, UI: u, Boxes: box.NewStore(home), kinds: kinds, connections: map[place]*connection{}}
}

// ProviderNames lists the providers.
func (h *Host) ProviderNames() []string {
	names := make([]string, len(h.kinds))
	for i, kind := range h.kinds {
		names[i] = kind.Name
	}
	return names
}

func (h *Host) kind(name string) (provider.Kind, error) {
	at := slices.Index(h.ProviderNames(), name)
	if at < 0 {
		return provider.Kind{}, ui.Errorf("this devbox has no provider %q%s", name, ui.DidYouMean(name, h.ProviderNames()))
	}
	return h.kinds[at], nil
}

// place is a hypervisor.
type place struct{ provider, endpoint string }

func placeOf(m *state.Machine) place { return place{m.Provider, m.Endpoint} }

type connection struct {
	once sync.Once
	hv   provider.Provider
	err  error
}

// connect opens each hypervisor once in a command, and tries a failing one only once.
func (h *Host) connect(ctx context.Context, at place, config provider.Config) (provider.Provider, error) {
	h.mu.Lock()
	c := h.connections[at]
	if c == nil {
		c = &connection{}
		h.connections[at] = c
	}
	h.mu.Unlock()
	c.once.Do(func() {
		var env provider.Env
		if env, c.err = h.env(at.provider); c.err == nil {
			c.hv, c.err = config.Connect(ctx, env, at.endpoint)
		}
	})
	return c.hv, c.err
}

func (h *Host) env(name string) (provider.Env, error) {
	installation, err := h.Home.Installation()
	return provider.Env{Home: h.Home, Installation: installation, Task: h.UI.Task(name)}, err
}

// Close ends the connections to hypervisors.
func (h *Host) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range h.connections {
		if c.err == nil && c.hv != nil {
			_ = c.hv.Close()
		}
	}
}

// UsageError is a command line that asks for something that makes no sense.
type UsageError struct{ Err error }

func (e UsageError) Error() string { return e.Err.Error() }
func (e UsageError) Unwrap() error { return e.Err }
