package state

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func TestSpareStandsInForADamagedRecord(t *testing.T) {
	home, p, m := claimed(t)
	path, stranger := m.Path("record.json"), Stamp{Project: p.ID, Machine: NewID()}
	for _, damage := range []string{"", "{", "{}", "null", `{"format":1,"name":7}`} {
		overwrite(t, damage, path)
		if found := must(p.Machine("web")); found.Stamp != m.Stamp {
			t.Errorf("after %q: %+v", damage, found)
		}
	}
	if !home.MayRecord(m.Stamp) || home.MayRecord(stranger) {
		t.Error("MayRecord does not follow the spare")
	}
	overwrite(t, "{", path+spareSuffix)
	if _, err := p.Machine("web"); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), path) {
		t.Errorf("with both copies damaged: %v", err)
	}
	if !home.MayRecord(stranger) {
		t.Error("a record that cannot be read may hold any stamp")
	}
}

func TestRecordUnderAnotherNameIsRefused(t *testing.T) {
	_, p, m := claimed(t)
	check(t, os.CopyFS(m.dir+"2", os.DirFS(m.dir)))
	if _, err := p.Machine("web2"); !errors.Is(err, ErrDamaged) {
		t.Errorf("error = %v", err)
	}
}

func TestRemoveTakesTheKeysToo(t *testing.T) {
	_, p, m := claimed(t)
	must(EnsureKey(m.KeyPath()))
	check(t, m.Remove())
	check(t, m.Remove())
	if left := must(os.ReadDir(p.machinesDir())); len(left) > 0 || must(p.Machine("web")).Exists() {
		t.Errorf("left behind: %v", left)
	}
}

func TestHomeIsPrivate(t *testing.T) {
	home, p, m := claimed(t)
	must(EnsureKey(m.KeyPath()))
	must(EnsureKey(home.InsecureKeyPath()))
	must(p.MachineLock("web").Try())()
	check(t, filepath.WalkDir(home.Data, func(path string, entry fs.DirEntry, err error) error {
		if mode := must(entry.Info()).Mode(); mode&0o077 != 0 && path != p.linkPath() { // that is a file of the project
			t.Errorf("%s has mode %s", path, mode)
		}
		return err
	}))
	if ignored := must(os.ReadFile(filepath.Join(p.Dir, LocalDir, ".gitignore"))); string(ignored) != "*\n" {
		t.Errorf(".gitignore = %q", ignored)
	}
}

func TestKeyIsMadeOnceAndNeverReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	var keys [4]Key
	var makers sync.WaitGroup
	for i := range keys {
		makers.Go(func() { keys[i] = must(EnsureKey(path)) })
	}
	makers.Wait()
	if first := keys[0]; keys != [4]Key{first, first, first, first} || !strings.HasPrefix(first.Public, "ssh-ed25519 ") {
		t.Errorf("keys = %v", keys)
	}
	overwrite(t, "cut", path)
	if _, err := EnsureKey(path); !errors.Is(err, ErrDamaged) || string(must(os.ReadFile(path))) != "cut" {
		t.Errorf("a damaged key gives %v", err)
	}
}

func TestFindHome(t *testing.T) {
	for name, value := range map[string]string{"HOME": "/h", "DEVBOX_HOME": "", "XDG_DATA_HOME": "/data", "XDG_CACHE_HOME": "relative", "XDG_CONFIG_HOME": ""} {
		t.Setenv(name, value)
	}
	if got := must(FindHome()); got != (Home{Data: "/data/devbox", Cache: "/h/.cache/devbox", Config: "/h/.config/devbox"}) {
		t.Errorf("from XDG: %+v", got)
	}
	t.Setenv("DEVBOX_HOME", "here")
	if got := must(FindHome()); got != HomeAt(must(filepath.Abs("here"))) {
		t.Errorf("from DEVBOX_HOME: %+v", got)
	}
}
