package proxmox

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"time"

	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// power is a VM's run state.
type power int

const (
	off        power = iota
	on               // running
	paused           // in memory, as the web interface's Pause leaves it
	hibernated       // its memory is on a storage, and it has a lock that only a start lifts
)

func (v *vm) hibernated() bool { return v.config["lock"] == "suspended" }

// refuseSuspended refuses a hibernated VM, whose lock would never clear.
func (v *vm) refuseSuspended(machine string) error {
	if v.hibernated() {
		return ui.Errorf("Proxmox cannot do this to %s while it is suspended", v).WithHint("run `devbox resume %s` first.", machine)
	}
	return nil
}

type runStatus struct {
	Status, QMPStatus string
	HA                struct{ Managed number }
}

func (s *session) power(ctx context.Context, v *vm) (power, error) {
	// A VM that has gone must be looked for again, which is for the caller's loop to do.
	reply, err := call[runStatus](ctx, s, http.MethodGet, v.path()+"/status/current", nil)
	v.managed = reply.HA.Managed != 0
	switch {
	case reply.Status != "running" && v.hibernated():
		return hibernated, err
	case reply.Status != "running":
		return off, err
	case reply.QMPStatus == "paused" || reply.QMPStatus == "suspended":
		return paused, err
	}
	return on, err
}

// switchPower sends a command such as "start". Under HA its task only leaves an order, so the outcome is waited for.
func (s *session) switchPower(ctx context.Context, v *vm, command string, p params, want power) error {
	if err := s.act(ctx, v, http.MethodPost, "/status/"+command, p); err != nil || !v.managed {
		return err
	}
	for start, poll := time.Now(), s.poller(); time.Since(start) < s.limits.manager; {
		if now, err := s.power(ctx, v); now == want && err == nil || err != nil && classify(err) != uncertain {
			return err
		}
		if err := poll.pause(ctx); err != nil {
			return err
		}
	}
	return ui.Errorf("the HA manager has not carried out the %s of %s after %s", command, v, s.limits.manager).
		WithHint("look at the VM's state under Datacenter > HA.")
}

// changePower is change for a step that depends on the run state.
func (s *session) changePower(ctx context.Context, m provider.Machine, what string, step func(*vm, power) error) error {
	return s.change(ctx, m, what, func(v *vm) error {
		now, err := s.power(ctx, v)
		if err != nil {
			return err
		}
		return step(v, now)
	})
}

// running returns the machine's VM, if that runs.
func (s *session) running(ctx context.Context, m provider.Machine) (v *vm, err error) {
	err = s.changePower(ctx, m, "asking Proxmox", func(found *vm, now power) error {
		if v = found; now != on {
			return ui.Errorf("%s is not running", v).WithHint("run `devbox up %s`.", m.Name)
		}
		return nil
	})
	return v, err
}

// Inspect asks the VM's own node, since the cluster's index lags.
func (c *cluster) Inspect(ctx context.Context, m provider.Machine) (provider.State, error) {
	s := c.session(m.Task)
	found := provider.NotCreated
	err := s.do(ctx, "asking Proxmox", func() error {
		v, err := s.find(ctx, m)
		if v == nil {
			found = provider.NotCreated
			return err
		}
		now, err := s.power(ctx, v)
		found = [...]provider.State{off: provider.Stopped, on: provider.Running, paused: provider.Suspended, hibernated: provider.Suspended}[now]
		return err
	})
	if err != nil {
		return provider.Unknown, err
	}
	return found, nil
}

// Start boots or resumes the machine.
func (c *cluster) Start(ctx context.Context, m provider.Machine) error {
	return c.session(m.Task).start(ctx, m)
}

func (s *session) start(ctx context.Context, m provider.Machine) error {
	return s.changePower(ctx, m, "starting", func(v *vm, now power) error { return s.powerOn(ctx, v, now) })
}

func (s *session) powerOn(ctx context.Context, v *vm, now power) error {
	switch now {
	case on:
		return nil
	case paused:
		return s.act(ctx, v, http.MethodPost, "/status/resume", nil)
	}
	return s.switchPower(ctx, v, "start", nil, on)
}

// Stop shuts the guest down, or pulls the plug.
func (c *cluster) Stop(ctx context.Context, m provider.Machine, force bool) error {
	s := c.session(m.Task)
	if force {
		return s.changePower(ctx, m, "powering off", func(v *vm, now power) error { return s.powerOff(ctx, v, now) })
	}
	// Ask again and again: a guest that is still booting misses the button, and a
	// short task soon frees the VM for a forced stop on releases that cannot overrule it.
	for start, poll := time.Now(), s.poller(); ; {
		err := s.changePower(ctx, m, "shutting down", func(v *vm, now power) error {
			if now == off {
				return nil
			}
			if err := s.powerOn(ctx, v, now); err != nil {
				return err
			}
			timeout := 20 * time.Second
			if v.managed { // the HA manager pulls the plug at the timeout
				timeout = s.limits.manager
			}
			return s.switchPower(ctx, v, "shutdown", params{"timeout": strconv.Itoa(int(timeout.Seconds()))}, off)
		})
		if !says(err, "powerdown failed") || time.Since(start) > s.limits.task {
			return err
		}
		if err := poll.pause(ctx); err != nil {
			return err
		}
	}
}

// powerOff leaves a VM off, with no saved memory.
func (s *session) powerOff(ctx context.Context, v *vm, now power) error {
	switch now {
	case off:
		return nil
	case hibernated:
		return s.apply(ctx, v, edit{"vmstate": ""}) // this lifts the lock too
	}
	p := params{}
	if s.version.atLeast(8, 2) && !v.managed {
		p["overrule-shutdown"] = "1"
	}
	return s.switchPower(ctx, v, "stop", p, off)
}

// Suspend hibernates the machine, which frees its memory on the node.
func (c *cluster) Suspend(ctx context.Context, m provider.Machine) error {
	s := c.session(m.Task)
	return s.changePower(ctx, m, "suspending", func(v *vm, now power) error {
		switch now {
		case hibernated:
			return nil
		case off:
			return ui.Errorf("%s is not running", v).WithHint("only a running machine can be suspended.")
		}
		return s.act(ctx, v, http.MethodPost, "/status/suspend", params{"todisk": "1"})
	})
}

// Destroy removes the VM with its disks, and then its seed.
func (c *cluster) Destroy(ctx context.Context, m provider.Machine) error {
	s := c.session(m.Task)
	// A clone bears no mark until it is complete, and an upload is not listed. Damaged notes read as an unfinished create.
	if n, _ := provider.LoadNotes[notes](m); !n.Created {
		m.HypervisorID = cmp.Or(m.HypervisorID, strconv.Itoa(n.ID))
		err := s.do(ctx, "waiting for unfinished tasks", func() error {
			return s.awaitTasks(ctx, func(task upid) bool { return task.kind() == "qmclone" || task.uploads() })
		})
		if err != nil {
			return err
		}
	}
	err := s.do(ctx, "destroying", func() error {
		v, err := s.findVisible(ctx, m) // once it is gone, its id may be that of a VM that the token cannot see
		if v == nil {
			return err
		}
		return s.remove(ctx, v, m.Stamp)
	})
	if err != nil {
		return err
	}
	return s.removeFiles(ctx, isoContent, func(name string) bool { return name == seedName(m.Stamp) })
}

func (s *session) remove(ctx context.Context, v *vm, stamp state.Stamp) error {
	if v.config["protection"] == "1" {
		if v.config.seedDrive(stamp) != "" { // so it is not the template's: someone set it since
			return ui.Errorf("%s is protected", v).WithHint("to remove it, switch Protection off in its Options, and destroy it again.")
		}
		if err := s.apply(ctx, v, edit{"protection": ""}); err != nil {
			return err
		}
	}
	now, err := s.power(ctx, v)
	if err == nil {
		err = s.powerOff(ctx, v, now)
	}
	if err != nil {
		return err
	}
	// Not destroy-unreferenced-disks: a stray volume with this id may be an earlier owner's.
	return s.act(ctx, v, http.MethodDelete, "", params{"purge": "1"})
}
