package proxmox

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// mark is the line in a description that makes a VM ours. A clone request can
// set a description but no tag, so only this is there from the VM's first moment.
// It names the VM's id because descriptions are copied: someone's clone of our VM is not ours.
type mark struct {
	stamp state.Stamp
	name  string
}

const (
	markFormat = 1
	// boxProject stands for the project in the mark of an imported box, whose digest stands for the machine.
	boxProject = "box"
)

// describe is the description of the VM with this id: the user's text, then the mark.
func (k mark) describe(id int, text string) string {
	return strings.TrimSpace(fmt.Sprintf("%s\n\ndevbox-stamp %d %s %d %s", text, markFormat, k.stamp, id, k.name))
}

// markOf returns this installation's mark on a VM, or the zero mark.
func (s *session) markOf(v *vm) (mark, error) {
	for _, line := range slices.Backward(strings.Split(string(v.config["description"]), "\n")) {
		words := strings.Fields(line)
		if len(words) < 3 || words[0] != "devbox-stamp" || !strings.HasPrefix(words[2], s.env.Installation+"-") {
			continue
		}
		if format, _ := strconv.Atoi(words[1]); format > markFormat {
			return mark{}, state.Newer("the stamp of "+v.String(), format)
		}
		if ids := strings.Split(words[2], "-"); len(ids) == 3 && len(words) > 3 && words[3] == strconv.Itoa(v.id) {
			return mark{state.Stamp{Installation: ids[0], Project: ids[1], Machine: ids[2]}, strings.Join(words[4:], " ")}, nil
		}
	}
	return mark{}, nil
}

// vmName is a DNS label that ends in the installation's id, so that the cluster's index shows which VMs may be ours.
func (c *cluster) vmName(words ...string) string {
	name := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '-'
	}, strings.ToLower(strings.Join(words, "-")))
	name = name[:min(len(name), 62-len(c.env.Installation))]
	return strings.TrimLeft(name+"-"+c.env.Installation, "-")
}

// tag finds a VM that someone has renamed.
func (c *cluster) tag() string { return "devbox-" + c.env.Installation }

// marked is a VM of this installation.
type marked struct {
	*vm
	mark
}

// owned returns every VM of this installation: machines and imported boxes.
func (s *session) owned(ctx context.Context) ([]marked, error) {
	listings, err := s.listings(ctx)
	if err != nil {
		return nil, err
	}
	nodes, err := s.onlineNodes(ctx)
	if err != nil {
		return nil, err
	}
	var ours []marked
	for _, l := range listings {
		likely := strings.HasSuffix(l.Name, s.env.Installation) || strings.Contains(l.Tags, s.tag())
		// A new VM has no name in the index yet; nor has any VM of a node that is down.
		if !likely && (!l.unnamed() || !slices.ContainsFunc(nodes, func(n node) bool { return n.Name == l.Node })) {
			continue
		}
		found, err := s.identify(ctx, l)
		if err != nil {
			return nil, err
		}
		if found.mark != (mark{}) {
			ours = append(ours, found)
		}
	}
	return ours, nil
}

func (s *session) identify(ctx context.Context, l listing) (found marked, err error) {
	if found.vm, err = s.read(ctx, l); found.vm != nil {
		found.mark, err = s.markOf(found.vm)
	}
	return found, err
}

// at returns the VM with this id if it bears the stamp, and otherwise nil.
func (s *session) at(ctx context.Context, id int, stamp state.Stamp) (*vm, error) {
	for range 2 { // it may move to another node between the two requests
		listings, err := s.listings(ctx)
		i := slices.IndexFunc(listings, func(l listing) bool { return int(l.ID) == id })
		if i < 0 {
			return nil, err
		}
		found, err := s.identify(ctx, listings[i])
		switch {
		case err != nil:
			return nil, err
		case found.vm == nil:
		case found.stamp == stamp:
			return found.vm, nil
		default:
			return nil, nil
		}
	}
	return nil, nil
}

// findVisible returns the machine's VM, or nil if the token sees none. The record's id is only a short cut.
func (s *session) findVisible(ctx context.Context, m provider.Machine) (*vm, error) {
	if id, _ := strconv.Atoi(m.HypervisorID); id != 0 {
		if v, err := s.at(ctx, id, m.Stamp); v != nil || err != nil {
			return v, err
		}
	}
	ours, err := s.owned(ctx)
	for _, found := range ours {
		if found.stamp == m.Stamp {
			return found.vm, nil
		}
	}
	return nil, err
}

// find returns the machine's VM, or nil if there is none. One that the token may not see must not read as "not created".
func (s *session) find(ctx context.Context, m provider.Machine) (*vm, error) {
	v, err := s.findVisible(ctx, m)
	id, _ := strconv.Atoi(m.HypervisorID)
	if v != nil || err != nil || id == 0 {
		return v, err
	}
	listings, err := s.listings(ctx)
	if err != nil || slices.ContainsFunc(listings, func(l listing) bool { return int(l.ID) == id }) {
		return nil, err
	}
	hidden, err := s.taken(ctx, id)
	if hidden {
		err = ui.Errorf("VM %d exists, but token %s may not see it", id, s.token.id).WithHint("grant the token VM.Audit on /vms/%d.", id)
	}
	return nil, err
}

// change runs a repeatable step on the machine's VM, which is found and read anew for each attempt.
func (s *session) change(ctx context.Context, m provider.Machine, what string, step func(*vm) error) error {
	return s.do(ctx, what, func() error {
		v, err := s.find(ctx, m)
		if err != nil {
			return err
		}
		if v == nil {
			return ui.Errorf("no VM on %s bears this machine's stamp", s.endpoint).
				WithHint("if the VM is still there, put the devbox-stamp line back in its notes; otherwise run `devbox rebuild %s`.", m.Name)
		}
		return step(v)
	})
}

// List returns this installation's machines.
func (c *cluster) List(ctx context.Context) ([]provider.Owned, error) {
	ours, err := c.session(c.env.Task).owned(ctx)
	var machines []provider.Owned
	for _, found := range ours {
		if found.stamp.Project != boxProject {
			machines = append(machines, provider.Owned{Stamp: found.stamp, Name: found.name})
		}
	}
	return machines, err
}
