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
			ui.Errorf("not verified, so anyone on the way can take the token").WithHint("replace insecure = true with ca_file.")))
	}
	return append(append(findings, s.diagnosePrivileges(ctx)), s.diagnoseNodes(ctx)...)
}

func passed(check, detail string) provider.Finding {
	return provider.Finding{Check: "proxmox " + check, Severity: provider.OK, Detail: detail}
}

func finding(check string, severity provider.Severity, err error) provider.Finding {
	return provider.Finding{Check: "proxmox " + check, Severity: severity, Detail: err.Error(), Fix: ui.HintOf(err)}
}

// diagnosePrivileges looks for each privilege on any path, since the ids of future VMs are not known.
func (s *session) diagnosePrivileges(ctx context.Context) provider.Finding {
	paths, err := get[map[string]map[string]number](ctx, s, "/access/permissions", nil)
	if err != nil {
		return finding("privileges", provider.Failure, err)
	}
	lacking := func(names ...string) []string {
		for _, granted := range paths {
			names = slices.DeleteFunc(names, func(name string) bool { _, ok := granted[name]; return ok })
		}
		return names
	}
	agent := "VM.GuestAgent.Audit"
	if !s.version.atLeast(9, 0) {
		agent = "VM.Monitor"
	}
	needed := lacking("VM.Allocate", "VM.Audit", "VM.Clone", "VM.PowerMgmt", "VM.Config.CDROM", "VM.Config.Cloudinit", "VM.Config.CPU",
		"VM.Config.Disk", "VM.Config.HWType", "VM.Config.Memory", "VM.Config.Network", "VM.Config.Options",
		"Datastore.AllocateSpace", "Datastore.AllocateTemplate", "Datastore.Audit", "SDN.Use")
	missing := append(lacking(agent, "VM.Snapshot", "Datastore.Allocate", "Sys.Audit"), needed...)
	severity := provider.Warning
	switch {
	case len(missing) == 0:
		return passed("privileges", "token "+s.token.id+" has all that devbox uses")
	case len(needed) > 0:
		severity = provider.Failure
	}
	return finding("privileges", severity, ui.Errorf("token %s lacks %s", s.token.id, listed(missing)).
		WithHint("add them to a role with `pveum role modify`, and grant it to both the token and its user."))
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
