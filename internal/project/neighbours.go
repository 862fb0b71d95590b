package project

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"devbox/internal/guest"
	"devbox/internal/state"
)

// neighbour is a machine as others see it: as it is if it exists, else as it will be.
type neighbour struct {
	name     string
	hostname string
	nics     []state.NIC
	leased   map[string]netip.Addr
}

func neighbourOf(r *state.Machine) neighbour {
	return neighbour{r.Name, r.Spec.Hostname, r.Spec.NICs, r.Leased}
}

func (n neighbour) address(nic state.NIC) netip.Addr {
	if nic.Address.IsValid() {
		return nic.Address.Addr()
	}
	return n.leased[nic.Network]
}

// addresses returns those that are known, by network.
func (n neighbour) addresses() map[string]string {
	known := map[string]string{}
	for _, nic := range n.nics {
		if ip := n.address(nic); ip.IsValid() {
			known[nic.Network] = ip.String()
		}
	}
	return known
}

// firstAddress returns "" if there is none.
func (n neighbour) firstAddress() string {
	for _, nic := range n.nics {
		if ip := n.address(nic); ip.IsValid() {
			return ip.String()
		}
	}
	return ""
}

func (n neighbour) names(domain string) []string {
	short, _, _ := strings.Cut(n.hostname, ".")
	names := []string{n.hostname, short, n.name}
	if domain != "" {
		names = append(names, short+"."+domain, n.name+"."+domain)
	}
	var distinct []string
	for _, name := range names {
		if !slices.Contains(distinct, name) {
			distinct = append(distinct, name)
		}
	}
	return distinct
}

// neighbours returns every machine of the project. Those yet to come are included, so that most are known from the start.
func (p *Project) neighbours(records map[string]*state.Machine) (all []neighbour) {
	for _, name := range p.Names() {
		if r := records[name]; r.Exists() {
			all = append(all, neighbourOf(r))
		} else if m := p.declared(name); m != nil {
			all = append(all, neighbour{name: name, hostname: m.Hostname, nics: p.wantedNICs(m)})
		}
	}
	return all
}

// hostsOf returns the names that a guest should know: its own, and those on its networks.
func (p *Project) hostsOf(r *state.Machine) (hosts []guest.Host, err error) {
	self := neighbourOf(r)
	if self.firstAddress() == "" {
		hosts = []guest.Host{guest.OwnHost(self.names("")...)}
	}
	if len(r.Spec.NICs) == 0 {
		return hosts, nil
	}
	records, err := readRecords(p.record)
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(p.neighbours(records), func(n neighbour) bool { return n.name == r.Name })
	for _, own := range r.Spec.NICs {
		for _, n := range append([]neighbour{self}, others...) {
			for _, nic := range n.nics {
				if ip := n.address(nic); nic.Network == own.Network && ip.IsValid() {
					hosts = append(hosts, guest.Host{Address: ip, Names: n.names(own.Domain)})
				}
			}
		}
	}
	return hosts, nil
}

// tellNeighbours brings /etc/hosts up to date in the batch's ready machines, and in the running ones outside it.
// One that is stopped or busy learns at its next start, so a failure is only noted.
func (p *Project) tellNeighbours(ctx context.Context, b *batch) {
	if len(p.File.Networks) == 0 {
		return
	}
	all := b.where(func(m *member) bool { return m.ready != nil })
	for _, name := range p.recorded(p.Names()) {
		if slices.ContainsFunc(b.members, func(m *member) bool { return m.Name == name }) {
			continue
		}
		if release, _ := p.record.MachineLock(name).Try(); release != nil {
			defer release()
			all.members = append(all.members, &member{Slot: p.slot(name)})
		}
	}
	all.each(ctx, func(ctx context.Context, m *member) error {
		refresh := m.RefreshNames
		if m.ready != nil {
			refresh = m.ready.RefreshNames
		}
		if err := refresh(ctx); err != nil && ctx.Err() == nil {
			m.Task.Warnf("it does not know the other machines' names yet: %v", err)
		}
		return nil
	})
}
