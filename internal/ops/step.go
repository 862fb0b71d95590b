package ops

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/machine"
	"devbox/internal/provision"
	"devbox/internal/state"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// step is a provisioner with its values and its files read.
type step struct {
	machine.Step
	source  *devfile.Provisioner
	work    provision.Step
	title   string
	watcher provision.Watcher
	files   provision.Inputs
	// notes is filled in when it runs.
	notes *provision.Notes
	// isSensitive means that it is given a sensitive value.
	isSensitive bool
	// released is as provision.ReleasedDigest.
	released string
}

// The prefixes of steps' keys.
const (
	ownSteps    = "machine/"
	sharedSteps = "project/"
)

// readStep evaluates a provisioner. Keys holds those of the steps before it. After an error the step has no key.
func readStep(p *workspace.Project, source *devfile.Provisioner, prefix string, scope devfile.Scope, keys []string) (s step, err error) {
	s = step{source: source, title: cmp.Or(source.Name, source.Kind), notes: &provision.Notes{}}
	err = source.Read(scope, func(b *devfile.Block) {
		s.work = provision.Decode(b)
		s.watcher = provision.Watch(b, p.File.Dir, s.work)
		s.isSensitive = provision.TakesSensitive(b, s.work, p.File)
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
	s.released = provision.ReleasedDigest(s.work)
	s.Inputs = func(string) state.StepInputs { return nil }
	if source.Run != devfile.Once { // no change makes it run
		return s, nil
	}
	s.files = s.watcher.Read()
	files, work := s.files.Digests, s.work
	s.Inputs = func(name string) state.StepInputs {
		inputs := maps.Clone(files)
		maps.Copy(inputs, provision.VarsInputs(work, p.File, p.Declared(name), prefix == ownSteps))
		return inputs
	}
	return s, nil
}

// whyNotCached says why a checkpoint cannot stand in for it, or returns "". Self is nil for a top-level step.
func (s step) whyNotCached(self *devfile.Machine) string {
	if why := provision.WhyNotCached(s.work, self); why != "" || !s.isSensitive || s.source.CacheSet {
		return why
	}
	return "it is given a sensitive value; with cache = true in the step, a checkpoint keeps that"
}

// whyNotShared says what keeps a step out of a shared cache, or returns "". It finds nothing but in a push.
func (s step) whyNotShared(p *workspace.Project) string {
	if !p.Record.IsPush() {
		return ""
	}
	if s.isSensitive {
		return "it is given a sensitive value, or one that is in no file that git tracks"
	}
	if path := s.watcher.PrivateFile(p.File); path != "" {
		return "it reads " + ui.Printable(strings.TrimPrefix(path, p.Origin+"/")) + ", which git does not track"
	}
	return ""
}

// asRun is the step with the inputs that it turns out to read.
func (s step) asRun() machine.Step {
	run := s.Step
	run.Inputs = func(name string) state.StepInputs {
		inputs := s.Inputs(name)
		if inputs != nil {
			maps.Copy(inputs, provision.NotedInputs(s.notes.Reads))
		}
		return inputs
	}
	return run
}

// asDone is the step with the inputs that it read when it last ran on a machine, as they are now.
func (s step) asDone(r *state.Machine) machine.Step {
	done := s.Step
	done.Inputs = func(string) state.StepInputs {
		_, before := r.Step(s.Key)
		return s.inputsAfter(before, r)
	}
	return done
}

func (s step) inputsAfter(before state.StepInputs, r *state.Machine) state.StepInputs {
	inputs := s.Inputs(r.Name)
	maps.Copy(inputs, s.watcher.ReadAgain(before))
	return inputs
}

// migrate moves the step's entry in a record from its released digest to today's. The next save keeps that.
func (s step) migrate(r *state.Machine) {
	key := strings.Replace(s.Key, s.Digest, s.released, 1)
	if rest, found := strings.CutPrefix(r.Steps[key], s.released); found && s.released != "" {
		delete(r.Steps, key)
		r.Steps[s.Key] = s.Digest + rest
	}
}

// pendingOn is also true of a step that could not be read. One whose earlier inputs are not known counts as done.
func (s step) pendingOn(r *state.Machine) bool {
	if s.source.Run != devfile.Once || s.Key == "" {
		return s.source.Run == devfile.Once
	}
	s.migrate(r)
	values, before := r.Step(s.Key)
	if r.Steps[s.Key] != state.StepEntry(values, before) { // the list is lost
		return r.Steps[s.Key] != state.StepEntry(s.Digest, s.Inputs(r.Name))
	}
	return values != s.Digest || before != nil && len(s.changedSince(before, r)) > 0
}

// changedSince names the files and values that have come, gone or changed, but for those that the step writes itself.
func (s step) changedSince(before state.StepInputs, r *state.Machine) (names []string) {
	for _, input := range s.inputsAfter(before, r).ChangedSince(before) {
		if name := provision.FileOf(input); !slices.Contains(s.files.Written, name) {
			names = append(names, name)
		}
	}
	// A folder has changed because of what is in it.
	slices.Sort(names)
	return state.Innermost(slices.Compact(names))
}

// reasonOn says which inputs have changed since the step ran, or nothing. Keys are those of the other steps, as far as known.
func (s step) reasonOn(r *state.Machine, keys []string) string {
	if s.Key == "" || !s.pendingOn(r) {
		return ""
	}
	before := s.earlierInputs(r, keys)
	if len(before) == 0 && r.Steps[s.Key] != state.StepEntry(s.Digest, state.StepInputs{}) {
		return ""
	}
	return provision.ByName(s.inputsAfter(before, r)).Describe(provision.ByName(before), s.changedSince(before, r))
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
