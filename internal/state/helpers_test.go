package state

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"devbox/internal/ui"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func quiet() *ui.Task { return ui.Discard().Task("test") }

// claimed returns a project that has the machine web.
func claimed(t *testing.T) (Home, *Project, *Machine) {
	t.Helper()
	home, dir := HomeAt(filepath.Join(t.TempDir(), "home")), filepath.Join(t.TempDir(), `my "100%" café`)
	check(t, os.Mkdir(dir, 0o755))
	p := must(home.ClaimProject(t.Context(), quiet(), dir, "shop"))
	m := p.NewMachine("web")
	check(t, m.Save())
	return home, p, m
}

func overwrite(t *testing.T, text string, paths ...string) {
	t.Helper()
	for _, path := range paths {
		check(t, os.WriteFile(path, []byte(text), 0o600))
	}
}

func (p *Project) recordPath() string { return filepath.Join(p.home.projectDir(p.ID), "project.json") }

// documents maps the path of each JSON file under the folders to its text.
func documents(t *testing.T, dirs ...string) map[string]string {
	t.Helper()
	texts := map[string]string{}
	for _, dir := range dirs {
		check(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			if ext := filepath.Ext(path); ext == ".json" || ext == spareSuffix {
				texts[path] = string(must(os.ReadFile(path)))
			}
			return err
		}))
	}
	return texts
}
