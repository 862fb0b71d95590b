package ops

import (
	"context"

	"devbox/internal/machine"
	"devbox/internal/provider"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// CheckMounts refuses the mounts that the named machines are known not to get. Ask is as for a Slot's CheckMounts.
func CheckMounts(ctx context.Context, p *workspace.Project, names []string, ask bool) error {
	var errs []error
	for _, name := range names {
		if m := p.Declared(name); m != nil && len(m.Mounts()) > 0 {
			errs = append(errs, machine.CheckMounts(ctx, p.Slot(name), p.Declaration(name), ask))
		}
	}
	return ui.Join(errs...)
}

func diagnoseMounts(ctx context.Context, p *workspace.Project) (findings []provider.Finding) {
	for _, name := range p.Names() {
		if p.Declared(name) == nil {
			continue
		}
		if err := machine.CheckMounts(ctx, p.Slot(name), p.Declaration(name), true); err != nil {
			findings = append(findings, provider.Finding{Check: "mount", Severity: provider.Failure, Detail: err.Error(), Fix: ui.HintOf(err)})
		}
	}
	return findings
}
