package folder

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"devbox/internal/tree"
)

// This file carries a plan out.

func (p *pass) carryOut(plan Plan) error {
	mayFetch, maySend := !p.background || !p.set.isHoldingFetches(), !p.Save
	postpone := func(changes []tree.Change) {
		for _, c := range changes {
			p.pending[c.Name], p.result.Postponed = true, true
		}
	}
	if maySend {
		if err := p.rescue(plan.Rescue); err != nil {
			return err
		}
	}
	for _, to := range []Direction{ToHost, ToGuest} {
		changes, allowed := plan.ToHost, mayFetch
		if to == ToGuest {
			changes, allowed = plan.ToGuest, maySend
		}
		if !allowed {
			postpone(changes)
		} else if err := p.transfer(to, changes); err != nil {
			return err
		}
	}
	for _, move := range plan.Moves {
		if !mayFetch || move.To == ToGuest && !maySend && !move.KeepCommits {
			postpone(move.Changes)
		} else if err := p.move(move); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) transfer(to Direction, changes []tree.Change) error {
	changes, err := p.admit(to, changes)
	if err != nil {
		return err
	}
	for batch, err := range ahead(p.ctx, load(p.side(to.reverse()), changes)) {
		if err == nil {
			err = p.deliver(to, p.vet(to, batch), "")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// admit leaves out what has failed already, such as a file that could not be rescued, and what the host has no room for.
func (p *pass) admit(to Direction, changes []tree.Change) (admitted []tree.Change, err error) {
	var free room
	if to == ToHost && len(changes) > 0 {
		free, err = roomAt(p.host.Path())
	}
	for _, c := range changes {
		switch r := p.base.records.Get(c.Name); {
		case p.left[c.Name] != "":
			continue
		case to == ToGuest || c.Op != tree.Put || c.New.Kind == tree.Absent:
		case !free.take(c.New.Size):
			p.leave(c.Name, whyNoRoom)
			continue
		case r.FromGuest && r.Guest.Writing():
			p.host.unfinished[c.Name] = true
		}
		admitted = append(admitted, c)
	}
	return admitted, err
}

// vet leaves out the parcels that could not be read, and those whose content the host does not take.
func (p *pass) vet(to Direction, batch []parcel) (passed []parcel) {
	var earlier [][]byte // the parts of this file so far
	for _, part := range batch {
		if part.Offset == 0 {
			earlier = nil
		}
		earlier = append(earlier, part.Data)
		why := string(part.fault)
		if why == "" && to == ToHost && part.Op == tree.Put && part.New.HasContent() && p.guard.looksInside(part.Change) {
			if why = p.guard.vet(part.Change, bytes.Join(earlier, nil)); why != "" {
				p.refused[part.Name] = refusal{part.source.Stamp, why}
			}
		}
		if why != "" {
			p.leave(part.Name, why)
		} else if p.left[part.Name] == "" {
			passed = append(passed, part)
		}
	}
	return passed
}

// deliver applies parcels, and records what has come of them.
func (p *pass) deliver(to Direction, parcels []parcel, lock string) error {
	if len(parcels) == 0 {
		return nil
	}
	batch := tree.Batch{Lock: lock, Changes: make([]tree.Change, len(parcels))}
	for i, part := range parcels {
		batch.Changes[i] = part.Change
	}
	outcomes, err := p.side(to).Apply(batch)
	for i, outcome := range outcomes {
		part := parcels[i]
		switch {
		case p.left[part.Name] != "", part.Op == tree.Check:
		case outcome.Fault == tree.NotEmpty && part.New.Kind == tree.Absent && !p.hasLeftBelow(part.Name):
			outcome.Entry = part.Old // it holds what is excluded
			p.delivered(to, part, outcome.Entry)
		case outcome.Fault == tree.NotEmpty && part.New.Kind == tree.Absent:
			p.pending[part.Name] = true
		case outcome.Fault != "":
			p.leave(part.Name, string(outcome.Fault))
		case part.Op != tree.Stage:
			p.delivered(to, part, outcome.Entry)
			p.result.count(to, part.Change)
		}
	}
	return err
}

func (p *pass) hasLeftBelow(dir string) bool {
	for name := range p.left {
		if tree.Within(name, dir) {
			return true
		}
	}
	return false
}

func (p *pass) delivered(to Direction, part parcel, made tree.Entry) {
	// A file that is open for writing travels again after a second, and one more for each of these bytes.
	const bytesPerSecond = 4 << 20
	if part.source.Writing() {
		p.restUntil[part.Name] = time.Now().Add(time.Second * time.Duration(1+part.source.Size/bytesPerSecond))
	}
	if made.HasContent() {
		made.Sum = part.source.Sum // whatever a guest says
	}
	if made.HasContent() && made.Stamp == 0 { // it has been edited already
		p.pending[part.Name], p.again = true, true
	}
	fromGuest := to == ToHost
	if part.Op == tree.Adjust {
		fromGuest = p.base.records.Get(part.Name).FromGuest
	}
	if to == ToHost {
		p.record(part.Name, made, part.source, fromGuest)
		if p.Itemize {
			p.result.OnHost = append(p.result.OnHost, tree.Item{Name: part.Name, Entry: made})
		}
		return
	}
	// A mode that the guest has given the file meanwhile is still to be fetched.
	if was := p.base.records.Get(part.Name).Guest; p.TwoWay && made.Kind == tree.File && was.Kind == tree.File &&
		made.Mode == part.Old.Mode && made.Mode != was.Mode && made.Mode != part.source.Mode {
		made.Mode, p.pending[part.Name], p.again = was.Mode, true, true
	}
	p.result.changedIgnores = p.result.changedIgnores || isGitIgnore(part.Name) && part.Op == tree.Put && !p.isFirst
	p.record(part.Name, part.source, made, fromGuest)
}

// rescue saves some of the guest's files in the trash. One that cannot be saved is left.
func (p *pass) rescue(names []string) error {
	for _, name := range names {
		_, err := p.rescued.add(name, p.guest.Index().Get(name), contentOf(p.guest, name))
		if ended := p.set.agent.Err(); err != nil && ended != nil {
			return ended
		}
		switch {
		case errors.Is(err, tree.Changed):
			p.leave(name, string(tree.Changed))
		case err != nil:
			p.leave(name, "no copy of the guest's version can be kept: "+causeOf(err).Error())
		default:
			p.result.Rescued = append(p.result.Rescued, name)
			p.result.RescuedTo = p.rescued.dir
		}
	}
	return nil
}

// onlyInGuest returns the files that the host has never had, and the folders that may hold such files.
func (p *pass) onlyInGuest() (files, unreadable []string) {
	s := p.state()
	for name, e := range s.Guest.All() {
		git := gitNameOf(name, s.Host)
		switch {
		case e.Kind == tree.Unreadable:
			unreadable = append(unreadable, name)
		case !e.HasContent() || !git.isWork() || e.SameContent(s.Host.Get(name)) || s.Base.Get(name).isSynced(e):
		default:
			files = append(files, name)
		}
	}
	slices.Sort(files)
	return files, unreadable
}

// rescueTheRest ends a pass that is to save. Only what it cannot rescue counts as left.
func (p *pass) rescueTheRest() error {
	p.result.Mass = nil
	saved := map[string]uint64{}
	for round := 1; ; round++ {
		p.left, p.again = map[string]string{}, false
		files, unreadable := p.onlyInGuest()
		for _, name := range unreadable {
			p.leave(name, whyUnreadable)
		}
		files = slices.DeleteFunc(files, func(name string) bool {
			return saved[name] == p.guest.Index().Get(name).Stamp || p.Only != "" && !tree.Within(p.Guest+"/"+name, p.Only)
		})
		if err := p.rescue(files); err != nil || !p.again || round == rounds {
			return err
		}
		for _, name := range files {
			if p.left[name] == "" {
				saved[name] = p.guest.Index().Get(name).Stamp
			}
		}
		if err := p.look(false); err != nil {
			return err
		}
	}
}

// checkRest notes whether a guest that is about to stop can be destroyed later without another look.
// A program that has a file open may still write to it while the guest shuts down.
func (p *pass) checkRest() error {
	if !p.Stopping {
		return nil
	}
	files, unreadable := p.onlyInGuest()
	writers, err := p.guest.HasWriters()
	p.AtRest = err == nil && !writers && len(files)+len(unreadable) == 0
	return err
}
