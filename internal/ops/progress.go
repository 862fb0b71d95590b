package ops

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"devbox/internal/build"
	"devbox/internal/checkpoint"
	"devbox/internal/folder"
	"devbox/internal/machine"
	"devbox/internal/provision"
	"devbox/internal/state"
	"devbox/internal/trace"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// progress is a new machine on its way along its chain.
type progress struct {
	*chain
	p     *workspace.Project
	task  *ui.Task
	ready *machine.Running
	// done counts the links that it has been through, and unsaved is how long that took from the last checkpoint.
	done    int
	unsaved time.Duration
	// last is the checkpoint that this command last saved of it.
	last *checkpoint.Checkpoint

	reader *build.Reader
	tracer *machine.Tracer // nil unless the guest is watched
	// reboots is how many of the guest's have been dealt with.
	reboots int
	// releaseOwn and releaseLab let the commands go on that wait for its checkpoints.
	releaseOwn, releaseLab func()
}

// begin is for a machine that has been through some links, which may have read something.
func (g *progress) begin(ready *machine.Running, from build.Chain) {
	g.ready, g.done, g.reboots = ready, len(from), ready.Seen.Reboots
	for i, link := range from {
		g.links[i].Reads = slices.Clone(link.Reads)
	}
	g.reader = build.NewReader(g.now, from)
}

func (g *progress) isNext(s step) bool {
	return g != nil && g.done < len(g.links) && g.steps[g.done].source == s.source
}

// afterSync starts watching the guest, or goes on with that.
func (g *progress) afterSync(ctx context.Context, synced []folder.Result) error {
	if g.done == len(g.links) {
		return nil
	}
	if err := g.reader.Check(ctx, synced); err != nil || g.reader.HasEverything() {
		return err
	}
	var err error
	if g.tracer == nil {
		g.tracer, err = machine.StartTracer(ctx, g.ready, g.now.Views)
	} else if len(synced) > 0 {
		err = g.tracer.Rearm()
	}
	if err != nil {
		return g.countEverything(&g.links[g.done], err)
	}
	return nil
}

func (g *progress) countEverything(link *build.Link, cause error) error {
	g.closeTracer()
	g.task.Warnf("from %s on, a change to any shared file ends the match, since devbox cannot see which are read: %s",
		link.Title, ui.LastLines(cause.Error(), 1))
	return g.reader.NoteEverything(link, func(*folder.View) bool { return true })
}

// collect adds to a link what the guest has used since the last call.
func (g *progress) collect(ctx context.Context, link *build.Link) (err error) {
	rebooted := g.ready.Seen.Reboots > g.reboots
	g.reboots = g.ready.Seen.Reboots
	if g.tracer != nil {
		var touches []trace.Touch
		lost := errors.New("the guest has rebooted")
		if !rebooted {
			touches, lost = g.tracer.Touches()
		}
		if lost != nil {
			err = g.countEverything(link, lost)
		} else {
			err = g.reader.NoteTouches(link, touches)
		}
	}
	if err != nil {
		return err
	}
	for _, name := range g.contacts(rebooted) {
		if err := g.reader.Note(link, build.Subject{Source: build.FromMachine, Name: name}, trace.Opened); err != nil {
			return err
		}
	}
	return g.reader.Check(ctx, nil)
}

// hostNetwork is that of every guest's first interface, which leads to no other machine.
var hostNetwork = netip.MustParsePrefix("10.0.2.0/24")

// contacts names the machines that the guest may have exchanged packets with.
func (g *progress) contacts(forgotten bool) (names []string) {
	own := g.ready.Record()
	records, _ := workspace.ReadRecords(g.p.Record) // those that cannot be read are as the Devfile has them
	for _, n := range g.p.Neighbours(records) {
		shared, seen := false, forgotten || own.Login.WindowsShell != ""
		for _, nic := range n.Nics {
			if slices.ContainsFunc(own.Spec.NICs, func(other state.NIC) bool { return other.Network == nic.Network }) {
				mayBeIts := func(address netip.Addr) bool {
					unknown := !n.Address(nic).IsValid() && records[n.Name].Exists()
					return address == n.Address(nic) || unknown && !hostNetwork.Contains(address) && address != nic.Gateway
				}
				shared, seen = true, seen || slices.ContainsFunc(g.ready.Seen.Neighbours, mayBeIts)
			}
		}
		// With no network in common, the way to a machine leads through its ports on this computer.
		byPorts := !shared && g.parents["machine "+n.Name] != "" && len(g.p.Declared(n.Name).Ports) > 0
		if n.Name != own.Name && (shared && seen || byPorts) {
			names = append(names, n.Name)
		}
	}
	return names
}

// seal follows the saving of a checkpoint. What services have used until then is in it too.
func (g *progress) seal(ctx context.Context) error {
	link := &g.links[g.done-1]
	if g.done == 1 && g.Record.Spec.CloudInit != "" { // it ran with the mounts, and unwatched
		isMount := func(v *folder.View) bool {
			return slices.ContainsFunc(g.Record.Spec.Mounts, func(m state.Mount) bool { return m.Guest == v.Guest })
		}
		if err := g.reader.NoteEverything(link, isMount); err != nil {
			return err
		}
	}
	if len(g.Record.Spec.NICs) > 0 && !g.links[:g.done].IsOfLab() {
		if err := machine.LookAtNeighbours(ctx, g.ready); err != nil {
			return err
		}
	}
	return g.collect(ctx, link)
}

// finishStep completes the link of a step that has run.
func (g *progress) finishStep(ctx context.Context, s step) error {
	link := &g.links[g.done]
	records, err := workspace.ReadRecords(g.p.Record)
	now := linkInputs(g.p, s, records)
	if err != nil || now == nil {
		return errors.New("its files cannot be read again")
	}
	if g.done == 1 {
		maps.Copy(now, g.parents)
	}
	if !maps.Equal(link.Inputs, now) {
		return fmt.Errorf("%s while the machine was being made", now.Describe(link.Inputs, now.ChangedSince(link.Inputs)))
	}
	if s.notes.Unknown != nil {
		return s.notes.Unknown
	}
	reads := s.notes.Reads
	if g.p.Record.IsPush() {
		if reads, err = provision.ShareableReads(g.p.File, reads); err != nil {
			return err
		}
	}
	link.Reads = append(link.Reads, reads...)
	return g.collect(ctx, link)
}

const (
	// usualSaveTime stands in until a checkpoint of the machine has been saved.
	usualSaveTime = 3 * time.Second
	// mostUnsaved bounds a run of quick steps with no checkpoint, in save times.
	mostUnsaved = 10
)

// advance reports whether a checkpoint is due. A step that is quicker than saving gets none, but for the last two:
// so a full match runs nothing, and an edit to the last step runs only that.
func (g *progress) advance(took time.Duration) bool {
	g.done++
	g.unsaved += took
	saveTime := usualSaveTime
	if len(g.saved) > 0 {
		saveTime = g.saved[0].SaveTime
	}
	left := len(g.links.Steps()) - len(g.links[:g.done].Steps())
	return g.done == g.own || left <= 1 || took > saveTime || g.unsaved > mostUnsaved*saveTime
}

func (g *progress) closeTracer() {
	if g.tracer != nil {
		g.tracer.Close()
		g.tracer = nil
	}
}

// end is due when no further checkpoint will be saved.
func (g *progress) end(ctx context.Context) {
	g.closeTracer()
	g.releaseOwn()
	g.releaseLab()
	if g.ready == nil || ctx.Err() != nil {
		return
	}
	if err := machine.EndCheckpoints(ctx, g.ready); err != nil {
		g.task.Warnf("%v", err)
	}
}
