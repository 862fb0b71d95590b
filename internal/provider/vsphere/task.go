package vsphere

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/task"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"devbox/internal/ui"
)

const (
	firstPoll = 10 * time.Millisecond
	lastPoll  = time.Second
	// taskLimit outlasts the copy of a large disk.
	taskLimit = 2 * time.Hour
	// busyLimit is how long a VM may refuse a request because of another task.
	busyLimit = 10 * time.Minute
)

type reference = types.ManagedObjectReference

// errLate is what poll returns at its own deadline.
var errLate = errors.New("out of time")

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// poll asks, ever less often, until done is true or fails.
func poll(ctx context.Context, limit time.Duration, done func(context.Context) (bool, error)) error {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for pause := firstPoll; ; pause = min(2*pause, lastPoll) {
		finished, err := done(limited)
		if err == nil && !finished {
			err = sleep(limited, pause)
		}
		switch {
		case err != nil && ctx.Err() != nil:
			return ctx.Err()
		case err != nil && limited.Err() != nil:
			return errLate
		case err != nil || finished:
			return err
		}
	}
}

// read fetches the named properties. The first is required, because naming none asks for all.
func read[T mo.Reference](ctx context.Context, v *vcenter, ref reference, first string, more ...string) (T, error) {
	var into T
	err := v.collector.RetrieveOne(ctx, ref, append([]string{first}, more...), &into)
	return into, err
}

func gone(err error) bool { return err != nil && fault.Is(err, &types.ManagedObjectNotFound{}) }

func ended(info types.TaskInfo) bool {
	return info.State == types.TaskInfoStateSuccess || info.State == types.TaskInfoStateError
}

// await waits for a task to end, well or badly.
func (v *vcenter) await(ctx context.Context, ref reference, progress func(percent int32)) (types.TaskInfo, error) {
	var info types.TaskInfo
	err := poll(ctx, taskLimit, func(ctx context.Context) (bool, error) {
		current, err := read[mo.Task](ctx, v, ref, "info")
		info = current.Info
		progress(info.Progress)
		return ended(info), err
	})
	if errors.Is(err, errLate) {
		err = ui.Errorf("task %s is still running after %s", ref.Value, taskLimit).WithHint("look at it under Recent Tasks in vCenter.")
	}
	return info, err
}

// unfinished returns those of the tasks that have not ended, and whose kind starts with the prefix.
func (v *vcenter) unfinished(ctx context.Context, tasks []reference, prefix string) (running []reference, err error) {
	for _, ref := range tasks {
		switch task, err := read[mo.Task](ctx, v, ref, "info"); {
		case gone(err): // vCenter forgets a task some minutes after its end
		case err != nil:
			return nil, err
		case !ended(task.Info) && strings.HasPrefix(task.Info.DescriptionId, prefix):
			running = append(running, ref)
		}
	}
	return running, nil
}

// run starts a task and waits for it to succeed. It starts it again while the VM is busy with another.
func (v *vcenter) run(ctx context.Context, t *ui.Task, what string, start func(context.Context) (*object.Task, error)) error {
	wait := t.Wait(what)
	defer wait.End()
	began := time.Now()
	for pause := retryPause; ; pause = min(2*pause, 5*lastPoll) {
		err := v.runOnce(ctx, start, func(percent int32) {
			if percent > 0 {
				wait.Set(fmt.Sprintf("%s, %d%%", what, percent/10*10))
			}
		})
		if err == nil {
			t.Debugf("%s took %s", what, time.Since(began).Round(time.Millisecond))
			return nil
		}
		t.Debugf("%s failed: %v", what, err)
		busy := fault.Is(err, &types.TaskInProgress{}) || fault.Is(err, &types.ConcurrentAccess{})
		if !busy || time.Since(began) > busyLimit {
			return fmt.Errorf("%s: %w", what, err)
		}
		wait.Set(what + ", after another task")
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func (v *vcenter) runOnce(ctx context.Context, start func(context.Context) (*object.Task, error), progress func(int32)) error {
	started, err := start(ctx)
	if err != nil {
		return err
	}
	info, err := v.await(ctx, started.Reference(), progress)
	if err != nil || info.Error == nil {
		return err
	}
	info.Error.LocalizedMessage = v.session.quote(info.Error.LocalizedMessage)
	return task.Error{LocalizedMethodFault: info.Error}
}
