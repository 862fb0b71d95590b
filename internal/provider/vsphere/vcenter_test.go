package vsphere

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vmware/govmomi/vim25/types"

	"devbox/internal/provider"
	"devbox/internal/provider/providertest"
	"devbox/internal/provider/vsphere/vspheretest"
)

// These tests meet what real vCenters have: other clusters, storage, guests and permissions.

func TestSeedHasTheMACsOfTheRunningVM(t *testing.T) {
	s := start(t)
	open(t, s, app(lines(staticNIC, `nic "dhcp" {}`), fromTemplate)).Create(t, "app")
	for _, card := range cardsOf(examine(t, s, appVM).Config.Hardware.Device) {
		wantText(t, s.GuestInfo(appVM, "metadata"), ethernet(card).MacAddress)
	}
}

func TestWindowsTemplateNeedsAChoice(t *testing.T) {
	s := start(t)
	s.Finish(s.VM(vspheretest.PlainVM).Reconfigure(t.Context(), types.VirtualMachineConfigSpec{GuestId: "windows2019srv_64Guest"}))
	const template = `template = "` + vspheretest.PlainVM + `"`
	f := open(t, s, app("", template))
	wantError(t, f.Check(t.Context(), f.Prepare(t, "app")), "is a Windows guest", `customize = "windows"`)
	f = open(t, s, app(`ssh { enabled = false }`, lines(template, `customize = "cloud-init"`))) // for Cloudbase-Init
	must(t, f.Check(t.Context(), f.Prepare(t, "app")))
}

func TestOVAWithNoNICOnAClusterWithoutDRS(t *testing.T) {
	s := start(t)
	cluster, err := s.Finder.ClusterComputeResource(t.Context(), vspheretest.Cluster)
	must(t, err)
	s.Finish(cluster.Reconfigure(t.Context(), &types.ClusterConfigSpecEx{DrsConfig: &types.ClusterDrsConfigInfo{Enabled: new(false)}}, true))
	providertest.Open(t, providertest.Subject{
		Kind: Kind, Devfile: s.ProviderBlock() + app(`box = "./box.ova"`, ""), Image: ovaOf(t, "box.ovf", "disk.vmdk"),
	}).Create(t, "app")
	network, err := s.Finder.Network(t.Context(), vspheretest.StandardNetwork)
	must(t, err)
	mapping := last[types.CreateImportSpec](t, s).Cisp.GetOvfCreateImportSpecParams().NetworkMapping
	if len(mapping) != 1 || mapping[0].Name != "outside" || mapping[0].Network != network.Reference() {
		t.Errorf("mapping = %+v", mapping)
	}
}

func TestOwnName(t *testing.T) {
	s := start(t)
	f := open(t, s, app("", lines(fromTemplate, `name = "Web 1"`)))
	f.Create(t, "app")
	wantVMs(t, s, "Web 1", 1)
	must(t, f.Check(t.Context(), f.Prepare(t, "app"))) // as before a rebuild
	for _, name := range []string{"Web 1", vspheretest.PlainVM} {
		other := open(t, s, app("", lines(fromTemplate, `name = "`+name+`"`)))
		wantError(t, other.Check(t.Context(), other.Prepare(t, "app")), "already has a VM named")
	}
}

func TestDatastoreCluster(t *testing.T) {
	s, ctx := start(t), t.Context()
	folder, err := s.Finder.Folder(ctx, "datastore")
	must(t, err)
	pod, err := folder.CreateStoragePod(ctx, "gold")
	must(t, err)
	f := open(t, s, app("", lines(fromTemplate, `datastore_cluster = "gold"`, `disk_type = "thin"`)))
	wantError(t, f.Check(ctx, f.Prepare(t, "app")), "can use no datastore")
	typo := open(t, s, app("", lines(fromTemplate, `datastore_cluster = "golf"`)))
	wantError(t, typo.Check(ctx, typo.Prepare(t, "app")), `did you mean "gold"`)

	members := []reference{s.AddDatastore("gold-1"), s.AddDatastore("gold-2")}
	s.Finish(pod.MoveInto(ctx, members))
	recommend := func(ref reference) vspheretest.Interceptor {
		return func(w http.ResponseWriter, _ func() []byte) {
			_, _ = fmt.Fprintf(w, `<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">`+
				`<Body><RecommendDatastoresResponse xmlns="urn:vim25"><returnval><recommendations><action xsi:type="StoragePlacementAction">`+
				`<destination type="Datastore">%s</destination></action></recommendations></returnval></RecommendDatastoresResponse></Body></Envelope>`, ref.Value)
		}
	}
	s.Intercept("RecommendDatastores", recommend(members[0]), recommend(members[1]), vspheretest.Refuse("It is off.", &types.InvalidArgument{}))
	// The last request goes to the simulator, which checks it and recommends nothing.
	for _, want := range [][]reference{members[:1], members[1:], members, members} {
		f.Create(t, "app")
		location := last[types.CloneVM_Task](t, s).Spec.Location
		if !slices.Contains(want, *location.Datastore) || location.Disk[0].Datastore != *location.Datastore {
			t.Errorf("the clone went to %v; want one of %v", location.Datastore, want)
		}
	}
}

func TestAddressMustBeRoutable(t *testing.T) {
	s := start(t)
	f := open(t, s, app(`nic "dhcp" {}`, fromTemplate))
	f.Config.(*config).routeGrace = time.Hour
	c := f.Create(t, "app")
	wantHost := func(want string) {
		t.Helper()
		if must(t, f.Dial(t.Context(), c)); c.Machine.Access.Host != want {
			t.Errorf("host = %q; want %s", c.Machine.Access.Host, want)
		}
	}
	const stale = "192.168.122.5"
	s.Report(stale)
	wantNoAddress(t, f, c, "it reports: "+stale, "an address with a default route")
	s.Report(stale, "192.0.2.77")
	wantHost("192.0.2.77")
	s.Route("")
	wantHost("192.0.2.77") // it has worked before
	s.Report("172.20.0.4")
	f.Config.(*config).routeGrace = 0
	wantHost("172.20.0.4") // on a network with no gateway

	f = open(t, s, app(`nic "lan" {}`, fromTemplate))
	c = f.Create(t, "app")
	wantNoAddress(t, f, c, "it reports: 172.20.0.4", `an address in 10.0.0.0/22 on network "lan"`)
	s.Report("172.20.0.4", "10.0.1.9")
	wantHost("10.0.1.9")
}

func TestNotWaiting(t *testing.T) {
	s := start(t)
	s.Report()
	for nic, want := range map[string]string{staticNIC: "10.0.0.10", `nic "dhcp" {}`: ""} {
		f := open(t, s, app(lines(nic, "ssh { enabled = false }"), lines(fromTemplate, `customize = "windows"`, "wait_for_guest_net_timeout = 0")))
		c := f.Create(t, "app")
		if must(t, f.Dial(t.Context(), c)); c.Machine.Access.Host != want || len(vspheretest.Requests[types.QueryEvents](s)) > 0 {
			t.Errorf("host = %q; want %q, and no look at the customization", c.Machine.Access.Host, want)
		}
	}
}

func TestDoctorChecksEachPrivilegeOnItsObject(t *testing.T) {
	s := start(t)
	f := open(t, s, app(lines(`nic "dhcp" {}`, "cpus = 2"), fromTemplate)+"machine \"lost\" {\nvsphere { template = \"gone\" }\n}\n")
	diagnose := func() string { return fmt.Sprint(f.Config.(provider.Doctor).Diagnose(t.Context(), f.Env)) }
	if got := diagnose(); strings.Contains(got, "lacks") || strings.Contains(got, "failure") {
		t.Errorf("a user with every privilege gets %s", got)
	}
	s.Deny("vm", "VirtualMachine.Config.Memory")
	wantText(t, diagnose(), "warning on /DC0/vm, the user lacks VirtualMachine.Config.Memory (for memory)", `machine lost warning there is no template "gone"`)
	s.Deny("vm", "VirtualMachine.Config.CPUCount")
	s.Deny(vspheretest.Template, "VirtualMachine.Provisioning.DeployTemplate")
	s.Deny("Resources", "Resource.AssignVMToPool")
	s.Deny(vspheretest.Datastore, "Datastore.AllocateSpace")
	s.Deny(vspheretest.StandardNetwork, "Network.Assign")
	wantText(t, diagnose(),
		"failure on /DC0/vm, the user lacks VirtualMachine.Config.CPUCount, ",
		"failure on /DC0/vm/debian-13, the user lacks VirtualMachine.Provisioning.DeployTemplate",
		"failure on /DC0/host/DC0_C0/Resources, the user lacks Resource.AssignVMToPool",
		"failure on /DC0/datastore/LocalDS_0, the user lacks Datastore.AllocateSpace",
		"failure on /DC0/network/VM Network, the user lacks Network.Assign")
	wantVMs(t, s, appVM, 0)
}
