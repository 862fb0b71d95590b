package vspheretest

import (
	"maps"
	"strings"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"
)

// Host runs real guests for the simulator.
type Host interface {
	PowerOn(VM)
	PowerOff(name string, graceful bool)
	// Addresses returns what the guest says of its interfaces, by MAC, as VMware Tools would.
	Addresses(name string) map[string][]string
}

// VM is the hardware that a VM is powered on with.
type VM struct {
	Name      string
	CPUs      int
	MemoryMiB int
	Disks     []int64 // their bytes, the template's first
	// MACs are those of the vmxnet3 cards that are connected.
	MACs      []string
	GuestInfo map[string]string
}

// BootOn hands every VM that is powered on from now to a host. It gives the template a card that cloud kernels can drive.
func (s *Server) BootOn(host Host) {
	template := s.service.Context.Map.Get(s.VM(Template).Reference()).(*simulator.VirtualMachine)
	for i, device := range template.Config.Hardware.Device {
		if card, ok := device.(types.BaseVirtualEthernetCard); ok {
			template.Config.Hardware.Device[i] = &types.VirtualVmxnet3{VirtualVmxnet: types.VirtualVmxnet{VirtualEthernetCard: *card.GetVirtualEthernetCard()}}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.host = host
}

func (s *Server) realHost() Host {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.host
}

// tellHost passes on a request that changes a VM's power.
func (s *Server) tellHost(ctx *simulator.Context, method *simulator.Method) {
	vm, ok := ctx.Map.Get(method.This).(*simulator.VirtualMachine)
	host := s.realHost()
	if !ok || host == nil {
		return
	}
	switch method.Name {
	case "PowerOnVM_Task":
		host.PowerOn(hardwareOf(vm))
	case "PowerOffVM_Task", "ShutdownGuest":
		host.PowerOff(vm.Name, method.Name == "ShutdownGuest")
	}
}

func hardwareOf(vm *simulator.VirtualMachine) VM {
	hardware := vm.Config.Hardware
	result := VM{Name: vm.Name, CPUs: int(hardware.NumCPU), MemoryMiB: int(hardware.MemoryMB), GuestInfo: object.OptionValueList(vm.Config.ExtraConfig).StringMap()}
	maps.DeleteFunc(result.GuestInfo, func(key, _ string) bool { return !strings.HasPrefix(key, "guestinfo.") })
	for _, device := range hardware.Device {
		switch device := device.(type) {
		case *types.VirtualDisk:
			result.Disks = append(result.Disks, device.CapacityInBytes)
		case *types.VirtualVmxnet3:
			if device.Connectable.StartConnected {
				result.MACs = append(result.MACs, device.MacAddress)
			}
		}
	}
	return result
}
