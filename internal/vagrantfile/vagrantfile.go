// Package vagrantfile turns a Vagrantfile into a Devfile.
//
// The file runs in Ruby against a recorder, which stands in for Vagrant (record.go). Each value that it took from
// outside (source.go) is replaced in trial runs (trial.go), which show where it ends up (follow.go). There it gives
// way to a mark (hide.go, mark.go). Each machine's calls are merged as Vagrant merges them (machine.go) and converted
// to blocks. Then what machines share is moved to defaults (defaults.go), and alike ones are folded into one block
// (repeat.go).
package vagrantfile

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"devbox/internal/devfile"
	"devbox/internal/ui"
)

// Result is an imported Vagrantfile.
type Result struct {
	Devfile  []byte // its paths start at the Vagrantfile's folder
	Machines int
	// Variables names those that have no value yet.
	Variables []string
	Notes     []Note // each is also a comment in the Devfile
}

// Find returns the Vagrantfile that a path stands for: that file, or the one in that folder or its nearest parent.
func Find(path string) (string, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", ui.Errorf("%s does not exist", path).WithHint("name a Vagrantfile, or its folder.")
	} else if err != nil {
		return "", err
	}
	found := path
	if info.IsDir() {
		found = devfile.FindVagrantfile(path)
	}
	if found == "" {
		return "", ui.Errorf("there is no Vagrantfile in %s or above it", path).
			WithHint("name one, as in `devbox import ci/Vagrantfile`, or start afresh with `devbox init`.")
	}
	// Ruby resolves the folder's links too, and paths are compared with it.
	dir, err := filepath.EvalSymlinks(filepath.Dir(found))
	return filepath.Join(dir, filepath.Base(found)), err
}

// Import runs the Vagrantfile at an absolute path, and returns its Devfile.
// hasBox reports whether devbox could use a box under the name that Vagrant has for it.
func Import(ctx context.Context, path string, hasBox func(name string) bool) (*Result, error) {
	if _, err := devfile.ReadFile(path); err != nil {
		return nil, err
	}
	r, err := startRecorder(ctx, path)
	if err != nil {
		return nil, err
	}
	defer r.stop()
	c := &converter{dir: filepath.Dir(path), hasBox: hasBox}
	real := plan{Dotenvs: dotenvsIn(c.dir)}
	if c.recording, err = r.record(real); err != nil {
		return nil, err
	}
	if err := c.followInputs(r, real); err != nil {
		return nil, err
	}
	if err := c.declareMachines(); err != nil {
		return nil, err
	}
	c.convert()
	return c.write(filepath.Base(path)), nil
}

// converter makes the blocks of one Devfile.
type converter struct {
	*recording
	marks
	hider  hider
	dir    string
	hasBox func(string) bool
	public string // the text of the project's own files that the Vagrantfile has read
	habits habits

	machines  []*machine
	hostPorts []hostPort
	aliases   []alias
	subgroups map[*block][]string // the children of each group
	// The blocks and notes of the top level.
	locals, providers, networks, groups, last block
	notes                                     []Note
}

func (c *converter) convert() {
	c.habits = habitsOf(c.dir, c.public)
	for _, m := range c.machines {
		c.convertBox(m)
		c.convertHardware(m)
		c.convertSettings(m)
	}
	c.convertNetworks()
	for _, m := range c.machines {
		c.convertPorts(m)
		c.convertFolders(m)
		c.convertSteps(m)
		m.note(m.settings.rest("config.")...)
	}
	c.dropPlainGroups()
	c.keepGroupNames()
	c.moveAnsibleToTheEnd()
	c.keepStartOrder()
	c.noteInputs()
	c.noteOwnAnsible()
}

func (c *converter) write(name string) *Result {
	var machines, locals []*block
	if defaults := c.takeDefaults(); defaults != nil {
		machines = append(machines, defaults)
	}
	machines = append(machines, c.foldRepeats()...)
	for _, b := range machines {
		arrange(b)
	}
	if len(c.locals.attributes) > 0 {
		locals = []*block{{kind: "locals", attributes: c.locals.attributes}}
	}
	top := &block{blocks: slices.Concat(c.variables, locals, c.providers.blocks, c.networks.blocks, machines, c.groups.blocks, c.last.blocks)}

	w := &writer{finish: func(n Note) Note { return Note{n.At.from(c.dir), shorten(c.blank(n.Text), 500)} }}
	w.WriteString("# Imported from " + shorten(name, 100) + " by `devbox import`.\n")
	w.comment(c.notes, 0)
	w.WriteString("\n")
	w.body(top, 0)
	result := &Result{Devfile: w.formatted(), Machines: len(c.machines), Notes: inOrder(w.notes)}
	for _, variable := range c.variables {
		result.Variables = append(result.Variables, variable.label)
	}
	return result
}

var machineOrder = []string{
	"count", "for_each", "name", "box", "box_checksum", "hostname", "aliases", "cpus", "memory", "disk_size", "firmware",
	"primary", "autostart", "depends_on", "boot_timeout", "groups", "vars", "cloud_init",
	"ssh", "libvirt", "nic", "port", "disk", "folder", "provision",
}

// arrange puts the parts of a machine in the usual order.
func arrange(b *block) {
	compare := func(x, y string) int {
		return cmp.Compare(slices.Index(machineOrder, x), slices.Index(machineOrder, y))
	}
	slices.SortStableFunc(b.attributes, func(x, y attribute) int { return compare(x.name, y.name) })
	slices.SortStableFunc(b.blocks, func(x, y *block) int { return compare(x.kind, y.kind) })
}
