package workspace

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"devbox/internal/box"
	"devbox/internal/checkpoint"
	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/provider"
	"devbox/internal/state"
)

// Project is a Devfile and the machines made from it.
type Project struct {
	*Host
	File *devfile.File
	// Faults is all that is wrong with the Devfile. Existing machines can be reached regardless.
	Faults error

	Record   *state.Project // nil until the project has had a machine
	Existing map[string]*state.Machine
	Configs  map[string]provider.Config
	Choices  map[string]Choice // by machine; empty if there are Faults
	Override string
	// Shared is nil unless the project has a shared cache.
	Shared *checkpoint.Shared
	// Options are those that it was opened with.
	Options OpenOptions
	// Origin is the Devfile's folder, or the real one of which that is a mirror.
	Origin string

	connections map[machine.Place]*connection
	waking      chan struct{}

	LockFile func() (*box.LockFile, error)
	words    []string
}

// Choice is the provider that a declared machine would be made on.
type Choice struct {
	Kind    provider.Kind
	Options provider.Options
	// bootTimeout is zero unless the Devfile sets it.
	bootTimeout time.Duration
}

// OpenOptions come from the command line.
type OpenOptions struct {
	Vars     map[string]string
	Provider string // beats the Devfile, for machines that do not exist yet

	Text []byte // stands in for the Devfile
	// Mirror is as in devfile.Options.
	Mirror string
}

// Open reads and checks the Devfile in dir. It changes nothing, and asks no hypervisor.
func (h *Host) Open(dir string, options OpenOptions) (*Project, error) {
	if options.Provider != "" {
		if _, err := h.kind(options.Provider); err != nil {
			return nil, UsageError{err}
		}
	}
	record, err := h.Home.FindProject(dir)
	if err != nil {
		return nil, err
	}
	return h.OpenAs(dir, record, options)
}

// OpenAs is Open for a project whose record is known, or nil.
func (h *Host) OpenAs(dir string, record *state.Project, options OpenOptions) (*Project, error) {
	p := &Project{
		Host: h, Record: record, Override: options.Provider, Options: options, Origin: strings.TrimPrefix(dir, options.Mirror),
		File:        devfile.Load(dir, devfile.Options{Vars: options.Vars, Providers: h.ProviderNames(), Text: options.Text, Mirror: options.Mirror}),
		connections: map[machine.Place]*connection{},
		waking:      make(chan struct{}, runtime.NumCPU()+1),
		Configs:     map[string]provider.Config{},
		Choices:     map[string]Choice{},
		LockFile: sync.OnceValues(func() (*box.LockFile, error) {
			return box.OpenLockFile(h.Home, strings.TrimPrefix(dir, options.Mirror))
		}),
	}
	h.UI.Conceal(p.File.Hide)
	var err error
	if p.Existing, err = ReadRecords(record); err != nil {
		return nil, err
	}
	for _, kind := range h.Kinds {
		p.Configs[kind.Name] = kind.Configure(p.File.Provider(kind.Name))
	}
	openSharedCache(p)
	checkDevfile(p)
	p.words = p.File.Words()
	p.Faults = p.File.Err()
	if p.Faults != nil {
		clear(p.Choices)
	}
	return p, nil
}

// ReadRecords maps each machine's name to its record, or to nil if that cannot be read.
func ReadRecords(project *state.Project) (map[string]*state.Machine, error) {
	records := map[string]*state.Machine{}
	if project == nil {
		return records, nil
	}
	names, err := project.MachineNames()
	for _, name := range names {
		if m, err := project.Machine(name); (m != nil || err != nil) && !machine.IsScratch(name) {
			records[name] = m
		}
	}
	return records, err
}

// Words lists every attribute and block that the Devfile was asked for, as "BLOCK.NAME".
func (p *Project) Words() []string { return p.words }

// providerFor remembers --provider for as long as the machine exists and the Devfile names the same provider as then.
func (p *Project) providerFor(m *devfile.Machine) string {
	if r := p.Existing[m.Name]; r.Exists() && r.Spec.Setting(settingProvider) == m.Provider {
		return r.Provider
	}
	return cmp.Or(p.Override, m.Provider)
}

func (p *Project) BoxRef(m *devfile.Machine) box.Ref {
	return box.Ref{Source: m.Box, Checksum: m.BoxChecksum, Arch: m.Arch, Dir: p.Origin}
}

// Declared returns the Devfile's machine of that name, or nil. An invalid Devfile declares none.
func (p *Project) Declared(name string) *devfile.Machine {
	if p.Faults != nil {
		return nil
	}
	return p.File.Machine(name)
}

// Names lists the declared machines, then the orphaned ones.
func (p *Project) Names() []string {
	var names []string
	if p.Faults == nil {
		for _, m := range p.File.Machines {
			names = append(names, m.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Existing)) {
		if p.Declared(name) == nil {
			names = append(names, name)
		}
	}
	return names
}

// WithRecord is the same Devfile for another record, and its machines.
func (p *Project) WithRecord(record *state.Project, existing map[string]*state.Machine) *Project {
	other := *p
	other.Record, other.Existing = record, existing
	return &other
}

// Claim records the project, and returns it with that record. It is not tidied away until release.
func (p *Project) Claim(ctx context.Context) (claimed *Project, release func(), err error) {
	task := p.UI.Task(p.File.Project)
	if p.Record != nil && (p.Record.Gone() || p.Record.Run != nil) {
		release, err = p.Record.Lock().Share(ctx, task)
		return p, release, err
	}
	name := p.File.Project
	if p.Faults != nil && p.Record != nil && p.Record.Name != "" {
		name = ""
	}
	record, err := p.Home.ClaimProject(ctx, task, p.File.Dir, name)
	if err != nil {
		return nil, nil, err
	}
	if release, err = record.Lock().Share(ctx, task); err != nil {
		return nil, nil, err
	}
	// Another command may have tidied it away just before the lock was had.
	if record, err = p.Home.ClaimProject(ctx, task, p.File.Dir, name); err != nil {
		release()
		return nil, nil, err
	}
	return p.WithRecord(record, p.Existing), release, nil
}
