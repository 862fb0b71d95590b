package project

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

func (p *Project) env() machine.Env {
	return machine.Env{
		Home: p.Home, Boxes: p.Boxes, Guests: p.guests, Project: p.record,
		Connect: p.connect, Hosts: p.hostsOf, BrokenDevfile: p.Faults != nil, Waking: p.waking, Program: p.Program,
	}
}

// slot is the named machine, whether it is declared, created, both or neither.
func (p *Project) slot(name string) machine.Slot {
	s := machine.Slot{Env: p.env(), Name: name, Task: p.UI.Task(name), Settings: machine.Settings{Undeclared: true}}
	if m := p.declared(name); m != nil {
		s.Settings = machine.Settings{
			BootTimeout: p.choices[name].bootTimeout, ForwardAgent: m.SSH.ForwardAgent, Password: m.SSH.Password, PrivateKey: m.SSH.PrivateKey,
			Folders: m.Folders, Companion: companion.Settings{Ports: m.AutoPorts, Reserved: p.reservedPorts()},
		}
	} else if r := p.existing[name]; r != nil {
		s.Settings.ForwardAgent = r.Login.ForwardAgent
	}
	return s
}

// declaration is what the Devfile says of a declared machine.
func (p *Project) declaration(name string) machine.Declared {
	m, c := p.declared(name), p.choices[name]
	mounter, _ := p.configs[c.kind.Name].(provider.Mounter)
	return machine.Declared{
		Mounter: mounter,
		Config:  m, Kind: c.kind, Options: c.options, Spec: p.wanted(m), Box: p.boxRef(m), LockFile: p.lockFile,
		Place: func() (machine.Place, error) { return p.newPlace(c.kind.Name) },
	}
}

// settingProvider is the provider that the Devfile named, which --provider may have beaten.
const settingProvider = "provider"

// wanted is the shape that the Devfile asks for. An address that is not assigned yet is left out.
func (p *Project) wanted(m *devfile.Machine) state.Spec {
	spec := state.Spec{
		Arch: m.Arch, Firmware: m.Firmware, CPUs: m.CPUs, Memory: m.Memory, DiskSize: m.DiskSize,
		Hostname: m.Hostname, CloudInit: m.CloudInit.Digest(), NICs: p.wantedNICs(m), Disks: m.Disks,
		Settings: append([]state.Setting{
			{Name: settingProvider, Value: m.Provider},
			{Name: "ssh.enabled", Value: strconv.FormatBool(m.SSH.Enabled)},
			{Name: "ssh.user", Value: m.SSH.User},
			{Name: "ssh.insert_key", Value: strconv.FormatBool(m.SSH.InsertKey)},
		}, p.choices[m.Name].options.Settings()...),
	}
	if p.choices[m.Name].options.NeedsBox() {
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

func (p *Project) wantedNICs(m *devfile.Machine) (nics []state.NIC) {
	for _, declared := range m.NICs {
		n, ip, cidr := declared.Network, declared.IP, declared.Network.CIDR
		nic := state.NIC{Network: n.Name, Mode: n.Mode, Bridge: n.Bridge, Gateway: n.Gateway, Domain: n.Domain, DNS: n.DNS, Search: n.Search}
		if p.record != nil && n.Mode != state.Bridge && !ip.IsValid() {
			if subnet := p.record.Subnets[n.Name]; subnet != nil && subnet.CIDR == cmp.Or(cidr, subnet.CIDR) {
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
			if n.Mode == state.NAT {
				nic.Gateway = cidr.Addr().Next()
			}
		}
		nics = append(nics, nic)
	}
	return nics
}
