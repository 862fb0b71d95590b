package libvirt

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"strings"

	"devbox/internal/provider"
)

// JoinsRanges implements provider.Networker.
func (p *Provider) JoinsRanges() bool { return !p.uri.session }

// Subnets implements provider.Networker.
func (p *Provider) Subnets(ctx context.Context, projectID string) ([]provider.Subnet, error) {
	taken := []provider.Subnet{{CIDR: netip.MustParsePrefix("10.0.2.0/24"), Owner: "every guest's first interface"}}
	if p.uri.session {
		return taken, nil // the host is not on its networks
	}
	err := p.with(ctx, p.env.Task, func(s *session) error {
		networks, err := s.networks()
		if err != nil {
			return err
		}
		bridges := map[string]bool{}
		for _, n := range networks {
			if active, _ := s.lv.NetworkIsActive(n.handle); active == 1 && n.def.Bridge != nil && len(n.def.IPs) > 0 {
				bridges[n.def.Bridge.Name] = true
			}
			for _, cidr := range subnetsOf(&n.def) {
				if !s.ownedBy(n, projectID) {
					taken = append(taken, provider.Subnet{CIDR: cidr, Owner: "libvirt network " + n.def.Name, Joinable: s.isOurs(n)})
				}
			}
		}
		routes, err := s.routes()
		for _, r := range routes {
			if !bridges[r.device] {
				taken = append(taken, provider.Subnet{CIDR: r.to, Owner: "the host's route through " + r.device})
			}
		}
		return err
	})
	return taken, err
}

type route struct {
	device string
	to     netip.Prefix
}

// routes reads the hypervisor's own routing table, which libvirt's API does not show.
func (s *session) routes() ([]route, error) {
	argv := []string{"cat", "/proc/net/route"}
	if s.uri.remote() {
		argv = append(s.uri.ssh(), argv...)
	}
	table, err := exec.CommandContext(s.ctx, argv[0], argv[1:]...).Output()
	if err != nil {
		return nil, fmt.Errorf("reading the hypervisor's routes: %w", err)
	}
	return parseRoutes(string(table)), nil
}

func parseRoutes(table string) (routes []route) {
	for line := range strings.Lines(table) {
		var r route
		var to, mask uint32
		var skip string
		if _, err := fmt.Sscanf(strings.Join(strings.Fields(line), " "), "%s %x %s %s %s %s %s %x", &r.device, &to, &skip, &skip, &skip, &skip, &skip, &mask); err != nil {
			continue
		}
		bits, _ := net.IPv4Mask(byte(mask), byte(mask>>8), byte(mask>>16), byte(mask>>24)).Size()
		// Wider routes are defaults, or a VPN's way to override the default.
		if bits >= 8 {
			r.to = netip.PrefixFrom(netip.AddrFrom4([4]byte{byte(to), byte(to >> 8), byte(to >> 16), byte(to >> 24)}), bits)
			routes = append(routes, r)
		}
	}
	return routes
}
