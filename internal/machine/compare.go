package machine

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/box"
	"devbox/internal/devfile"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// The commands that apply a difference.
const (
	Up      = "up"
	Reload  = "reload"
	Rebuild = "rebuild"
	Destroy = "destroy"
)

// Difference is one way in which a machine is not what the Devfile says.
type Difference struct {
	What    string `json:"what"`
	From    string `json:"from"`
	To      string `json:"to"`
	Command string `json:"command"` // the one that applies it
	// Reason names the files that make a provisioner run again.
	Reason string `json:"reason,omitempty"`
}

func (d Difference) String() string {
	if d.Reason != "" {
		return d.What + " (" + d.Reason + ")"
	}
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
		*c = append(*c, Difference{What: what, From: from, To: to, Command: command})
	}
	return from != to && command == Reload
}

// size is note for a size, which the Devfile may leave unset and a disk may only gain.
func (c *comparison) size(what string, have *int64, want int64, shrink string) {
	command := Reload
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

// Compare returns the Spec that reload would leave, and every difference from the Devfile.
func Compare(d Declared, r *state.Machine) (state.Spec, []Difference) {
	want, next := d.Spec, r.Spec
	var c comparison
	// A record may hold a URL's user name, which is no part of what the box is.
	c.note("box", box.Public(next.Box), want.Box, Rebuild)
	c.note("box_checksum", box.Public(next.Checksum), want.Checksum, Rebuild)
	c.note("arch", next.Arch, want.Arch, Rebuild)
	if firmware := cmp.Or(r.Firmware, "bios"); want.Arch != "arm64" {
		c.note("firmware", firmware, cmp.Or(want.Firmware, firmware), Rebuild)
	}
	c.note("hostname", next.Hostname, want.Hostname, Rebuild)
	c.note("cloud_init", next.CloudInit, want.CloudInit, Rebuild)
	if want.CPUs != 0 && c.note("cpus", strconv.Itoa(next.CPUs), strconv.Itoa(want.CPUs), Reload) {
		next.CPUs = want.CPUs
	}
	c.size("memory", &next.Memory, want.Memory, Reload)
	c.size("disk_size", &next.DiskSize, want.DiskSize, Rebuild)
	if c.note("egress", map[bool]string{true: "fenced"}[next.Fenced], map[bool]string{true: "fenced"}[want.Fenced], Reload) {
		next.Fenced = want.Fenced
	} else if want.Fenced && !slices.Equal(r.Allow, d.Config.Egress.Allow) {
		c = append(c, allowDifference(r.Allow, d.Config.Egress.Allow))
	}
	next.Disks = c.disks(next.Disks, want.Disks)
	next.Settings = c.settings(next, want.Settings)

	nicCommand := Reload
	if !d.Kind.Can.ReachWithoutNICs {
		nicCommand = Rebuild // there a first boot configures them
	}
	if compareLists(&c, next.NICs, want.NICs, nicCommand, describeNIC) {
		next.NICs = want.NICs
	}
	compareLists(&c, next.Ports, want.Ports, Up, describePort)
	next.Ports = want.Ports
	if compareLists(&c, next.Mounts, want.Mounts, Reload, describeMount) {
		next.Mounts = want.Mounts
	}
	return next, c.shown(d)
}

// shown hides the values that come from sensitive variables.
func (c *comparison) shown(d Declared) []Difference {
	differences := slices.Clone(*c)
	for i, found := range differences {
		differences[i].From, differences[i].To = d.Config.Shown(found.What, found.From), d.Config.Shown(found.What, found.To)
	}
	return differences
}

// disks keeps those that the Devfile no longer names: only a rebuild drops one.
func (c *comparison) disks(have, want []state.Disk) []state.Disk {
	next := slices.Clone(have)
	for _, d := range have {
		if !slices.ContainsFunc(want, func(w state.Disk) bool { return w.Name == d.Name }) {
			c.note("disk "+d.Name, sizeText(d.Size), "", Rebuild)
		}
	}
	for _, w := range want {
		at := slices.IndexFunc(next, func(d state.Disk) bool { return d.Name == w.Name })
		if at < 0 {
			at = len(next)
			next = append(next, state.Disk{Name: w.Name})
		}
		c.size("disk "+w.Name, &next[at].Size, w.Size, Rebuild)
	}
	return next
}

func (c *comparison) settings(have state.Spec, want []state.Setting) []state.Setting {
	next := slices.Clone(have.Settings)
	for _, w := range want {
		command := Rebuild
		if w.Reload {
			command = Reload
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
		before[name] = value
		names = append(names, name)
	}
	for i, item := range want {
		name, value := describe(i, item)
		after[name] = value
		if before[name] == "" {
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
	} else if nic.Unconfigured {
		words[0] = "not configured"
	}
	if nic.Range.IsValid() {
		words = append(words, nic.Range.String())
	}
	words = slices.Concat(words, nic.DNS, nic.Search)
	if nic.Domain != "" {
		words = append(words, "in "+nic.Domain)
	}
	if nic.FixedMAC != "" {
		words = append(words, "MAC "+nic.FixedMAC)
	}
	if nic.Device != "" {
		words = append(words, "named "+nic.Device)
	}
	if nic.Hostless {
		words = append(words, "without this computer")
	}
	if i > 0 {
		words = append(words, fmt.Sprintf("as number %d", i+1))
	}
	return "nic " + nic.Network, strings.Join(words, ", ")
}

func describeMount(_ int, m state.Mount) (name, value string) { return "mount " + m.Guest, m.Host }

func describePort(_ int, port state.Port) (name, value string) {
	host := "any"
	if port.Host != 0 {
		host = strconv.Itoa(port.Host)
	}
	return "port " + port.Name, fmt.Sprintf("%s:%s to %d/%s", port.Bind, host, port.Guest, port.Protocol)
}
