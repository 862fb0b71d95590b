package proxmox

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

const sshPort = 22

// report is what the guest agent says of the guest's interfaces.
type report struct {
	Result []struct {
		MAC       string `json:"hardware-address"`
		Addresses []struct {
			IP string `json:"ip-address"`
		} `json:"ip-addresses"`
	} `json:"result"`
}

// address returns the IPv4 address of the NIC with this MAC, leaving out link-local and loopback ones.
func (r report) address(mac string) netip.Addr {
	for _, nic := range r.Result {
		for _, a := range nic.Addresses {
			if ip, err := netip.ParseAddr(a.IP); err == nil && mac != "" && strings.EqualFold(nic.MAC, mac) && ip.Is4() && ip.IsGlobalUnicast() {
				return ip
			}
		}
	}
	return netip.Addr{}
}

// Dial returns the first NIC's address. A static one is taken as it is, since cloud images have no guest agent.
func (c *cluster) Dial(ctx context.Context, m provider.Machine) (provider.Access, error) {
	s := c.session(m.Task)
	var v *vm
	err := s.changePower(ctx, m, "asking Proxmox", func(found *vm, now power) error {
		if v = found; now != on {
			return ui.Errorf("%s is not running", v).WithHint("run `devbox up %s`.", m.Name)
		}
		return nil
	})
	if err != nil {
		return provider.Access{}, err
	}
	nics := m.Spec.NICs
	if len(nics) == 0 {
		nics = []state.NIC{{}} // the template's own
	}
	addresses, err := s.addresses(ctx, m, v, nics)
	if err != nil {
		return provider.Access{}, err
	}
	access := provider.Access{Host: addresses[0].String(), Port: sshPort, Leased: map[string]netip.Addr{}}
	maps.Copy(access.Leased, m.Access.Leased)
	for i, nic := range nics {
		if usesDHCP(nic) && nic.Network != "" && addresses[i].IsValid() {
			access.Leased[nic.Network] = addresses[i]
		}
	}
	return access, nil
}

// addresses waits for the first NIC's address. Those of the others stay invalid if they are not known soon after.
func (s *session) addresses(ctx context.Context, m provider.Machine, v *vm, nics []state.NIC) ([]netip.Addr, error) {
	addresses := make([]netip.Addr, len(nics))
	macs := make([]string, len(nics))
	keys := v.config.numbered("net")
	for i, nic := range nics {
		if addresses[i] = nic.Address.Addr(); nic.Network != "" {
			macs[i] = m.Stamp.MAC(nic.Network)
		} else if len(keys) > 0 {
			macs[i] = v.config[keys[0]].mac()
		}
	}
	wait := s.task.Wait("waiting for the guest agent")
	defer wait.End()
	limited, cancel := context.WithTimeout(ctx, m.BootTimeout)
	defer cancel()
	var answered bool
	var firstSeen time.Time
	var last error
	for poll := s.poller(); slices.Contains(addresses, netip.Addr{}); {
		r, err := call[report](limited, s, http.MethodGet, v.path()+"/agent/network-get-interfaces", nil)
		if limited.Err() == nil {
			last = err
		}
		if err == nil {
			answered = true
			wait.Set("waiting for an address from DHCP")
		}
		for i := range addresses {
			if !addresses[i].IsValid() {
				addresses[i] = r.address(macs[i])
			}
		}
		if addresses[0].IsValid() {
			if firstSeen.IsZero() {
				firstSeen = time.Now()
			}
			if err != nil || m.WasReady || time.Since(firstSeen) > s.limits.otherNICs || !slices.Contains(addresses, netip.Addr{}) {
				break
			}
		} else if err := agentWillNotAnswer(m, v, err); err != nil {
			return nil, err
		}
		if poll.pause(limited) != nil {
			break
		}
	}
	if ctx.Err() != nil || addresses[0].IsValid() {
		return addresses, ctx.Err()
	}
	return nil, noAddress(m, v, macs[0], answered, last)
}

// agentWillNotAnswer returns an error if waiting for the agent cannot help.
func agentWillNotAnswer(m provider.Machine, v *vm, err error) error {
	switch {
	case says(err, "No QEMU guest agent configured"):
		return ui.Errorf("%w", err).WithHint("switch on QEMU Guest Agent in the Options of %s, then run `devbox reload %s`.", v, m.Name)
	case says(err, v.String()+" is not running"), vanished(err):
		return ui.Errorf("%s stopped before it had an address", v).WithHint("look at its console and its task history in Proxmox.")
	case denied(err):
		return err
	}
	return nil
}

// noAddress names the stage at which the wait ended.
func noAddress(m provider.Machine, v *vm, mac string, answered bool, last error) error {
	limit := m.BootTimeout
	var detail string
	if last != nil {
		detail = fmt.Sprint("last answer: ", last)
	}
	switch {
	case answered:
		return ui.Errorf("no address from DHCP after %s: the guest agent of %s answers, but reports no usable IPv4 address for NIC %s", limit, v, mac).
			WithDetail(detail).WithHint("check that the bridge has a DHCP server, or give the first nic an ip.")
	case classify(last) == uncertain:
		return ui.Errorf("waiting for the guest agent of %s ended after %s: %w", v, limit, last)
	}
	return ui.Errorf("the guest agent of %s has not answered after %s, and only it can tell the address that DHCP gave", v, limit).WithDetail(detail).
		WithHint(`official cloud images lack qemu-guest-agent. Give the first nic an ip, use a template that has the agent, or install it with `+
			`cloud_init = { packages = ["qemu-guest-agent"], runcmd = ["systemctl start qemu-guest-agent"] }; then run `+"`devbox rebuild %s`.", m.Name)
}
