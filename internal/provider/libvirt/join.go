package libvirt

import (
	"slices"

	x "libvirt.org/go/libvirtxml"
)

// A host can be on a range only once. So of the projects that have the same, the first makes a network with a bridge:
// the carrier. Each later one makes a network that only names that bridge, and its domains look like any others.
// The carrier stays as long as one of them is in use.

// carrierOf returns the network of devbox's that already has the wanted range under another name, or nil.
func (s *session) carrierOf(want *x.Network, all []definedNetwork) *definedNetwork {
	at := slices.IndexFunc(all, func(n definedNetwork) bool {
		return s.isOurs(n) && n.def.Bridge != nil && slices.Equal(subnetsOf(&n.def), subnetsOf(want))
	})
	if at < 0 || all[at].def.Name == want.Name {
		return nil
	}
	return &all[at]
}

func joining(want *x.Network, carrier *definedNetwork) *x.Network {
	return &x.Network{
		Name: want.Name, Metadata: want.Metadata,
		Forward: &x.NetworkForward{Mode: "bridge"}, Bridge: &x.NetworkBridge{Name: carrier.def.Bridge.Name},
	}
}

// joinedBridge is "" for a network with a bridge of its own.
func joinedBridge(def *x.Network) string {
	if def.Forward == nil || def.Forward.Mode != "bridge" || def.Bridge == nil {
		return ""
	}
	return def.Bridge.Name
}

func joins(joiner, carrier definedNetwork) bool {
	return len(carrier.def.IPs) > 0 && carrier.def.Bridge != nil && joinedBridge(&joiner.def) == carrier.def.Bridge.Name
}

func (s *session) joinersOf(carrier definedNetwork, all []definedNetwork) []definedNetwork {
	return slices.DeleteFunc(slices.Clone(all), func(n definedNetwork) bool { return !s.isOurs(n) || !joins(n, carrier) })
}

// networksOf returns the carriers that a project has joined, then its own networks. Removed in that order, no carrier
// is left with nothing to lead to it.
func (s *session) networksOf(projectID string, all []definedNetwork) []definedNetwork {
	own := slices.DeleteFunc(slices.Clone(all), func(n definedNetwork) bool { return !s.ownedBy(n, projectID) })
	carriers := slices.DeleteFunc(slices.Clone(all), func(n definedNetwork) bool {
		joined := slices.ContainsFunc(own, func(joiner definedNetwork) bool { return joins(joiner, n) })
		return !joined || !s.isOurs(n) || s.ownedBy(n, projectID)
	})
	return append(carriers, own...)
}
