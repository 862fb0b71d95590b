// Package machine is one machine's life, written once for every provider: create, boot, become ready, provision,
// snapshot, destroy. Only this package saves a machine's record.
//
// Three types say how much is known. A Slot is a name in a project. Opening it gives a Machine, which exists on a
// hypervisor. Starting or reaching that gives a Running machine, whose guest can be logged in to.
package machine

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"devbox/internal/box"
	"devbox/internal/checkpoint"
	"devbox/internal/companion"
	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Env is what a machine needs from its project.
type Env struct {
	Home   state.Home
	Boxes  *box.Store
	Guests guest.Transport
	// Dir is the Devfile's folder.
	Dir string
	// Project is nil until the project has had a machine.
	Project *state.Project
	Connect func(context.Context, Place) (Hypervisor, error)
	// Hosts returns the names that a machine's guest should know.
	Hosts func(*state.Machine) ([]guest.Host, error)
	// BrokenDevfile means that Hosts may lack machines.
	BrokenDevfile bool
	// Program is the path at which devbox starts itself as a companion. Without it, folders are synced only by commands.
	Program string
	// Shared is nil unless the project has a shared cache.
	Shared *checkpoint.Shared
	// Waking has an element for each machine between the restore of its warm image and its first login.
	Waking chan struct{}
}

// insecureKeyPath is the key that a new guest accepts until first contact. A push has one of its own, since its guests keep a trace of it.
func (e Env) insecureKeyPath() string {
	if e.Project.IsPush() {
		return filepath.Join(e.Project.Dir, "insecure_key")
	}
	return e.Home.InsecureKeyPath()
}

// Place is where a hypervisor is.
type Place struct{ Provider, Endpoint string }

// PlaceOf is the hypervisor that a machine was made on.
func PlaceOf(r *state.Machine) Place { return Place{r.Provider, r.Endpoint} }

// Hypervisor is a connection to a Place.
type Hypervisor struct {
	provider.Provider
	Can provider.Abilities
}

// Settings is what the Devfile says of reaching a machine. Unlike hardware, it applies at once.
type Settings struct {
	BootTimeout  time.Duration // zero if it is not set
	ForwardAgent bool
	// Password and PrivateKey are the login that a box brings.
	Password, PrivateKey string
	Folders              []devfile.Folder
	// Egress is nil unless the Devfile fences it.
	Egress    *devfile.Egress
	Companion companion.Settings
	// Undeclared means that the Devfile does not name the machine.
	Undeclared bool
}

// Slot is a machine's name in a project, whether or not there is such a machine.
type Slot struct {
	Env
	Name     string
	Task     *ui.Task
	Settings Settings
}

// ErrNotCreated means that a slot has no machine.
var ErrNotCreated = errors.New("it is not created")

func (s Slot) notCreated() error {
	return ui.Errorf("%w", ErrNotCreated).WithHint("run `devbox up %s`.", s.Name)
}

// Record reads the machine's record, or gives ErrNotCreated.
func (s Slot) Record() (*state.Machine, error) {
	if s.Project == nil {
		return nil, s.notCreated()
	}
	record, err := s.Project.Machine(s.Name)
	switch {
	case errors.Is(err, state.ErrDamaged):
		return nil, ui.Errorf("%w", err).
			WithHint("restore that file from a backup. Its disks are untouched; `devbox destroy %s` removes them.", s.Name)
	case err == nil && record == nil:
		return nil, s.notCreated()
	}
	return record, err
}

// connect reaches the hypervisor that a record names, and does not ask it for the machine's state.
func (s Slot) connect(ctx context.Context, record *state.Machine) (*Machine, error) {
	hv, err := s.Connect(ctx, PlaceOf(record))
	if err != nil {
		return nil, err
	}
	return &Machine{slot: s, task: s.Task, record: record, hv: hv, now: provider.Unknown}, nil
}

// load is Record and connect.
func (s Slot) load(ctx context.Context) (*Machine, error) {
	record, err := s.Record()
	if err != nil {
		return nil, err
	}
	return s.connect(ctx, record)
}

// Peek returns the machine as it is, or ErrNotCreated. It changes nothing, and needs no lock.
func (s Slot) Peek(ctx context.Context) (*Machine, error) {
	record, err := s.Record()
	if err != nil {
		return nil, err
	}
	if !record.Exists() {
		return nil, s.notCreated()
	}
	m, err := s.connect(ctx, record)
	if err != nil {
		return nil, err
	}
	if err := m.inspect(ctx); err != nil {
		return nil, err
	}
	if m.isGone() {
		return nil, s.notCreated()
	}
	return m, nil
}

// Open is Peek for a command that changes the machine, and holds its lock.
// It first settles whatever an interrupted command left.
func (s Slot) Open(ctx context.Context) (*Machine, error) {
	m, err := s.load(ctx)
	if err != nil {
		return nil, err
	}
	if err := settle(ctx, m); err != nil {
		return nil, err
	}
	return m, nil
}

// Up takes the declared machine from any state to ready.
func (s Slot) Up(ctx context.Context, d Declared) (*Running, error) {
	m, err := s.Open(ctx)
	switch {
	case errors.Is(err, ErrNotCreated), err == nil && m.isWarmingUp():
		return s.create(ctx, d)
	case err != nil:
		return nil, err
	}
	return m.StartAsDeclared(ctx)
}
