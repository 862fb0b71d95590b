package vspheretest

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"

	"github.com/vmware/govmomi/simulator"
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
	carryOut := s.serveAlone
	if method, err := simulator.UnmarshalBody(types.TypeFunc(), text); err == nil {
		if method.Name == "WaitForUpdatesEx" {
			carryOut = s.service.ServeSDK // it ends only when others get their turn
		}
		s.mu.Lock()
		s.calls = append(s.calls, Call{method.Name, method.Body})
		if queue := s.intercepts[method.Name]; len(queue) > 0 {
			intercept, s.intercepts[method.Name] = queue[0], queue[1:]
		}
		s.mu.Unlock()
	}
	if intercept == nil {
		carryOut(w, r)
		return
	}
	intercept(w, func() []byte {
		answer := httptest.NewRecorder()
		carryOut(answer, r)
		return answer.Body.Bytes()
	})
}
