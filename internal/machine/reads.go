package machine

import (
	"context"
	"net/netip"
	"slices"

	"devbox/internal/agent"
	"devbox/internal/folder"
	"devbox/internal/guest"
	"devbox/internal/state"
	"devbox/internal/trace"
)

// This file is what a guest can tell of the things that its steps use.

// OpenViews returns each folder of a machine that has this record, as it would get it now.
func OpenViews(ctx context.Context, s Slot, record *state.Machine) (views []*folder.View, err error) {
	specs := s.specs(record)
	for _, m := range record.Spec.Mounts {
		specs = append(specs, folder.Spec{Host: m.Host, Guest: m.Guest})
	}
	for _, spec := range specs {
		view, err := folder.Host{Private: privatePaths(s.Home)}.OpenView(ctx, spec)
		if err != nil {
			return nil, err
		}
		views = append(views, view)
	}
	return views, nil
}

// Tracer is an agent that notes the uses of shared folders. It has a login of its own, which outlasts the steps'.
type Tracer struct {
	conn   guest.Conn
	client *agent.Client
}

// StartTracer returns once all uses are noted.
func StartTracer(ctx context.Context, r *Running, views []*folder.View) (_ *Tracer, err error) {
	defer r.task.Wait("watching what the steps read").End()
	t := &Tracer{}
	if t.conn, err = r.slot.Guests.Dial(ctx, guest.TargetOf(r.record), loginLimit); err != nil {
		return nil, err
	}
	var folders []string
	for _, view := range views {
		folders = append(folders, view.Folders()...)
	}
	slices.Sort(folders)
	if t.client, err = guest.StartAgent(ctx, t.conn, r.record.Login.User, true); err == nil {
		err = t.client.Trace(slices.Compact(folders))
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Rearm is due after a sync.
func (t *Tracer) Rearm() error { return t.client.Rearm() }

// Touches returns the uses since the last call.
func (t *Tracer) Touches() ([]trace.Touch, error) { return t.client.Touches() }

// Close takes the probes out of the guest.
func (t *Tracer) Close() {
	if t.client != nil {
		t.client.Close()
	}
	t.conn.Close()
}

// Seen is what the checks after this command's steps have found.
type Seen struct {
	// Neighbours are the addresses on its networks that the guest has exchanged packets with.
	Neighbours []netip.Addr
	// Reboots counts the times that it has forgotten those, and all else.
	Reboots int
}

// LookAtNeighbours brings Seen up to date.
func LookAtNeighbours(ctx context.Context, r *Running) error {
	return r.overShared(ctx, "checking the network", func(ctx context.Context, conn guest.Runner) error {
		found, err := guest.Neighbours(ctx, conn)
		r.Seen.Neighbours = append(r.Seen.Neighbours, found...)
		return err
	})
}
