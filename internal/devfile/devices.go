package devfile

import (
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"
	"unicode"

	"devbox/internal/lazy"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// NIC is a machine's nic block.
type NIC struct {
	Network *Network
	IP      netip.Addr // not valid: devbox assigns one, or DHCP does on a bridge
	MAC     string     // in lower case, with colons; empty: devbox makes one
	Device  string     // the guest's name for it; empty: eth1, eth2 and so on
	// Unconfigured is configure = false: it is plugged in, and the guest sets it up.
	Unconfigured bool
	Block        *Block
}

func (l *loader) nic(b *Block) NIC {
	nic := NIC{IP: address(b, "ip"), MAC: macOf(b), Device: deviceOf(b), Unconfigured: !b.Bool("configure", true), Block: b}
	var names []string
	for _, n := range l.file.Networks {
		if names = append(names, n.Name); n.Name == b.Label {
			nic.Network = n
		}
	}
	switch n := nic.Network; {
	case n == nil:
		b.Faultf("", "there is no network %q%s", b.Label, ui.DidYouMean(b.Label, names)).WithHint("declare it with network %q {}.", b.Label)
	case !nic.IP.IsValid():
	case nic.Unconfigured:
		b.Faultf("ip", "a nic with configure = false gets no address, so it takes no ip").WithHint("remove one of the two.")
	case !n.CIDR.IsValid():
		if n.Block.lacks("cidr") {
			b.Faultf("ip", "a fixed ip needs a cidr on network %q", n.Name).WithHint("add cidr = %q to the network.", netip.PrefixFrom(nic.IP, 24).Masked())
		}
	case !n.CIDR.Contains(nic.IP):
		b.Faultf("ip", "%s is outside network %q (%s)", nic.IP, n.Name, n.CIDR)
	case !n.Usable(n.CIDR, nic.IP):
		b.Faultf("ip", "%s is reserved in network %q, as its own address, its gateway or its broadcast address", nic.IP, n.Name)
	}
	return nic
}

var (
	deviceName  = lazy.Regexp(`^[A-Za-z][\w-]{0,14}$`)
	takenDevice = lazy.Regexp(`^(lo|eth\d+)$`)
)

func deviceOf(b *Block) string {
	name := b.String("device", "")
	if name != "" && (!deviceName().MatchString(name) || takenDevice().MatchString(name)) {
		b.Faultf("device", "device %q cannot be the name of this interface", name).
			WithHint(`use up to 15 letters and digits, as in "enp0s8". The names eth1, eth2 and so on follow the order of the nic blocks.`)
	}
	return name
}

func macOf(b *Block) string {
	text := b.String("mac", "")
	if text == "" {
		return ""
	}
	mac, err := ParseMAC(text)
	if err != nil {
		b.Faultf("mac", "mac %q %v", text, err).WithHint(`write one such as "52:54:00:12:34:56".`)
	}
	return mac
}

// ParseMAC returns an interface's hardware address in its usual form. The error continues a sentence about the text.
func ParseMAC(text string) (string, error) {
	mac, err := net.ParseMAC(text)
	switch {
	case err != nil || len(mac) != 6:
		return "", errors.New("is not a MAC address")
	case mac[0]&1 != 0:
		return "", errors.New("is a multicast address, since its first number is odd")
	case mac[0] == 0xfe || mac.String() == "00:00:00:00:00:00":
		return "", errors.New("is reserved") // libvirt gives those with fe to the host's end of an interface
	}
	return mac.String(), nil
}

func address(b *Block, name string) netip.Addr {
	text := b.String(name, "")
	ip, err := netip.ParseAddr(text)
	if text != "" && (err != nil || !ip.Is4()) {
		b.Faultf(name, "%s %q is not an IPv4 address", name, text)
		return netip.Addr{}
	}
	return ip
}

// Port is a machine's port block.
type Port struct {
	state.Port
	Block *Block
}

func port(b *Block) Port {
	checkName(b, "", "port", b.Label)
	p := Port{Block: b, Port: state.Port{
		Name:     b.Label,
		Guest:    b.Int("guest", 0, 1, 65535),
		Host:     b.Int("host", 0, 1, 65535),
		Protocol: b.Choice("protocol", "tcp", "tcp", "udp"),
		Bind:     address(b, "bind"),
	}}
	b.Require("guest")
	if !p.Bind.IsValid() {
		p.Bind = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return p
}

// Folder is a machine's folder block.
type Folder struct {
	Host, Guest string
	Mount       bool // live; otherwise it is copied
	TwoWay      bool // the guest's changes are copied too
	GitIgnore   bool // what git ignores is left out
	Create      bool // Host is made if it is missing
	// Owner and Group are names or numbers in the guest. They are empty for the SSH user's.
	Owner, Group string
	Exclude      []string
	Block        *Block
}

var accountName = lazy.Regexp(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,31}\$?$`)

func folder(b *Block) Folder {
	kind := b.Choice("type", "sync", "sync", "two-way", "mount")
	f := Folder{
		Guest:     path.Clean(b.Label),
		Mount:     kind == "mount",
		TwoWay:    kind == "two-way",
		GitIgnore: b.Bool("gitignore", false),
		Create:    b.Bool("create", false),
		Owner:     b.String("owner", ""),
		Group:     b.String("group", ""),
		Exclude:   b.Strings("exclude"),
		Block:     b,
	}
	if host := b.String("host", ""); f.Create && host != "" && isMissing(resolve(b.dir, host)) {
		f.Host = resolve(b.dir, host)
	} else if f.Host = b.Path("host"); f.Host != "" && !isFolder(f.Host) {
		b.Faultf("host", "host is a file, not a folder").WithHint("a file provisioner copies single files.")
	}
	for _, account := range [][2]string{{"owner", f.Owner}, {"group", f.Group}} {
		switch attribute, name := account[0], account[1]; {
		case name == "":
		case f.Mount:
			b.Faultf(attribute, "a mount shows the host's own ids, so it takes no %s", attribute).WithHint(`remove it, or use type = "two-way".`)
		case !accountName().MatchString(name):
			b.Faultf(attribute, "%s %q is neither a name nor a number", attribute, name).
				WithHint(`write one name in each, as in owner = "www-data" and group = "www-data".`)
		}
	}
	if f.Mount && f.GitIgnore {
		b.Faultf("gitignore", "a mount shares the whole folder, so it cannot leave anything out").WithHint(`remove gitignore, or use type = "two-way".`)
	}
	b.Require("host")
	if !path.IsAbs(f.Guest) || f.Guest == "/" || strings.ContainsFunc(f.Guest, unicode.IsControl) {
		b.Faultf("", "a folder's label is its absolute path in the guest, such as \"/project\"")
	}
	if f.Mount && len(f.Exclude) > 0 {
		b.Faultf("exclude", "a mount shares the whole folder, so it cannot exclude anything").WithHint(`remove exclude, or use type = "two-way".`)
	}
	return f
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// Mounts returns the machine's live folders.
func (m *Machine) Mounts() []Folder {
	return slices.DeleteFunc(slices.Clone(m.Folders), func(f Folder) bool { return !f.Mount })
}

// maxDiskName is the length of a virtio disk's serial number.
const maxDiskName = 20

func disk(b *Block) state.Disk {
	if checkName(b, "", "disk", b.Label) && len(b.Label) > maxDiskName {
		b.Faultf("", "a disk's name can have at most %d characters", maxDiskName)
	}
	d := state.Disk{Name: b.Label, Size: b.Size("size", GiB)}
	b.Require("size")
	return d
}
