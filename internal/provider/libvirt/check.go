package libvirt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"

	lv "github.com/digitalocean/go-libvirt"

	"devbox/internal/box"
	"devbox/internal/devfile"
	"devbox/internal/forward"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Check implements provider.Provider.
func (p *Provider) Check(ctx context.Context, m provider.Machine, bp provider.Blueprint) error {
	faults := []error{checkImage(m, bp)}
	for _, port := range bp.Config.Ports {
		faults = append(faults, p.uri.checkPort(port))
	}
	if err := ui.Join(faults...); err != nil {
		return err
	}
	return p.work(ctx, m, func(j *job) error {
		if p.awaitsLogin {
			j.task.Warnf("%s; until then new machines go to the session daemon, and they stay there", loginAgain)
		}
		if _, err := j.findPool(j.notes.Pool); err != nil {
			return err
		}
		domainType, _, err := j.typeFor(m.Spec)
		if err != nil {
			return err
		}
		if err := j.checkMachineType(); err != nil || !bp.Thorough {
			return err
		}
		err = j.tryHardware(domainType)
		if errors.Is(err, errKVM) && m.DomainType == "" && m.Spec.Setting(settingDomainType) != kvm {
			return j.tryHardware(qemu) // as Create would
		}
		return err
	})
}

func checkImage(m provider.Machine, bp provider.Blueprint) error {
	switch {
	case bp.Image == nil:
		return nil
	case bp.Image.Format == box.OVA:
		return bp.Config.Block.Faultf("box", "the box is an OVA, and libvirt needs a qcow2 or raw image")
	case len(bp.Image.Extra)+len(m.Spec.Disks) > maxDisks:
		return bp.Config.Block.Faultf("box", "with the box's own, the machine has more than %d extra disks", maxDisks)
	}
	return nil
}

// firstUnprivilegedPort is the kernel's limit for QEMU, which does not run as root. A remote host is taken to have the usual one.
func (u uri) firstUnprivilegedPort() int {
	first := 1024
	if text, err := os.ReadFile("/proc/sys/net/ipv4/ip_unprivileged_port_start"); err == nil && !u.remote() {
		_, _ = fmt.Sscan(string(text), &first) // it is a number
	}
	return first
}

func (u uri) checkPort(port devfile.Port) error {
	if first := u.firstUnprivilegedPort(); port.Host > 0 && port.Host < first {
		return port.Block.Faultf("host", "host port %d is privileged: only root may listen below %d, and QEMU does not run as root", port.Host, first).
			WithHint("choose a higher one, such as %d, or lower the hypervisor's sysctl net.ipv4.ip_unprivileged_port_start.", port.Host+8000)
	}
	if port.Host == 0 || u.remote() { // a remote host's ports show only when QEMU binds them
		return nil
	}
	address := netip.AddrPortFrom(port.Bind, uint16(port.Host))
	var socket io.Closer
	var err error
	if port.Protocol == "udp" {
		socket, err = net.ListenUDP("udp4", net.UDPAddrFromAddrPort(address))
	} else {
		socket, err = forward.Listen(port.Bind, port.Host)
	}
	switch {
	case err == nil:
		return socket.Close()
	case errors.Is(err, syscall.EADDRINUSE):
		return port.Block.Faultf("host", "host port %s is in use", address).
			WithHint("stop what uses it, choose another, or leave host out to get a free one.")
	}
	return port.Block.Faultf("bind", "this computer has no address %s", port.Bind)
}

// checkMachineType is needed because libvirt's own refusal does not name the cause.
func (j *job) checkMachineType() error {
	asked := j.m.Spec.Setting(settingMachineType)
	h, err := j.describeHost()
	if err != nil || asked == "" {
		return err
	}
	var known []string
	for _, machine := range h.guest(j.m.Spec.Arch).Machines {
		known = append(known, machine.Name)
	}
	if slices.Contains(known, asked) {
		return nil
	}
	return ui.Errorf("QEMU has no machine_type %q%s", asked, ui.DidYouMean(asked, known)).
		WithHint("leave it out, or choose one that `virsh capabilities` lists.")
}

// tryHardware has QEMU start the machine's hardware, since only that shows all that it would refuse.
func (j *job) tryHardware(domainType string) error {
	trial := provider.Machine{Name: j.m.Name, Spec: j.m.Spec, Firmware: j.m.Firmware}
	trial.DomainType = domainType
	trial.Spec.Disks = nil
	// Private networks are made only for the machine itself.
	trial.Spec.NICs = slices.DeleteFunc(slices.Clone(trial.Spec.NICs), func(nic state.NIC) bool { return nic.Mode != state.Bridge })
	return j.probe(trial, j.notes.Pool, func(*job, lv.Domain) error { return nil })
}

// probe starts a machine with an empty disk, lets look see it, and removes it.
// Its domain ends with the connection. Its volumes are stamped, so prune finds them if this command is killed.
func (s *session) probe(m provider.Machine, pool string, look func(*job, lv.Domain) error) error {
	m.Project = "devbox-check"
	m.Stamp = state.Stamp{Installation: s.env.Installation, Project: state.NewID(), Machine: state.NewID()}
	j := &job{session: s, m: m, notes: notes{Pool: pool}}
	if err := j.openPools(); err != nil {
		return err
	}
	defer func() {
		_ = errors.Join(j.logs.removeAll(machinePrefix(m.Stamp)), j.disks.removeAll(machinePrefix(m.Stamp)))
	}()
	if err := j.disks.create(j.volumeName(rootVolume), "qcow2", devfile.MiB, nil); err != nil {
		return err
	}
	if err := j.prepareStart(); err != nil {
		return err
	}
	l, err := j.layout(m.Spec)
	if err != nil {
		return err
	}
	text, err := l.domain().Marshal()
	if err != nil {
		return err
	}
	return s.showing("trying the hardware as domain type "+m.DomainType, func() error {
		dom, err := s.lv.DomainCreateXML(text, lv.DomainStartAutodestroy)
		if err != nil {
			return s.uri.explainStart(err, l.name, m.DomainType)
		}
		return errors.Join(look(j, dom), s.pullPlug(dom))
	})
}
