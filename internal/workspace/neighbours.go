package workspace

import (
	"net/netip"
	"slices"
	"strings"

	"devbox/internal/guest"
	"devbox/internal/state"
)

// neighbour is a machine as others see it: as it is if it exists, else as it will be.
type neighbour struct {
	Name     string
	Hostname string
	Aliases  []string
	Nics     []state.NIC
	leased   map[string]netip.Addr
}

func NeighbourOf(r *state.Machine) neighbour {
	return neighbour{Name: r.Name, Hostname: r.Spec.Hostname, Nics: r.Spec.NICs, leased: r.Leased}
}

// withAliases adds the Devfile's present ones, which need no reload.
func withAliases(p *Project, n neighbour) neighbour {
	if m := p.Declared(n.Name); m != nil {
		n.Aliases = m.Aliases
	}
	return n
}

func (n neighbour) Address(nic state.NIC) netip.Addr {
	if nic.Address.IsValid() {
		return nic.Address.Addr()
	}
	return n.leased[nic.Network]
}

// Addresses returns those that are known, by network.
func (n neighbour) Addresses() map[string]string {
	known := map[string]string{}
	for _, nic := range n.Nics {
		if ip := n.Address(nic); ip.IsValid() {
			known[nic.Network] = ip.String()
		}
	}
	return known
}

// FirstAddress returns "" if there is none.
func (n neighbour) FirstAddress() string {
	for _, nic := range n.Nics {
		if ip := n.Address(nic); ip.IsValid() {
			return ip.String()
		}
	}
	return ""
}

func (n neighbour) Names(domain string) []string {
	short, _, _ := strings.Cut(n.Hostname, ".")
	names := []string{n.Hostname, short, n.Name}
	if domain != "" {
		names = append(names, short+"."+domain, n.Name+"."+domain)
	}
	var distinct []string
	for _, name := range append(names, n.Aliases...) {
		if !slices.Contains(distinct, name) {
			distinct = append(distinct, name)
		}
	}
	return distinct
}

// Neighbours returns every machine of the project. Those yet to come are included, so that most are known from the start.
func (p *Project) Neighbours(records map[string]*state.Machine) (all []neighbour) {
	for _, name := range p.Names() {
		if r := records[name]; r.Exists() {
			all = append(all, withAliases(p, NeighbourOf(r)))
		} else if m := p.Declared(name); m != nil {
			all = append(all, neighbour{Name: name, Hostname: m.Hostname, Aliases: m.Aliases, Nics: wantedNICs(p, m)})
		}
	}
	return all
}

// hostsOf returns the names that a guest should know: its own, and those on its networks.
func (p *Project) hostsOf(r *state.Machine) (hosts []guest.Host, err error) {
	self := withAliases(p, NeighbourOf(r))
	if self.FirstAddress() == "" {
		hosts = []guest.Host{guest.OwnHost(self.Names("")...)}
	}
	if len(r.Spec.NICs) == 0 {
		return hosts, nil
	}
	records, err := ReadRecords(p.Record)
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(p.Neighbours(records), func(n neighbour) bool { return n.Name == r.Name })
	for _, own := range r.Spec.NICs {
		for _, n := range append([]neighbour{self}, others...) {
			for _, nic := range n.Nics {
				if ip := n.Address(nic); nic.Network == own.Network && ip.IsValid() {
					hosts = append(hosts, guest.Host{Address: ip, Names: n.Names(own.Domain)})
				}
			}
		}
	}
	return hosts, nil
}
