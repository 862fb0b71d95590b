package vspheretest

import (
	"net/http"
	"slices"
	"sync"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

const slowCloneID = "slow-clone"

// serveAlone carries out a request and the tasks that it starts while no other request runs.
// The simulator's tasks change datastores and half-made VMs without a lock, so two clients would race inside it.
func (s *Server) serveAlone(w http.ResponseWriter, r *http.Request) {
	s.turn.Lock()
	defer s.turn.Unlock()
	s.service.ServeSDK(w, r)
	// A task may start another: that of a destroy deletes the files so.
	for awaited := -1; ; {
		tasks := s.service.Context.Map.AllReference("Task")
		if len(tasks) == awaited {
			return
		}
		for _, found := range tasks {
			if task := found.(*simulator.Task); task.Info.Entity.Value != slowCloneID {
				task.Wait()
			}
		}
		awaited = len(tasks)
	}
}

// HoldClone keeps the next clone's task running, with no VM yet, until release is called.
func (s *Server) HoldClone() (release func()) {
	held := make(chan struct{})
	s.mu.Lock()
	s.heldClone = held
	s.mu.Unlock()
	release = sync.OnceFunc(func() { close(held) })
	s.t.Cleanup(release)
	return release
}

// dispatch sees each call inside the simulator, and may give it another receiver.
func (s *Server) dispatch(ctx *simulator.Context, method *simulator.Method) (mo.Reference, types.BaseMethodFault) {
	defer s.tellHost(ctx, method)
	switch body := method.Body.(type) {
	case *types.RetrievePropertiesEx:
		s.playGuests(ctx, body)
	case *types.PowerOnVM_Task:
		regenerateMACs(ctx, body.This)
	case *types.ImportVApp:
		return nil, checkImport(ctx, body)
	case *types.HasPrivilegeOnEntities:
		s.mu.Lock()
		defer s.mu.Unlock()
		strict := &authority{slices.Clone(s.denied)}
		method.This = strict.Reference()
		return strict, nil
	case *types.CloneVM_Task:
		s.mu.Lock()
		defer s.mu.Unlock()
		if held := s.heldClone; held != nil {
			s.heldClone = nil
			slow := &slowClone{held, &s.turn}
			method.This = slow.Reference() // the simulator prefers a receiver that it knows; the body still names the source
			return slow, nil
		}
	}
	return nil, nil
}

// slowClone owns the held task, because the simulator locks a task's owner and the source must stay readable.
type slowClone struct {
	held <-chan struct{}
	turn *sync.Mutex
}

func (*slowClone) Reference() types.ManagedObjectReference {
	return types.ManagedObjectReference{Type: "VirtualMachine", Value: slowCloneID}
}

func (c *slowClone) CloneVMTask(ctx *simulator.Context, request *types.CloneVM_Task) soap.HasFault {
	source := ctx.Map.Get(request.This).(*simulator.VirtualMachine)
	later := *ctx // locks belong to a context
	task := simulator.CreateTask(c, "clone", func(*simulator.Task) (types.AnyType, types.BaseMethodFault) {
		<-c.held
		c.turn.Lock()
		defer c.turn.Unlock()
		var answer soap.HasFault
		later.WithLock(source, func() { answer = source.CloneVMTask(&later, request) })
		clone := later.Map.Get(answer.(*methods.CloneVM_TaskBody).Res.Returnval).(*simulator.Task)
		clone.Wait()
		if clone.Info.Error != nil {
			return nil, clone.Info.Error.Fault
		}
		return clone.Info.Result, nil
	}).Run(ctx)
	ctx.WithLock(source, func() {
		ctx.Update(source, []types.PropertyChange{{Name: "recentTask", Val: append(source.RecentTask, task)}})
	})
	return &methods.CloneVM_TaskBody{Res: &types.CloneVM_TaskResponse{Returnval: task}}
}
