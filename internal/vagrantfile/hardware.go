package vagrantfile

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/lazy"
	"devbox/internal/ui"
)

const (
	maxDisks = 10
	// leastDiskSize is the size of the catalog's largest images. A disk cannot be smaller than its image.
	leastDiskSize = 10 * devfile.GiB
)

// convertHardware takes libvirt's settings, and VirtualBox's where libvirt's are silent.
func (c *converter) convertHardware(m *machine) {
	c.setDiskSize(m, m.settings.take("disksize.size"), devfile.MiB)
	c.convertDiskCalls(m)
	m.virtualbox.set(m.settings.takeIf(func(s setting) bool { return s.name == "vm.customize" })...)
	c.convertVirtualBox(m)
	c.convertLibvirt(m)
}

// setNumber sets cpus or memory.
func (c *converter) setNumber(m *machine, name string, s setting, least, most int) {
	n := c.integer(s.value)
	switch {
	case s.isNil():
	case n < least || n > most:
		m.notef(s.at, "left out: %s = %s, which is not from %d to %d", name, s.value, least, most)
	default:
		m.set(name, c.number(s.value))
	}
}

// leastMemory is the MiB in which each of the catalog's images can install packages. Old boxes made do with less.
const leastMemory = 512

func (c *converter) setMemory(m *machine, s setting) {
	c.setNumber(m, "memory", s, 32, 64<<20)
	if n := c.integer(s.value); n >= 32 && n < leastMemory && !m.ownBox {
		m.set("memory", strconv.Itoa(leastMemory), notef(s.at, "the memory was %d, which is too little for a cloud image", n))
	}
}

func (c *converter) setCPUs(m *machine, s setting) { c.setNumber(m, "cpus", s, 1, 255) }

// size reads a size whose bare unit is given, and notes one that it cannot.
func (c *converter) size(m *machine, s setting, bare int64) (int64, bool) {
	text := c.reveal(s.Text)
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && bare == 1 {
		text, bare = strconv.FormatInt(n/devfile.MiB, 10), devfile.MiB
	}
	size, err := devfile.ParseSize(text, bare)
	if err != nil {
		m.notef(s.at, "left out: a disk whose size is %s", s.value)
	}
	return size, err == nil
}

func quoteSize(size int64) string {
	if size%devfile.GiB == 0 {
		return quoteLiteral(strconv.FormatInt(size/devfile.GiB, 10) + "GiB")
	}
	return quoteLiteral(strconv.FormatInt(size/devfile.MiB, 10) + "MiB")
}

func (c *converter) setDiskSize(m *machine, s setting, bare int64) {
	if s.isNil() {
		return
	}
	if size, ok := c.size(m, s, bare); ok && size >= leastDiskSize {
		m.set("disk_size", quoteSize(size))
	} else if ok {
		m.notef(s.at, "left out: the disk's size of %s, since devbox's default is larger", ui.Bytes(size))
	}
}

func (c *converter) addDisk(m *machine, name string, s setting, bare int64) {
	size, ok := c.size(m, s, bare)
	if !ok {
		return
	}
	count := len(m.children("disk"))
	name = cmp.Or(name[:min(len(name), 17)], "disk"+strconv.Itoa(count+1))
	disk := m.add("disk", uniqueName(name, "disk", func(name string) bool { return m.child("disk", name) != nil }))
	if disk.set("size", quoteSize(size)); count >= maxDisks {
		disk.disable(notef(s.at, "switched off, since a machine can have %d extra disks", maxDisks))
	}
}

func (c *converter) convertDiskCalls(m *machine) {
	for _, one := range m.calls("vm.disk") {
		s := one.settings()
		if one.arg(0).word() != "disk" || !slices.ContainsFunc(s.left, func(s setting) bool { return s.name == "size" }) {
			m.notef(one.At, "left out: config.vm.disk %s (%s)", one.arg(0), s.summary())
			continue
		}
		if name := s.take("name"); s.take("primary").isTrue() {
			c.setDiskSize(m, s.take("size"), 1)
		} else {
			c.addDisk(m, c.reveal(name.Text), s.take("size"), 1)
		}
		m.note(s.rest("the disk's ")...)
	}
}

func (c *converter) convertVirtualBox(m *machine) {
	c.setMemory(m, m.virtualbox.take("memory"))
	c.setCPUs(m, m.virtualbox.take("cpus"))
	var made []string // the files of the disks that it creates
	for _, one := range m.virtualbox.takeIf(func(s setting) bool { return strings.TrimPrefix(s.name, "vm.") == "customize" }) {
		words := one.list()
		if len(words) > 0 && strings.Contains(words[0].word(), "-") {
			words = words[1:] // the event, such as "pre-boot"
		}
		if len(words) == 0 {
			continue
		}
		flags := vboxFlags(words[1:], one.at)
		switch command := strings.ToLower(words[0].word()); {
		case command == "modifyvm":
			c.convertModifyVM(m, flags)
		case command == "createhd" || command == "createmedium" || command == "createvdi":
			made = append(made, flags.take("--filename").Text)
			if m.onLibvirt && slices.ContainsFunc(m.libvirt.left, func(s setting) bool { return s.name == "storage" }) {
				m.notef(one.at, "left out: VirtualBox's disk, since libvirt's are used")
			} else if bytes := flags.take("--sizebyte"); bytes.isTrue() {
				c.addDisk(m, "", bytes, 1)
			} else {
				c.addDisk(m, "", setting{value: flags.take("--size").value, at: one.at}, devfile.MiB)
			}
		case command == "storagectl" && flags.take("--add").isTrue(): // disks need no controller here
		case command == "storageattach" && slices.Contains(made, flags.take("--medium").Text):
		default:
			m.notef(one.at, "left out: VirtualBox's %s", shorten(one.String(), 200))
		}
	}
	m.virtualbox.takeUsual("gui=false", "linked_clone=true", "check_guest_additions=false", "functional_vboxsf=false")
	if name := m.virtualbox.take("name"); name.isTrue() {
		m.notef(name.at, "left out: the VM's name in VirtualBox")
	}
	if gui := m.virtualbox.take("gui"); gui.isTrue() {
		m.ensure(libvirt).set("graphics", `"vnc"`, notef(gui.at, "no window opens; connect with virt-viewer"))
	}
	m.note(m.virtualbox.rest("VirtualBox's ")...)
}

// vboxFlags reads VBoxManage's `--flag value` and `--flag=value`.
func vboxFlags(words []value, at Place) *settings {
	flags := &settings{}
	for i, word := range words {
		name, text, joined := strings.Cut(word.Text, "=")
		if !strings.HasPrefix(name, "--") {
			continue
		}
		v := value{Kind: kindString, Text: text}
		if !joined && i+1 < len(words) && !strings.HasPrefix(words[i+1].Text, "--") {
			v = words[i+1]
		}
		flags.set(setting{value: v, name: name, at: at})
	}
	return flags
}

func (c *converter) convertModifyVM(m *machine, flags *settings) {
	c.setMemory(m, flags.take("--memory"))
	c.setCPUs(m, flags.take("--cpus"))
	if firmware := flags.take("--firmware"); strings.HasPrefix(strings.ToLower(firmware.word()), "efi") {
		m.set("firmware", `"uefi"`)
	}
	flags.takeUsual("--ioapic=on", "--natdnshostresolver1=on", "--natdnsproxy1=on", "--cableconnected1=on", "--audio=none",
		"--audio-driver=none", "--usb=off", "--usbehci=off", "--vrde=off", "--hwvirtex=on", "--nested-hw-virt=on", "--rtcuseutc=on")
	for _, flag := range flags.left {
		if flag.name == "--name" {
			m.notef(flag.at, "left out: the VM's name in VirtualBox")
		} else {
			m.notef(flag.at, "left out: VirtualBox's %s %s", flag.name, flag.Text)
		}
	}
}

// ensure returns the machine's block of a kind that has no label.
func (m *machine) ensure(kind string) *block {
	if b := m.child(kind, ""); b != nil {
		return b
	}
	return m.add(kind, "")
}

var plainSetting = lazy.Regexp(`^[A-Za-z0-9][A-Za-z0-9_.+-]*$`)

func (c *converter) convertLibvirt(m *machine) {
	s := m.libvirt
	c.setMemory(m, s.take("memory"))
	c.setCPUs(m, s.take("cpus"))
	c.setDiskSize(m, s.take("machine_virtual_size"), devfile.GiB)
	for _, storage := range s.takeCalls("storage") {
		options := call{Args: storage.Items, At: storage.at}.settings()
		if options.take("device").word() == "cdrom" {
			s.set(storage)
			continue
		}
		size := options.take("size")
		if size.isNil() {
			size = setting{value: value{Kind: kindString, Text: "10G"}} // vagrant-libvirt's default
		}
		c.addDisk(m, c.reveal(options.take("serial").Text), size, devfile.GiB)
		options.takeUsual("type=qcow2", "bus=virtio")
		m.note(options.rest("the disk's ")...)
	}
	if s.take("loader").isTrue() {
		m.set("firmware", `"uefi"`)
		s.take("nvram")
	}
	// keep converts a setting if its value is one that devbox takes.
	keep := func(from, to string, allowed ...string) {
		for _, one := range s.takeIf(func(one setting) bool {
			return one.name == from && plainSetting().MatchString(one.word()) && (allowed == nil || slices.Contains(allowed, one.word()))
		}) {
			m.ensure(libvirt).set(to, quoteLiteral(one.word()))
		}
	}
	s.takeUsual("driver=kvm", "nested=true", "cpu_mode=host-passthrough", "cpu_mode=custom", "graphics_type=none",
		"disk_bus=virtio", "nic_model_type=virtio", "graphics_ip=127.0.0.1", "uri=qemu:///system", "qemu_use_session=false")
	keep("driver", "domain_type", "qemu")
	keep("cpu_mode", "cpu_model", "host-model")
	keep("cpu_model", "cpu_model")
	keep("machine_type", "machine_type")
	keep("graphics_type", "graphics", "spice", "vnc")
	c.convertConnection(m)
	m.note(s.rest("libvirt's ")...)
}

var libvirtURI = lazy.Regexp(`^qemu(\+ssh://[^/?]+|://)/(system|session)$`)

// convertConnection moves what concerns the daemon to the provider's block, which all machines share.
func (c *converter) convertConnection(m *machine) {
	s := m.libvirt
	share := func(from setting, name, text string) {
		provider := c.providers.child("provider", libvirt)
		if provider == nil {
			provider = c.providers.add("provider", libvirt)
		}
		if written := c.quote(text); cmp.Or(provider.get(name), written) == written {
			provider.set(name, written)
		} else {
			m.notef(from.at, "left out: libvirt's %s, since all machines share one provider block", from)
		}
	}
	if pool := s.take("storage_pool_name"); plainSetting().MatchString(pool.word()) && pool.word() != "default" {
		share(pool, "pool", pool.Text)
	} else if pool.word() != "default" {
		s.set(pool)
	}
	if uri := s.take("uri"); libvirtURI().MatchString(c.reveal(uri.Text)) {
		share(uri, "uri", uri.Text)
	} else {
		s.set(uri)
	}
	if session := s.take("qemu_use_session"); session.isTrue() {
		share(session, "uri", "qemu:///session")
	}
	if host := s.take("host"); host.word() != "" && host.word() != "localhost" && s.take("connect_via_ssh").isTrue() {
		share(host, "uri", "qemu+ssh://"+strings.TrimPrefix(s.take("username").Text+"@", "@")+host.Text+"/system")
	} else if host.word() != "" && host.word() != "localhost" {
		s.set(host)
	}
}
