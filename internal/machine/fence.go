package machine

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"devbox/internal/companion"
	"devbox/internal/egress"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// This file is what commands do for a fenced machine. The hypervisor keeps it in, and a gateway lets out what is allowed.

// RequireFence refuses a machine that would run with an open network although the Devfile fences it.
func (s Slot) RequireFence(spec state.Spec) error {
	if s.Settings.Egress == nil || spec.Fenced {
		return nil
	}
	return ui.Errorf("the Devfile gives it a fence, which it does not have yet").WithHint("run `devbox reload`. The disks stay.")
}

func requireFencedSnapshot(m *Machine, saved *state.Snapshot) error {
	if wanted := m.slot.Settings.Egress != nil || m.slot.Settings.Undeclared && m.record.Spec.Fenced; !wanted || saved.Contents.Spec.Fenced {
		return nil
	}
	return ui.Errorf("snapshot %s is from before the fence, so the guest would come back with an open network", saved.Name).
		WithHint("if you trust it, take the egress block out, restore it, put the block back and run `devbox reload`.")
}

// takeAllowList leaves a machine that the Devfile no longer fences with the last one. The record is not saved.
func takeAllowList(m *Machine) {
	fence := m.slot.Settings.Egress
	if fence == nil || slices.Equal(fence.Allow, m.record.Allow) {
		return
	}
	if m.record.WasReady {
		m.task.Sayf("%s", allowDifference(m.record.Allow, fence.Allow))
	}
	m.record.Allow, m.changed = fence.Allow, true
}

func allowDifference(have, want []string) Difference {
	return Difference{What: "egress", From: strings.Join(have, ", "), To: strings.Join(want, ", "), Command: Up}
}

// fenceOf is the same for machines whose steps would be refused the same. It is empty for one with an open network.
func fenceOf(r *state.Machine) string {
	if !r.Spec.Fenced {
		return ""
	}
	in := state.StepInputs{}
	in.Add("allow", r.Allow...)
	return in.Digest()
}

// GatewayCommand is the hidden command that runs a gateway. It takes the project's id and the machine's name, and
// inherits the wire and its lock.
const GatewayCommand = "gateway"

// gatewayStarter returns a function that gives the running machine a gateway, unless it has or needs none.
func gatewayStarter(m *Machine) func(context.Context) error {
	fencer, fences := m.hv.Provider.(provider.Fencer)
	if !fences || !m.record.Spec.Fenced || m.isWarmingUp() {
		return func(context.Context) error { return nil }
	}
	value, lock, log := m.value(), m.record.GatewayLock(), m.record.Path("gateway.log")
	return func(ctx context.Context) error {
		held, err := lock.TryFile()
		if held == nil {
			return err
		}
		defer func() { _ = held.Close() }()
		wire, err := fencer.OpenWire(ctx, value)
		if err != nil {
			return err
		}
		defer func() { _ = wire.Close() }()
		process, err := companion.StartDetached(m.slot.Program, []string{GatewayCommand, value.Stamp.Project, value.Name}, log, wire, held)
		if err != nil {
			return ui.Errorf("its gateway cannot be started, so it reaches nothing: %w", err)
		}
		go func() { _ = process.Wait() }() // its log has the reason
		return nil
	}
}

// lacksGateway asks no hypervisor.
func lacksGateway(record *state.Machine) bool {
	if !record.Spec.Fenced {
		return false
	}
	held, _ := record.GatewayLock().TryFile()
	return held != nil && held.Close() == nil
}

func isUDP(port state.Port) bool { return port.Protocol == "udp" }

// GatewayPorts are the port blocks that the gateway listens for, each with its Host.
func GatewayPorts(r *state.Machine) []state.Port {
	return slices.DeleteFunc(localPorts(r), func(port state.Port) bool { return !isUDP(port) })
}

// dialPorts is the hypervisor's Dial, for all ports but those of a gateway.
func dialPorts(ctx context.Context, m *Machine, value provider.Machine) (provider.Access, error) {
	if !value.Spec.Fenced {
		return m.hv.Dial(ctx, value)
	}
	all := value.Spec.Ports
	value.Spec.Ports = slices.DeleteFunc(slices.Clone(all), isUDP)
	access, err := m.hv.Dial(ctx, value)
	if access.HostPorts == nil {
		return access, err
	}
	own := slices.DeleteFunc(slices.Clone(all), func(port state.Port) bool { return !isUDP(port) })
	return access, ui.Join(err, placeGatewayPorts(m, own, access.HostPorts))
}

// placeGatewayPorts gives each its number. One that the gateway has already stays.
func placeGatewayPorts(m *Machine, ports []state.Port, to map[string]int) (busy error) {
	for _, port := range ports {
		last := m.record.HostPorts[port.Name]
		if last != 0 && (port.Host == 0 || port.Host == last) {
			to[port.Name] = last
			continue
		}
		trial, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(port.Bind, uint16(port.Host))))
		if err != nil {
			busy = ui.Errorf("%w: %q needs %s:%d, on which devbox cannot listen", provider.ErrPort, port.Name, port.Bind, port.Host).
				WithHint("stop what uses that port, or choose another, and run `devbox up %s` again.", m.slot.Name)
			continue
		}
		address := netip.MustParseAddrPort(trial.LocalAddr().String())
		_ = trial.Close()
		to[port.Name] = int(address.Port())
		m.task.Sayf("port %s: %s leads to %d/udp", port.Name, address, port.Guest)
	}
	return busy
}

// mostRefusalsNamed are the latest.
const mostRefusalsNamed = 5

// TellRefusals follows a failure. It names what the fence has refused since a moment, and how that is allowed.
func (s Slot) TellRefusals(ctx context.Context, since time.Time) {
	record, _ := s.Record()
	if record == nil || !record.Spec.Fenced {
		return
	}
	requests, _ := egress.ReadLog(egress.LogPath(record)) // `devbox egress` says why not
	if guest.Sleep(ctx, 2*egress.Lag(len(requests))) != nil {
		return
	}
	requests, _ = egress.ReadLog(egress.LogPath(record))
	requests = slices.DeleteFunc(requests, func(r egress.Request) bool { return r.Allowed || r.Last.Before(since) })
	for _, r := range requests[max(len(requests)-mostRefusalsNamed, 0):] {
		text := "the fence refused " + r.Title()
		if r.Reason != "" {
			text += ", since " + r.Reason
		}
		switch {
		case r.Entry == "":
		case s.Project.Run != nil && !s.Project.IsPush():
			text += "; to allow it, pass --allow " + guest.Quote(r.Entry)
		default:
			text += `; to allow it, add to the egress block: allow = ["` + r.Entry + `"]`
		}
		s.Task.Warnf("%s", text)
	}
}
