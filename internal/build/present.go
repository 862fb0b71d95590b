package build

import (
	"context"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"devbox/internal/folder"
	"devbox/internal/state"
	"devbox/internal/trace"
	"devbox/internal/tree"
	"devbox/internal/ui"
)

// Present is what a new machine's steps would find now.
type Present struct {
	// Dir is the Devfile's folder.
	Dir   string
	Views []*folder.View
	// Ansible answers for the reads WithAnsible and InEnvironment.
	Ansible func() Ansible
	// Machine digests another machine. Lab names those that are saved together, if they are.
	Machine func(name string) string
	Lab     []string

	digests map[Read]string
}

// Forget is due when its Views have been replaced.
func (p *Present) Forget() { clear(p.digests) }

func (p *Present) view(guestPath string) *folder.View {
	if at := slices.IndexFunc(p.Views, func(v *folder.View) bool { return v.Guest == guestPath }); at >= 0 {
		return p.Views[at]
	}
	return nil
}

func (p *Present) digest(s Subject, use trace.Use) (digest string, err error) {
	key := Read{Subject: s, Use: use}
	if digest, known := p.digests[key]; known {
		return digest, nil
	}
	switch view := p.view(s.Folder); {
	case s.Source == FromMachine:
		return p.Machine(s.Name), nil
	case s.Source == InEnvironment:
		digest = p.Ansible().Variables[s.Name]
	case s.Source == OnHost:
		digest = HostDigest(p.Dir, s.Name, use)
	case s.Source == WithAnsible:
		digest = p.Ansible().Digest(s.Name, use)
	case view != nil:
		if digest, err = view.Digest(s.Name, use); err != nil {
			return "", err
		}
	}
	if p.digests == nil {
		p.digests = map[Read]string{}
	}
	p.digests[key] = digest
	return digest, nil
}

// Title names a subject for a user: a file from the Devfile's folder if it is in there, or else as the step knew it.
func (p *Present) Title(s Subject) string {
	title := s.Name
	switch view := p.view(s.Folder); {
	case s.Source == FromMachine:
		title = "machine " + s.Name
	case s.Source == InEnvironment:
		title = "$" + s.Name
	case s.Source == WithAnsible && s.Name == AnsibleRelease:
		title = "Ansible's version"
	case s.Source == WithAnsible && s.Name == AnsibleWrapper:
		title = "ansible-playbook's wrapper"
	case view != nil:
		var err error
		if title, err = filepath.Rel(p.Dir, filepath.Join(view.Host, s.Name)); err != nil || !filepath.IsLocal(title) || title == "." {
			title = path.Join(s.Folder, s.Name)
		}
	}
	return ui.Printable(title)
}

// changeIn says what has become of the first few reads that would now find something else, or returns "".
func (p *Present) changeIn(reads []Read, withLab bool) string {
	before, now := state.StepInputs{}, state.StepInputs{}
	for _, r := range reads {
		if r.Source == FromMachine && withLab && slices.Contains(p.Lab, r.Name) {
			continue
		}
		digest, err := p.digest(r.Subject, r.Use)
		if err != nil {
			digest = err.Error()
		}
		if digest != r.Digest {
			before[p.Title(r.Subject)], now[p.Title(r.Subject)] = r.Digest, digest
		}
	}
	return now.Describe(before, state.Innermost(now.ChangedSince(before)))
}

// Reader adds what a new machine's steps use to its chain.
type Reader struct {
	*Present
	uses map[Subject]trace.Use
}

// NewReader goes on from the links that the machine has been through.
func NewReader(now *Present, done Chain) *Reader {
	r := &Reader{now, map[Subject]trace.Use{}}
	for _, read := range done.Reads() {
		r.uses[read.Subject] = r.uses[read.Subject].Then(read.Use)
	}
	return r
}

// HasEverything reports whether no further use of a folder could add anything.
func (r *Reader) HasEverything() bool {
	return !slices.ContainsFunc(r.Views, func(v *folder.View) bool { return r.uses[Subject{InFolder, v.Guest, "."}] != trace.Moved })
}

// Note digests a use, unless it adds nothing to those before.
func (r *Reader) Note(to *Link, s Subject, use trace.Use) error {
	if use = r.uses[s].Then(use); use == r.uses[s] {
		return nil
	}
	digest, err := r.digest(s, use)
	r.uses[s], to.Reads = use, append(to.Reads, Read{s, use, digest})
	return err
}

// NoteTouches notes each in every folder that holds it, with the folders on the way there.
func (r *Reader) NoteTouches(to *Link, touches []trace.Touch) error {
	for _, touch := range touches {
		for _, view := range r.Views {
			name, inside := strings.CutPrefix(touch.Path+"/", strings.TrimSuffix(view.Guest, "/")+"/")
			if name = path.Clean(name); !inside || name != "." && !tree.ValidName(name) {
				continue
			}
			err := r.Note(to, Subject{InFolder, view.Guest, name}, touch.Use)
			for name = tree.Parent(name); name != "." && err == nil; name = tree.Parent(name) {
				err = r.Note(to, Subject{InFolder, view.Guest, name}, trace.Found)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// NoteEverything is for steps that could not be watched.
func (r *Reader) NoteEverything(to *Link, only func(*folder.View) bool) error {
	for _, view := range r.Views {
		if !only(view) {
			continue
		}
		if err := r.Note(to, Subject{InFolder, view.Guest, "."}, trace.Moved); err != nil {
			return err
		}
	}
	return nil
}

// Check fails if a name that has been used is no longer as the guest got it. Synced are the syncs since the last call.
func (r *Reader) Check(ctx context.Context, synced []folder.Result) error {
	for _, view := range r.Views {
		if err := view.Refresh(ctx, synced); err != nil {
			return err
		}
	}
	var changed []string
	for s, use := range r.uses {
		if view := r.view(s.Folder); view != nil && view.HasChanged(s.Name, use) {
			changed = append(changed, r.Title(s))
		}
	}
	if len(changed) == 0 {
		return nil
	}
	return folder.ChangedMeanwhile(slices.Max(changed))
}

// Uses returns those of each shared folder, by its path in the guest.
func (c Chain) Uses() map[string]folder.Uses {
	all := map[string]folder.Uses{}
	for _, r := range c.Reads() {
		if r.Source != InFolder {
			continue
		}
		if all[r.Folder] == nil {
			all[r.Folder] = folder.Uses{}
		}
		all[r.Folder][r.Name] = all[r.Folder][r.Name].Then(r.Use)
	}
	return all
}
