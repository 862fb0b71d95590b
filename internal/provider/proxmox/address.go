package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"devbox/internal/provider"
	"devbox/internal/provider/guestnet"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// report is what the guest agent says of the guest's interfaces.
type report struct {
	Result []struct {
		MAC       string `json:"hardware-address"`
		Addresses []struct {
			IP     string `json:"ip-address"`
			Prefix int    `json:"prefix"`
		} `json:"ip-addresses"`
	} `json:"result"`
}

// on goes by MAC, which leaves out the guest's own bridges, such as Docker's.
func (r report) on(mac string) (reported guestnet.Reported) {
	for _, nic := range r.Result {
		for _, a := range nic.Addresses {
			if mac != "" && strings.EqualFold(nic.MAC, mac) {
				reported.Add(a.IP, a.Prefix)
			}
		}
	}
	return reported
}

// Dial returns the first NIC's address. A static one is taken as it is, so it needs no guest agent.
func (c *cluster) Dial(ctx context.Context, m provider.Machine) (provider.Access, error) {
	s := c.session(m.Task)
	v, err := s.running(ctx, m)
	if err != nil {
		return provider.Access{}, err
	}
	n, err := provider.LoadNotes[notes](m)
	if err != nil {
		return provider.Access{}, err
	}
	w := &addressWait{m: m, vm: v, nics: m.Spec.NICs, subnets: n.Subnets}
	if len(w.nics) == 0 {
		w.nics = []state.NIC{{}} // the template's own
	}
	for _, nic := range w.nics {
		w.addresses = append(w.addresses, nic.Address.Addr())
	}
	err = s.awaitAddresses(ctx, w)
	return guestnet.Access(m, w.addresses), err
}

// addressWait is what is known so far of a guest's addresses.
type addressWait struct {
	m         provider.Machine
	vm        *vm
	nics      []state.NIC
	subnets   guestnet.Subnets
	addresses []netip.Addr // by NIC; not valid until known
	// answer is the agent's last, and failure why the last request got none.
	answer  *report
	failure error
}

func (w *addressWait) mac(i int) string {
	if nic := w.nics[i]; nic.Network != "" {
		return w.m.Stamp.MAC(nic)
	}
	if keys := w.vm.config.numbered("net"); len(keys) > 0 {
		return w.vm.config[keys[0]].mac()
	}
	return ""
}

func (w *addressWait) note(r report) {
	w.answer = &r
	for i, nic := range w.nics {
		w.addresses[i] = cmp.Or(w.addresses[i], r.on(w.mac(i)).Usable(w.subnets[nic.Network]).First())
	}
}

func (w *addressWait) complete() bool { return !slices.Contains(w.addresses, netip.Addr{}) }

// awaitAddresses waits for the first NIC's address, and for the others only a little longer.
func (s *session) awaitAddresses(ctx context.Context, w *addressWait) error {
	wait := s.task.Wait("waiting for the guest agent")
	defer wait.End()
	limit := guestnet.Timeout(w.m)
	limited, cancel := context.WithTimeout(ctx, cmp.Or(limit, s.limits.request))
	defer cancel()
	var firstSeen time.Time
	for poll := s.poller(); !w.complete(); {
		r, err := call[report](limited, s, http.MethodGet, w.vm.path()+"/agent/network-get-interfaces", nil)
		if limited.Err() == nil {
			w.failure = err
		}
		if err == nil {
			w.note(r)
			wait.Set("waiting for an address from DHCP; the guest reports " + r.on(w.mac(0)).String())
		}
		if limit == 0 || w.complete() {
			return ctx.Err()
		}
		if w.addresses[0].IsValid() {
			firstSeen = cmp.Or(firstSeen, time.Now())
			if err != nil || w.m.WasReady || time.Since(firstSeen) > s.limits.otherNICs {
				break
			}
		} else if err := agentWillNotAnswer(w.m, w.vm, err); err != nil {
			return err
		}
		if poll.pause(limited) != nil {
			break
		}
	}
	if ctx.Err() != nil || w.addresses[0].IsValid() {
		return ctx.Err()
	}
	return w.timedOut(limit)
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

// timedOut names the stage at which the wait ended.
func (w *addressWait) timedOut(limit time.Duration) error {
	var detail string
	if w.failure != nil {
		detail = fmt.Sprint("last answer: ", w.failure)
	}
	switch subnet := w.subnets[w.nics[0].Network]; {
	case w.answer != nil && len(w.answer.on(w.mac(0)).Usable(netip.Prefix{})) > 0:
		return ui.Errorf("no address in %s after %s: the guest reports %s", subnet, limit, w.answer.on(w.mac(0))).
			WithHint("check the bridge, vlan_id and cidr of network %q, then run `devbox rebuild %s`.", w.nics[0].Network, w.m.Name)
	case w.answer != nil:
		return ui.Errorf("no address from DHCP after %s: the guest agent of %s reports no usable IPv4 address for NIC %s", limit, w.vm, w.mac(0)).
			WithDetail("it reports: " + w.answer.on(w.mac(0)).String()).
			WithHint("check that the bridge has a DHCP server, or give the first nic an ip.")
	case classify(w.failure) == uncertain:
		return ui.Errorf("waiting for the guest agent of %s ended after %s: %w", w.vm, limit, w.failure)
	}
	return ui.Errorf("the guest agent of %s has not answered after %s, and only it can tell the address that DHCP gave", w.vm, limit).
		WithDetail(detail).
		WithHint("installing qemu-guest-agent takes cloud-init, DHCP and a way to the guest's package mirror. "+
			"Without those, give the first nic an ip or use a template that has the agent, and run `devbox rebuild %s`.", w.m.Name)
}
