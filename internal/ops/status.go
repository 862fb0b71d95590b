package ops

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"devbox/internal/box"
	"devbox/internal/devfile"
	"devbox/internal/folder"
	"devbox/internal/machine"
	"devbox/internal/provider"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// Status is a machine in `status --json`.
type Status struct {
	Name        string            `json:"name"`
	State       provider.State    `json:"state"`
	Provider    string            `json:"provider"`
	Box         string            `json:"box"`
	ID          *string           `json:"id"`
	DomainType  *string           `json:"domain_type"`
	Provisioned bool              `json:"provisioned"`
	Orphaned    bool              `json:"orphaned"`
	Addresses   map[string]string `json:"addresses"`
	SSH         *devfile.SSHFacts `json:"ssh"`
	Ports       []PortStatus      `json:"ports"`
	Folders     []FolderStatus    `json:"folders"`
	Problem     string            `json:"problem,omitempty"`

	// Address is the first of Addresses.
	Address string `json:"-"`
}

// FolderStatus is a two-way folder.
type FolderStatus struct {
	Guest string `json:"guest"`
	Host  string `json:"host"`
	// Live means that changes are carried with no command running.
	Live       bool     `json:"live"`
	Connecting bool     `json:"-"`
	Conflicts  []string `json:"conflicts"`
	// Unsynced holds what else was left on one side.
	Unsynced []UnsyncedStatus `json:"unsynced"`
}

// UnsyncedStatus is a name in a folder, and the reason.
type UnsyncedStatus struct {
	Name string `json:"name"`
	Why  string `json:"why"`
}

// PortStatus is a forward. One that no port block names is called "auto".
type PortStatus struct {
	Name     string `json:"name"`
	Guest    int    `json:"guest"`
	Host     int    `json:"host"`
	Protocol string `json:"protocol"`
}

// statusLimit is how long a hypervisor has to answer before its machines count as unknown.
const statusLimit = 5 * time.Second

// StatusOf describes the selected machines. It takes no lock.
func StatusOf(ctx context.Context, p *workspace.Project, selectors []string) ([]Status, error) {
	names, err := p.Select(selectors)
	if err != nil {
		return nil, err
	}
	return statusesOf(ctx, p, names), ctx.Err()
}

func statusesOf(ctx context.Context, p *workspace.Project, names []string) []Status {
	ctx, cancel := context.WithTimeoutCause(ctx, statusLimit+time.Duration(len(names))*20*time.Millisecond, errors.New("the hypervisor does not answer"))
	defer cancel()
	statuses := make([]Status, len(names))
	slots := make(chan struct{}, 4)
	var all sync.WaitGroup
	for i, name := range names {
		slots <- struct{}{}
		all.Go(func() {
			defer func() { <-slots }()
			statuses[i] = machineStatus(ctx, p, name)
		})
	}
	all.Wait()
	return statuses
}

func machineStatus(ctx context.Context, p *workspace.Project, name string) Status {
	s := Status{Name: name, State: provider.Unknown, Addresses: map[string]string{}, Ports: []PortStatus{}, Folders: []FolderStatus{}}
	var sharing machine.Sharing
	if config := p.Declared(name); config != nil {
		s.Provider, s.Box = p.Choices[name].Kind.Name, box.Public(config.Box)
	} else {
		s.Orphaned = p.Faults == nil
	}
	slot, r := p.Slot(name), p.Existing[name]
	switch m, err := slot.Peek(ctx); {
	case errors.Is(err, machine.ErrNotCreated):
		s.State = provider.NotCreated
		return s
	case err != nil:
		slot.Task.Warnf("%v", err)
	default:
		s.State, r = m.State(), m.Record()
		if sharing, err = machine.SharingOf(ctx, m); err != nil {
			slot.Task.Warnf("%v", err)
		}
		if trouble := machine.Trouble(m); trouble != nil {
			s.Problem = trouble.Error()
			slot.Task.Warnf("%v; %s", trouble, ui.HintOf(trouble))
		}
	}
	if r == nil {
		return s
	}
	s.Provider, s.Box, s.Provisioned, s.SSH = r.Provider, box.Public(r.Spec.Box), r.Provisioned, workspace.SSHFacts(r)
	s.ID, s.DomainType = nullIfEmpty(r.HypervisorID), nullIfEmpty(r.DomainType)
	s.Addresses, s.Address = workspace.NeighbourOf(r).Addresses(), workspace.NeighbourOf(r).FirstAddress()
	for _, port := range r.Spec.Ports {
		if host := r.HostPorts[port.Name]; host != 0 {
			s.Ports = append(s.Ports, PortStatus{port.Name, port.Guest, host, port.Protocol})
		}
	}
	s.addSharing(sharing)
	return s
}

func (s *Status) addSharing(sharing machine.Sharing) {
	for _, f := range sharing.Forwards {
		s.Ports = append(s.Ports, PortStatus{"auto", f.Guest, f.Host, "tcp"})
	}
	for _, pairing := range sharing.Folders {
		f := FolderStatus{pairing.Guest, pairing.Host, sharing.Live, sharing.Connecting, []string{}, []UnsyncedStatus{}}
		for _, problem := range pairing.Left {
			if problem.Why == folder.WhyConflict {
				f.Conflicts = append(f.Conflicts, problem.Name)
			} else if !problem.IsNote() {
				f.Unsynced = append(f.Unsynced, UnsyncedStatus{problem.Name, problem.Why})
			}
		}
		s.Folders = append(s.Folders, f)
	}
	slices.SortFunc(s.Folders, func(a, b FolderStatus) int { return strings.Compare(a.Guest, b.Guest) })
}

func nullIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// ProjectStatus is a project in `list --json`.
type ProjectStatus struct {
	Name     string   `json:"name"`
	Dir      string   `json:"dir"`
	Missing  bool     `json:"missing"` // its folder is gone
	Machines []Status `json:"machines"`
}

// List describes the existing machines of every project.
func List(ctx context.Context, h *workspace.Host) ([]ProjectStatus, error) {
	projects, err := h.Projects()
	all := []ProjectStatus{}
	for _, p := range projects {
		if names := recorded(p, p.Names()); len(names) > 0 {
			all = append(all, ProjectStatus{p.Record.Name, p.Record.Dir, p.Record.Gone(), statusesOf(ctx, p, names)})
		}
	}
	return all, errors.Join(err, ctx.Err())
}
