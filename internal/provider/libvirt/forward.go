package libvirt

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	lv "github.com/digitalocean/go-libvirt"

	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// QEMU itself forwards ports through the first, user-mode interface. Forwards
// are added through its monitor and vanish whenever QEMU starts, so they are
// compared with what is wanted each time the guest is needed.

const (
	userNetdev = "hostnet0"
	humanText  = 1 // VIR_DOMAIN_QEMU_MONITOR_COMMAND_HMP

	// Automatic ports lie below the range that the kernel gives to outgoing connections.
	firstAutoPort, autoPorts = 20000, 12000
	portTries                = 50
)

var (
	loopback    = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	sshPort     = state.Port{Name: "ssh", Protocol: "tcp", Bind: loopback, Guest: 22}
	forwardLine = regexp.MustCompile(`(TCP|UDP)\[HOST_FORWARD\]\s+\d+\s+(\S+)\s+(\d+)\s+\S+\s+(\d+)`)
)

// Dial implements provider.Provider.
func (p *Provider) Dial(ctx context.Context, m provider.Machine) (access provider.Access, err error) {
	err = p.onDomain(ctx, m, func(j *job, dom lv.Domain) error {
		defer m.Task.Wait("waiting for QEMU").End()
		started, err := j.ensureNetworks()
		if err != nil {
			return err
		}
		if started {
			j.task.Warnf("a network of this machine was gone; `devbox reload %s` connects it again", m.Name)
		}
		access, err = j.forward(dom, m.Spec.Ports)
		return err
	})
	return access, err
}

// forward makes SSH and these ports the domain's only forwards.
func (j *job) forward(dom lv.Domain, ports []state.Port) (provider.Access, error) {
	access, last := provider.Access{Host: loopback.String(), HostPorts: map[string]int{}}, j.m.Access
	f, err := j.forwarder(dom)
	if err != nil {
		return access, err
	}
	if access.Port = f.claim(sshPort, last.Port); access.Port == 0 {
		if access.Port, err = f.open(sshPort, last.Port); err != nil {
			return access, err
		}
	}
	if j.uri.remote() {
		access.Proxy = j.uri.ssh("-W", fmt.Sprintf("%s:%d", loopback, access.Port))
	}
	// Fixed ports go first, so that an automatic one never takes their place.
	ports = slices.Clone(ports)
	slices.SortStableFunc(ports, func(a, b state.Port) int { return min(b.Host, 1) - min(a.Host, 1) })
	claimed := make([]int, len(ports))
	for i, port := range ports {
		claimed[i] = f.claim(port, last.HostPorts[port.Name])
	}
	if err := f.dropUnclaimed(); err != nil {
		return access, err
	}
	var busy []error
	for i, port := range ports {
		host := claimed[i]
		if host == 0 {
			if host, err = f.open(port, last.HostPorts[port.Name]); err != nil {
				busy = append(busy, err)
				continue
			}
		}
		access.HostPorts[port.Name] = host
		if host != last.HostPorts[port.Name] {
			j.task.Sayf("port %s: %s", port.Name, j.describe(port, host))
		}
	}
	return access, ui.Join(busy...)
}

func (s *session) describe(port state.Port, host int) string {
	where := ""
	if s.uri.remote() {
		where = " on " + s.uri.host + ", not on this computer,"
	}
	return fmt.Sprintf("%s:%d%s leads to %d/%s", port.Bind, host, where, port.Guest, port.Protocol)
}

// forwarder holds a running domain's forwards that no port has claimed yet.
type forwarder struct {
	lv          *connection
	machineName string
	dom         lv.Domain
	unclaimed   []state.Port
}

func (j *job) forwarder(dom lv.Domain) (*forwarder, error) {
	text, err := j.lv.QEMUDomainMonitorCommand(dom, "info usernet", humanText)
	if err == nil && !strings.Contains(text, userNetdev) {
		// From 10.6 libvirt falls back on passt, to which forwards cannot be added while the guest runs.
		err = noUserNetwork(fmt.Sprintf("asked for it, QEMU said %q", ui.LastLines(text, 1)))
	}
	return &forwarder{j.lv, j.m.Name, dom, parseForwards(text)}, err
}

func parseForwards(text string) (ports []state.Port) {
	for _, fields := range forwardLine.FindAllStringSubmatch(text, -1) {
		port := state.Port{Protocol: strings.ToLower(fields[1]), Bind: netip.IPv4Unspecified()}
		if bind, err := netip.ParseAddr(fields[2]); err == nil { // "*" otherwise
			port.Bind = bind
		}
		port.Host, _ = strconv.Atoi(fields[3])
		port.Guest, _ = strconv.Atoi(fields[4])
		ports = append(ports, port)
	}
	return ports
}

func serves(forward, want state.Port) bool {
	return forward.Protocol == want.Protocol && forward.Bind == want.Bind && forward.Guest == want.Guest && (want.Host == 0 || forward.Host == want.Host)
}

// claim returns the host port of a forward that exists already, or zero.
func (f *forwarder) claim(want state.Port, last int) int {
	at := slices.IndexFunc(f.unclaimed, func(p state.Port) bool { return serves(p, want) && p.Host == cmp.Or(want.Host, last) })
	if at < 0 { // an interrupted command may have added it
		at = slices.IndexFunc(f.unclaimed, func(p state.Port) bool {
			return serves(p, want) && p.Host >= firstAutoPort && p.Host < firstAutoPort+autoPorts
		})
	}
	if at < 0 {
		return 0
	}
	host := f.unclaimed[at].Host
	f.unclaimed = slices.Delete(f.unclaimed, at, at+1)
	return host
}

// open adds a forward, and returns its host port. An automatic port stays at last while that is free.
func (f *forwarder) open(want state.Port, last int) (int, error) {
	if want.Host != 0 {
		added, err := f.add(want, want.Host)
		if err == nil && !added {
			err = ui.Errorf("%w: %q needs %s:%d, on which the hypervisor cannot listen", provider.ErrPort, want.Name, want.Bind, want.Host).
				WithHint("stop what uses that port, or choose another, and run `devbox up %s` again.", f.machineName)
		}
		return want.Host, err
	}
	for try, host := 0, last; try < portTries; try, host = try+1, 0 {
		if host == 0 {
			host = firstAutoPort + rand.IntN(autoPorts)
		}
		if added, err := f.add(want, host); added || err != nil {
			return host, err
		}
	}
	return 0, ui.Errorf("port %q: the hypervisor found no free port on %s", want.Name, want.Bind).WithHint(doctorHint)
}

func (f *forwarder) add(want state.Port, host int) (bool, error) {
	// A refusal is not an error to libvirt, only text.
	said, err := f.lv.QEMUDomainMonitorCommand(f.dom, fmt.Sprintf("hostfwd_add %s %s:%s:%d-:%d", userNetdev, want.Protocol, want.Bind, host, want.Guest), humanText)
	said = strings.TrimSpace(said)
	if err == nil && said != "" && !strings.Contains(said, "Could not set up host forwarding") {
		err = ui.Errorf("QEMU cannot forward port %q: %s", want.Name, said).WithHint(doctorHint)
	}
	return err == nil && said == "", err
}

// dropUnclaimed removes the forwards that the machine no longer has a port for.
func (f *forwarder) dropUnclaimed() error {
	for _, forward := range f.unclaimed {
		command := fmt.Sprintf("hostfwd_remove %s %s:%s:%d", userNetdev, forward.Protocol, forward.Bind, forward.Host)
		if _, err := f.lv.QEMUDomainMonitorCommand(f.dom, command, humanText); err != nil {
			return err
		}
	}
	return nil
}
