package proxmox

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"devbox/internal/ui"
)

// upid names a task, as UPID:node:pid:pstart:starttime:type:id:user:. It is empty where the work was done at once.
type upid string

func (u upid) field(n int) string {
	if fields := strings.Split(string(u), ":"); len(fields) > 8 && fields[0] == "UPID" {
		return fields[n]
	}
	return ""
}

func (u upid) node() string    { return u.field(1) }
func (u upid) kind() string    { return u.field(5) }
func (u upid) subject() string { return u.field(6) } // for a clone, the source's id
func (u upid) user() string    { return u.field(7) }

func (u upid) makesVM() bool { return u.kind() == "qmclone" || u.kind() == "qmcreate" }
func (u upid) uploads() bool { return u.kind() == "imgcopy" }

// await waits for a task, and returns its failure.
func (s *session) await(ctx context.Context, task upid) error {
	if task == "" {
		return nil
	}
	exit, err := s.exitStatus(ctx, task)
	if err != nil {
		return err
	}
	outcome := s.failed(inTask, exit)
	s.task.Debugf("proxmox: task %s on %s ended: %s", task.kind(), task.node(), outcome.text)
	if exit == "OK" || strings.HasPrefix(exit, "WARNINGS: ") {
		return nil
	}
	return s.withHint(outcome)
}

// exitStatus waits for a task to end. A failed poll says nothing about the task, so polling goes on.
func (s *session) exitStatus(ctx context.Context, task upid) (string, error) {
	if task.node() == "" {
		return "", s.failed(noReply, "the reply names no task: "+string(task))
	}
	path := nodePath(task.node()) + "/tasks/" + url.PathEscape(string(task)) + "/status"
	start, heard := time.Now(), time.Now()
	for poll := s.poller(); ; {
		reply, err := call[struct{ Status, ExitStatus string }](ctx, s, http.MethodGet, path, nil)
		switch {
		case err == nil && reply.Status == "stopped":
			return reply.ExitStatus, nil
		case err == nil:
			heard = time.Now()
		case denied(err):
			return "", err
		case says(err, "no such task"):
			return "", s.failed(noReply, "node "+task.node()+" has forgotten its "+task.kind()+" task")
		case time.Since(heard) > s.limits.silence:
			return "", &exhausted{err, s.limits.silence.String()}
		}
		if time.Since(start) > s.limits.task {
			return "", ui.Errorf("the %s task on node %s has not ended after %s", task.kind(), task.node(), s.limits.task).
				WithHint("look at it in the node's task history, then run this command again.")
		}
		if err := poll.pause(ctx); err != nil {
			return "", err
		}
	}
}

// run makes one request that may start a task, and waits for that.
func (s *session) run(ctx context.Context, method, path string, p params) error {
	task, err := call[upid](ctx, s, method, path, p)
	if err != nil {
		return err
	}
	return s.await(ctx, task)
}

// act is run for a change to a VM. If the reply is lost it waits for whatever
// the request began, so that the next attempt sees the outcome.
func (s *session) act(ctx context.Context, v *vm, method, path string, p params) error {
	err := s.run(ctx, method, v.path()+path, p)
	if classify(err) != uncertain {
		return err
	}
	return cmp.Or(s.awaitTasksOn(ctx, v.node, func(task upid) bool {
		// A guest can ignore a shutdown for long, and a forced stop must not wait for that.
		return task.subject() == strconv.Itoa(v.id) && task.kind() != "qmshutdown"
	}), err)
}

// awaitTasks waits for those of this token's tasks that are running now, on any node, and match.
// That is the only way to wait for a task whose name never arrived.
func (s *session) awaitTasks(ctx context.Context, match func(upid) bool) error {
	nodes, err := s.onlineNodes(ctx)
	for _, n := range nodes {
		if err := s.awaitTasksOn(ctx, n.Name, match); err != nil {
			return err
		}
	}
	return err
}

func (s *session) awaitTasksOn(ctx context.Context, node string, match func(upid) bool) error {
	tasks, err := get[[]struct{ UPID upid }](ctx, s, nodePath(node)+"/tasks", params{"source": "active", "limit": "1000"})
	for _, task := range tasks {
		if task.UPID.user() != s.token.id || !match(task.UPID) {
			continue
		}
		if _, err := s.exitStatus(ctx, task.UPID); err != nil {
			return err
		}
	}
	return err
}
