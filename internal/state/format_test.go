package state

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// The files in testdata/format1 are frozen: users have such files, and every later devbox must open them.
func TestFormat1OpensWhole(t *testing.T) {
	const frozen = "testdata/format1"
	home, dir := HomeAt(t.TempDir()), t.TempDir()
	check(t, os.CopyFS(home.Data, os.DirFS(frozen+"/home")))
	check(t, WriteFile(markerPath(dir), must(os.ReadFile(frozen+"/marker.json")), 0o644))

	p := must(home.FindProject(dir))
	m := must(p.Machine("web"))
	if id := must(home.Installation()); m.Stamp.String() != id+"-"+p.ID+"-cccccccccc" || !m.Exists() {
		t.Errorf("installation %s and project %s have %+v", id, p.ID, m)
	}
	if p.Subnets["lab"].Leases["web"] != m.Spec.NICs[0].Address.Addr() || m.Snapshots[0].Contents.Spec.CPUs != 1 || m.Spec.Setting("graphics") != "vnc" {
		t.Errorf("read %+v", m)
	}
	if notes := must(LoadPrivate[struct{ Note string }](m)); notes.Note != "kept" {
		t.Errorf("the provider's notes are %+v", notes)
	}
	// Guests match their interfaces by this address.
	if mac := m.MAC("lab"); mac != "52:6a:9b:e4:12:c7" {
		t.Errorf("MAC = %s", mac)
	}

	// Whatever was not understood would be missing when written again.
	for path, doc := range map[string]Document{"project.json": must(p.Current()), "machines/web/record.json": m} {
		var before, after any
		check(t, json.Unmarshal(must(os.ReadFile(filepath.Join(frozen, "home/projects", p.ID, path))), &before))
		check(t, json.Unmarshal(marshal(doc), &after))
		if !reflect.DeepEqual(before, after) {
			t.Errorf("%s is written again as:\n%s", path, marshal(doc))
		}
	}
}

func TestNewerFormatIsRefusedAndKept(t *testing.T) {
	for name, pathOf := range map[string]func(*Project, *Machine) string{
		"installation": func(p *Project, _ *Machine) string { return filepath.Join(p.home.Data, "installation.json") },
		"marker":       func(p *Project, _ *Machine) string { return markerPath(p.Dir) },
		"project":      func(p *Project, _ *Machine) string { return p.recordPath() },
		"machine":      func(_ *Project, m *Machine) string { return m.Path("record.json") },
	} {
		t.Run(name, func(t *testing.T) {
			home, p, m := claimed(t)
			path := pathOf(p, m)
			overwrite(t, `{"format": 2, "id": {"of": "another shape"}}`, path)
			before := documents(t, home.Data, p.Dir)
			_, installationErr := home.Installation()
			_, claimErr := home.ClaimProject(t.Context(), quiet(), p.Dir, "shop")
			_, machineErr := p.Machine("web")
			err := errors.Join(installationErr, claimErr, machineErr, p.Tidy())
			if !errors.Is(err, ErrNewer) || !strings.Contains(err.Error(), path) {
				t.Errorf("error = %v", err)
			}
			if !maps.Equal(before, documents(t, home.Data, p.Dir)) {
				t.Error("something was rewritten")
			}
		})
	}
}
