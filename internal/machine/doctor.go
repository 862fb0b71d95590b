package machine

import (
	"context"
	"os/exec"
	"slices"

	"devbox/internal/provider"
)

// Doctor checks this computer, and the providers that a project uses. With no project it checks the default one.
func (h *Host) Doctor(ctx context.Context, p *Project) ([]provider.Finding, error) {
	var err error
	if p == nil {
		if p, err = h.withoutDevfile(); err != nil {
			return nil, err
		}
	}
	findings := []provider.Finding{
		program("OpenSSH", "ssh", provider.OpenSSH, provider.Failure, "`devbox ssh` and Ansible need it"),
		program("Ansible", "ansible-playbook", provider.Ansible, provider.Warning, "only ansible provisioners need it"),
	}
	used := p.File.ProviderNames()
	for _, c := range p.choices {
		used = append(used, c.kind.Name)
	}
	for i, kind := range h.kinds {
		doctor, ok := p.configs[kind.Name].(provider.Doctor)
		if ok && (slices.Contains(used, kind.Name) || len(used) == 0 && i == 0) {
			env, err := h.env(kind.Name)
			if err != nil {
				return nil, err
			}
			findings = append(findings, doctor.Diagnose(ctx, env)...)
		}
	}
	return findings, ctx.Err()
}

func program(check, name string, software provider.Software, ifMissing provider.Severity, need string) provider.Finding {
	path, err := exec.LookPath(name)
	if err != nil {
		return provider.Finding{Check: check, Severity: ifMissing, Detail: name + " is not installed; " + need, Fix: provider.InstallCommand(software)}
	}
	return provider.Finding{Check: check, Severity: provider.OK, Detail: path}
}
