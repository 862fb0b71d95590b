package agent

import (
	"errors"
	"path"
	"path/filepath"
	"strings"

	"devbox/internal/trace"
)

// tracing is the guest's side of Trace.
type tracing struct {
	trace.Tracer
	// unsent did not fit in the last reply.
	unsent []trace.Touch
}

func (s *Server) trace(r request) (answer reply, err error) {
	switch t := &s.tracing; {
	case r.Call == callTrace:
		t.close()
		for i, name := range r.Names {
			r.Names[i] = filepath.Join(s.Root, name)
		}
		t.Tracer, err = s.StartTracer(r.Names)
	case t.Tracer == nil:
		err = errors.New("nothing is traced")
	case r.Call == callRearm:
		err = t.Rearm()
	default:
		if len(t.unsent) == 0 {
			t.unsent, err = t.Take()
		}
		for size := 0; len(t.unsent) > 0 && size < largestReply/4; t.unsent = t.unsent[1:] {
			touch := t.unsent[0]
			touch.Path = path.Join("/", strings.TrimPrefix(touch.Path, s.Root))
			answer.Touches, size = append(answer.Touches, touch), size+len(touch.Path)+10
		}
		answer.Yes = len(t.unsent) > 0
	}
	return answer, err
}

func (t *tracing) close() {
	if t.Tracer != nil {
		t.Close()
	}
	*t = tracing{}
}

// Trace has the agent note each use of a name in these folders, as trace.Start does, until it ends.
func (c *Client) Trace(folders []string) error {
	_, err := c.ask(request{Call: callTrace, Names: folders})
	return err
}

// Rearm is as for a trace.Tracer.
func (c *Client) Rearm() error {
	_, err := c.ask(request{Call: callRearm})
	return err
}

// Touches is a trace.Tracer's Take.
func (c *Client) Touches() (all []trace.Touch, err error) {
	for more, size := true, 0; more; {
		answer, err := c.ask(request{Call: callTouches})
		if err != nil {
			return nil, err
		}
		for _, touch := range answer.Touches {
			if size += len(touch.Path) + 1; touch.Use == 0 || touch.Use > trace.Moved || size > mostNameBytes {
				return nil, ErrGarbled
			}
		}
		all, more = append(all, answer.Touches...), answer.Yes && len(answer.Touches) > 0 && len(all) <= trace.MostNames
		if answer.Yes && !more {
			return nil, ErrGarbled
		}
	}
	return all, nil
}
