package project

import (
	"context"

	"devbox/internal/provider"
	"devbox/internal/ui"
)

// CheckMounts refuses the mounts that the named machines are known not to get. Ask is as for a Slot's CheckMounts.
func (p *Project) CheckMounts(ctx context.Context, names []string, ask bool) error {
	var errs []error
	for _, name := range names {
		if m := p.declared(name); m != nil && len(m.Mounts()) > 0 {
			errs = append(errs, p.slot(name).CheckMounts(ctx, p.declaration(name), ask))
		}
	}
	return ui.Join(errs...)
}

func (p *Project) diagnoseMounts(ctx context.Context) (findings []provider.Finding) {
	for _, name := range p.Names() {
		if p.declared(name) == nil {
			continue
		}
		if err := p.slot(name).CheckMounts(ctx, p.declaration(name), true); err != nil {
			findings = append(findings, provider.Finding{Check: "mount", Severity: provider.Failure, Detail: err.Error(), Fix: ui.HintOf(err)})
		}
	}
	return findings
}
