package ops

import (
	"context"
	"errors"
	"slices"

	"devbox/internal/machine"
)

// takePorts gives an existing machine the Devfile's ports. It comes before any machine starts, so that they can swap ports.
func takePorts(ctx context.Context, m *member) error {
	declared := withoutOwnPorts(m.p, m.Name)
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
	return machine.TakePorts(ctx, existing, declared)
}
