package ops

import (
	"io"
	"slices"
	"strings"
	"testing"

	"devbox/internal/machine"
	"devbox/internal/provider"
)

func webWith(body string) string {
	return "network \"lab\" { cidr = \"10.1.0.0/24\" }\nmachine \"web\" {\n" + body + "\n}\n"
}

func described(differences []machine.Difference) (lines []string) {
	for _, d := range differences {
		lines = append(lines, d.Command+" "+d.String())
	}
	return lines
}

func TestCompare(t *testing.T) {
	for _, test := range []struct {
		before, after string
		want          []string
	}{
		{`memory = 1024`, `memory = "1 gb"`, nil},
		{``, `firmware = "bios"`, nil},
		{`disk_size = 30`, ``, nil},
		{``, `groups = ["front"]`, nil},
		{``, "cpus = 4\nmemory = 1025", []string{"reload cpus: 2 -> 4", "reload memory: 1GiB -> 1025MiB"}},
		{``, `memory = 512`, []string{"reload memory: 1GiB -> 512MiB"}},
		{`disk_size = 30`, `disk_size = 40`, []string{"reload disk_size: 30GiB -> 40GiB"}},
		{`disk_size = 30`, `disk_size = 25`, []string{"rebuild disk_size: 30GiB -> 25GiB"}},
		{``, `box = "https://me:hunter2@example.com/a.qcow2"`, []string{"rebuild box: debian/13 -> https://example.com/a.qcow2"}},
		{``, `box = "https://a-token@example.com/a.qcow2"`, []string{"rebuild box: debian/13 -> https://example.com/a.qcow2"}},
		{`box = "https://old-token@example.com/a.qcow2"`, `box = "https://new-token@example.com/a.qcow2"`, nil},
		{``, "hostname = \"shop\"\ncpus = 1", []string{"rebuild hostname: web -> shop", "reload cpus: 2 -> 1"}},
		{``, `ssh { user = "me" }`, []string{"rebuild ssh.user: none -> me"}},
		{``, `libvirt { domain_type = "qemu" }`, []string{"reload libvirt.domain_type: auto -> qemu"}},
		{`disk "a" { size = 2 }`, `disk "a" { size = 3 }`, []string{"reload disk a: 2GiB -> 3GiB"}},
		{`disk "a" { size = 2 }`, `disk "a" { size = 1 }`, []string{"rebuild disk a: 2GiB -> 1GiB"}},
		{`disk "a" { size = 2 }`, `disk "b" { size = 2 }`, []string{"rebuild disk a: 2GiB -> none", "reload disk b: none -> 2GiB"}},
		{`nic "lab" { ip = "10.1.0.5" }`, `nic "lab" { ip = "10.1.0.6" }`, []string{"reload nic lab: 10.1.0.5/24, nat -> 10.1.0.6/24, nat"}},
		{``, `nic "lab" {}`, []string{"reload nic lab: none -> an assigned address, nat"}},
		{`nic "lab" { ip = "10.1.0.5" }`, `nic "lab" { configure = false }`, []string{"reload nic lab: 10.1.0.5/24, nat -> not configured, nat, 10.1.0.0/24"}},
		{`nic "lab" { configure = false }`, `nic "lab" { configure = false }`, nil},
		{`port "http" { guest = 80 }`, ``, []string{"up port http: 127.0.0.1:any to 80/tcp -> none"}},
		{``, "folder \"/a\" {\nhost = \"/usr\"\ntype = \"mount\"\n}", []string{"reload mount /a: none -> /usr"}},
		{``, `folder "/a" { host = "." }`, nil},
	} {
		w := newDesk(t, io.Discard)
		w.record(t, webWith(test.before), "web")
		p := w.valid(t, webWith(test.after))
		m, r := p.Declaration("web"), p.Existing["web"]
		reloaded, differences := machine.Compare(m, r)
		if got := described(differences); !slices.Equal(got, test.want) {
			t.Errorf("%q to %q:\n got %q\nwant %q", test.before, test.after, got, test.want)
		}
		if _, again := machine.Compare(m, r); !slices.Equal(again, differences) {
			t.Errorf("%q to %q: comparing changed the record", test.before, test.after)
		}

		// A reload applies its own differences and up's, and none of a rebuild's.
		r.Spec = reloaded
		want := slices.DeleteFunc(test.want, func(line string) bool { return !strings.HasPrefix(line, machine.Rebuild) })
		if _, left := machine.Compare(m, r); !slices.Equal(described(left), want) {
			t.Errorf("%q to %q: a reload leaves %q, want %q", test.before, test.after, described(left), want)
		}
	}
}

func TestARecordWithAUserInItsBoxNeedsNoRebuild(t *testing.T) {
	w, devfile := newDesk(t, io.Discard), webWith(`box = "https://me:hunter2@example.com/a.qcow2"`)
	w.record(t, devfile, "web")
	p := w.valid(t, devfile)
	r := p.Existing["web"]
	r.Spec.Box = "https://me:xxxxx@example.com/a.qcow2"
	if _, differences := machine.Compare(p.Declaration("web"), r); differences != nil {
		t.Errorf("differences: %v", differences)
	}
}

func TestPlannedChanges(t *testing.T) {
	w := newDesk(t, io.Discard)
	w.record(t, "machine \"web\" {}\nmachine \"old\" {}", "web", "old")
	p := w.valid(t, `
		machine "new" {}
		machine "web" {
		  cpus = 3
		  provision "shell" { inline = "echo done" }
		  provision "shell" {
		    name   = "pending"
		    inline = "true"
		  }
		  provision "shell" {
		    run    = "manual"
		    inline = "false"
		  }
		}`)
	scope := p.Scope(p.Existing)
	done := stepsOf(p, p.Declared("web").Provisioners, ownSteps, scope.For(p.Declared("web")))[0]
	p.Existing["web"].Steps = map[string]string{done.Key: done.Digest}
	for _, test := range []struct {
		name  string
		state provider.State
		want  []string
	}{
		{"new", provider.NotCreated, []string{"up create"}},
		{"old", provider.Running, []string{"destroy orphaned: the Devfile no longer names it"}},
		{"web", provider.Running, []string{"reload cpus: 2 -> 3", "up run provisioner pending"}},
		{"web", provider.Stopped, []string{"up start", "reload cpus: 2 -> 3", "up run provisioner pending"}},
		{"web", provider.Suspended, []string{"up resume", "reload cpus: 2 -> 3", "up run provisioner pending"}},
	} {
		if got := described(changesOf(p, Status{Name: test.name, State: test.state}, scope, nil)); !slices.Equal(got, test.want) {
			t.Errorf("%s, %s:\n got %q\nwant %q", test.name, test.state, got, test.want)
		}
	}
}
