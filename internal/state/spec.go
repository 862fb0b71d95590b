package state

import (
	"cmp"
	"net/netip"
)

// Spec is a machine's shape: what a Devfile asks for, once addresses are
// assigned, and what a record says was applied. A size of zero is the
// template's or the box's own.
type Spec struct {
	Box       string    `json:"box,omitempty"`
	Checksum  string    `json:"box_checksum,omitempty"`
	Arch      string    `json:"arch"`
	Firmware  string    `json:"firmware,omitempty"`
	CPUs      int       `json:"cpus,omitempty"`
	Memory    int64     `json:"memory,omitempty"` // bytes, as every size
	DiskSize  int64     `json:"disk_size,omitempty"`
	Hostname  string    `json:"hostname"`
	CloudInit string    `json:"cloud_init,omitempty"` // a digest: the text may hold secrets
	NICs      []NIC     `json:"nics,omitempty"`
	Ports     []Port    `json:"ports,omitempty"`
	Mounts    []Mount   `json:"mounts,omitempty"`
	Disks     []Disk    `json:"disks,omitempty"`
	Settings  []Setting `json:"settings,omitempty"`
	// Fenced means that its only way out leads through a gateway.
	Fenced bool `json:"fenced,omitempty"`
}

// NetworkMode is how a network meets the world.
type NetworkMode string

// The network modes.
const (
	NAT      NetworkMode = "nat"
	Isolated NetworkMode = "isolated"
	Bridge   NetworkMode = "bridge"
)

// NIC is an interface on one of the project's networks.
type NIC struct {
	Network string       `json:"network"`
	Mode    NetworkMode  `json:"mode"`
	Bridge  string       `json:"bridge,omitempty"`
	Address netip.Prefix `json:"address,omitzero"` // with the network's length; not valid means DHCP
	Gateway netip.Addr   `json:"gateway,omitzero"`
	Domain  string       `json:"domain,omitempty"`
	DNS     []string     `json:"dns,omitempty"`
	Search  []string     `json:"dns_search,omitempty"`
	// FixedMAC and Device, the guest's name for it, are set only where the Devfile has made a choice.
	Device   string `json:"device,omitempty"`
	FixedMAC string `json:"mac,omitempty"`
	// Unconfigured means no address and no DHCP: the guest sets it up. Range then stands in for Address, except on a bridge.
	Unconfigured bool         `json:"unconfigured,omitempty"`
	Range        netip.Prefix `json:"range,omitzero"`
	// Hostless means that only machines are on its network, since one of them is fenced.
	Hostless bool `json:"hostless,omitempty"`
}

// Subnet is the range of the NIC's network, if that is known.
func (n NIC) Subnet() netip.Prefix { return cmp.Or(n.Address, n.Range).Masked() }

// Port is a forward from the hypervisor's host to the guest.
type Port struct {
	Name     string     `json:"name"`
	Protocol string     `json:"protocol"`
	Bind     netip.Addr `json:"bind"`
	Guest    int        `json:"guest"`
	Host     int        `json:"host,omitempty"` // zero: any free port
}

// Mount is a host folder shared live.
type Mount struct {
	Host  string `json:"host"`
	Guest string `json:"guest"`
}

// Disk is an extra disk.
type Disk struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

// Setting is any other attribute whose change `plan` should show. It never holds a secret.
type Setting struct {
	Name   string `json:"name"`
	Value  string `json:"value"`
	Reload bool   `json:"reload,omitempty"` // reload applies a change; otherwise it takes a rebuild
}

// Setting returns the value of the named setting, or "".
func (s Spec) Setting(name string) string {
	for _, setting := range s.Settings {
		if setting.Name == name {
			return setting.Value
		}
	}
	return ""
}
