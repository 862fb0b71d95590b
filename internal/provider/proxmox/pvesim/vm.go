package pvesim

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

type machine struct {
	id        int
	node      string
	config    Config
	running   bool
	snapshots []snapshot
	base      *machine // of a linked clone
	hidden    bool
	busy      bool // a task holds its lock file
	volumes   int  // how many it has ever had
	indexed   int  // listings since it was made
	asked     int  // agent requests since it started
}

// birth is a task that makes a VM. The id is checked before the task and again in
// it, so two callers can both be accepted and one then fails inside its task.
func (s *Server) birth(r *request, idParam, node, lock string, fill func(*machine) error) (any, error) {
	id, _ := strconv.Atoi(r.params[idParam])
	exists := fmt.Errorf("unable to create VM %d: config file already exists", id)
	switch err := checkFormats(r.params); {
	case err != nil:
		return nil, err
	case id < 100 || id > 999_999_999:
		return nil, badParameter(idParam, "invalid format - value does not look like a valid VM ID")
	case s.taken(id):
		return nil, exists
	}
	return s.spawn(r, func() error {
		if rival := s.vms[id]; rival != nil && rival.busy {
			return lockTimeout(id)
		} else if rival != nil {
			return exists
		}
		m := &machine{id: id, node: r.node, config: Config{"lock": lock}, busy: true}
		s.vms[id] = m
		s.work(r.op)
		m.node, m.config, m.busy = node, Config{}, false
		err := fill(m)
		if err != nil {
			s.erase(m)
		}
		return err
	})
}

func (s *Server) create(r *request) (any, error) {
	return s.birth(r, "vmid", r.node, "create", func(m *machine) error { return s.set(m, r.params) })
}

func (s *Server) clone(r *request) (any, error) {
	source, target := r.vm, cmp.Or(r.params["target"], r.node)
	full := r.params["full"] == "1" || r.params["full"] == "" && source.config["template"] != "1"
	if !full && r.params["storage"] != "" {
		return nil, errors.New("parameter 'storage' not allowed for linked clones")
	}
	if n := s.node(target); n == nil || n.offline {
		return nil, fmt.Errorf("no such node '%s'", target)
	}
	for _, key := range source.config.drives() {
		volume := volumeOf(source.config[key])
		from, to := s.storage(volume), s.storage(cmp.Or(r.params["storage"], volume))
		switch {
		case to == nil:
			return nil, fmt.Errorf("storage '%s' does not exist", r.params["storage"])
		case target != r.node && (!from.shared || !to.shared):
			return nil, fmt.Errorf("can't clone VM to node '%s' (VM uses local storage)", target)
		case !full && (from.kind == "lvm" || source.config["template"] != "1"):
			return nil, fmt.Errorf("Linked clone feature is not supported for '%s' (%s)", volume, key) //nolint:staticcheck // Proxmox's words.
		}
	}
	return s.birth(r, "newid", target, "clone", func(m *machine) error {
		m.config = maps.Clone(source.config)
		delete(m.config, "template")
		m.config["name"] = cmp.Or(r.params["name"], "Copy-of-VM-"+source.config["name"])
		if text := r.params["description"]; text != "" {
			m.config["description"] = text
		}
		for _, key := range m.config.numbered("net") {
			m.config[key] = macPattern.ReplaceAllString(m.config[key], randomMAC())
		}
		for _, key := range m.config.drives() {
			volume := volumeOf(m.config[key])
			prefix, copied := cmp.Or(r.params["storage"], s.storage(volume).name)+":", volume
			switch {
			case strings.HasSuffix(volume, "-cloudinit"):
				copied = s.allocate(m, prefix, "cloudinit")
			case strings.Contains(m.config[key], "media=cdrom"):
			case full:
				copied = s.allocate(m, prefix, "disk")
			default:
				copied, m.base = s.allocate(m, volume+"/", "disk"), source
			}
			m.config[key] = copied + strings.TrimPrefix(m.config[key], volume)
		}
		return nil
	})
}

func (s *Server) makeTemplate(r *request) (any, error) {
	return s.exclusive(r, "", func(m *machine) error {
		if m.config["template"] == "1" {
			return errors.New("you can't convert a template to a template")
		}
		m.config["template"] = "1"
		return nil
	})
}

func (s *Server) destroy(r *request) (any, error) {
	switch {
	case r.vm.config["protection"] == "1":
		return nil, fmt.Errorf("can't remove VM %d - protection mode enabled", r.vm.id)
	case r.vm.running:
		return nil, fmt.Errorf("VM %d is running - destroy failed", r.vm.id)
	}
	return s.exclusive(r, "", func(m *machine) error {
		for _, other := range s.vms {
			if other.base == m {
				return fmt.Errorf("base volume '%s' is still in use by linked cloned", volumeOf(m.config["scsi0"]))
			}
		}
		s.erase(m)
		return nil
	})
}

// erase removes a VM and the volumes that it owns. Attached ISOs stay.
func (s *Server) erase(m *machine) {
	delete(s.vms, m.id)
	maps.DeleteFunc(s.files, func(key fileKey, _ []byte) bool {
		name := key.volume[strings.LastIndexAny(key.volume, ":/")+1:]
		return strings.HasPrefix(name, fmt.Sprintf("vm-%d-", m.id))
	})
}

type snapshot struct {
	name    string
	config  Config
	running bool
}

func (m *machine) snapshot(name string) (int, error) {
	i := slices.IndexFunc(m.snapshots, func(saved snapshot) bool { return saved.name == name })
	if i < 0 {
		return i, fmt.Errorf("snapshot '%s' does not exist", name)
	}
	return i, nil
}

func (s *Server) listSnapshots(r *request) (any, error) {
	list := []object{{"name": "current", "description": "You are here!"}}
	for _, saved := range r.vm.snapshots {
		list = append(list, object{"name": saved.name, "vmstate": flag(saved.running)})
	}
	return list, nil
}

func (s *Server) saveSnapshot(r *request) (any, error) {
	name := r.params["snapname"]
	if err := checkFormats(r.params); err != nil {
		return nil, err
	}
	if name == "current" || name == "pending" {
		return nil, fmt.Errorf("unable to use snapshot name '%s' (reserved name)", name)
	}
	return s.exclusive(r, "", func(m *machine) error {
		if _, err := m.snapshot(name); err == nil {
			return fmt.Errorf("snapshot name '%s' already used", name)
		}
		m.snapshots = append(m.snapshots, snapshot{name, maps.Clone(m.config), m.running && r.params["vmstate"] == "1"})
		return nil
	})
}

func (s *Server) rollback(r *request) (any, error) {
	return s.exclusive(r, "", func(m *machine) error {
		i, err := m.snapshot(r.PathValue("name"))
		if err != nil {
			return err
		}
		s.powerOff(m, false)
		description := m.config["description"]
		m.config = maps.Clone(m.snapshots[i].config)
		m.config["description"] = description
		if m.snapshots[i].running {
			return s.powerOn(m)
		}
		return nil
	})
}

func (s *Server) deleteSnapshot(r *request) (any, error) {
	return s.exclusive(r, "", func(m *machine) error {
		i, err := m.snapshot(r.PathValue("name"))
		if err == nil {
			m.snapshots = slices.Delete(m.snapshots, i, i+1)
		}
		return err
	})
}
