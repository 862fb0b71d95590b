package provision

import (
	"strings"

	"devbox/internal/lazy"
)

var (
	// wholeRunSwitch and wholeRunOption match the arguments under which ansible-playbook still does all of its work.
	wholeRunSwitch = lazy.Regexp(`^(-[vDbKkJ]+|--(verbose|diff|become|flush-cache|force-handlers|ask-[a-z-]+))$`)
	wholeRunOption = lazy.Regexp(`^(-[efT]|--(extra-vars|forks|timeout|vault-[a-z-]+|become-[a-z-]+)=?)`)
)

// IsPartial reports whether arguments from the command line may make Ansible skip work, as --check, --tags and --limit do.
// Such a run says nothing of whether the step is done. Any argument that is not known to be harmless counts.
func IsPartial(arguments []string) bool {
	for i := 0; i < len(arguments); i++ {
		switch option := wholeRunOption().FindString(arguments[i]); {
		case wholeRunSwitch().MatchString(arguments[i]):
		case option == "":
			return true
		case option == arguments[i] && !strings.HasSuffix(option, "="):
			i++ // its value comes next
		}
	}
	return false
}
