package provision

import (
	"maps"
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

// Everything names all that is known beforehand to decide what the step does. A playbook's other files are in its Notes.
func (w Watcher) Everything(f *devfile.File) (state.StepInputs, error) {
	digest, err := Digest(w.step)
	all := state.StepInputs{}
	named := w
	if playbook, ok := w.step.(*ansible); ok {
		named.step, all[w.name(playbook.playbook)] = nil, fileDigest(playbook.playbook)
	}
	files, _ := named.readAll()
	maps.Copy(all, files)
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
		add("config_file", w.name(step.configFile))
		add("vault_password_file", w.name(step.vaultPasswordFile))
		add("become", strconv.FormatBool(step.Become))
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

// Mentions reports whether a step's values or its playbook's files have a text in them.
func (w Watcher) Mentions(text string) bool {
	var content strings.Builder
	switch step := w.step.(type) {
	case *file:
		return strings.Contains(step.destination+step.text, text)
	case *ansible:
		for path := range step.scan(w.dir).files {
			content.Write(readSource(path))
		}
	}
	return w.step.content(&content) != nil || strings.Contains(content.String(), text)
}

// TakesSensitive reports whether a step that was decoded from b is given a sensitive value. A play sees every machine's vars.
func TakesSensitive(b *devfile.Block, step Step, f *devfile.File) bool {
	return b.IsSensitive() || SeesAllMachines(step) && f.HasSensitiveVars()
}
