package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/state"
)

// integer reads a number that Proxmox wrote, or zero.
func integer(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

// memory is in MiB.
func (c vmConfig) memory() int64 { return cmp.Or(integer(c["memory"].main("current")), 512) }

// inheritedFrom picks the settings that a Devfile can override, with an empty value where there is none.
func inheritedFrom(c vmConfig) vmConfig {
	inherited := vmConfig{}
	for _, key := range []string{"cores", "sockets", "vcpus", "memory", "balloon", "cpu", "vga", "ostype"} {
		inherited[key] = c[key]
	}
	return inherited
}

// Update changes a stopped machine's hardware.
func (c *cluster) Update(ctx context.Context, m provider.Machine, want state.Spec, o provider.Options) (state.Placement, error) {
	n, err := provider.LoadNotes[notes](m)
	if err != nil {
		return m.Placement, err
	}
	return m.Placement, c.session(m.Task).configureHardware(ctx, m, want, o.(*options), n.Inherited)
}

// configureHardware sets everything that reload can change.
func (s *session) configureHardware(ctx context.Context, m provider.Machine, want state.Spec, o *options, inherited vmConfig) error {
	err := s.change(ctx, m, "configuring", func(v *vm) error {
		if err := v.refuseSuspended(m.Name); err != nil {
			return err
		}
		e := sizing(v.config, want, o, inherited)
		if o.description != m.Spec.Setting("description") { // otherwise notes written by hand stay
			e["description"] = mark{m.Stamp, m.Name}.describe(v.id, o.description)
		}
		if o.name != "" || m.Spec.Setting("name") != "" { // otherwise a name given by hand stays
			e["name"] = cmp.Or(o.name, s.vmName(m.Project, m.Name))
		}
		for _, disk := range want.Disks {
			if v.config.extraDisk(disk.Name) != "" {
				continue
			}
			key, err := e.slot(v.config, "virtio", maxVirtioDisks)
			if err != nil {
				return err
			}
			st, err := s.diskStorage(ctx, v, o)
			if err != nil {
				return err
			}
			gib := strconv.FormatFloat(float64(disk.Size)/float64(devfile.GiB), 'f', -1, 64)
			e[key] = st.newDisk(gib, o) + ",serial=" + disk.Name
			if v.config["boot"].property("order") == "" { // or the new disk might be taken for the root
				e["boot"] = "order=" + v.config.rootDisk()
			}
		}
		return s.apply(ctx, v, e)
	})
	if err != nil {
		return err
	}
	return s.change(ctx, m, "growing disks", func(v *vm) error {
		err := s.grow(ctx, v, v.config.rootDisk(), want.DiskSize)
		for _, disk := range want.Disks {
			if err == nil {
				err = s.grow(ctx, v, v.config.extraDisk(disk.Name), disk.Size)
			}
		}
		return err
	})
}

// diskStorage is where a VM's new disks go.
func (s *session) diskStorage(ctx context.Context, v *vm, o *options) (storage, error) {
	all, err := s.storages(ctx, v.node)
	if err != nil {
		return storage{}, err
	}
	return pick(all, v.node, diskContent, cmp.Or(o.storage, v.config[v.config.rootDisk()].volume().storage()))
}

// extraDisk finds a disk by its serial number, from which the guest makes /dev/disk/by-id/virtio-NAME.
func (c vmConfig) extraDisk(name string) string {
	return c.drive(func(v value) bool { return v.property("serial") == name })
}

// grow sends an absolute size, which is safe to repeat.
func (s *session) grow(ctx context.Context, v *vm, key string, size int64) error {
	if size <= v.config[key].size() {
		return nil
	}
	return s.act(ctx, v, http.MethodPut, "/resize", params{"disk": key, "size": fmt.Sprintf("%dM", size/devfile.MiB)})
}

// sizing is the template's settings with the Devfile's laid over them.
func sizing(c vmConfig, want state.Spec, o *options, inherited vmConfig) edit {
	e := edit{"onboot": ""}
	for key, v := range inherited {
		e[key] = string(v)
	}
	for key, text := range (edit{"cpu": o.cpuModel, "vga": o.vga, "ostype": o.osType, "balloon": o.balloon}) {
		if text != "" {
			e[key] = text
		}
	}
	if o.onBoot {
		e["onboot"] = "1"
	}
	if want.CPUs != 0 {
		e["cores"], e["sockets"], e["vcpus"] = strconv.Itoa(want.CPUs), "1", ""
	}
	if mib := want.Memory / devfile.MiB; mib != 0 {
		e["memory"] = strconv.FormatInt(mib, 10)
		if o.balloon == "" && integer(cmp.Or(e["balloon"], string(c["balloon"]))) > mib {
			e["balloon"] = e["memory"] // Proxmox refuses a balloon above the memory
		}
	}
	return e
}

// devices sets a new clone's NICs, firmware and serial port, and takes out other seeds.
func devices(m provider.Machine, c vmConfig, p *placement, o *options) edit {
	e := edit{}
	for i, key := range c.numbered("net") {
		if i > 0 || len(m.Spec.NICs) > 0 {
			e[key] = ""
		}
	}
	for i, nic := range m.Spec.NICs {
		key := "net" + strconv.Itoa(i)
		properties := []string{"virtio=" + strings.ToUpper(m.Stamp.MAC(nic)), "bridge=" + nic.Bridge}
		e[key] = strings.Join(append(properties, linkProperties(c, key, nic, o)...), ",")
	}
	// Only DHCP needs the agent, and one that is enabled but not installed can stall a shutdown.
	if c["agent"].main("enabled") != "1" && (len(m.Spec.NICs) == 0 || slices.ContainsFunc(m.Spec.NICs, usesDHCP)) {
		e["agent"] = "1"
	}
	if c["serial0"] == "" { // cloud images write their console there, and some do not boot without it
		e["serial0"] = "socket"
	}
	switch m.Firmware {
	case "bios":
		e["bios"] = "seabios"
	case "uefi":
		if e["bios"] = "ovmf"; c["efidisk0"] == "" {
			e["efidisk0"] = p.disks.newDisk("1", o) + ",efitype=4m,pre-enrolled-keys=0"
		}
	}
	for _, key := range c.drives() { // cloud-init would read either of two disks labelled cidata
		if c[key].cloudInit() || strings.Contains(string(c[key].volume()), ":iso/devbox-") {
			e[key] = ""
		}
	}
	return e
}

// linkProperties keeps how the template is plugged into a bridge, since the cluster's network may depend on that.
func linkProperties(c vmConfig, key string, nic state.NIC, o *options) (properties []string) {
	var earlier value
	for _, key := range append([]string{key}, c.numbered("net")...) {
		if earlier == "" && c[key].property("bridge") == nic.Bridge {
			earlier = c[key]
		}
	}
	vlan, given := o.vlans[nic.Network]
	for _, name := range []string{"firewall", "mtu", "queues", "rate", "tag", "trunks"} {
		if text := earlier.property(name); text != "" && (name != "tag" || !given) {
			properties = append(properties, name+"="+text)
		}
	}
	if vlan != 0 {
		properties = append(properties, "tag="+strconv.Itoa(vlan))
	}
	return properties
}

func usesDHCP(nic state.NIC) bool { return !nic.Address.IsValid() }
