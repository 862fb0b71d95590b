package proxmox

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"devbox/internal/provider"
	"devbox/internal/ui"
)

// Diagnose checks the connection, the token's privileges, the nodes and their storages.
func (c *config) Diagnose(ctx context.Context, env provider.Env) []provider.Finding {
	var connected *cluster
	endpoint, err := c.Endpoint()
	if err == nil {
		connected, err = c.connect(ctx, env, endpoint)
	}
	if err != nil {
		return []provider.Finding{finding("connection", provider.Failure, err)}
	}
	defer connected.Close()
	s := connected.session(env.Task)
	findings := []provider.Finding{passed("connection", "Proxmox VE "+s.version.String()+" at "+endpoint)}
	if c.insecure {
		findings = append(findings, finding("certificate", provider.Warning,
			ui.Errorf("not verified, so anyone on the network path can steal the token").WithHint("replace insecure = true with ca_file.")))
	}
	return slices.Concat(findings, s.diagnosePrivileges(ctx, c.machines), s.diagnoseNodes(ctx))
}

func passed(check, detail string) provider.Finding {
	return provider.Finding{Check: "proxmox " + check, Severity: provider.OK, Detail: detail}
}

func finding(check string, severity provider.Severity, err error) provider.Finding {
	return provider.Finding{Check: "proxmox " + check, Severity: severity, Detail: err.Error(), Fix: ui.HintOf(err)}
}

func (s *session) diagnoseNodes(ctx context.Context) []provider.Finding {
	nodes, err := s.onlineNodes(ctx)
	if len(nodes) == 0 {
		return []provider.Finding{finding("nodes", provider.Failure, cmp.Or(err, errors.New("none is online")))}
	}
	var findings []provider.Finding
	var usable, imports bool
	for _, n := range nodes {
		all, err := s.storages(ctx, n.Name)
		for _, content := range []string{diskContent, isoContent} {
			if err == nil {
				_, err = pick(all, n.Name, content, "")
			}
		}
		if err != nil {
			findings = append(findings, finding("node "+n.Name, provider.Warning, err))
			continue
		}
		usable = true
		imports = imports || slices.ContainsFunc(all, func(st storage) bool { return st.holds(importContent) })
		findings = append(findings, passed("node "+n.Name, "online, with storage for disks and seeds"))
	}
	switch {
	case !usable:
		for i := range findings {
			findings[i].Severity = provider.Failure
		}
	case !imports || !s.version.atLeast(8, 4):
		findings = append(findings, finding("boxes", provider.Warning, ui.Errorf("boxes cannot be imported, so every machine needs a template").
			WithHint(`on Proxmox VE 8.4 or later, enable the content type "import" on a storage.`)))
	}
	return findings
}
