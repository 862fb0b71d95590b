package project

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/provider/libvirt"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// fataler is a testing.T or a rapid.T.
type fataler interface {
	Helper()
	Fatal(...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// workspace is a project's folder and a home of its own. Nothing in these tests connects to a hypervisor.
type workspace struct {
	*Host
	dir string
}

func newWorkspace(t *testing.T, progress io.Writer) workspace {
	return workspace{NewHost(state.HomeAt(t.TempDir()), ui.New(nil, io.Discard, progress), []provider.Kind{libvirt.Kind}, guest.SSH{}), t.TempDir()}
}

// read opens a Devfile, which may have faults. Every machine has a box.
func (w workspace) read(t fataler, text string) *Project {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(w.dir, devfile.Name), []byte("defaults { box = \"debian/13\" }\n"+text), 0o644))
	p, err := w.Open(w.dir, OpenOptions{})
	must(t, err)
	return p
}

func (w workspace) valid(t fataler, text string) *Project {
	t.Helper()
	p := w.read(t, text)
	must(t, p.Faults)
	return p
}

// record saves the records that creating these machines would.
func (w workspace) record(t *testing.T, text string, names ...string) {
	t.Helper()
	p := w.valid(t, text)
	release, err := p.claim(t.Context())
	must(t, err)
	defer release()
	for _, name := range names {
		r := p.record.NewMachine(name)
		r.Provider, r.Operation, r.Spec = libvirt.Kind.Name, state.Operation{}, p.wanted(p.declared(name))
		must(t, r.Save())
	}
}
