package vspheretest

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
	"github.com/vmware/govmomi/vim25/xml"
)

// Call is a request that the server received.
type Call struct {
	Method string
	Body   types.AnyType
}

// Calls returns the requests so far, other than the administrator's.
func (s *Server) Calls() []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

// Requests returns the requests of one type, such as types.CloneVM_Task.
func Requests[T any](s *Server) []*T {
	var found []*T
	for _, call := range s.Calls() {
		if body, ok := call.Body.(*T); ok {
			found = append(found, body)
		}
	}
	return found
}

// Interceptor answers a request in the server's place. Calling serve carries the request out, and gives the true answer.
type Interceptor func(w http.ResponseWriter, serve func() []byte)

// Intercept hands the next calls of a method, such as "CloneVM_Task", to these interceptors: one call each.
func (s *Server) Intercept(method string, interceptors ...Interceptor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercepts[method] = append(s.intercepts[method], interceptors...)
}

// LoseAnswer carries the request out, and drops the connection.
func LoseAnswer(_ http.ResponseWriter, serve func() []byte) {
	serve()
	panic(http.ErrAbortHandler)
}

// Refuse answers with a fault, and carries nothing out.
func Refuse(text string, fault types.BaseMethodFault) Interceptor {
	return func(w http.ResponseWriter, _ func() []byte) {
		type refusal struct {
			XMLName xml.Name `xml:"http://schemas.xmlsoap.org/soap/envelope/ Fault"`
			Code    string   `xml:"faultcode"`
			Text    string   `xml:"faultstring"`
			Detail  struct {
				Fault types.BaseMethodFault `xml:"fault,typeattr"` //nolint:staticcheck // An option of govmomi's own encoder.
			} `xml:"detail"`
		}
		body := struct{ Fault refusal }{refusal{Code: "ServerFaultCode", Text: text}}
		body.Fault.Detail.Fault = fault
		w.WriteHeader(http.StatusInternalServerError)
		_ = xml.NewEncoder(w).Encode(soap.Envelope{Body: body})
	}
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	text, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(text))
	var intercept Interceptor
	if method, err := simulator.UnmarshalBody(types.TypeFunc(), text); err == nil {
		s.mu.Lock()
		s.calls = append(s.calls, Call{method.Name, method.Body})
		if queue := s.intercepts[method.Name]; len(queue) > 0 {
			intercept, s.intercepts[method.Name] = queue[0], queue[1:]
		}
		s.mu.Unlock()
	}
	if intercept == nil {
		s.service.ServeSDK(w, r)
		return
	}
	intercept(w, func() []byte {
		answer := httptest.NewRecorder()
		s.service.ServeSDK(answer, r)
		return answer.Body.Bytes()
	})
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
	switch body := method.Body.(type) {
	case *types.RetrievePropertiesEx:
		s.playGuests(ctx, body)
	case *types.CloneVM_Task:
		s.mu.Lock()
		defer s.mu.Unlock()
		if held := s.heldClone; held != nil {
			s.heldClone = nil
			slow := &slowClone{held}
			method.This = slow.Reference() // the simulator prefers a receiver that it knows; the body still names the source
			return slow, nil
		}
	}
	return nil, nil
}

// slowClone owns the held task, because the simulator locks a task's owner and the source must stay readable.
type slowClone struct{ held <-chan struct{} }

func (*slowClone) Reference() types.ManagedObjectReference {
	return types.ManagedObjectReference{Type: "VirtualMachine", Value: "slow-clone"}
}

func (c *slowClone) CloneVMTask(ctx *simulator.Context, request *types.CloneVM_Task) soap.HasFault {
	source := ctx.Map.Get(request.This).(*simulator.VirtualMachine)
	later := *ctx // locks belong to a context
	task := simulator.CreateTask(c, "clone", func(*simulator.Task) (types.AnyType, types.BaseMethodFault) {
		<-c.held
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
