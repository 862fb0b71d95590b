package proxmox_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"devbox/internal/provider"
	"devbox/internal/provider/providertest"
	"devbox/internal/provider/proxmox"
	"devbox/internal/provider/proxmox/pvesim"
	"devbox/internal/state"
)

// createAll creates and dials every machine of the fixtures at once.
func createAll(t *testing.T, fixtures ...*providertest.Fixture) (machines []provider.Machine) {
	t.Helper()
	var group sync.WaitGroup
	var cases []*providertest.Case
	begin := make(chan struct{})
	for _, f := range fixtures {
		for _, declared := range f.File.Machines {
			c := f.Prepare(t, declared.Name)
			cases = append(cases, c)
			group.Go(func() {
				<-begin
				if err := f.TryCreate(t.Context(), c); err != nil {
					t.Errorf("creating %s: %v", declared.Name, err)
				} else if err := f.Dial(t.Context(), c); err != nil {
					t.Errorf("dialling %s: %v", declared.Name, err)
				}
			})
		}
	}
	close(begin)
	if group.Wait(); t.Failed() {
		t.FailNow()
	}
	for _, c := range cases {
		machines = append(machines, c.Machine)
	}
	return machines
}

const fileLock = "can't lock file '/var/lock/qemu-server/lock-{id}.conf' - got timeout"

// everyFault is each passing error, by both routes, and each way to lose a reply.
func everyFault() (faults []pvesim.Fault) {
	both := func(op pvesim.Op, texts ...string) {
		for _, text := range texts {
			faults = append(faults, pvesim.Fault{Op: op, Text: text}, pvesim.Fault{Op: op, Status: 500, Text: text})
		}
	}
	changes := []pvesim.Op{pvesim.Clone, pvesim.Configure, pvesim.Resize, pvesim.Upload, pvesim.Start, pvesim.Stop, pvesim.Destroy, pvesim.DeleteFile}
	const storageLock = "cfs-lock 'storage-shared' error: got lock request timeout"
	both(pvesim.Clone, fileLock, "can't lock file '/var/lock/qemu-server/lock-9000.conf' - got timeout",
		"unable to create VM {id}: config file already exists",
		"clone failed: "+storageLock,
		"clone failed: 'storage-shared'-locked command timed out - aborting",
		"clone failed: disk image '/mnt/images/{id}/vm-{id}-disk-0.qcow2' already exists",
		"clone failed: unable to create image: qemu-img: /mnt/images/{id}: No such file or directory")
	both(pvesim.Configure, fileLock, "checksum mismatch (file change by other user?)", "VM is locked (backup)")
	both(pvesim.Resize, storageLock, resizeTimeout)
	both(pvesim.Start, "volume 'shared:vm-{id}-disk-0' does not exist", fileLock)
	both(pvesim.Destroy, storageLock, "VM is locked (snapshot)")
	for _, op := range changes {
		faults = append(faults,
			pvesim.Fault{Op: op, Status: 500, Text: "got no worker upid - start worker failed"},
			pvesim.Fault{Op: op},
			pvesim.Fault{Op: op, Done: true},
			pvesim.Fault{Op: op, Done: true, Status: 596, Text: "Connection timed out"},
			pvesim.Fault{Op: op, Done: true, Status: 500, Text: "Request cancelled"}, //nolint:misspell // As it arrives.
			pvesim.Fault{Op: op, Done: true, Text: "unexpected status"})
	}
	for _, op := range []pvesim.Op{
		pvesim.Nodes, pvesim.Resources, pvesim.NextID, pvesim.Storages, pvesim.Networks, pvesim.Content,
		pvesim.Tasks, pvesim.TaskStatus, pvesim.ReadConfig, pvesim.Status, pvesim.Agent,
	} {
		faults = append(faults, pvesim.Fault{Op: op}, pvesim.Fault{Op: op, Status: 502, Text: "Bad Gateway"}, pvesim.Fault{Op: op, Status: 595, Text: "Connection refused"})
	}
	return faults
}

func TestTwentyMachinesFromTwoClientsUnderEveryFault(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	sim.Add(pvesim.VM{ID: 205, Node: "pve2", Running: true, Config: pvesim.Config{"name": "mail", "scsi0": "shared:vm-205-disk-0,size=1G"}})
	check := unchanged(t, sim)
	var clients []*providertest.Fixture
	for _, token := range []string{pvesim.Token, pvesim.OtherToken} {
		clients = append(clients, providertest.Open(t, providertest.Subject{
			// So few ids that the clients collide, and enough attempts for one machine to meet every fault.
			Kind:    proxmox.Hasty(60),
			Devfile: withIDs(sim, token, 200, 225) + app("count = 10\ndisk_size = 9\ndisk \"data\" { size = 1 }", fromTemplate),
		}))
	}
	sim.Inject(everyFault()...)
	for _, op := range []pvesim.Op{pvesim.Clone, pvesim.Configure, pvesim.Resize, pvesim.Start, pvesim.Stop, pvesim.Destroy} {
		sim.Inject(pvesim.Fault{Op: op, Text: fileLock, Times: 20}) // as many again as there are machines
	}
	machines := createAll(t, clients...)

	if got := len(sim.VMs()); got != 22 {
		t.Errorf("the cluster has %d VMs; want its own two and twenty more", got)
	}
	for _, m := range machines {
		vm := vmOf(t, sim, m)
		wantText(t, vm.Config["description"], m.Stamp.String())
		wantText(t, seedText(t, vm.Seed), m.Stamp.String())
		wantText(t, vm.Config["scsi0"], "size=9G")
		if !vm.Running || vm.Config["virtio0"] == "" || vm.Config["virtio1"] != "" || m.Access.Host != pvesim.DefaultAddress(vm, 0).String() {
			t.Errorf("%s at %s is %v, running: %v", m.Name, m.Access.Host, vm.Config, vm.Running)
		}
	}
	var group sync.WaitGroup
	for i, f := range clients {
		if owned, err := f.Provider.List(t.Context()); len(owned) != 10 || err != nil {
			t.Errorf("List = %v, %v; want ten", owned, err)
		}
		for _, m := range machines[10*i:][:10] {
			group.Go(func() {
				if err := f.Provider.Destroy(t.Context(), m); err != nil {
					t.Errorf("destroying %s: %v", m.Name, err)
				}
			})
		}
	}
	group.Wait()
	check()
	if unused := sim.Heal(); len(unused) > 0 {
		t.Errorf("these faults never struck: %+v", unused)
	}
}

// eventually waits for something that another goroutine is about to do.
func eventually(t *testing.T, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never happened")
		}
	}
}

// begin starts a Create, and returns where its outcome arrives.
func begin(ctx context.Context, f *providertest.Fixture, c *providertest.Case) <-chan error {
	outcome := make(chan error, 1)
	go func() { outcome <- f.TryCreate(ctx, c) }()
	return outcome
}

func TestLoserOfAnIDLeavesTheWinnersVM(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	client := func(token string) *providertest.Fixture {
		return providertest.Open(t, providertest.Subject{Kind: kind, Devfile: withIDs(sim, token, 200, 200) + app("", fromTemplate)})
	}
	winner, loser := client(pvesim.Token), client(pvesim.OtherToken)
	won := winner.Create(t, "app").Machine
	defer unchanged(t, sim)()
	// The loser is told that the id is free, as it would have been a moment earlier, and then loses its reply.
	sim.Inject(pvesim.Fault{Op: pvesim.NextID, Status: 200, Text: "OK"}, pvesim.Fault{Op: pvesim.Clone, Done: true})
	lost := loser.Prepare(t, "app")
	wantError(t, <-begin(t.Context(), loser, lost), "no free VM id")
	if got := sim.Calls(pvesim.Clone); got != 3 {
		t.Errorf("%d clone requests; want the winner's, the lost one and its repeat", got)
	}
	must(t, loser.Provider.Destroy(t.Context(), lost.Machine))
	wantState(t, winner, won, provider.Running)
}

func TestLostReplyMakesNoSecondVM(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	f := open(t, sim, app("", fromTemplate))
	sim.Inject(pvesim.Fault{Op: pvesim.Clone, Done: true})
	_, release := sim.Hold(pvesim.Clone)
	outcome := begin(t.Context(), f, f.Prepare(t, "app"))
	eventually(t, func() bool { return sim.Calls(pvesim.TaskStatus) > 2 })
	release()
	must(t, <-outcome)
	if clones, vms := sim.Calls(pvesim.Clone), len(sim.VMs()); clones != 1 || vms != 2 {
		t.Errorf("%d clone requests left %d VMs", clones, vms)
	}
}

func TestInterruptedCreateIsClearedAway(t *testing.T) {
	for _, op := range []pvesim.Op{pvesim.Clone, pvesim.Configure, pvesim.Resize, pvesim.Upload, pvesim.Start} {
		t.Run(string(op), func(t *testing.T) {
			t.Parallel()
			sim := pvesim.New(t, pvesim.Options{})
			check := unchanged(t, sim)
			f := open(t, sim, app("disk_size = 9", fromTemplate))
			c := f.Prepare(t, "app")
			reached, release := sim.Hold(op)
			ctx, interrupt := context.WithCancel(t.Context())
			outcome := begin(ctx, f, c)
			<-reached
			interrupt()
			if err := <-outcome; !errors.Is(err, context.Canceled) {
				t.Fatalf("Create = %v", err)
			}

			// A later command, with only the stamp, finds the task still running.
			later, bare, polls := f.Connect(t, f.Env), f.Bare("app", c.Machine.Stamp), sim.Calls(pvesim.TaskStatus)
			destroyed := make(chan error, 1)
			go func() { destroyed <- later.Destroy(t.Context(), bare) }()
			eventually(t, func() bool { return sim.Calls(pvesim.TaskStatus) > polls+2 || len(destroyed) > 0 })
			release()
			must(t, <-destroyed)
			check()
		})
	}
}

func TestInterruptedImportIsRedone(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	f := open(t, sim, app(`box = "debian/13"`))
	reached, release := sim.Hold(pvesim.Create)
	ctx, interrupt := context.WithCancel(t.Context())
	outcome := begin(ctx, f, f.Prepare(t, "app"))
	<-reached
	interrupt()
	wantError(t, <-outcome, "canceled")
	release()
	f.Create(t, "app")
	if got := len(sim.VMs()); got != 3 {
		t.Errorf("the cluster has %d VMs; want two templates and the machine", got)
	}
}

func TestRetriesAreBounded(t *testing.T) {
	for _, c := range []struct {
		fault pvesim.Fault
		calls int
		want  string
	}{
		{pvesim.Fault{Op: pvesim.Clone, Text: fileLock}, attempts, "still so after 5 attempts"},
		{pvesim.Fault{Op: pvesim.Clone}, attempts, "no answer from"},
		{pvesim.Fault{Op: pvesim.NextID, Status: 503, Text: "Service Unavailable"}, attempts, "Service Unavailable"},
		{pvesim.Fault{Op: pvesim.Start, Text: "volume 'x' does not exist"}, 4, "volume 'x'"},
		{pvesim.Fault{Op: pvesim.Clone, Status: 400, Text: "Parameter verification failed."}, 1, "verification"},
		{pvesim.Fault{Op: pvesim.Clone, Status: 401, Text: "no ticket"}, 1, "has not expired"},
		{pvesim.Fault{Op: pvesim.Clone, Status: 403, Text: "Permission check failed (/vms/9000, VM.Clone)"}, 1, "grant that privilege"},
		{pvesim.Fault{Op: pvesim.Clone, Status: 501, Text: "not implemented"}, 1, "not implemented"},
		{pvesim.Fault{Op: pvesim.Clone, Text: "Linked clone feature is not supported for 'x'"}, 1, "not supported"},
		{pvesim.Fault{Op: pvesim.Start, Text: "start failed: QEMU exited with code 1"}, 1, "QEMU exited"},
	} {
		t.Run(c.want, func(t *testing.T) {
			t.Parallel()
			sim := pvesim.New(t, pvesim.Options{})
			defer unchanged(t, sim)()
			f := open(t, sim, app("", fromTemplate))
			c.fault.Times = 1000
			sim.Inject(c.fault)
			failed := f.Prepare(t, "app")
			wantError(t, <-begin(t.Context(), f, failed), c.want)
			if got := sim.Calls(c.fault.Op); got != c.calls {
				t.Errorf("%d requests; want %d", got, c.calls)
			}
			sim.Heal()
			must(t, f.Provider.Destroy(t.Context(), failed.Machine))
		})
	}
}

func TestLostRepliesAfterCreation(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	f := open(t, sim, app("", fromTemplate))
	m, ctx := f.Create(t, "app").Machine, t.Context()
	for _, op := range []pvesim.Op{pvesim.SaveSnapshot, pvesim.Rollback, pvesim.DeleteSnapshot, pvesim.Suspend, pvesim.Start, pvesim.Shutdown} {
		sim.Inject(pvesim.Fault{Op: op, Done: true})
	}
	snapshots := f.Provider.(provider.Snapshotter)
	named := func(name string) state.Snapshot { return state.Snapshot{Name: name, ID: name} }
	names := []string{"good", "1", "a", "current", "devbox-1", fmt.Sprintf("a%062d", 1), fmt.Sprintf("a%062d", 2)}
	for _, name := range names {
		must(t, snapshots.SaveSnapshot(ctx, m, named(name)))
	}
	must(t, f.Provider.(provider.Suspender).Suspend(ctx, m))
	wantError(t, snapshots.SaveSnapshot(ctx, m, named("asleep")), "devbox resume app")
	wantError(t, snapshots.RestoreSnapshot(ctx, m, named("gone")), "has no snapshot gone")
	wantState(t, f, m, provider.Suspended)
	must(t, f.Provider.Stop(ctx, m, false))
	wantState(t, f, m, provider.Stopped)
	must(t, snapshots.RestoreSnapshot(ctx, m, state.Snapshot{Name: "1", ID: "1", Running: true}))
	must(t, snapshots.DeleteSnapshot(ctx, m, named("a")))
	if vm := vmOf(t, sim, m); !vm.Running || len(vm.Snapshots) != len(names)-1 || !slices.Contains(vm.Snapshots, "good") {
		t.Errorf("running: %v, snapshots: %q", vm.Running, vm.Snapshots)
	}
	if unused := sim.Heal(); len(unused) > 0 {
		t.Errorf("these faults never struck: %+v", unused)
	}
}

func TestStopLastsAsLongAsItsContext(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{NoShutdown: true})
	f := open(t, sim, app("", fromTemplate))
	m := f.Create(t, "app").Machine
	ctx, giveUp := context.WithCancel(t.Context())
	outcome := make(chan error, 1)
	go func() { outcome <- f.Provider.Stop(ctx, m, false) }()
	eventually(t, func() bool { return sim.Calls(pvesim.Shutdown) > attempts })
	giveUp()
	wantError(t, <-outcome, "canceled")
	must(t, f.Provider.Stop(t.Context(), m, true))
	wantState(t, f, m, provider.Stopped)
}
