package pvesim

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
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
	pool      string
	hidden    bool
	managed   bool // by the HA manager
	// order is what the HA manager was told. It carries that out once the status has been read a few times.
	order    func()
	orderAge int
	busy     bool // a task holds its lock file
	volumes  int  // how many it has ever had
	indexed  int  // listings since it was made
	asked    int  // agent requests since it started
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
	case r.params["pool"] != "" && r.params["pool"] != Pool:
		return nil, fmt.Errorf("pool '%s' does not exist", r.params["pool"])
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
		m.node, m.config, m.busy, m.pool = node, Config{}, false, r.params["pool"]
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
	for _, name := range []string{"storage", "format"} {
		if !full && r.params[name] != "" {
			return nil, fmt.Errorf("parameter '%s' not allowed for linked clones", name)
		}
	}
	if n := s.node(target); n == nil || n.offline {
		return nil, fmt.Errorf("no such node '%s'", target)
	}
	for _, key := range source.config.drives() {
		volume := volumeOf(source.config[key])
		from, to := s.storage(volume), s.storage(cmp.Or(r.params["storage"], volume))
		switch {
		case from == nil: // an empty CD drive
		case to == nil:
			return nil, fmt.Errorf("storage '%s' does not exist", r.params["storage"])
		case target != r.node && (!from.shared || !to.shared):
			return nil, fmt.Errorf("can't clone VM to node '%s' (VM uses local storage)", target)
		case !full && !isCD(source.config[key]) && !strings.Contains(volume, ":base-"):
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
			from, _, _ := strings.Cut(volume, ":")
			prefix, copied := cmp.Or(r.params["storage"], from)+":", volume
			switch {
			case strings.HasSuffix(volume, "-cloudinit"):
				copied = s.allocate(m, prefix, "cloudinit", "")
			case isCD(m.config[key]):
			case full:
				copied = s.allocate(m, prefix, "disk", cmp.Or(r.params["format"], strings.TrimPrefix(path.Ext(volume), ".")))
			default:
				copied, m.base = s.allocate(m, volume+"/", "disk", "qcow2"), source
			}
			if data := s.files[s.fileKey(source.node, volume)]; data != nil {
				s.files[s.fileKey(m.node, copied)] = data
			}
			m.config[key] = copied + strings.TrimPrefix(m.config[key], volume)
		}
		return nil
	})
}

func (s *Server) makeTemplate(r *request) (any, error) {
	return s.exclusive(r, "", func(m *machine) error {
		if m.config["template"] == "1" && r.params["disk"] == "" {
			return errors.New("you can't convert a template to a template")
		}
		m.config["template"] = "1"
		if s.breakConversion {
			s.breakConversion = false
			return errors.New("received interrupt")
		}
		for _, key := range m.config.drives() {
			volume := volumeOf(m.config[key])
			if isCD(m.config[key]) || s.storage(volume).kind == "lvm" || key != cmp.Or(r.params["disk"], key) {
				continue
			}
			if err := s.need(m.node, volume); err != nil {
				return err
			}
			base, data := strings.Replace(volume, ":vm-", ":base-", 1), s.files[s.fileKey(m.node, volume)]
			delete(s.files, s.fileKey(m.node, volume))
			s.files[s.fileKey(m.node, base)] = data
			m.config[key] = base + strings.TrimPrefix(m.config[key], volume)
		}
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
		return strings.HasPrefix(name, fmt.Sprintf("vm-%d-", m.id)) || strings.HasPrefix(name, fmt.Sprintf("base-%d-", m.id))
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
		for _, key := range m.config.drives() {
			if strings.HasSuffix(volumeOf(m.config[key]), ".raw") {
				return errors.New("snapshot feature is not available")
			}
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
