package vagrantfile

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// step is one provisioner, with all that was said of it.
type step struct {
	kind, name string
	at         Place
	*settings
}

func newStep(one call) *step {
	s := &step{kind: one.arg(0).word(), at: one.At, settings: one.settings()}
	if kind := s.take("type"); kind.isTrue() {
		s.name, s.kind = s.kind, kind.word()
	}
	return s
}

// stepsOf merges provisioners as Vagrant does. One that a later layer names again moves there, unless preserve_order.
func stepsOf(m *machine) []*step {
	var steps []*step
	for _, layer := range m.layers {
		inherited := slices.Clone(steps)
		for _, one := range layer {
			if one.Name != "vm.provision" {
				continue
			}
			next := newStep(one)
			stays := next.take("preserve_order").isTrue()
			i := slices.IndexFunc(steps, func(s *step) bool { return s.name == next.name && s.name != "" })
			if i < 0 {
				steps = append(steps, next)
				continue
			}
			earlier := steps[i]
			earlier.set(next.left...)
			if slices.Contains(inherited, earlier) && !stays {
				steps = append(slices.Delete(steps, i, i+1), earlier)
			}
			inherited = slices.DeleteFunc(inherited, func(s *step) bool { return s == earlier })
		}
	}
	return placeDependents(steps)
}

// placeDependents moves the steps that have before or after.
func placeDependents(steps []*step) []*step {
	type dependent struct {
		*step
		target value
		offset int // 0 for before, 1 for after
	}
	var placed []*step
	var dependents []dependent
	for _, s := range steps {
		if before, after := s.take("before"), s.take("after"); before.isTrue() {
			dependents = append(dependents, dependent{s, before.value, 0})
		} else if after.isTrue() {
			dependents = append(dependents, dependent{s, after.value, 1})
		} else {
			placed = append(placed, s)
		}
	}
	// Those beside a named step come first, then those beside :each, then those around :all.
	rank := func(d dependent) int { return slices.Index([]string{":each", ":all"}, d.target.String()) }
	slices.SortStableFunc(dependents, func(a, b dependent) int { return cmp.Compare(rank(a), rank(b)) })
	// Vagrant places those around :all from the last to the first.
	if first := slices.IndexFunc(dependents, func(d dependent) bool { return d.target.String() == ":all" }); first >= 0 {
		slices.Reverse(dependents[first:])
	}
	var anchors []*step
	for _, d := range dependents {
		switch d.target.String() {
		case ":all":
			placed = slices.Insert(placed, d.offset*len(placed), d.step)
		case ":each":
			if anchors == nil {
				anchors = slices.Clone(placed)
			}
			for _, anchor := range anchors {
				again := &step{kind: d.kind, at: d.at, settings: &settings{slices.Clone(d.left)}}
				placed = slices.Insert(placed, slices.Index(placed, anchor)+d.offset, again)
			}
		default:
			at := len(placed)
			if i := slices.IndexFunc(placed, func(s *step) bool { return s.name == d.target.word() }); i >= 0 {
				at = i + d.offset
			}
			placed = slices.Insert(placed, at, d.step)
		}
	}
	return placed
}

func (c *converter) convertSteps(m *machine) {
	c.convertProxy(m)
	c.updatePackageLists(m)
	c.nameFirstInterface(m)
	c.linkDisks(m)
	c.preparePasswordLogins(m)
	c.convertTriggers(m, "trigger.before")
	for _, s := range stepsOf(m) {
		c.convertStep(m, s)
	}
	c.convertTriggers(m, "trigger.after")
}

func (c *converter) convertStep(m *machine, s *step) {
	if s.kind == "hostmanager" || s.kind == "hosts" {
		m.notef(s.at, "left out: the %s provisioner, since machines on a network know each other's names", s.kind)
		return
	}
	b := m.add("provision", s.kind)
	// The name of a shell step is only for the output, and may repeat.
	if name := cmp.Or(s.name, s.take("name").Text); name != "" {
		if !slices.ContainsFunc(m.blocks, func(other *block) bool { return other.get("name") == c.quote(name) }) {
			b.set("name", c.quote(name))
		}
	}
	switch s.take("run").word() {
	case "always":
		b.set("run", `"always"`)
	case "never":
		b.set("run", `"manual"`)
	}
	switch s.kind {
	case "shell":
		c.convertShell(b, s)
	case "host_shell":
		b.label = "local"
		c.convertShell(b, s)
	case "reload":
		b.label = "shell"
		b.set("reboot", "true")
	case "file":
		c.convertFile(m, b, s)
	case "ansible", "ansible_local":
		b.label = "ansible"
		c.convertAnsible(m, b, s)
	case "puppet":
		c.convertPuppet(m, b, s)
	case "docker", "podman":
		c.convertDocker(m, b, s)
	case "docker_compose":
		c.convertCompose(b, s)
	default:
		b.omit(s, "devbox has no %s provisioner; do its work in a shell step", s.kind)
	}
	if !b.omitted {
		b.note(s.rest("the step's ")...)
	}
}

// omit turns a step into a note that says all of it.
func (b *block) omit(s *step, why string, args ...any) {
	note := notef(s.at, "left out: "+why, args...)
	if described := s.summary(); described != "" {
		note.Text += " (" + described + ")"
	}
	*b = block{kind: b.kind, notes: []Note{note}, omitted: true}
}

func (c *converter) convertFile(m *machine, b *block, s *step) {
	source, destination := s.take("source"), s.take("destination")
	if source.Text == "" || destination.Text == "" {
		b.omit(s, "a file provisioner that lacks its source or destination")
		return
	}
	target := destination.Text
	for _, home := range []string{"$HOME/", "${HOME}/"} {
		if rest, found := strings.CutPrefix(target, home); found {
			target = "~/" + rest
		}
	}
	// devbox copies a folder's contents. Vagrant puts the folder itself under a destination that ends in a slash.
	if c.isFolder(source.Text) && strings.HasSuffix(target, "/") && !strings.HasSuffix(source.Text, "/.") {
		target += path.Base(c.absolute(source.Text))
	}
	c.setPath(b, "source", source)
	b.set("destination", c.quote(target))
	// Vagrant copies as the SSH user. In that user's home, devbox does too.
	if real := c.reveal(target); path.IsAbs(real) && !strings.HasPrefix(real, "/home/") {
		b.set("owner", c.quote(m.user))
	}
}
