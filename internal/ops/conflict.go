package ops

import (
	"context"
	"net/netip"
	"slices"

	"devbox/internal/guest"
	"devbox/internal/machine"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// Projects that name the same range are on one network. This file keeps two of their machines from running there with
// the same address.

// claim is an address of another project's machine.
type claim struct {
	project *state.Project
	name    string
	record  *state.Machine // nil for one that is about to be made
	nic     state.NIC
}

// claimsElsewhere leaves out what cannot be read: a damaged project must not stop the others.
func claimsElsewhere(p *workspace.Project) (claims []claim) {
	others, _ := p.Home.Projects()
	for _, other := range others {
		if p.Record != nil && other.ID == p.Record.ID {
			continue
		}
		records, _ := workspace.ReadRecords(other)
		for name, r := range records {
			if r.Exists() {
				for _, nic := range r.Spec.NICs {
					claims = append(claims, claim{other, name, r, nic})
				}
			}
		}
		// A command writes its leases before it checks, so of two at once at least one sees the other's.
		for _, subnet := range other.Subnets {
			for name, ip := range subnet.Leases {
				if !records[name].Exists() && other.MachineLock(name).IsHeld() {
					claims = append(claims, claim{other, name, nil, state.NIC{Address: netip.PrefixFrom(ip, subnet.CIDR.Bits())}})
				}
			}
		}
	}
	return claims
}

// addressesElsewhere returns those that other projects' machines have on this project's networks.
func addressesElsewhere(ctx context.Context, p *workspace.Project) map[netip.Addr]bool {
	var ranges []netip.Prefix
	for _, n := range p.File.Networks {
		if p.Record != nil && p.Record.Subnets[n.Name] != nil {
			ranges = append(ranges, p.Record.Subnets[n.Name].CIDR)
		}
		ranges = append(ranges, n.CIDR)
	}
	taken, places := map[netip.Addr]bool{}, []machine.Place{}
	for _, kind := range workspace.KindsInUse(p) {
		if at, err := p.NewPlace(kind.Name); err == nil {
			places = append(places, at)
		}
	}
	for _, c := range claimsElsewhere(p) {
		isShared := func(at machine.Place) bool {
			return (c.record == nil || machine.PlaceOf(c.record) == at) && joinsRanges(ctx, p, at)
		}
		if c.nic.Address.IsValid() && slices.Contains(ranges, c.nic.Subnet()) && slices.ContainsFunc(places, isShared) {
			taken[c.nic.Address.Addr()] = true
		}
	}
	return taken
}

// sharedWith returns the address that a nic has in common with the claim, or "".
func (c claim) sharedWith(nic state.NIC) string {
	switch {
	case nic.Mode == state.Bridge || c.nic.Mode == state.Bridge || nic.Subnet() != c.nic.Subnet():
	case nic.Address.IsValid() && nic.Address == c.nic.Address:
		return nic.Address.Addr().String()
	case nic.FixedMAC == c.nic.FixedMAC:
		return nic.FixedMAC
	}
	return ""
}

// isActive reports whether the claim's machine runs at a place, or may be starting there.
func (c claim) isActive(ctx context.Context, p *workspace.Project, at machine.Place) bool {
	if c.record == nil {
		return true
	}
	if machine.PlaceOf(c.record) != at {
		return false
	}
	if c.project.MachineLock(c.name).IsHeld() {
		return true
	}
	slot := p.Slot(c.name)
	slot.Project = c.project
	m, err := slot.Peek(ctx)
	return err == nil && m.State() == provider.Running
}

// checkAddresses refuses to start a machine while one of another project runs with its address.
func checkAddresses(ctx context.Context, p *workspace.Project, r *state.Machine) error {
	return checkNICs(ctx, p, r.Spec.NICs, machine.PlaceOf(r))
}

// checkDeclaredAddresses is checkAddresses for a machine as it is, or as the Devfile has it if it is new or is renewed.
func checkDeclaredAddresses(ctx context.Context, p *workspace.Project, name string, renewed bool) error {
	if r := p.Existing[name]; r.Exists() && !renewed {
		return checkAddresses(ctx, p, r)
	}
	declared := p.Declaration(name)
	if len(declared.Spec.NICs) == 0 {
		return nil
	}
	at, err := declared.Place()
	if err != nil {
		return err
	}
	return checkNICs(ctx, p, declared.Spec.NICs, at)
}

func checkNICs(ctx context.Context, p *workspace.Project, nics []state.NIC, at machine.Place) error {
	if !slices.ContainsFunc(nics, func(nic state.NIC) bool { return nic.Mode != state.Bridge }) {
		return nil
	}
	var conflicts []error
	for _, c := range claimsElsewhere(p) {
		for _, nic := range nics {
			if address := c.sharedWith(nic); address != "" && joinsRanges(ctx, p, at) && c.isActive(ctx, p, at) {
				conflicts = append(conflicts, ui.Errorf("%s is in use by machine %s of project %s, in %s", address, c.name, c.project.Name, c.project.Dir).
					WithHint("give one of them another address, or run `devbox -C %s halt %s`.", guest.Quote(c.project.Dir), c.name))
			}
		}
	}
	return ui.Join(conflicts...)
}

// joinsRanges is false of a hypervisor that is away, which the command itself then reports.
func joinsRanges(ctx context.Context, p *workspace.Project, at machine.Place) bool {
	hv, _ := p.Connect(ctx, at)
	networker, ok := hv.Provider.(provider.Networker)
	return ok && networker.JoinsRanges()
}
