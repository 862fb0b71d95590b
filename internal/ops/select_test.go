package ops

import (
	"errors"
	"io"
	"strings"
	"testing"

	"devbox/internal/devfile"
	"devbox/internal/workspace"
)

const shop = `
machine "web" {
  groups     = ["front"]
  depends_on = ["cache"]
}
machine "cache" { depends_on = ["db"] }
machine "db" { autostart = false }
machine "node" { count = 2 }
group "cluster" { children = ["front", "node"] }`

// shopWithOrphan has no machine created but old, which its Devfile no longer names.
func shopWithOrphan(t *testing.T) (desk, *workspace.Project) {
	w := newDesk(t, io.Discard)
	w.record(t, `machine "old" {}`, "old")
	return w, w.valid(t, shop)
}

func wantUsage(t *testing.T, err error, parts ...string) {
	t.Helper()
	_, isUsage := errors.AsType[workspace.UsageError](err)
	for _, part := range parts {
		if !isUsage || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want a usage error with %q", err, part)
		}
	}
}

func TestSelect(t *testing.T) {
	_, p := shopWithOrphan(t)
	for selectors, want := range map[string]string{
		"":           "web cache db node-1 node-2 old",
		"db web db":  "web db",
		"node":       "node-1 node-2",
		"cluster":    "web node-1 node-2",
		"front *-2":  "web node-2",
		"[cd]* ol?":  "cache db old",
		"node-1 old": "node-1 old",
	} {
		if got, err := p.Select(strings.Fields(selectors)); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%q: got %q (%v), want %q", selectors, got, err, want)
		}
	}
	_, err := p.Select([]string{"web", "clustr"})
	wantUsage(t, err, `no machine or group "clustr"`, "cluster")
	_, err = p.Select([]string{"["})
	wantUsage(t, err, `no machine or group "["`)
}

func TestSelectDeclared(t *testing.T) {
	_, p := shopWithOrphan(t)
	autostart := func(m *devfile.Machine) bool { return m.Autostart }
	for selectors, want := range map[string]string{"": "web cache node-1 node-2", "db": "db", "*d*": "db node-1 node-2"} {
		if got, err := p.SelectDeclared(strings.Fields(selectors), autostart); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%q: got %q (%v), want %q", selectors, got, err, want)
		}
	}
	_, err := p.SelectDeclared([]string{"old"}, autostart)
	wantUsage(t, err, "old is orphaned")
	if got := strings.Join(p.WithDependencies([]string{"node-2", "web"}), " "); got != "web cache db node-2" {
		t.Errorf("with dependencies: got %q", got)
	}
}

func TestAnInvalidDevfileStillReachesExistingMachines(t *testing.T) {
	w, _ := shopWithOrphan(t)
	p := w.read(t, shop+"\nmachine {")
	if got, err := p.Select(nil); p.Faults == nil || err != nil || strings.Join(got, " ") != "old" {
		t.Fatalf("got %q, %v, with faults %v", got, err, p.Faults)
	}
	if _, err := p.Select([]string{"web"}); err == nil || err.Error() != p.Faults.Error() {
		t.Errorf("a machine that does not exist: got %v", err)
	}
	if _, err := p.SelectDeclared([]string{"old"}, p.Exists); err == nil || err.Error() != p.Faults.Error() {
		t.Errorf("a command that needs the Devfile: got %v", err)
	}
}

func TestOne(t *testing.T) {
	w, p := shopWithOrphan(t)
	want := func(p *workspace.Project, selector, name string) {
		t.Helper()
		if got, err := p.SelectOne(selector); got != name || err != nil {
			t.Errorf("%q: got %q (%v), want %s", selector, got, err, name)
		}
	}
	want(p, "", "old") // the only one created
	want(p, "front", "web")
	want(w.valid(t, shop+"\nmachine \"main\" { primary = true }"), "", "main")

	_, err := p.SelectOne("node")
	wantUsage(t, err, "which machine? There are node-1 and node-2")
	_, err = newDesk(t, io.Discard).valid(t, shop).SelectOne("")
	wantUsage(t, err, "which machine?")
	_, err = newDesk(t, io.Discard).valid(t, "").SelectOne("")
	wantUsage(t, err, "no machine to choose")
}
