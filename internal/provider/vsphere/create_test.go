package vsphere

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/types"
	"golang.org/x/sync/errgroup"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/provider/vsphere/vspheretest"
	"devbox/internal/state"
)

func TestCheckRefusesBeforeCloning(t *testing.T) {
	s := start(t)
	const lost = "network \"lost\" {\nmode = \"bridge\"\nbridge = \"DVS0\"\n}\n"
	for _, c := range []struct{ machine, vsphere, want string }{
		{"", `template = "debian-12"`, `did you mean "debian-13"`},
		{"", `template = "debian-*"`, `no template "debian-*"`},
		{"", lines(fromTemplate, `cluster = "c9"`), "can see: DC0_C0"},
		{"", lines(fromTemplate, `resource_pool = "labs"`), `no resource_pool "labs"`},
		{"", lines(fromTemplate, `datastore = "ssd"`), `no datastore "ssd"`},
		{"", lines(fromTemplate, `folder = "dev/me"`), `no folder "dev/me"`},
		{`nic "lost" {}`, fromTemplate, `network "lost": there is no port group "DVS0"`},
		{`disk_size = 5`, fromTemplate, "smaller than template debian-13 (10GiB)"},
		{`disk_size = 20`, lines(fromTemplate, `full_clone = false`), "linked clone keeps the disk size"},
		{"", lines(`template = "`+vspheretest.PlainVM+`"`, `full_clone = false`), "no snapshot"},
		{`firmware = "uefi"`, fromTemplate, "boots with bios"},
		{"", lines(fromTemplate, `customize = "linux"`), "gets no login"},
	} {
		t.Run(c.want, func(t *testing.T) {
			f := open(t, s, lost+app(c.machine, c.vsphere))
			wantError(t, f.Check(t.Context(), f.Prepare(t, "app")), c.want, "Hint:")
		})
	}
	for _, call := range s.Calls() {
		if strings.HasSuffix(call.Method, "_Task") {
			t.Errorf("Check called %s", call.Method)
		}
	}
}

func TestPlacementAndSize(t *testing.T) {
	s := start(t)
	ctx := t.Context()
	top, err := s.Finder.Folder(ctx, "vm")
	must(t, err)
	var folder *object.Folder
	for _, team := range []string{"ops", "dev"} {
		parent, err := top.CreateFolder(ctx, team)
		must(t, err)
		folder, err = parent.CreateFolder(ctx, "labs [1]")
		must(t, err)
	}
	root, err := s.Finder.ResourcePool(ctx, vspheretest.Cluster+"/Resources")
	must(t, err)
	pool, err := root.Create(ctx, "labs", types.DefaultResourceConfigSpec())
	must(t, err)

	f := open(t, s, app("", lines(fromTemplate, `folder = "labs [1]"`)))
	wantError(t, f.Check(ctx, f.Prepare(t, "app")), "more than one folder", "/DC0/vm/dev/labs [1], /DC0/vm/ops/labs [1]")

	open(t, s, app(lines(`cpus = 3`, `memory = "2GiB"`, `disk_size = 30`, `disk "data" { size = 5 }`), lines(fromTemplate,
		`folder = "dev/labs [1]"`, `cluster = "DC0_C0"`, `resource_pool = "labs"`, `datastore = "LocalDS_0"`, `disk_type = "eager"`))).Create(t, "app")
	vm := examine(t, s, appVM)
	if *vm.Parent != folder.Reference() || *vm.ResourcePool != pool.Reference() {
		t.Errorf("the VM is in %v and %v", vm.Parent, vm.ResourcePool)
	}
	if h := vm.Config.Hardware; h.NumCPU != 3 || h.MemoryMB != 2048 {
		t.Errorf("the VM has %d CPUs and %d MiB", h.NumCPU, h.MemoryMB)
	}
	wantDisks(t, s, 30, 5)
	location := last[types.CloneVM_Task](t, s).Spec.Location
	if len(location.Disk) != 1 || location.Disk[0].Datastore != *location.Datastore || location.DiskMoveType != "" {
		t.Fatalf("location = %+v", location)
	}
	if backing := location.Disk[0].DiskBackingInfo.(*types.VirtualDiskFlatVer2BackingInfo); *backing.ThinProvisioned || !*backing.EagerlyScrub {
		t.Errorf("backing = %+v; want it eager", backing)
	}
}

// wantDisks compares the sizes in GiB, by unit.
func wantDisks(t *testing.T, s *vspheretest.Server, want ...int64) {
	t.Helper()
	disks := disksOf(examine(t, s, appVM).Config.Hardware.Device)
	got := make([]int64, len(disks))
	for _, disk := range disks {
		got[*disk.UnitNumber] = capacity(disk) / devfile.GiB
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("disks of %v GiB; want %v", got, want)
	}
}

func TestUpdate(t *testing.T) {
	s := start(t)
	f := open(t, s, app(`disk "data" { size = 2 }`, fromTemplate))
	c := f.Create(t, "app")
	v := f.Provider.(*vcenter)
	must(t, v.Stop(t.Context(), c.Machine, true))
	update := func(root int64, disks ...state.Disk) error {
		_, err := v.Update(t.Context(), c.Machine, state.Spec{CPUs: 4, DiskSize: root * devfile.GiB, Disks: disks}, c.Blueprint.Options)
		return err
	}
	for range 2 {
		must(t, update(12, state.Disk{Name: "logs", Size: devfile.GiB}, state.Disk{Name: "data", Size: 3 * devfile.GiB}))
		wantDisks(t, s, 12, 3, 1)
	}
	if h := examine(t, s, appVM).Config.Hardware; h.NumCPU != 4 || h.MemoryMB != examine(t, s, vspheretest.Template).Config.Hardware.MemoryMB {
		t.Errorf("the VM has %d CPUs and %d MiB", h.NumCPU, h.MemoryMB)
	}
	must(t, update(11, state.Disk{Name: "data", Size: devfile.GiB}))
	wantDisks(t, s, 12, 3, 1)
	must(t, v.SaveSnapshot(t.Context(), c.Machine, state.Snapshot{ID: "a"}))
	wantError(t, update(13), "with snapshots")
}

func TestNetworks(t *testing.T) {
	s := start(t)
	var blocks, nics string
	for i, bridge := range []string{vspheretest.StandardNetwork, vspheretest.DistributedNetwork, vspheretest.NSXNetwork, vspheretest.OpaqueNetwork} {
		blocks += fmt.Sprintf("network \"n%d\" {\nmode = \"bridge\"\nbridge = %q\n}\n", i, bridge)
		nics += fmt.Sprintf("nic \"n%d\" {}\n", i)
	}
	f := open(t, s, blocks+app(nics, fromTemplate))
	c := f.Create(t, "app")
	var got []string
	for _, change := range vspheretest.Requests[types.ReconfigVM_Task](s)[0].Spec.DeviceChange {
		switch backing := change.GetVirtualDeviceConfigSpec().Device.GetVirtualDevice().Backing.(type) {
		case *types.VirtualEthernetCardNetworkBackingInfo:
			got = append(got, backing.DeviceName)
		case *types.VirtualEthernetCardDistributedVirtualPortBackingInfo:
			name, err := object.NewCommon(s.Client, reference{Type: "DistributedVirtualPortgroup", Value: backing.Port.PortgroupKey}).ObjectName(t.Context())
			must(t, err)
			got = append(got, name)
		case *types.VirtualEthernetCardOpaqueNetworkBackingInfo:
			got = append(got, backing.OpaqueNetworkType)
		}
	}
	if want := []string{"VM Network", "DC0_DVPG0", "DC0_NSXPG0", "nsx.LogicalSwitch"}; !reflect.DeepEqual(got, want) {
		t.Errorf("cards on %q; want %q", got, want)
	}
	must(t, f.Dial(t.Context(), c))
	if got := fmt.Sprint(c.Machine.Access.Leased); got != "map[n0:192.0.2.10 n1:192.0.2.11 n2:192.0.2.12 n3:192.0.2.13]" {
		t.Errorf("leases = %s", got)
	}
}

func TestWithoutNICTheTemplatesFirstStays(t *testing.T) {
	s := start(t)
	card, err := object.EthernetCardTypes().CreateEthernetCard("e1000", &types.VirtualEthernetCardNetworkBackingInfo{
		VirtualDeviceDeviceBackingInfo: types.VirtualDeviceDeviceBackingInfo{DeviceName: vspheretest.StandardNetwork},
	})
	must(t, err)
	must(t, s.VM(vspheretest.PlainVM).AddDevice(t.Context(), card))
	first := ethernet(cardsOf(examine(t, s, vspheretest.PlainVM).Config.Hardware.Device)[0])
	open(t, s, app("", `template = "`+vspheretest.PlainVM+`"`)).Create(t, "app")
	cards := cardsOf(examine(t, s, appVM).Config.Hardware.Device)
	if len(cards) != 1 || !reflect.DeepEqual(ethernet(cards[0]).Backing, first.Backing) || ethernet(cards[0]).MacAddress == first.MacAddress {
		t.Errorf("%d cards, the first %+v; want the template's network and a new MAC", len(cards), cards[0])
	}
	wantText(t, s.GuestInfo(appVM, "metadata"), "dhcp4: true")
}

// The simulator links nothing, so this looks at the requests.
func TestLinkedClones(t *testing.T) {
	s := start(t)
	snapshot := s.Finish(s.VM(vspheretest.PlainVM).CreateSnapshot(t.Context(), "base", "", false, false)).Result.(reference)
	open(t, s, app("", lines(`template = "`+vspheretest.PlainVM+`"`, `full_clone = false`))).Create(t, "app")
	if spec := last[types.CloneVM_Task](t, s).Spec; spec.Snapshot == nil || *spec.Snapshot != snapshot || spec.Location.DiskMoveType != "createNewChildDiskBacking" {
		t.Errorf("clone of a snapshot: %+v", spec)
	}
	open(t, s, app("", lines(fromTemplate, `full_clone = false`))).Create(t, "app")
	if spec := last[types.CloneVM_Task](t, s).Spec; spec.Snapshot != nil || spec.Location.DiskMoveType != "moveAllDiskBackingsAndAllowSharing" {
		t.Errorf("clone of a template: %+v", spec)
	}
}

func TestFailedCreateLeavesNothing(t *testing.T) {
	s := start(t)
	f := open(t, s, app(ownLogin, lines(fromTemplate, `customize = "linux"`)))
	for _, method := range []string{"CloneVM_Task", "ReconfigVM_Task", "CustomizeVM_Task", "PowerOnVM_Task"} {
		c := f.Prepare(t, "app")
		s.Intercept(method, vspheretest.Refuse("Permission was denied.", &types.NoPermission{PrivilegeId: "Some.Privilege"}))
		wantError(t, f.TryCreate(t.Context(), c), "Permission was denied.", "needs Some.Privilege")
		must(t, f.Provider.Destroy(t.Context(), f.Bare("app", c.Machine.Stamp)))
		wantVMs(t, s, appVM, 0)
	}
}

func TestFailedTask(t *testing.T) {
	s := start(t)
	f := open(t, s, app("", fromTemplate))
	c := f.Prepare(t, "app")
	s.Finish(s.VM(vspheretest.PlainVM).Rename(t.Context(), vmName(c.Machine)))
	wantError(t, f.TryCreate(t.Context(), c), "cloning debian-13", "DuplicateName")
	wantState(t, f, c.Machine, provider.NotCreated)
	must(t, f.Provider.Destroy(t.Context(), c.Machine))
	wantVMs(t, s, appVM, 1)
}

func TestDestroyOutwaitsAnInterruptedClone(t *testing.T) {
	for _, answered := range []bool{true, false} {
		t.Run(fmt.Sprint("answered=", answered), func(t *testing.T) {
			s := start(t)
			f := open(t, s, app("", fromTemplate))
			c := f.Prepare(t, "app")
			release := s.HoldClone()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if answered {
				s.Intercept("CloneVM_Task", func(w http.ResponseWriter, serve func() []byte) {
					s.Intercept("RetrievePropertiesEx", func(http.ResponseWriter, func() []byte) { cancel() })
					_, _ = w.Write(serve())
				})
			} else {
				s.Intercept("CloneVM_Task", vspheretest.LoseAnswer)
			}
			if err := f.TryCreate(ctx, c); err == nil || errors.Is(err, context.Canceled) != answered {
				t.Fatalf("Create = %v", err)
			}

			// The next command has only what was saved.
			record, err := f.Project.Machine("app")
			must(t, err)
			*c.Record = *record
			wantState(t, f, c.Machine, provider.Stopped)
			wantVMs(t, s, appVM, 0)
			pass := func(w http.ResponseWriter, serve func() []byte) { _, _ = w.Write(serve()) }
			s.Intercept("RetrievePropertiesEx", pass, pass, pass, pass, func(w http.ResponseWriter, serve func() []byte) {
				release()
				pass(w, serve)
			})
			must(t, f.Connect(t, f.Env).Destroy(t.Context(), c.Machine))
			if clones, removals := len(vspheretest.Requests[types.CloneVM_Task](s)), len(vspheretest.Requests[types.Destroy_Task](s)); clones != 1 || removals != 1 {
				t.Errorf("%d clones and %d removals; want one of each", clones, removals)
			}
			wantVMs(t, s, appVM, 0)
			wantState(t, f, c.Machine, provider.NotCreated)
		})
	}
}

func TestOtherPeoplesVMsAreLeftAlone(t *testing.T) {
	s := start(t)
	ctx := t.Context()
	f := open(t, s, app("", fromTemplate))
	c := f.Create(t, "app")
	ours := s.VM(appVM)
	folder, err := s.Finder.Folder(ctx, "vm")
	must(t, err)
	s.Finish(ours.Rename(ctx, "renamed"))
	s.Finish(ours.Clone(ctx, folder, vmName(c.Machine), types.VirtualMachineCloneSpec{
		Config: &types.VirtualMachineConfigSpec{ExtraConfig: examine(t, s, "renamed").Config.ExtraConfig},
	}))
	if owned, err := f.Provider.List(ctx); err != nil || len(owned) != 1 {
		t.Errorf("List = %v, %v; want the machine without its copy", owned, err)
	}
	must(t, f.Provider.Destroy(ctx, c.Machine))
	must(t, f.Provider.Destroy(ctx, c.Machine))
	wantVMs(t, s, "renamed", 0)
	wantVMs(t, s, appVM, 1)

	c = f.Create(t, "app")
	must(t, f.Provider.Stop(ctx, c.Machine, true))
	must(t, s.VM(vmName(c.Machine)).MarkAsTemplate(ctx))
	must(t, f.Provider.Destroy(ctx, c.Machine))
	wantVMs(t, s, vmName(c.Machine), 1)
}

func TestNewerLabelIsRefused(t *testing.T) {
	s := start(t)
	f := open(t, s, app("", fromTemplate))
	c := f.Create(t, "app")
	relabel := func(option types.BaseOptionValue) {
		s.Finish(s.VM(appVM).Reconfigure(t.Context(), types.VirtualMachineConfigSpec{ExtraConfig: []types.BaseOptionValue{option}}))
	}
	relabel(&types.OptionValue{Key: labelKey, Value: `{"format":2}`})
	if err := f.Provider.Destroy(t.Context(), c.Machine); !errors.Is(err, state.ErrNewer) {
		t.Errorf("Destroy = %v", err)
	}
	wantVMs(t, s, appVM, 1)
	relabel(label{Stamp: c.Machine.Stamp}.option())
}

func TestInstanceUUIDNeverChanges(t *testing.T) {
	if got := instanceUUID(state.Stamp{Installation: "0123456789", Project: "aaaaaaaaaa", Machine: "bbbbbbbbbb"}); got != "7bef1885-f988-8067-98d6-378ceb02ce4b" {
		t.Errorf("UUID = %s; existing machines would be lost", got)
	}
}

func TestTwentyMachinesFromTwoPeopleUnderFaults(t *testing.T) {
	s := start(t)
	before := s.Files()
	busy := vspheretest.Refuse("Another task is in progress.", &types.TaskInProgress{})
	raced := vspheretest.Refuse("The object was changed meanwhile.", &types.ConcurrentAccess{})
	for _, method := range []string{"CloneVM_Task", "ReconfigVM_Task", "PowerOnVM_Task", "PowerOffVM_Task", "Destroy_Task"} {
		s.Intercept(method, slices.Repeat([]vspheretest.Interceptor{busy, raced}, 5)...)
	}
	s.Intercept("CloneVM_Task", vspheretest.LoseAnswer)
	s.Intercept("ReconfigVM_Task", vspheretest.LoseAnswer)
	var creating, destroying errgroup.Group
	var failures atomic.Int32
	var destroy []func() error
	for range 2 {
		f := open(t, s, app(lines("count = 10", `disk "data" { size = 1 }`), fromTemplate))
		for _, m := range f.File.Machines {
			c := f.Prepare(t, m.Name)
			remove := func() error { return f.Provider.Destroy(t.Context(), c.Machine) }
			destroy = append(destroy, remove)
			creating.Go(func() error {
				if f.TryCreate(t.Context(), c) == nil {
					return nil
				}
				failures.Add(1)
				return remove() // as the workflow does
			})
		}
	}
	if must(t, creating.Wait()); failures.Load() != 2 {
		t.Errorf("%d machines failed; want the two whose answers were lost", failures.Load())
	}
	wantVMs(t, s, appVM, 18)
	for _, remove := range destroy {
		destroying.Go(remove)
	}
	must(t, destroying.Wait())
	wantVMs(t, s, appVM, 0)
	if after := s.Files(); !slices.Equal(after, before) {
		t.Errorf("the datastore has %q; want %q", after, before)
	}
}
