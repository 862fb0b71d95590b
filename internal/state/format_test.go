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
	if !m.WasReady || m.Operation != (Operation{Restore, "clean"}) || m.Todo != (Todo{SetClock: true, GrowRoot: true}) {
		t.Errorf("ready %v, in %+v, with %+v to do", m.WasReady, m.Operation, m.Todo)
	}
	// Guests match their interfaces by this address.
	if mac := m.Stamp.MAC(NIC{Network: "lab"}); mac != "52:6a:9b:e4:12:c7" {
		t.Errorf("MAC = %s", mac)
	}

	// Whatever was not understood would be missing when written again.
	for path, doc := range map[string]Document{"project.json": must(p.Current()), "machines/web/record.json": m} {
		var before, after map[string]any
		check(t, json.Unmarshal(must(os.ReadFile(filepath.Join(frozen, "home/projects", p.ID, path))), &before))
		check(t, json.Unmarshal(marshal(doc), &after))
		if doc == Document(m) {
			for _, migrated := range []string{"format", "phase", "unfinished", "operation", "was_ready", "todo"} {
				delete(before, migrated)
				delete(after, migrated)
			}
			delete(before["login"].(map[string]any), "warm")
			before["snapshots"].([]any)[0].(map[string]any)["id"] = "clean"
		}
		if !reflect.DeepEqual(before, after) {
			t.Errorf("%s is written again as:\n%s", path, marshal(doc))
		}
	}
}

func TestFormat1Phases(t *testing.T) {
	_, p, m := claimed(t)
	for fields, want := range map[string]OperationName{
		`"phase": "creating"`: Create,
		`"phase": "booting"`:  "",
		`"phase": "destroying", "unfinished": {"restore": "s"}`: Destroy,
		`"phase": "ready", "unfinished": {"restart": true}`:     Pause,
	} {
		overwrite(t, `{"format": 1, "name": "web", "stamp": {"machine": "cccccccccc"}, `+fields+`}`, m.Path("record.json"))
		migrated := must(p.Machine("web"))
		check(t, migrated.Save())
		for _, got := range []*Machine{migrated, must(p.Machine("web"))} {
			if got.Operation.Name != want || got.WasReady != strings.Contains(fields, "ready") {
				t.Errorf("%s: in %+v, ready %v", fields, got.Operation, got.WasReady)
			}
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
			overwrite(t, `{"format": 99, "id": {"of": "another shape"}}`, path)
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
