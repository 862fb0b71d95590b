package libvirt

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	x "libvirt.org/go/libvirtxml"

	"devbox/internal/egress"
	"devbox/internal/provider"
	"devbox/internal/ui"
)

// A fenced machine's first interface carries only the forwards: QEMU refuses all that the guest opens on it. Those come
// from 10.0.2.4, which leaves 10.0.2.2 to a second interface. That one is plugged into a hub that leads nowhere, until
// QEMU is told to dial a gateway. It dials once, so when the gateway is gone nobody can take its place.
const (
	slotFence = slotNICs + maxNICs - 1
	// wireLimit is how long that may take.
	wireLimit = 30 * time.Second
	// drain is a port of the hub that drops all frames while there is no wire. QEMU would hold the first one, and with
	// it the guest's interface, for ever. Beside a wire it would let a fast guest fill QEMU's queue.
	drain = "hubport,id=drain,hubid=0"
)

func fenceArguments() []x.DomainQEMUCommandlineArg {
	return slices.Concat(
		interfaceArguments("user", userNetdev, "restrict=on,host=10.0.2.4,ipv6=off", firstMAC, slotFirstNIC),
		interfaceArguments("hubport", "fence", "hubid=0", egress.MAC, slotFence),
		[]x.DomainQEMUCommandlineArg{{Value: "-netdev"}, {Value: drain}})
}

// OpenWire implements provider.Fencer.
func (p *Provider) OpenWire(ctx context.Context, m provider.Machine) (wire *os.File, err error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: loopback.AsSlice()})
	if err != nil {
		return nil, err
	}
	defer func() { _ = listener.Close() }()
	address := listener.Addr().String()
	if p.uri.remote() {
		if address, err = p.uri.forwardBack(ctx, address); err != nil {
			return nil, err
		}
	}
	if err := p.onDomain(ctx, m, func(j *job, dom lv.Domain) error { return j.dialGateway(dom, address) }); err != nil {
		return nil, err
	}
	_ = listener.SetDeadline(time.Now().Add(wireLimit))
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	conn, err := listener.AcceptTCP()
	if err != nil {
		return nil, ui.Errorf("QEMU has not connected to the gateway: %w", err).WithHint(doctorHint)
	}
	defer func() { _ = conn.Close() }()
	return conn.File()
}

func (j *job) dialGateway(dom lv.Domain, address string) error {
	devices, err := j.lv.QEMUDomainMonitorCommand(dom, "info network", humanText)
	if err != nil {
		return err
	}
	if !strings.Contains(devices, "restrict=on") || strings.Contains(devices, "restrict=off") {
		return ui.Errorf("its domain runs without the fence").WithHint("run `devbox reload %s`.", j.m.Name)
	}
	for _, command := range []string{"netdev_add " + drain, "netdev_del wireport", "netdev_del wire"} {
		if _, err := j.lv.QEMUDomainMonitorCommand(dom, command, humanText); err != nil { // that it is so already is only text
			return err
		}
	}
	for _, device := range []string{"socket,id=wire,connect=" + address, "hubport,id=wireport,hubid=0,netdev=wire"} {
		said, err := j.lv.QEMUDomainMonitorCommand(dom, "netdev_add "+device, humanText)
		if err != nil {
			return err
		}
		if strings.Contains(said, "Error") {
			return ui.Errorf("QEMU cannot reach the gateway: %s", strings.TrimSpace(said)).WithHint(doctorHint)
		}
	}
	_, err = j.lv.QEMUDomainMonitorCommand(dom, "netdev_del drain", humanText)
	return err
}

// forwardBack returns an address on the remote host that leads to one here. OpenSSH stays for as long as its connection.
func (u uri) forwardBack(ctx context.Context, address string) (string, error) {
	argv := u.ssh("-S", "none", "-o", "LogLevel=INFO", "-o", "ServerAliveInterval=15", "-R", loopback.String()+":0:"+address)
	argv[slices.Index(argv, "ClearAllForwardings=yes")] = "ClearAllForwardings=no"
	command := exec.Command(argv[0], append(argv[1:], "sleep", "5")...)
	command.Dir, command.SysProcAttr = "/", &syscall.SysProcAttr{Setsid: true}
	said, err := command.StderrPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return "", err
	}
	defer func() { go func() { _ = command.Wait() }() }()
	defer context.AfterFunc(ctx, func() { _ = command.Process.Kill() })()
	allocated, last := regexp.MustCompile(`Allocated port (\d+) .*`+regexp.QuoteMeta(address)), "it has ended"
	for lines := bufio.NewScanner(said); lines.Scan(); last = lines.Text() {
		if port := allocated.FindStringSubmatch(lines.Text()); port != nil {
			return fmt.Sprint(loopback, ":", port[1]), nil
		}
	}
	return "", ui.Errorf("ssh cannot forward a port from %s: %s", u.host, last).WithHint("set AllowTcpForwarding to yes in its sshd_config.")
}
