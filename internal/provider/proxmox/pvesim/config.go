package pvesim

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const configKeys = `name|description|tags|protection|onboot|cores|sockets|vcpus|memory|balloon|cpu|vga|ostype|bios|boot|agent|scsihw|` +
	`serial[0-3]|net\d+|(scsi|virtio|sata|ide)\d+|efidisk0|ciuser|ciupgrade|sshkeys|ipconfig\d+|nameserver|searchdomain`

var (
	macPattern  = regexp.MustCompile(`(?i)([0-9a-f]{2}:){5}[0-9a-f]{2}`)
	sizePattern = regexp.MustCompile(`size=(\d+)([MG])`)
	newDisk     = regexp.MustCompile(`^([\w.-]+):([\d.]+)(,.*)?$`)
	importFrom  = regexp.MustCompile(`,import-from=([^,]+)`)
	diskFormat  = regexp.MustCompile(`,format=(\w+)`)
	formats     = map[string]*regexp.Regexp{
		"name":     regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`),
		"tags":     regexp.MustCompile(`^(?i)[a-z0-9_][a-z0-9_+.-]*(;[a-z0-9_][a-z0-9_+.-]*)*$`),
		"snapname": regexp.MustCompile(`^(?i)[a-z][a-z0-9_-]{1,39}$`),
		"sshkeys":  regexp.MustCompile(`^[-%a-zA-Z0-9_.!~*'()]*$`),
	}
)

func checkFormats(params Config) error {
	for name, text := range params {
		switch format := formats[name]; {
		case format == nil || format.MatchString(text):
		case name == "sshkeys":
			return badParameter(name, "invalid format - invalid urlencoded string: "+text)
		default:
			return badParameter(name, "invalid format")
		}
	}
	return nil
}

func (c Config) numbered(prefixes ...string) (keys []string) {
	for _, prefix := range prefixes {
		for i := range 32 {
			if key := prefix + strconv.Itoa(i); c[key] != "" {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

func (c Config) drives() []string { return c.numbered("scsi", "virtio", "sata", "ide", "efidisk") }

func (c Config) digest() string { return fmt.Sprintf("%.20x", sha256.Sum256(fmt.Append(nil, c))) }

func volumeOf(drive string) string {
	volume, _, _ := strings.Cut(drive, ",")
	return volume
}

func isCD(drive string) bool { return strings.Contains(drive, "media=cdrom") }

// mebibytes reads the size in a drive's value.
func mebibytes(drive string) int {
	match := sizePattern.FindStringSubmatch(drive)
	if match == nil {
		return 0
	}
	n, _ := strconv.Atoi(match[1])
	if match[2] == "G" {
		n <<= 10
	}
	return n
}

func sizeProperty(mib int) string {
	if mib%1024 == 0 {
		return fmt.Sprintf("size=%dG", mib>>10)
	}
	return fmt.Sprintf("size=%dM", mib)
}

func randomMAC() string {
	return fmt.Sprintf("BC:24:11:%02X:%02X:%02X", rand.N(256), rand.N(256), rand.N(256))
}

func (s *Server) readConfig(r *request) (any, error) {
	reply := object{"digest": r.vm.config.digest()}
	for key, text := range r.vm.config {
		reply[key] = text
		if n, err := strconv.Atoi(text); err == nil && key != "memory" && key != "name" {
			reply[key] = n
		} else if key == "description" {
			reply[key] = text + "\n"
		}
	}
	return reply, nil
}

func (s *Server) configure(r *request) (any, error) {
	if err := checkFormats(r.params); err != nil {
		return nil, err
	}
	deleted := strings.FieldsFunc(r.params["delete"], func(c rune) bool { return c == ',' })
	tolerated := ""
	for _, key := range deleted {
		if r.params[key] != "" {
			return nil, badParameter("delete", "you can't use '-"+key+"' and '-delete "+key+"' at the same time")
		}
		if key == "vmstate" {
			tolerated = "suspended"
			deleted = append(deleted, "lock")
		}
	}
	return s.exclusive(r, tolerated, func(m *machine) error {
		if digest := r.params["digest"]; digest != "" && digest != m.config.digest() {
			return errors.New("checksum mismatch (file change by other user?)")
		}
		if tags := r.params["tags"]; tags != "" && s.options.RestrictTags {
			return fmt.Errorf("Permission check failed (/, Sys.Modify for modifying tag '%s')", tags) //nolint:staticcheck // Proxmox's words.
		}
		balloon, _ := strconv.Atoi(cmp.Or(r.params["balloon"], m.config["balloon"]))
		if memory, _ := strconv.Atoi(cmp.Or(r.params["memory"], m.config["memory"], "512")); balloon > memory && !slices.Contains(deleted, "balloon") {
			return errors.New("balloon value too large (must be smaller than assigned memory)")
		}
		for _, key := range deleted {
			if slices.Contains(m.config.drives(), key) && m.config["protection"] == "1" {
				return fmt.Errorf("can't remove drive '%s' - protection mode enabled", key)
			}
			if volume := volumeOf(m.config[key]); key == "vmstate" || strings.HasSuffix(volume, "-cloudinit") {
				delete(s.files, s.fileKey(m.node, volume))
			}
			delete(m.config, key)
		}
		return s.set(m, r.params)
	})
}

// set stores settings, and makes the disks and MACs that they ask for.
func (s *Server) set(m *machine, params Config) error {
	c := maps.Clone(params)
	maps.DeleteFunc(c, func(key, _ string) bool { return key == "delete" || key == "digest" || key == "vmid" || key == "pool" })
	for _, key := range c.numbered("net") {
		if model, rest, _ := strings.Cut(c[key], ","); !macPattern.MatchString(c[key]) {
			c[key] = model + "=" + randomMAC() + "," + rest
		}
	}
	for _, key := range c.drives() {
		match := newDisk.FindStringSubmatch(c[key])
		if match == nil {
			if err := s.need(m.node, volumeOf(c[key])); err != nil {
				return err
			}
			continue
		}
		if st := s.storage(match[1]); st == nil || !strings.Contains(st.content, "images") {
			return fmt.Errorf("storage '%s' does not support vm images", match[1])
		}
		gib, _ := strconv.ParseFloat(match[2], 64)
		var format string
		var data []byte
		if asked := diskFormat.FindStringSubmatch(match[3]); asked != nil {
			format, match[3] = asked[1], strings.Replace(match[3], asked[0], "", 1)
			if format != "raw" && !s.storage(match[1]).hasFiles() {
				return fmt.Errorf("unsupported format '%s'", format)
			}
		}
		if source := importFrom.FindStringSubmatch(match[3]); source != nil {
			if gib != 0 || !strings.Contains(source[1], ":import/") {
				return errors.New("'import-from' requires special syntax, and a volume of type 'images' or 'import'")
			}
			if err := s.need(m.node, source[1]); err != nil {
				return err
			}
			format, data = cmp.Or(format, path.Ext(source[1])[1:]), s.files[s.fileKey(m.node, source[1])]
			gib, match[3] = 1, strings.Replace(match[3], source[0], "", 1) // the image is not read, so every one counts as 1GiB
		}
		volume := s.allocate(m, match[1]+":", "disk", format)
		s.files[s.fileKey(m.node, volume)] = data
		c[key] = volume + match[3] + "," + sizeProperty(int(gib*1024))
	}
	maps.Copy(m.config, c)
	return nil
}

func (s *Server) need(node, volume string) error {
	if _, ok := s.files[s.fileKey(node, volume)]; !ok && volume != "none" {
		return fmt.Errorf("volume '%s' does not exist", volume)
	}
	return nil
}

// allocate makes a volume for a VM. The prefix is the storage, and for a linked clone its base.
func (s *Server) allocate(m *machine, prefix, kind, format string) string {
	volume := fmt.Sprintf("%svm-%d-%s", prefix, m.id, kind)
	if kind != "cloudinit" {
		volume += "-" + strconv.Itoa(m.volumes)
		m.volumes++
		if s.storage(prefix).hasFiles() {
			volume += "." + cmp.Or(format, "raw")
		}
	}
	s.files[s.fileKey(m.node, volume)] = nil
	return volume
}

func (s *Server) resize(r *request) (any, error) {
	grow := func(m *machine) error {
		key := r.params["disk"]
		have, want := mebibytes(m.config[key]), mebibytes("size="+r.params["size"])
		switch {
		case have == 0:
			return fmt.Errorf("disk '%s' does not exist", key)
		case want < have:
			return errors.New("shrinking disks is not supported")
		}
		m.config[key] = sizePattern.ReplaceAllString(m.config[key], sizeProperty(want))
		return nil
	}
	if !s.atLeast("8.0") {
		return nil, s.holding(r, "", grow)
	}
	return s.exclusive(r, "", grow)
}
