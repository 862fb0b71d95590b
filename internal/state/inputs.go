package state

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A step's entry in Contents.Steps is "VALUES+INPUTS", two digests. The second names a file in the machine's folder that
// lists the inputs, since they can be thousands. An entry with only the first is of a step whose inputs are not known.

// StepInputs maps the name of each thing that a step has read to its digest.
type StepInputs map[string]string

type inputsFile struct {
	Versioned
	Inputs StepInputs `json:"inputs"`
}

// Digest changes when any input does.
func (in StepInputs) Digest() string {
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%q", map[string]string(in))))
}

// AllElse names an input that covers what has no name of its own.
const AllElse = "a setting"

// Add digests values under a name, together with any that it has already.
func (in StepInputs) Add(name string, values ...string) {
	in[name] = fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%q %q", in[name], values)))
}

// ChangedSince names the inputs that have come, gone or changed, in order.
func (in StepInputs) ChangedSince(before StepInputs) []string {
	all := slices.Concat(slices.Collect(maps.Keys(in)), slices.Collect(maps.Keys(before)))
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(name string) bool { return in[name] == before[name] })
}

// Innermost leaves out of some sorted paths the folders that hold others of them.
func Innermost(paths []string) (innermost []string) {
	for _, path := range paths {
		if at, _ := slices.BinarySearch(paths, path+"/"); at == len(paths) || !strings.HasPrefix(paths[at], path+"/") {
			innermost = append(innermost, path)
		}
	}
	return innermost
}

// Describe says what has become of the first few of these inputs.
func (in StepInputs) Describe(before StepInputs, changed []string) string {
	const mostNamed = 3
	if len(changed) > 1 {
		changed = slices.DeleteFunc(slices.Clone(changed), func(name string) bool { return name == AllElse })
	}
	var reasons []string
	for _, name := range changed[:min(len(changed), mostNamed)] {
		switch {
		case before[name] == "":
			reasons = append(reasons, name+" added")
		case in[name] == "":
			reasons = append(reasons, name+" removed")
		default:
			reasons = append(reasons, name+" changed")
		}
	}
	if len(changed) > mostNamed {
		reasons = append(reasons, fmt.Sprintf("and %d more", len(changed)-mostNamed))
	}
	return strings.Join(reasons, ", ")
}

// StepEntry is what Contents.Steps holds of a step. Nil inputs are not known.
func StepEntry(values string, inputs StepInputs) string {
	if inputs == nil {
		return values
	}
	return values + "+" + inputs.Digest()
}

func (m *Machine) inputsPath(digest string) string { return m.Path("inputs/" + digest + ".json") }

// SetStep notes a step as done. The record is not saved.
func (m *Machine) SetStep(key, values string, inputs StepInputs) error {
	if len(inputs) > 0 {
		if err := Write(m.inputsPath(inputs.Digest()), &inputsFile{Inputs: inputs}); err != nil {
			return err
		}
	}
	if m.Steps == nil {
		m.Steps = map[string]string{}
	}
	m.Steps[key] = StepEntry(values, inputs)
	return nil
}

// Step returns what was noted of a step. Its inputs are nil if they are not known, and empty if their list is lost.
func (m *Machine) Step(key string) (values string, inputs StepInputs) {
	values, digest, known := strings.Cut(m.Steps[key], "+")
	if !known {
		return values, nil
	}
	file := inputsFile{Inputs: StepInputs{}}
	_ = Read(m.inputsPath(digest), &file)
	return values, file.Inputs
}

// SweepInputs removes the lists that neither the record nor a snapshot names.
func (m *Machine) SweepInputs() {
	used := map[string]bool{}
	note := func(c Contents) {
		for _, entry := range c.Steps {
			_, digest, _ := strings.Cut(entry, "+")
			used[m.inputsPath(digest)] = true
		}
	}
	note(m.Contents)
	for _, s := range m.Snapshots {
		note(s.Contents)
	}
	entries, _ := os.ReadDir(m.Path("inputs"))
	for _, entry := range entries {
		if path := filepath.Join(m.Path("inputs"), entry.Name()); !used[path] {
			_ = os.Remove(path) // the next sweep tries again
		}
	}
}
