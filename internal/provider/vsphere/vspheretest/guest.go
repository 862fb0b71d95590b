package vspheretest

import (
	"encoding/base64"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
	"go.yaml.in/yaml/v3"
)

// BridgeAddress is on an interface that every guest reports first, and that is none of the VM's cards.
const BridgeAddress = "172.17.0.1"

// Report makes every running guest report exactly these addresses on its first
// card. Until it is called, a card reports the static address from its seed or
// its customization, else a lease: 192.0.2.10 on the first, .11 on the second.
func (s *Server) Report(addresses ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reported = append([]string{}, addresses...)
}

// Route sets the default gateway that every guest reports, at first 192.0.2.1. Their subnets are all /24.
func (s *Server) Route(gateway string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gateway = gateway
}

// GuestInfo returns the decoded "userdata" or "metadata" of the VM whose name matches a pattern, or "".
func (s *Server) GuestInfo(pattern, key string) string {
	s.t.Helper()
	var vm mo.VirtualMachine
	found := s.VM(pattern)
	s.must(found.Properties(s.t.Context(), found.Reference(), []string{"config.extraConfig"}, &vm))
	return string(guestInfo(vm.Config, key))
}

func guestInfo(config *types.VirtualMachineConfigInfo, key string) []byte {
	settings := object.OptionValueList(config.ExtraConfig).StringMap()
	text := []byte(settings["guestinfo."+key])
	if settings["guestinfo."+key+".encoding"] == "base64" {
		text, _ = base64.StdEncoding.AppendDecode(nil, text)
	}
	return text
}

// playGuests does what VMware Tools would, just before somebody looks.
func (s *Server) playGuests(ctx *simulator.Context, read *types.RetrievePropertiesEx) {
	s.mu.Lock()
	chosen := s.reported
	stack := []types.GuestStackInfo{{IpRouteConfig: &types.NetIpRouteConfigInfo{IpRoute: []types.NetIpRouteConfigInfoIpRoute{
		{Network: "0.0.0.0", Gateway: types.NetIpRouteConfigInfoGateway{IpAddress: s.gateway}},
	}}}}
	s.mu.Unlock()
	for _, filter := range read.SpecSet {
		if !slices.ContainsFunc(filter.PropSet, func(p types.PropertySpec) bool { return slices.Contains(p.PathSet, "guest.net") }) {
			continue
		}
		for _, target := range filter.ObjectSet {
			if vm, ok := ctx.Map.Get(target.Obj).(*simulator.VirtualMachine); ok {
				ctx.WithLock(vm, func() {
					if vm.Runtime.PowerState == types.VirtualMachinePowerStatePoweredOn {
						ctx.Update(vm, []types.PropertyChange{{Name: "guest.net", Val: s.interfaces(vm, chosen)}, {Name: "guest.ipStack", Val: stack}})
					}
				})
			}
		}
	}
}

func (s *Server) interfaces(vm *simulator.VirtualMachine, chosen []string) []types.GuestNicInfo {
	report := []types.GuestNicInfo{{MacAddress: "02:42:ac:11:00:01", DeviceConfigId: -1, IpAddress: []string{BridgeAddress}}}
	cards := slices.DeleteFunc(slices.Clone(vm.Guest.Net), func(nic types.GuestNicInfo) bool { return nic.DeviceConfigId < 0 })
	for i, nic := range cards {
		switch seeded := seededAddresses(vm, nic.MacAddress); {
		case s.realHost() != nil:
			nic.IpAddress = s.realHost().Addresses(vm.Name)[nic.MacAddress]
		case i == 0 && chosen != nil:
			nic.IpAddress = chosen
		case len(seeded) > 0:
			nic.IpAddress = seeded
		case len(nic.IpAddress) == 0:
			nic.IpAddress = []string{fmt.Sprintf("192.0.2.%d", 10+i)}
		}
		nic.IpConfig = &types.NetIpConfigInfo{}
		for _, address := range nic.IpAddress {
			nic.IpConfig.IpAddress = append(nic.IpConfig.IpAddress, types.NetIpConfigInfoIpAddress{IpAddress: address, PrefixLength: 24})
		}
		report = append(report, nic)
	}
	return report
}

func seededAddresses(vm *simulator.VirtualMachine, mac string) []string {
	var metadata struct {
		Network struct {
			Ethernets map[string]struct {
				Match     struct{ Macaddress string }
				Addresses []netip.Prefix
			}
		}
	}
	if yaml.Unmarshal(guestInfo(vm.Config, "metadata"), &metadata) != nil {
		return nil
	}
	var addresses []string
	for _, ethernet := range metadata.Network.Ethernets {
		for _, address := range ethernet.Addresses {
			if strings.EqualFold(ethernet.Match.Macaddress, mac) {
				addresses = append(addresses, address.Addr().String())
			}
		}
	}
	return addresses
}
