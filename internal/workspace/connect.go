package workspace

import (
	"context"
	"slices"

	"devbox/internal/machine"
	"devbox/internal/provider"
)

type connection struct {
	done chan struct{}
	hv   machine.Hypervisor
	err  error
}

// Connect opens each hypervisor once in a command, and tries a failing one only once.
// Projects share no connection, since each has its own credentials and settings.
func (p *Project) Connect(ctx context.Context, at machine.Place) (machine.Hypervisor, error) {
	p.mu.Lock()
	c, known := p.connections[at]
	if !known {
		c = &connection{done: make(chan struct{})}
		p.connections[at] = c
	}
	p.mu.Unlock()
	if !known {
		c.hv, c.err = p.dial(ctx, at)
		close(c.done)
	}
	<-c.done
	return c.hv, c.err
}

// Disconnect makes the next connect try anew, for a command that outlasts a hypervisor's restart or its login.
func (p *Project) Disconnect(at machine.Place) {
	p.mu.Lock()
	c := p.connections[at]
	delete(p.connections, at)
	p.mu.Unlock()
	if c == nil {
		return
	}
	if <-c.done; c.err == nil {
		_ = c.hv.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.connected = slices.DeleteFunc(p.connected, func(hv provider.Provider) bool { return hv == c.hv.Provider })
	}
}

func (p *Project) dial(ctx context.Context, at machine.Place) (hv machine.Hypervisor, err error) {
	kind, err := p.kind(at.Provider)
	if err != nil {
		return hv, err
	}
	env, err := p.ProviderEnv(at.Provider)
	if err != nil {
		return hv, err
	}
	connected, err := p.Configs[at.Provider].Connect(ctx, env, at.Endpoint)
	if err != nil {
		return hv, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.connected = append(p.connected, connected)
	return machine.Hypervisor{Provider: connected, Can: kind.Can}, nil
}

// NewPlace is where new machines of a provider go.
func (p *Project) NewPlace(providerName string) (machine.Place, error) {
	endpoint, err := p.Configs[providerName].Endpoint()
	return machine.Place{Provider: providerName, Endpoint: endpoint}, err
}

// KindsInUse lists the providers that have a block or a machine, or else the default one.
func KindsInUse(p *Project) []provider.Kind {
	used := p.File.ProviderNames()
	for _, c := range p.Choices {
		used = append(used, c.Kind.Name)
	}
	if len(used) == 0 {
		return p.Kinds[:1]
	}
	return slices.DeleteFunc(slices.Clone(p.Kinds), func(kind provider.Kind) bool { return !slices.Contains(used, kind.Name) })
}

// Places lists the hypervisors that the project uses.
func (p *Project) Places() (places []machine.Place) {
	for _, kind := range KindsInUse(p) {
		if at, err := p.NewPlace(kind.Name); err == nil {
			places = append(places, at)
		}
	}
	for _, r := range p.Existing {
		if r != nil && !slices.Contains(places, machine.PlaceOf(r)) {
			places = append(places, machine.PlaceOf(r))
		}
	}
	return places
}
