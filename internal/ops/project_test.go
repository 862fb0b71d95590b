package ops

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
	"devbox/internal/workspace"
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

// desk is a project's folder and a home of its own. Nothing in these tests connects to a hypervisor.
type desk struct {
	*workspace.Host
	dir string
}

func newDesk(t *testing.T, progress io.Writer) desk {
	return desk{workspace.NewHost(state.HomeAt(t.TempDir()), ui.New(nil, io.Discard, progress), []provider.Kind{libvirt.Kind}, guest.SSH{}), t.TempDir()}
}

// read opens a Devfile, which may have faults. Every machine has a box.
func (w desk) read(t fataler, text string) *workspace.Project {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(w.dir, devfile.Name), []byte("defaults { box = \"debian/13\" }\n"+text), 0o644))
	p, err := w.Open(w.dir, workspace.OpenOptions{})
	must(t, err)
	return p
}

func (w desk) valid(t fataler, text string) *workspace.Project {
	t.Helper()
	p := w.read(t, text)
	must(t, p.Faults)
	return p
}

// record saves the records that creating these machines would.
func (w desk) record(t *testing.T, text string, names ...string) {
	t.Helper()
	p := w.valid(t, text)
	p, release, err := p.Claim(t.Context())
	must(t, err)
	defer release()
	for _, name := range names {
		r := p.Record.NewMachine(name)
		r.Provider, r.Operation, r.Spec = libvirt.Kind.Name, state.Operation{}, workspace.WantedSpec(p, p.Declared(name))
		must(t, r.Save())
	}
}
