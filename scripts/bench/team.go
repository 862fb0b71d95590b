package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"devbox/internal/registry/registrytest"
)

// team compares with the figures of the sections machine and lab, and runs those if they have not.
func (b *bench) team() []row {
	if b.vagrantsMachine == nil {
		b.machine()
	}
	if b.vagrantsLab == nil {
		b.lab()
	}
	lab, bare := timings("devbox up, the pushed lab"), timings("devbox up, a pushed bare machine")
	pushed, pulled := &series{name: "box push, peak memory", format: megabytes}, &series{name: "box pull, peak memory", format: megabytes}
	rows := []row{
		{"The provisioned lab, with an empty devbox home, until its service answers", lab, "Vagrant", b.vagrantsLab, timesFaster(10)},
		{"A bare machine of a box never used there, until a command has run", bare, "Vagrant", b.vagrantsMachine, timesFaster(4)},
		{step: "Pushing a 4 GiB image", ours: pushed, goal: under(200e6, megabytes)},
		{step: "Pulling it", ours: pulled, goal: under(200e6, megabytes)},
	}
	dir, err := os.MkdirTemp(b.dir, "registry")
	if !b.ok("the registry's folder", err) {
		return rows
	}
	defer os.RemoveAll(dir)
	r, err := registrytest.Start(dir, true)
	if !b.ok("the registry", err) {
		return rows
	}
	defer r.Stop()
	t := team{b, r}
	b.withPackages(func() { t.measure(lab, devboxLab(true, ""), b.awaitLab(devboxSubnet)) })
	t.measure(bare, oneMachine, nil)
	t.measureMemory(pushed, pulled)
	return rows
}

// team is a registry, and the computers that use it.
type team struct {
	*bench
	registry *registrytest.Registry
}

func (t team) address(name string) string { return "oci://" + t.registry.Host + "/bench/" + name }

// elsewhere is a project on a computer that has nothing of devbox's: it has a home of its own, and so no volume in the pool.
func (t team) elsewhere(project tool) (_ tool, forget func()) {
	home := filepath.Join(t.dir, "elsewhere")
	project.env = append(slices.Clone(project.env), "DEVBOX_HOME="+home)
	return project, func() {
		t.clear(project)
		t.ok("cache clear", inOrder(project.step("cache", "clear", "--all"), project.step("box", "prune", "-f"))())
		t.ok("removing a home", os.RemoveAll(home))
	}
}

// measure pushes a project, and times its first `up` on other computers. With no answers, a command must have run.
func (t team) measure(s *series, body string, answers func() error) {
	text := fmt.Sprintf("shared_cache { url = %q }\n%s", t.address("cache"), devfile(body))
	pusher, err := t.project(t.binary, "Devfile.hcl", strings.Replace(text, `"`+boxName+`"`, `"`+t.address("box:1")+`"`, 1))
	pusher.env = t.registry.Env()
	git := tool{b: t.bench, program: "git", dir: pusher.dir}
	if !t.ok("the project", err) || !t.ok("the push", inOrder(pusher.addPlaybook, git.step("init"), git.step("add", "."),
		pusher.step("box", "push", filepath.Join(t.images, "bookworm.qcow2"), t.address("box:1")), pusher.step("cache", "push"),
		pusher.step("cache", "clear"))()) {
		return
	}
	for range t.runs {
		project, forget := t.elsewhere(pusher)
		if answers == nil {
			t.time(s, inOrder(project.upFromSharedCache, project.step("ssh", "-c", "true")))
		} else {
			t.time(s, inOrder(project.upFromSharedCache, answers))
		}
		forget()
	}
}

func (t tool) upFromSharedCache() error {
	p, err := t.finish("up")
	if err != nil {
		return err
	}
	said := p.output()
	log.Printf("it said:\n%s", said)
	if !strings.Contains(said, "fetched") || slices.ContainsFunc([]string{"full boot", "provisioning:", "disk alone"}, func(sign string) bool { return strings.Contains(said, sign) }) {
		return p.blame(errors.New("it has not come whole from the shared cache, so this is not the step to be measured"))
	}
	return nil
}

func (t team) measureMemory(pushed, pulled *series) {
	image := filepath.Join(t.dir, "large.qcow2")
	defer os.Remove(image)
	project, err := t.project(t.binary, "Devfile.hcl", "")
	if !t.ok("the project", err) || !t.ok("making the image", t.makeLargeImage(image, 4<<30)) {
		return
	}
	project.env = t.registry.Env()
	first, forget := t.elsewhere(project)
	ok := t.peak(pushed, first, "box", "push", image, t.address("large:1"))
	if forget(); ok {
		t.peak(pulled, first, "box", "pull", t.address("large:1"))
		forget()
	}
}
