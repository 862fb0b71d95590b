package ops

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"

	"devbox/internal/egress"
	"devbox/internal/egress/gateway"
	"devbox/internal/machine"
	"devbox/internal/state"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// Request is a line of `egress`.
type Request struct {
	Machine string `json:"machine"`
	egress.Request
}

// Requests lists what the fenced guests among the selected ones have asked for, and names those.
func Requests(p *workspace.Project, selectors []string) (all []Request, fenced []string, err error) {
	names, err := p.Select(selectors)
	if err != nil {
		return nil, nil, err
	}
	for _, name := range names {
		record := p.Existing[name]
		if !record.Exists() || !record.Spec.Fenced {
			continue
		}
		requests, err := egress.ReadLog(egress.LogPath(record))
		if err != nil {
			return nil, nil, err
		}
		for _, r := range requests {
			all = append(all, Request{name, r})
		}
		fenced = append(fenced, name)
	}
	return all, fenced, nil
}

// ServeGateway is the process that lets a fenced machine reach what is allowed. It ends with the wire that it has inherited.
func ServeGateway(ctx context.Context, h *workspace.Host, projectID, name string) error {
	project, err := recordOf(h, projectID)
	if err != nil {
		return err
	}
	record, err := project.Machine(name)
	if record == nil {
		return ui.Join(machine.ErrNotCreated, err)
	}
	inherited := os.NewFile(3, "the wire")
	wire, err := net.FileConn(inherited)
	// It must not keep the user from unmounting the folder that it was started in.
	if err := errors.Join(err, inherited.Close(), os.Chdir("/")); err != nil {
		return err
	}
	g := gateway.Gateway{
		Settings: followRecord(project, record), Computer: egress.ThisComputer,
		Resolver: net.DefaultResolver, Dial: new(net.Dialer).DialContext, Log: egress.OpenLog(egress.LogPath(record)),
	}
	return g.Serve(ctx, wire)
}

// followRecord reads a machine's record again whenever that has been saved. One that cannot be read allows nothing.
func followRecord(project *state.Project, first *state.Machine) func() gateway.Settings {
	var mu sync.Mutex
	var read os.FileInfo
	var settings gateway.Settings
	return func() gateway.Settings {
		mu.Lock()
		defer mu.Unlock()
		now, err := os.Stat(first.RecordPath())
		if err == nil && read != nil && os.SameFile(now, read) && now.ModTime().Equal(read.ModTime()) {
			return settings
		}
		read, settings = now, gateway.Settings{}
		if record, _ := project.Machine(first.Name); record != nil && record.Stamp == first.Stamp {
			settings = gateway.Settings{Policy: egress.NewPolicy(record.Allow), Ports: machine.GatewayPorts(record)}
		}
		return settings
	}
}
