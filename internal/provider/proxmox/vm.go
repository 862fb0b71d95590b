package proxmox

import (
	"context"
	"encoding/json"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/ui"
)

// vm is a VM as it was when last read.
type vm struct {
	id     int
	node   string
	config vmConfig
	// managed means that the HA manager starts and stops it. It is known once its power has been read.
	managed bool
}

func (v *vm) path() string   { return nodePath(v.node) + "/qemu/" + strconv.Itoa(v.id) }
func (v *vm) String() string { return "VM " + strconv.Itoa(v.id) }

// vmConfig is a VM's configuration, by Proxmox's keys.
type vmConfig map[string]value

// value is a setting: a word, a number, or a list such as "local:vm-1-disk-0,size=2G".
type value string

// UnmarshalJSON takes a bare number as its text.
func (v *value) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, (*string)(v))
	}
	*v = value(data)
	return nil
}

func (v value) property(name string) string {
	for item := range strings.SplitSeq(string(v), ",") {
		if text, ok := strings.CutPrefix(item, name+"="); ok {
			return text
		}
	}
	return ""
}

// main returns the one property whose name may be left out.
func (v value) main(name string) string {
	for item := range strings.SplitSeq(string(v), ",") {
		if !strings.Contains(item, "=") {
			return item
		}
	}
	return v.property(name)
}

func (v value) volume() volume { return volume(v.main("file")) }
func (v value) cdrom() bool    { return v.property("media") == "cdrom" || v.cloudInit() }

// cloudInit reports whether a drive is Proxmox's own seed.
func (v value) cloudInit() bool {
	name := string(v.volume())
	return strings.HasSuffix(name, ":cloudinit") || strings.Contains(name, "vm-") && strings.Contains(name, "-cloudinit")
}

// size is a disk's, in bytes, or zero if it is not written.
func (v value) size() int64 {
	text := v.property("size")
	digits := strings.TrimRight(text, "KMGT")
	n, _ := strconv.ParseFloat(digits, 64)
	if unit := text[len(digits):]; unit != "" {
		n *= float64(int64(1) << (10 * (1 + strings.Index("KMGT", unit))))
	}
	return int64(n)
}

// mac is a NIC's address in lower case. Proxmox writes it as the value of the model's name.
func (v value) mac() string {
	for item := range strings.SplitSeq(string(v), ",") {
		_, text, _ := strings.Cut(item, "=")
		if mac, err := net.ParseMAC(text); err == nil {
			return mac.String()
		}
	}
	return ""
}

// numbered returns the keys that are one of the prefixes and a number, in that order.
func (c vmConfig) numbered(prefixes ...string) (keys []string) {
	for _, prefix := range prefixes {
		for i := range maxNICs { // no bus has more
			if key := prefix + strconv.Itoa(i); c[key] != "" {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

func (c vmConfig) drives() []string { return c.numbered("scsi", "virtio", "sata", "ide") }

// volumes returns the keys of all that lies on a storage: disks, ISOs, and the firmware's and the TPM's state.
func (c vmConfig) volumes() []string {
	keys := append(c.drives(), c.numbered("efidisk", "tpmstate")...)
	return slices.DeleteFunc(keys, func(key string) bool { return !strings.Contains(string(c[key].volume()), ":") })
}

func (c vmConfig) disks() []string {
	return slices.DeleteFunc(c.drives(), func(key string) bool { return c[key].cdrom() })
}

// rootDisk is the key of the first disk to boot from, or "".
func (c vmConfig) rootDisk() string {
	disks := c.disks()
	for _, key := range slices.Concat(strings.Split(c["boot"].property("order"), ";"), []string{string(c["bootdisk"])}, disks) {
		if slices.Contains(disks, key) {
			return key
		}
	}
	return ""
}

// drive returns the key of the first drive that matches, or "".
func (c vmConfig) drive(match func(value) bool) string {
	for _, key := range c.drives() {
		if match(c[key]) {
			return key
		}
	}
	return ""
}

// read returns a listed VM with its configuration, or nil if it has just gone.
func (s *session) read(ctx context.Context, l listing) (*vm, error) {
	v := &vm{id: int(l.ID), node: l.Node}
	err := s.repeat(ctx, nil, func() (err error) {
		if v.config, err = call[vmConfig](ctx, s, http.MethodGet, v.path()+"/config", nil); vanished(err) {
			v = nil
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return v, nil
}

// edit is a change to a configuration. An empty value deletes its key.
type edit params

// slot returns the first key on a bus that neither the configuration nor the edit uses.
func (e edit) slot(c vmConfig, bus string, slots int) (string, error) {
	for i := range slots {
		if key := bus + strconv.Itoa(i); c[key] == "" && e[key] == "" {
			return key, nil
		}
	}
	return "", ui.Errorf("the VM has no free %s slot", bus).WithHint("remove a drive from the template, or a disk block from the machine.")
}

// apply sends what differs. The digest makes Proxmox refuse it if the VM has
// changed since it was read, so a repeated request never adds a disk twice.
func (s *session) apply(ctx context.Context, v *vm, e edit) error {
	p := params{}
	var deleted []string
	for _, key := range slices.Sorted(maps.Keys(e)) {
		switch {
		case e[key] == strings.TrimSpace(string(v.config[key])):
		case e[key] == "":
			deleted = append(deleted, key)
		default:
			p[key] = e[key]
		}
	}
	if len(deleted) > 0 {
		p["delete"] = strings.Join(deleted, ",")
	}
	if len(p) == 0 {
		return nil
	}
	p["digest"] = string(v.config["digest"])
	return s.act(ctx, v, http.MethodPost, "/config", p)
}
