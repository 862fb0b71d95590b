package vagrantfile

import (
	"regexp"
	"slices"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/lazy"
)

// triggerRuns has the run attribute that stands for a trigger at each of Vagrant's commands.
var triggerRuns = map[string]devfile.RunWhen{
	"up": devfile.Always, "provision": devfile.Once, "halt": devfile.BeforeHalt, "destroy": devfile.BeforeDestroy,
}

// convertTriggers makes steps of each trigger that runs a command. When is "trigger.before" or "trigger.after".
func (c *converter) convertTriggers(m *machine, when string) {
	for _, one := range m.calls(when) {
		s := one.settings()
		if only := s.take("only_on"); !only.isTrue() || slices.ContainsFunc(only.list(), func(v value) bool { return c.names(v, m) }) {
			c.convertTrigger(m, one, s)
		}
	}
}

func (c *converter) convertTrigger(m *machine, trigger call, s *settings) {
	var commands, others []string
	var times []devfile.RunWhen
	for _, arg := range trigger.Args {
		if arg.Kind != kindMap && arg.Kind != kindCode {
			commands = append(commands, arg.texts()...)
		}
	}
	for _, command := range commands {
		switch time := triggerRuns[command]; {
		case time == devfile.Once && slices.Contains(commands, "up"), command == "reload" && slices.Contains(commands, "up"):
		case time == "":
			others = append(others, command)
		default:
			times = append(times, time)
		}
	}
	side := strings.TrimPrefix(trigger.Name, "trigger.")
	title := "the trigger " + side + " " + strings.Join(commands, ", ")
	runs := s.takeIf(func(run setting) bool {
		return len(times) > 0 && (run.name == "run" || run.name == "run_remote") && run.Kind == kindMap
	})
	if len(runs) == 0 {
		m.notef(trigger.At, "left out: %s (%s)", title, s.summary())
		return
	}
	var b *block
	goesOn := s.take("on_error").word() == "continue"
	for _, time := range times {
		for _, run := range runs {
			b = c.triggerStep(m, run, time, goesOn)
		}
		if side == "before" && time == devfile.Always {
			b.notef(trigger.At, "%s now runs when the machine has started, before its other steps", title)
		} else if side == "after" && !time.AtUp() {
			b.notef(trigger.At, "%s now runs just before that", title)
		}
	}
	if len(others) > 0 {
		b.notef(trigger.At, "left out: this trigger's runs at %s", strings.Join(others, ", "))
	}
	s.takeUsual("name", "info", "warn", "on_error=halt")
	b.note(s.rest("the trigger's ")...)
}

// names reports whether an entry of only_on, a name or a pattern, matches the machine.
func (c *converter) names(only value, m *machine) bool {
	pattern, err := regexp.Compile(c.reveal(only.Text))
	return c.reveal(only.Text) == m.name || only.Kind == kindPattern && err == nil && pattern.MatchString(m.name)
}

// These find the commands of a trigger that reach a machine.
var (
	needsExec  = lazy.Regexp(`^(\s*)((ansible|ansible-playbook|ssh|scp) )`)
	vagrantSSH = lazy.Regexp(`(^|[\s'"])vagrant ssh `)
)

func (c *converter) triggerStep(m *machine, run setting, time devfile.RunWhen, goesOn bool) *block {
	b := m.add("provision", "local")
	if run.name == "run_remote" {
		b.label = "shell"
	}
	if time != devfile.Once {
		b.set("run", quoteLiteral(string(time)))
	}
	s := &step{at: run.at, settings: settingsOf(run.value, run.at)}
	inline := s.take("inline")
	if b.label == "local" {
		inline.Text = vagrantSSH().ReplaceAllString(needsExec().ReplaceAllString(inline.Text, "${1}devbox exec -- $2"), "${1}devbox ssh ")
	}
	if goesOn && inline.isTrue() {
		inline.Text = "(\n" + strings.TrimSuffix(tidyScript(inline.Text), "\n") + "\n) || true\n"
		s.set(inline)
	} else if s.set(inline); goesOn {
		b.notef(run.at, "left out: on_error = :continue, so a failure of this script stops the command")
	}
	c.convertShell(b, s)
	b.note(s.rest("the trigger's ")...)
	return b
}
