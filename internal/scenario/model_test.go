package scenario

import (
	"maps"
	"slices"
	"strings"

	"devbox/internal/provider/fake"
)

// work is what a user has in a machine. Each value is the names of files, in order.
type work struct {
	files string
	// flushed is the part of files that outlasts pulling the plug.
	flushed   string
	snapshots map[string]string
}

// stepFile is what the provisioner writes. It is not the user's work.
const stepFile = "provisioned"

const provisioner = `provision "shell" { inline = "fake-step ` + stepFile + `" }`

func usersFiles(names []string) string {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == stepFile })
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), " ")
}

// look finds the user's work, going by devbox's record. It also checks that the record is true.
func (r *rig) look(name string) work {
	r.t.Helper()
	found := work{snapshots: map[string]string{}}
	record := r.record(name)
	for stamp, vm := range r.world.VMs {
		if vm.Name == name && (record == nil || record.Stamp != stamp) {
			r.failf("the hypervisor has a %s that no record names", name)
		}
	}
	vm := r.world.Named(name)
	if vm == nil || !vm.HasDisk {
		return found
	}
	found.files, found.flushed = usersFiles(vm.Files()), usersFiles(vm.Disk)
	for _, s := range record.Snapshots {
		if saved, exists := vm.Snapshots[s.ID]; exists && s.Complete {
			found.snapshots[s.Name] = usersFiles(saved.Files())
			r.checkSteps(len(s.Contents.Steps), saved)
		} else if s.Complete {
			r.failf("snapshot %s of %s is listed, but gone", s.Name, name)
		}
	}
	if record.Operation.Name != "restore" { // which leaves the disk in doubt, and says so
		r.checkSteps(len(record.Steps), vm.Guest)
	}
	return found
}

func (r *rig) checkSteps(done int, g fake.Guest) {
	r.t.Helper()
	if done > 0 && !slices.Contains(g.Disk, stepFile) {
		r.failf("a step counts as done, but its file is not on the disk")
	}
}

func (w work) same(other work) bool {
	return w.files == other.files && maps.Equal(w.snapshots, other.snapshots)
}

func (w work) withFiles(files string) work {
	w.files = files
	return w
}

// after is the model. It returns what a command makes of the work, and what else it may leave if it does not finish.
func (w work) after(line string) (done work, partway []work) {
	words := strings.Fields(line)
	unplugged := w.withFiles(w.flushed)
	done, partway = w, []work{w}
	done.snapshots = maps.Clone(w.snapshots)
	switch verb := strings.Join(words[:min(2, len(words))], " "); {
	case strings.Contains(line, "fake-write"):
		_, written, _ := strings.Cut(line, "fake-write ")
		done.files = usersFiles(append(strings.Fields(w.files), strings.Fields(written)[0]))
	case verb == "halt -f":
		done = unplugged
	case verb == "destroy -f", verb == "rebuild -f":
		done, partway = work{}, append(partway, unplugged)
	case verb == "snapshot save":
		name := words[2]
		if _, taken := w.snapshots[name]; !taken || slices.Contains(words, "-f") {
			done.snapshots[name] = w.files
		}
	case verb == "snapshot restore":
		if saved, exists := w.snapshots[words[2]]; exists {
			done.files, partway = saved, append(partway, unplugged)
		}
	case verb == "snapshot delete":
		delete(done.snapshots, words[2])
	}
	return done, partway
}

// modelled runs a command that is meant for one machine, and checks all these machines against the model.
func (r *rig) modelled(line string, f fault, target string, others ...string) outcome {
	r.t.Helper()
	before := map[string]work{target: r.look(target)}
	for _, name := range others {
		before[name] = r.look(name)
	}
	result := r.try(line, f)
	if result.status == 0 && strings.Contains(result.said, "Error:") || result.status > 0 && result.said == "" {
		r.failf("the exit status does not match what was said")
	}
	done, partway := before[target].after(line)
	now := r.look(target)
	if !now.same(done) && (result.status == 0 || !slices.ContainsFunc(partway, now.same)) {
		r.failf("%s had %+v, and has %+v; want %+v", target, before[target], now, done)
	}
	for _, name := range others {
		if now := r.look(name); !now.same(before[name]) {
			r.failf("%s had %+v, and has %+v", name, before[name], now)
		}
	}
	return result
}

// recover checks that a plain `up` brings a machine back with all its work and snapshots, and that `destroy` leaves nothing of it.
func (r *rig) recover(name string) {
	r.t.Helper()
	want := r.look(name)
	r.must("up " + name)
	record, vm := r.record(name), r.world.Named(name)
	if now := r.look(name); !now.same(want) {
		r.failf("%s had %+v, and has %+v", name, want, now)
	}
	if !record.Provisioned || record.Operation.Name != "" || vm.Steps > 0 || len(vm.Snapshots) != len(want.snapshots) {
		r.failf("up left %+v of %+v", vm, record)
	}
	r.wantFiles(name, want.files)
	for snapshot, files := range want.snapshots {
		r.must("snapshot restore " + snapshot + " " + name)
		r.wantFiles(name, files)
	}
	r.must("destroy -f " + name)
	if r.world.Named(name) != nil || r.world.Named(name+".package") != nil || r.record(name) != nil {
		r.failf("destroy left something of %s", name)
	}
}

// wantFiles looks as a user would.
func (r *rig) wantFiles(name, want string) {
	r.t.Helper()
	if got := usersFiles(strings.Fields(r.exits(0, "ssh "+name+" -c fake-list"))); got != want {
		r.failf("%s has the files %q, want %q", name, got, want)
	}
}
