package libvirt

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"net/netip"
	"slices"

	lv "github.com/digitalocean/go-libvirt"
	x "libvirt.org/go/libvirtxml"

	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

func networkName(stamp state.Stamp, network string) string {
	return "devbox-" + stamp.Installation + "-" + stamp.Project + "-" + network
}

// multicastGroup is what stands in for a network on a session daemon, which may make no bridge, and for one that is Hostless.
func multicastGroup(stamp state.Stamp, network string) netip.AddrPort {
	sum := sha256.Sum256([]byte(networkName(stamp, network)))
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{239, 255, sum[0], sum[1]}), 10000+(uint16(sum[2])<<8|uint16(sum[3]))%10000)
}

// networkXML has no DHCP: devbox gives the addresses. Its DNS stays on although guests
// use /etc/hosts, because libvirt 9 makes a folder that it needs only when it starts dnsmasq.
func networkXML(stamp state.Stamp, nic state.NIC) *x.Network {
	def := &x.Network{
		Name:     networkName(stamp, nic.Network),
		Metadata: &x.NetworkMetadata{XML: marshalStamp(state.Stamp{Installation: stamp.Installation, Project: stamp.Project}, nic.Network)},
		Bridge:   &x.NetworkBridge{STP: "off"}, // it would drop a new machine's first packets
		IPs:      []x.NetworkIP{{Address: nic.Subnet().Addr().Next().String(), Prefix: uint(nic.Subnet().Bits())}},
	}
	if nic.Mode == state.NAT {
		def.Forward = &x.NetworkForward{Mode: "nat"}
	}
	return def
}

// definedNetwork is a libvirt network, whoever made it.
type definedNetwork struct {
	handle lv.Network
	def    x.Network
	owner  state.Stamp
}

func (s *session) describeNetwork(handle lv.Network) (definedNetwork, error) {
	n := definedNetwork{handle: handle}
	text, err := s.lv.NetworkGetXMLDesc(handle, 0)
	if err == nil {
		err = n.def.Unmarshal(text)
	}
	if err == nil && n.def.Metadata != nil {
		var owned provider.Owned
		owned, err = parseStamp(n.def.Metadata.XML)
		n.owner = owned.Stamp
	}
	return n, err
}

func (s *session) networks() (all []definedNetwork, err error) {
	handles, _, err := s.lv.ConnectListAllNetworks(1, 0)
	for _, handle := range handles {
		n, err := s.describeNetwork(handle)
		if err == nil {
			all = append(all, n)
		} else if !hasCode(err, lv.ErrNoNetwork) {
			return nil, err
		}
	}
	return all, err
}

func (s *session) isOurs(n definedNetwork) bool { return n.owner.Installation == s.env.Installation }

func (s *session) ownedBy(n definedNetwork, projectID string) bool {
	return s.isOurs(n) && n.owner.Project == projectID
}

func subnetsOf(def *x.Network) (ranges []netip.Prefix) {
	for _, ip := range def.IPs {
		bits := int(ip.Prefix)
		if mask := net.ParseIP(ip.Netmask).To4(); mask != nil {
			bits, _ = net.IPMask(mask).Size()
		}
		if address, err := netip.ParseAddr(ip.Address); err == nil && address.Is4() {
			ranges = append(ranges, netip.PrefixFrom(address, bits).Masked())
		}
	}
	return ranges
}

// ensureNetworks brings up the networks that the machine is on, and reports
// whether any was down. Its domain must be defined first, so that nobody releases them again.
func (j *job) ensureNetworks() (started bool, err error) {
	for _, nic := range j.m.Spec.NICs {
		if j.uri.session || nic.Mode == state.Bridge || nic.Hostless {
			continue
		}
		was, err := j.ensureNetwork(nic)
		if err != nil {
			return false, fmt.Errorf("network %s: %w", nic.Network, err)
		}
		started = started || was
	}
	return started, nil
}

func (j *job) ensureNetwork(nic state.NIC) (started bool, err error) {
	release, err := j.lock("networks").Acquire(j.ctx, j.task)
	if err != nil {
		return false, err
	}
	defer release()
	all, err := j.networks()
	if err != nil {
		return false, err
	}
	want := networkXML(j.m.Stamp, nic)
	if carrier := j.carrierOf(want, all); carrier != nil {
		want = joining(want, carrier)
		if started, err = j.startNetwork(carrier.handle, nic); err != nil {
			return false, err
		}
	}
	if err := j.clearOutdated(want, all); err != nil {
		return false, err
	}
	handle, err := j.lv.NetworkLookupByName(want.Name)
	if hasCode(err, lv.ErrNoNetwork) {
		err = j.networkDefinition(nic).send(func(string) error {
			text, err := want.Marshal()
			if err == nil {
				handle, err = j.lv.NetworkDefineXML(text)
			}
			return err
		})
	}
	if err != nil {
		return false, err
	}
	wasDown, err := j.startNetwork(handle, nic)
	return started || wasDown, err
}

func (j *job) startNetwork(handle lv.Network, nic state.NIC) (started bool, err error) {
	if active, err := j.lv.NetworkIsActive(handle); err != nil || active == 1 {
		return false, err
	}
	err = j.showing("starting network "+nic.Network, func() error { return j.lv.NetworkCreate(handle) })
	if active, _ := j.lv.NetworkIsActive(handle); active != 1 { // a killed command's start may have won
		return false, ui.Errorf("%w", err).
			WithHint("if its range is taken, set another cidr, and reload the machines that exist. Otherwise %s", doctorHint)
	}
	return true, nil
}

// clearOutdated removes a network whose range or mode is no longer the wanted one.
func (j *job) clearOutdated(want *x.Network, all []definedNetwork) error {
	at := slices.IndexFunc(all, func(n definedNetwork) bool { return n.def.Name == want.Name })
	if at < 0 {
		return nil
	}
	have := all[at]
	switch {
	case !j.ownedBy(have, j.m.Stamp.Project):
		return foreign("network", want.Name)
	case slices.Equal(subnetsOf(&have.def), subnetsOf(want)) && (have.def.Forward == nil) == (want.Forward == nil) &&
		joinedBridge(&have.def) == joinedBridge(want):
		return nil
	case j.hasPorts(have):
		return ui.Errorf("its range or mode has changed, and running machines are still on the old one").
			WithHint("reload all machines on that network with one command.")
	case slices.ContainsFunc(j.joinersOf(have, all), j.hasPorts):
		return ui.Errorf("its range or mode has changed, and another project's machines are still on the old one").
			WithHint("halt those, and start them again afterwards. `devbox list` shows them.")
	}
	return j.removeNetwork(have.handle)
}

func (s *session) hasPorts(n definedNetwork) bool {
	ports, _, err := s.lv.NetworkListAllPorts(n.handle, 1, 0)
	return err == nil && len(ports) > 0
}

func (s *session) removeNetwork(handle lv.Network) error {
	if err := s.lv.NetworkDestroy(handle); err != nil && !hasCode(err, lv.ErrOperationInvalid) {
		return err
	}
	if err := s.lv.NetworkUndefine(handle); !hasCode(err, lv.ErrNoNetwork) {
		return err
	}
	return nil
}

// ReleaseNetworks implements provider.Networker.
func (p *Provider) ReleaseNetworks(ctx context.Context, projectID string) error {
	if p.uri.session {
		return nil
	}
	return p.with(ctx, p.env.Task, func(s *session) error {
		release, err := s.lock("networks").Acquire(ctx, s.task)
		if err != nil {
			return err
		}
		defer release()
		networks, err := s.networks()
		if err != nil {
			return err
		}
		concerned := s.networksOf(projectID, networks)
		if len(concerned) == 0 {
			return nil
		}
		used, err := s.usedNetworks()
		if err != nil {
			return err
		}
		isUsed := func(n definedNetwork) bool { return used[n.def.Name] }
		for _, n := range concerned {
			if !isUsed(n) && !slices.ContainsFunc(s.joinersOf(n, networks), isUsed) {
				if err := s.removeNetwork(n.handle); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// usedNetworks names the networks that any domain, ours or not, is defined to be on.
func (s *session) usedNetworks() (map[string]bool, error) {
	domains, _, err := s.lv.ConnectListAllDomains(1, 0)
	used := map[string]bool{}
	for _, dom := range domains {
		var def x.Domain
		text, err := s.lv.DomainGetXMLDesc(dom, lv.DomainXMLInactive)
		if lv.IsNotFound(err) {
			continue
		}
		if err == nil {
			err = def.Unmarshal(text)
		}
		if err != nil {
			return nil, err
		}
		for _, nic := range def.Devices.Interfaces {
			if nic.Source != nil && nic.Source.Network != nil {
				used[nic.Source.Network.Network] = true
			}
		}
	}
	return used, err
}
