package workspace

import (
	"cmp"
	"net/netip"
	"strconv"

	"devbox/internal/box"
	"devbox/internal/companion"
	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/provider"
	"devbox/internal/state"
)

func (p *Project) Env() machine.Env {
	return machine.Env{
		Dir: p.File.Dir, Home: p.Home, Boxes: p.Boxes, Guests: p.guests, Project: p.Record,
		Connect: p.Connect, Hosts: p.hostsOf, BrokenDevfile: p.Faults != nil, Waking: p.waking, Program: p.Program, Shared: p.Shared,
	}
}

// Slot is the named machine, whether it is declared, created, both or neither.
func (p *Project) Slot(name string) machine.Slot {
	s := machine.Slot{Env: p.Env(), Name: name, Task: p.UI.Task(name), Settings: machine.Settings{Undeclared: true}}
	if m := p.Declared(name); m != nil {
		s.Settings = machine.Settings{
			BootTimeout: p.Choices[name].bootTimeout, ForwardAgent: m.SSH.ForwardAgent, Password: m.SSH.Password, PrivateKey: m.SSH.PrivateKey,
			Egress: m.Egress, Folders: m.Folders, Companion: companion.Settings{Ports: m.AutoPorts, Reserved: ReservedPorts(p)},
		}
	} else if r := p.Existing[name]; r != nil {
		s.Settings.ForwardAgent = r.Login.ForwardAgent
	}
	return s
}

// Declaration is what the Devfile says of a declared machine.
func (p *Project) Declaration(name string) machine.Declared {
	m, c := p.Declared(name), p.Choices[name]
	mounter, _ := p.Configs[c.Kind.Name].(provider.Mounter)
	return machine.Declared{
		Mounter: mounter, Provisioned: len(m.Provisioners)+len(p.File.Provisioners) > 0,
		Config: m, Kind: c.Kind, Options: c.Options, Spec: WantedSpec(p, m), Box: p.BoxRef(m), LockFile: p.LockFile,
		Place: func() (machine.Place, error) { return p.NewPlace(c.Kind.Name) },
	}
}

// settingProvider is the provider that the Devfile named, which --provider may have beaten.
const settingProvider = "provider"

// WantedSpec is the shape that the Devfile asks for. An address that is not assigned yet is left out.
func WantedSpec(p *Project, m *devfile.Machine) state.Spec {
	spec := state.Spec{
		Arch: m.Arch, Firmware: m.Firmware, CPUs: m.CPUs, Memory: m.Memory, DiskSize: m.DiskSize,
		Hostname: m.Hostname, CloudInit: m.CloudInit.Digest(), NICs: wantedNICs(p, m), Disks: m.Disks, Fenced: m.Egress != nil,
		Settings: append([]state.Setting{
			{Name: settingProvider, Value: m.Provider},
			{Name: "ssh.enabled", Value: strconv.FormatBool(m.SSH.Enabled)},
			{Name: "ssh.user", Value: m.SSH.User},
			{Name: "ssh.insert_key", Value: strconv.FormatBool(m.SSH.InsertKey)},
		}, p.Choices[m.Name].Options.Settings()...),
	}
	if p.Choices[m.Name].Options.NeedsBox() {
		spec.Box, spec.Checksum = box.Public(m.Box), box.Public(m.BoxChecksum)
	}
	for _, port := range m.Ports {
		spec.Ports = append(spec.Ports, port.Port)
	}
	for _, f := range m.Mounts() {
		spec.Mounts = append(spec.Mounts, state.Mount{Host: f.Host, Guest: f.Guest})
	}
	return spec
}

func wantedNICs(p *Project, m *devfile.Machine) (nics []state.NIC) {
	for _, declared := range m.NICs {
		n, ip, cidr := declared.Network, declared.IP, declared.Network.CIDR
		nic := state.NIC{Network: n.Name, Mode: n.Mode, Bridge: n.Bridge, Gateway: n.Gateway, Domain: n.Domain, DNS: n.DNS, Search: n.Search}
		if p.Record != nil && n.Mode != state.Bridge && !ip.IsValid() {
			if subnet := p.Record.Subnets[n.Name]; subnet != nil && subnet.CIDR == cmp.Or(cidr, subnet.CIDR) {
				ip, cidr = subnet.Leases[m.Name], subnet.CIDR
			}
		}
		if declared.Unconfigured {
			nic = state.NIC{Network: n.Name, Mode: n.Mode, Bridge: n.Bridge, Domain: n.Domain, Unconfigured: true}
			if n.Mode != state.Bridge {
				nic.Range = cidr
			}
		} else if ip.IsValid() {
			nic.Address = netip.PrefixFrom(ip, cidr.Bits())
			if n.Mode == state.NAT && !n.Hostless {
				nic.Gateway = cidr.Addr().Next()
			}
		}
		nic.FixedMAC, nic.Device, nic.Hostless = declared.MAC, declared.Device, n.Hostless
		nics = append(nics, nic)
	}
	return nics
}

// ReservedPorts are those of this computer that the Devfile's port blocks need.
func ReservedPorts(p *Project) (reserved []int) {
	for _, m := range p.File.Machines {
		for _, port := range m.Ports {
			if port.Host != 0 && port.Protocol == "tcp" && !machine.IsRemote(p.Existing[m.Name]) {
				reserved = append(reserved, port.Host)
			}
		}
	}
	return reserved
}
