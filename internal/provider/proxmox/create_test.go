package proxmox_test

import (
	"slices"
	"strings"
	"testing"

	"devbox/internal/box"
	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/provider/providertest"
	"devbox/internal/provider/proxmox/pvesim"
	"devbox/internal/state"
)

const everything = `
  cpus       = 4
  memory     = "4GiB"
  disk_size  = "30GiB"
  firmware   = "uefi"
  cloud_init = { packages = ["git"] }
  nic "lan" { ip = "192.0.2.10" }
  nic "back" {}
  disk "data" { size = "1.5GiB" }
`

var everySetting = []string{
	fromTemplate, "full_clone = true", `storage = "local-lvm"`, `iso_storage = "local"`, `description = "a, b=c\nd"`,
	"on_boot = true", `cpu_model = "host"`, `balloon = "1GiB"`, `vga = "serial0"`, `os_type = "other"`,
}

func TestCreateAppliesTheDevfile(t *testing.T) {
	t.Parallel()
	started, stopped := make(chan pvesim.VM, 1), make(chan bool, 1)
	sim := pvesim.New(t, pvesim.Options{
		OnStart: func(vm pvesim.VM) error { started <- vm; return nil },
		OnStop:  func(_ pvesim.VM, graceful bool) { stopped <- graceful },
	})
	f := open(t, sim, app(everything, everySetting...))
	m := f.Create(t, "app").Machine
	vm := <-started
	wantConfig(t, vm, pvesim.Config{
		"name": "contract-app-" + m.Stamp.Installation, "tags": "debian;devbox-" + m.Stamp.Installation,
		"description": "a, b=c\nd\n\ndevbox-stamp 1 " + m.Stamp.String() + " {id} app",
		"cores":       "4", "sockets": "1", "memory": "4096", "balloon": "1024", "cpu": "host", "vga": "serial0", "ostype": "other",
		"onboot": "1", "serial0": "socket", "agent": "1", "bios": "ovmf", "protection": "", "ide2": "",
		"scsi0":   "local-lvm:vm-{id}-disk-0,size=30G",
		"virtio0": "local-lvm:vm-{id}-disk-1,serial=data,size=1536M",
		"scsi1":   "local:iso/devbox-" + m.Stamp.String() + ".iso,media=cdrom",
		"net1":    "virtio=" + strings.ToUpper(m.Stamp.MAC(state.NIC{Network: "back"})) + ",bridge=vmbr1",
	})
	if vm.Node != "pve1" || vm.Config["efidisk0"] == "" || !slices.Equal(vm.MACs, []string{m.Stamp.MAC(state.NIC{Network: "lan"}), m.Stamp.MAC(state.NIC{Network: "back"})}) {
		t.Errorf("got node %s, efidisk0 %q, MACs %v", vm.Node, vm.Config["efidisk0"], vm.MACs)
	}
	wantText(t, seedText(t, vm.Seed), m.Stamp.MAC(state.NIC{Network: "lan"}), m.Stamp.MAC(state.NIC{Network: "back"}), "192.0.2.10/24", "via: 192.0.2.1", "192.0.2.2", "lab.test", "dhcp4: true", "git", "ssh-ed25519")
	must(t, f.Provider.Stop(t.Context(), m, false))
	if !<-stopped {
		t.Error("Stop pulled the plug")
	}
}

func TestUnsetKeepsTheTemplates(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	sim.Edit(pvesim.TemplateID, func(c pvesim.Config) { c["net1"] = "e1000=BC:24:11:00:90:01,bridge=vmbr1" })
	vm := vmOf(t, sim, open(t, sim, app("", "template = 9000")).Create(t, "app").Machine)
	wantConfig(t, vm, pvesim.Config{"cores": "2", "memory": "2048", "cpu": "x86-64-v2-AES", "scsi0": "shared:base-9000-disk-0/vm-{id}-disk-0,size=8G"})
	if vm.Node != "pve2" || len(vm.MACs) != 1 {
		t.Fatalf("got node %s and NICs %v; want the freest node and one NIC", vm.Node, vm.MACs)
	}
	wantText(t, seedText(t, vm.Seed), vm.MACs[0], "dhcp4: true")
}

func TestUpdate(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	sim.Edit(pvesim.TemplateID, func(c pvesim.Config) { c["balloon"] = "2048" })
	f := open(t, sim, app(everything, everySetting...))
	m := f.Create(t, "app").Machine
	must(t, f.Provider.Stop(t.Context(), m, true))

	plain, err := providertest.Load(t, kind, app("", fromTemplate))
	must(t, err)
	options := plain.Config.Machine(plain.File.Machines[0])
	want := m.Spec
	want.CPUs, want.Memory, want.DiskSize, want.Settings = 0, devfile.GiB, 10*devfile.GiB, options.Settings()
	want.Disks = []state.Disk{{Name: "logs", Size: devfile.GiB}, {Name: "data", Size: 3 * devfile.GiB}}
	sim.Inject(pvesim.Fault{Op: pvesim.Configure, Done: true})
	_, err = f.Provider.(provider.Updater).Update(t.Context(), m, want, options)
	must(t, err)
	wantConfig(t, vmOf(t, sim, m), pvesim.Config{
		"cores": "2", "memory": "1024", "balloon": "1024", "cpu": "x86-64-v2-AES", "vga": "", "onboot": "",
		"description": "devbox-stamp 1 " + m.Stamp.String() + " {id} app",
		"scsi0":       "local-lvm:vm-{id}-disk-0,size=30G",
		"virtio0":     "local-lvm:vm-{id}-disk-1,serial=data,size=3G",
		"virtio1":     "local-lvm:vm-{id}-disk-3,serial=logs,size=1G", "virtio2": "",
	})
}

func TestCheckNamesWhatIsMissing(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{Version: "8.3.5"})
	for id, c := range map[int]pvesim.Config{
		200: {"name": "plain", "scsi0": "shared:vm-200-disk-0,size=1G"},
		201: {"name": "local", "template": "1", "scsi0": "thick:base-201-disk-0,size=1G"},
		202: {"name": "twin", "template": "1"},
		203: {"name": "twin", "template": "1"},
	} {
		sim.Add(pvesim.VM{ID: id, Node: "pve1", Config: c})
	}
	defer unchanged(t, sim)()
	const lan = `nic "lan" {}`
	for want, text := range map[string]string{
		`did you mean "debian-13"`:        app("", `template = "debian13"`),
		"qm template 200":                 app("", `template = "plain"`),
		"202 on pve1, 203 on pve1":        app("", `template = "twin"`),
		"has no disk":                     app("", `template = 202`),
		"has no network device":           app("", `template = "local"`),
		"set full_clone = true":           app(lan, `template = "local"`),
		"node pve2 cannot clone":          app(lan, `template = "local"`, `node = "pve2"`, "full_clone = true"),
		"cannot go to storage thick":      app("", fromTemplate, `node = "pve2"`, "full_clone = true", `storage = "thick"`),
		"online nodes are: pve1, pve2":    app("", fromTemplate, `node = "pve3"`),
		`no active storage "local" for`:   app("", fromTemplate, `storage = "local"`),
		"use one of: local.":              app("", fromTemplate, `iso_storage = "shared"`),
		`pve1 has no bridge "vmbr9"`:      app(`nic "typo" {}`, fromTemplate),
		"set disk_size to 8GiB or more":   app("disk_size = 4", fromTemplate),
		"lower balloon":                   app("", fromTemplate, `balloon = "3GiB"`),
		`did you mean "labs"`:             app("", fromTemplate, `pool_id = "lab"`),
		"holds only raw disks, not qcow2": app("", fromTemplate, `file_format = "qcow2"`),
		"8.4 or later, and this is 8.3":   app(`box = "debian/13"`),
	} {
		f := open(t, sim, text)
		wantError(t, f.Check(t.Context(), f.Prepare(t, "app")), want)
	}
}

func TestBoxIsImportedOnce(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	check := unchanged(t, sim)
	f := open(t, sim, "machine \"node\" {\ncount = 3\nbox = \"debian/13\"\n}\n")
	sim.Inject(pvesim.Fault{Op: pvesim.Create, Done: true}, pvesim.Fault{Op: pvesim.MakeTemplate, Done: true})
	machines := createAll(t, f)
	if vms := sim.VMs(); len(vms) != 5 || sim.Calls(pvesim.Create) != 1 {
		t.Errorf("%d imports gave %d VMs; want two templates and three machines", sim.Calls(pvesim.Create), len(vms))
	}
	if volumes := strings.Join(sim.Volumes(), " "); strings.Contains(volumes, "import/") {
		t.Errorf("the upload is still there: %s", volumes)
	}
	vm := vmOf(t, sim, machines[0])
	wantConfig(t, vm, pvesim.Config{"cores": "2", "memory": "1024", "cpu": "host"})
	wantText(t, vm.Config["scsi0"], "local-lvm:", "size=20G")

	prune := func(wantVMs int, keep ...string) {
		t.Helper()
		must(t, f.Provider.(provider.Pruner).PruneBoxes(t.Context(), keep))
		if got := len(sim.VMs()); got != wantVMs {
			t.Errorf("%d VMs are left; want %d", got, wantVMs)
		}
	}
	prune(5)
	for _, m := range machines {
		must(t, f.Provider.Destroy(t.Context(), m))
	}
	prune(2, image(t).Digest)
	prune(1)
	check()
}

func TestUnusableBox(t *testing.T) {
	t.Parallel()
	sim := pvesim.New(t, pvesim.Options{})
	defer unchanged(t, sim)()
	f := open(t, sim, app("box = \"debian/13\"\ndisk_size = 2\nnic \"lan\" { ip = \"192.0.2.10\" }"))
	for want, spoil := range map[string]func(*box.Image){
		"is an OVA":         func(i *box.Image) { i.Format = box.OVA },
		"is a Vagrant box":  func(i *box.Image) { i.Vagrant = true },
		"checksum mismatch": func(i *box.Image) { i.Size-- },
	} {
		c := f.Prepare(t, "app")
		c.Blueprint.Image = image(t)
		spoil(c.Blueprint.Image)
		wantError(t, f.TryCreate(t.Context(), c), want)
	}
}
