package machine

import (
	"context"
	"errors"
	"slices"

	"devbox/internal/devfile"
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
	stopCompanion(ctx, m)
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

// localPorts returns the port blocks that listen on this computer, each with its Host.
func localPorts(r *state.Machine) (ports []state.Port) {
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
