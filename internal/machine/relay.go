package machine

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"devbox/internal/agent"
	"devbox/internal/forward"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// The hypervisor listens for a machine's port blocks, so they work with no process of devbox. A companion borrows those
// of TCP while it is connected, and holds the PortsLock meanwhile. The hypervisor then forwards from an address that
// no block is likely to have, so that none is taken for another.
var behindRelay = netip.AddrFrom4([4]byte{127, 0, 0, 2})

// giveBackLimit is less than a command gives a companion to end.
const giveBackLimit = 2 * time.Second

// relayable returns the port blocks that a companion takes over, each with its Host.
func relayable(r *state.Machine) []state.Port {
	return slices.DeleteFunc(localPorts(r), func(port state.Port) bool { return port.Protocol != "tcp" })
}

// borrowPorts relays the port blocks until giveBack is called.
func borrowPorts(ctx context.Context, k *keeper) (giveBack func(), err error) {
	blocks := relayable(k.record)
	if len(blocks) == 0 || k.hv.Provider == nil {
		return func() {}, nil
	}
	release, err := k.record.PortsLock().Acquire(ctx, k.task)
	if err != nil {
		return nil, err
	}
	if now, _ := k.slot.Record(); k.slot.Project.MachineLock(k.slot.Name).IsHeld() || !slices.Equal(relayable(now), blocks) {
		release()
		return nil, errBusy
	}
	usual := k.value()
	usual.Task = ui.Discard().Task(usual.Name) // to the user, no port moves
	relay := &forward.Relay{Look: lookAtPorts(ctx, k.slot, k.record)}
	relay.Carry = func(ctx context.Context, local *net.TCPConn, addresses []netip.AddrPort) error {
		if err := k.await(ctx); err != nil {
			return err
		}
		return k.ports.Carry(ctx, local, addresses)
	}
	giveBack = func() {
		defer release()
		relay.Close()
		brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), giveBackLimit)
		defer cancel()
		_, _ = k.hv.Dial(brief, usual) // the machine may have stopped, and any command does this again
	}
	access, err := k.hv.Dial(ctx, movedBehind(usual, blocks))
	if errors.Is(err, provider.ErrPort) {
		err = nil
	}
	for _, block := range blocks {
		if err == nil {
			err = relay.Add(ctx, block, netip.AddrPortFrom(behindRelay, uint16(access.HostPorts[block.Name])))
		}
	}
	if err != nil {
		giveBack()
		k.task.Warnf("its port blocks are left to the hypervisor: %v", err)
		return func() {}, nil
	}
	return giveBack, nil
}

// movedBehind is the machine with these blocks on free ports of behindRelay.
func movedBehind(m provider.Machine, blocks []state.Port) provider.Machine {
	m.Spec.Ports = slices.DeleteFunc(slices.Clone(m.Spec.Ports), func(port state.Port) bool { return port.Protocol == "tcp" })
	last := m.Access.HostPorts
	m.Access.HostPorts = map[string]int{}
	for _, port := range m.Spec.Ports {
		m.Access.HostPorts[port.Name] = last[port.Name]
	}
	for _, block := range blocks {
		block.Bind, block.Host = behindRelay, 0
		m.Spec.Ports = append(m.Spec.Ports, block)
	}
	return m
}

// lookAtPorts has an agent of its own, so that a connection waits neither for the companion's login nor for a sync.
func lookAtPorts(ctx context.Context, s Slot, record *state.Machine) func() ([]agent.Listener, error) {
	var client *agent.Client
	return func() ([]agent.Listener, error) {
		if client == nil || client.Err() != nil {
			shared, err := s.Guests.Shared(record)
			if err == nil {
				err = shared.Open(ctx)
			}
			if err == nil {
				client, err = guest.StartAgent(ctx, shared, record.Login.User, false)
			}
			if err != nil {
				return nil, err
			}
		}
		return client.Listeners(false)
	}
}
