package machine

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"devbox/internal/agent"
	"devbox/internal/forward"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// The hypervisor listens for a machine's port blocks, so they work with no process of devbox. A companion borrows those
// of TCP while the guest is there, and holds the PortsLock meanwhile. The hypervisor then forwards from an address that
// no block is likely to have, so that none is taken for another.
var behindRelay = netip.AddrFrom4([4]byte{127, 0, 0, 2})

// giveBackLimit is less than a command gives a companion to end.
const giveBackLimit = 2 * time.Second

// relayable returns the port blocks that a companion takes over, each with its Host.
func relayable(r *state.Machine) []state.Port {
	return slices.DeleteFunc(localPorts(r), func(port state.Port) bool { return port.Protocol != "tcp" })
}

// borrowedPorts is a companion's hold on the port blocks. It outlasts a login that a busy guest is slow to answer.
type borrowedPorts struct {
	// tunnel is nil while the companion is not connected.
	tunnel atomic.Pointer[guest.Tunnel]
	undo   func() // nil while the hypervisor has them
}

func (b *borrowedPorts) borrow(ctx context.Context, m *Machine) error {
	blocks := relayable(m.record)
	if b.undo != nil || len(blocks) == 0 || m.hv.Provider == nil {
		return nil
	}
	release, err := m.record.PortsLock().Acquire(ctx, m.task)
	if err != nil {
		return err
	}
	if now, _ := m.slot.Record(); m.slot.Project.MachineLock(m.slot.Name).IsHeld() || !slices.Equal(relayable(now), blocks) {
		release()
		return errBusy
	}
	usual := m.value()
	if usual.Spec.Fenced {
		usual.Spec.Ports = slices.DeleteFunc(slices.Clone(usual.Spec.Ports), isUDP)
	}
	usual.Task = ui.Discard().Task(usual.Name) // to the user, no port moves
	ctx, end := context.WithCancel(ctx)
	relay := &forward.Relay{Look: lookAtPorts(ctx, m.slot, m.record), Carry: b.carry}
	b.undo = func() {
		defer release()
		relay.Close()
		end()
		brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), giveBackLimit)
		defer cancel()
		_, _ = m.hv.Dial(brief, usual) // the machine may have stopped, and any command does this again
	}
	access, err := m.hv.Dial(ctx, movedBehind(usual, blocks))
	if errors.Is(err, provider.ErrPort) {
		err = nil
	}
	for _, block := range blocks {
		if err == nil {
			err = relay.Add(ctx, block, netip.AddrPortFrom(behindRelay, uint16(access.HostPorts[block.Name])))
		}
	}
	if err != nil {
		b.giveBack()
		m.task.Warnf("its port blocks are left to the hypervisor: %v", err)
	}
	return nil
}

func (b *borrowedPorts) giveBack() {
	if b.undo != nil {
		b.undo()
		b.undo = nil
	}
}

func (b *borrowedPorts) carry(ctx context.Context, local *net.TCPConn, addresses []netip.AddrPort) error {
	for {
		if tunnel := b.tunnel.Load(); tunnel != nil {
			return tunnel.Carry(ctx, local, addresses)
		}
		if err := guest.Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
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
