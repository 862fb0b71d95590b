package vagrantfile

import (
	"regexp"
	"slices"
	"strings"
)

// convertTriggers makes a step of each trigger that runs a command around up or provision.
func (c *converter) convertTriggers(m *machine, when string) {
	for _, one := range m.calls(when) {
		var commands []string
		for _, arg := range one.Args {
			if arg.Kind != kindMap && arg.Kind != kindCode {
				commands = append(commands, arg.texts()...)
			}
		}
		s := &step{at: one.At, settings: one.settings()}
		if only := s.take("only_on"); only.isTrue() && !slices.ContainsFunc(only.list(), func(v value) bool { return c.names(v, m) }) {
			continue
		}
		title := "the trigger " + strings.TrimPrefix(when, "trigger.") + " " + strings.Join(commands, ", ")
		others := slices.DeleteFunc(slices.Clone(commands), func(command string) bool { return command == "up" || command == "provision" })
		runs := s.takeIf(func(run setting) bool {
			return len(others) < len(commands) && (run.name == "run" || run.name == "run_remote") && run.Kind == kindMap
		})
		if len(runs) == 0 {
			m.notef(one.At, "left out: %s (%s)", title, s.summary())
			continue
		}
		var b *block
		goesOn := s.take("on_error").Text == "continue"
		for _, run := range runs {
			b = c.triggerStep(m, run, slices.Contains(commands, "up"), goesOn)
		}
		if when == "trigger.before" && slices.Contains(commands, "up") {
			b.notef(one.At, "%s now runs when the machine has started, before its other steps", title)
		}
		if len(others) > 0 {
			b.notef(one.At, "left out: this trigger's runs at %s", strings.Join(others, ", "))
		}
		s.takeUsual("name", "on_error=halt")
		b.note(s.rest("the trigger's ")...)
	}
}

// names reports whether an entry of only_on, a name or a pattern, matches the machine.
func (c *converter) names(only value, m *machine) bool {
	pattern, err := regexp.Compile(c.reveal(only.Text))
	return c.reveal(only.Text) == m.name || only.Kind == kindPattern && err == nil && pattern.MatchString(m.name)
}

func (c *converter) triggerStep(m *machine, run setting, always, goesOn bool) *block {
	b := m.add("provision", "local")
	if run.name == "run_remote" {
		b.label = "shell"
	}
	if always {
		b.set("run", `"always"`)
	}
	s := &step{at: run.at, settings: settingsOf(run.value, run.at)}
	if inline := s.take("inline"); goesOn && inline.isTrue() {
		inline.Text = "(\n" + strings.TrimSuffix(tidyScript(inline.Text), "\n") + "\n) || true\n"
		s.set(inline)
	} else if s.set(inline); goesOn {
		b.notef(run.at, "left out: on_error = :continue, so a failure of this script stops `up`")
	}
	c.convertShell(b, s)
	b.note(s.rest("the trigger's ")...)
	return b
}
