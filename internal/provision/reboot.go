package provision

import (
	"slices"
	"strings"

	"devbox/internal/lazy"
)

var (
	// rebootWord finds one outside a comment, and not in a name such as reboot-required or shutdown.sh.
	rebootWord = lazy.Regexp(`(?m)^(?:[^#\n]|\S#)*?\b(?:reboot|shutdown|kexec|sysrq-trigger|(?:tel)?init +6)(?:[^\w.-]|$)`)

	// notCommands is comments, and the redirections that would pass for a separator.
	notCommands = lazy.Regexp(`(?m)(?:^|\s)#.*|\d?>&[\d-]|&>\S*`)
	separator   = lazy.Regexp(`[\n;&|(){}]`)
	// commandStart is what may stand before a command's name.
	commandStart  = `^\s*(?:(?:if|then|else|do|sudo|doas|nohup|exec|-\w+)(?:\s+|$))*(?:\S*/)?`
	rebootCommand = lazy.Regexp(commandStart + `(?:(?:systemctl\s.*)?(?:reboot|shutdown|kexec)|(?:tel)?init\s+6)(?:\s|$)|/proc/sysrq-trigger`)
	idleCommand   = lazy.Regexp(commandStart + `(?:$|(?:fi|esac|done|exit|sleep|wait|sync|true|:)(?:\s|$)|echo(?:\s[^>]*)?$)`)
)

// MayReboot reports whether a step's own text asks for a reboot.
func MayReboot(step Step) bool {
	s, ok := step.(*shell)
	return ok && rebootWord().MatchString(s.Text)
}

// EndsInReboot reports whether a step has no work after its first reboot command, so that it may be cut off there.
func EndsInReboot(step Step) bool {
	s, ok := step.(*shell)
	if !ok {
		return false
	}
	commands := separator().Split(notCommands().ReplaceAllString(strings.ReplaceAll(s.Text, "\\\n", " "), ""), -1)
	first := slices.IndexFunc(commands, rebootCommand().MatchString)
	return first >= 0 && !slices.ContainsFunc(commands[first:], func(command string) bool {
		return !rebootCommand().MatchString(command) && !idleCommand().MatchString(command)
	})
}
