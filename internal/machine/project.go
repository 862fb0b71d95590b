package machine

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"devbox/internal/box"
	"devbox/internal/devfile"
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

	lockFile func() (*box.LockFile, error)
	words    []string
}

// choice is the provider that a declared machine would be made on.
type choice struct {
	kind    provider.Kind
	options provider.Options
}

// OpenOptions come from the command line.
type OpenOptions struct {
	Vars     map[string]string
	Provider string // beats the Devfile, for machines that do not exist yet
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
		File:     devfile.Load(dir, devfile.Options{Vars: options.Vars, Providers: h.ProviderNames()}),
		configs:  map[string]provider.Config{},
		choices:  map[string]choice{},
		lockFile: sync.OnceValues(func() (*box.LockFile, error) { return box.OpenLockFile(h.Home, dir) }),
	}
	var err error
	if p.existing, err = readRecords(record); err != nil {
		return nil, err
	}
	for _, kind := range h.kinds {
		p.configs[kind.Name] = kind.Configure(p.File.Provider(kind.Name))
	}
	p.check()
	p.words = p.File.Words()
	if p.Faults = p.File.Err(); p.Faults != nil {
		clear(p.choices)
	}
	return p, nil
}

// projects opens every project of this user. One whose folder is gone has Faults, and providers set by the environment.
func (h *Host) projects() (projects []*Project, err error) {
	records, err := h.Home.Projects()
	for _, record := range records {
		p, err := h.open(record.Dir, record, OpenOptions{})
		if err != nil {
			return nil, err
		}
		projects = append(projects, p)
	}
	return projects, err
}

// withoutDevfile is a project of no machines, for commands that need only the providers' defaults.
func (h *Host) withoutDevfile() (*Project, error) {
	p, err := h.open(os.DevNull, nil, OpenOptions{})
	if err == nil {
		p.record = &state.Project{Dir: "(no record)"}
	}
	return p, err
}

// readRecords maps each machine's name to its record, or to nil if that cannot be read.
func readRecords(project *state.Project) (map[string]*state.Machine, error) {
	records := map[string]*state.Machine{}
	if project == nil {
		return records, nil
	}
	names, err := project.MachineNames()
	for _, name := range names {
		if m, err := project.Machine(name); (m != nil || err != nil) && !isScratch(name) {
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

// bringsLogin reports whether the guest has a login of its own, and gets none from a seed.
func bringsLogin(m *devfile.Machine, options provider.Options, image *box.Image) bool {
	unseeded, ok := options.(provider.Unseeded)
	return ok && unseeded.OwnLogin() || m.SSH.PrivateKey != "" || m.SSH.Password != "" || image != nil && image.Vagrant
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
	if p.record != nil && p.record.Gone() {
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

func (p *Project) connect(ctx context.Context, at place) (provider.Provider, error) {
	if _, err := p.kind(at.provider); err != nil {
		return nil, err
	}
	return p.Host.connect(ctx, at, p.configs[at.provider])
}

// kindsInUse lists the providers that have a block or a machine, or else the default one.
func (p *Project) kindsInUse() []provider.Kind {
	used := p.File.ProviderNames()
	for _, c := range p.choices {
		used = append(used, c.kind.Name)
	}
	if len(used) == 0 {
		return p.kinds[:1]
	}
	return slices.DeleteFunc(slices.Clone(p.kinds), func(kind provider.Kind) bool { return !slices.Contains(used, kind.Name) })
}

// newPlace is where new machines of a provider go.
func (p *Project) newPlace(providerName string) (place, error) {
	endpoint, err := p.configs[providerName].Endpoint()
	return place{providerName, endpoint}, err
}

// scratchSuffix names the copy that `package` works on. No machine's own name has a dot.
const scratchSuffix = ".package"

func isScratch(name string) bool { return strings.HasSuffix(name, scratchSuffix) }
