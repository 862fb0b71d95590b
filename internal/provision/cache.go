package provision

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/state"
)

// This file says what a checkpoint must know of a step.

// WhyNotCached says why a checkpoint cannot stand in for a step, or returns "". Self is nil for a top-level one.
func WhyNotCached(step Step, self *devfile.Machine) string {
	switch step := step.(type) {
	case *local:
		return "it runs on this computer"
	case *ansible:
		limits := append(optionValues(step.Args, "-l", "--limit"), step.Limit)
		reachesOthers := func(limit string) bool {
			hosts := strings.Split(withCommas(limit), ",")
			return slices.ContainsFunc(hosts, func(host string) bool { return !slices.Contains([]string{"", "localhost", self.Name}, host) })
		}
		if self != nil && slices.ContainsFunc(limits, reachesOthers) {
			return "its limit may reach other machines; a top-level step is cached for all of them"
		}
	}
	return ""
}

// Everything names all that decides what the step does, as it is now. Unlike Read, it counts what the step itself wrote.
func (w Watcher) Everything(f *devfile.File) (state.StepInputs, error) {
	digest, err := Digest(w.step)
	files, _ := w.readAll()
	all := state.StepInputs(files)
	all.Add(state.AllElse, digest)
	add := all.Add
	switch step := w.step.(type) {
	case *shell:
		if step.Inline {
			add("inline", step.Text)
		}
		for name, value := range step.Env {
			add("env."+name, value)
		}
		add("args", step.Args...)
		add("privileged", strconv.FormatBool(step.Privileged))
		add("reboot", strconv.FormatBool(step.Reboot))
	case *file:
		add("content", step.text)
		add("destination", step.destination)
		add("mode", step.mode)
		add("owner", step.owner)
	case *ansible:
		for name, value := range step.ExtraVars {
			add("extra_vars."+name, string(value))
		}
		add("tags", step.Tags...)
		add("skip_tags", step.SkipTags...)
		add("args", step.Args...)
		add("limit", step.Limit)
		add("become", strconv.FormatBool(step.Become))
		config := absolute(w.dir, cmp.Or(step.configFile, os.Getenv("ANSIBLE_CONFIG"), "ansible.cfg"))
		add(w.name(config), fileDigest(config))
		for _, setting := range os.Environ() {
			if name, value, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "ANSIBLE_") {
				add("$"+name, value)
			}
		}
		// A play sees the whole inventory, whichever machines it runs on.
		for _, m := range f.Machines {
			add("machine "+m.Name, m.Hostname)
			for name, value := range VarsInputs(step, f, m, false) {
				all[name] = value
			}
		}
	}
	return all, err
}

// SeesAllMachines reports whether a step is told the addresses of machines that are not on its machine's networks.
func SeesAllMachines(step Step) bool {
	_, isAnsible := step.(*ansible)
	return isAnsible
}
