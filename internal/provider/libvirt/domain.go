package libvirt

import (
	"cmp"
	"fmt"
	"path"
	"runtime"
	"slices"

	x "libvirt.org/go/libvirtxml"

	"devbox/internal/guest"
	"devbox/internal/state"
)

// Every device has a fixed slot on the root bus. So adding one never renames
// another, and a restored guest can find devices that its template lacked.
const (
	slotFirstNIC = 3
	slotRoot     = 4
	slotSeed     = 5
	slotRNG      = 6
	slotNICs     = 7
	slotDisks    = slotNICs + maxNICs
	slotMounts   = slotDisks + maxDisks

	maxNICs   = 8
	maxDisks  = 10
	maxMounts = 6 // up to slot 30; q35 has its own use for 31
)

// firstMAC is the user-mode interface's. Each machine is alone on that network, so all can have the same.
const firstMAC = "52:54:00:de:b0:01"

// layout is everything that a domain's XML follows from.
type layout struct {
	name, uuid, metadata string
	stamp, ancestor      state.Stamp
	firmware             string
	spec                 state.Spec
	domainType           string
	session              bool
	virtiofs             bool
	owner, group         int // of the session
	notes                notes
	emulator             string // empty: libvirt's choice
	displayPassword      string
	lacksPC              bool // this QEMU is built without the machine type pc

	prefix          string // of its volumes' names
	poolDir, logDir string
}

// fitTo sets what depends on the host's QEMU.
func (l *layout) fitTo(h *host) {
	if l.spec.Arch == runtime.GOARCH {
		l.emulator = h.launcher
	}
	l.lacksPC = !slices.ContainsFunc(h.guest(l.spec.Arch).Machines, func(m x.CapsGuestMachine) bool { return m.Name == "pc" })
}

func (l layout) volume(part string) string { return path.Join(l.poolDir, l.prefix+part) }

func (l layout) uefi() bool { return l.firmware == "uefi" || l.spec.Arch == "arm64" }

func qemuArch(arch string) string {
	if arch == "arm64" {
		return "aarch64"
	}
	return "x86_64"
}

func (l layout) machineType() string {
	usual := "pc"
	if l.spec.Arch == "arm64" {
		usual = "virt"
	} else if l.uefi() || l.lacksPC {
		usual = "q35" // some distributions build their UEFI firmware for nothing else
	}
	return cmp.Or(l.spec.Setting(settingMachineType), usual)
}

func (l layout) domain() *x.Domain {
	d := &x.Domain{
		Type:     l.domainType,
		Memory:   &x.DomainMemory{Value: uint(l.spec.Memory >> 10), Unit: "KiB"},
		VCPU:     &x.DomainVCPU{Value: uint(l.spec.CPUs)},
		OS:       &x.DomainOS{Type: &x.DomainOSType{Type: "hvm", Arch: qemuArch(l.spec.Arch), Machine: l.machineType()}, BootDevices: []x.DomainBootDevice{{Dev: "hd"}}},
		Features: &x.DomainFeatureList{ACPI: &x.DomainFeature{}},
		CPU:      l.cpu(),
		Clock:    &x.DomainClock{Offset: "utc"},
		Devices: &x.DomainDeviceList{
			Emulator:    l.emulator,
			Controllers: []x.DomainController{{Type: "usb", Model: "none"}},
			MemBalloon:  &x.DomainMemBalloon{Model: "none"},
			// Some cloud images reset for ever in their boot loader if there is no video device.
			Videos: []x.DomainVideo{{Model: x.DomainVideoModel{Type: "vga"}}},
			RNGs: []x.DomainRNG{{
				Model: "virtio", Address: slot(slotRNG), Backend: &x.DomainRNGBackend{Random: &x.DomainRNGBackendRandom{Device: "/dev/urandom"}},
			}},
		},
	}
	if l.spec.Arch == "arm64" {
		d.Devices.Videos[0].Model.Type = "virtio"
		d.Features.GIC = &x.DomainFeatureGIC{}
		if l.domainType == qemu {
			d.Features.GIC.Version = "3" // version 2 stops at 8 CPUs
		}
	} else {
		d.Features.APIC = &x.DomainFeatureAPIC{}
	}
	if l.uefi() {
		d.OS.Firmware = "efi"
		d.OS.FirmwareInfo = &x.DomainOSFirmwareInfo{Features: []x.DomainOSFirmwareFeature{{Name: "secure-boot", Enabled: "no"}}}
		d.OS.NVRam = &x.DomainNVRam{}
	} else {
		d.OS.BIOS = &x.DomainBIOS{UseSerial: "yes"} // so that "No bootable device" reaches the log
	}
	l.personalize(d)
	l.addMounts(d)
	return d
}

// personalize sets all that differs between copies of one template.
func (l layout) personalize(d *x.Domain) {
	d.Name, d.UUID, d.Metadata = l.name, l.uuid, &x.DomainMetadata{XML: l.metadata}
	if d.OS.NVRam != nil {
		d.OS.NVRam.NVRam, d.OS.NVRam.Source = l.volume(nvramVolume), nil
	}
	d.Devices.Consoles = nil
	d.Devices.Serials = []x.DomainSerial{{
		Source: &x.DomainChardevSource{Pty: &x.DomainChardevSourcePty{}},
		Log:    &x.DomainChardevLog{File: path.Join(l.logDir, l.prefix+logVolume), Append: "off"},
	}}
	d.Devices.Disks, d.Devices.Graphics = l.disks(), l.graphics()
	l.setInterfaces(d)
}

func slot(n int) *x.DomainAddress {
	return &x.DomainAddress{PCI: &x.DomainAddressPCI{Domain: new(uint(0)), Bus: new(uint(0)), Slot: new(uint(n)), Function: new(uint(0))}}
}

// disks are given as files: AppArmor denies those given as pool and volume.
func (l layout) disks() []x.DomainDisk {
	disk := func(file, serial string, at int, letter rune) x.DomainDisk {
		return x.DomainDisk{
			Device: "disk", Serial: serial, Address: slot(at),
			Driver: &x.DomainDiskDriver{Name: "qemu", Type: "qcow2", Discard: "unmap"},
			Source: &x.DomainDiskSource{File: &x.DomainDiskSourceFile{File: file}},
			Target: &x.DomainDiskTarget{Bus: "virtio", Dev: "vd" + string(letter)},
		}
	}
	disks := []x.DomainDisk{disk(l.volume(rootVolume), "", slotRoot, 'a')}
	if l.notes.Seed {
		// Not a CD-ROM: cloud kernels may lack its driver, or find it too late.
		seed := disk(l.volume(seedVolume), "", slotSeed, 'b')
		seed.Driver, seed.ReadOnly = &x.DomainDiskDriver{Name: "qemu", Type: "raw"}, &x.DomainDiskReadOnly{}
		disks = append(disks, seed)
	}
	for i := range l.notes.BoxDisks {
		disks = append(disks, disk(l.volume(boxDiskVolume(i)), "", slotDisks+i, 'c'+rune(i)))
	}
	for i, d := range l.spec.Disks {
		i += l.notes.BoxDisks
		disks = append(disks, disk(l.volume(diskVolume(d)), d.Name, slotDisks+i, 'c'+rune(i)))
	}
	return disks
}

func (l layout) setInterfaces(d *x.Domain) {
	nic := func(source x.DomainInterfaceSource, mac string, at int) x.DomainInterface {
		return x.DomainInterface{
			Source: &source, MAC: &x.DomainInterfaceMAC{Address: mac}, Address: slot(at),
			Model: &x.DomainInterfaceModel{Type: "virtio"}, ROM: &x.DomainROM{Enabled: "no"},
		}
	}
	d.Devices.Interfaces = []x.DomainInterface{nic(x.DomainInterfaceSource{User: &x.DomainInterfaceSourceUser{}}, firstMAC, slotFirstNIC)}
	var arguments []x.DomainQEMUCommandlineArg
	if l.spec.Fenced {
		d.Devices.Interfaces, arguments = nil, fenceArguments()
	}
	for i, n := range l.spec.NICs {
		var source x.DomainInterfaceSource
		mac := cmp.Or(l.ancestor, l.stamp).MAC(n)
		switch {
		case n.Mode == state.Bridge:
			source.Bridge = &x.DomainInterfaceSourceBridge{Bridge: n.Bridge}
		case !l.session && !n.Hostless:
			source.Network = &x.DomainInterfaceSourceNetwork{Network: networkName(l.stamp, n.Network)}
		default:
			// libvirt's own multicast interface cannot say localaddr, and would leak onto the LAN.
			wire := fmt.Sprintf("mcast=%s,localaddr=127.0.0.1", multicastGroup(l.stamp, n.Network))
			arguments = append(arguments, interfaceArguments("socket", fmt.Sprint("devbox", i), wire, mac, slotNICs+i)...)
			continue
		}
		d.Devices.Interfaces = append(d.Devices.Interfaces, nic(source, mac, slotNICs+i))
	}
	d.QEMUCommandline = nil
	if arguments != nil {
		d.QEMUCommandline = &x.DomainQEMUCommandline{Args: arguments}
	}
}

// interfaceArguments is an interface that libvirt has no words for.
func interfaceArguments(kind, id, options, mac string, at int) []x.DomainQEMUCommandlineArg {
	return []x.DomainQEMUCommandlineArg{
		{Value: "-netdev"}, {Value: kind + ",id=" + id + "," + options},
		{Value: "-device"}, {Value: fmt.Sprintf("virtio-net-pci,netdev=%s,mac=%s,addr=%#x,romfile=", id, mac, at)},
	}
}

const firstGroup = 1000

func (l layout) addMounts(d *x.Domain) {
	for i, m := range l.spec.Mounts {
		share := x.DomainFilesystem{
			AccessMode: "squash", Address: slot(slotMounts + i),
			Source: &x.DomainFilesystemSource{Mount: &x.DomainFilesystemSourceMount{Dir: m.Host}},
			Target: &x.DomainFilesystemTarget{Dir: guest.ShareOf(m).Tag},
		}
		if l.virtiofs {
			share.AccessMode, share.Driver = "passthrough", &x.DomainFilesystemDriver{Type: "virtiofs"}
			d.MemoryBacking = &x.DomainMemoryBacking{
				MemorySource: &x.DomainMemorySource{Type: "memfd"}, MemoryAccess: &x.DomainMemoryAccess{Mode: "shared"},
			}
		}
		if l.virtiofs && l.session {
			// A session may map only its own ids. The guest's user has that user id, and the first user's group.
			share.IDMap = &x.DomainFilesystemIDMap{
				UID: []x.DomainFilesystemIDMapEntry{{Start: uint(l.owner), Target: uint(l.owner), Count: 1}},
				GID: []x.DomainFilesystemIDMapEntry{{Start: firstGroup, Target: uint(l.group), Count: 1}},
			}
		}
		d.Devices.Filesystems = append(d.Devices.Filesystems, share)
	}
}
