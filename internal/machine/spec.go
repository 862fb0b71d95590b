package machine

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/box"
	"devbox/internal/devfile"
	"devbox/internal/state"
	"devbox/internal/ui"
)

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
		if ip.IsValid() {
			if nic.Address = netip.PrefixFrom(ip, cidr.Bits()); n.Mode == state.NAT {
				nic.Gateway = cidr.Addr().Next()
			}
		}
		nics = append(nics, nic)
	}
	return nics
}

// The commands that apply a difference.
const (
	up      = "up"
	reload  = "reload"
	rebuild = "rebuild"
	destroy = "destroy"
)

// Difference is one way in which a machine is not what the Devfile says.
type Difference struct {
	What    string `json:"what"`
	From    string `json:"from"`
	To      string `json:"to"`
	Command string `json:"command"` // the one that applies it
}

func (d Difference) String() string {
	if d.From == "" && d.To == "" {
		return d.What
	}
	return fmt.Sprintf("%s: %s -> %s", d.What, cmp.Or(d.From, "none"), cmp.Or(d.To, "none"))
}

// comparison collects differences.
type comparison []Difference

// note adds a difference, if there is one, and reports whether reload applies it.
func (c *comparison) note(what, from, to, command string) bool {
	if from != to {
		*c = append(*c, Difference{what, from, to, command})
	}
	return from != to && command == reload
}

// size is note for a size, which the Devfile may leave unset and a disk may only gain.
func (c *comparison) size(what string, have *int64, want int64, shrink string) {
	command := reload
	if want < *have {
		command = shrink
	}
	if want != 0 && c.note(what, sizeText(*have), sizeText(want), command) {
		*have = want
	}
}

// sizeText is exact, so that two sizes that differ never read the same.
func sizeText(n int64) string {
	switch {
	case n == 0:
		return ""
	case n%(devfile.GiB/2) == 0 && n < 1024*devfile.GiB:
		return ui.Bytes(n)
	}
	return fmt.Sprintf("%dMiB", n/devfile.MiB)
}

// compare returns the Spec that reload would leave, and every difference from the Devfile.
func (p *Project) compare(m *devfile.Machine, r *state.Machine) (state.Spec, []Difference) {
	want, next := p.wanted(m), r.Spec
	var c comparison
	// A record may hold a URL's user name, which is no part of what the box is.
	c.note("box", box.Public(next.Box), want.Box, rebuild)
	c.note("box_checksum", box.Public(next.Checksum), want.Checksum, rebuild)
	c.note("arch", next.Arch, want.Arch, rebuild)
	if firmware := cmp.Or(r.Firmware, "bios"); want.Arch != "arm64" {
		c.note("firmware", firmware, cmp.Or(want.Firmware, firmware), rebuild)
	}
	c.note("hostname", next.Hostname, want.Hostname, rebuild)
	c.note("cloud_init", next.CloudInit, want.CloudInit, rebuild)
	if want.CPUs != 0 && c.note("cpus", strconv.Itoa(next.CPUs), strconv.Itoa(want.CPUs), reload) {
		next.CPUs = want.CPUs
	}
	c.size("memory", &next.Memory, want.Memory, reload)
	c.size("disk_size", &next.DiskSize, want.DiskSize, rebuild)
	next.Disks, next.Settings = c.disks(next.Disks, want.Disks), c.settings(next, want.Settings)

	nicCommand := reload
	if p.choices[m.Name].kind.Cluster {
		nicCommand = rebuild // there a first boot configures them
	}
	if compareLists(&c, next.NICs, want.NICs, nicCommand, describeNIC) {
		next.NICs = want.NICs
	}
	if compareLists(&c, next.Ports, want.Ports, reload, describePort) {
		next.Ports = want.Ports
	}
	if compareLists(&c, next.Mounts, want.Mounts, reload, func(_ int, m state.Mount) (string, string) { return "mount " + m.Guest, m.Host }) {
		next.Mounts = want.Mounts
	}
	return next, c
}

// disks keeps those that the Devfile no longer names: only a rebuild drops one.
func (c *comparison) disks(have, want []state.Disk) []state.Disk {
	next := slices.Clone(have)
	for _, d := range have {
		if !slices.ContainsFunc(want, func(w state.Disk) bool { return w.Name == d.Name }) {
			c.note("disk "+d.Name, sizeText(d.Size), "", rebuild)
		}
	}
	for _, w := range want {
		at := slices.IndexFunc(next, func(d state.Disk) bool { return d.Name == w.Name })
		if at < 0 {
			at, next = len(next), append(next, state.Disk{Name: w.Name})
		}
		c.size("disk "+w.Name, &next[at].Size, w.Size, rebuild)
	}
	return next
}

func (c *comparison) settings(have state.Spec, want []state.Setting) []state.Setting {
	next := slices.Clone(have.Settings)
	for _, w := range want {
		command := rebuild
		if w.Reload {
			command = reload
		}
		if c.note(w.Name, have.Setting(w.Name), w.Value, command) {
			next = append(slices.DeleteFunc(next, func(s state.Setting) bool { return s.Name == w.Name }), w)
		}
	}
	return next
}

// compareLists notes what comes, goes and changes, and reports whether reload applies any of it.
func compareLists[T any](c *comparison, have, want []T, command string, describe func(int, T) (name, value string)) (applies bool) {
	before, after := map[string]string{}, map[string]string{}
	var names []string
	for i, item := range have {
		name, value := describe(i, item)
		before[name], names = value, append(names, name)
	}
	for i, item := range want {
		name, value := describe(i, item)
		if after[name] = value; before[name] == "" {
			names = append(names, name)
		}
	}
	for _, name := range names {
		applies = c.note(name, before[name], after[name], command) || applies
	}
	return applies
}

func describeNIC(i int, nic state.NIC) (name, value string) {
	words := []string{"an assigned address", string(nic.Mode)}
	if nic.Mode == state.Bridge {
		words = []string{"DHCP", "bridge " + nic.Bridge}
		if nic.Gateway.IsValid() {
			words = append(words, "via "+nic.Gateway.String())
		}
	}
	if nic.Address.IsValid() {
		words[0] = nic.Address.String()
	}
	words = slices.Concat(words, nic.DNS, nic.Search)
	if nic.Domain != "" {
		words = append(words, "in "+nic.Domain)
	}
	if i > 0 {
		words = append(words, fmt.Sprintf("as number %d", i+1))
	}
	return "nic " + nic.Network, strings.Join(words, ", ")
}

func describePort(_ int, port state.Port) (name, value string) {
	host := "any"
	if port.Host != 0 {
		host = strconv.Itoa(port.Host)
	}
	return "port " + port.Name, fmt.Sprintf("%s:%s to %d/%s", port.Bind, host, port.Guest, port.Protocol)
}

// reportDifferences is all that `up` does about a changed Devfile.
func (v *vm) reportDifferences() {
	_, differences := v.p.compare(v.config, v.record)
	for _, d := range differences {
		v.task.Warnf("%s; `devbox %s %s` applies it", d, d.Command, v.name)
	}
}
