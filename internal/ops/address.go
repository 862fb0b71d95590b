package ops

import (
	"cmp"
	"context"
	"crypto/sha256"
	"maps"
	"net/netip"
	"slices"

	"devbox/internal/checkpoint"
	"devbox/internal/devfile"
	"devbox/internal/ipam"
	"devbox/internal/machine"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/workspace"
)

// assignAddresses gives every private network a range, and every declared machine on it an address.
func assignAddresses(ctx context.Context, p *workspace.Project, b *batch) error {
	if len(p.File.Networks) == 0 {
		return nil
	}
	taken := takenSubnets(ctx, p, b)
	remembered, ofOthers := rememberedSubnets(ctx, p)
	return p.Record.Update(ctx, p.UI.Task(p.Record.Name), func(current *state.Project) error {
		records, err := workspace.ReadRecords(current)
		if err != nil {
			return err
		}
		// Another project may have chosen a range and not yet made its network.
		others, err := p.Home.Projects()
		if err != nil {
			return err
		}
		var promised []netip.Prefix
		for _, other := range others {
			for _, subnet := range other.Subnets {
				if other.ID != current.ID {
					promised = append(promised, subnet.CIDR)
				}
			}
		}
		if len(current.Subnets) == 0 {
			current.Subnets = maps.Clone(remembered)
			maps.DeleteFunc(current.Subnets, func(_ string, s *state.Subnet) bool { return slices.ContainsFunc(promised, s.CIDR.Overlaps) })
		}
		for _, subnet := range ofOthers {
			promised = append(promised, subnet.CIDR)
		}
		current.Subnets, err = ipam.Plan{
			File: p.File, Records: records, Previous: current.Subnets, Taken: taken, Promised: promised, Elsewhere: addressesElsewhere(ctx, p),
			First: firstRange(p),
		}.Make()
		p.Record.Subnets = current.Subnets
		return err
	})
}

// rememberedSubnets returns the address plan of a checkpoint that may serve the project, and the ranges of all others.
// The project's own record goes with its last machine, and a checkpoint matches only at the addresses that it had.
// So that of a shared cache comes first.
func rememberedSubnets(ctx context.Context, p *workspace.Project) (own map[string]*state.Subnet, others []*state.Subnet) {
	if len(p.File.Networks) > 0 && (p.Record == nil || len(p.Record.Subnets) == 0) {
		if shared := p.Shared.Subnets(ctx, layoutOf(p.File)); len(shared) > 0 {
			own = shared
		}
	}
	all, _ := checkpoint.All(p.Home) // at worst they do not match
	var alike map[string]*state.Subnet
	for _, c := range all {
		switch {
		case len(c.Subnets) == 0:
		case own == nil && slices.ContainsFunc(c.Users, func(u checkpoint.User) bool { return u.SharesFolder(userOf(p, "")) }):
			own = c.Subnets
		case alike == nil && c.Layout == layoutOf(p.File):
			alike = c.Subnets
		default:
			others = slices.AppendSeq(others, maps.Values(c.Subnets))
		}
	}
	if own == nil {
		return alike, others
	}
	return own, slices.AppendSeq(others, maps.Values(alike))
}

// firstRange has a push choose a range that is likely to be free on every computer of the team.
func firstRange(p *workspace.Project) byte {
	if !p.Record.IsPush() {
		return 0
	}
	return 64 + sha256.Sum256([]byte(p.Shared.URL + layoutOf(p.File)))[0]%128
}

// layoutOf digests which machines are on which networks.
func layoutOf(file *devfile.File) string {
	layout := state.StepInputs{}
	for _, m := range file.Machines {
		for _, nic := range m.NICs {
			layout.Add(m.Name, nic.Network.Name)
		}
	}
	return layout.Digest()
}

// takenSubnets asks each hypervisor on which the batch has a private network. One that is away fails only its own machines.
func takenSubnets(ctx context.Context, p *workspace.Project, b *batch) (taken []provider.Subnet) {
	asked := map[machine.Place]error{}
	for _, m := range b.members {
		if !slices.ContainsFunc(p.Declared(m.Name).NICs, func(nic devfile.NIC) bool { return nic.Network.Mode != state.Bridge }) {
			continue
		}
		at, err := p.NewPlace(p.Choices[m.Name].Kind.Name)
		if record, _ := m.Record(); record.Exists() {
			at, err = machine.PlaceOf(record), nil
		}
		if _, known := asked[at]; !known && err == nil {
			var subnets []provider.Subnet
			subnets, asked[at] = subnetsAt(ctx, p, at)
			taken = append(taken, subnets...)
		}
		m.failure = cmp.Or(err, asked[at])
	}
	return taken
}

func subnetsAt(ctx context.Context, p *workspace.Project, at machine.Place) ([]provider.Subnet, error) {
	hv, err := p.Connect(ctx, at)
	if networker, ok := hv.Provider.(provider.Networker); ok {
		return networker.Subnets(ctx, p.Record.ID)
	}
	return nil, err
}
