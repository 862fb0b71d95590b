//go:build guests

package e2e

import (
	"archive/tar"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"devbox/internal/provider/proxmox/pvesim"
	"devbox/internal/provider/vsphere/vspheretest"
	"devbox/internal/ui"
)

// clusterHost stands in for a cluster's node. It runs one VM of a simulator in QEMU, on a bridge that has DHCP.
type clusterHost struct {
	t   *testing.T
	dir string
	// subnet is the first three numbers of the bridge's /24. The gateway is .1, and DHCP gives .100 to .199.
	subnet, bridge string

	mu     sync.Mutex
	qemu   *exec.Cmd
	exited chan struct{}
}

func newClusterHost(t *testing.T, number int) *clusterHost {
	t.Helper()
	dir, err := os.MkdirTemp("", "h") // short, for the sockets
	check(t, err)
	h := &clusterHost{t: t, dir: dir, subnet: fmt.Sprint("10.98.", number), bridge: fmt.Sprint("lan", number)}
	h.run("sh", "-ec", `ip link add "$0" type bridge; ip addr add "$1.1/24" dev "$0"; ip link set "$0" up
		ip tuntap add "$0t" mode tap; ip link set "$0t" master "$0" up`, h.bridge, h.subnet)
	dhcp := exec.CommandContext(t.Context(), "dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--pid-file", "--port=0", "--no-ping",
		"--leasefile-ro", "--bind-interfaces", "--interface="+h.bridge, "--dhcp-range="+h.subnet+".100,"+h.subnet+".199")
	check(t, dhcp.Start())
	t.Cleanup(func() {
		_ = dhcp.Wait()
		h.stop(false)
		if text, _ := os.ReadFile(dir + "/console"); t.Failed() {
			t.Log(ui.LastLines(ui.Printable(string(text)), 60))
		}
		check(t, os.RemoveAll(dir))
	})
	return h
}

// run is also called by a simulator, which must not end the test.
func (h *clusterHost) run(program string, args ...string) {
	if output, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		h.t.Errorf("%s: %v\n%s", program, err, output)
	}
}

func (h *clusterHost) save(name string, data []byte) string {
	path := filepath.Join(h.dir, name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		h.t.Error(err)
	}
	return path
}

// disk returns the options of a drive that keeps its contents between boots. It starts as the base, or empty.
func (h *clusterHost) disk(id, size string, base func() string) string {
	path := filepath.Join(h.dir, id+".qcow2")
	if _, err := os.Stat(path); err == nil {
		h.run("qemu-img", "resize", "-q", path, size)
	} else if base != nil {
		h.run("qemu-img", "create", "-q", "-f", "qcow2", "-F", "qcow2", "-b", base(), path, size)
	} else {
		h.run("qemu-img", "create", "-q", "-f", "qcow2", path, size)
	}
	return "if=none,id=" + id + ",file=" + path
}

func templateDisk() string { return images + "/cluster.qcow2" }

func (h *clusterHost) card(model, mac string) []string {
	return []string{"-netdev", "tap,id=lan,script=no,downscript=no,ifname=" + h.bridge + "t", "-device", model + ",netdev=lan,mac=" + mac}
}

func (h *clusterHost) agentPort() []string {
	return []string{
		"-chardev", "socket,id=agent,server=on,wait=off,path=" + h.dir + "/agent",
		"-device", "virtio-serial", "-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0",
	}
}

func (h *clusterHost) start(args []string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	qemu := exec.Command("qemu-system-x86_64", append(args, "-nodefaults", "-display", "none", "-vga", "std", "-device", "virtio-rng-pci",
		"-serial", "file:"+h.dir+"/console", "-monitor", "unix:"+h.dir+"/monitor,server=on,wait=off")...)
	qemu.Stderr = os.Stderr
	if err := qemu.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	go func() {
		_ = qemu.Wait()
		close(exited)
	}()
	h.qemu, h.exited = qemu, exited
	return nil
}

// stop presses the power button, or pulls the plug.
func (h *clusterHost) stop(graceful bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.qemu == nil {
		return
	}
	if monitor, err := net.Dial("unix", h.dir+"/monitor"); err == nil && graceful {
		defer monitor.Close()
		_, _ = fmt.Fprintln(monitor, "system_powerdown")
	} else {
		_ = h.qemu.Process.Kill()
	}
	<-h.exited
	h.qemu = nil
}

// interfaces asks the real guest agent.
func (h *clusterHost) interfaces() (json.RawMessage, error) {
	silent := errors.New("QEMU guest agent is not running")
	agent, err := net.Dial("unix", h.dir+"/agent")
	if err != nil {
		return nil, silent
	}
	defer agent.Close()
	_ = agent.SetDeadline(time.Now().Add(3 * time.Second))
	_, _ = fmt.Fprintln(agent, `{"execute": "guest-network-get-interfaces"}`)
	var answer struct{ Return json.RawMessage }
	if json.NewDecoder(agent).Decode(&answer) != nil || answer.Return == nil {
		return nil, silent
	}
	return answer.Return, nil
}

// proxmox gives the options of a simulator whose VM has the buses, the disks and the seed that its configuration names.
func (h *clusterHost) proxmox() pvesim.Options {
	return pvesim.Options{
		OnStart: func(vm pvesim.VM) error { return h.start(h.proxmoxHardware(vm)) },
		OnStop:  func(_ pvesim.VM, graceful bool) { h.stop(graceful) },
		Agent:   func(pvesim.VM) (json.RawMessage, error) { return h.interfaces() },
	}
}

func (h *clusterHost) proxmoxHardware(vm pvesim.VM) []string {
	c := vm.Config
	controller := "lsi53c895a"
	if strings.HasPrefix(c["scsihw"], "virtio-scsi") {
		controller = "virtio-scsi-pci"
	}
	args := append(h.card("virtio-net-pci", vm.MACs[0]), "-machine", cmp.Or(c["machine"], "pc"), "-smp", c["cores"], "-m", c["memory"], "-device", controller)
	if c["agent"] != "" {
		args = append(args, h.agentPort()...)
	}
	for _, key := range slices.Sorted(maps.Keys(vm.Images)) {
		bus, image := strings.TrimRight(key, "0123456789"), vm.Images[key]
		if strings.Contains(c[key], "media=cdrom") {
			args = append(args, "-drive", "if=none,media=cdrom,id="+key+",file="+h.save(key, image), "-device", bus+"-cd,drive="+key)
			continue
		}
		device := map[string]string{"scsi": "scsi-hd", "virtio": "virtio-blk-pci"}[bus] + ",drive=" + key
		var base func() string
		if image != nil {
			base = func() string { return h.save(key, image) }
		} else if strings.Contains(c[key], ":base-") {
			base = templateDisk
		}
		if c["boot"] == "order="+key {
			device += ",bootindex=1"
		}
		device += regexp.MustCompile(`,serial=[^,]*`).FindString(c[key])
		_, size, _ := strings.Cut(c[key], ",size=")
		args = append(args, "-drive", h.disk(key, size, base), "-device", device)
	}
	return args
}

// PowerOn implements vspheretest.Host. The image's vmware-rpctool reads guestinfo from a disk.
func (h *clusterHost) PowerOn(vm vspheretest.VM) {
	var guestInfo bytes.Buffer
	archive := tar.NewWriter(&guestInfo)
	for key, value := range vm.GuestInfo {
		_ = archive.WriteHeader(&tar.Header{Name: key, Size: int64(len(value))})
		_, _ = io.WriteString(archive, value)
	}
	_ = archive.Close()
	args := slices.Concat(h.card("vmxnet3", vm.MACs[0]), h.agentPort(), []string{
		"-smp", fmt.Sprint(vm.CPUs), "-m", fmt.Sprint(vm.MemoryMiB), "-smbios", "type=1,product=VMware Virtual Platform", "-device", "pvscsi",
		"-drive", "if=virtio,format=raw,readonly=on,file=" + h.save("guestinfo", guestInfo.Bytes()),
		"-drive", h.disk("root", fmt.Sprint(vm.Disks[0]), templateDisk), "-device", "scsi-hd,drive=root,bootindex=1",
	})
	for i, size := range vm.Disks[1:] {
		id := fmt.Sprint("disk", i)
		args = append(args, "-drive", h.disk(id, fmt.Sprint(size), nil), "-device", "scsi-hd,drive="+id)
	}
	if err := h.start(args); err != nil {
		h.t.Error(err)
	}
}

// PowerOff implements vspheretest.Host.
func (h *clusterHost) PowerOff(_ string, graceful bool) { h.stop(graceful) }

// Addresses implements vspheretest.Host, with QEMU's guest agent in the place of VMware Tools.
func (h *clusterHost) Addresses(string) map[string][]string {
	var report []struct {
		MAC       string `json:"hardware-address"`
		Addresses []struct {
			IP string `json:"ip-address"`
		} `json:"ip-addresses"`
	}
	answer, _ := h.interfaces()
	_ = json.Unmarshal(answer, &report) // with no answer there are no addresses
	addresses := map[string][]string{}
	for _, nic := range report {
		for _, address := range nic.Addresses {
			addresses[nic.MAC] = append(addresses[nic.MAC], address.IP)
		}
	}
	return addresses
}
