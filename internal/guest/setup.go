package guest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"devbox/internal/egress"
	"devbox/internal/state"
	"devbox/internal/ui"
	"devbox/templates"
)

// Setup is what a guest must know of its surroundings. It lasts through reboots.
type Setup struct {
	User   string
	Hosts  []Host
	NICs   []Interface
	Mounts []Share
	// Owner is the host's user id that the login user takes, so that mounted files are its own. Zero changes nothing.
	Owner  int
	Fenced bool `json:",omitempty"`
}

// Host is a line of /etc/hosts.
type Host struct {
	Address netip.Addr
	Names   []string
}

// OwnHost is the line by which a guest with no private address resolves its own name.
func OwnHost(names ...string) Host { return Host{netip.AddrFrom4([4]byte{127, 0, 1, 1}), names} }

// Interface is a NIC as the guest sees it. The first is named eth1.
type Interface struct {
	state.NIC
	MAC string
}

// Share is a live mount as the guest sees it.
type Share struct{ Tag, Path string }

// ShareOf names a mount's device after its place in the guest.
func ShareOf(m state.Mount) Share {
	sum := sha256.Sum256([]byte(m.Guest))
	return Share{Tag: fmt.Sprintf("devbox%x", sum[:6]), Path: m.Guest}
}

// InterfaceName is the guest's name for the NIC at index i of a Setup.
func InterfaceName(i int, nic state.NIC) string { return cmp.Or(nic.Device, "eth"+strconv.Itoa(i+1)) }

// Digest changes whenever the guest needs Apply again.
func (s Setup) Digest() string {
	data, _ := json.Marshal(s) // plain values
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

var setupLibraries = []string{"names", "persist", "login"}

func (s Setup) addTo(to *script) *script {
	hosts := []string{"set_hosts"}
	for _, h := range s.Hosts {
		hosts = append(hosts, h.Address.String()+" "+strings.Join(h.Names, " "))
	}
	to.call(hosts...)
	if len(s.NICs)+len(s.Mounts) == 0 && !s.Fenced {
		return to.call("nothing_at_boot")
	}
	boot := newScript("devices").call("settle_devices")
	var static []string
	if s.Fenced {
		boot.line(templates.Guest("fence") + fenceCall)
		static = append(static, "mac:"+egress.MAC)
	}
	// Last first: the kernel may have given a later interface the name that an earlier one needs.
	for i := len(s.NICs) - 1; i >= 0; i-- {
		nic, address, gateway := s.NICs[i], "", ""
		if nic.Unconfigured {
			boot.call("bare_nic", InterfaceName(i, nic.NIC), nic.MAC)
			continue
		}
		if nic.Address.IsValid() {
			address, static = nic.Address.String(), append(static, "mac:"+nic.MAC)
		}
		if nic.Gateway.IsValid() {
			gateway = nic.Gateway.String()
		}
		search := nic.Search
		if nic.Mode != state.Bridge {
			search = nil // /etc/hosts has these names
		}
		boot.call("nic", InterfaceName(i, nic.NIC), nic.MAC, address, gateway, strings.Join(nic.DNS, " "), strings.Join(search, " "), strconv.Itoa(i+1))
	}
	for _, m := range s.Mounts {
		boot.call("share", m.Tag, m.Path)
	}
	if len(static) > 0 {
		to.call("unmanage", strings.Join(static, ","))
	}
	return to.call("at_boot", boot.String()).call("sh", "/etc/devbox/boot.sh")
}

var fenceCall = Words("fence", egress.MAC, strconv.Itoa(egress.MTU))

// FenceScript gives a fenced guest its way out early in a boot, before cloud-init installs packages.
func FenceScript() string { return newScript("devices", "fence").line(fenceCall).String() }

// FirstBoot is the script that cloud-init runs before the user's own commands.
func (s Setup) FirstBoot() string {
	s.Mounts = nil // they come with Apply, which can explain a failure
	return s.addTo(newScript(setupLibraries...).line(Words("prepare_user", s.User) + " " + home(s.User))).String()
}

// cannotMount is the status with which the share function gives up.
const cannotMount = 65

// ErrNoMountDriver is why Apply could not mount a folder.
var ErrNoMountDriver = errors.New("the guest's kernel lacks the driver for what this hypervisor offers " +
	"(virtiofs on a system daemon, 9p on an older session daemon)")

// Apply brings the guest in line. With an Owner, log in again afterwards.
func (s Setup) Apply(ctx context.Context, r Runner) error {
	script := newScript(setupLibraries...)
	if s.Owner != 0 {
		script.line(Words("match_uid", s.User, strconv.Itoa(s.Owner)) + " " + home(s.User))
	}
	err := s.addTo(script).notOnWindows().run(ctx, r, true, "setting up names, interfaces and mounts")
	if exit, ok := errors.AsType[*ExitError](err); ok && exit.Status == cannotMount {
		return fmt.Errorf("%s: %w", exit.Stderr, ErrNoMountDriver)
	}
	return err
}

// LeasedAddress waits for DHCP to give the named interface an address.
func LeasedAddress(ctx context.Context, r Runner, name string) (netip.Addr, error) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		out, err := newScript().call("ip", "-o", "-4", "addr", "show", "dev", name).output(ctx, r, false)
		if err != nil {
			return netip.Addr{}, err
		}
		for _, word := range strings.Fields(out) {
			if prefix, err := netip.ParsePrefix(word); err == nil && prefix.Addr().IsGlobalUnicast() {
				return prefix.Addr(), nil
			}
		}
		if err := Sleep(ctx, time.Second); err != nil {
			return netip.Addr{}, err
		}
	}
	return netip.Addr{}, ui.Errorf("%s got no address from DHCP within a minute", name).
		WithHint("check the bridge's DHCP server, or give the nic an ip.")
}
