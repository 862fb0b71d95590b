package pvesim

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"
)

type task struct {
	upid, node string
	exit       string // empty while it runs
}

// spawn starts a task. The job holds the cluster's lock, except in moments and work.
func (s *Server) spawn(r *request, job func() error) (any, error) {
	subject := r.PathValue("vmid")
	if r.op == Create {
		subject = r.params["vmid"]
	}
	n := len(s.tasks) + 1
	t := &task{node: r.node, upid: fmt.Sprintf("UPID:%s:%08X:%08X:%08X:%s:%s:%s:", r.node, 1000+n, n, time.Now().Unix(), r.op, subject, r.user)}
	s.tasks = append(s.tasks, t)
	s.workers.Go(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.moment()
		var err error
		if !r.fault.inTask() || r.fault.Done {
			err = job()
		}
		switch {
		case r.fault.inTask():
			t.exit = r.faultText()
		case err != nil:
			t.exit = err.Error()
		case n%3 == 0:
			t.exit = "WARNINGS: 1"
		default:
			t.exit = "OK"
		}
	})
	return t.upid, nil
}

func lockTimeout(id int) error {
	return errors.New("can't lock file '/var/lock/qemu-server/lock-" + strconv.Itoa(id) + ".conf' - got timeout")
}

// exclusive is spawn for a job that holds the VM's lock file, and refuses a VM with a lock in its configuration, unless that is the tolerated one.
func (s *Server) exclusive(r *request, tolerated string, job func(*machine) error) (any, error) {
	return s.spawn(r, func() error { return s.holding(r, tolerated, job) })
}

func (s *Server) holding(r *request, tolerated string, job func(*machine) error) error {
	m := r.vm
	for tries := 0; m.busy; tries++ {
		if tries == 10 {
			return lockTimeout(m.id)
		}
		s.moment()
	}
	m.busy = true
	defer func() { m.busy = false }()
	s.work(r.op)
	if s.vms[m.id] != m {
		return noConfig(r.node, m.id)
	}
	if lock := m.config["lock"]; lock != "" && lock != tolerated {
		return fmt.Errorf("VM is locked (%s)", lock)
	}
	return job(m)
}

func (s *Server) listTasks(r *request) (any, error) {
	list := []object{}
	for _, t := range s.tasks {
		// Without a source, Proxmox lists only the tasks that have ended.
		if t.node == r.node && (r.params["source"] == "all" || (r.params["source"] == "active") == (t.exit == "")) {
			list = append(list, object{"upid": t.upid, "node": t.node})
		}
	}
	return list, nil
}

func (s *Server) taskStatus(r *request) (any, error) {
	i := slices.IndexFunc(s.tasks, func(t *task) bool { return t.upid == r.PathValue("upid") && t.node == r.node })
	switch {
	case i < 0:
		return nil, badParameter("upid", "no such task")
	case s.tasks[i].exit == "":
		return object{"status": "running"}, nil
	}
	return object{"status": "stopped", "exitstatus": s.tasks[i].exit}, nil
}
