package machine

import (
	"context"
	"errors"
	"slices"

	"devbox/internal/devfile"
	"devbox/internal/forward"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
)

// TakePorts makes the Devfile's ports the machine's. One that runs gives up the others at once, so that another machine
// can have them. Start opens any that is still missing. A new port that is busy changes nothing.
func TakePorts(ctx context.Context, m *Machine, d Declared) error {
	r, config := m.record, *d.Config
	config.Ports = slices.DeleteFunc(slices.Clone(config.Ports), func(port devfile.Port) bool {
		return port.Host == 0 || slices.Contains(r.Spec.Ports, port.Port)
	})
	if len(config.Ports) > 0 && d.Kind.Name == r.Provider {
		if err := m.hv.Check(ctx, m.value(), provider.Blueprint{Config: &config, Options: d.Options}); err != nil {
			return err
		}
	}
	var changes comparison
	compareLists(&changes, r.Spec.Ports, d.Spec.Ports, Up, describePort)
	for _, change := range changes.shown(d) {
		m.task.Sayf("%s", change)
	}
	for _, old := range r.Spec.Ports {
		if !slices.ContainsFunc(d.Spec.Ports, func(port state.Port) bool { return port.Name == old.Name && port.Host == old.Host }) {
			delete(r.HostPorts, old.Name)
		}
	}
	r.Spec.Ports = d.Spec.Ports
	if err := r.Save(); err != nil || m.now != provider.Running || !r.WasReady {
		return err
	}
	if err := m.dial(ctx); !errors.Is(err, provider.ErrPort) {
		return err
	}
	return nil
}

// ExplainPorts tells the user of each port block that cannot reach its server. A guest that cannot say is no failure.
func ExplainPorts(ctx context.Context, r *Running) {
	isTCP := func(port state.Port) bool { return port.Protocol == "tcp" }
	login := r.record.Login
	if login.Disabled || login.WindowsShell != "" || r.slot.Project.Run != nil || !slices.ContainsFunc(r.record.Spec.Ports, isTCP) {
		return
	}
	_ = r.overShared(ctx, "looking at the guest's ports", func(ctx context.Context, conn guest.Runner) error {
		client, err := guest.StartAgent(ctx, conn, r.record.Login.User, false)
		if err != nil {
			return err
		}
		defer client.Close()
		listeners, err := client.Listeners(false)
		for _, explanation := range forward.OutOfReach(r.record.Spec.Ports, listeners) {
			r.task.Warnf("%s", explanation)
		}
		return err
	})
}

// localPorts returns the port blocks that listen on this computer now, each with its Host.
func (s Slot) localPorts() (ports []state.Port) {
	r, _ := s.Record()
	if r == nil || IsRemote(r) {
		return nil
	}
	for _, port := range r.Spec.Ports {
		if port.Host = r.HostPorts[port.Name]; port.Host != 0 {
			ports = append(ports, port)
		}
	}
	return ports
}

// IsRemote reports whether the machine's port blocks listen on another computer.
func IsRemote(r *state.Machine) bool { return r != nil && len(r.Login.Proxy) > 0 }
