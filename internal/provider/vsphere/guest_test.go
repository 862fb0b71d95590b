package vsphere

import (
	"context"
	"errors"
	"net/http"
	"os"
	"reflect"
	"testing"

	"github.com/vmware/govmomi/event"
	"github.com/vmware/govmomi/vim25/types"

	"devbox/internal/provider"
	"devbox/internal/provider/providertest"
	"devbox/internal/provider/vsphere/vspheretest"
	"devbox/internal/state"
)

func wantNoAddress(t *testing.T, f *providertest.Fixture, c *providertest.Case, want ...string) {
	t.Helper()
	wantError(t, f.DialUntil(t, c, want[0]), append(want, "within ")...)
}

func TestCloudInitSeed(t *testing.T) {
	s := start(t)
	f := open(t, s, app(lines(staticNIC, `nic "dhcp" {}`, `hostname = "app.shop.test"`, `cloud_init = { packages = ["git"] }`), fromTemplate))
	c := f.Create(t, "app")
	cards := cardsOf(examine(t, s, appVM).Config.Hardware.Device)
	wantText(t, s.GuestInfo(appVM, "userdata"), "#cloud-config", c.Blueprint.Seed.AuthorizedKey, c.Blueprint.Seed.HostKey.Public, "git")
	wantText(t, s.GuestInfo(appVM, "metadata"), "instance-id: "+c.Machine.Stamp.String(), "local-hostname: app.shop.test",
		ethernet(cards[0]).MacAddress, ethernet(cards[1]).MacAddress, "10.0.0.10/22", "via: 10.0.0.1", "- 10.0.0.3", "- shop.test")
	must(t, f.Dial(t.Context(), c))
	if m := c.Machine; m.Access.Host != "10.0.0.10" || m.Access.Port != 22 || len(m.Access.Leased) != 1 || m.Access.Leased["dhcp"].String() != "192.0.2.11" {
		t.Errorf("login %+v, leases %v", m.Access, m.Access.Leased)
	}
}

func TestNoCustomization(t *testing.T) {
	s := start(t)
	f := open(t, s, app(ownLogin, lines(fromTemplate, `customize = "none"`)))
	c := f.Create(t, "app")
	must(t, f.Dial(t.Context(), c))
	if s.GuestInfo(appVM, "userdata") != "" || len(vspheretest.Requests[types.CustomizeVM_Task](s)) > 0 || !c.Blueprint.Options.(*options).OwnLogin() {
		t.Error("the guest was customized")
	}
}

func TestLinuxCustomization(t *testing.T) {
	s := start(t)
	f := open(t, s, app(lines(staticNIC, `nic "dhcp" {}`, ownLogin), lines(fromTemplate, `customize = "linux"`)))
	c := f.Create(t, "app")
	spec := last[types.CustomizeVM_Task](t, s).Spec
	dns := []string{"10.0.0.2", "10.0.0.3"}
	for _, pair := range [][2]any{
		{spec.Identity, &types.CustomizationLinuxPrep{HostName: &types.CustomizationFixedName{Name: "app"}, Domain: "shop.test", HwClockUTC: new(true)}},
		{spec.GlobalIPSettings, types.CustomizationGlobalIPSettings{DnsServerList: dns, DnsSuffixList: []string{"shop.test"}}},
		{spec.NicSettingMap[0].Adapter, types.CustomizationIPSettings{
			Ip: &types.CustomizationFixedIp{IpAddress: "10.0.0.10"}, SubnetMask: "255.255.252.0", Gateway: []string{"10.0.0.1"}, DnsServerList: dns, DnsDomain: "shop.test",
		}},
		{spec.NicSettingMap[1].Adapter, types.CustomizationIPSettings{Ip: &types.CustomizationDhcpIpGenerator{}}},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			t.Errorf("got  %+v\nwant %+v", pair[0], pair[1])
		}
	}
	for range 2 {
		must(t, f.Dial(t.Context(), c))
	}
	if queries := len(vspheretest.Requests[types.QueryEvents](s)); c.Machine.Access.Host != "10.0.0.10" || queries != 1 {
		t.Errorf("host %q after %d looks at the events; want one", c.Machine.Access.Host, queries)
	}
}

func TestWindowsCustomization(t *testing.T) {
	s := start(t)
	f := open(t, s, app(lines(staticNIC, `ssh { enabled = false }`, `hostname = "win1.shop.test"`), lines(fromTemplate, `customize = "windows"`,
		"windows {", `admin_password = "Adm1n <word>"`, `product_key = "AAAAA-BBBBB"`, `workgroup = "LAB"`, "time_zone = 110", "}")))
	c := f.Create(t, "app")
	want := &types.CustomizationSysprep{
		GuiUnattended:  types.CustomizationGuiUnattended{TimeZone: 110, Password: &types.CustomizationPassword{Value: "Adm1n <word>", PlainText: true}},
		UserData:       types.CustomizationUserData{FullName: "devbox", OrgName: "devbox", ComputerName: &types.CustomizationFixedName{Name: "win1"}, ProductId: "AAAAA-BBBBB"},
		Identification: types.CustomizationIdentification{JoinWorkgroup: "LAB"},
	}
	if got := last[types.CustomizeVM_Task](t, s).Spec.Identity; !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	must(t, f.Dial(t.Context(), c))
	if c.Machine.Access.Host != "10.0.0.10" {
		t.Errorf("host = %q", c.Machine.Access.Host)
	}
}

func TestWindowsNeverGetsABlankPassword(t *testing.T) {
	s := start(t)
	c := open(t, s, app(`ssh { enabled = false }`+"\n"+`hostname = "win1"`, lines(fromTemplate, `customize = "windows"`))).Create(t, "app")
	given := last[types.CustomizeVM_Task](t, s).Spec.Identity.(*types.CustomizationSysprep).GuiUnattended.Password.Value
	if stored, _ := os.ReadFile(c.Machine.Dir + "/admin_password"); len(given) < 20 || string(stored) != given+"\n" {
		t.Errorf("given %q, stored %q", given, stored)
	}
}

func TestWindowsLogsInAsItsAdministrator(t *testing.T) {
	for ssh, want := range map[string]string{"": "Administrator word", "ssh {\nuser = \"me\"\npassword = \"mine\"\n}": "me mine"} {
		f, err := providertest.Load(t, Kind, app(ssh, lines(fromTemplate, `customize = "windows"`, `windows { admin_password = "word" }`)))
		must(t, err)
		if login := f.File.Machines[0].SSH; login.User+" "+login.Password != want {
			t.Errorf("the login is %s %s; want %s", login.User, login.Password, want)
		}
	}
}

func TestCustomizationGoesByItsEvents(t *testing.T) {
	s := start(t)
	f := open(t, s, app(ownLogin, lines(fromTemplate, `customize = "linux"`)))
	// A request that succeeds but stages nothing makes a guest that has an address and says nothing.
	s.Intercept("CustomizeVM_Task", func(w http.ResponseWriter, _ func() []byte) {
		done := s.Finish(s.VM(appVM).Reconfigure(t.Context(), types.VirtualMachineConfigSpec{}))
		_, _ = w.Write([]byte(`<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/"><Body><CustomizeVM_TaskResponse xmlns="urn:vim25">` +
			`<returnval type="Task">` + done.Task.Value + `</returnval></CustomizeVM_TaskResponse></Body></Envelope>`))
	})
	c := f.Create(t, "app")
	about := func(name string) types.CustomizationEvent {
		return types.CustomizationEvent{LogLocation: "/var/log/imc.log", VmEvent: types.VmEvent{Event: types.Event{
			Vm: &types.VmEventArgument{Vm: s.VM(name).Reference()},
		}}}
	}
	events := event.NewManager(s.Client)

	must(t, events.PostEvent(t.Context(), &types.CustomizationSucceeded{CustomizationEvent: about(vspheretest.PlainVM)}))
	wantNoAddress(t, f, c, "customization did not start")
	must(t, events.PostEvent(t.Context(), &types.CustomizationStartedEvent{CustomizationEvent: about(appVM)}))
	wantNoAddress(t, f, c, "customization did not finish")

	must(t, events.PostEvent(t.Context(), &types.CustomizationNetworkSetupFailed{
		CustomizationFailed: types.CustomizationFailed{CustomizationEvent: about(appVM), Reason: "scriptFailed"},
	}))
	before := len(vspheretest.Requests[types.QueryEvents](s))
	wantError(t, f.Dial(t.Context(), c), "customization failed", "setting up network properties", "scriptFailed", "/var/log/imc.log")
	if looks := len(vspheretest.Requests[types.QueryEvents](s)) - before; looks > 2 { // one may be left from the last dial
		t.Errorf("it took %d looks to see the failure", looks)
	}
}

func TestAddresses(t *testing.T) {
	s := start(t)
	f := open(t, s, app(`nic "dhcp" {}`, fromTemplate))
	c := f.Create(t, "app")
	useless := []string{"169.254.3.4", "fe80::1", "127.0.0.1", "0.0.0.0", "224.0.0.1", "2001:db8::1"}
	s.Report(useless...)
	wantNoAddress(t, f, c, "it reports: 169.254.3.4", `did not report an address on network "dhcp"`, "VMware Tools")
	s.Report(append(useless, "192.0.2.77")...)
	must(t, f.Dial(t.Context(), c))
	if m := c.Machine; m.Access.Host != "192.0.2.77" || m.Access.Leased["dhcp"].String() != "192.0.2.77" {
		t.Errorf("login %+v, leases %v", m.Access, m.Access.Leased)
	}

	f = open(t, s, app(staticNIC, fromTemplate))
	c = f.Create(t, "app")
	wantNoAddress(t, f, c, `did not report the address 10.0.0.10 on network "lan"`)
	s.Report("192.0.2.77", "10.0.0.10")
	must(t, f.Dial(t.Context(), c))
	if c.Machine.Access.Host != "10.0.0.10" {
		t.Errorf("host = %q", c.Machine.Access.Host)
	}
	must(t, f.Provider.Stop(t.Context(), c.Machine, true))
	wantError(t, f.Dial(t.Context(), c), "not running")
}

func TestShutdown(t *testing.T) {
	s := start(t)
	f := open(t, s, app("", fromTemplate))
	c := f.Create(t, "app")
	noTools := vspheretest.Refuse("Tools is not running.", &types.ToolsUnavailable{})
	ctx, cancel := context.WithCancel(t.Context())
	s.Intercept("ShutdownGuest", noTools, func(w http.ResponseWriter, serve func() []byte) {
		cancel()
		noTools(w, serve)
	})
	if err := f.Provider.Stop(ctx, c.Machine, false); !errors.Is(err, context.Canceled) {
		t.Errorf("Stop = %v", err)
	}
	wantState(t, f, c.Machine, provider.Running)

	s.Intercept("SuspendVM_Task", vspheretest.Refuse("Another task is in progress.", &types.TaskInProgress{}))
	must(t, f.Provider.(provider.Suspender).Suspend(t.Context(), c.Machine))
	s.Intercept("ShutdownGuest", noTools)
	must(t, f.Provider.Stop(t.Context(), c.Machine, false))
	wantState(t, f, c.Machine, provider.Stopped)
	if len(vspheretest.Requests[types.PowerOffVM_Task](s)) > 0 {
		t.Error("the plug was pulled")
	}
}

func TestSnapshots(t *testing.T) {
	s := start(t)
	f := open(t, s, app("", fromTemplate))
	c := f.Create(t, "app")
	v := f.Provider.(*vcenter)
	s.Finish(s.VM(appVM).CreateSnapshot(t.Context(), "clean", "a person's", false, false))
	clean := state.Snapshot{Name: "clean", ID: "clean", Running: true}
	for range 2 {
		must(t, v.SaveSnapshot(t.Context(), c.Machine, clean))
	}
	_, found, err := v.snapshots(t.Context(), c.Machine, clean)
	if err != nil || len(found) != 1 || !last[types.CreateSnapshot_Task](t, s).Memory {
		t.Fatalf("snapshots = %+v, %v; want one, with memory", found, err)
	}
	must(t, v.RestoreSnapshot(t.Context(), c.Machine, clean))
	if got := last[types.RevertToSnapshot_Task](t, s).This; got != found[0].Snapshot {
		t.Errorf("reverted to %v", got)
	}
	must(t, v.DeleteSnapshot(t.Context(), c.Machine, clean))
	if err := v.RestoreSnapshot(t.Context(), c.Machine, clean); !errors.Is(err, provider.ErrUntouched) {
		t.Errorf("restoring a deleted snapshot = %v", err)
	}
	if left := examine(t, s, appVM).Snapshot.RootSnapshotList; len(left) != 1 || left[0].Name != "clean" || len(left[0].ChildSnapshotList) > 0 {
		t.Errorf("left: %+v; want only the person's", left)
	}
}
