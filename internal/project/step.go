package project

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/provision"
	"devbox/internal/state"
)

// step is a provisioner with its values and its files read.
type step struct {
	machine.Step
	source  *devfile.Provisioner
	work    provision.Step
	title   string
	watcher provision.Watcher
	files   provision.Inputs
}

// The prefixes of steps' keys.
const (
	ownSteps    = "machine/"
	sharedSteps = "project/"
)

// readStep evaluates a provisioner. Keys holds those of the steps before it. After an error the step has no key.
func (p *Project) readStep(source *devfile.Provisioner, prefix string, scope devfile.Scope, keys []string) (s step, err error) {
	s = step{source: source, title: cmp.Or(source.Name, source.Kind)}
	err = source.Read(scope, func(b *devfile.Block) {
		s.work = provision.Decode(b)
		s.watcher = provision.Watch(b, p.File.Dir, s.work)
	})
	if err != nil {
		return s, err
	}
	if s.Digest, err = provision.Digest(s.work); err != nil {
		return s, err
	}
	// One with no name is known by its content, so that adding a step before it does not run it again.
	s.Key = prefix + cmp.Or(source.Name, source.Kind+":"+s.Digest)
	for slices.Contains(keys, s.Key) {
		s.Key += "+"
	}
	s.Inputs = func(string) state.StepInputs { return nil }
	if source.Run != devfile.Once { // no change makes it run
		return s, nil
	}
	s.files = s.watcher.Read()
	files, work := s.files.Digests, s.work
	s.Inputs = func(name string) state.StepInputs {
		inputs := maps.Clone(files)
		maps.Copy(inputs, provision.VarsInputs(work, p.File, p.declared(name), prefix == ownSteps))
		return inputs
	}
	return s, nil
}

// pendingOn is also true of a step that could not be read. One whose earlier inputs are not known counts as done.
func (s step) pendingOn(r *state.Machine) bool {
	switch {
	case s.source.Run != devfile.Once:
		return false
	case s.Key == "":
		return true
	case r.Steps[s.Key] == state.StepEntry(s.Digest, s.Inputs(r.Name)):
		return false
	}
	values, before := r.Step(s.Key)
	lost := len(before) == 0 && r.Steps[s.Key] != state.StepEntry(values, before)
	return values != s.Digest || lost || before != nil && len(s.changedSince(before, r)) > 0
}

// changedSince names the inputs that have come, gone or changed, but for those that the step writes itself.
func (s step) changedSince(before state.StepInputs, r *state.Machine) []string {
	return slices.DeleteFunc(s.Inputs(r.Name).ChangedSince(before), func(name string) bool { return slices.Contains(s.files.Written, name) })
}

// reasonOn says which inputs have changed since the step ran, or nothing. Keys are those of the other steps, as far as known.
func (s step) reasonOn(r *state.Machine, keys []string) string {
	if s.Key == "" || !s.pendingOn(r) {
		return ""
	}
	before, now := s.earlierInputs(r, keys), s.Inputs(r.Name)
	if len(before) == 0 && r.Steps[s.Key] != state.StepEntry(s.Digest, state.StepInputs{}) {
		return ""
	}
	return now.Describe(before, s.changedSince(before, r))
}

// earlierInputs finds a step with no name by the files that it has in common, since its key changes with its script.
func (s step) earlierInputs(r *state.Machine, keys []string) (best state.StepInputs) {
	if _, recorded := r.Steps[s.Key]; recorded || s.source.Name != "" {
		_, best = r.Step(s.Key)
		return best
	}
	kind, _, _ := strings.Cut(s.Key, ":")
	most := 0
	for _, key := range slices.Sorted(maps.Keys(r.Steps)) {
		if !strings.HasPrefix(key, kind+":") || slices.Contains(keys, key) {
			continue
		}
		_, inputs := r.Step(key)
		common := 0
		for name := range inputs {
			if s.files.Digests[name] != "" {
				common++
			}
		}
		if common > most {
			best, most = inputs, common
		}
	}
	return best
}
