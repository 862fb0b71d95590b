package pvesim

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

func (m *machine) status() string {
	if m.running {
		return "running"
	}
	return "stopped"
}

func (m *machine) notRunning() error { return fmt.Errorf("VM %d is not running", m.id) }

func (s *Server) status(r *request) (any, error) {
	m := r.vm
	if m.orderAge++; m.order != nil && m.orderAge > 3 {
		order := m.order
		m.order = nil
		order()
	}
	return object{"status": m.status(), "qmpstatus": m.status(), "lock": m.config["lock"], "ha": object{"managed": flag(m.managed)}}, nil
}

// tellManager is a task that ends as soon as the HA manager has its order.
func (s *Server) tellManager(r *request, order func()) (any, error) {
	return s.spawn(r, func() error {
		r.vm.order, r.vm.orderAge = order, 0
		return nil
	})
}

func (s *Server) powerOn(m *machine) (err error) {
	if vm := s.view(m); s.options.OnStart != nil {
		s.unlocked(func() { err = s.options.OnStart(vm) })
	}
	m.running, m.asked = err == nil, 0
	return err
}

func (s *Server) powerOff(m *machine, graceful bool) {
	if vm := s.view(m); m.running && s.options.OnStop != nil {
		s.unlocked(func() { s.options.OnStop(vm, graceful) })
	}
	m.running = false
}

func (s *Server) start(r *request) (any, error) {
	if r.vm.managed {
		return s.tellManager(r, func() { _ = s.powerOn(r.vm) })
	}
	return s.exclusive(r, "suspended", func(m *machine) error {
		switch {
		case m.running:
			return fmt.Errorf("VM %d already running", m.id)
		case m.config["template"] == "1":
			return errors.New("you can't start a vm if it's a template")
		}
		for _, key := range m.config.drives() {
			if err := s.need(m.node, volumeOf(m.config[key])); err != nil {
				return err
			}
		}
		if err := s.powerOn(m); err != nil {
			return err
		}
		delete(s.files, s.fileKey(m.node, m.config["vmstate"]))
		delete(m.config, "vmstate")
		delete(m.config, "lock")
		return nil
	})
}

func (s *Server) stop(r *request) (any, error) {
	if r.vm.managed && r.params["overrule-shutdown"] != "" {
		return nil, badParameter("overrule-shutdown", "Not applicable for HA resources.")
	}
	if r.vm.managed {
		return s.tellManager(r, func() { s.powerOff(r.vm, false) })
	}
	return s.exclusive(r, "", func(m *machine) error {
		s.powerOff(m, false)
		return nil
	})
}

func (s *Server) shutdown(r *request) (any, error) {
	if r.vm.managed { // the manager pulls the plug at the timeout, and this guest needs a minute
		timeout, _ := strconv.Atoi(r.params["timeout"])
		return s.tellManager(r, func() { s.powerOff(r.vm, timeout >= 60) })
	}
	return s.exclusive(r, "", func(m *machine) error {
		if s.options.NoShutdown {
			return errors.New("VM quit/powerdown failed - got timeout")
		}
		s.powerOff(m, true)
		return nil
	})
}

func (s *Server) suspend(r *request) (any, error) {
	if r.params["todisk"] != "1" {
		return nil, badParameter("todisk", "the simulator cannot pause")
	}
	return s.exclusive(r, "", func(m *machine) error {
		if !m.running {
			return m.notRunning()
		}
		s.powerOff(m, false)
		m.config["lock"], m.config["vmstate"] = "suspended", s.allocate(m, "shared:", "state-suspend", "")
		return nil
	})
}

// agent goes through a boot in four requests: it is down, it times out, it has link-local addresses, and then real ones.
func (s *Server) agent(r *request) (any, error) {
	m := r.vm
	m.asked++
	switch asked := m.asked; {
	case m.config["agent"] == "":
		return nil, errors.New("No QEMU guest agent configured") //nolint:staticcheck // Proxmox's words.
	case !m.running:
		return nil, m.notRunning()
	case s.options.Agent != nil:
		var result json.RawMessage
		var err error
		vm := s.view(m)
		s.unlocked(func() { result, err = s.options.Agent(vm) })
		return object{"result": result}, err
	case asked == 1 || s.options.NoAgent:
		return nil, errors.New("QEMU guest agent is not running")
	case asked == 2:
		return nil, fmt.Errorf("VM %d qmp command 'guest-network-get-interfaces' failed - got timeout", m.id)
	}
	vm, leased := s.view(m), m.asked > 3
	result := []object{guestNIC("lo", "00:00:00:00:00:00", "127.0.0.1", "::1"), guestNIC("docker0", "02:42:00:00:00:01", "172.17.0.1")}
	for i, mac := range vm.MACs {
		addresses := []string{"fe80::1", "169.254.7.7"}
		var ip netip.Addr
		if leased {
			s.unlocked(func() { ip = s.options.Address(vm, i) })
		}
		if ip.IsValid() {
			addresses = append(addresses, ip.String())
		}
		result = append(result, guestNIC("eth"+strconv.Itoa(i), mac, addresses...))
	}
	return object{"result": result}, nil
}

func guestNIC(name, mac string, addresses ...string) object {
	var list []object
	for _, address := range addresses {
		kind := "ipv4"
		if strings.Contains(address, ":") {
			kind = "ipv6"
		}
		list = append(list, object{"ip-address": address, "ip-address-type": kind, "prefix": 16})
	}
	return object{"name": name, "hardware-address": mac, "ip-addresses": list}
}
