package proxmox_test

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"devbox/internal/provider"
	"devbox/internal/provider/providertest"
	"devbox/internal/provider/proxmox/pvesim"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// These tests meet what real clusters have: other storages, layouts, policies and HA.

const fromBox = `box = "debian/13"`

func TestSeedInstallsTheAgentOnlyForDHCP(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	for nics, want := range map[string]bool{"": true, `nic "lan" {}`: true, `nic "lan" { ip = "192.0.2.10" }`: false} {
		vm := vmOf(t, sim, open(t, sim, app(fromBox+"\n"+nics)).Create(t, "app").Machine)
		if got := strings.Contains(seedText(t, vm.Seed), "qemu-guest-agent"); got != want {
			t.Errorf("with %q, the seed installs the agent: %v", nics, got)
		}
	}
}

func TestBoxGetsTheNodesCPU(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	f := open(t, sim, app(fromBox))
	first := vmOf(t, sim, f.Create(t, "app").Machine)
	wantConfig(t, first, pvesim.Config{"cpu": "host"})
	sim.Edit(importedBox(t, sim).ID, func(c pvesim.Config) { c["cpu"] = "x86-64-v2-AES" }) // as earlier releases made it
	wantConfig(t, vmOf(t, sim, f.Create(t, "app").Machine), pvesim.Config{"cpu": "host"})
}

func importedBox(t *testing.T, sim *pvesim.Server) pvesim.VM {
	t.Helper()
	for id, vm := range sim.VMs() {
		if vm.Config["template"] == "1" && id != pvesim.TemplateID {
			return vm
		}
	}
	t.Fatal("no box was imported")
	return pvesim.VM{}
}

func TestRefusedTagIsNoFailure(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{RestrictTags: true})
	m := open(t, sim, app("", fromTemplate)).Create(t, "app").Machine
	wantConfig(t, vmOf(t, sim, m), pvesim.Config{"tags": "debian"})
}

const resizeTimeout = "command '/usr/bin/qemu-img resize -f qcow2 /mnt/pve/nfs/images/{id}/vm-{id}-disk-0.qcow2 9663676416' failed: got timeout"

func TestSlowResizeIsRepeated(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	sim.Inject(pvesim.Fault{Op: pvesim.Resize, Text: resizeTimeout, Times: 2})
	m := open(t, sim, app("disk_size = 9", fromTemplate)).Create(t, "app").Machine
	wantText(t, vmOf(t, sim, m).Config["scsi0"], "size=9G")
}

func TestHalfConvertedBoxIsNotCloned(t *testing.T) {
	for name, repairable := range map[string]bool{"repaired": true, "imported again": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sim := pvesim.New(t, pvesim.Options{})
			f := open(t, sim, app(fromBox))
			sim.BreakConversion()
			wantError(t, f.TryCreate(t.Context(), f.Prepare(t, "app")), "received interrupt")
			broken := importedBox(t, sim).ID
			if !repairable {
				sim.Edit(broken, func(c pvesim.Config) { c["scsi0"] = "local-lvm:vm-1-disk-0,size=1G" })
			}
			wantText(t, vmOf(t, sim, f.Create(t, "app").Machine).Config["scsi0"], ":base-")
			if kept := importedBox(t, sim).ID == broken; kept != repairable || len(sim.VMs()) != 3 {
				t.Errorf("%d VMs; the first import was kept: %v", len(sim.VMs()), kept)
			}
		})
	}
}

func TestDisksOnFileStorageCanBeSnapshotted(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	const disks = "firmware = \"uefi\"\ndisk \"data\" { size = 1 }\n"
	for _, text := range []string{
		app(disks, fromTemplate, `storage = "nfs"`),
		app(disks, fromTemplate, `storage = "nfs"`, "full_clone = true"),
		app(disks+fromBox, `storage = "nfs"`),
	} {
		f := open(t, sim, text)
		must(t, f.Provider.(provider.Snapshotter).SaveSnapshot(t.Context(), f.Create(t, "app").Machine, state.Snapshot{ID: "clean"}))
	}
}

func TestLocalVolumeKeepsACloneOnItsNode(t *testing.T) {
	for key, drive := range map[string]string{
		"ide0":     "local:iso/debian.iso,media=cdrom",
		"ide2":     "local-lvm:vm-9000-cloudinit,media=cdrom",
		"efidisk0": "local-lvm:base-9000-disk-1,size=4M",
		"sata0":    "none,media=cdrom",
	} {
		t.Run(key, func(t *testing.T) {
			t.Parallel()
			sim := pvesim.New(t, pvesim.Options{})
			template := sim.VMs()[pvesim.TemplateID]
			template.Config[key] = drive
			sim.Add(template)
			vm := vmOf(t, sim, open(t, sim, app("", fromTemplate)).Create(t, "app").Machine)
			if local := key != "sata0"; local != (vm.Node == "pve1") {
				t.Errorf("the machine is on %s", vm.Node)
			} else if local {
				f := open(t, sim, app("", fromTemplate, `node = "pve2"`))
				wantError(t, f.Check(t.Context(), f.Prepare(t, "app")), key, "not shared")
			}
		})
	}
}

func TestSeedGoesWhereTheGuestCanReadIt(t *testing.T) {
	for _, c := range []struct{ root, controller, os, wantSeed, wantController string }{
		{"virtio0", "", "l26", "scsi0", "virtio-scsi-single"},
		{"virtio0", "lsi", "l26", "scsi0", "virtio-scsi-single"},
		{"virtio0", "virtio-scsi-pci", "l26", "scsi0", "virtio-scsi-pci"},
		{"virtio0", "", "win11", "ide0", ""},
		{"scsi0", "pvscsi", "l26", "scsi1", "pvscsi"},
		{"sata0", "", "l26", "sata1", ""},
	} {
		t.Run(c.root+" "+c.controller+" "+c.os, func(t *testing.T) {
			t.Parallel()
			sim := pvesim.New(t, pvesim.Options{})
			sim.Edit(pvesim.TemplateID, func(config pvesim.Config) {
				disk := config["scsi0"]
				delete(config, "scsi0")
				config[c.root], config["boot"], config["scsihw"], config["ostype"] = disk, "order="+c.root, c.controller, c.os
			})
			m := open(t, sim, app("", fromTemplate)).Create(t, "app").Machine
			wantConfig(t, vmOf(t, sim, m), pvesim.Config{
				c.wantSeed: "local:iso/devbox-" + m.Stamp.String() + ".iso,media=cdrom", "scsihw": c.wantController,
			})
		})
	}
}

func TestMachineUnderHA(t *testing.T) {
	t.Parallel()
	stops := make(chan bool, 3)
	sim := pvesim.New(t, pvesim.Options{OnStop: func(_ pvesim.VM, graceful bool) { stops <- graceful }})
	defer unchanged(t, sim)()
	f := open(t, sim, app("", fromTemplate))
	m := f.Create(t, "app").Machine
	sim.Manage(vmOf(t, sim, m).ID)
	for _, force := range []bool{true, false} {
		must(t, f.Provider.Stop(t.Context(), m, force))
		wantState(t, f, m, provider.Stopped)
		if graceful := <-stops; graceful == force {
			t.Errorf("with force = %v, the guest shut down: %v", force, graceful)
		}
		must(t, f.Provider.Start(t.Context(), m))
		wantState(t, f, m, provider.Running)
	}
	must(t, f.Provider.Destroy(t.Context(), m))
}

func TestNICKeepsTheTemplatesVLAN(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	sim.Edit(pvesim.TemplateID, func(c pvesim.Config) { c["net0"] += ",firewall=1,link_down=1,mtu=1400,tag=30" })
	m := open(t, sim, app("nic \"back\" {}\nnic \"lan\" {}", fromTemplate)).Create(t, "app").Machine
	wantConfig(t, vmOf(t, sim, m), pvesim.Config{
		"net0": "virtio=" + strings.ToUpper(m.Stamp.MAC(state.NIC{Network: "back"})) + ",bridge=vmbr1",
		"net1": "virtio=" + strings.ToUpper(m.Stamp.MAC(state.NIC{Network: "lan"})) + ",bridge=vmbr0,firewall=1,mtu=1400,tag=30",
	})
}

func tagged(vlan int) string {
	return fmt.Sprintf("network \"tagged\" {\nmode = \"bridge\"\nbridge = \"vmbr0\"\nvlan_id = %d\n}\n", vlan)
}

func TestVLANOfTheDevfileWins(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	sim.Edit(pvesim.TemplateID, func(c pvesim.Config) { c["net0"] += ",tag=30" })
	for vlan, want := range map[int]string{0: "", 40: ",tag=40"} {
		m := open(t, sim, tagged(vlan)+app(`nic "tagged" {}`, fromTemplate)).Create(t, "app").Machine
		wantConfig(t, vmOf(t, sim, m), pvesim.Config{"net0": "virtio=" + strings.ToUpper(m.Stamp.MAC(state.NIC{Network: "tagged"})) + ",bridge=vmbr0" + want})
	}
}

func TestPoolAndFormat(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	f := open(t, sim, app(fromBox+"\ndisk \"data\" { size = 1 }", `pool_id = "labs"`, `storage = "nfs"`, "full_clone = true", `file_format = "vmdk"`))
	vm := vmOf(t, sim, f.Create(t, "app").Machine)
	if vm.Pool != pvesim.Pool || importedBox(t, sim).Pool != pvesim.Pool {
		t.Errorf("the machine is in pool %q, and its box in %q", vm.Pool, importedBox(t, sim).Pool)
	}
	wantText(t, vm.Config["scsi0"], ".vmdk")
	wantText(t, vm.Config["virtio0"], ".vmdk")
}

func TestOwnName(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	f := open(t, sim, app("", fromTemplate, `name = "Web-1.lab"`))
	m := f.Create(t, "app").Machine
	wantConfig(t, vmOf(t, sim, m), pvesim.Config{"name": "Web-1.lab"})
	wantState(t, f, f.Bare("app", m.Stamp), provider.Running)

	plain := load(t, app("", fromTemplate))
	_, err := f.Provider.(provider.Updater).Update(t.Context(), m, m.Spec, plain.Config.Machine(plain.File.Machines[0]))
	must(t, err)
	wantConfig(t, vmOf(t, sim, m), pvesim.Config{"name": "contract-app-" + m.Stamp.Installation})
}

func TestInterruptedCreateWithOwnNameAndNoTagIsClearedAway(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{RestrictTags: true})
	defer unchanged(t, sim)()
	f := open(t, sim, app("", fromTemplate, `name = "web"`))
	sim.Inject(pvesim.Fault{Op: pvesim.Start, Text: "start failed"})
	c := f.Prepare(t, "app")
	_, err := f.Provider.Create(t.Context(), c.Machine, c.Blueprint)
	wantError(t, err, "start failed")
	must(t, f.Provider.Destroy(t.Context(), c.Machine))
}

func TestSmallRangeOfIDsIsFilled(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	f := providertest.Open(t, providertest.Subject{Kind: kind, Devfile: withIDs(sim, pvesim.Token, 100, 106) + app("count = 6", fromTemplate)})
	createAll(t, f)
	if ids := slices.Sorted(maps.Keys(sim.VMs())); !slices.Equal(ids, []int{101, 102, 103, 104, 105, 106, 9000}) || sim.Calls(pvesim.Clone) != 6 {
		t.Errorf("%d clones made %v", sim.Calls(pvesim.Clone), ids)
	}
	wantError(t, f.TryCreate(t.Context(), f.Prepare(t, f.File.Machines[0].Name)), "no free VM id from 100 to 106", "random_vm_id_end")
}

func TestConsole(t *testing.T) {
	t.Parallel()
	f := open(t, pvesim.New(t, pvesim.Options{Version: "9.1.1"}), app("", fromTemplate))
	var log strings.Builder
	f.UI = ui.New(strings.NewReader(""), &log, &log)
	f.UI.EnableDebug()
	m := f.Create(t, "app").Machine
	keyboard, typing := io.Pipe()
	screen, showing := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		ended <- f.Provider.(provider.Terminal).AttachConsole(t.Context(), m, ui.New(keyboard, showing, io.Discard))
		_ = showing.Close()
	}()
	go func() { _, _ = io.WriteString(typing, "root é:1\n") }()
	if line, err := bufio.NewReader(screen).ReadString('\n'); line != "login: ROOT É:1\n" {
		t.Fatalf("the screen shows %q, %v, %v", line, err, <-ended)
	}
	go func() { _, _ = io.Copy(io.Discard, screen) }()
	_, _ = io.WriteString(typing, "\x1d")
	must(t, <-ended)
	if strings.Contains(log.String(), "PVEVNC") {
		t.Error("the ticket is in the log")
	}

	f = open(t, pvesim.New(t, pvesim.Options{Version: "8.4.1"}), app("", fromTemplate))
	wantError(t, f.Provider.(provider.Terminal).AttachConsole(t.Context(), f.Create(t, "app").Machine, ui.Discard()), "9.1", "qm terminal")
}
