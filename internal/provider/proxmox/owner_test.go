package proxmox_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"devbox/internal/provider"
	"devbox/internal/provider/proxmox/pvesim"
	"devbox/internal/state"
)

func TestCopiesAndReusedIDsAreNotOurs(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	f := open(t, sim, app("", fromTemplate))
	m := f.Create(t, "app").Machine
	vm := vmOf(t, sim, m)
	must(t, f.Provider.Destroy(t.Context(), m))
	alike := pvesim.Config{"name": vm.Config["name"], "tags": vm.Config["tags"]}
	sim.Add(pvesim.VM{ID: vm.ID, Node: "pve1", Running: true, Config: alike})
	alike["description"] = vm.Config["description"]
	sim.Add(pvesim.VM{ID: 300, Node: "pve1", Running: true, Config: alike})
	defer unchanged(t, sim)()

	wantState(t, f, m, provider.NotCreated)
	wantError(t, f.Provider.Stop(t.Context(), m, true), "bears this machine's stamp")
	must(t, f.Provider.Destroy(t.Context(), m))
	if owned, err := f.Provider.List(t.Context()); len(owned) > 0 || err != nil {
		t.Errorf("List = %v, %v", owned, err)
	}
}

func TestWhatAdministratorsDo(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	f := open(t, sim, app("", fromTemplate))
	m := f.Create(t, "app").Machine
	id := vmOf(t, sim, m).ID
	inspect := func() error {
		got, err := f.Provider.Inspect(t.Context(), m)
		if got != provider.Unknown {
			t.Errorf("Inspect = %q", got)
		}
		return err
	}

	sim.Migrate(id, "pve1")
	sim.Edit(id, func(c pvesim.Config) { c["name"], c["description"] = "renamed", c["description"]+"\nask Ops" })
	wantState(t, f, f.Bare("app", m.Stamp), provider.Running)

	sim.SetOnline("pve1", false)
	wantError(t, inspect(), "No route to host")
	sim.SetOnline("pve1", true)

	sim.Hide(id, true)
	wantError(t, inspect(), "may not see it")
	sim.Hide(id, false)

	reformat := func(from, to string) {
		sim.Edit(id, func(c pvesim.Config) { c["description"] = strings.Replace(c["description"], from, to, 1) })
	}
	reformat("stamp 1", "stamp 2")
	if err := inspect(); !errors.Is(err, state.ErrNewer) {
		t.Errorf("a newer stamp gave %v", err)
	}
	reformat("stamp 2", "stamp 1")

	sim.Edit(id, func(c pvesim.Config) { c["lock"] = "backup" })
	wantError(t, f.Provider.Stop(t.Context(), m, true), "VM is locked (backup)", "qm unlock")

	sim.Edit(id, func(c pvesim.Config) { c["lock"], c["protection"] = "", "1" })
	check := unchanged(t, sim)
	wantError(t, f.Provider.Destroy(t.Context(), m), "is protected")
	check()
	sim.Edit(id, func(c pvesim.Config) { delete(c, "protection") })
}

func TestOptionalPrivileges(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	f := open(t, sim, app("", fromTemplate))
	sim.Inject(
		pvesim.Fault{Op: pvesim.Configure, Skip: 1, Status: 403, Text: "Permission check failed (tags)"},
		pvesim.Fault{Op: pvesim.DeleteFile, Status: 403, Text: "Permission check failed (/storage/local, Datastore.Allocate)"})
	m := f.Create(t, "app").Machine
	wantConfig(t, vmOf(t, sim, m), pvesim.Config{"tags": "debian"})
	must(t, f.Provider.Destroy(t.Context(), f.Bare("app", m.Stamp)))
	if len(sim.VMs()) != 1 || !slices.Contains(sim.Volumes(), "local:iso/devbox-"+m.Stamp.String()+".iso") {
		t.Errorf("%d VMs and %q are left; want only the template and the seed", len(sim.VMs()), sim.Volumes())
	}
}
