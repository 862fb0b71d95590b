// Package libvirt runs machines on QEMU through libvirt's API alone, so that a remote host works like a local one.
package libvirt

import (
	"cmp"
	"os"
	"regexp"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/state"
)

// Kind is libvirt's entry in the table of providers.
var Kind = provider.Kind{
	Name: name, Configure: configure,
	Can: provider.Abilities{
		ForwardPorts: true, MountFolders: true, Fence: true, ShareImages: true,
		ReachWithoutNICs: true, KeepSeedPrivate: true, LockBoxLogins: true,
	},
}

const (
	name          = "libvirt"
	defaultPool   = "devbox"
	defaultCPUs   = 2
	defaultMemory = devfile.GiB
	uriVariable   = "LIBVIRT_DEFAULT_URI"
)

type config struct {
	uri  string // empty: chosen
	pool string
}

var plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.+-]*$`)

func configure(b *devfile.Block) provider.Config {
	c := config{uri: b.String("uri", ""), pool: plain(b, "pool", defaultPool)}
	if c.uri != "" {
		if _, err := parseURI(c.uri); err != nil {
			b.Faultf("uri", "%v", err).WithHint(uriHint)
		}
	}
	c.uri = cmp.Or(c.uri, os.Getenv(uriVariable))
	return c
}

func plain(b *devfile.Block, attribute, fallback string) string {
	value := b.String(attribute, fallback)
	if value != fallback && !plainName.MatchString(value) {
		b.Faultf(attribute, "%q is not a valid %s", value, attribute).WithHint("use letters, digits, -, _ and dots.")
	}
	return value
}

// The settings of a machine's libvirt block, as they are named in its record.
const (
	settingDomainType  = "libvirt.domain_type"
	settingCPUModel    = "libvirt.cpu_model"
	settingMachineType = "libvirt.machine_type"
	settingGraphics    = "libvirt.graphics"
)

type options []state.Setting

func (options) NeedsBox() bool              { return true }
func (o options) Settings() []state.Setting { return o }

func (c config) Machine(m *devfile.Machine) provider.Options {
	m.CPUs, m.Memory = cmp.Or(m.CPUs, defaultCPUs), cmp.Or(m.Memory, defaultMemory)
	mounts := m.Mounts()
	if u, err := parseURI(c.uri); err == nil && u.remote() {
		for _, f := range mounts {
			f.Block.Faultf("type", "a mount needs the hypervisor on this computer, and it is on %s", u.host).
				WithHint(`use type = "two-way".`)
		}
		for _, port := range m.Ports {
			if port.Protocol == "udp" && m.Egress != nil {
				port.Block.Faultf("protocol", "a fenced machine on %s can have no UDP port, since QEMU would drop its answers", u.host).
					WithHint("remove the port or the egress block.")
			}
		}
	}
	if len(m.NICs) == maxNICs && m.Egress != nil {
		m.Egress.Block.Faultf("", "a fenced machine can have at most %d nics", maxNICs-1)
	}
	if len(m.NICs) > maxNICs || len(m.Disks) > maxDisks || len(mounts) > maxMounts {
		m.Block.Faultf("", "a machine can have at most %d nics, %d extra disks and %d mounts", maxNICs, maxDisks, maxMounts)
	}
	if !m.SSH.Enabled && len(m.NICs) > 0 {
		m.SSH.Block.Faultf("enabled", "a nic needs SSH, through which devbox configures it on libvirt").WithHint("remove the nics, or enable ssh.")
	}
	b := m.Block.Child(name)
	return options{
		{Name: settingDomainType, Value: b.Choice("domain_type", auto, auto, kvm, qemu), Reload: true},
		{Name: settingCPUModel, Value: plain(b, "cpu_model", "")},
		{Name: settingMachineType, Value: plain(b, "machine_type", "")},
		{Name: settingGraphics, Value: b.Choice("graphics", "none", "none", "spice", "vnc")},
	}
}

func (c config) Endpoint() (string, error) {
	switch {
	case c.uri != "":
		_, err := parseURI(c.uri)
		return c.uri, err
	case mayUseSystem():
		return systemURI, nil
	}
	return sessionURI, nil
}
