package project

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"devbox/internal/box"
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

	record   *state.Project // nil until the project has had a machine
	existing map[string]*state.Machine
	configs  map[string]provider.Config
	choices  map[string]choice // by machine; empty if there are Faults
	override string

	connections map[machine.Place]*connection
	waking      chan struct{}

	lockFile func() (*box.LockFile, error)
	words    []string
}

// choice is the provider that a declared machine would be made on.
type choice struct {
	kind    provider.Kind
	options provider.Options
	// bootTimeout is zero unless the Devfile sets it.
	bootTimeout time.Duration
}

// OpenOptions come from the command line.
type OpenOptions struct {
	Vars     map[string]string
	Provider string // beats the Devfile, for machines that do not exist yet

	text []byte // stands in for the Devfile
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
	return h.open(dir, record, options)
}

func (h *Host) open(dir string, record *state.Project, options OpenOptions) (*Project, error) {
	p := &Project{
		Host: h, record: record, override: options.Provider,
		File:        devfile.Load(dir, devfile.Options{Vars: options.Vars, Providers: h.ProviderNames(), Text: options.text}),
		connections: map[machine.Place]*connection{},
		waking:      make(chan struct{}, runtime.NumCPU()+1),
		configs:     map[string]provider.Config{},
		choices:     map[string]choice{},
		lockFile:    sync.OnceValues(func() (*box.LockFile, error) { return box.OpenLockFile(h.Home, dir) }),
	}
	h.UI.Conceal(p.File.Hide)
	var err error
	if p.existing, err = readRecords(record); err != nil {
		return nil, err
	}
	for _, kind := range h.kinds {
		p.configs[kind.Name] = kind.Configure(p.File.Provider(kind.Name))
	}
	p.check()
	p.words = p.File.Words()
	p.Faults = p.File.Err()
	if p.Faults != nil {
		clear(p.choices)
	}
	return p, nil
}

// readRecords maps each machine's name to its record, or to nil if that cannot be read.
func readRecords(project *state.Project) (map[string]*state.Machine, error) {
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
	if r := p.existing[m.Name]; r.Exists() && r.Spec.Setting(settingProvider) == m.Provider {
		return r.Provider
	}
	return cmp.Or(p.override, m.Provider)
}

func (p *Project) boxRef(m *devfile.Machine) box.Ref {
	return box.Ref{Source: m.Box, Checksum: m.BoxChecksum, Arch: m.Arch, Dir: p.File.Dir}
}

// declared returns the Devfile's machine of that name, or nil. An invalid Devfile declares none.
func (p *Project) declared(name string) *devfile.Machine {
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
	for _, name := range slices.Sorted(maps.Keys(p.existing)) {
		if p.declared(name) == nil {
			names = append(names, name)
		}
	}
	return names
}

// claim records the project, and keeps it from being tidied away until release.
func (p *Project) claim(ctx context.Context) (release func(), err error) {
	task := p.UI.Task(p.File.Project)
	if p.record != nil && (p.record.Gone() || p.record.Run != nil) {
		return p.record.Lock().Share(ctx, task)
	}
	name := p.File.Project
	if p.Faults != nil && p.record != nil && p.record.Name != "" {
		name = ""
	}
	if p.record, err = p.Home.ClaimProject(ctx, task, p.File.Dir, name); err != nil {
		return nil, err
	}
	if release, err = p.record.Lock().Share(ctx, task); err != nil {
		return nil, err
	}
	// Another command may have tidied it away just before the lock was had.
	if p.record, err = p.Home.ClaimProject(ctx, task, p.File.Dir, name); err != nil {
		release()
	}
	return release, err
}
