package vspheretest

import (
	"slices"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// This file has what a real vCenter does, and govmomi's simulator leaves out.

// regenerateMACs is what ESXi does at power-on: a "generated" address becomes one of the host's own range.
func regenerateMACs(ctx *simulator.Context, ref types.ManagedObjectReference) {
	const hostRange = "00:0c:29:ee"
	vm, ok := ctx.Map.Get(ref).(*simulator.VirtualMachine)
	if !ok {
		return
	}
	for _, device := range object.VirtualDeviceList(vm.Config.Hardware.Device).SelectByType((*types.VirtualEthernetCard)(nil)) {
		card := device.(types.BaseVirtualEthernetCard).GetVirtualEthernetCard()
		if card.AddressType != string(types.VirtualEthernetCardMacTypeGenerated) {
			continue
		}
		card.MacAddress = hostRange + card.MacAddress[len(hostRange):]
		for i, nic := range vm.Guest.Net {
			if nic.DeviceConfigId == card.Key {
				vm.Guest.Net[i].MacAddress = card.MacAddress
			}
		}
	}
}

// checkImport wants a host in a cluster without DRS.
func checkImport(ctx *simulator.Context, request *types.ImportVApp) types.BaseMethodFault {
	owner := ctx.Map.Get(request.This).(*simulator.ResourcePool).Owner
	cluster, ok := ctx.Map.Get(owner).(*simulator.ClusterComputeResource)
	if ok && request.Host == nil && !*cluster.ConfigurationEx.(*types.ClusterConfigInfoEx).DrsConfig.Enabled {
		return &types.InvalidArgument{InvalidProperty: "host"}
	}
	return nil
}

// Deny makes vCenter report that the user lacks a privilege on the named object. Nothing enforces that.
func (s *Server) Deny(name, privilege string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.denied = append(s.denied, denial{name, privilege})
}

type denial struct{ name, privilege string }

// authority answers for the authorization manager.
type authority struct{ denied []denial }

func (*authority) Reference() types.ManagedObjectReference {
	return types.ManagedObjectReference{Type: "AuthorizationManager", Value: "strict"}
}

func (a *authority) HasPrivilegeOnEntities(ctx *simulator.Context, request *types.HasPrivilegeOnEntities) soap.HasFault {
	name := ctx.Map.Get(request.Entity[0]).(mo.Entity).Entity().Name
	if network, ok := ctx.Map.Get(request.Entity[0]).(*mo.Network); ok {
		name = network.Name
	}
	answer := types.EntityPrivilege{Entity: request.Entity[0]}
	for _, privilege := range request.PrivId {
		granted := request.SessionId == ctx.Session.Key && !slices.Contains(a.denied, denial{name, privilege})
		answer.PrivAvailability = append(answer.PrivAvailability, types.PrivilegeAvailability{PrivId: privilege, IsGranted: granted})
	}
	return &methods.HasPrivilegeOnEntitiesBody{Res: &types.HasPrivilegeOnEntitiesResponse{Returnval: []types.EntityPrivilege{answer}}}
}
