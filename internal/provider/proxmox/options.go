package proxmox

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/provider/guestnet"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// options is a machine's proxmox block. An empty text leaves the choice to devbox, or keeps the template's value.
type options struct {
	name, pool          string
	template, node      string
	fullClone           bool
	storage, isoStorage string
	fileFormat          string
	description         string
	onBoot              bool
	cpuModel, vga       string
	osType              string
	balloon             string // MiB; "0" switches it off
	// vlans holds the tag of each network that has a vlan_id, by the network's name.
	vlans   map[string]int
	timeout state.Setting
}

const dnsLabel = `[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?`

// What Proxmox has room for.
const (
	maxNICs        = 32
	maxVirtioDisks = 16
	maxDescription = 7 << 10 // of 8KiB, with room for the mark
)

// Machine decodes a machine's proxmox block.
func (c *config) Machine(m *devfile.Machine) provider.Options {
	b := m.Block.Child("proxmox")
	o := &options{
		name:        word(b, "name", dnsLabel+`(\.`+dnsLabel+`)*`, "web-1"),
		pool:        word(b, "pool_id", `[\w.-]+(/[\w.-]+){0,2}`, "labs"),
		template:    word(b, "template", `[\w.-]+`, "debian-13"),
		node:        word(b, "node", `[A-Za-z0-9][A-Za-z0-9-]*`, "pve1"),
		fullClone:   b.Bool("full_clone", false),
		storage:     word(b, "storage", `[A-Za-z][\w.-]*`, "local-lvm"),
		isoStorage:  word(b, "iso_storage", `[A-Za-z][\w.-]*`, "local"),
		fileFormat:  b.Choice("file_format", "", qcow2, raw, "vmdk"),
		description: strings.TrimSpace(b.String("description", "")),
		onBoot:      b.Bool("on_boot", false),
		cpuModel:    word(b, "cpu_model", `\w[\w.+-]*`, "host"),
		vga:         word(b, "vga", `(std|cirrus|vmware|qxl[234]?|virtio(-gl)?|serial[0-3]|none)(,memory=\d{1,3})?`, "std"),
		osType: b.Choice("os_type", "", "l26", "l24", "other", "solaris",
			"win11", "win10", "win8", "win7", "wvista", "w2k8", "w2k3", "wxp", "w2k"),
		balloon: balloonOf(b, m.Memory),
		vlans:   map[string]int{},
		timeout: guestnet.DecodeTimeout(b, m),
	}
	if len(o.description) > maxDescription {
		b.Faultf("description", "description is longer than %s", ui.Bytes(maxDescription))
	}
	if m.Block.Has("arch") && m.Arch != "amd64" {
		m.Block.Faultf("arch", "Proxmox VE runs only amd64 machines").WithHint("leave arch out.")
	}
	m.Arch = "amd64" // the cluster's, whatever this host is
	if len(m.NICs) > maxNICs || len(m.Disks) > maxVirtioDisks {
		m.Block.Faultf("", "a Proxmox machine takes at most %d nic and %d disk blocks", maxNICs, maxVirtioDisks)
	}
	for _, nic := range m.NICs {
		if nic.Network.Mode != state.Bridge {
			nic.Block.Faultf("", "network %q is %s, and devbox makes no networks on Proxmox", nic.Network.Name, nic.Network.Mode).
				WithHint(`give the network mode = "bridge" and one of the cluster's bridges, such as bridge = "vmbr0".`)
		}
		if nic.Network.Block.Has("vlan_id") {
			o.vlans[nic.Network.Name] = nic.Network.VLAN
		}
	}
	c.machines = append(c.machines, declared{m, o})
	return o
}

// word returns an attribute that goes into a path or a property list, where a stray comma or slash would change the meaning.
func word(b *devfile.Block, name, pattern, example string) string {
	text := b.String(name, "")
	if text != "" && !regexp.MustCompile(`^(?:`+pattern+`)$`).MatchString(text) {
		b.Faultf(name, "%s cannot be %q", name, text).WithHint("write a value such as %q.", example)
		return ""
	}
	return text
}

func balloonOf(b *devfile.Block, memory int64) string {
	if text := b.String("balloon", ""); text == "" || text == "0" {
		return text
	}
	size := b.Size("balloon", devfile.MiB)
	if memory != 0 && size > memory {
		b.Faultf("balloon", "balloon %s is more than memory %s", ui.Bytes(size), ui.Bytes(memory)).
			WithHint("balloon is the least memory that the guest keeps; 0 switches it off.")
	}
	return strconv.FormatInt(size/devfile.MiB, 10)
}

// NeedsBox is true when there is no template to clone.
func (o *options) NeedsBox() bool { return o.template == "" }

// IsWindows goes by os_type, since the template's own is not known without connecting.
func (o *options) IsWindows() bool { return isWindows(o.osType) }

func isWindows(osType string) bool { return strings.HasPrefix(osType, "w") }

// Settings lists unset options too, so that `plan` sees one being removed.
func (o *options) Settings() []state.Setting {
	flag := func(on bool) string {
		if on {
			return "true"
		}
		return ""
	}
	var vlans []string
	for _, network := range slices.Sorted(maps.Keys(o.vlans)) {
		vlans = append(vlans, fmt.Sprintf("%d on %s", o.vlans[network], network))
	}
	return []state.Setting{
		o.timeout,
		{Name: "name", Value: o.name, Reload: true},
		{Name: "pool_id", Value: o.pool},
		{Name: "vlan_id", Value: strings.Join(vlans, ", ")},
		{Name: "file_format", Value: o.fileFormat},
		{Name: "template", Value: o.template},
		{Name: "node", Value: o.node},
		{Name: "full_clone", Value: flag(o.fullClone)},
		{Name: "storage", Value: o.storage},
		{Name: "iso_storage", Value: o.isoStorage},
		{Name: "description", Value: o.description, Reload: true},
		{Name: "on_boot", Value: flag(o.onBoot), Reload: true},
		{Name: "cpu_model", Value: o.cpuModel, Reload: true},
		{Name: "balloon", Value: o.balloon, Reload: true},
		{Name: "vga", Value: o.vga, Reload: true},
		{Name: "os_type", Value: o.osType, Reload: true},
	}
}
