package devfile

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"devbox/internal/ui"
)

var providers = []string{"libvirt", "proxmox", "vsphere"}

// files maps names to contents.
type files map[string]string

func (f files) write(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range f {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// validate loads a project and decodes its late blocks, as their owners do.
func validate(dir string, vars map[string]string) (*File, error) {
	f := Load(dir, Options{Providers: providers, Vars: vars})
	inline := func(b *Block) { b.Lines("inline") }
	preview := f.Preview()
	for _, m := range f.Machines {
		for _, p := range m.Provisioners {
			p.Check(preview.For(m), inline)
		}
	}
	for _, p := range f.Provisioners {
		p.Check(preview, inline)
	}
	for _, e := range f.Exports {
		e.Check(preview, func(b *Block) { e.Content(b) })
	}
	return f, f.Err()
}

func (f files) load(t testing.TB) *File {
	t.Helper()
	file, err := validate(f.write(t), nil)
	if err != nil {
		t.Fatal(printed(err))
	}
	return file
}

func load(t testing.TB, text string) *File {
	t.Helper()
	return files{Name: text}.load(t)
}

func printed(err error) string {
	if err == nil {
		return ""
	}
	var out strings.Builder
	ui.New(nil, &out, &out).Report(err)
	return out.String()
}

func faultsOf(err error) (faults []*Fault) {
	all, _ := errors.AsType[ui.Errors](err)
	for _, one := range all {
		fault, _ := errors.AsType[*Fault](one)
		faults = append(faults, fault)
	}
	return faults
}

func wantOneFault(t *testing.T, err error, part string) {
	t.Helper()
	if len(faultsOf(err)) != 1 || !strings.Contains(printed(err), part) {
		t.Errorf("want one fault with %q, got:\n%.2000s", part, printed(err))
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s = %+v, want %+v", what, got, want)
	}
}

// each joins a word about each item.
func each[T any](items []T, word func(T) string) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = word(item)
	}
	return strings.Join(words, " ")
}

func machineNames(f *File) string { return each(f.Machines, func(m *Machine) string { return m.Name }) }
