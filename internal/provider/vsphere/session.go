package vsphere

import (
	"context"
	"errors"
	"math/rand/v2"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"devbox/internal/ui"
)

const (
	requestLimit = 3 * time.Minute
	readRetries  = 4
	retryPause   = 50 * time.Millisecond
)

// session carries every request. It logs in again when vCenter has forgotten
// it, as happens during long provisioning, and repeats a read that got no
// answer. It never repeats a change whose outcome is unknown.
type session struct {
	wire        *soap.Client
	credentials types.Login
	log         *ui.Task
	key         atomic.Pointer[string] // the session's id

	loggingIn sync.Mutex
	logins    atomic.Int64
	secrets   sync.Map // a set of strings
}

// login does nothing if another caller has logged in since logins was seen.
func (s *session) login(ctx context.Context, seen int64) error {
	s.loggingIn.Lock()
	defer s.loggingIn.Unlock()
	if s.logins.Load() != seen {
		return nil
	}
	var answer methods.LoginBody
	if err := s.send(ctx, &methods.LoginBody{Req: &s.credentials}, &answer); err != nil {
		return err
	}
	s.key.Store(&answer.Res.Returnval.Key)
	s.logins.Add(1)
	return nil
}

func (s *session) RoundTrip(ctx context.Context, request, response soap.HasFault) error {
	renewed := false
	for attempt := 0; ; attempt++ {
		seen := s.logins.Load()
		err := s.send(ctx, request, response)
		switch {
		case !renewed && loggedOut(err, response):
			renewed, err = true, s.login(ctx, seen)
		case err != nil && response.Fault() == nil && onlyReads(request) && attempt < readRetries && !errors.Is(err, context.DeadlineExceeded):
			pause := retryPause << attempt
			err = sleep(ctx, pause+rand.N(pause))
		default:
			return err
		}
		if err != nil {
			return err
		}
		reflect.ValueOf(response).Elem().SetZero()
	}
}

func (s *session) send(ctx context.Context, request, response soap.HasFault) error {
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	began := time.Now()
	err := s.wire.RoundTrip(ctx, request, response)
	if refusal := response.Fault(); refusal != nil {
		refusal.String = s.quote(refusal.String) // err holds the same fault
	}
	outcome := "ok"
	if err != nil {
		outcome = s.quote(err.Error())
	}
	s.log.Debugf("vsphere: %s: %s, %s", describeRequest(request), outcome, time.Since(began).Round(time.Millisecond))
	return err
}

// describeRequest names the method, its object and the properties read. Other arguments may hold a password or a key.
func describeRequest(request soap.HasFault) string {
	if read, ok := request.(*methods.RetrievePropertiesExBody); ok && len(read.Req.SpecSet) > 0 {
		if spec := read.Req.SpecSet[0]; len(spec.ObjectSet) > 0 && len(spec.PropSet) > 0 {
			return "read " + spec.ObjectSet[0].Obj.Type + " " + strings.Join(spec.PropSet[0].PathSet, ",")
		}
	}
	call := reflect.ValueOf(request).Elem().FieldByName("Req").Elem() // govmomi generates every body alike
	on, _ := reflect.TypeAssert[reference](call.FieldByName("This"))
	if on.Type == "ContainerView" || on.Type == "HttpNfcLease" {
		return call.Type().Name() // their ids hold the session's
	}
	return call.Type().Name() + " " + on.Value
}

func onlyReads(request soap.HasFault) bool {
	switch request.(type) {
	case *methods.RetrievePropertiesBody, *methods.RetrievePropertiesExBody, *methods.FindByUuidBody, *methods.QueryEventsBody:
		return true
	}
	return false
}

// loggedOut also looks into a successful read, where the fault stands in for each property.
func loggedOut(err error, response soap.HasFault) bool {
	if err != nil {
		return fault.Is(err, &types.NotAuthenticated{})
	}
	read, ok := response.(*methods.RetrievePropertiesExBody)
	if !ok || read.Res == nil || read.Res.Returnval == nil {
		return false
	}
	for _, object := range read.Res.Returnval.Objects {
		for _, missing := range object.MissingSet {
			if _, ok := missing.Fault.Fault.(*types.NotAuthenticated); ok {
				return true
			}
		}
	}
	return false
}

// conceal keeps secrets out of whatever is quoted from now on.
func (s *session) conceal(secrets ...string) {
	for _, secret := range secrets {
		if secret != "" {
			s.secrets.Store(secret, true)
		}
	}
}

// quote makes vCenter's text, which may repeat a request, fit to show.
func (s *session) quote(text string) string {
	for secret := range s.secrets.Range {
		text = strings.ReplaceAll(text, secret.(string), "***")
	}
	return ui.Printable(text)
}
