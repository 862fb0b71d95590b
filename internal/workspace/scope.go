package workspace

import (
	"devbox/internal/devfile"
	"devbox/internal/state"
)

// Scope is `machines`, as the records say.
func (p *Project) Scope(records map[string]*state.Machine) devfile.Scope {
	return p.File.Scope(func(m *devfile.Machine) devfile.Facts { return p.Facts(m, records[m.Name]) })
}

func (p *Project) Facts(m *devfile.Machine, r *state.Machine) devfile.Facts {
	if !r.Exists() {
		return devfile.Facts{Addresses: neighbour{Nics: wantedNICs(p, m)}.Addresses()}
	}
	return devfile.Facts{Created: true, ID: r.HypervisorID, Addresses: NeighbourOf(r).Addresses(), SSH: SSHFacts(r)}
}

// SSHFacts returns nil for a machine that cannot be logged in to.
func SSHFacts(r *state.Machine) *devfile.SSHFacts {
	if !r.Exists() || r.Login.Disabled || r.Login.Port == 0 {
		return nil
	}
	return &devfile.SSHFacts{Host: r.Login.Host, Port: r.Login.Port, User: r.Login.User, PrivateKey: r.KeyPath(), KnownHosts: r.KnownHostsPath()}
}
