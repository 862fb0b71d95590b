package project

import (
	"context"
	"errors"
	"slices"

	"devbox/internal/machine"
)

// takePorts gives an existing machine the Devfile's ports. It comes before any machine starts, so that they can swap ports.
func (p *Project) takePorts(ctx context.Context, m *member) error {
	declared := p.withoutOwnPorts(m.Name)
	if record, _ := m.Record(); !record.Exists() || slices.Equal(record.Spec.Ports, declared.Spec.Ports) {
		return nil
	}
	existing, err := m.Open(ctx)
	if errors.Is(err, machine.ErrNotCreated) {
		return nil
	}
	if err != nil {
		return err
	}
	return existing.TakePorts(ctx, declared)
}
