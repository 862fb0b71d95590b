package vagrantfile

import (
	"fmt"
	"strconv"
)

// This file gives interfaces and disks the names that they had under VirtualBox, where a project's scripts use those.

// virtualBoxNames has those of its adapters, from the second.
var virtualBoxNames = []string{"enp0s8", "enp0s9", "enp0s10", "enp0s16", "enp0s17", "enp0s18", "enp0s19"}

// nameDevice returns the guest's name for a nic, which is the machine's number-th.
func (c *converter) nameDevice(b *block, one *nic, number int) string {
	usual := "eth" + strconv.Itoa(number)
	if i := one.adapter - 2; i >= 0 && i < len(virtualBoxNames) && c.habits.devices[virtualBoxNames[i]] && !c.habits.devices[usual] {
		b.set("device", quoteLiteral(virtualBoxNames[i]))
		return virtualBoxNames[i]
	}
	if one.adapter != number+1 {
		b.notef(one.at, "this was adapter %d, and is now the guest's %s", one.adapter, usual)
	}
	return usual
}

// asEth0 gives the interface with QEMU's own address a second name. A rename would cut the guest off.
const asEth0 = `ip link show eth0 >/dev/null 2>&1 ||
  ip link property add dev "$(ip -o address show to 10.0.2.15 | awk '{ print $2 }')" altname eth0 ||
  echo 'this guest cannot name its first interface eth0'
`

func (c *converter) nameFirstInterface(m *machine) {
	if c.habits.devices["eth0"] && !m.ownBox {
		b := m.add("provision", "shell")
		b.notef(c.Start, "the project names eth0, so this step makes that a second name of the first interface")
		b.set("run", `"always"`)
		b.set("inline", c.script(asEth0))
	}
}

// linkDisks adds a step that links /dev/sdb and so on to the extra disks. Some boxes have a disk of their own there,
// so the first that the project names counts as the first extra one.
func (c *converter) linkDisks(m *machine) {
	first := 'b'
	if !c.habits.devices["/dev/sdb"] {
		first = 'c'
	}
	disks := m.children("disk")
	if len(disks) > 0 && c.habits.devices["/dev/vdb"] && !m.ownBox {
		disks[0].notef(c.Start, "the project names /dev/vdb, which is cloud-init's disk here; this one is /dev/vdc, so change that name")
	}
	if len(disks) == 0 || !c.habits.devices["/dev/sd"+string(first)] {
		return
	}
	script := "cat >/etc/udev/rules.d/70-vagrant-disks.rules <<'RULES'\n"
	for i, disk := range disks[:min(len(disks), maxDisks)] {
		script += fmt.Sprintf("KERNEL==\"vd*\", ATTRS{serial}==%q, SYMLINK+=\"sd%c%%n\"\n", disk.label, first+rune(i))
	}
	b := m.add("provision", "shell")
	b.notef(c.Start, "the project names /dev/sd%c, so this step links such names to the extra disks", first)
	b.set("name", `"disk-names"`)
	b.set("inline", c.script(script+"RULES\nudevadm control --reload\nudevadm trigger --subsystem-match=block\nudevadm settle\n"))
}
