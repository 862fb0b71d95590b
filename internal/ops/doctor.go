package ops

import (
	"context"
	"os/exec"

	"devbox/internal/provider"
	"devbox/internal/workspace"
)

// Doctor checks this computer, and the providers that a project uses. With no project it checks the default one.
func Doctor(ctx context.Context, h *workspace.Host, p *workspace.Project) ([]provider.Finding, error) {
	var err error
	if p == nil {
		if p, err = h.WithoutDevfile(); err != nil {
			return nil, err
		}
	}
	findings := []provider.Finding{
		program("OpenSSH", "ssh", provider.OpenSSH, provider.Failure, "`devbox ssh` and Ansible need it"),
		program("Ansible", "ansible-playbook", provider.Ansible, provider.Warning, "only ansible provisioners need it"),
	}
	for _, kind := range workspace.KindsInUse(p) {
		if doctor, ok := p.Configs[kind.Name].(provider.Doctor); ok {
			env, err := h.ProviderEnv(kind.Name)
			if err != nil {
				return nil, err
			}
			findings = append(findings, doctor.Diagnose(ctx, env)...)
		}
	}
	return append(findings, diagnoseMounts(ctx, p)...), ctx.Err()
}

func program(check, name string, software provider.Software, ifMissing provider.Severity, need string) provider.Finding {
	path, err := exec.LookPath(name)
	if err != nil {
		return provider.Finding{Check: check, Severity: ifMissing, Detail: name + " is not installed; " + need, Fix: provider.InstallCommand(software)}
	}
	return provider.Finding{Check: check, Severity: provider.OK, Detail: path}
}
