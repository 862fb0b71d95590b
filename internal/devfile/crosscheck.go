package devfile

import (
	"net/netip"
	"slices"
	"strings"

	"devbox/internal/ui"
)

// crossCheck finds the faults that lie between machines.
func (l *loader) crossCheck() {
	l.checkDependencies()
	var primary *Machine
	type place struct {
		network string
		ip      netip.Addr
	}
	addresses := map[place]string{}
	macs := map[[2]string]string{}
	ports := hostPorts{}
	for _, m := range l.file.Machines {
		fence(m)
		if m.Primary && primary != nil {
			m.Block.Faultf("primary", "%s is already the primary machine", primary.Name)
		} else if m.Primary {
			primary = m
		}
		for i, nic := range m.NICs {
			if nic.Device != "" && slices.ContainsFunc(m.NICs[:i], func(other NIC) bool { return other.Device == nic.Device }) {
				nic.Block.Faultf("device", "another nic of this machine is already named %s", nic.Device)
			}
			at := place{nic.Network.Name, nic.IP}
			if owner := addresses[at]; owner != "" && nic.IP.IsValid() {
				nic.Block.Faultf("ip", "%s is already the address of %s", nic.IP, owner)
			} else {
				addresses[at] = m.Name
			}
			// A guest finds its interfaces by their MACs, so they must also differ within a machine.
			for _, among := range []string{"network " + nic.Network.Name, "machine " + m.Name} {
				if owner := macs[[2]string{among, nic.MAC}]; owner != "" && nic.MAC != "" {
					nic.Block.Faultf("mac", "%s is already the MAC of %s", nic.MAC, owner).WithHint("choose another, or leave mac out.")
					break
				}
				macs[[2]string{among, nic.MAC}] = m.Name
			}
		}
		for _, p := range m.Ports {
			ports.claim(m, p)
		}
	}
}

type portClaim struct {
	machine string
	Port
}

type hostPorts map[int][]portClaim

func (h hostPorts) claim(m *Machine, p Port) {
	if p.Host == 0 {
		return
	}
	for _, other := range h[p.Host] {
		if other.Protocol == p.Protocol && (other.Bind == p.Bind || other.Bind.IsUnspecified() || p.Bind.IsUnspecified()) {
			p.Block.Faultf("host", "host port %d is already port %q of %s", p.Host, other.Name, other.machine).
				WithHint("choose another, or leave host out to get a free one.")
			return
		}
	}
	h[p.Host] = append(h[p.Host], portClaim{m.Name, p})
}

// checkDependencies also spells out each group in depends_on as its machines.
func (l *loader) checkDependencies() {
	f := l.file
	names := make([]string, len(f.Machines))
	for i, m := range f.Machines {
		names[i] = m.Name
	}
	for _, m := range f.Machines {
		var machines []string
		for _, name := range m.DependsOn {
			if f.byName[name] != nil {
				machines = append(machines, name)
			} else if members, found := f.Members(name); found {
				machines = append(machines, slices.DeleteFunc(members, func(member string) bool { return member == m.Name })...)
			} else if !l.excused(name) {
				m.Block.Faultf("depends_on", "there is no machine or group %q%s", name, ui.DidYouMean(name, slices.Concat(names, f.GroupNames())))
			}
		}
		listed := map[string]bool{}
		m.DependsOn = slices.DeleteFunc(machines, func(name string) bool {
			again := listed[name]
			listed[name] = true
			return again
		})
	}
	if cycle := findCycle(names, func(name string) []string { return f.byName[name].DependsOn }); cycle != nil {
		f.byName[cycle[0]].Block.Faultf("depends_on", "depends_on forms a cycle: %s", strings.Join(cycle, " -> "))
	}
}
