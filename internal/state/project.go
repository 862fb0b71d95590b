package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"devbox/internal/ui"
)

// LocalDir is the folder, beside the Devfile, for the project's id and generated files.
const LocalDir = ".devbox"

// Project is a folder that has, or has had, machines.
type Project struct {
	Versioned
	ID           string    `json:"id"`
	Installation string    `json:"installation"`
	Name         string    `json:"name"`
	Dir          string    `json:"dir"`
	Drive        Drive     `json:"drive,omitzero"`
	Created      time.Time `json:"created"`
	// Subnets holds the address plan by network name. It outlives a rebuild.
	Subnets map[string]*Subnet `json:"subnets,omitempty"`
	Run     *Run               `json:"run,omitempty"`

	home Home
}

// Subnet is one network's range, and the address of each machine on it.
type Subnet struct {
	CIDR   netip.Prefix          `json:"cidr"`
	Leases map[string]netip.Addr `json:"leases"`
}

type marker struct {
	Versioned
	ID string `json:"id"`
}

var idPattern = regexp.MustCompile(`^[0-9a-f]{10}$`)

func markerPath(dir string) string { return filepath.Join(dir, LocalDir, "project.json") }

// markedID returns the id that a folder claims, or "" if it claims none that can be read.
func markedID(dir string) (string, error) {
	var m marker
	if err := Read(markerPath(dir), &m); errors.Is(err, ErrNewer) {
		return "", err
	}
	if !idPattern.MatchString(m.ID) {
		return "", nil
	}
	return m.ID, nil
}

func (h Home) projectDir(id string) string { return filepath.Join(h.Data, "projects", id) }

func (h Home) readProject(id string) (*Project, error) {
	p, err := readWithSpare[Project](filepath.Join(h.projectDir(id), "project.json"))
	if err != nil {
		return nil, err
	}
	if p.ID != id || p.Installation == "" || !filepath.IsAbs(p.Dir) {
		return nil, fmt.Errorf("the record in %s is %w: it does not describe this project", h.projectDir(id), ErrDamaged)
	}
	p.home = h
	return p, nil
}

// AllProjects returns every project of this user. Of one whose own record cannot be read, only the ID is known.
func (h Home) AllProjects() ([]*Project, error) {
	entries, err := os.ReadDir(filepath.Join(h.Data, "projects"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var projects []*Project
	for _, entry := range entries {
		switch p, err := h.readProject(entry.Name()); {
		case err == nil:
			projects = append(projects, p)
		case errors.Is(err, ErrNewer):
			return nil, err
		case idPattern.MatchString(entry.Name()):
			projects = append(projects, &Project{ID: entry.Name(), home: h})
		}
	}
	return projects, nil
}

// Projects returns those whose record can be read.
func (h Home) Projects() ([]*Project, error) {
	projects, err := h.AllProjects()
	return slices.DeleteFunc(projects, func(p *Project) bool { return p.Dir == "" }), err
}

// FindProject returns the project that lives in dir, or nil, and writes
// nothing. A moved folder keeps its project, a copied one does not, and one
// that lost its .devbox folder is recognized by its path.
func (h Home) FindProject(dir string) (*Project, error) {
	id, err := markedID(dir)
	if err != nil {
		return nil, err
	}
	if id != "" {
		switch p, err := h.readProject(id); {
		case err == nil:
			if original, _ := markedID(p.Dir); original != id || sameFile(p.Dir, dir) {
				p.Dir = dir
				return p, nil
			}
		case errors.Is(err, ErrDamaged):
			// The machines' own records are what matter, and the rest can be worked out again.
			installation, err := h.Installation()
			return &Project{ID: id, Installation: installation, Dir: dir, home: h}, err
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	projects, err := h.Projects()
	for _, p := range projects {
		if p.Dir == dir && p.MovedTo() == "" {
			return p, nil
		}
	}
	return nil, err
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// ClaimProject finds or makes the project of dir, and records where it now lives. An empty name keeps the old one.
func (h Home) ClaimProject(ctx context.Context, task *ui.Task, dir, name string) (*Project, error) {
	release, err := h.Lock("projects").Acquire(ctx, task)
	if err != nil {
		return nil, err
	}
	defer release()
	p, err := h.FindProject(dir)
	if err != nil {
		return nil, err
	}
	if p == nil {
		p = &Project{ID: NewID(), Dir: dir, Created: time.Now().UTC(), home: h}
		// Another installation may use this folder too; its id is kept, so that it still finds its machines.
		if id, _ := markedID(dir); id != "" {
			if _, err := os.Stat(h.projectDir(id)); err != nil {
				p.ID = id
			}
		}
		if p.Installation, err = h.Installation(); err != nil {
			return nil, err
		}
	}
	if name != "" {
		p.Name = name
	}
	p.Drive = driveOf(dir)
	if err := p.save(); err != nil {
		return nil, err
	}
	if err := WriteFile(filepath.Join(dir, LocalDir, ".gitignore"), []byte("*\n"), 0o644); err != nil {
		return nil, err
	}
	defer p.linkMarker()
	return p, WriteFile(markerPath(dir), marshal(&marker{ID: p.ID}), 0o644)
}

func (p *Project) save() error {
	return writeWithSpare(filepath.Join(p.home.projectDir(p.ID), "project.json"), p)
}

// Current reads the project's record again.
func (p *Project) Current() (*Project, error) { return p.home.readProject(p.ID) }

// Update changes the stored record under a lock, and leaves p as it is.
func (p *Project) Update(ctx context.Context, task *ui.Task, change func(*Project) error) error {
	release, err := p.home.Lock("projects").Acquire(ctx, task)
	if err != nil {
		return err
	}
	defer release()
	current, err := p.Current()
	if err != nil {
		return err
	}
	if err := change(current); err != nil {
		return err
	}
	return current.save()
}

// Gone reports whether the project's folder no longer exists, or has become another project's.
func (p *Project) Gone() bool {
	if id, _ := markedID(p.Dir); id != "" && id != p.ID {
		other, err := p.home.readProject(id)
		return err == nil && other.Dir == p.Dir
	}
	_, err := os.Stat(p.Dir)
	return errors.Is(err, fs.ErrNotExist)
}

// Lock is shared by every command that changes the project's machines.
func (p *Project) Lock() Lock {
	if p.Run != nil {
		return p.ownLock("changing") // or every run would leave a file
	}
	return p.home.Lock("project-" + p.ID)
}

// Tidy removes the project's record once it has no machine. It does nothing while another command works on the project.
func (p *Project) Tidy() error {
	release, err := p.Lock().Try()
	if release == nil {
		return err
	}
	defer release()
	if names, err := p.MachineNames(); err != nil || len(names) > 0 {
		return err
	}
	return os.RemoveAll(p.home.projectDir(p.ID))
}

// HostStepLock is shared by the steps that run on this computer. Meanwhile no companion changes the files that they read.
func (p *Project) HostStepLock() Lock { return p.ownLock("steps") }
