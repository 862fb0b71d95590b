package state

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

// wantProject checks that dir is found as, and then claimed as, the project that holds m.
func wantProject(t *testing.T, home Home, dir string, m *Machine) {
	t.Helper()
	for _, p := range []*Project{must(home.FindProject(dir)), must(home.ClaimProject(t.Context(), quiet(), dir, ""))} {
		if p == nil || p.ID != m.Stamp.Project || p.Installation != m.Stamp.Installation || p.Dir != dir {
			t.Fatalf("found %+v, want the project of %s in %s", p, m.Stamp, dir)
		}
		if found := must(p.Machine(m.Name)); found == nil || found.Stamp != m.Stamp {
			t.Fatalf("found the machine %+v", found)
		}
	}
	if id := must(markedID(dir)); id != m.Stamp.Project {
		t.Errorf("the folder is marked %q", id)
	}
}

func TestFindingWritesNothing(t *testing.T) {
	dir := t.TempDir()
	if p := must(HomeAt(filepath.Join(dir, "home")).FindProject(dir)); p != nil || len(must(os.ReadDir(dir))) > 0 {
		t.Errorf("found %v, or wrote something", p)
	}
}

func TestMovedProjectKeepsItsMachines(t *testing.T) {
	home, p, m := claimed(t)
	moved := p.Dir + " moved"
	check(t, os.Rename(p.Dir, moved))
	if !p.Gone() {
		t.Error("the old folder is not gone")
	}
	wantProject(t, home, moved, m)
	if now := must(p.Current()); now.Gone() || now.Name != "shop" {
		t.Errorf("the record is %+v", now)
	}
	check(t, os.Mkdir(p.Dir, 0o755))
	if other := must(home.FindProject(p.Dir)); other != nil {
		t.Errorf("a new folder at the old path is %+v", other)
	}
}

func TestANewFolderDoesNotTakeAMovedProject(t *testing.T) {
	home, p, m := claimed(t)
	moved := filepath.Join(filepath.Dir(p.Dir), "archive", "2026", "shop")
	check(t, os.MkdirAll(filepath.Dir(moved), 0o755))
	check(t, os.Rename(p.Dir, moved))
	check(t, os.Mkdir(p.Dir, 0o755))
	if other := must(home.ClaimProject(t.Context(), quiet(), p.Dir, "shop")); other.ID == p.ID || !p.Gone() || p.MovedTo() == "" {
		t.Errorf("the new folder is %s, and %s has moved to %q", other.ID, p.ID, p.MovedTo())
	}
	wantProject(t, home, moved, m)
}

func TestCopiedProjectGetsItsOwn(t *testing.T) {
	home, p, m := claimed(t)
	copied := filepath.Join(t.TempDir(), filepath.Base(p.Dir))
	check(t, os.CopyFS(copied, os.DirFS(p.Dir)))
	if other := must(home.ClaimProject(t.Context(), quiet(), copied, "shop")); other.ID == p.ID || must(other.Machine("web")) != nil {
		t.Errorf("the copy shares %+v", other)
	}
	wantProject(t, home, p.Dir, m)
}

func TestLinkedFolderIsTheSameProject(t *testing.T) {
	home, p, m := claimed(t)
	check(t, os.Symlink(p.Dir, p.Dir+" link"))
	wantProject(t, home, p.Dir+" link", m)
	wantProject(t, home, p.Dir, m)
}

func TestProjectSurvivesDamage(t *testing.T) {
	for name, damage := range map[string]func(*testing.T, *Project){
		"deleted .devbox":  func(t *testing.T, p *Project) { check(t, os.RemoveAll(filepath.Join(p.Dir, LocalDir))) },
		"empty marker":     func(t *testing.T, p *Project) { overwrite(t, "", markerPath(p.Dir)) },
		"path as id":       func(t *testing.T, p *Project) { overwrite(t, `{"format":1,"id":"../.."}`, markerPath(p.Dir)) },
		"cut record":       func(t *testing.T, p *Project) { overwrite(t, `{"format":1,"id`, p.recordPath()) },
		"deleted record":   func(t *testing.T, p *Project) { check(t, os.Remove(p.recordPath())) },
		"record and spare": func(t *testing.T, p *Project) { overwrite(t, "\x00", p.recordPath(), p.recordPath()+spareSuffix) },
	} {
		t.Run(name, func(t *testing.T) {
			home, p, m := claimed(t)
			damage(t, p)
			wantProject(t, home, p.Dir, m)
			check(t, Read(p.recordPath(), new(Project)))
		})
	}
}

func TestTwoInstallationsShareAFolder(t *testing.T) {
	home, p, m := claimed(t)
	if other := must(HomeAt(t.TempDir()).ClaimProject(t.Context(), quiet(), p.Dir, "shop")); other.Installation == p.Installation || must(other.Machine("web")) != nil {
		t.Errorf("the other installation sees %+v", other)
	}
	wantProject(t, home, p.Dir, m)
}

func TestUpdatesAreNotLost(t *testing.T) {
	_, p, _ := claimed(t)
	var updates sync.WaitGroup
	for range 4 {
		updates.Go(func() {
			if err := p.Update(t.Context(), quiet(), func(p *Project) error { p.Name += "!"; return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	updates.Wait()
	refused := errors.New("refused")
	err := p.Update(t.Context(), quiet(), func(p *Project) error { p.Name = ""; return refused })
	if name := must(p.Current()).Name; name != "shop!!!!" || !errors.Is(err, refused) {
		t.Errorf("name = %q, error = %v", name, err)
	}
}

func TestTidyRemovesOnlyAnIdleEmptyProject(t *testing.T) {
	home, p, m := claimed(t)
	left := func() int {
		check(t, p.Tidy())
		return len(must(home.Projects()))
	}
	if left() != 1 {
		t.Fatal("a project with a machine was removed")
	}
	check(t, m.Remove())
	release := must(p.Lock().Share(t.Context(), quiet()))
	if left() != 1 {
		t.Fatal("a project in use was removed")
	}
	if release(); left() != 0 {
		t.Error("an empty project was kept")
	}
}

func TestProjectRecordWithoutAnIDIsDamaged(t *testing.T) {
	home, dir := HomeAt(t.TempDir()), t.TempDir()
	p, err := home.ClaimProject(t.Context(), quiet(), dir, "shop")
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(home.projectDir(p.ID), "project.json"), []byte(`{"format": 1}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if found, err := home.FindProject(dir); err != nil || found.ID != p.ID || found.Installation != p.Installation {
		t.Errorf("found %+v, %v; want project %s", found, err, p.ID)
	}
}

func TestNewerSpareIsNotReadAsNoMachine(t *testing.T) {
	p := &Project{ID: NewID(), home: HomeAt(t.TempDir())}
	if err := WriteFile(p.NewMachine("web").Path("record.json"+spareSuffix), []byte(`{"format": 99}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := p.Machine("web"); !errors.Is(err, ErrNewer) {
		t.Errorf("got %v, want ErrNewer", err)
	}
}
