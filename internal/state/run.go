package state

import (
	"os"
	"path/filepath"
	"time"
)

// Run marks a project that holds only the throw-away machine of one `devbox run`.
type Run struct {
	// Origin is the folder whose Devfile says how to reach the hypervisor. It is empty if there was none.
	Origin string `json:"origin,omitempty"`
	// Keep means that the machine outlives its command.
	Keep bool `json:"keep,omitempty"`
	// Push means that it has the machines of a `cache push` instead.
	Push bool `json:"push,omitempty"`
}

// NewRun records a project for one run, whose RunLock is held until release.
// Its folder is inside its record, so that it is no other project's, and goes with it.
func (h Home) NewRun(name string, run Run) (p *Project, release func(), err error) {
	id := NewID()
	p = &Project{ID: id, Name: name + "-run-" + id[:4], Created: time.Now().UTC(), Run: &run, home: h}
	p.Dir = filepath.Join(h.projectDir(id), "run")
	if p.Installation, err = h.Installation(); err != nil {
		return nil, nil, err
	}
	// Locked before it is recorded, so that nobody takes it for a dead one. Nobody else knows the id yet.
	if release, err = p.RunLock().Try(); err != nil {
		return nil, nil, err
	}
	if err = os.Mkdir(p.Dir, 0o700); err == nil {
		err = p.save()
	}
	if err == nil && run.Keep {
		err = WriteFile(markerPath(p.Dir), marshal(&marker{ID: id}), 0o600)
	}
	if err != nil {
		_ = p.Tidy()
		release()
		return nil, nil, err
	}
	return p, release, nil
}

// IsPush is false of a nil project too.
func (p *Project) IsPush() bool { return p != nil && p.Run != nil && p.Run.Push }

// RunLock is held for as long as a run's command lives.
func (p *Project) RunLock() Lock { return p.ownLock("running") }

// ownLock is a lock whose file goes with the project's record.
func (p *Project) ownLock(name string) Lock {
	return Lock{path: filepath.Join(p.home.projectDir(p.ID), name)}
}
